"""The default flagger for one block: each waterfall is searched, the sky is set aside, and flags are shared.

Then the waterfalls are searched together for fainter RFI.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from parkes_im.flagging.faint import THRESHOLD, find_faint_rfi
from parkes_im.flagging.search.constants import FAINT_SEARCH_SHAPE, NSIGMA, USUAL_CROSSING, WIDEST_LINE
from parkes_im.flagging.search.robust import Findings, SkyLine, find_rfi
from parkes_im.flagging.sharing import Place, share_flags
from parkes_im.flagging.sky_lines import find_sky_lines
from parkes_im.flagging.tracks import BeamTracks
from parkes_im.parallel import spare_map
from parkes_im.scan import Floats, Mask, Scan
from parkes_im.stats import quantile


def flag_block(scan: Scan, unused: Mask, nsigma: float | None) -> tuple[Mask, Mask]:
    """New flags [beam, pol, cycle, channel] outside `unused`, and which waterfalls [beam, pol] could be searched."""
    tracks, signed = BeamTracks(scan.layout), (~scan.layout.total_power).tolist()
    lines: dict[int, list[SkyLine]] = {}

    def search(place: Place) -> Findings | None:
        beam, pol = place
        # What a cross-product sees is in the total power too, where it is far easier to tell from the instrument.
        lenient = signed[pol] and not all(signed)
        return find_rfi(
            tracks.spread(scan.data[place], 0),
            tracks.spread(unused[place], True),
            signed=signed[pol],
            nsigma=(nsigma or NSIGMA) * (1.5 if lenient else 1),
            steady=not lenient,
            crossing=tracks.crossing(beam),
            lines=lines.get(beam, ()),
        )

    def search_all(places: list[Place]) -> dict[Place, Findings]:
        return {place: result for place, result in zip(places, spare_map(search, places), strict=True) if result}

    findings = search_all([(beam, pol) for beam, pol in np.ndindex(unused.shape[:2])])
    powers: dict[int, list[Findings]] = {}
    for (beam, pol), result in findings.items():
        if not signed[pol] or all(signed):
            powers.setdefault(beam, []).append(result)
    residuals = {beam: [result.residual for result in results] for beam, results in powers.items()}
    lines = find_sky_lines(tracks, residuals, {beam: [each.found for each in own] for beam, own in powers.items()})
    # A bright line bends the fit around it, so the waterfalls where one was flagged are searched again.
    findings |= search_all(
        [
            place
            for place, result in findings.items()
            if any(result.found[line.cycles, line.channels].any() for line in lines.get(place[0], ()))
        ]
    )

    found, searched = np.zeros(unused.shape, bool), np.zeros(unused.shape[:2], bool)
    for place, flags in share_flags(findings, signed).items():
        np.greater(tracks.gather(flags), unused[place], out=found[place])
        searched[place] = True
    hidden = unused | found
    for place, result in findings.items():
        if not _is_noise(tracks.spread(scan.data[place], 0), result):
            hidden[place] = True
    del findings, powers, residuals  # they are as large as the data
    found |= _faint_flags(scan, hidden, tracks, lines, (nsigma or NSIGMA) / NSIGMA)
    return found, searched


def _is_noise(data: Floats, result: Findings) -> bool:
    """Whether what is left is noise that averages down. Coarse quantisation does not, nor the sky of a quiet mock."""
    rows = slice(len(data) // 16, -1, len(data) // 8 + 1)
    left = np.where(result.found[rows], np.nan, result.residual[rows])
    steps, repeated = np.abs(left[:, 1:] - left[:, :-1]), data[rows] == data[1:][rows.start :: rows.step]
    smooth = np.count_nonzero(steps < 0.3) > np.count_nonzero(steps > 0.3)
    return not smooth and 2 * np.count_nonzero(repeated & (left == left)) < np.count_nonzero(left == left)


def _faint_flags(
    scan: Scan, hidden: Mask, tracks: BeamTracks, lines: Mapping[int, Sequence[SkyLine]], scale: float
) -> Mask:
    """What the search over all the block's total powers adds, with its threshold times `scale`."""
    layout = scan.layout
    if not layout.total_power.any() or np.less(layout.shape[2:], FAINT_SEARCH_SHAPE).any():
        return np.zeros_like(hidden)
    for beam, own in lines.items():
        for line in own:
            hidden[beam, :, slice(*tracks.slots.searchsorted([line.cycles.start, line.cycles.stop])), line.channels] = (
                True
            )
    pols = slice(None) if layout.total_power.all() else layout.total_power
    crossing = float(
        np.nan_to_num(quantile(tracks.crossing(0)) * tracks.slots.size / (tracks.slots[-1] + 1), nan=USUAL_CROSSING)
    )
    width = WIDEST_LINE * float(layout.freq.mean()) / layout.channel_width
    return find_faint_rfi(scan.data[:, pols], hidden[:, pols], crossing, width, THRESHOLD * scale)[:, None] > hidden
