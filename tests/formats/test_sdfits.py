"""SDFITS that astropy wrote is read as it was meant, and astropy reads back what is written."""

import gzip
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import EarthLocation
from astropy.io import fits
from astropy.time import Time

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.formats import fits_bytes, sdfits_edit
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.scan import make_scan

ATNF = {"CTYPE1": "FREQ", "CTYPE2": "STOKES", "CTYPE3": "RA", "CTYPE4": "DEC", "CRVAL2": -5.0, "CDELT2": -1.0}
GBT = {"CTYPE1": "FREQ-OBS", "CTYPE2": "RA", "CTYPE3": "DEC", "CTYPE4": "STOKES"}
BAND = {"CRVAL1": 1e9, "CDELT1": -1e6, "CRPIX1": 3.0}


def table(keywords, *special, name="SINGLE DISH", **columns):
    arrays = {key.replace("_", "-"): np.asarray(value) for key, value in columns.items()}
    records = np.empty(len(next(iter(arrays.values()))), [(key, a.dtype, a.shape[1:]) for key, a in arrays.items()])
    for key, array in arrays.items():
        records[key] = array
    hdu = fits.BinTableHDU(records, name=name)
    if special:
        hdu = fits.BinTableHDU.from_columns(hdu.columns + fits.ColDefs(special), name=name)
    hdu.header.update(keywords)
    return hdu


@pytest.fixture
def write(tmp_path):
    def write(*hdus, **options):
        fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "in.fits", **options)
        return tmp_path / "in.fits"

    return write


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def stamps(seconds):
    return [f"2020-01-01T00:{int(second) // 60:02}:{second % 60:05.2f}" for second in seconds]


def test_parkes_rows_become_beams_and_cycles(write, read_all):
    data = ramp(6, 1, 1, 2, 8)
    columns = {
        "BEAM": [1, 2] * 3, "IF": [3] * 6, "DATE_OBS": ["2016-09-15"] * 6,
        "TIME": np.repeat([-1, 0, 1], 2) + 86400,
        "CRVAL3": np.arange(6.0), "TSYS": np.tile([20.0, 30.0], (6, 1)), "FLAGGED": (data == 19).astype("u1"),
    }  # fmt: skip
    (scan,) = read_all(write(table(ATNF | BAND | {"TELESCOP": "ATPKSMB"}, DATA=data, **columns)))
    layout = scan.layout
    assert np.array_equal(scan.data, data.reshape(3, 2, 2, 8).transpose(1, 2, 0, 3))
    assert np.argwhere(scan.flagged).tolist() == [[1, 0, 0, 3]]
    assert (layout.beams, layout.pols, layout.spw, layout.frame) == ((1, 2), ("XX", "YY"), 2, "icrs")
    assert layout.freq[[0, 2, 7]].tolist() == [1002e6, 1000e6, 995e6]
    assert layout.mjd[1] == Time("2016-09-16").mjd
    assert layout.lon.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert layout.tsys[0, :, 0].tolist() == [20, 30]
    assert EarthLocation(*layout.site, unit="m").lat.deg == pytest.approx(-32.998, abs=1e-3)


def test_axes_are_found_by_their_type(write, read_all, edit_all):
    keywords = {"CTYPE1": "STOKES", "CRVAL1": 1, "CDELT1": 1, "CTYPE2": "FREQ", "CRVAL2": 1e9, "CDELT2": 1e6}
    path = write(table(keywords, DATA=ramp(1, 8, 4)))
    (scan,) = read_all(path)
    assert scan.layout.pols == ("I", "Q", "U", "V")
    assert scan.data[0, 1, 0].tolist() == list(range(1, 32, 4))
    copy = fits.getdata(edit_all(path, lambda scan: scan.with_flags(scan.data == 6)))
    assert np.array_equal(copy["FLAGS"], copy["DATA"] == 6)


