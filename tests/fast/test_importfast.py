"""The importfast task, on mock observations in FAST's own files."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.formats.cubes import read_cube
from parkes_im.pipeline import import_fast


@pytest.fixture
def run(tmp_path, read_scans):
    def run(paths, name="night.sdfits", **parameters):
        summary = tasks.importfast(paths, tmp_path / name, overwrite=True, workers=1, **parameters)
        return summary, sorted(read_scans(tmp_path / name), key=lambda scan: (scan.layout.scan, scan.layout.diode))

    return run


@pytest.mark.parametrize(("name", "format"), [("a.sdfits", "auto"), ("a.fits", "gbt"), ("a.ms", "auto")])
def test_samples_times_positions_and_the_diode_arrive(raw, run, tmp_path, monkeypatch, name, format):
    monkeypatch.setattr(import_fast, "PIECE_SAMPLES", 2**11)
    night, beams = raw.RawObservation(), (1, 4, 13)
    paths, cabin = night.write(tmp_path, beams)
    summary, scans = run(paths, name, format=format, pointing=cabin, tcalfile=raw.write_tcal(tmp_path / "tcal.fits"))
    assert summary["diode"] == [{"observation": "FIELD_1_drift", "delay": 3, "on": 2, "off": 8}]
    counts = np.stack([night.counts(beam)[..., :2] for beam in beams]).transpose(0, 3, 1, 2)
    for scan, rows in zip(scans, (night.fired == 0, night.fired == 1), strict=True):
        layout = scan.layout
        assert (layout.beams, layout.pols, layout.field, layout.telescope) == (beams, ("XX", "YY"), "FIELD", "FAST")
        assert np.array_equal(scan.data, counts[:, :, rows])
        assert np.array_equal(scan.flagged, np.broadcast_to(np.arange(64) == 0, scan.data.shape))
        assert layout.freq == pytest.approx(night.freq, abs=1)
        assert layout.mjd == pytest.approx(night.times[rows], abs=1e-3 / 86400)
        true = night.pointing()[np.subtract(beams, 1)][:, rows]
        assert SkyCoord(layout.lon, layout.lat, unit="deg").separation(true).arcsec.max() < 1
        assert layout.tcal[1, :, 0] == pytest.approx(raw.tcal(4, night.freq).mean(axis=1), rel=0.01)


def test_channels_are_selected_and_averaged_and_scans_cut(raw, run, tmp_path, caplog):
    night = raw.RawObservation(diode=(0, 0, 1))
    paths, _ = night.write(tmp_path, [2])
    summary, scans = run(paths, spw="0:10~42", width=4, scanlength="35s")
    assert "cannot be mapped" in caplog.text
    assert (summary["scans"], summary["cycles_without_position"]) == (2, 60)
    expected = night.counts(2)[:, 10:42, 1].reshape(60, 8, 4).mean(axis=-1)
    assert np.concatenate([scan.data[0, 1] for scan in scans]) == pytest.approx(expected, rel=1e-6)
    assert scans[0].layout.freq == pytest.approx(night.freq[10:42].reshape(8, 4).mean(axis=1), abs=1)
    with pytest.raises(TaskError, match="cannot be mapped"):
        tasks.imaging_cl(tmp_path / "night.sdfits", tmp_path / "map")


def test_a_table_that_ends_early(raw, run, tmp_path):
    night = raw.RawObservation(diode=(0, 0, 1))
    paths, cabin = night.write(tmp_path, [1])[0], night.write_cabin(tmp_path, slice(30))
    with pytest.raises(TaskError, match=r"29 of its 60 cycles, from 2022-09-04T15:36:31 .* not in the pointing table"):
        run(paths, pointing=cabin)
    assert np.isnan(run(paths, pointing=cabin, outside="blank")[1][0].layout.lon).sum() == 29
    layout = run(paths, pointing=cabin, outside="parked")[1][0].layout
    assert SkyCoord(layout.lon[0], layout.lat[0], unit="deg").separation(night.pointing()[0]).arcsec.max() < 1
    night.aim(np.ones(60, int), 320.0, 20.0)
    with pytest.raises(TaskError, match="still moving"):
        run(paths, pointing=night.write_cabin(tmp_path, slice(30)), outside="parked")


def test_a_late_diode_still_gives_the_system_temperature(raw, run, tmp_path):
    table = raw.write_tcal(tmp_path / "tcal.fits")
    for diode in ((3, 1, 7), (3, 3, 7)):
        night = raw.RawObservation(rows=100, diode=diode, late=0.2)
        run(night.write(tmp_path, [1])[0], tcalfile=table)
        summary = tasks.bandpass(tmp_path / "night.sdfits", tmp_path / "kelvin.sdfits", overwrite=True, workers=1)
        assert summary["tsys"]["median"] == pytest.approx(raw.tsys(1.35e9), rel=0.02)


def test_bad_input_is_refused_and_nothing_is_written(raw, run, tmp_path):
    paths, cabin = raw.RawObservation().write(tmp_path)
    (junk := tmp_path / "JUNK_1_x-M01_W_0001.fits").write_text("junk")
    (cut := tmp_path / "CUT_1_x-M01_W_0001.fits").write_bytes(paths[0].read_bytes()[:9000])
    (narrow := tmp_path / "FIELD_1_drift-M01_N_0001.fits").write_bytes(paths[0].read_bytes())
    for infiles, parameters, message in [
        (paths[:1] + paths[2:], {}, "M01_W_0002.fits: is missing from its series"),
        (paths[:-1], {}, "M08_W_0003.fits: is missing from its series"),
        (paths[1:3], {"diode": "3,2,8"}, "file 0001, from which diode= counts, is missing"),
        (paths, {"diode": "0,2,8"}, "diode=0,2,8 disagrees with the data, which show diode=3,2,8"),
        ([cabin], {}, "is not named as FAST names its spectra"),
        ([junk], {}, "not FAST's raw spectra"),
        ([cut], {}, "truncated"),
        ([*paths, narrow], {}, "import one at a time"),
        (paths, {"pointing": junk}, "not an .xlsx table"),
        (paths, {"tcalfile": paths[0]}, "not the FITS file expected"),
        (paths, {"spw": "0:1~3;8~9"}, "one range of adjacent channels"),
        (paths, {"width": 65}, "more than the 64 channels"),
    ]:
        with pytest.raises(TaskError, match=message):
            run(infiles, **parameters)
    with pytest.raises(TaskError, match="is an input"):
        run(paths, paths[0].name)
    assert not list(tmp_path.glob("night*"))


def test_later_files_of_a_series_can_be_imported_alone(raw, run, tmp_path):
    night = raw.RawObservation(rows=75, diode=(3, 4, 6))
    _, (_, on) = run(night.write(tmp_path, [1])[0][1:])
    assert on.layout.mjd == pytest.approx(night.times[25:][night.fired[25:] == 1], abs=1e-8)


@pytest.mark.parametrize(("scale", "diode"), [("diode", (0, 4, 4)), ("calibrator", (2, 1, 7))])
def test_a_night_gives_a_source_its_flux(raw, tmp_path, scale, diode):
    """With a gain that drifts, and that changes after the calibrator; which alone knows the main beam's efficiency."""
    setup, efficiency = {"nchan": 128, "band": (1340e6, 1372e6), "diode": diode}, 0.7 if scale != "diode" else 1
    field = raw.RawObservation(rows=200, **setup)
    pointing = field.pointing()
    place = pointing[0, 97].spherical_offsets_by(*(np.array([0, 0.4]) * raw.u.arcmin))
    observed = [(field, raw.point_source(pointing, place, 0.2, field.freq), 1.1 + 0.02 * np.sin(np.arange(200) / 60))]
    if scale == "calibrator":
        visit = raw.RawObservation("3C48_1_MultiBeamCalibration", rows=20 * 8, mjd=raw.MJD + 0.15, **setup)
        turn = np.arange(visit.rows) // 8
        visit.aim(turn % 19 + 1, np.full(turn.size, 24.42208), 33.15975 + (turn == 19))
        jansky = 10 ** np.polyval([0.0498, -0.1914, -0.7553, 1.3253], np.log10(visit.freq / 1e9))
        source = SkyCoord("01h37m41.3s +33d09m35s")
        observed.append((visit, raw.point_source(visit.pointing(), source, jansky, visit.freq), 1))
    for each, sky, gain in observed:
        each.write_cabin(tmp_path)
        for beam in range(1, 20):
            each.write_beam(tmp_path, beam, each.counts(beam, efficiency * sky[beam - 1], gain, 0.05), 128)
    tables = {"pointing": str(tmp_path / "*.xlsx"), "tcalfile": raw.write_tcal(tmp_path / "tcal.fits")}
    tasks.importfast(str(tmp_path / "*-M??_W_*.fits"), tmp_path / "night.sdfits", workers=1, **tables)
    summary = tasks.reduce(tmp_path / "night.sdfits", tmp_path / "map", width=8, check="none", workers=1)
    assert summary["calibrate"]["scale"] == scale

    cube = read_cube(tmp_path / "map.cube.fits")
    away = np.degrees(np.linalg.norm(cube.grid.vectors - place.cartesian.xyz.value, axis=1))
    width = np.hypot(raw.fwhm(cube.freq), cube.kernel_fwhm)[:, None]
    model = 1.222e6 / (cube.freq[:, None] / 1e9 * width * 3600) ** 2 * 0.5 ** ((2 * away / width) ** 2)
    # Each scan has lost its mean, so each row of the image has a level of its own.
    model, data = (each.reshape(-1, *cube.grid.shape) for each in (np.where(cube.valid, model, np.nan), cube.data))
    model = np.ma.masked_invalid(model)
    model -= model.mean(axis=2, keepdims=True)
    flux = np.sum(model * data) / np.sum(model**2)
    print(f"the flux is {flux / 0.2:.3f} of the true")
    assert flux == pytest.approx(0.2, rel=0.03)
