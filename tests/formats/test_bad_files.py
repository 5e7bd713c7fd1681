"""A file that cannot be used gives one line that names it and the cause."""

import errno
import gzip
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from astropy.io import fits

from parkes_im.errors import TaskError
from parkes_im.formats.fits_bytes import Header
from parkes_im.formats.spectra import create


@pytest.fixture
def whole(tmp_path, block):
    create(tmp_path / "whole", [block])
    return (tmp_path / "whole").read_bytes()


def with_card(content, key, value):
    at = content.rindex(f"{key:8}=".encode())
    return content[:at] + Header().update({key: value}).cards[0].encode() + content[at + 80 :]


DAMAGE = {
    "empty": lambda whole: b"",
    "not SDFITS, SDHDF or a MeasurementSet": lambda whole: b"<html>404</html>",
    "middle of a header": lambda whole: whole[:4000],
    "truncated or damaged": lambda whole: whole[:-2900],
    r"describe \d{17,} bytes": lambda whole: with_card(whole, "NAXIS2", 10**14 * 7),
    "no valid NAXIS2": lambda whole: with_card(whole, "NAXIS2", -1),
    "no rows": lambda whole: with_card(whole, "NAXIS2", 0),
    "columns take": lambda whole: with_card(whole, "TFORM19", "999999999999E"),
    "unknown format": lambda whole: with_card(whole, "TFIELDS", 10**9),
    "but its shape is": lambda whole: with_card(whole, "TDIM19", "(99999999999,2,1,1)"),
    "not 1 to 4 spectra": lambda whole: with_card(whole, "TDIM19", "(2,16,1,1)"),
    "real numbers": lambda whole: with_card(whole, "TFORM19", "16C"),
    "unknown polarisation": lambda whole: with_card(whole, "CRVAL2", 40.0),
    "truncated: its compressed": lambda whole: gzip.compress(whole)[:-20],
    "cannot be unpacked": lambda whole: gzip.compress(whole)[:-8] + bytes(8),
    "holds no FITS": lambda whole: gzip.compress(b"an archive"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_fits(tmp_path, whole, read_all, cause):
    (tmp_path / "bad.fits").write_bytes(DAMAGE[cause](whole))
    with pytest.raises(TaskError, match=rf"^\S*bad\.fits: .*{cause}.*$"):
        read_all(tmp_path / "bad.fits")


def test_foreign_files(tmp_path, read_all):
    fits.writeto(tmp_path / "image.fits", np.ones((4, 4)))
    h5py.File(tmp_path / "other.h5", "w").close()
    causes = {"image.fits": "no binary table", "other.h5": "not SDHDF", "absent": "No such file", "": "a folder"}
    for name, cause in causes.items():
        with pytest.raises(TaskError, match=f"{name}: .*{cause}"):
            read_all(tmp_path / name)


@pytest.mark.parametrize("dialect", ["atnf", "gbt"])
def test_corrupt_bytes_never_give_another_kind_of_error(tmp_path, block, edit_all, dialect):
    create(tmp_path / "whole", [block], dialect)
    whole, rng, refused = np.fromfile(tmp_path / "whole", "u1"), np.random.default_rng(0), 0
    places = np.flatnonzero((whole != ord(" ")) & (whole != 0))
    for _ in range(100):
        damaged = whole.copy()
        damaged[rng.choice(places, 4)] = rng.choice(list(b"0123456789'ABEJ -.\xff\x00"), 4)
        damaged.tofile(tmp_path / "bad")
        try:
            edit_all(tmp_path / "bad", marks=True)
        except TaskError:
            refused += 1
    assert 0 < refused < 100


def test_truncated_sdhdf(write_sdhdf, read_all):
    path = write_sdhdf(np.ones((1, 3, 4, 8), "f4"))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(TaskError, match=r"in\.hdf: .*truncated"):
        read_all(path)


@pytest.mark.parametrize("part", ["table.dat", "table.f*_TSM1", "POINTING/table.f0i", "SPECTRAL_WINDOW/table.f0"])
def test_truncated_measurement_set(tmp_path, block, read_all, part):
    create(tmp_path / "bad.ms", [block], "ms")
    for file in (tmp_path / "bad.ms").glob(part):
        file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(TaskError, match=r"^\S*bad\.ms: .*$"):
        read_all(tmp_path / "bad.ms")


def test_a_full_disk_is_met_before_casacore_writes(tmp_path, block, edit_all, monkeypatch):
    create(tmp_path / "in.ms", [block], "ms")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    for action in (lambda: edit_all(tmp_path / "in.ms"), lambda: create(tmp_path / "copy", [block], "ms")):
        with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
            action()
        assert not (tmp_path / "copy").exists()