@pytest.mark.parametrize("diode", [["T", "F"], [True, False]])
def test_gbt_rows_are_split_by_diode_and_named_by_crval4(write, read_all, diode):
    keywords = GBT | BAND | {"SITELONG": -79.83983, "SITELAT": 38.43312, "SITEELEV": 824.595}
    columns = {
        "CAL": diode * 4, "PLNUM": [0, 0, 1, 1] * 2, "CRVAL4": [-6, -6, -5, -5] * 2, "FDNUM": [8] * 8, "IFNUM": [1] * 8,
        "DATE_OBS": stamps(np.repeat([0, 10], 4)), "DURATION": [4.0] * 8,
    }  # fmt: skip
    on, off = read_all(write(table(keywords, DATA=np.arange(8, dtype="f4")[:, None] * np.ones(4, "f4"), **columns)))
    assert (on.layout.diode, off.layout.diode, on.layout.pols, on.layout.beams) == (True, False, ("XX", "YY"), (9,))
    assert on.data[0, :, :, 0].tolist() == [[2, 6], [0, 4]]
    assert on.layout.mjd[0] == pytest.approx(Time("2020-01-01T00:00:04").mjd, abs=1e-10)
    site = EarthLocation.from_geodetic(-79.83983, 38.43312, 824.595)
    assert on.layout.site == pytest.approx([axis.value for axis in site.geocentric], abs=1e-3)


def test_old_gbt_bands_are_told_apart_despite_doppler_tracking(write, read_all):
    crval = np.tile([700e6, 750e6], 3) + np.repeat([0, 40, 80], 2)
    columns = {"CRVAL1": crval, "DATE_OBS": stamps([0, 0, 1, 1, 2, 2]), "CRVAL4": [1] * 6}
    low, high = read_all(write(table({"CDELT1": 24e3}, name="", DATA=ramp(6, 4), **columns)))
    assert [(scan.layout.spw, scan.layout.shape) for scan in (low, high)] == [(0, (1, 1, 3, 4)), (1, (1, 1, 3, 4))]
    assert (high.layout.freq[0], high.layout.frame) == (750e6 + 40, "altaz")


@pytest.mark.parametrize(
    "column",
    [{"TIMESTAMP": ["a", "b"]}, {"SIG": ["T", "F"]}, {"SAMPLER": ["A1", "B1"]}, {"CTYPE2": ["AZ", "RA"]}],
    ids=lambda column: next(iter(column)),
)
def test_rows_that_differ_never_share_a_waterfall(write, read_all, column):
    assert len(read_all(write(table(GBT | BAND, DATA=ramp(2, 4), DATE_OBS=stamps([0, 1]), **column)))) == 2


def test_each_table_is_read_on_its_own(write, read_all):
    tables = (
        table(GBT | BAND, DATA=np.full((2, size), scan, "f4"), SCAN=[scan] * 2) for scan, size in ((5, 8), (6, 16))
    )
    second = next(scan for scan in read_all(write(*tables)) if scan.layout.scan == 6)
    assert second.data.shape == (1, 1, 2, 16)
    assert (second.data == 6).all()


def test_a_run_that_changes_nothing_keeps_every_byte(write, edit_all):
    data = ramp(3, 8)
    data.view("u4")[0, 0] = 0x7FC12345  # a NaN with a payload
    flags = np.where(np.isnan(data), 255, 4 * (data > 20)).astype("u1")
    spectra = table(GBT | BAND, ODD=ramp(3, 2), DATA=data, FLAGS=flags, LAST=["a", "b", "c"])
    path = write(fits.ImageHDU(ramp(3, 3)), spectra, table({}, name="OTHER", X=[1, 2]), spectra.copy())
    assert edit_all(path).read_bytes() == path.read_bytes()
    assert edit_all(path, lambda scan: None).read_bytes() == path.read_bytes()


