"""Gridding beside cygrid, and C_l beside NaMaster: how well they agree, and how long each takes.

    python -m venv cygrid && cygrid/bin/pip install 'numpy<2' 'astropy<7' 'healpy<1.18' cygrid
    micromamba create -p ./namaster -c conda-forge python=3.11 namaster
    python tests/benchmarks/imaging_peers.py --cygrid cygrid/bin/python --namaster namaster/bin/python

Both sides start from arrays in memory, and have the same cores.
"""

import argparse
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from imaging_accuracy import BEAM, channels, cube_of, skies, striped_field

from parkes_im import process
from parkes_im.imaging.gridding import Accumulator, weigh_scan
from parkes_im.imaging.grids import FWHM_PER_SIGMA
from parkes_im.imaging.plan import plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.parallel import core_count, ordered_map
from parkes_im.power.measure import Measurement
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import auto_spectrum
from parkes_im.provenance import Source
from parkes_im.scan import make_scan
from parkes_im.sky import lon_lat

FRAME = """
import sys, time, numpy as np
globals().update(np.load(sys.argv[1]))
{}
wall, cpu = time.perf_counter(), time.process_time()
result = work()
np.savez(sys.argv[1], result=result, seconds=[time.perf_counter() - wall, time.process_time() - cpu])
"""
CYGRID = """
import cygrid
from astropy.io import fits

def work():
    image = fits.Header.fromstring(str(header))
    maps = []
    for gridder in cygrid.SlGrid(pixel_lon, pixel_lat), cygrid.WcsGrid(image):
        gridder.set_num_threads(int(cores))
        gridder.set_kernel("gauss1d", (float(sigma),), 3 * sigma, sigma / 2)
        gridder.grid(lon, lat, data)
        maps.append(gridder.get_datacube().reshape(data.shape[1], -1))
    return np.concatenate(maps, 1)
"""
NAMASTER = """
import pymaster as nmt

def full(values):
    sphere = np.zeros(12 * nside**2)
    sphere[pixels] = values
    return sphere

def work():
    bins, weights = nmt.NmtBin.from_edges(edges[:-1], edges[1:]), full(mask)
    options = dict(spin=0, lmax=edges[-1] - 1, beam=beam, lite=bool(plain), n_iter=0, n_iter_mask=0)
    options["lmax_mask"] = edges[-1] - 1 if plain else 3 * int(nside) - 1
    mean = None if plain else [[np.ones(weights.size)]]
    coupling = nmt.NmtWorkspace.from_fields(*[nmt.NmtField(weights, None, **options)] * 2, bins)
    spectra = []
    for sides in maps:
        fields = [nmt.NmtField(weights, [full(side)], templates=mean, **options) for side in sides]
        pseudo = nmt.compute_coupled_cell(fields[0], fields[-1])
        if not plain:  # the bias from deprojecting the mean, for NaMaster's own bandpowers
            if not spectra:
                unit_bands = bins.unbin_cell(np.eye(edges.size - 1)) * beam**2
                biases = np.array([nmt.deprojection_bias(fields[0], fields[-1], cl[None])[0] for cl in unit_bands])
                feedback = np.transpose([coupling.decouple_cell(bias[None])[0] for bias in biases])
            spectra.append(np.linalg.solve(np.eye(len(feedback)) + feedback, coupling.decouple_cell(pseudo)[0]))
        else:
            spectra.append(coupling.decouple_cell(pseudo)[0])
    return spectra
"""


