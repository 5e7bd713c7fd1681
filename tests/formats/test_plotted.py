"""SDHDF through plotdata; the formats that we can create are in tests/tasks/test_plotdata.py."""

import numpy as np

from parkes_im.pipeline import plot
from parkes_im.plots.waterfalls import waterfall_figure
from parkes_im.tasks import plotdata


def test_an_sdhdf_waterfall_is_drawn_with_its_flags(write_sdhdf, tmp_path, monkeypatch):
    data = np.random.default_rng(0).normal(100, 1, (2, 6, 2, 16)).astype("f4")
    flags = np.zeros((2, 6, 16), bool)
    flags[1, :, 5] = True
    shown = []
    monkeypatch.setattr(plot, "waterfall_figure", lambda stages, _: shown.append(stages) or waterfall_figure(stages))
    plotdata(write_sdhdf(data, flags=flags), tmp_path / "plot.png", beam=2, pol=1)
    assert np.array_equal(shown[0]["in.hdf"].data, data[1, :, 1])
    assert np.array_equal(shown[0]["in.hdf"].flagged, flags[1])