def test_new_columns_go_last_and_stale_checksums_go(write, edit_all):
    path = write(table(GBT | BAND, A=[1, 2], DATA=ramp(2, 8), B=[3.0, 4.0]), checksum=True)
    with fits.open(edit_all(path, marks=True, history=["x"]), checksum=True) as file:
        assert file[1].columns.names == ["A", "DATA", "B", "FLAGS", "RESTORED"]
        assert file[1].data["B"].tolist() == [3, 4]
        assert not any("CHECKSUM" in hdu.header for hdu in file)


@pytest.mark.parametrize(
    ("radesys", "equinox", "frame"), [("", 0.0, ""), ("", 2000.0, "icrs"), ("FK4", 1950.0, "fk4"), ("FK3", 0.0, "")]
)
def test_optional_metadata_may_be_absent(write, read_all, radesys, equinox, frame):
    keywords = GBT | BAND | {"RADESYS": radesys, "EQUINOX": equinox}
    (scan,) = read_all(write(table(keywords, DATA=ramp(3, 4), OBJECT=np.array([b"M1\0junk"] * 3))))
    assert (scan.layout.field, scan.layout.frame, scan.layout.site) == ("M1", frame, None)
    assert np.isnan([*scan.layout.mjd, *scan.layout.lon[0]]).all()
    assert np.array_equal(scan.data[0, 0], ramp(3, 4))


@pytest.mark.parametrize(
    ("form", "bad"), [("8B", 1), ("8B", 255), ("8I", 256), ("8D", 1.0), ("8L", True), ("8X", True)]
)
def test_any_nonzero_flag_is_a_flag(write, read_all, edit_all, form, bad):
    data = ramp(2, 8)
    path = write(table(ATNF | BAND, fits.Column("FLAGGED", form, array=(data == 3) * bad), DATA=data))
    assert np.array_equal(read_all(path)[0].flagged[0, 0], data == 3)
    stored = fits.getdata(edit_all(path, lambda scan: scan.with_flags(scan.data == 9)))["FLAGGED"]
    assert stored[stored != 0].tolist() == [bad, 1]


@pytest.mark.parametrize("flags", ["full", "empty", "absent"])
def test_cells_of_variable_length(write, read_all, edit_all, fill, flags):
    cells = [ramp(8), ramp(6) + 10, ramp(8) + 20]
    cells[1][4] = np.nan
    special = [
        fits.Column("DATA", "PE()", array=cells),
        fits.Column("TDIM2", "16A", unit="K", array=["(4,2,1,1)", "(6,1,1,1)", "(4,2,1,1)"]),
    ]
    if flags != "absent":
        masks = [np.zeros(cell.size * (flags == "full"), "u1") for cell in cells]
        special.append(fits.Column("FLAGGED", "PB()", array=np.array([*masks, None], object)[:-1]))
    path = write(table(ATNF | BAND, *special, IF=[1, 2, 1]))
    first, second = read_all(path)
    assert (first.layout.shape, second.layout.shape, first.layout.unit) == ((1, 2, 2, 4), (1, 1, 1, 6), "K")
    assert first.data[0, 1, 1].tolist() == [24, 25, 26, 27]
    copy = fits.getdata(edit_all(path, lambda scan: fill(scan).with_flags(scan.data == 21), marks=True))
    assert copy["DATA"][1].tolist() == [10, 11, 12, 13, 7, 15]
    assert [np.flatnonzero(cell).tolist() for cell in copy["RESTORED"]] == [[], [4], []]
    assert [np.flatnonzero(cell).tolist() for cell in copy["FLAGGED"]] == [[], [], [1]]


def test_a_missing_row_reads_as_flagged_and_is_not_written(write, read_all, edit_all, fill):
    columns = {"BEAM": [1, 2, 1, 1, 2], "TIME": [0.0, 0.01, 5, 10, 10.01], "DATE_OBS": ["2020-01-01"] * 5}
    path = write(table(ATNF | BAND, DATA=ramp(5, 4), CRVAL3=np.ones(5), **columns))
    (scan,) = read_all(path)
    assert scan.layout.present[:, 0].tolist() == [[True, True, True], [True, False, True]]
    assert np.array_equal(scan.flagged.all(-1), ~scan.layout.present)
    assert np.isnan(scan.layout.lon[1, 1])
    assert scan.data[1, 0, 2, 0] == 16
    assert np.array_equal(fits.getdata(edit_all(path, fill, marks=True))["DATA"], ramp(5, 4))


