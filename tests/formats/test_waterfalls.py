"""Which spectra belong in one waterfall, and that each keeps its own time and frequencies, in every format."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from astropy.io import fits
from casacore import tables

from parkes_im import tasks
from parkes_im.formats.spectra import create
from parkes_im.scan import make_scan

FORMATS = ["atnf", "gbt", "ms"]
BAND = "beam_0/band_SB0"
WIDTH = 1e4


def at(seconds, **fields):
    """Two beams whose samples are their times."""
    seconds = np.asarray(seconds, "f4")
    return make_scan(
        np.ones((2, 1, 1, 4), "f4") * seconds[:, None], mjd=59000.5 + seconds / np.float64(86400), **fields
    )


def times(scans):
    return [scan.data[0, 0, :, 0].tolist() for scan in scans]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("scans", "expected"),
    [
        ([(1, [0, 5, 10]), (1, [86400, 86405])], [[0, 5, 10], [86400, 86405]]),
        ([(1, [0, 5, 10, 200, 205])], [[0, 5, 10], [200, 205]]),
        ([(1, [0, 5]), (2, [10, 15]), (1, [20, 25])], [[0, 5], [10, 15], [20, 25]]),
        ([(1, [0]), (1, [86400])], [[0], [86400]]),
        ([(1, [0, 5, 10, 40, 45])], [[0, 5, 10, 40, 45]]),
        ([(1, [0, 5]), (1, [10, 15])], [[0, 5, 10, 15]]),
        ([(1, [0, 120, 240])], [[0, 120, 240]]),
    ],
    ids=["next day", "pause", "number recurs", "lone rows", "lost cycles", "written in pieces", "slow cycles"],
)
def test_a_break_starts_a_new_waterfall(tmp_path, read_all, format, scans, expected):
    create(tmp_path / "file", [at(seconds, scan=number) for number, seconds in scans], format)
    assert times(read_all(tmp_path / "file")) == expected


def test_a_cycle_count_that_starts_again_is_a_new_scan(tmp_path, read_all):
    create(tmp_path / "file", [at([0, 5, 10, 15])])
    with fits.open(tmp_path / "file", mode="update") as file:
        file[1].data["CYCLE"][4:] -= 2
    assert times(read_all(tmp_path / "file")) == [[0, 5], [10, 15]]


@pytest.mark.parametrize("format", FORMATS)
def test_a_diode_that_seldom_fires_makes_no_pause(tmp_path, read_all, format):
    on = [0, 1, 200, 201]
    create(tmp_path / "file", [at(on, diode=True), at(np.setdiff1d(np.arange(300), on))], format)
    assert [scan.layout.mjd.size for scan in read_all(tmp_path / "file")] == [4, 296]


def test_a_pause_in_sdhdf(write_sdhdf, read_all):
    with h5py.File(path := write_sdhdf(np.ones((1, 5, 2, 8), "f4")), "r+") as file:
        dumps = file[f"{BAND}/metadata/obs_params"]
        dumps["MJD"] += np.array([0, 0, 0, 0.01, 0.01])
    assert [scan.layout.mjd.size for scan in read_all(path)] == [3, 2]


def drifting(ncycle=24):
    """A line at 800.3 MHz, seen through a tuning that rises by a third of a channel each cycle."""
    freq, offset = 800e6 + WIDTH * np.arange(64), WIDTH / 3 * np.arange(ncycle)
    line = np.exp(-0.5 * ((freq + offset[:, None] - 800.3e6) / (3 * WIDTH)) ** 2)
    return make_scan(line.astype("f4"), freq=freq, freq_offset=offset, unit="K", lon=20.0)


def first_channels(scan):
    return scan.layout.freq[0] + scan.layout.freq_offset[0]


@pytest.mark.parametrize("format", [*FORMATS, "sdhdf"])
def test_a_drifting_tuning_is_kept_through_convert_and_imaging(tmp_path, read_all, write_sdhdf, format):
    scan, path = drifting(), tmp_path / "file"
    if format == "sdhdf":
        with h5py.File(path := write_sdhdf(scan.data.swapaxes(1, 2)), "r+") as file:
            del file[f"{BAND}/astronomy_data/frequency"]
            file[f"{BAND}/astronomy_data/frequency"] = (scan.layout.freq + scan.layout.freq_offset.T) / 1e6
    else:
        create(path, [scan], format)
    (read,) = read_all(path)
    assert first_channels(read) == pytest.approx(first_channels(scan), abs=1e-3)

    tasks.convert(path, tmp_path / "out.fits", format="atnf", timerange=">1990/01/01/00:00")
    assert fits.getdata(tmp_path / "out.fits")["CRVAL1"] == pytest.approx(first_channels(scan), abs=1e-3)
    tasks.convert(path, tmp_path / "out.ms", spw="*:1~63")
    with tables.table(f"{tmp_path}/out.ms/SPECTRAL_WINDOW", ack=False) as windows:
        assert windows.getcol("CHAN_FREQ")[:, 0] == pytest.approx(first_channels(scan) + WIDTH, abs=1e-3)

    tasks.imaging_cl([path], tmp_path / "map", outframe="TOPO", interpolation="linear")
    cube, header = fits.getdata(tmp_path / "map.cube.fits", header=True)
    line = cube[0, :, cube.shape[2] // 2, cube.shape[3] // 2]
    freq = header["CRVAL3"] + header["CDELT3"] * (np.arange(line.size) + 1 - header["CRPIX3"])
    assert line == pytest.approx(np.exp(-0.5 * ((freq - 800.3e6) / (3 * WIDTH)) ** 2), abs=0.015)


def test_a_range_of_frequencies_covers_every_spectrum_of_a_drifting_band(tmp_path, read_all):
    create(tmp_path / "in", [drifting()])
    tasks.flagdata(tmp_path / "in", tmp_path / "out", spw="*:800.27~800.33MHz")
    (scan,) = read_all(tmp_path / "out")
    assert scan.data[~scan.flagged].max() < np.exp(-0.5)


def test_a_channel_width_that_follows_the_tuning_does_not_divide_a_scan(tmp_path, read_all):
    create(tmp_path / "in", [drifting()])
    with fits.open(tmp_path / "in", mode="update") as file:
        file[1].data["CDELT1"] *= file[1].data["CRVAL1"] / 800e6
        middle = file[1].data["CRVAL1"] + 31.5 * file[1].data["CDELT1"]
    (scan,) = read_all(tmp_path / "in")
    assert scan.layout.freq.mean() + scan.layout.freq_offset[0] == pytest.approx(middle, abs=1e-3)


def test_two_windows_that_share_their_frequencies_stay_apart(tmp_path, read_all):
    create(tmp_path / "in", [at([0, 5], spw=0), at([0, 5], spw=1)], "ms")
    assert [scan.layout.spw for scan in read_all(tmp_path / "in")] == [0, 1]


def spoil(path, format, column, value):
    """Give the second cycle this value."""
    if format == "ms":
        with tables.table(str(path), readonly=False, ack=False) as table:
            table.putcol(column, np.full(2, value), 2, 2)
    else:
        with fits.open(path, mode="update") as file:
            file[1].data[column][2:4] = value


@pytest.mark.parametrize(
    ("format", "column", "value"),
    [
        ("atnf", "TIME", np.nan), ("atnf", "DATE-OBS", ""), ("atnf", "CRVAL1", np.nan), ("atnf", "CDELT1", 0),
        ("gbt", "DATE-OBS", "unknown"), ("gbt", "CRVAL1", 0), ("ms", "TIME", 0.0), ("ms", "TIME", np.nan),
        ("ms", "DATA_DESC_ID", -1),
    ],
)  # fmt: skip
def test_rows_with_no_time_or_frequency_cost_only_themselves(tmp_path, read_all, edit_all, format, column, value):
    create(path := tmp_path / "in", [at([0, 5, 10, 15, 20], unit="K")], format, marks=False)
    spoil(path, format, column, value)
    assert times(read_all(path)) == [[0, 10, 15, 20]]
    (reason,) = tasks.imaging_cl([path], tmp_path / "map")["left_out"]
    assert reason == "in (2 rows): they have no time or no frequency"
    copy = edit_all(path, marks=True)
    if format == "ms":
        with tables.table(str(copy), ack=False) as table:
            flags, data = table.getcol("FLAG"), table.getcol("FLOAT_DATA")
    else:
        flags, data = fits.getdata(copy)["FLAGS" if format == "gbt" else "FLAGGED"], fits.getdata(copy)["DATA"]
    assert data[flags > 0].tolist() == [5] * 8


@pytest.mark.parametrize("lacks", ["time", "frequency"])
def test_an_sdhdf_integration_with_no_time_or_frequency(write_sdhdf, read_all, edit_all, lacks):
    with h5py.File(path := write_sdhdf(at(range(4)).data[:1].swapaxes(1, 2)), "r+") as file:
        if lacks == "time":
            file[f"{BAND}/metadata/obs_params"]["MJD"] *= np.array([1, 0, 1, 1])
        else:
            freq = file.pop(f"{BAND}/astronomy_data/frequency")[()]
            file[f"{BAND}/astronomy_data/frequency"] = freq * np.array([[1], [0], [1], [1]])
    assert times(read_all(path)) == [[0, 2, 3]]
    with h5py.File(edit_all(path, lambda scan: replace(scan, data=scan.data + 10))) as file:
        assert file[f"{BAND}/astronomy_data/data"][:, 0, 0, 0].tolist() == [10, 1, 12, 13]
        assert file[f"{BAND}/astronomy_data/flags"][:, 0].tolist() == [0, 1, 0, 0]
