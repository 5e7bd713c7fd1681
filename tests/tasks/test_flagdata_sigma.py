import numpy as np
import pytest
from scipy import ndimage

from parkes_im.errors import TaskError
from parkes_im.flagging.stage import Flag
from parkes_im.formats.spectra import create
from parkes_im.scan import HI_REST_HZ, make_scan
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey
from parkes_im.tasks import flagdata, flagdata_sigma


def noise(*shape):
    return np.random.default_rng(0).normal(300, 1, shape).astype("f4")


def flags(data, stage=None, **layout):
    return (stage or Flag())(make_scan(data, **layout))[0].flagged


@pytest.fixture
def run(tmp_path, read_scans):
    """The summary and the block that the task makes of one block."""

    def run(scan, **parameters):
        create(tmp_path / "in.sdfits", [scan])
        summary = flagdata_sigma(tmp_path / "in.sdfits", tmp_path / "out.sdfits", overwrite=True, **parameters)
        (tmp_path / "in.sdfits").unlink()
        return summary, read_scans(tmp_path / "out.sdfits")[0]

    return run


@pytest.mark.parametrize(("noise_scale", "false"), [(1, 0.015), (0.04, 0.03)])
def test_a_mock_survey(noise_scale, false):
    mock = Mock(Survey(nbeam=3, nchan=540, ncycle=128, hi=False, rfi=0.2, noise_scale=noise_scale))
    layout = mock.layouts(0)[0]
    scan, clean = mock.block(layout), mock.block(layout, "clean")
    found, rfi = Flag()(scan)[0].flagged, (scan.data / clean.data - 1) / (0.0035 * noise_scale)
    assert np.sqrt(np.mean(rfi[~found] ** 2)) < 0.4
    assert found[rfi == 0].mean() < false
    assert Flag()(clean)[0].flagged.mean() < 0.005


def test_occupancy_by_beam_time_and_channel(run):
    data = noise(2, 1, 40, 64)
    data[0, 0, :, 7] += 50
    data[1, 0, 30] += 50
    summary, scan = run(make_scan(data))
    occupancy = summary["occupancy"]
    assert summary["added"] == summary["flagged"] == pytest.approx((40 + 64) / data.size, abs=1e-3)
    assert occupancy["by_beam"] == pytest.approx([1 / 64, 1 / 40], abs=2e-3)
    assert occupancy["mjd"][np.argmax(occupancy["by_time"])] == scan.layout.mjd[30]
    assert occupancy["freq_hz"][np.argmax(occupancy["by_channel"])] == pytest.approx(scan.layout.freq[7])
    assert occupancy["by_channel"] == pytest.approx(scan.flagged.mean((0, 1, 2)), abs=1e-5)
    np.testing.assert_array_equal(scan.data, data)


@pytest.mark.parametrize("mode", ["robust", "paper"])
def test_earlier_flags_stay(noise_file, tmp_path, read_scans, mode):
    flagdata(noise_file, tmp_path / "a.sdfits", spw="0:3")
    flagdata(tmp_path / "a.sdfits", tmp_path / "b.sdfits", spw="0:9", beam="2")
    flagdata_sigma(tmp_path / "b.sdfits", tmp_path / "c.sdfits", mode=mode)
    for scan in read_scans(tmp_path / "c.sdfits"):
        assert scan.flagged[..., 3].all()
        assert scan.flagged[1, ..., 9].all()
        assert scan.flagged.mean() < 0.06


@pytest.mark.parametrize("mode", ["robust", "paper"])
def test_flagged_and_restored_samples_are_not_looked_at(run, mode):
    data, (flagged, restored) = noise(4, 2, 40, 64), np.zeros((2, 4, 2, 40, 64), bool)
    data[:2, :, 5:20, 30:34] += 20
    data[3] = 7
    flagged[2] = flagged[..., 10:14] = restored[0, :, 8:12, 28:32] = True
    results = []
    for junk in (0, 1e30, np.nan):
        values = np.where(flagged, junk, np.where(restored, np.nan_to_num(junk), data)).astype("f4")
        summary, scan = run(make_scan(values, flagged, restored), mode=mode)
        np.testing.assert_array_equal(scan.restored, restored)
        np.testing.assert_array_equal(scan.flagged[3], flagged[3])
        assert summary["skipped"] == 2
        results.append(scan.flagged)
    np.testing.assert_array_equal(results[1:], results[:1] * 2)