@pytest.mark.parametrize("dialect", ["atnf", "gbt"])
def test_unit_and_long_history_are_stored(tmp_path, block, edit_all, dialect):
    create(tmp_path / "in", [replace(block, layout=replace(block.layout, unit=""))], dialect, history=["first"])
    lines = ["it's " * 900 + "&", "x" * 71, "Zoë\nEND"]
    copy = edit_all(tmp_path / "in", lambda scan: replace(scan, layout=replace(scan.layout, unit="K")), history=lines)
    with open_spectra(copy) as spectra:
        assert spectra.history == ["first", *lines[:2], r"Zo\xeb\nEND"]
        assert spectra.layouts[0].unit == "K"
    with fits.open(copy) as file:
        file.verify("exception")
        assert file[1].data["DATA"].sum() == block.data.sum()


@pytest.mark.parametrize("lines", range(0, 36, 3))
def test_a_closing_line_of_history_moves_no_row(tmp_path, block, monkeypatch, lines):
    create(tmp_path / "in", [block], history=["earlier"] * lines)
    with open_spectra(tmp_path / "in") as spectra, spectra.edit(tmp_path / "out", marks=True) as editor:
        editor.add_history("the call")
        editor.write(spectra.read(spectra.layouts[0]))
        monkeypatch.delattr(sdfits_edit, "copy_bytes")
        editor.add_history(closing := "a result " * 30 + "ends")
    with open_spectra(tmp_path / "out") as spectra:
        assert spectra.history[-2:] == ["the call", closing]
    assert fits.getdata(tmp_path / "out")["DATA"].sum() == block.data.sum()


def test_opening_skips_the_samples_of_wide_rows(write, monkeypatch):
    path = write(
        table(GBT | BAND, SCAN=[3, 4], DATA=ramp(2, 4096), CRVAL2=[10.0, 20.0], SPARE=ramp(2, 4096), FEED=[5, 6])
    )
    monkeypatch.delattr(fits_bytes, "read_into")
    with open_spectra(path) as spectra:
        assert [(own.scan, own.lon[0, 0], own.beams) for own in spectra.layouts] == [(3, 10, (5,)), (4, 20, (6,))]


def test_a_file_with_little_but_samples_is_flagged_and_imaging_says_what_it_lacks(write, tmp_path):
    data = np.random.default_rng(0).normal(100, 1, (40, 32)).astype("f4")
    data[9, 9] = 1000
    path = write(table(GBT | BAND | {"RADESYS": "", "CRVAL2": 0.0, "CRVAL3": 0.0}, DATA=data, OBJECT=[b"M\0\0"] * 40))
    tasks.flagdata_sigma(path, tmp_path / "out.fits")
    assert fits.getdata(tmp_path / "out.fits")["FLAGS"][9, 9]
    with pytest.raises(TaskError, match=r"out\.fits: .*no pointing"):
        tasks.imaging_cl([tmp_path / "out.fits"], tmp_path / "map")


def test_a_unit_keyword_can_join_a_full_header(write, read_all, edit_all):
    hdu = table(ATNF | BAND, DATA=ramp(2, 4), FLAGGED=np.zeros((2, 4), "u1"))
    hdu.header.update({f"KEY{number}": 0 for number in range(35 - len(hdu.header))})
    path = write(hdu)
    assert np.array_equal(fits.getdata(edit_all(path))["DATA"], ramp(2, 4))
    copy = edit_all(path, lambda scan: replace(scan, layout=replace(scan.layout, unit="K")))
    assert fits.getheader(copy, 1)["TUNIT1"] == "K"
    assert np.array_equal(fits.getdata(copy)["DATA"], ramp(2, 4))


