"""What an astronomer would run instead, from file to file. It uses nothing of parkes_im, and assumes the mock's layout.

python tests/benchmarks/peers.py PEER FORMAT INFILE OUTFILE
"""

import functools
import shutil
import sys

import numpy as np

NMODES, ORDER = 4, 2
DPSS_WIDTHS = 0.012, 0.008  # half-widths in time and frequency, in cycles a sample


@functools.cache
def _strategy():
    import aoflagger

    tool = aoflagger.AOFlagger()
    return tool, tool.load_strategy_file(tool.find_strategy_file(aoflagger.TelescopeId.Parkes))


def aoflagger(values, flagged):
    tool, strategy = _strategy()
    images = tool.make_image_set(*values.shape, 1)
    images.set_image_buffer(0, np.ascontiguousarray(values.T, float))
    return values, flagged | (strategy.run(images).get_buffer().T != 0)


@functools.cache
def _slepians(length, width):
    from hera_filters.dspec import dpss_operator

    return dpss_operator(np.arange(length), [0.0], [width], eigenval_cutoff=[1e-3])[0].real


def dpss(values, flagged):
    """HERA's two-dimensional fit, after dividing by a bandpass and a gain, which it could not follow."""
    from hera_filters.dspec import sparse_linear_fit_2D

    weight, known = (~flagged).astype(float), np.where(flagged, 0, values)
    gain = np.ones(len(values))
    for _ in range(2):
        band = _ratio(gain @ known, gain**2 @ weight)
        gain = _ratio(known @ band, weight @ band**2)
    level = np.outer(gain, band)
    down, across = map(_slepians, values.shape, DPSS_WIDTHS)
    amplitudes = sparse_linear_fit_2D((known / level - 1) * weight, weight, down, across, iter_lim=60)[0]
    return np.where(flagged, level * (1 + down @ amplitudes @ across.T), values), np.zeros_like(flagged)


def _ratio(above, below):
    """Interpolated where there are no data."""
    (seen,) = np.nonzero(below)
    return np.interp(np.arange(below.size), seen, above[seen] / below[seen])


def svd(values, flagged):
    from scipy import linalg

    left, strength, right = linalg.svd(values, full_matrices=False)
    return values - (left[:, :NMODES] * strength[:NMODES]) @ right[:NMODES], flagged


def fastica(values, flagged):
    from sklearn.decomposition import FastICA

    ica = FastICA(NMODES, random_state=0)
    return values - ica.inverse_transform(ica.fit_transform(values)), flagged


def _each_pol(function, data, flags):
    """Change arrays [cycle, pol, channel] in place."""
    for pol in range(data.shape[1]):
        data[:, pol], flags[:, pol] = function(data[:, pol].astype("f4"), flags[:, pol] != 0)


def through_sdfits(function, infile, outfile, keys, flag_column):
    from astropy.io import fits

    with fits.open(infile, memmap=False) as hdus:
        table = hdus["SINGLE DISH"].data
        data, flags = (table[name].reshape(len(table), -1, table["DATA"].shape[-1]) for name in ("DATA", flag_column))
        group = np.unique(np.column_stack([table[key] for key in keys]), axis=0, return_inverse=True)[1].ravel()
        for number in range(group.max() + 1):
            (rows,) = np.nonzero(group == number)
            rows = slice(rows[0], rows[-1] + 1, rows[1] - rows[0])  # evenly spaced, so no copy is needed
            _each_pol(function, data[rows], flags[rows])
        hdus.writeto(outfile)


def through_ms(function, infile, outfile):
    from casacore.tables import table

    shutil.copytree(infile, outfile)
    with table(outfile, readonly=False, ack=False) as whole:
        for part in whole.iter(["SCAN_NUMBER", "ANTENNA1"]):
            data, flags = part.getcol("FLOAT_DATA"), part.getcol("FLAG")
            _each_pol(function, data.swapaxes(1, 2), flags.swapaxes(1, 2))
            part.putcol("FLOAT_DATA", data)
            part.putcol("FLAG", flags)


def through_sdhdf(function, infile, outfile):
    import h5py

    shutil.copyfile(infile, outfile)
    with h5py.File(outfile, "r+") as file:
        for beam in (name for name in file if name.startswith("beam")):
            group = file[beam]["band_SB0/astronomy_data"]
            data = group["data"][..., 0]
            flags = np.repeat(group["flags"][:][:, None], data.shape[1], 1)
            _each_pol(function, data, flags)
            group["data"][..., 0], group["flags"][:] = data, flags.any(1)


def sdbaseline(infile, outfile):
    from casatasks import sdbaseline

    sdbaseline(infile, datacolumn="float_data", blfunc="poly", order=ORDER, blformat="", outfile=outfile)


def flagdata(infile, outfile):
    from casatasks import flagdata

    shutil.copytree(infile, outfile)  # CASA flags in place
    flagdata(outfile, mode="manual", spw="0:10~20", flagbackup=False)


def listobs(infile, outfile):
    from casatasks import listobs

    listobs(infile, listfile=outfile)


ON_WATERFALLS = {function.__name__: function for function in (aoflagger, dpss, svd, fastica)}
CASA = {function.__name__: function for function in (sdbaseline, flagdata, listobs)}
FORMATS = {
    "atnf": functools.partial(through_sdfits, keys=("SCAN", "BEAM"), flag_column="FLAGGED"),
    "gbt": functools.partial(through_sdfits, keys=("SCAN", "FDNUM", "PLNUM"), flag_column="FLAGS"),
    "ms": through_ms,
    "sdhdf": through_sdhdf,
}


def run(peer, format, infile, outfile):
    if peer in CASA:
        CASA[peer](infile, outfile)
    else:
        FORMATS[format](ON_WATERFALLS[peer], infile, outfile)


if __name__ == "__main__":
    run(*sys.argv[1:])
