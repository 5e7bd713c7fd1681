import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from matplotlib.figure import Figure

from parkes_im.errors import TaskError
from parkes_im.formats.bandpowers import write_transfer
from parkes_im.formats.spectra import create
from parkes_im.power.transfer import Transfer
from parkes_im.scan import make_scan
from parkes_im.tasks import extract_patches, fgremove, flagdata, imaging_cl, plotdata, simulate


@pytest.fixture
def drawn(monkeypatch, tmp_path):
    """Run the task, and give its figure without the cost of rendering it."""

    def run(infiles, **settings):
        figures = []
        with monkeypatch.context() as patch:
            patch.setattr(Figure, "savefig", lambda figure, path, **_: (figures.append(figure), Path(path).touch()))
            plotdata(infiles, tmp_path / "plot.png", overwrite=True, **settings)
        return figures[0]

    return run


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    raw, maps = folder / "sky.sdfits", folder / "maps"
    simulate(
        raw, ra="0deg", ncycle=160, nbeam=8, nchan=16, npol=1, bandpass=False, flagrfi=True, galaxies=1e-3, width=2
    )
    imaging_cl(raw, maps, width=2, outframe="TOPO", deltaell=120)
    fgremove(f"{maps}.healpix.fits", folder / "clean.fits", nmodes=2, modesfile=folder / "modes.fits")
    extract_patches(raw, folder / "patches.h5", size=16)
    return folder


@pytest.mark.parametrize("format", ["atnf", "gbt", "ms"])
def test_the_selected_waterfall_is_drawn_before_and_after(tmp_path, drawn, format):
    data = np.random.default_rng(0).normal(100, 1, (2, 3, 2, 10, 32)).astype("f4")
    before, after = tmp_path / "before", tmp_path / "after"
    create(before, [make_scan(data[i], scan=i + 1, mjd=57646 + i + np.arange(10) / 2e4) for i in range(2)], format)
    flagdata(before, after, spw="0:12~13", beam="3")
    figure = drawn([before, after], scan=2, beam=3, pol="YY", spw="0:8~23", flatten="none")
    first, second = (axes.images[0].get_array() for axes in figure.axes[:2])
    assert "scan 2, spw 0, beam 3, YY" in figure.get_suptitle()
    assert np.array_equal(first, data[1, 2, 1, :, 8:24])
    assert np.flatnonzero(second.mask.any(0)).tolist() == [4, 5]


def test_a_pdf_has_a_page_for_each_waterfall_up_to_the_limit(noise_file, tmp_path):
    summary = plotdata(noise_file, tmp_path / "pages.pdf", beam="2~3", scan=2, maxpages=3)
    assert [page["title"][-10:] for page in summary["drawn"]] == ["beam 2, XX", "beam 2, YY", "beam 3, XX"]
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "pages.pdf").read_bytes())) == 3


def test_memory_does_not_follow_the_number_of_beams(tmp_path, drawn):
    peaks = []
    for beams in (1, 1, 24):  # the first run pays for the imports
        path = tmp_path / f"{len(peaks)}.sdfits"
        create(path, [make_scan(np.random.default_rng(0).normal(100, 1, (beams, 2, 100, 1000)).astype("f4"))])
        tracemalloc.start()
        drawn(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 0.3 * path.stat().st_size


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        ("maps.cube.fits maps.weight.fits clean.fits", "cube"),
        ("maps.cl.fits sky.truth.fits", "C_l"),
        ("modes.fits", "modes"),
        ("patches.h5", "patches"),
        ("sky.galaxies.fits", "catalogue"),
    ],
)
def test_each_product_is_recognised_and_rendered(products, tmp_path, names, kind):
    assert plotdata([products / name for name in names.split()], tmp_path / "plot.png")["kind"] == kind
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_tables_are_drawn_as_they_stand_in_their_files(products, tmp_path, drawn):
    table = fits.getdata(products / "maps.cl.fits", "CL")
    (axes,) = drawn(products / "maps.cl.fits").axes
    assert np.array_equal(np.nanmax([points[0].get_ydata() for points in axes.containers], 0), np.abs(table["CL"]))
    assert axes.get_legend().get_texts()[0].get_text() == "maps.cl.fits (includes noise)"
    row, figure = fits.getdata(products / "modes.fits", "MODES")[0], drawn(products / "modes.fits")
    assert np.array_equal(figure.axes[0].lines[0].get_ydata(), row["EIGENVALUES"][:2])
    assert np.array_equal(figure.axes[2].lines[0].get_ydata(), row["MODES"][1], equal_nan=True)
    edges, value = np.array([50, 100]), np.array([0.6, 0.8])
    bins = {"ell_min": edges, "ell_max": edges + 49}
    transfer = Transfer(bins=bins, value=value, scatter=value / 10, mocks=4, recipe={})
    write_transfer(tmp_path / "loss.fits", transfer)
    assert np.array_equal(drawn(tmp_path / "loss.fits").axes[0].lines[1].get_ydata(), value)


def test_a_loss_curve_as_a_spreadsheet_saves_it(tmp_path, drawn):
    (tmp_path / "curve.csv").write_bytes(b'\xef\xbb\xbf"step",loss,valid_error\r\n0,,1.0\r\n5,0.5,\r\n10,0.4,0.9\r\n')
    losses, scores = drawn(tmp_path / "curve.csv").axes
    assert losses.lines[0].get_xydata().tolist() == [[5, 0.5], [10, 0.4]]
    assert scores.lines[0].get_xydata().tolist() == [[0, 1.0], [10, 0.9]]


@pytest.mark.parametrize(
    ("names", "settings", "cause"),
    [
        ("sky.sdfits maps.cl.fits", {}, "maps.cl.fits: is of another kind"),
        ("sky.sdfits", {"beam": 99}, "sky.sdfits: beam=99"),
        ("sky.sdfits", {"diode": True}, "no data match diode=true"),
        ("sky.sdfits", {"channel": 1}, "is not a cube"),
        ("clean.fits", {"channel": 8}, "its channels are 0 to 7"),
        ("clean.fits", {"beam": 1}, "beam=1 cannot select"),
        ("maps.png", {}, "maps.png: not SDFITS"),
        ("sky.galaxies.fits sky.randoms.fits", {}, "at most 1"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(products, tmp_path, names, settings, cause):
    with pytest.raises(TaskError, match=cause):
        plotdata([products / name for name in names.split()], tmp_path / "plot.png", **settings)
    assert not list(tmp_path.iterdir())


def test_files_that_do_not_share_a_waterfall_are_refused(products, noise_file, tmp_path):
    with pytest.raises(TaskError, match=r"noise\.sdfits: lacks scan 1, spw 0, beam 1, I"):
        plotdata([products / "sky.sdfits", noise_file], tmp_path / "plot.png")
