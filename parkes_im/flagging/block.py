"""The default flagger for one block: each waterfall is searched, the sky is set aside, and flags are shared.

Then the waterfalls are searched together for fainter RFI.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from parkes_im.flagging.faint import THRESHOLD, find_faint_rfi
from parkes_im.flagging.search.constants import FAINT_SEARCH_SHAPE, NSIGMA, WIDEST_LINE
from parkes_im.flagging.search.robust import Findings, SkyLine, find_rfi
from parkes_im.flagging.sharing import Place, crowded_starts, flag_over_lines, share_flags
from parkes_im.flagging.sky_lines import find_sky_lines
from parkes_im.flagging.tracks import BeamTracks
from parkes_im.parallel import spare_map
from parkes_im.scan import Mask, Scan
from parkes_im.stats import quantile

Lines = Mapping[int, Sequence[SkyLine]]  # by beam


def flag_block(scan: Scan, unused: Mask, nsigma: float | None) -> tuple[Mask, Mask]:
    """New flags [beam, pol, cycle, channel] outside `unused`, and which waterfalls [beam, pol] could be searched."""
    tracks, nsigma = BeamTracks(scan.layout), nsigma or NSIGMA
    findings, lines = _search_each(scan, unused, tracks, nsigma)
    found, searched = np.zeros(unused.shape, bool), np.zeros(unused.shape[:2], bool)
    hidden = np.ones(unused.shape, bool)
    for place, flags in share_flags(findings, (~scan.layout.total_power).tolist()):
        np.greater(tracks.gather(flags), unused[place], out=found[place])
        np.logical_or(found[place], unused[place], out=hidden[place])
        hidden[place][~tracks.gather(findings[place].white)] = searched[place] = True
    del findings  # they are as large as the data
    for beam, own in lines.items():
        for line in own:
            cycles = tracks.slots.searchsorted([line.cycles.start, line.cycles.stop])
            hidden[beam, :, slice(*cycles), line.channels] = True
    found |= _search_together(scan, hidden, tracks, nsigma)[:, None] > hidden
    return found, searched


def _search_each(scan: Scan, unused: Mask, tracks: BeamTracks, nsigma: float) -> tuple[dict[Place, Findings], Lines]:
    signed, suspects = (~scan.layout.total_power).tolist(), dict[Place, Mask]()

    def search(places: list[Place], lines: Lines) -> dict[Place, Findings]:
        def one(place: Place) -> Findings | None:
            beam, pol = place
            # What a cross-product sees is in the total power too, where it is far easier to tell from the instrument.
            lenient = signed[pol] and not all(signed)
            return find_rfi(
                tracks.spread(scan.data[place], 0),
                tracks.spread(unused[place], True),
                signed=signed[pol],
                nsigma=nsigma * (1.5 if lenient else 1),
                steady=not lenient,
                crossing=tracks.crossing[beam],
                lines=lines.get(beam, ()),
                suspect=suspects.get(place),
            )

        return {place: result for place, result in zip(places, spare_map(one, places), strict=True) if result}

    def total_powers() -> dict[Place, Findings]:
        return {place: result for place, result in findings.items() if not signed[place[1]]}

    findings = search([(beam, pol) for beam, pol in np.ndindex(unused.shape[:2])], {})
    suspects |= crowded_starts(total_powers())
    findings |= search(list(suspects), {})
    residuals, found = defaultdict(list), defaultdict(list)
    for (beam, pol), result in findings.items():
        if not signed[pol] or all(signed):
            residuals[beam].append(result.residual)
            found[beam].append(result.found)
    lines = find_sky_lines(tracks, residuals, found)
    # A bright line bends the fit around it, so the waterfalls where one was flagged are searched again.
    again = [
        place for place, result in findings.items() if any(line.shows_in(result) for line in lines.get(place[0], ()))
    ]
    findings |= search(again, lines)
    flag_over_lines(total_powers(), lines)
    return findings, lines


def _search_together(scan: Scan, hidden: Mask, tracks: BeamTracks, nsigma: float) -> Mask:
    """The flags [beam, cycle, channel] of faint RFI in the total powers."""
    layout = scan.layout
    if not layout.total_power.any() or np.less(layout.shape[2:], FAINT_SEARCH_SHAPE).any():
        return np.zeros_like(hidden[:, 0])
    pols = slice(None) if layout.total_power.all() else layout.total_power
    crossing = quantile(tracks.crossing[0]) * tracks.slots.size / (tracks.slots[-1] + 1)
    width = WIDEST_LINE * float(layout.freq.mean()) / layout.channel_width
    return find_faint_rfi(scan.data[:, pols], hidden[:, pols], float(crossing), width, THRESHOLD * nsigma / NSIGMA)
