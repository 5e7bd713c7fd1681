"""The simulate task's files."""

import healpy
import numpy as np
import pytest
from astropy.io import fits

from parkes_im.errors import TaskError
from parkes_im.pipeline.stream import blocks
from parkes_im.tasks import flagdata, simulate

SMALL = {"nbeam": 2, "ncycle": 64, "nscan": 2, "nchan": 60}


def read(path):
    return [scan for _, scan in blocks([path])]


def test_writes_epochs_with_their_truth(tmp_path):
    summary = simulate(tmp_path / "s.sdfits", epochs=2, galaxies=1e-3, flagrfi=True, **SMALL)
    names = [f"s{kind}.{epoch}.sdfits" for kind in ("", ".clean", ".hi") for epoch in (1, 2)]
    names += ["s.truth.fits", "s.galaxies.fits", "s.randoms.fits"]
    assert {path.name for path in tmp_path.iterdir()} == set(names)
    observed, clean = read(tmp_path / "s.2.sdfits"), read(tmp_path / "s.clean.2.sdfits")
    assert summary["samples"] == 2 * sum(scan.data.size for scan in observed)
    assert np.array_equal(observed[1].data != clean[1].data, observed[1].flagged)
    with fits.open(tmp_path / "s.truth.fits") as truth:
        assert truth["CL"].data["CL_CHANNEL"].shape[1] == 3
        assert (truth["CL"].data["CL"][2:] > 0).all()
        kelvin = clean[0].data.mean(axis=2) / truth["BANDPASS"].data
    assert kelvin == pytest.approx(np.full(kelvin.shape, clean[0].layout.tsys.mean()), rel=0.02)
    counts = [len(fits.getdata(tmp_path / f"s.{kind}.fits")) for kind in ("galaxies", "randoms")]
    assert counts[1] / counts[0] == pytest.approx(20, rel=0.5)


def test_result_does_not_depend_on_the_workers(tmp_path):
    for workers in (1, 2):
        simulate(tmp_path / f"{workers}.sdfits", truth="cl", workers=workers, **SMALL | {"nscan": 3})
    for one, two in zip(read(tmp_path / "1.sdfits"), read(tmp_path / "2.sdfits"), strict=True):
        assert np.array_equal(one.data, two.data)


def test_masks_can_come_from_a_flagged_file(tmp_path):
    simulate(tmp_path / "real.sdfits", flagrfi=True, rfi=0.3, truth="cl", **SMALL)
    simulate(tmp_path / "mock.sdfits", preset="paper", size=64, nchan=60, hi=False, rfifile=tmp_path / "real.sdfits")
    occupancies = [scan.flagged.mean(axis=(0, 1, 2)) for scan in read(tmp_path / "real.sdfits")]
    for scan in read(tmp_path / "mock.sdfits"):
        assert any(np.array_equal(scan.flagged.mean(axis=(0, 1, 2)), occupancy) for occupancy in occupancies)


@pytest.fixture
def crime(tmp_path):
    """Two components in CRIME's layout, in mK: 1000 x the channel's number, and a dipole along the pole."""
    (tmp_path / "nu.dat").write_text("".join(f"{n} {798 + 2 * n} {800 + 2 * n} 0.7 0.8\n" for n in (1, 2, 3)))
    dipole = 500 * healpy.pix2vec(32, np.arange(12 * 32**2))[2]
    for n in (1, 2, 3):
        healpy.write_map(tmp_path / f"hi_{n:03d}.fits", np.full(12 * 16**2, 1000.0 * n), dtype="f4")
        healpy.write_map(tmp_path / f"sync_{n:03d}.fits", dipole, dtype="f4")
    return {
        "maps": str(tmp_path / "*_00?.fits"),
        "nutable": tmp_path / "nu.dat",
        "preset": "paper",
        "size": 8,
        "rfi": 0,
    }


@pytest.mark.parametrize(("beam", "kept"), [("0", 1), ("40deg", 0.916)])
def test_observes_maps_that_crime_wrote(tmp_path, crime, beam, kept):
    simulate(tmp_path / "s.sdfits", beamfwhm=beam, **crime)
    (scan,) = read(tmp_path / "s.sdfits")
    assert scan.layout.freq == pytest.approx([801e6, 803e6, 805e6])
    expected = np.arange(1, 4) + 0.5 * kept * np.sin(np.radians(scan.layout.lat))[..., None]
    assert scan.data[:, 0] == pytest.approx(expected, abs=2e-3)


def test_a_missing_map_is_refused_and_nothing_is_written(tmp_path, crime):
    (tmp_path / "hi_002.fits").unlink()
    with pytest.raises(TaskError, match="missing for channel 2"):
        simulate(tmp_path / "s.sdfits", **crime)
    assert not list(tmp_path.glob("s.*"))


TINY = {"nbeam": 1, "ncycle": 8, "nscan": 1, "nchan": 16, "foregrounds": False}


@pytest.mark.parametrize("overwrite", [False, True])
def test_files_of_others_are_neither_deleted_nor_replaced(tmp_path, overwrite):
    theirs = [tmp_path / f"s.{ending}" for ending in ("galaxies.fits", "clean.sdfits", "2.sdfits")]
    for path in theirs:
        path.write_text("mine")
    simulate(tmp_path / "s.sdfits", truth="hi", overwrite=overwrite, **TINY)
    for needs in ({"galaxies": 1e-3, "truth": "cl"}, {"truth": "clean"}, {"epochs": 2, "truth": "cl"}):
        with pytest.raises(TaskError, match="simulate did not write it"):
            simulate(tmp_path / "s.sdfits", overwrite=True, **TINY, **needs)
    assert [path.read_text() for path in theirs] == ["mine"] * 3


@pytest.mark.parametrize("format", ["atnf", "ms"])
def test_an_earlier_mock_goes_with_its_truth_but_not_with_what_was_made_from_it(tmp_path, format):
    simulate(tmp_path / "s.x", truth="hi", galaxies=1e-3, format=format, **TINY)
    flagdata(tmp_path / "s.x", tmp_path / "s.clean.x", spw="0:1")
    simulate(tmp_path / "s.x", truth="cl", overwrite=True, format=format, **TINY)
    assert {path.name for path in tmp_path.iterdir()} == {"s.x", "s.truth.fits", "s.clean.x"}


@pytest.mark.parametrize(("preset", "telescope", "middle"), [("wide", "ATPKSMB", 825e6), ("fast", "FAST", 1100e6)])
def test_presets(tmp_path, preset, telescope, middle):
    simulate(tmp_path / "s.sdfits", preset=preset, hi=False, nstrip=1, **TINY)
    (scan,) = read(tmp_path / "s.sdfits")
    assert (scan.layout.telescope, scan.layout.freq.mean()) == (telescope, pytest.approx(middle))


def test_the_truth_names_faulty_receivers_and_sources(tmp_path):
    simulate(tmp_path / "s.sdfits", realistic=True, rippleperiod="3MHz", faults="stuck", hi=False, **TINY)
    receivers, sources = (fits.getdata(tmp_path / "s.truth.fits", name) for name in ("RECEIVERS", "SOURCES"))
    still = np.ptp(read(tmp_path / "s.sdfits")[0].data, axis=2).max(axis=2).ravel() == 0
    assert list(receivers["FAULT"] == "stuck") == list(still)
    assert (still.sum(), len(sources)) == (1, 5)
