"""Known calibrators, and a diode that fires now and then, on receivers whose true gain and Tsys are known."""

from dataclasses import replace

import numpy as np
import pytest

from parkes_im.calibration.diode import follow_gain, tcal_record
from parkes_im.calibrators import CALIBRATORS, named_calibrator
from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan
from parkes_im.tasks import bandpass

NCYCLE = 240
FREQ = np.linspace(770e6, 850e6, 64)
GAIN = 30 * (1 + 0.2 * np.sin(FREQ / 3e6))
TSYS = 40 * (FREQ / 810e6) ** -2
SKY = 0.5 * np.sin(np.arange(NCYCLE) * 2 * np.pi / 60)[:, None] * np.ones(FREQ.size)
EVERY_TENTH = np.arange(NCYCLE) % 10 == 4


def observe(temperature, scan, on=None, gain=1.0, tcal=2.0, **fields):
    """The blocks of one scan, a cycle a second, in which the diode is `on` in some cycles."""
    on = np.zeros(len(temperature), bool) if on is None else on
    noise = 1 + 1e-4 * np.random.default_rng(scan).standard_normal(temperature.shape)
    data = (GAIN * np.reshape(gain, (-1, 1)) * (temperature + on[:, None] * tcal) * noise).astype("f4")
    mjd = 58000 + (300 * scan + np.arange(on.size)) / 86400
    fields = {"freq": FREQ, "tsys": 1.0, "scan": scan, "field": "SURVEY"} | fields
    stated = np.mean(tcal) if on.any() else np.nan
    states = [(state, on == state) for state in (False, True)]
    return [make_scan(data[at], mjd=mjd[at], diode=state, tcal=stated, **fields) for state, at in states if at.any()]


def response(scan, sky=SKY):
    """What 1 K on the sky became, in four parts of the band."""
    return (np.sum(scan.data[0, 0] * sky, axis=0) / np.sum(sky**2, axis=0)).reshape(4, -1).mean(axis=1)


@pytest.fixture
def run(tmp_path, read_scans):
    def run(scans, history=(), **parameters):
        create(tmp_path / "raw.fits", scans, history=history)
        summary = bandpass(tmp_path / "raw.fits", tmp_path / "out.fits", overwrite=True, workers=1, **parameters)
        return summary, read_scans(tmp_path / "out.fits")

    return run


def test_a_diode_that_fires_now_and_then_takes_out_the_drift_and_stays_out_of_the_maps(run):
    drift = 1 + 0.03 * np.sin(np.arange(NCYCLE) / 50)  # over 1 K, more than the sky
    summary, (off, on) = run(observe(TSYS + SKY, 1, EVERY_TENTH, drift))
    assert (summary["scale"], summary["waterfalls_flagged"]) == ("diode", 0)
    assert on.flagged.all()
    sky = SKY[~EVERY_TENTH]
    assert np.std(off.data[0, 0] - sky) < 0.04
    assert response(off, sky) == pytest.approx(1, abs=0.02)


def test_a_source_or_a_burst_at_a_firing_is_not_taken_for_the_gain(run):
    sky = 5 * np.exp(-0.5 * ((np.arange(NCYCLE)[:, None] - 104) / 3) ** 2) * np.ones(FREQ.size)
    burst = 8.0 * (np.arange(NCYCLE)[:, None] == 34)
    _, (off, _) = run(observe(TSYS + sky + burst, 1, EVERY_TENTH))
    assert np.ptp((off.data[0, 0] - sky[~EVERY_TENTH]).mean(axis=1)) < 0.03


@pytest.mark.parametrize("drift", [0, 0.03])
def test_an_unsteady_diode_is_not_taken_for_the_gain(run, drift):
    """A scan's first firing is a tenth short in real GBT data. Without a drift, all the others wander too."""
    cycles = np.arange(NCYCLE)[:, None]
    tcal = 2 * (1 - 0.1 * (cycles < 10) + (0 if drift else 0.03) * np.sin(cycles / 30))
    _, (off, _) = run(observe(TSYS + SKY, 1, EVERY_TENTH, 1 + drift * cycles / NCYCLE, tcal))
    assert np.std(off.data[0, 0] - SKY[~EVERY_TENTH]) < 0.03