def test_the_papers_rule():
    data = noise(50, 200).astype("f8")
    data[:, 20] += 30
    data[:, 90] -= 30
    data[7, 100] += 6
    expected = np.zeros(data.shape, bool)
    means = data.mean(0)
    expected[:, np.abs(means - means.mean()) > 3 * means.std()] = True
    for row, flagged in zip(data, expected, strict=True):
        flagged |= np.abs(row - row[~flagged].mean()) > 3 * row[~flagged].std()
    assert expected[:, [20, 90]].all()
    assert expected[7, 100]
    np.testing.assert_array_equal(flags(data, Flag("paper"))[0, 0], expected)


def test_the_papers_rule_is_blind_in_a_crowded_band_and_the_default_is_not():
    data, carriers = noise(50, 400), np.random.default_rng(1).random(400) < 0.15
    data[:, carriers] += 30
    assert flags(data, Flag("paper")).mean() < 0.01
    assert (flags(data) != carriers).mean() < 0.01


@pytest.mark.parametrize(
    ("protect", "kept"),
    [("HI", [200]), ("none", []), ("HI, 0:45~55", [50, 200]), ("1416.5~1416.8MHz", [50])],
)
def test_protect(run, protect, kept):
    data, freq = noise(60, 400), HI_REST_HZ + 25e3 * (np.arange(400) - 200)
    data[:, [50, 200, 350]] += 40
    data[30] += 40
    flagged = run(make_scan(data, freq=freq), protect=protect)[1].flagged[0, 0]
    assert [line for line in (50, 200, 350) if flagged[:, line].mean() < 0.1] == kept
    assert flagged[30].all()


def test_a_protected_range_outside_the_band_is_refused(run):
    with pytest.raises(TaskError, match=r"protect.*63"):
        run(make_scan(noise(20, 64)), protect="0:50~500")


@pytest.mark.parametrize("shape", [(1, 2), (5, 1)])
def test_rfi_too_faint_for_one_waterfall_is_taken_from_the_others(shape):
    data, patch = noise(*shape, 100, 256), np.s_[20:50, 100:130]
    data[..., 20:50, 100:130] += np.reshape([10] * (np.prod(shape) - 1) + [0.5], (*shape, 1, 1))
    assert flags(data[-1, -1])[0, 0][patch].mean() < 0.5
    assert flags(data)[-1, -1][patch].all()


def test_flags_do_not_spread_to_waterfalls_that_see_nothing():
    data = noise(4, 2, 100, 256)
    data[:3, 0, 20:50, 100:130] += 10
    assert flags(data)[3].mean() < 0.001
    assert flags(data)[:, 1].mean() < 0.001


def test_cross_products_take_the_flags_of_their_beam():
    data = noise(1, 4, 100, 256) - np.float32([0, 0, 300, 300])[:, None, None]
    data[0, 0, 20:50, 100] += 10
    data[0, 3, 60:70, 30:40] -= 10
    found = flags(data)[0]
    assert found[:, 20:50, 100].all(1).tolist() == [True, False, True, True]
    assert found[:, 60:70, 30:40].all((1, 2)).tolist() == [False, False, False, True]


def test_the_number_of_workers_does_not_matter(run):
    scan = make_scan(noise(3, 2, 60, 128) + 6 * (np.random.default_rng(1).random((60, 128)) < 0.05))
    np.testing.assert_array_equal(run(scan, workers=1)[1].flagged, run(scan, workers=3)[1].flagged)


def test_short_scans_are_counted_and_left(run, caplog):
    data = noise(3, 64)
    data[1, 5] = 1e4
    summary, scan = run(make_scan(data))
    assert (summary["skipped"], scan.flagged.sum()) == (1, 0)
    assert "joinscans" in caplog.text


def test_the_hi_of_a_mock_without_noise_is_not_taken_for_rfi():
    rng = np.random.default_rng(0)
    hi = np.exp(5 * ndimage.gaussian_filter1d(rng.standard_normal((96, 1080)), 5))
    sky = (3 + np.sin(np.arange(96) / 7))[:, None] * np.linspace(1, 1.025, 1080) ** -2.8
    assert flags(sky + 1e-4 * hi).mean() < 0.005
