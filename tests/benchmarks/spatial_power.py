"""P(k), its fit and stacks on Gaussian skies; or, given Triumvirate's Python, the time that each takes for P(k).

python tests/benchmarks/spatial_power.py
python -m venv triumvirate && triumvirate/bin/pip install triumvirate==0.5.0
OMP_NUM_THREADS=1 python tests/benchmarks/spatial_power.py --triumvirate triumvirate/bin/python
"""

import argparse
import runpy
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from parkes_im.cosmology import PLANCK18
from parkes_im.power.amplitude import fit_amplitude
from parkes_im.power.pk_settings import FitSettings, PowerSettings
from parkes_im.power.stacking import Stacker, stack_galaxies
from parkes_im.power.wavenumbers import SpatialPower, spatial_spectra

TESTS = Path(__file__).parents[1]
Cone = runpy.run_path(str(TESTS / "spatial/conftest.py"))["Cone"]


def accuracy(count):
    cone, rng, settings = Cone(), np.random.default_rng(7), PowerSettings(kmin=0.03, kmax=0.33, nbins=6)
    ragged, randoms, even = (cone.ragged(rng), cone.ragged(rng)), cone.catalogue(rng, 100_000), np.ones((48, 1200))
    cases = {
        name: [] for name in ("half x half, no noise", "half x half, noisy and ragged", "map x galaxies, the same")
    }
    for _ in range(count):
        modes = cone.modes(rng)
        maps = cone.maps(modes)[0]
        noisy = [cone.noisy(rng, maps, weight) for weight in ragged]
        pairs = [cone.cube(maps, even)] * 2, noisy, (noisy[0], cone.catalogue(rng, 8000, modes))
        for found, pair in zip(cases.values(), pairs, strict=True):
            found.append(pair)
    for (name, pairs), order in zip(cases.items(), (2, 2, 1), strict=True):
        estimator = SpatialPower(*pairs[0], settings=settings, randoms=randoms)
        powers = [estimator.measure(*pair) for pair in pairs]
        values, first = np.array([each.pk for each in powers]) / cone.kelvin**order, powers[0]
        errors = np.mean([each.err for each in powers], 0) / cone.kelvin**order
        fits = [fit_amplitude(each, FitSettings(rsd=False, galbias=1), matter=cone.red) for each in powers]
        amplitude, error = np.transpose([(fit.value, fit.error) for fit in fits])
        true = cone.kelvin / PLANCK18.mean_temperature(first.redshift, 1)
        print(name)
        print("  P / true", values.mean(0) / cone.red(first.k, 0), "+-", values.std(0) / values.mean(0) / count**0.5)
        print("  P / windows", values.mean(0) / first.windows(cone.red), "error / scatter", errors / values.std(0))
        print(
            f"  amplitude / true {amplitude.mean() / true:.3f} +- {amplitude.std() / true / count**0.5:.3f},", end=" "
        )
        print(f"error / scatter {error.mean() / amplitude.std():.2f}")
    stacker = Stacker(*pairs[0], randoms=randoms)
    stacks = [stacker.measure(*pair) for pair in pairs]
    peak, error = np.transpose([each.peak for each in stacks])
    ratio = np.mean([each.err for each in stacks], 0) / np.std([each.spectrum for each in stacks], 0)
    print(f"stack: error / scatter {error.mean() / peak.std():.2f} for the peak, and by channel", ratio)


def speed(python):
    """300 square degrees x 256 channels, from arrays in memory. Both meshes have a Nyquist limit of 1.5 k_max."""
    settings, rng = PowerSettings(kmin=0.03, kmax=0.3, nbins=9), np.random.default_rng(0)
    small = Cone()
    spatial_spectra(small.cube(rng.standard_normal((48, 1200))))  # imports, which neither side counts
    for name, grid in {"WCS": {"cell": 0.25}, "HEALPix": {"nside": 512}}.items():
        cone = Cone((25, 12), (700e6, 900e6), 256, (30, 0), sigma=5.2, **grid)
        cube, catalogues = (
            cone.cube(rng.standard_normal((256, cone.grid.size))),
            [cone.even(rng, n) for n in (81_000, 810_000)],
        )
        times = [time.process_time()]
        for call in (spatial_spectra, spatial_spectra, stack_galaxies):
            options = {} if call is stack_galaxies else {"settings": settings}
            call(cube, *(catalogues if len(times) > 1 else ()), **options)
            times.append(time.process_time())
        with tempfile.TemporaryDirectory() as folder:
            files, edges = [Path(folder, each) for each in ("given.npz", "found.npz")], np.linspace(0.03, 0.3, 10)
            np.savez(files[0], **cone.for_triumvirate(cube, *catalogues), edges=edges, oversampling=1.5)
            subprocess.run([python, TESTS / "clients/triumvirate_power.py", *files], check=True)
            theirs, ours = np.load(files[1])["seconds"], np.diff(times)
        print(f"{name}, {cube.data.size:.2g} voxels. CPU seconds for the auto-spectrum, with galaxies, and a stack:")
        print("  parkes_im", ours, "Triumvirate", theirs, "ratio", theirs / ours[:2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--triumvirate")
    parser.add_argument("--skies", type=int, default=300)
    arguments = parser.parse_args()
    np.set_printoptions(precision=3, suppress=True, linewidth=150)
    speed(arguments.triumvirate) if arguments.triumvirate else accuracy(arguments.skies)
