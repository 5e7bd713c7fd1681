"""The Python names that an earlier release's manual showed still work as it showed them."""

import pkgutil

import numpy as np
import pytest

from parkes_im.formats.spectra import create, open_spectra
from parkes_im.shell import go, inp, tget, tput
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import Survey

NAMES = {
    "errors": "TaskError",
    "formats.cubes": "read_cube",
    "pipeline.stream": "blocks",
    "plots.bandpowers": "draw_cl",
    "plots.maps": "draw_map",
    "plots.waterfalls": "FLAGGED RESTORED Waterfall.of Waterfall.share draw_values find_stretch",
    "restoration.core": "restore",
    "restoration.models": "load_model",
    "scan": "make_scan",
    "tasks": "assess_inpaint bandpass convert extract_patches fgremove flagdata flagdata_sigma imaging_cl"
    " inpaint_spectra listobs plotdata reduce reproduce signal_loss simulate train_inpaint",
    "training.recipe": "main",
}


@pytest.mark.parametrize("module", NAMES)
def test_names_are_where_they_were(module):
    assert all(pkgutil.resolve_name(f"parkes_im.{module}:{name}") for name in NAMES[module].split())


def test_a_mock_is_made_written_and_read(tmp_path):
    mock = Mock(Survey(nbeam=2, nscan=1, ncycle=32, nchan=54, rfi=0.4, flag_rfi=True))
    (scan,), (clean,), (hi,) = mock.scans(epoch=0), mock.scans(content="clean"), mock.scans(content="hi")
    assert scan.data.shape == clean.data.shape == hi.data.shape
    assert scan.flagged.mean() == pytest.approx(0.4, abs=0.15)
    create(str(tmp_path / "scan.sdfits"), [scan])
    with open_spectra(str(tmp_path / "scan.sdfits")) as spectra:
        create(str(tmp_path / "scan.ms"), map(spectra.read, spectra.layouts), "ms")
    with open_spectra(str(tmp_path / "scan.ms")) as spectra:
        np.testing.assert_array_equal(spectra.read(spectra.layouts[0]).flagged, scan.flagged)


def test_parameters_are_shown_kept_and_run(noise_file, tmp_path, capsys):
    inp("fgremove", method="poly")
    assert "method = poly" in capsys.readouterr().out
    saved = str(tmp_path / "clean.par")
    tput("fgremove", saved, infile=str(noise_file), outfile=str(tmp_path / "c.sdfits"), method="poly")
    task, values = tget(saved)
    assert (task.name, values["method"]) == ("fgremove", "poly")
    assert go(saved, order=3, workers=1)["order"] == 3