def peer(python, script, cores, **arrays):
    """What the script's `work()` returns, and its wall and CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "arrays.npz"), cores=cores, **arrays)
        variables = os.environ | {"OMP_NUM_THREADS": str(cores)}
        subprocess.run([python, "-c", FRAME.format(script), path], check=True, env=variables)
        with np.load(path) as returned:
            return returned["result"], returned["seconds"]


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), np.array([time.perf_counter() - wall, time.process_time() - cpu])


def show_times(label, ours, theirs):
    times = "{:.2f} s ({:.2f} s of CPU)".format
    print(f"{label}: ours {times(*ours)}, theirs {times(*theirs)}: {theirs[0] / ours[0]:.1f} times as fast", flush=True)


def gridding(python, cores, nchan):
    """100,000 spectra in 8 drift scans of 16 beams, onto both a HEALPix and a WCS grid."""
    rng, scans = np.random.default_rng(0), []
    for number in range(8):
        data = 1 + rng.standard_normal((16, 1, 782, nchan), "f4")
        dec = -7 + 0.35 * (np.arange(16)[:, None] + number / 8)
        scans.append(make_scan(data, scan=number, lon=20 + np.linspace(0, 20, 782), lat=dec))

    def work(scans=scans):
        source = Source("mock", [scan.layout for scan in scans])
        total = Accumulator(plan := plan_maps([source], MapSettings(outframe="TOPO", beamfwhm=BEAM)))
        for sums in ordered_map(lambda scan: weigh_scan(plan, scan), scans, cores):
            total.add(sums)
        return plan, total.maps()

    work(scans[:1])  # loads the compiled loops
    (plan, maps), ours = timed(work)
    header, (rows, columns) = plan.images[0].wcs.to_header(), plan.images[0].shape
    header.update(NAXIS=3, NAXIS1=columns, NAXIS2=rows, NAXIS3=nchan)
    pixel_lon, pixel_lat = lon_lat(maps.sphere.grid.vectors)
    result, theirs = peer(
        python, CYGRID, cores, header=header.tostring(), pixel_lon=pixel_lon, pixel_lat=pixel_lat,
        sigma=plan.kernel.fwhm / FWHM_PER_SIGMA, data=np.concatenate([scan.data.reshape(-1, nchan) for scan in scans]),
        **{name: np.ravel([getattr(scan.layout, name) for scan in scans]) for name in ("lon", "lat")},
    )  # fmt: skip
    values = np.concatenate([maps.sphere.data, maps.images[0].data], 1)
    show_times(f"gridding {nchan} channels, against cygrid", ours, theirs)
    print(f"  the maps differ by {np.nanstd(values - result) / np.nanstd(values):.1e} of their rms", flush=True)


def namaster(python, cores, sides, power, *, plain):
    """NaMaster's bandpowers [channel, band] for the maps, mask and beam of `power`, and its seconds.

    The `plain` call has the reported bands and maps less their mean. The other follows our estimator: NaMaster
    deprojects the mean and corrects for that, with the lowest bands divided as ours were.
    """
    first, edges = sides[0], power.edges[0]
    ell, maps = np.arange(edges[-1]), np.nan_to_num(np.stack([cube.data for cube in sides], 1))
    if plain:
        edges = np.append(np.arange(2, edges[-1], power.ell_max[0] - 1), edges[-1])
        maps -= np.average(maps, -1, power.mask**2, keepdims=True)
    beam = np.sqrt(first.response(ell)[0] * sides[-1].response(ell)[0])
    given = {"nside": first.grid.nside, "pixels": first.grid.pixels, "mask": power.mask, "edges": edges, "beam": beam}
    result, seconds = peer(python, NAMASTER, cores, maps=maps, plain=plain, **given)
    cl = np.repeat(result, np.diff(edges), 1)[:, : power.ell_max[-1] - 1]
    return cl.reshape(len(cl), power.cl.size, -1).mean(-1), seconds


def show_agreement(label, ours, theirs):
    worst = 100 * np.abs(ours - theirs).max(0) / np.abs(theirs).mean(0)
    print(f"  {label}; worst difference in each band, %:", " ".join(f"{value:.2f}" for value in worst), flush=True)


def spectra(python, cores, like_for_like):
    """54 channels of a striped 20 x 5 degree field, at nside 512."""
    rng, settings = np.random.default_rng(0), SpectrumSettings(deltaell=64)
    ra, dec, exposure = striped_field()
    cube = cube_of(skies(rng, 64, ra, dec)[..., :54], ra, dec, exposure)
    power, ours = timed(lambda: auto_spectrum(cube, settings, threads=cores))
    result, theirs = namaster(python, cores, [cube], power, plain=True)
    show_times("C_l of 54 channels, against NaMaster with n_iter=0", ours, theirs)
    show_agreement("their mean, against the plain call", power.cl[None], result.mean(0, keepdims=True))
    if not like_for_like:
        return

    first = channels(cube, slice(8))
    noise = 30 * rng.standard_normal((2, *first.data.shape))
    noise[1, :4] = noise[0, :4]  # the same map on both sides makes an auto-spectrum
    sides = [replace(first, data=first.data + own) for own in noise]
    power = Measurement(settings=settings).spectrum(sides)
    result = namaster(python, cores, sides, power, plain=False)[0]
    show_agreement("4 noisy auto-spectra, like for like", power.channel_cl[:4], result[:4])
    show_agreement("4 noisy cross-spectra, like for like", power.channel_cl[4:], result[4:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cygrid", help="a Python that has cygrid")
    parser.add_argument("--namaster", help="a Python that has NaMaster")
    parser.add_argument("--like-for-like", action="store_true", help="have NaMaster deproject the mean too (2 minutes)")
    parser.add_argument("--cores", type=int, default=core_count())
    options = parser.parse_args()
    process.tune()
    if options.cygrid:
        for count in (54, 1080):
            gridding(options.cygrid, options.cores, count)
    if options.namaster:
        spectra(options.namaster, options.cores, options.like_for_like)
