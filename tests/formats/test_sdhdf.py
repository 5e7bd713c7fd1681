"""SDHDF in the layouts of its versions, made and checked with h5py alone."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.formats.spectra import open_spectra
from parkes_im.tasks import flagdata

DATA = np.arange(3 * 4 * 8, dtype="f4").reshape(3, 4, 8)  # cycle, pol, channel
BAND = "beam_0/band_SB0/astronomy_data"


@pytest.mark.parametrize("version", ["1.9.3", "2.1", "3.0", "4.0"])
def test_each_version_is_read_and_rewritten(write_sdhdf, read_all, edit_all, version):
    path = write_sdhdf(np.stack([DATA, DATA + 100]), version, bands=2)
    first, second = read_all(path)
    layout = first.layout
    assert (layout.beams, layout.pols, layout.unit, second.layout.spw) == (
        (1, 2),
        ("XX", "YY", "XY", "YX"),
        "counts",
        1,
    )
    assert np.array_equal(first.data[1], DATA.swapaxes(0, 1) + 100)
    np.testing.assert_allclose(layout.freq, 720e6 + 488.28125 * np.arange(8), rtol=0, atol=25)
    np.testing.assert_allclose((layout.mjd - 59000.5) * 86400, [0.492, 1.492, 2.492], rtol=0, atol=1e-5)
    np.testing.assert_allclose([layout.lon[0, 0], layout.lat[0, 0], layout.exposure[0, 0]], [262.5, -0.5, 0.875])

    def change(scan):
        return replace(scan, layout=replace(scan.layout, unit="kelvins")).with_flags(scan.data == 45)

    copy = edit_all(path, change, history=["parkes_im 1 a call that is longer than any before it, from Zoë"])
    with open_spectra(copy) as spectra:
        assert spectra.layouts[0].unit == "kelvins"
        assert spectra.history == ["writer: Write", "parkes_im 1 a call that is longer than any before it, from Zoë"]
    with h5py.File(copy) as file:
        group = file[BAND.replace("beam_0", "beam_00") if version == "4.0" else BAND]
        assert np.argwhere(group["flags" if version >= "3" else "data_flags"][()]).tolist() == [[1, 5]]
        assert group["data"].dims[group["data"].ndim - 2][0].name == group["frequency"].name
        assert "SDHDF_CLASS" in file["metadata/history"].attrs


def test_a_shared_flag_stays_until_every_product_is_filled(write_sdhdf, read_all, edit_all, fill):
    with h5py.File(path := write_sdhdf(DATA[None]), "r+") as file:
        file[f"{BAND}/flags"] = 3 * np.eye(3, 8, dtype="u1")
        file[f"{BAND}/weights"] = np.ones((3, 8), "f4")
    assert read_all(path)[0].flagged.sum() == 12

    def fill_but_one(scan):
        return fill(scan).with_flags(scan.data == DATA[2, 3, 2])

    with h5py.File(copy := edit_all(path, fill_but_one, marks=True)) as file:
        assert file[f"{BAND}/flags"][()].diagonal().tolist() == [0, 0, 3]
        assert np.array_equal(file[f"{BAND}/weights"], 1 - np.eye(3, 8))
        changed = file[f"{BAND}/data"][..., 0] != DATA
        assert np.count_nonzero(changed & (file[f"{BAND}/restored"][..., 0] == 0)) == 1  # the one left flagged
    (scan,) = read_all(copy)
    assert (scan.flagged.sum(), scan.restored.sum()) == (4, 8)


def test_one_product_may_flag_all_but_not_hide_every_result(write_sdhdf, read_all, edit_all):
    path, first = write_sdhdf(DATA[None]), np.arange(4)[:, None, None] == 0
    assert read_all(edit_all(path, lambda scan: scan.with_flags(first)))[0].flagged.all()
    with pytest.raises(TaskError, match="share one flag"):
        edit_all(path, lambda scan: replace(scan, data=scan.data - 1).with_flags(first))


def test_flags_that_spread_beyond_a_task_s_count_are_reported(write_sdhdf, tmp_path, caplog):
    counted = flagdata(write_sdhdf(DATA[None]), tmp_path / "out.hdf", pol="YY", spw="0:2~3")["flagged"]
    assert (counted, flagdata(tmp_path / "out.hdf", mode="summary")["flagged"]) == (6, 24)
    assert "18 more samples are flagged" in caplog.text


def test_fills_of_one_product_that_would_all_stay_flagged_are_refused(write_sdhdf, edit_all, fill):
    def fill_first(scan):
        return fill(scan).with_flags(scan.flagged & (np.arange(4)[:, None, None] > 0))

    with pytest.raises(TaskError, match="share one flag"):
        edit_all(write_sdhdf(DATA[None], flags=np.eye(3, 8)[None]), fill_first, marks=True)


def test_the_room_reserved_for_an_edit_is_given_back(write_sdhdf, edit_all):
    path = write_sdhdf(DATA[None])
    assert edit_all(path, marks=True, history=["a call"]).stat().st_size < path.stat().st_size + 10000


def test_double_precision_is_kept(write_sdhdf, read_all, edit_all):
    assert (read_all(edit_all(write_sdhdf(np.full((1, 3, 4, 8), 1e4 + 1e-4))))[0].data == 1e4 + 1e-4).all()


def test_flags_shaped_like_the_data_stay_apart(write_sdhdf, read_all, edit_all):
    with h5py.File(path := write_sdhdf(DATA[None]), "r+") as file:
        file[f"{BAND}/data_flags"] = (DATA == 5)[..., None].astype("u1")
    (scan,) = read_all(edit_all(path, lambda scan: scan.with_flags(scan.data == 50)))
    assert scan.data[scan.flagged].tolist() == [5, 50]


def test_a_change_of_frequency_starts_a_new_block(write_sdhdf, read_all):
    with h5py.File(path := write_sdhdf(DATA[None]), "r+") as file:
        del file[f"{BAND}/frequency"]
        file[f"{BAND}/frequency"] = np.array([[700], [700.01], [705]]) + np.arange(8)
    assert [(scan.layout.mjd.size, round(scan.layout.freq[0] / 1e6)) for scan in read_all(path)] == [(2, 700), (1, 705)]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((10**9, 4, 8, 1), "far more than the file holds"),
        ((3, 4, 8, 32), "one bin"),
        ((5, 4, 8, 1), "parameters for 3"),
    ],
)
def test_data_of_a_wrong_shape_are_refused(write_sdhdf, read_all, shape, cause):
    with h5py.File(path := write_sdhdf(DATA[None]), "r+") as file:
        del file[f"{BAND}/data"]
        file.create_dataset(f"{BAND}/data", shape, "f4", chunks=True)
    with pytest.raises(TaskError, match=cause):
        read_all(path)


def test_data_in_another_file_are_refused_as_an_edit_would_reach_them(write_sdhdf, read_all, tmp_path):
    with h5py.File(tmp_path / "other.hdf", "w") as other:
        other["data"] = DATA[..., None]
    with h5py.File(path := write_sdhdf(DATA[None]), "r+") as file:
        del file[f"{BAND}/data"]
        file[f"{BAND}/data"] = h5py.ExternalLink(str(tmp_path / "other.hdf"), "data")
    with pytest.raises(TaskError, match="not a dataset that the file itself holds"):
        read_all(path)


@pytest.mark.parametrize("version", ["1.9.3", "2.1", "3.0"])
@pytest.mark.parametrize("earlier", [None, (3, 8), (3, 4, 8, 1)])
def test_flags_are_where_inspecta_reads_them(write_sdhdf, read_all, edit_all, version, earlier):
    with h5py.File(path := write_sdhdf(DATA[None], version), "r+") as file:
        if earlier:
            file[f"{BAND}/data_flags"] = np.zeros(earlier if len(earlier) == 2 else file[f"{BAND}/data"].shape, "u1")
    with h5py.File(copy := edit_all(path, lambda scan: scan.with_flags(scan.data == 45)), "r+") as file:
        assert np.argwhere(file[f"{BAND}/flags"][()]).tolist() == [[1, 5]]
        file[f"{BAND}/flags"][2, 0] = 1  # as INSPECTA would add one
    assert read_all(copy)[0].flagged.sum() == (5 if earlier == (3, 4, 8, 1) else 8)
