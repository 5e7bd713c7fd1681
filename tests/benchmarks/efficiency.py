"""The share of the observing time that `reduce` keeps, on mock surveys in raw counts, with and without restoration.

python tests/benchmarks/efficiency.py [SURVEY ...] [seed=N] [chain=restored|unrestored] [PARAMETER=VALUE ...]

Each survey is reduced with and without HI, under the same noise and RFI. The cleaned cubes are read at the survey's own
pointings, which lie on a regular grid, and compared with the true HI there, by multipole and line-of-sight mode.

efficiency  the HI's (signal to noise)^2 over the radiometer's limit for the sound receivers and the samples that RFI
            spared. The two smoothest line-of-sight modes belong to the foregrounds, and are left out.
kept        the HI's amplitude over that in a map of the HI alone, in the finer three quarters of the modes.
worst mode  the power of the cube without HI over the radiometer's, in the line-of-sight mode where that is highest.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import healpy
import numpy as np
from scipy import fft, signal

from parkes_im import tasks
from parkes_im.formats.cubes import read_cube
from parkes_im.formats.spectra import create
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import REALISTIC, Survey

WIDTH = 4  # channels averaged
MODES_IN_CELL = 4  # so that a cell's noise power is known well enough to divide by
SIGNAL = 0.3  # the HI's rms over the noise's, in the largest angular modes

BASE = Survey(nbeam=8, nscan=3, nstrip=2, ncycle=160, cycle_time=9, nchan=192, doppler=False, **REALISTIC)
SURVEYS = {
    "parkes": BASE,
    "crowded": replace(BASE, rfi=0.4, ripple_periods=(3.6e6, 8e6, 1.3e6), ripple_depths=(4e-3, 2e-3, 5e-4)),
    "deep": replace(BASE, noise_scale=0.1),
    "faulty": replace(BASE, faults=("noisy", "stuck", "dead")),
    "single": replace(
        BASE, nbeam=1, nstrip=16, band=(720e6, 780e6), beam_fwhm=0.275, beam_pitch=0.27, cycle_time=6.5, tsys=25,
        ripple_periods=(9e6,), ripple_depths=(1e-3,),
    ),
}  # fmt: skip
CHAINS = {"restored": (), "unrestored": ("restore",)}


def on_grid(survey, scans):
    """[row, cycle, ...] from an array [beam, cycle, ...] for each scan."""
    stacked = np.reshape(scans, (survey.nstrip, survey.nscan, *np.shape(scans)[1:]))
    return stacked.swapaxes(1, 2).reshape(-1, *stacked.shape[3:])


def sample(path, survey):
    """A HEALPix cube at the survey's pointings, [row, cycle, channel]. Blank voxels count as zero."""
    cube = read_cube(path)
    ra, dec = (on_grid(survey, angle) for angle in zip(*map(survey.pointing, range(survey.scans)), strict=True))
    near, shares = healpy.get_interp_weights(cube.grid.nside, ra, dec, lonlat=True)
    at = np.searchsorted(cube.grid.pixels, near).clip(max=cube.grid.size - 1)
    return np.einsum("k...,k...c->...c", shares * (cube.grid.pixels[at] == near), np.nan_to_num(cube.data.T)[at])


class Modes:
    """The Fourier modes of a survey's grid, in bands of multipole that the beam has not removed."""

    def __init__(self, survey):
        shape = survey.scans * survey.nbeam, survey.ncycle
        spans = survey.spans[1], survey.spans[0] * np.cos(np.radians(survey.dec))
        down, across = (360 * fft.fftfreq(count, span / count) for count, span in zip(shape, spans, strict=True))
        scaled = np.hypot(down[:, None], across) * survey.beam.sigma(survey.beam.freq)
        self.bands = [(scaled >= low) & (scaled < low + 0.33) for low in (0.14, 0.47, 0.8, 1.13)]
        taper = np.outer(*(signal.windows.tukey(count, 0.4) for count in shape))
        self.taper = taper[..., None] / np.sqrt(np.mean(taper**2))

    def power(self, *maps):
        """[band, line-of-sight mode], summed over each band: the power of one map, or the cross-power of two."""
        modes = [fft.dct(fft.fft2(each * self.taper, axes=(0, 1), norm="ortho"), norm="ortho") for each in maps]
        return np.array([(modes[0] * modes[-1].conj()).real[band].sum(axis=0) for band in self.bands])

    @property
    def counts(self):
        return np.array([[band.sum()] for band in self.bands])


