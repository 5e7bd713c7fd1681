"""Bias and error bars of C_l, from Gaussian skies that are observed, gridded and measured.

python tests/benchmarks/imaging_accuracy.py [skies]
"""

import sys
from dataclasses import replace

import ducc0
import numpy as np

from parkes_im.imaging.gridding import Accumulator, weigh_scan
from parkes_im.imaging.plan import plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.power.galaxies import Catalogue, GalaxyPower
from parkes_im.power.measure import Measurement
from parkes_im.power.settings import SpectrumSettings
from parkes_im.power.spectrum import auto_spectrum
from parkes_im.provenance import Source
from parkes_im.scan import HI_REST_HZ, make_scan

BEAM, LMAX, PATCHES, GROUP = 22.3 / 60, 1100, 16, 4
BIAS, SKY_SEED = 1 / 500, 1
BANDS = SpectrumSettings(deltaell=64, lmax=513)


def true_cl(ell):
    return (np.maximum(ell, 10) / 100) ** -0.7


def striped_field():
    """RA, Dec and exposure [row, step] of 20 x 5 degrees across RA 0, in stripes that differ fourfold in depth."""
    dec, ra = np.meshgrid(np.arange(-2.5, 2.5, 7 / 60), np.arange(-10, 10, 4 / 60), indexing="ij")
    return ra, dec, np.where(np.arange(len(dec)) // 3 % 2, 1.0, 4.0)[:, None]


def skies(rng, count, ra, dec, beam=BEAM):
    """[*ra.shape, sky]. One sphere gives many skies, as the field is moved along the equator."""
    ell = np.concatenate([np.arange(m, LMAX + 1) for m in range(LMAX + 1)])
    amplitude = np.sqrt(true_cl(ell) / 2) * np.exp(-0.5 * ell * (ell + 1.0) * (np.radians(beam) / 2.35482) ** 2)
    lon = (ra[..., None] + np.arange(PATCHES) * 360 / PATCHES) % 360
    where = np.radians(np.stack([np.broadcast_to(90 - dec[..., None], lon.shape).ravel(), lon.ravel()], 1))
    drawn = []
    for _ in range(count // PATCHES):
        alm = amplitude * (rng.standard_normal(ell.size) + 1j * rng.standard_normal(ell.size))
        alm[: LMAX + 1] = alm[: LMAX + 1].real * np.sqrt(2)
        drawn.append(ducc0.sht.synthesis_general(alm=alm[None], spin=0, lmax=LMAX, loc=where, epsilon=1e-4))
    return np.concatenate([values.reshape(lon.shape) for values in drawn], -1).astype("f4")


def cube_of(data, ra, dec, exposure, **settings):
    scan = make_scan(data[:, None], lon=ra % 360, lat=dec, exposure=exposure)
    settings = MapSettings(outframe="TOPO", beamfwhm=BEAM, beamindex=0, images=False, **settings)
    total = Accumulator(plan := plan_maps([Source("mock", [scan.layout])], settings))
    total.add(weigh_scan(plan, scan))
    return replace(total.maps().sphere, scans=())


def scattered(rng, count):
    """RA and Dec at random over the striped field, and a little beyond."""
    return rng.uniform(-10.5, 10.5, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count) * np.sin(np.radians(3))))


def catalogues(rng, cube):
    """Galaxies whose overdensity in each channel is BIAS times that channel's sky, and their randoms."""
    ra, dec = scattered(rng, 15000)
    overdensity = BIAS * skies(np.random.default_rng(SKY_SEED), cube.freq.size, ra, dec, beam=0)
    place, channel = np.nonzero(2 * rng.random(overdensity.shape) < 1 + overdensity)
    return Catalogue(ra[place], dec[place], HI_REST_HZ / cube.freq[channel] - 1), Catalogue(
        *scattered(rng, 10**6), None
    )


def channels(cube, some):
    return replace(cube, **{name: getattr(cube, name)[some] for name in ("data", "weight", "measured", "freq", "beam")})


def show(label, values):
    print(f"{label:44}", " ".join(f"{value:6.3f}" for value in values), f"  mean {np.mean(values):.4f}", flush=True)


def report(label, power, bias=1):
    truth = [
        bias * true_cl(np.arange(low, high + 1)).mean() for low, high in zip(power.ell_min, power.ell_max, strict=True)
    ]
    show(f"{label}: C_l / true", (power.cl / truth)[1:])
    show("  its uncertainty", (power.channel_cl.std(0) / np.sqrt(power.freq.size) / truth)[1:])
    show("  error bar / scatter", (power.channel_err.mean(0) / power.channel_cl.std(0))[1:])
    return truth


def main(count):
    rng = np.random.default_rng(0)
    ra, dec, exposure = striped_field()
    sky = skies(np.random.default_rng(SKY_SEED), count, ra, dec)

    def noisy(signal, level):
        return cube_of(
            signal + level / np.sqrt(exposure[..., None]) * rng.standard_normal(sky.shape, "f4"), ra, dec, exposure
        )

    power = auto_spectrum(cube_of(sky, ra, dec, exposure), BANDS)
    show("l", power.ell[1:])
    truth = report("striped 20 x 5 degrees", power)
    show("  expected from the band windows", (power.windows @ true_cl(np.arange(power.windows.shape[1])) / truth)[1:])
    report("box kernel", auto_spectrum(cube_of(sky, ra, dec, exposure, gridfunction="box"), BANDS))
    report("every other row", auto_spectrum(cube_of(sky[::2], ra[::2], dec[::2], 1.0), BANDS))
    report("cross, noisy", Measurement(settings=BANDS).spectrum([noisy(sky, 500), noisy(sky, 500)]))
    cube = noisy(sky, 500)
    galaxies, randoms = catalogues(rng, cube)
    estimator = GalaxyPower(cube, galaxies, randoms, settings=BANDS, null=False)
    report("map x galaxies", estimator.measure(cube, galaxies), BIAS)
    noise = Measurement(settings=BANDS).spectrum([noisy(0, 500), noisy(0, 500)])
    show("noise alone: C_l / error bar", (noise.cl / noise.err)[1:])
    show("  error bar / scatter", (noise.channel_err.mean(0) / noise.channel_cl.std(0))[1:])

    # Means over channels that share their sky but not their noise.
    first, second = (noisy(sky[..., np.arange(count) // GROUP], 300) for _ in range(2))
    groups = [slice(start, start + GROUP) for start in range(0, count, GROUP)]
    means = [Measurement(settings=BANDS).spectrum([channels(first, some), channels(second, some)]) for some in groups]
    ratio = np.mean([mean.err for mean in means], 0) / np.std([mean.cl for mean in means], 0)
    show(f"{GROUP} correlated channels: error bar / scatter", ratio[1:])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 512)