def test_noise_in_the_firings_is_not_followed():
    rng, mjd = np.random.default_rng(0), np.arange(200) / 8640
    followed = [np.ptp(follow_gain(mjd, rng.normal(1, 0.01, 200), np.full(200, 0.003))) > 0 for _ in range(20)]
    assert sum(followed) <= 1
    walk = 1 + np.cumsum(rng.normal(0, 0.002, 200))
    found = follow_gain(mjd, walk + rng.normal(0, 0.01, 200), np.full(200, 0.01))
    assert np.std(found - walk / walk.mean()) < 1.3 * np.sqrt(0.01 * 0.002 / 2)  # the Wiener filter's error


def test_a_diode_that_is_on_half_the_time_loses_no_cycles(run):
    on = np.arange(NCYCLE) % 4 < 2
    _, scans = run(observe(TSYS + SKY, 1, on))
    for scan, sky in zip(sorted(scans, key=lambda scan: scan.layout.diode), (SKY[~on], SKY[on]), strict=True):
        assert scan.data[0, 0] == pytest.approx(sky, abs=0.03)


def test_the_diode_s_spectrum_is_taken_from_the_history(run):
    shape = 1 + 0.1 * np.sin(FREQ / 9e6)
    record = tcal_record(1, "XX", FREQ[::3], shape[::3] / shape.mean())
    _, (off, _) = run(observe(TSYS + SKY, 1, EVERY_TENTH, tcal=2 * shape), [record])
    assert response(off, SKY[~EVERY_TENTH]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("telescope", "recorded"), [("NRAO_GBT", 42.0), ("ATPKSMB", 40.0)])
def test_the_gbt_s_tsys_holds_half_the_diode(run, telescope, recorded):
    states = [observe(40 + SKY + 4 * on, 1, tsys=recorded, telescope=telescope)[0] for on in (0, 1)]
    marked = [replace(s.layout, diode=bool(on), tcal=np.full((1, 1, NCYCLE), 4.0)) for on, s in enumerate(states)]
    _, scans = run([replace(scan, layout=layout) for scan, layout in zip(states, marked, strict=True)], scale="tsys")
    assert [response(scan) for scan in scans] == pytest.approx(np.ones((2, 4)), abs=0.005)


def test_a_tsys_far_below_the_others_is_replaced(run):
    _, scans = run([observe(40 + SKY, scan, tsys=tsys)[0] for scan, tsys in enumerate((40.0, 4.0, 40.0), 1)])
    assert response(scans[1]) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("name", "jansky"),
    [("3C 48", 15.9), ("3c123", 48.7), ("J0542+4951", 22.4), ("hydra-a", 43.1), ("3C286_ON", 14.8), ("3C295", 22.3)],
)
def test_models_agree_with_the_scale_of_baars_et_al_at_1400_mhz(name, jansky):
    assert named_calibrator(name).flux_density(np.array(1.4e9)) == pytest.approx(jansky, rel=0.04)


def test_calibrators_are_known_by_their_other_names():
    names = [named_calibrator(name).name for name in ("M87", "PKS B1934-638_N", "0407-658")]
    assert names == ["Virgo A", "1934-638", "0408-65"]


@pytest.mark.parametrize("name", ["Virgo_Area2", "Hydra_A1060", "3C48_field", "3C480", "", "1934-638b"])
def test_a_like_name_is_not_a_calibrator_s(name):
    assert named_calibrator(name) is None


def test_positions_agree_with_the_names_that_are_made_of_them():
    for source in CALIBRATORS:
        spelt = f"{int(source.ra // 15):02d}{int(source.ra % 15 * 4):02d}{int(source.dec):+03d}"
        assert named_calibrator(f"J{spelt}") is source


