"""The default flagger for one waterfall: fit the background, find runs in what is left, and repeat."""

import numpy as np

from parkes_im.flagging.background import Background
from parkes_im.flagging.runs import NSIGMA, QUICK, THOROUGH, find_runs
from parkes_im.flagging.statistics import scatter
from parkes_im.scan import Floats, Mask


def find_rfi(data: Floats, missing: Mask, *, signed: bool = False, nsigma: float = NSIGMA) -> tuple[Mask, Background]:
    """New flags for one waterfall [cycle, channel]. RFI may have either sign if `signed`, as in cross-products."""
    background = Background(data, missing, signed=signed, nsigma=nsigma)
    background.fit_level(background.missing)
    found = np.abs(background.residual) > 4 * scatter(
        np.where(background.missing[::7], np.nan, background.residual[::7])
    )
    background.fit_surface(found | background.missing)
    found[:] = False
    background.fit_bandpass(background.missing)
    for heights in (QUICK, QUICK, THOROUGH):
        if found.any():
            background.fit(found | background.missing)
        found = find_runs(background.scores(), heights, nsigma, background.excess)
        if signed:
            found |= find_runs(background.scores(-1), heights, nsigma, background.excess)
    found[background.bursts] = True
    return found[:, : data.shape[1]] & ~missing, background


def find_in_block(data: Floats, missing: Mask, searched: Mask, signed: list[bool], nsigma: float | None) -> Mask:
    """New flags for the `searched` waterfalls of a block [beam, pol, cycle, channel]."""
    found = np.zeros_like(missing)
    for beam, pol in zip(*np.nonzero(searched), strict=True):
        found[beam, pol] = find_rfi(data[beam, pol], missing[beam, pol], signed=signed[pol], nsigma=nsigma or NSIGMA)[0]
    return found
