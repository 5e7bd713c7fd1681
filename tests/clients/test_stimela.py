import os
import shutil
import sys
from pathlib import Path

import parkes_im
from parkes_im import tasks

RECIPE = """
_include: (parkes_im)cabs.yml

flag-and-fill:
  steps:
    convert:
      cab: parkes_im.convert
      params: {infile: raw.sdfits, outfile: raw.ms, beam: 1~6, nanflagged: false}
    flag:
      cab: parkes_im.flagdata_sigma
      params: {infile: =previous.outfile, outfile: flagged.ms}
    fill:
      cab: parkes_im.inpaint_spectra
      params: {infile: =previous.outfile, outfile: filled.ms, restore: outliers}
    image:
      cab: parkes_im.imaging_cl
      params: {infiles: [=previous.outfile], outfile: map, width: 16}
"""


def test_a_recipe_runs_our_cabs(run_client, outputs, tmp_path):
    shutil.copy(outputs / "raw.sdfits", tmp_path)
    (tmp_path / "recipe.yml").write_text(RECIPE)
    run_client(
        "stimela", "stimela", "-b", "native", "run", "recipe.yml", "flag-and-fill",
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        PYTHONPATH=str(Path(parkes_im.__file__).parents[1]),
    )  # fmt: skip
    counts = tasks.flagdata(tmp_path / "filled.ms", mode="summary")
    assert counts["total"] == 6 * 2 * 3 * 128 * 64
    assert counts["restored"] > 0
    assert (tmp_path / "map.cl.fits").exists()