def test_gzip_is_read_by_content_and_written_by_name(tmp_path, block, read_all, edit_all):
    create(tmp_path / "plain", [block])
    (packed := tmp_path / "données 1").write_bytes(gzip.compress((tmp_path / "plain").read_bytes()))
    assert np.array_equal(read_all(packed)[0].data, block.data)
    assert gzip.decompress(edit_all(packed, name="out.fits.gz").read_bytes()) == (tmp_path / "plain").read_bytes()


def test_memory_follows_the_block_and_not_the_file(tmp_path, edit_all):
    scan = make_scan(np.zeros((16, 2, 64, 4096), "f4"))
    create(tmp_path / "in", [scan], marks=False)
    tracemalloc.start()
    edit_all(tmp_path / "in", marks=True, max_samples=2**19)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scan.data.nbytes / 2


@pytest.fixture
def with_rules(write):
    def with_rules(text):
        scans, feeds, seconds = np.repeat([20, 21], 6), [8, 10] * 6, np.repeat(np.arange(6), 2)
        path = write(table(GBT | BAND, DATA=ramp(12, 8), SCAN=scans, FDNUM=feeds, DATE_OBS=stamps(seconds)))
        path.with_suffix(".flag").write_bytes(text.encode())
        return path

    return with_rules


def test_a_block_s_reader_needs_no_open_file_and_keeps_the_rules(with_rules, read_all):
    with open_spectra(path := with_rules("*|21|1|*|*|10|6|*|")) as spectra:
        sent = pickle.dumps(spectra.reader(spectra.layouts[1]))
    scan = pickle.loads(sent)()
    assert (np.array_equal(scan.data, read_all(path)[1].data), scan.data[scan.flagged].tolist()) == (True, [78, 79])
    path.write_bytes(gzip.compress(path.read_bytes()))
    with open_spectra(path) as spectra:
        assert spectra.reader(spectra.layouts[0]) is None


def test_an_open_file_keeps_little_for_each_row(tmp_path):
    create(tmp_path / "in", [make_scan(np.zeros((16, 2, 1000, 2), "f4"))])
    tracemalloc.start()
    with open_spectra(tmp_path / "in"):
        kept, peak = np.divide(tracemalloc.get_traced_memory(), 16000)
    tracemalloc.stop()
    assert (kept < 100, peak < 600) == (True, True)


@pytest.mark.parametrize(
    ("rule", "rows", "channels"),
    [
        (" *|21|1:2|*|*|*|6|*|unspecified ", [8, 9, 10, 11], [6, 7]),
        ("*|20,21|0|0|0|10|5,0|6,0|VEGAS_SPUR", [1, 7], [0, 5, 6]),
        ("3:4|*|*|*|*|*|4|2|", [3, 4], [2, 3, 4]),
        ("* | 20 | 2 | * | * | 8 | * | * | a|b", [4], range(8)),
        ("*|20|*|*|1|*|*|*|another window", [], []),
    ],
)
def test_flag_file_rules_reach_the_output_even_where_nothing_is_written(with_rules, edit_all, rule, rows, channels):
    path = with_rules(f"\ufeff[header]\r\ncreated = today\r\n[flags]\r\n#RECNUM,SCAN\r\n{rule}\r\n\r\n")
    expected = np.zeros((12, 8), bool)
    expected[np.ix_(rows, channels)] = True
    assert np.array_equal(fits.getdata(edit_all(path, lambda scan: None))["FLAGS"], expected)


@pytest.mark.parametrize("rule", ["*|20|*", "*|x|*|*|*|*|1|2|", "*|20|*|*|*|*|1,2|3|"])
def test_a_bad_rule_is_named(with_rules, read_all, rule):
    with pytest.raises(TaskError, match=r"in\.flag: line 2 is not a rule"):
        read_all(with_rules(f"[flags]\n{rule}\n"))


