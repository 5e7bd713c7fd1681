"""The block of spectra, the rules that it holds, and the known telescopes."""

from dataclasses import replace

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.imaging.plan import located
from parkes_im.imaging.settings import MapSettings
from parkes_im.scan import make_layout, make_scan
from parkes_im.telescopes import find_telescope


def test_shapes_are_checked():
    scan = make_scan(np.ones((2, 2, 4, 8)))
    with pytest.raises(ValueError, match=r"lon has the shape \(4,\), but must be \[beam, cycle\] = \(2, 4\)"):
        replace(scan.layout, lon=np.zeros(4))
    with pytest.raises(ValueError, match="flagged has the shape"):
        replace(scan, flagged=scan.flagged[0])
    with pytest.raises(ValueError, match="data has the shape"):
        make_scan(np.ones((4, 8)), freq=np.arange(7))


def test_a_block_is_shown_in_a_line_and_converts_to_astropy():
    scan = make_scan([[1, np.nan]] * 3, unit="K", frame="galactic", lon=0, lat=90, freq=[8e8, 9e8])
    assert repr(scan) == (
        "<Scan scan 1 spw 0: 1 beams x XX x 3 cycles x 2 channels, 800 to 900 MHz, in 'K', 50.0% flagged, "
        "0.0% restored>"
    )
    assert scan.layout.to_time()[0].isot == "2016-09-15T12:00:00.000"
    assert scan.layout.to_skycoord().dec.deg == pytest.approx(27.12825, abs=1e-4)
    assert scan.to_nddata().convert_unit_to("mK").data[..., 0] == pytest.approx(1000)
    assert scan.to_nddata().mask.sum() == 3


def test_placeholders_are_no_tsys():
    tsys = make_layout((1, 1, 5, 1), tsys=[0, 1, -999, np.inf, 18]).valid_tsys
    assert np.array_equal(tsys[0, 0], [np.nan] * 4 + [18], equal_nan=True)


def test_stokes_i_comes_from_total_powers():
    layout = make_layout((1, 4, 1, 1), pols=("XX", "XY", "YX", "YY"))
    assert layout.stokes_i.tolist() == [0, 3] == np.flatnonzero(layout.total_power).tolist()
    with pytest.raises(TaskError, match="only Q, U"):
        _ = make_layout((1, 2, 1, 1), pols=("Q", "U")).stokes_i


@pytest.mark.parametrize(
    ("intent", "calibration", "off"),
    [
        ("CALIBRATE_FLUX#ON_SOURCE", True, False), ("CALSEQ:NONE:TPNOCAL", True, False), ("cal", True, False),
        ("ZERO", True, False), ("CALIBRATE_WVR#ON_SOURCE,OBSERVE_TARGET#ON_SOURCE", False, False),
        ("OBSERVE_TARGET#OFF_SOURCE", False, True), ("OnOff:PSWITCHOFF:TPWCAL", False, True),
        ("RALongMap:NONE:TPWCAL", False, False), ("uncalibrated drift", False, False), ("", False, False),
    ],
)  # fmt: skip
def test_intents(intent, calibration, off):
    layout = make_layout((1, 1, 1, 1), intent=intent)
    assert (layout.is_calibration, layout.is_off_source) == (calibration, off)


@pytest.mark.parametrize(
    ("name", "mhz", "arcmin"),
    [
        ("ATPKSMB", 810, 22.3), ("ATPKSMB", 1394.5, 14.3), ("PKS", 810, 22.3), ("Parkes", 1394.5, 14.3),
        ("ATPKSHOH", 1665, 11.98), ("Parkes UWL", 810, 24.62), ("NRAO_GBT", 1420, 8.71), ("FAST", 1060, 3.44),
        ("fast", 1420, 2.82),
    ],
)  # fmt: skip
def test_each_receiver_has_its_own_beam(name, mhz, arcmin):
    assert 60 * find_telescope(name).fwhm(np.array([mhz * 1e6])) == pytest.approx(arcmin, abs=0.01)


def test_sites():
    place = find_telescope("FAST").site.to_location()
    assert (place.lon.deg, place.lat.deg, place.height.value) == pytest.approx((106.85667, 25.65294, 1110), rel=1e-4)
    assert find_telescope("Belfast") is None


@pytest.mark.parametrize("given", [{"telescope": "GBT"}, {"site": find_telescope("GBT").site}])
def test_a_block_from_another_telescope_takes_nothing_of_parkes(given):
    layout = located(make_scan(np.ones((4, 8)), **given).layout, MapSettings())
    assert layout.site == find_telescope("GBT").site
    assert layout.telescope == given.get("telescope", "")
    assert np.isnan(layout.tsys).all()
