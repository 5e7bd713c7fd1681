"""The simulated data of the experiments, which follow from the scale and its seed alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from parkes_im.experiments.design import FRACTION_EDGES, Scale
from parkes_im.restoration.selfcheck import Fill
from parkes_im.scan import Floats, Mask, Scan
from parkes_im.simulation.mock import Mock
from parkes_im.simulation.survey import FAST, Survey, paper_survey

RFI_RANGE = (0.03, 0.37)
# Standing waves that change shape within a scan, which the smooth model cannot follow.
DRIFTING = {name: value for name, value in FAST.items() if name.startswith("ripple_")}
_AT_ONCE = 16


class Case(NamedTuple):
    """A test waterfall [cycle, channel], in K."""

    data: Floats
    flagged: Mask
    truth: Floats  # without noise or RFI
    noise: float


def training_scans(scale: Scale) -> Iterator[Scan]:
    """With steady and drifting standing waves by turns."""
    surveys = enumerate(_surveys(scale, scale.train_scans, stream=0))
    return (_observe(replace(survey, **DRIFTING) if number % 2 else survey) for number, survey in surveys)


def scoring_cases(scale: Scale, drifting: bool = False) -> Iterator[Case]:
    """Waterfalls that share no sky, instrument, noise or RFI with the training scans."""
    for survey in _surveys(scale, scale.test_scans, stream=1):
        survey = replace(survey, **DRIFTING) if drifting else survey
        seen, truth = _observe(survey), _observe(replace(survey, noise=False, rfi=0)).data[0, 0]
        data, flagged = seen.data[0, 0], seen.flagged[0, 0]
        yield Case(data, flagged, truth, float(np.std((data - truth)[~flagged])))


def filled_cases(scale: Scale, fill: Fill | None, drifting: bool = False) -> Iterator[tuple[Case, Floats, Mask]]:
    """Each test waterfall, with its gaps filled, and which samples were. Several are filled at once, to suit a GPU."""
    cases = scoring_cases(scale, drifting)
    while some := list(islice(cases, _AT_ONCE)):
        data, flagged = np.stack([case.data for case in some]), np.stack([case.flagged for case in some])
        yield from zip(some, *(fill(data, flagged) if fill else (data, np.zeros_like(flagged))), strict=True)


def patches(flagged: Mask, side: int) -> Iterator[tuple[tuple[slice, slice], float]]:
    """The squares that tile a waterfall, each with its flagged fraction, if that is one that the paper keeps."""
    for row, column in product(*(range(0, length - side + 1, side) for length in flagged.shape)):
        square = slice(row, row + side), slice(column, column + side)
        if FRACTION_EDGES[0] < (fraction := float(flagged[square].mean())) <= FRACTION_EDGES[-1]:
            yield square, fraction


@lru_cache(maxsize=1)  # its HI is slow to draw
def paper_mock(scale: Scale) -> Mock:
    return Mock(paper_survey(scale.mock_size, nchan=scale.nchan, raster=(scale.mock_span,) * 2, seed=scale.seed))


def quartiles(values: Floats, fractions: Floats) -> dict[str, Any]:
    """The quartiles of a measure over all patches, and in each bin of flagged fraction; NaN where there are none."""

    def of(chosen: Mask) -> list[float]:
        kept = values[chosen & np.isfinite(values)]
        return [float(f"{value:.6g}") for value in np.percentile(kept, [25, 50, 75])] if kept.size else [np.nan] * 3

    bins = np.searchsorted(FRACTION_EDGES, fractions) - 1
    return {"all": of(bins >= 0), "binned": [of(bins == number) for number in range(len(FRACTION_EDGES) - 1)]}


def _surveys(scale: Scale, count: int, stream: int) -> Iterator[Survey]:
    """Single calibrated drift scans, from little RFI to much. HI is left out: it is a thousandth of the noise."""
    seeds = np.random.SeedSequence([scale.seed, stream]).generate_state(count)
    for seed, rfi in zip(seeds.tolist(), np.linspace(*RFI_RANGE, count).tolist(), strict=True):
        yield Survey(
            nbeam=1, npol=1, ncycle=2 * scale.patch, nscan=1, nchan=scale.nchan, hi=False, bandpass=False,
            doppler=False, rfi=rfi, flag_rfi=True, seed=seed,
        )  # fmt: skip


def _observe(survey: Survey) -> Scan:
    """The scan without the receiver's temperature, beside which any fill would have C_m/C_u = 1."""
    (scan,) = Mock(survey).scans()
    return replace(scan, data=scan.data - np.float32(survey.tsys))
