import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from parkes_im import tasks
from parkes_im.formats.spectra import create, open_spectra
from parkes_im.scan import make_scan


def read(path):
    with open_spectra(path) as spectra:
        return [spectra.read(layout) for layout in spectra.layouts]


@pytest.mark.parametrize("name", ["flagged.ms", "filled.ms", "converted.ms"])
def test_listobs_and_flagdata_count_what_we_count(client, outputs, name):
    script = """
        import shutil
        from casatasks import flagdata, listobs
        shutil.copytree(vis, "copy.ms")
        result = listobs("copy.ms")["numrecords"], flagdata("copy.ms", mode="summary", flagbackup=False)
    """
    rows, theirs = client("casa", script, vis=outputs / name)
    ours = tasks.flagdata(outputs / name, mode="summary")
    assert rows == 8 * 128 * 3
    assert (theirs["flagged"], theirs["total"]) == (ours["flagged"], ours["total"])
    assert 0 < theirs["flagged"] < theirs["total"]
    assert theirs["antenna"]["BEAM3"]["flagged"] == sum(scan.flagged[2].sum() for scan in read(outputs / name))


def test_sdbaseline_honours_our_flags_and_agrees_with_our_polynomial(client, outputs, tmp_path):
    script = """
        import shutil
        from casatasks import sdbaseline
        shutil.copytree(vis, "copy.ms")
        result = sdbaseline("copy.ms", datacolumn="float_data", blfunc="poly", order=2, outfile="casa.ms")
    """
    client("casa", script, vis=outputs / "flagged.ms")
    tasks.fgremove(outputs / "flagged.ms", tmp_path / "ours.ms", method="poly", order=2)
    for raw, ours, theirs in zip(
        *map(read, (outputs / "flagged.ms", tmp_path / "ours.ms", tmp_path / "casa.ms")), strict=True
    ):
        kept = ~ours.flagged
        assert kept.mean() > 0.5
        assert np.abs(ours.data - theirs.data)[kept].max() < 1e-5 * np.abs(raw.data[kept]).max()


def test_casa_takes_several_windows_fields_and_frames(client, tmp_path):
    cases = ("icrs", 16), ("galactic", 32), ("altaz", 16)
    scans = [
        make_scan(
            np.ones((2, 2, 3, nchan), "f4"), scan=n, spw=n, frame=frame, field=frame, mjd=59000 + n + np.arange(3) / 1e4
        )
        for n, (frame, nchan) in enumerate(cases)
    ]
    create(tmp_path / "mixed.ms", scans, "ms")
    script = """
        from casatasks import listobs, sdbaseline
        sdbaseline("mixed.ms", datacolumn="float_data", order=1, outfile="casa.ms")
        result = [listobs("casa.ms")[f"field_{number}"]["direction"]["refer"] for number in range(3)]
    """
    assert client("casa", script) == ["J2000", "GALACTIC", "AZELGEO"]
    for ours, theirs in zip(scans, read(tmp_path / "casa.ms"), strict=True):
        assert (theirs.layout.frame, theirs.data.shape) == (ours.layout.frame, ours.data.shape)
        assert theirs.layout.lat == pytest.approx(ours.layout.lat)


def test_tsdimaging_finds_a_source_where_a_beam_crossed_it(client, tmp_path):
    data = np.zeros((8, 2, 64, 4), "f4")
    data[5, :, 40] = 100
    scan = make_scan(data, unit="K", lat=-5 + 0.05 * np.arange(8)[:, None], lon=20 + 0.05 * np.arange(64))
    create(tmp_path / "source.ms", [scan], "ms")
    script = """
        from casatasks import imstat, tsdimaging
        from casatools import image
        centre = "J2000 21.5deg -4.8deg"
        tsdimaging("source.ms", "source", intent="", imsize=[101, 41], cell="3arcmin", phasecenter=centre)
        opened = image()
        opened.open("source.image")
        result = opened.toworld(imstat("source.image")["maxpos"])["numeric"][:2]
    """
    assert np.degrees(client("casa", script)) == pytest.approx([22, -4.75], abs=0.03)


def test_importfits_keeps_the_cube_s_values_axes_and_beam(client, maps):
    script = """
        from casatasks import imhead, importfits, imstat
        importfits(cube, "cube.im")
        result = imhead("cube.im", mode="list") | imstat("cube.im")
    """
    theirs = client("casa", script, cube=f"{maps}.cube.fits")
    data, header = fits.getdata(f"{maps}.cube.fits", header=True)
    assert (theirs["bunit"], theirs["restfreq"]) == (header["BUNIT"], pytest.approx([header["RESTFRQ"]]))
    assert header["SPECSYS"].startswith(theirs["reffreqtype"])
    assert theirs["beammajor"] == {"unit": "arcsec", "value": pytest.approx(3600 * header["BMAJ"])}
    assert np.degrees(theirs["crval1"]) == pytest.approx(WCS(header).wcs.crval[0])
    assert (theirs["npts"], theirs["max"]) == ([np.isfinite(data).sum()], pytest.approx([np.nanmax(data)]))


@pytest.mark.parametrize("first", ["casatasks", "casacore.tables"])
def test_our_tasks_run_inside_casa(client, outputs, first):
    script = """
        from parkes_im.tasks import convert, fgremove, flagdata_sigma, imaging_cl, inpaint_spectra
        assert not {"casacore", "casatools"} & set(sys.modules)
        __import__(first)
        from casatasks import flagdata, listobs
        convert(raw, "raw.ms")
        listobs("raw.ms")
        flagdata("raw.ms", antenna="0&&&", flagbackup=False)
        flagdata_sigma("raw.ms", "flagged.ms")
        inpaint_spectra("flagged.ms", "filled.ms", beam="2")
        fgremove("filled.ms", "clean.ms", method="poly")
        imaging_cl(["clean.ms"], "map", width=16)
        result = [flagdata(name, mode="summary")["antenna"] for name in ("flagged.ms", "filled.ms")]
    """
    theirs, filled = client("casa", script, raw=outputs / "raw.sdfits", first=first)
    assert filled["BEAM2"]["flagged"] < theirs["BEAM2"]["flagged"] / 2
    assert theirs["BEAM1"]["flagged"] == theirs["BEAM1"]["total"]
    assert 0.05 < theirs["BEAM2"]["flagged"] / theirs["BEAM2"]["total"] < 0.5
