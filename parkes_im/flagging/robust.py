"""The default flagger for one waterfall: fit the background, find runs in what is left, and repeat."""

import numpy as np

from parkes_im.flagging.background import Background
from parkes_im.flagging.modes import broad_modes
from parkes_im.flagging.noise import loudness
from parkes_im.flagging.runs import NSIGMA, QUICK, THOROUGH, find_runs
from parkes_im.flagging.statistics import scatter
from parkes_im.scan import Floats, Mask


def find_rfi(data: Floats, missing: Mask, *, signed: bool = False, nsigma: float = NSIGMA) -> tuple[Mask, Background]:
    """New flags for one waterfall [cycle, channel]. RFI may have either sign if `signed`, as in cross-products."""
    background = _rough_fit(data, missing, signed, nsigma)
    found = _search(background, QUICK)
    for heights in (QUICK, THOROUGH):
        masked = found | background.missing
        background.fit_surface(masked)
        background.fit_response(masked)
        background.fit_bandpass(masked)
        found = _search(background, heights)
    found[background.bursts] = True
    found |= background.restless
    return found[:, : data.shape[1]] & ~missing, background


def _rough_fit(data, missing, signed, nsigma):
    background = Background(data, missing, signed=signed, nsigma=nsigma)
    background.fit_level()
    _fit_unmasked(background)
    if background.excess > 1.6:
        second = Background(data, missing, signed=signed, nsigma=nsigma)
        second.fit_level()
        model = broad_modes(second.residual, second.missing | background.bursts[:, None])
        if model is not None:
            second.residual -= model
            _fit_unmasked(second)
            background = second
    background.loudness = loudness(background.residual, background.missing)
    return background


def _fit_unmasked(background):
    limit = 4 * scatter(np.where(background.missing[::7], np.nan, background.residual[::7]))
    masked = np.abs(background.residual) > max(limit, 4)
    masked |= background.missing
    background.fit_surface(masked)
    background.fit_response(masked)
    background.fit_bandpass(background.missing)


def _search(background, heights):
    scores = background.scores()
    dips = scores < -1.5 * background.nsigma
    found = find_runs(scores, heights, background.nsigma, background.excess)
    if background.signed:
        found |= find_runs(background.scores(-1), heights, background.nsigma, background.excess)
    return found | dips


def find_in_block(data: Floats, missing: Mask, searched: Mask, signed: list[bool], nsigma: float | None) -> Mask:
    """New flags for the `searched` waterfalls of a block [beam, pol, cycle, channel]."""
    found = np.zeros_like(missing)
    for beam, pol in zip(*np.nonzero(searched), strict=True):
        found[beam, pol] = find_rfi(data[beam, pol], missing[beam, pol], signed=signed[pol], nsigma=nsigma or NSIGMA)[0]
    return found