def on_1934(field="1934-638", diode=None, fwhm=22.3 * 810e6 / FREQ, **fields):
    x = np.log10(FREQ / 1e6)
    jansky = 10 ** (-30.7667 + 26.4908 * x - 7.0977 * x**2 + 0.605334 * x**3)
    peak = 1.222e6 * jansky / (FREQ / 1e9 * fwhm * 60) ** 2
    level, place = np.broadcast_to(TSYS + 7, (30, FREQ.size)), {"lon": 294.8542, "field": field} | fields
    return [*observe(level + peak, 1, diode, lat=-63.7125, **place), *observe(level, 2, diode, lat=-61, **place)]


@pytest.mark.parametrize(
    ("field", "parameters"),
    [
        ("1934-638", {}),
        ("unnamed", {}),
        ("unnamed", {"calscan": "1~2"}),
        ("x", {"calposition": "pks1934-638"}),
        ("x", {"calposition": "J2000 19:39:25.0 -63.42.46"}),
        ("x", {"calposition": "GALACTIC 332.7462deg -29.3893deg"}),
    ],
)
def test_a_known_calibrator_needs_no_position_or_flux(run, field, parameters):
    summary, (on, _, scan) = run([*on_1934(field), *observe(TSYS + SKY, 3, tsys=55.0)], **parameters)
    assert summary["scale"] == "calibrator"
    assert response(scan) == pytest.approx(1, abs=0.005)
    assert on.flagged.all()


def test_the_calibrator_s_beam_follows_the_settings(run):
    scans = [*on_1934(fwhm=15 * (FREQ / 1.4e9) ** -0.5, telescope="MINE"), *observe(TSYS + SKY, 3, telescope="MINE")]
    _, done = run(scans, beamfwhm="15arcmin", beamfreq="1.4GHz", beamindex=-0.5)
    assert response(done[2]) == pytest.approx(1, abs=0.005)
    _, done = run([*on_1934(telescope=""), *observe(TSYS + SKY, 3, telescope="")], telescope="Parkes")
    assert response(done[2]) == pytest.approx(1, abs=0.005)


def test_the_diode_carries_the_calibrator_s_scale_through_a_change_of_gain(run):
    field = observe(TSYS + SKY, 3, EVERY_TENTH, gain=1.2)
    field = [replace(scan, layout=replace(scan.layout, tcal=scan.layout.tcal * 1.5)) for scan in field]
    summary, scans = run([*on_1934(diode=EVERY_TENTH[:30]), *field])
    assert summary["scale"] == "calibrator"
    assert response(scans[4], SKY[~EVERY_TENTH]) == pytest.approx(1, abs=0.01)


def test_a_visit_without_its_own_off_position_is_not_used(run):
    (alone,) = observe(np.broadcast_to(TSYS + 30, (30, FREQ.size)), 8, gain=2.0, lon=294.8542, lat=-63.7125)
    _, scans = run([*on_1934(), alone, *observe(TSYS + SKY, 9)])
    assert response(scans[3]) == pytest.approx(1, abs=0.005)


def test_a_calibrator_in_another_band_is_not_chosen(run):
    assert run([*on_1934(), *observe(TSYS + SKY, 3, tsys=40.0, freq=FREQ + 50e6)])[0]["scale"] == "tsys"


def test_a_survey_that_passes_over_a_calibrator_is_mapped(run):
    track = 294.8542 + np.linspace(-5, 5, NCYCLE)
    summary, (scan,) = run(observe(TSYS + SKY, 1, lon=track, lat=-63.7125, tsys=40.0))
    assert summary["scale"] == "tsys"
    assert not scan.flagged.any()


def test_a_source_that_the_beam_resolves_is_refused(run):
    virgo = {"lon": 187.7059, "field": "Virgo A", "tsys": 40.0}
    scans = [*observe(TSYS + 100 + SKY, 1, lat=12.3911, **virgo), *observe(TSYS + SKY, 2, lat=14, **virgo)]
    scans += observe(TSYS + SKY, 3, tsys=40.0)
    assert run(scans, beamfwhm="3arcmin")[0]["scale"] == "tsys"
    with pytest.raises(TaskError, match="Virgo A is too large"):
        run(scans, beamfwhm="3arcmin", scale="calibrator")