def test_rules_are_not_applied_again_to_an_output(with_rules, tmp_path):
    path = with_rules("*|20|*|*|*|*|1|2|\n")

    def flagged(name):
        return tasks.flagdata(tmp_path / name, mode="summary")["flagged"]

    tasks.flagdata(path, tmp_path / "in.sdfits", mode="unflag")
    tasks.convert(tmp_path / "in.sdfits", tmp_path / "in.part", beam="9")
    with (tmp_path / "in.flag").open("a") as file:
        file.write("*|21|0|*|*|8|5|5|\n")
    assert [flagged(name) for name in ("in.fits", "in.sdfits", "in.part")] == [13, 0, 0]
    path.unlink()  # the flag file is now the outputs' own, and only its new rule is yet to be applied
    assert [flagged(name) for name in ("in.sdfits", "in.part")] == [1, 1]


@pytest.mark.parametrize(
    ("cal", "sig", "obsmode", "duration"),
    [
        ("TF", "TT", "", 2), ("TFTF", "TTFF", "Track:NONE:FSW12", 1), ("F", "T", "Track:NONE:TPWCAL", 2),
        ("F", "T", "Track:NONE:TPWCAL", 4), ("TF", "TT", "", 4), ("F", "T", "Track:NONE:TPNOCAL", 4),
    ],
    ids=["diode", "diode and frequency", "one phase kept", "phases added", "whole durations", "unswitched"],
)  # fmt: skip
def test_switched_spectra_have_the_time_of_their_integration_s_middle(
    write, read_all, tmp_path, cal, sig, obsmode, duration
):
    columns = {"CAL": list(cal * 3), "SIG": list(sig * 3), "DATE_OBS": stamps(np.repeat([0, 4, 8], len(cal)))}
    keywords = GBT | BAND | {"OBSMODE": obsmode, "DURATION": duration}
    path = write(table(keywords, DATA=ramp(3 * len(cal), 4), **columns))
    tasks.convert(path, tmp_path / "out", spw="*:1~2")
    for scan in *read_all(path), *read_all(tmp_path / "out"):
        assert (scan.layout.mjd - Time("2020-01-01").mjd) * 86400 == pytest.approx([2, 6, 10], abs=1e-5)


@pytest.mark.parametrize(
    ("form", "dtype", "scale", "zero"),
    [
        ("8I", "i2", 0.01, 65.0), ("8I", "i2", 1, 32768), ("8B", "u1", 0.5, 0), ("8J", "i4", 1e-9, 1e3),
        ("PI()", "i2", 0.01, 65.0), ("8E", "f4", 0.1, 0),
    ],
)  # fmt: skip
def test_scaled_data_are_read_and_rewritten_without_loss(write, read_all, edit_all, fill, form, dtype, scale, zero):
    stored = ramp(3, 8).astype(dtype)
    cells = fits.Column("DATA", form, array=list(stored) if "P" in form else stored)
    path = write(table(ATNF | BAND, cells, fits.Column("LAST", "J", array=[1, 2, 3]), FIRST=[4.0, 5, 6]))
    cards = fits_bytes.Header().update({"TSCAL2": scale, "TZERO2": zero, "TNULL2": 9}).cards
    end = b"END".ljust(320)
    before, _, after = path.read_bytes().rpartition(end)
    path.write_bytes(before + "".join(cards).encode() + end[:80] + after)
    expected = np.where((stored == 9) & (dtype != "f4"), np.nan, stored.astype(float) * scale + zero)
    np.testing.assert_array_equal(read_all(path)[0].data[0, 0], expected)
    np.testing.assert_array_equal(np.stack(fits.getdata(edit_all(path, lambda scan: None))["DATA"]), expected)
    with fits.open(edit_all(path, fill, marks=True, name="filled")) as file:
        file.verify("exception")
        np.testing.assert_array_equal(np.stack(file[1].data["DATA"]), np.nan_to_num(expected, nan=7))
        assert (file[1].data["FIRST"].tolist(), file[1].data["LAST"].tolist()) == ([4, 5, 6], [1, 2, 3])
