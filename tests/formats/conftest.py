from functools import partial

import h5py
import numpy as np
import pytest

from parkes_im.formats.spectra import open_spectra
from parkes_im.scan import make_scan


@pytest.fixture(scope="session")
def read_all():
    def read(path, **options):
        with open_spectra(path, **options) as spectra:
            return [spectra.read(layout) for layout in spectra.layouts]

    return read


@pytest.fixture
def edit_all(tmp_path):
    """Copy a file with each block passed through a function; a block for which it gives None is not written."""

    def edit(path, change=lambda scan: scan, *, marks=False, history=(), name="copy", **options):
        destination = tmp_path / name
        with open_spectra(path, **options) as spectra, spectra.edit(destination, marks=marks) as editor:
            for layout in spectra.layouts:
                if (scan := change(spectra.read(layout))) is not None:
                    editor.write(scan)
            for line in history:
                editor.add_history(line)
        return destination

    return edit


@pytest.fixture
def fill():
    """A stand-in for restoration, which puts 7 in every flagged sample."""

    def fill(scan):
        data = np.where(scan.flagged, 7, scan.data).astype(scan.data.dtype)
        return type(scan)(scan.layout, data, np.zeros_like(scan.flagged), scan.missing)

    return fill


@pytest.fixture
def block():
    """2 beams, 2 polarisations, 4 cycles and 16 channels, all different, with one flagged and one restored sample."""
    data = np.arange(256, dtype="f4").reshape(2, 2, 4, 16)
    return make_scan(data, flagged=data == 37, restored=data == 200)


def _records(count, **fields):
    return np.rec.fromarrays([np.full(count, values) for values in fields.values()], names=list(fields))


def make_sdhdf(path, data, version="3.0", bands=1, *, ra=262.5, dec=-0.5, flags=None):
    """Write data [beam, cycle, pol, channel] as each band of a file in the layout of an SDHDF version.

    `ra` and `dec` [beam, cycle] serve versions before 4.0. `flags` has a dataset for each beam.
    """
    recent, (nbeam, ncycle, npol, nchan) = version == "4.0", data.shape

    def attribute(text):
        return _records(1, description=b"", unit=b"None", value=text.encode()) if recent else text

    def put(group, old, new, count, **fields):
        """A table, with fields named OLD__NEW where version 4.0 renamed them."""
        renamed = {name.split("__")[-1 if recent else 0]: values for name, values in fields.items()}
        group[f"metadata/{new if recent else old}"] = _records(count, **renamed)

    def put_band(band, beam, freq):
        elapsed = 0.492 + np.arange(ncycle)
        day = np.round(0.5 + elapsed / 86400, 6)
        lon, lat = (np.broadcast_to(angle, (nbeam, ncycle))[beam] for angle in (ra, dec))
        dumps = {"MJD": 59000 + day, "RA_DEG": lon, "DEC_DEG": lat}
        if recent:
            dumps = {
                "MJD": 59000,
                "FRACTIONAL_MJD": day,
                "RIGHT_ASCENSION": b"17:30:00.00",
                "DECLINATION": b"-00:30:00",
            }
        put(band, "obs_params", "observation_parameters", ncycle, ELAPSED_TIME=elapsed, **dumps)
        group, cells = band.create_group("astronomy_data"), data[beam, ..., None]
        group["data"] = cells[:, None] if version < "2" else cells
        group["frequency"] = freq[None] if version >= "3" else freq.astype("f4")
        group["data"].attrs["UNIT"], group["frequency"].attrs["UNIT"] = attribute("counts"), attribute("MHz")
        group["frequency"].make_scale()
        group["data"].dims[group["data"].ndim - 2].attach_scale(group["frequency"])
        if flags is not None:
            group["flags" if version >= "3" else "data_flags"] = flags[beam].astype("u1")

    beams = [b"beam_%0*d" % (1 + recent, beam) for beam in range(nbeam)]
    labels = [b"band_SB%d" % band for band in range(bands)]
    with h5py.File(path, "w") as file:
        put(
            file, "primary_header", "primary_header", 1, TELESCOPE=b"Parkes",
            HDR_DEFN_VERSION__HEADER_DEFINITION_VERSION=version.encode(),
            UTC_START=b"2020-05-31T12:00:00Z" if recent else b"2020-05-31-12:00:00",
        )  # fmt: skip
        put(file, "beam_params", "beam_parameters", nbeam, LABEL=beams, SOURCE=b"J1730")
        put(
            file, "history", "history", 1, DATE=b"today", PROC__PROCESS=b"writer",
            PROC_DESCR__PROCESS_DESCRIPTION=b"Write", PROC_ARGS__PROCESS_ARGUMENTS=b"None",
        )  # fmt: skip
        file["metadata/history"].attrs["SDHDF_CLASS"] = attribute("sdhdf_table")
        for beam, group in enumerate(map(file.create_group, beams)):
            put(
                group, "band_params", "band_parameters", bands, LABEL=labels,
                POL_TYPE__POLARISATION_TYPE=b"AABBCRCI"[: 2 * npol], DUMP_TIME__REQUESTED_INTEGRATION_TIME=0.875,
            )  # fmt: skip
            for number, band in enumerate(map(group.create_group, labels)):
                put_band(band, beam, 720 + (number * nchan + np.arange(nchan)) / 2048)
    return path


@pytest.fixture(scope="session")
def sdhdf_maker():
    return make_sdhdf


@pytest.fixture
def write_sdhdf(tmp_path):
    return partial(make_sdhdf, tmp_path / "in.hdf")
