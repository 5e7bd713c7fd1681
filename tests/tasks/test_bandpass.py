"""The bandpass task's temperature scales, on receivers whose true gain and Tsys are known."""

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan
from parkes_im.tasks import bandpass

NCYCLE, NCHAN = 100, 64
FREQ = np.linspace(850e6, 770e6, NCHAN)
GAIN = 30 * (1 + 0.2 * np.sin(FREQ / 3e6))
TSYS = 40 * (FREQ / 810e6) ** -2
SKY = 0.5 * np.sin(np.arange(NCYCLE) * 2 * np.pi / 25)[:, None] * np.ones(NCHAN)


def observe(temperature, seed=0, **fields):
    noise = 1 + 2e-4 * np.random.default_rng(seed).standard_normal(np.shape(temperature))
    return make_scan((GAIN * temperature * noise).astype("f4"), **{"freq": FREQ, "tsys": 1.0} | fields)


def response(scan):
    """What 1 K on the sky became, at the band's two ends."""
    gain = np.sum(scan.data[0, 0] * SKY, axis=0) / np.sum(SKY**2, axis=0)
    return [gain[:8].mean(), gain[-8:].mean()]


@pytest.fixture
def run(tmp_path, read_scans):
    def run(scans, format="atnf", **parameters):
        create(tmp_path / "raw.fits", scans, format)
        summary = bandpass(tmp_path / "raw.fits", tmp_path / "out.fits", overwrite=True, **parameters)
        return summary, read_scans(tmp_path / "out.fits")

    return run


@pytest.mark.parametrize(("fields", "parameters"), [({"tsys": 40.0}, {}), ({}, {"tsys": 40})])
def test_tsys_scale(run, fields, parameters):
    summary, (scan,) = run([observe(40 + SKY, **fields)], **parameters)
    assert (summary["scale"], scan.layout.unit) == ("tsys", "K")
    assert response(scan) == pytest.approx([1, 1], abs=0.005)


@pytest.mark.parametrize(("recorded", "parameters"), [(2.0, {}), (np.nan, {"tcal": 2})])
def test_diode_scale_follows_tsys_across_the_band(run, recorded, parameters):
    states = [observe(TSYS + SKY + 2 * on, seed=on, diode=bool(on), tcal=recorded) for on in (0, 1)]
    summary, scans = run(states, "gbt", **parameters)
    assert summary["scale"] == "diode"
    for scan in scans:
        assert scan.layout.unit == "K"
        assert response(scan) == pytest.approx([1, 1], abs=0.005)


def test_a_diode_that_did_not_fire_gives_no_kelvin(run):
    with pytest.raises(TaskError, match="clear diode signal"):
        run([observe(TSYS + SKY, seed=on, diode=bool(on), tcal=2.0) for on in (0, 1)], "gbt")


def test_without_a_scale_nothing_is_labelled_kelvin(run):
    summary, (scan,) = run([observe(40 + SKY)])
    assert summary["unit"] == scan.layout.unit == "Tsys"
    assert response(scan) == pytest.approx([1 / 40, 1 / 40], rel=0.005)
    for scale in ("tsys", "diode", "calibrator", "level"):
        with pytest.raises(TaskError, match=f"scale={scale} needs"):
            run([observe(40 + SKY)], scale=scale)


def test_data_in_jansky_stay_in_jansky(run):
    _, (scan,) = run([make_scan(40 + SKY, unit="Jy", tsys=65.0)])
    assert scan.layout.unit == "Jy"
    assert scan.data[0, 0] == pytest.approx(SKY, abs=1e-4)


@pytest.mark.parametrize("receiver", [0, 20])
def test_data_that_are_truly_in_kelvin_keep_their_scale_across_the_band(run, receiver):
    _, (scan,) = run([make_scan(receiver + 10 * (FREQ / 810e6) ** -2.7 + SKY, unit="K", freq=FREQ)])
    assert response(scan) == pytest.approx([1, 1], abs=0.005)


@pytest.mark.parametrize("shape", [GAIN, 1 - 0.2 * np.linspace(-1, 1, NCHAN) ** 2])
def test_data_in_kelvin_that_still_hold_their_bandpass_lose_it(run, shape):
    _, (scan,) = run([make_scan(shape / shape.mean() * (40 + SKY), unit="K", freq=FREQ)])
    assert response(scan) == pytest.approx([1, 1], abs=0.005)


CALIBRATOR = {"calposition": "10h00m00s -20d00m00s", "fluxdensity": 14, "reffreq": "800MHz", "spix": -0.9}


def calibrator_scans(offset):
    """On and off scans of two beams, the first `offset` beam widths from the source and the second one width."""
    # The Rayleigh-Jeans law as astronomers quote it: T = 1.222e6 S / (nu_GHz * FWHM_arcsec)^2.
    peak = 1.222e6 * 14 * (FREQ / 800e6) ** -0.9 / (0.81 * 22.3 * 60) ** 2
    away = np.array([[offset], [1.0]])
    seen = peak * np.exp(-4 * np.log(2) * (away * FREQ / 810e6) ** 2)
    level = np.broadcast_to(TSYS + 7, (2, 1, 20, NCHAN))  # lower in the sky than the field
    on = observe(level + seen[:, None, None], scan=1, lon=150, lat=-20 + away * 22.3 / 60)
    return [on, observe(level, seed=1, scan=2, lon=150, lat=-17)]


@pytest.mark.parametrize("offset", [0, 0.15])
def test_calibrator_scale(run, offset):
    field = observe(np.broadcast_to(TSYS + SKY, (2, 1, NCYCLE, NCHAN)), seed=2, scan=3)
    summary, (on, off, scan) = run([*calibrator_scans(offset), field], calscan="1~2", **CALIBRATOR)
    assert (summary["scale"], scan.layout.unit) == ("calibrator", "K")
    assert response(scan) == pytest.approx([1, 1], abs=0.005)
    assert on.flagged.all()
    assert off.flagged.all()
    assert scan.flagged[1].all()  # that beam was never on the source


def test_calibrator_in_another_file(run, tmp_path):
    create(tmp_path / "cal.fits", calibrator_scans(0))
    _, (scan,) = run([observe(TSYS + SKY)], calfile=tmp_path / "cal.fits", **CALIBRATOR)
    assert response(scan) == pytest.approx([1, 1], abs=0.005)
    for position, message in [("150deg 40deg", "no beam detects"), ("somewhere", "calposition: ")]:
        with pytest.raises(TaskError, match=message):
            run([observe(TSYS + SKY)], calfile=tmp_path / "cal.fits", **CALIBRATOR | {"calposition": position})


def test_calibrator_scans_and_unselected_data_are_flagged(run):
    scans = [observe(40 + SKY, scan=n, tsys=40.0, intent="CALIBRATE_FLUX#ON_SOURCE" * (n == 1)) for n in (1, 2, 3, 4)]
    _, done = run(scans, calscan="2", scan="1~3")
    assert [scan.flagged.mean() for scan in done] == [1, 1, 0, 1]


def test_refuses_to_run_twice_or_to_choose_between_scales(run, tmp_path):
    run([observe(40 + SKY, tsys=40.0)])
    with pytest.raises(TaskError, match="bandpass has already been run"):
        bandpass(tmp_path / "out.fits", tmp_path / "again.fits")
    with pytest.raises(TaskError, match="more than one scale"):
        bandpass(tmp_path / "raw.fits", tmp_path / "again.fits", tsys=40, tcal=2)
