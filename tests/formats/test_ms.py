"""MeasurementSets as other writers lay them out, made and checked with casacore alone."""

import subprocess
import sys

import numpy as np
import pytest
from casacore import tables

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.formats import casa_tables
from parkes_im.formats.spectra import create, open_spectra

START = 59000 * 86400.0


def opened(path, name=""):
    return tables.table(str(path / name), readonly=False, ack=False)


def add(path, name, **columns):
    with opened(path, name) as table:
        table.addrows(len(next(iter(columns.values()))))
        for column, values in columns.items():
            table.putcol(column, np.asarray(values), table.nrows() - len(values), len(values))


def column(path, name):
    with opened(path) as table:
        return table.getcol(name)


@pytest.fixture
def write(tmp_path):
    def write(cells, codes=(9, 12), **columns):
        """`cells` are arrays [row, channel, pol] for each column that holds such."""
        path, (nrow, nchan, _) = tmp_path / "in.ms", next(iter(cells.values())).shape
        kinds = {name: "complex" if array.dtype.kind == "c" else "float" for name, array in cells.items()}
        more = [tables.makearrcoldesc(name, 0, 2, valuetype=kind) for name, kind in kinds.items()]
        tables.default_ms(str(path), tables.maketabdesc(more)).close()
        flags = np.zeros(next(iter(cells.values())).shape, bool)
        add(path, "", **{"TIME": START + np.arange(nrow), "INTERVAL": np.ones(nrow), "FLAG": flags} | cells | columns)
        add(path, "DATA_DESCRIPTION", POLARIZATION_ID=[0])
        add(path, "POLARIZATION", CORR_TYPE=np.array([codes], "i4"))
        add(
            path,
            "SPECTRAL_WINDOW",
            NUM_CHAN=[nchan],
            CHAN_FREQ=[1e9 - np.arange(nchan)],
            CHAN_WIDTH=[-np.ones(nchan)],
            MEAS_FREQ_REF=[5],
        )
        return path

    return write


def numbered(nrow, npol=2):
    return np.arange(nrow, dtype="f4")[:, None, None] * np.ones((4, npol), "f4")


def test_reads_are_made_in_chunks(write, read_all, monkeypatch):
    path, sizes, getcol = write({"FLOAT_DATA": numbered(10)}), [], tables.table.getcolnp

    def spy(table, name, cells, *rest):
        sizes.append(len(cells))
        getcol(table, name, cells, *rest)

    monkeypatch.setattr(casa_tables, "CHUNK_SAMPLES", 3 * 8)
    monkeypatch.setattr(tables.table, "getcolnp", spy)
    (scan,) = read_all(path)
    assert scan.data[0, 1, :, 0].tolist() == list(range(10))
    assert max(sizes) == 3


@pytest.mark.parametrize("names", [("FEED1", "FEED2"), ("ANTENNA1", "ANTENNA2")])
def test_beams_are_feeds_or_antennas(write, read_all, names):
    path = write({"FLOAT_DATA": numbered(4)}, TIME=START + np.array([0, 0, 1, 1]), **dict.fromkeys(names, (0, 2, 0, 2)))
    (scan,) = read_all(path)
    assert scan.layout.beams == (1, 3)
    assert scan.data[:, 0, :, 0].tolist() == [[0, 2], [1, 3]]
    assert np.isnan(scan.layout.lon).all()  # POINTING is empty, and the field's centre is no stand-in