def radiometer_variance(mock):
    """Of an averaged channel at one pointing, in K^2, if every sample that can be used had its proper weight."""
    weights = []
    for scan in Mock(replace(mock.survey, hi=False, flag_rfi=True)).scans():
        for row, pol in np.ndindex(scan.data.shape[:2]):
            receiver = scan.layout.beams[row], pol
            rms = mock.noise(*receiver) * scan.layout.tsys[row, pol, :, None]
            weights.append(np.mean(~scan.flagged[row, pol] / rms**2) * (mock.faults.get(receiver) in (None, "noisy")))
    return 1 / (np.mean(weights) * mock.survey.npol * WIDTH)


def figures(modes, variance, true, mapped, without, with_hi):
    """Efficiency, amplitude kept and worst mode. `mapped` is the HI alone, through the gridding."""
    signal_power, radiometer = modes.power(true), variance * modes.counts
    response, noise = modes.power(with_hi - without, true), modes.power(without)
    window = modes.power(mapped, true).sum(axis=1, keepdims=True) / signal_power.sum(axis=1, keepdims=True)

    def cells(power):
        return np.add.reduceat(power[:, 2:], np.arange(0, power.shape[1] - 2, MODES_IN_CELL), axis=1)

    limit = cells(signal_power) / variance
    relative_noise = cells(noise) / cells(radiometer * np.ones_like(noise))
    efficiency = np.sum(limit * (cells(response) / cells(signal_power)).clip(0) ** 2 / relative_noise) / limit.sum()
    fine = np.s_[:, noise.shape[1] // 4 :]
    kept = response[fine].sum() / (window * signal_power)[fine].sum()
    return efficiency, kept, np.max((noise / window**2).sum(axis=0) / radiometer.sum())


def measure(survey, chains, parameters):
    """The figures of each chain; and first those of radiometer noise alone, which test the method."""
    mock, modes = Mock(survey), Modes(survey)
    variance, hydrogen = radiometer_variance(mock), list(mock.scans(0, "hi"))
    true = on_grid(survey, [scan.data[:, 0] for scan in hydrogen])
    true = true.reshape(*true.shape[:2], -1, WIDTH).mean(axis=-1, dtype=float)
    scale = SIGNAL * np.sqrt(variance * modes.counts[0, 0] / modes.power(true)[0].mean())
    ideal = np.random.default_rng(survey.seed).normal(0, np.sqrt(variance), true.shape)
    yield "ideal", figures(modes, variance, true, true, ideal, ideal + true)

    imaging = {"width": WIDTH, "outframe": "native", "beamfwhm": f"{survey.beam_fwhm}deg", "workers": 1}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        create(folder / "hi.sdfits", hydrogen, marks=False)
        tasks.imaging_cl(folder / "hi.sdfits", folder / "hi", **imaging)
        mapped = sample(folder / "hi.healpix.fits", survey)
        for hi in (False, True):
            create(folder / f"{hi}.sdfits", Mock(replace(survey, hi=hi, hi_scale=scale)).scans(), marks=False)
        for chain in chains:
            for hi in (False, True):
                settings = imaging | {"skip": CHAINS[chain], "check": "none"} | parameters
                tasks.reduce(folder / f"{hi}.sdfits", folder / f"{chain}{hi}", **settings)
            cleaned = (sample(folder / f"{chain}{hi}.clean.fits", survey) for hi in (False, True))
            yield chain, figures(modes, variance, scale * true, scale * mapped, *cleaned)


def main(*words):
    parameters = dict(word.split("=", 1) for word in words if "=" in word)
    seed, chains = int(parameters.pop("seed", 0)), parameters.pop("chain", ",".join(CHAINS)).split(",")
    print("| Survey | Chain | Efficiency | Kept | Worst mode | CPU seconds |\n" + "| --- " * 6 + "|")
    for name in [word for word in words if "=" not in word] or SURVEYS:
        start, survey = time.process_time(), replace(SURVEYS[name], seed=100 * seed + list(SURVEYS).index(name))
        for chain, (efficiency, kept, worst) in measure(survey, chains, parameters):
            spent, start = time.process_time() - start, time.process_time()
            print(f"| {name} | {chain} | {efficiency:.2f} | {kept:.2f} | {worst:.1f} | {spent:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