@pytest.mark.parametrize(("nrow", "expected"), [(4, [[0, 2], [1, 3]]), (2, [[0, 1], [np.nan] * 2])])
def test_feeds_without_offsets_need_a_pointing_row_each(write, read_all, nrow, expected):
    time = START + np.array([0, 0, 1, 1])
    path = write({"FLOAT_DATA": numbered(4)}, TIME=time, FEED1=[0, 1] * 2, FEED2=[0, 1] * 2)
    add(path, "POINTING", TIME=time[:: 4 // nrow], DIRECTION=np.radians([[[row, 0]] for row in range(nrow)]))
    np.testing.assert_allclose(read_all(path)[0].layout.lon, expected)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_pointing_is_interpolated_across_zero_but_not_extrapolated(write, read_all, shape):
    path = write({"FLOAT_DATA": numbered(3)}, TIME=START + np.array([0, 3, 60]))
    add(path, "POINTING", TIME=START + np.array([0, 4]), DIRECTION=np.radians([[359, 0], [1, 0]]).reshape(2, *shape))
    np.testing.assert_allclose(read_all(path)[0].layout.lon[0], [359, 0.5, np.nan], atol=1e-3)


def test_atomic_time_becomes_utc(write, read_all):
    with opened(path := write({"FLOAT_DATA": numbered(1)})) as table:
        table.putcolkeyword("TIME", "MEASINFO", {"type": "epoch", "Ref": "TAI"})
    assert (read_all(path)[0].layout.mjd[0] - 59000) * 86400 == pytest.approx(-37, abs=1e-4)


def test_a_filled_row_loses_its_row_flag_its_weight_and_its_rfi_elsewhere(write, read_all, edit_all, fill, caplog):
    cells = {"FLOAT_DATA": numbered(3), "WEIGHT_SPECTRUM": numbered(3) + 1, "CORRECTED_DATA": numbered(3).astype("c8")}
    path = write(cells, FLAG_ROW=[False, True, False])
    assert read_all(path)[0].flagged[0, 0].all(1).tolist() == [False, True, False]
    assert "FLOAT_DATA is read, not CORRECTED_DATA" in caplog.text
    copy = edit_all(path, fill, marks=True)
    assert not column(copy, "FLAG_ROW").any()
    assert column(copy, "FLOAT_DATA")[:, 0, 0].tolist() == [0, 7, 2]
    assert column(copy, "WEIGHT_SPECTRUM")[:, 0, 0].tolist() == [1, 0, 3]
    np.testing.assert_array_equal(column(copy, "CORRECTED_DATA")[:, 0, 0], [0, np.nan, 2])


def test_autocorrelations_of_an_array(write, read_all, edit_all, fill):
    data = np.tile(np.array([5 + 1e-9j, 1 + 2j, 1 - 2j, 6], "c8"), (3, 4, 1))
    path = write({"DATA": data}, (9, 10, 11, 12), TIME=np.full(3, START), ANTENNA1=[0, 0, 1], ANTENNA2=[0, 1, 1])
    (scan,) = read_all(path)
    assert scan.data[:, :, 0, 0].tolist() == [[5, 1, 2, 6]] * 2
    bad = np.zeros(scan.layout.shape, bool)
    bad[1, 2, 0, 3] = True
    flagged = edit_all(path, lambda scan: scan.with_flags(bad), name="flagged")
    assert np.argwhere(column(flagged, "FLAG")).tolist() == [[2, 3, 1], [2, 3, 2]]
    filled = edit_all(flagged, fill, marks=True)
    data[2, 3, 1:3] = 7 + 7j, 7 - 7j
    assert np.array_equal(column(filled, "DATA"), data)
    assert np.array_equal(column(filled, "RESTORED"), column(flagged, "FLAG"))


@pytest.mark.parametrize("through_selection", [False, True])
def test_editing_changes_no_byte_of_the_input(write, edit_all, tmp_path, through_selection):
    path = source = write({"FLOAT_DATA": numbered(4)})
    if through_selection:
        with opened(path) as table:
            table.query("TIME > 0", name=str(source := tmp_path / "view.ms")).close()
    before = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    copy = edit_all(source, lambda scan: scan.with_flags(scan.data > 1), history=["a run"], name="côpy 1")
    assert {file: file.read_bytes() for file in path.rglob("*") if file.is_file()} == before
    assert column(copy, "FLAG").sum() == 16
    with open_spectra(copy) as spectra:
        assert spectra.history == ["a run"]


def test_transposed_cells_are_refused(write, read_all):
    with opened(path := write({"FLOAT_DATA": numbered(2)})) as table:
        table.putcol("FLOAT_DATA", np.zeros((2, 2, 4), "f4"))
    with pytest.raises(TaskError, match=r"in\.ms: its FLOAT_DATA cells have the shape \(2, 4\).*transposed"):
        read_all(path)


@pytest.mark.parametrize(("tiled", "shape"), [(False, (1, 2, 4)), (True, (1, 2, 4)), (True, (1, 4, 2))])
def test_a_later_cell_that_is_misshapen_or_undefined_is_refused(write, read_all, tmp_path, tiled, shape):
    """The new row never has restored marks."""
    path = write({"FLOAT_DATA": numbered(3)})
    if tiled:
        create(tmp_path / "tiled.ms", read_all(path), "ms")
        path = tmp_path / "tiled.ms"
    ids = {name: column(path, name)[:1] for name in ("SCAN_NUMBER", "STATE_ID")}
    add(path, "", TIME=[START + 3], FLOAT_DATA=np.zeros(shape, "f4"), FLAG=np.zeros(shape, bool), **ids)
    with pytest.raises(TaskError, match=r"\.ms: .*(FLOAT_DATA|RESTORED)"):
        read_all(path)


def test_imaging_stops_without_pointing(write, tmp_path):
    path = write(
        {"FLOAT_DATA": numbered(4)}, TIME=START + np.array([0, 0, 1, 1]), ANTENNA1=[0, 1] * 2, ANTENNA2=[0, 1] * 2
    )
    with pytest.raises(TaskError, match=r"in\.ms: .*no pointing"):
        tasks.imaging_cl([path], tmp_path / "map")


def test_a_new_one_has_a_pointing_row_for_each_beam_and_time(tmp_path, block):
    create(tmp_path / "new.ms", [block], "ms")
    with opened(tmp_path / "new.ms", "POINTING") as pointing:
        assert pointing.getcol("ANTENNA_ID").tolist() == [0, 1] * 4
        np.testing.assert_allclose(np.degrees(pointing.getcol("DIRECTION")[:, 0, 1]), block.layout.lat.T.ravel())


def test_sdfits_needs_no_other_format_s_library(tmp_path, block):
    create(tmp_path / "file", [block])
    script = (
        "import sys, parkes_im.tasks; from parkes_im.formats.spectra import open_spectra\n"
        "with open_spectra(sys.argv[1]) as spectra: spectra.read(spectra.layouts[0])\n"
        "print(*{'casacore', 'casatools', 'h5py', 'astropy'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script, tmp_path / "file"]).strip()
