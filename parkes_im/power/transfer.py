"""The transfer function: the part of the signal that processing leaves in each bin of a statistic."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.power.interface import E, Estimate
from parkes_im.provenance import Processing, differences
from parkes_im.scan import Floats, Mask

log = logging.getLogger(__name__)

_AREA_TOLERANCE = 0.1
_PHYSICAL = -0.1, 1.2  # windows and coarse sampling can put T a little outside 0 to 1
_LEAST, _WORST_ERROR = 0.01, 1 / 3  # of a T that is divided by; the error is relative
_NEARLY_NONE = 0.2  # a T that is surely below this is small, and not noise, whatever its relative error


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Transfer:
    """T for one statistic and one way of processing. Arrays are [bin], and NaN where T could not be measured."""

    bins: Mapping[str, Any]  # as `Estimate.bins`
    value: Floats
    scatter: Floats  # the standard deviation of one mock's T
    mocks: int
    recipe: Processing  # `Estimate.recipe` of data processed as the mocks were
    kind: str = "cl"
    unflagged: float = 1.0  # the factor in T for the HI that goes when the data are flagged and fitted with it
    common_err: float = 0.0  # a further relative error, which all bins share
    injected: Floats | None = None  # the mocks' mean statistic
    recovered: Floats | None = None  # the same after processing
    excess: Floats | None = None  # [bin, bin]: the covariance of `recovered` that the estimator's own errors miss
    tilt: float = 0.0  # of the mocks' spectrum
    tilt_err: float = 0.0  # if it was fitted to the data
    by_tilt: Floats | None = None  # what that error would add to the correction of `recovered`

    def __repr__(self) -> str:
        modes = f", nmodes={self.nmodes}" * (self.nmodes is not None)
        return f"<Transfer: {self.kind}{modes}, {self.value.size} bins, {self.mocks} mocks>"

    @property
    def err(self) -> Floats:
        return np.hypot(self.scatter / np.sqrt(self.mocks), self.common_err * self.value)

    @property
    def nmodes(self) -> float | None:
        """How many modes were removed, if a number was."""
        nmodes = self.recipe.get("fgremove", {}).get("nmodes")
        return nmodes if isinstance(nmodes, int | float) else None

    def usable(self) -> Mask:
        """The bins whose T may be divided by. Refuses a table in which most that could hold signal are noise."""
        value, err = self.value, self.err
        usable = (value >= _LEAST) & (value <= _PHYSICAL[1]) & (err <= _WORST_ERROR * value)
        noise = ~usable & ~(np.abs(value) + 2 * err < _NEARLY_NONE) & ~np.isnan(value)
        if noise.sum() > usable.sum():
            raise TaskError(
                f"T is noise in {noise.sum()} of {value.size} bins ({self._listed(noise)}); it needs more nmocks, "
                "wider bins or fewer modes removed"
            )
        if not usable.any():
            raise TaskError("T is zero or unknown in every bin, so no signal is left to correct")
        return usable

    def refuse_unphysical(self) -> None:
        """A table that holds an impossible T cannot be trusted in its other bins."""
        if (wild := (self.value < _PHYSICAL[0]) | (self.value > _PHYSICAL[1])).any():
            raise TaskError(f"holds an unphysical T ({self._listed(wild)}); run signal_loss again")

    def _listed(self, chosen: Mask) -> str:
        pairs = list(zip(self.value[chosen], self.err[chosen], strict=True))
        return ", ".join(f"{value:.3g} +- {err:.2g}" for value, err in pairs[:3]) + ", ..." * (len(pairs) > 3)


def recipe_of(task: str, first: Cube, second: Cube | None, area: float, **settings: Any) -> Processing:
    """All that a transfer function must share with a statistic of these cubes, over `area` square degrees."""
    own = settings | {
        "channel width": f"{first.channel_width:.5g}",
        "frame": first.specsys,
        "band": f"{first.freq.min() / 1e6:.3g}-{first.freq.max() / 1e6:.3g} MHz",
        "area": f"{area:.4g}",
        "beam": f"{np.median(first.beam):.3g}",
        "kernel": first.kernel,
    }
    other = {f"{step} (second side)": values for step, values in second.processing.items()} if second else {}
    return {task: own, **first.processing, **other}


def apply_transfer(measured: E, transfers: Transfer | Sequence[Transfer]) -> E:
    """Put back the signal that processing took, and add to the covariance the scatter that it causes.

    Auto- and cross-spectra alike are divided by T once. A bin whose T is nearly zero or poorly known becomes NaN.

    Parameters
    ----------
    measured
        C_l, P(k) or a stack, not yet corrected.
    transfers
        From `signal_loss`. The one that was made with the same settings and processing is used.

    Raises
    ------
    TaskError
        If there is no such one, or if it is unphysical or mostly noise.
    """
    transfer = _matching(measured, [transfers] if isinstance(transfers, Transfer) else transfers)
    transfer.refuse_unphysical()
    keep = slice(measured.values.size)
    usable = transfer.usable()[keep]
    if not usable.all():
        log.warning("T is nearly zero or poorly known in %d of %d bins, which are blank", (~usable).sum(), usable.size)
    value = np.where(usable, transfer.value[keep], np.nan)
    values, covariance = measured.values, measured.covariance
    relative = transfer.scatter[keep] / value / np.sqrt(transfer.mocks)
    by_tilt: Floats = np.zeros(value.size)
    if transfer.recovered is not None and transfer.injected is not None:
        known = usable & np.isfinite(values) & (np.diag(covariance) > 0)
        fit = amplitude_weights(transfer.recovered[keep], covariance, known)
        amplitude = float(fit[known] @ values[known])
        if transfer.excess is not None:  # it is the mocks', and goes as the square of the sky's signal
            covariance = covariance + max(amplitude, 0) ** 2 * transfer.excess[keep, keep]
        if transfer.by_tilt is not None:
            by_tilt = max(amplitude, 0) * transfer.by_tilt[keep]
        if measured.pooled:  # cleaning changes the profile's shape, so the fitted multiple of the change is added
            lost = (transfer.injected - transfer.recovered)[keep]
            values, undo = values + amplitude * lost, np.eye(lost.size) + np.outer(np.nan_to_num(lost), fit)
            shared = (relative[0] ** 2 + transfer.common_err**2) * np.outer(values, values) + np.outer(by_tilt, by_tilt)
            return measured.revised(values, undo @ np.nan_to_num(covariance) @ undo.T + shared, value)
    values = values / value
    own = np.outer(values, values) * (np.diag(relative**2) + transfer.common_err**2) + np.outer(by_tilt, by_tilt)
    return measured.revised(values, covariance / np.outer(value, value) + own, value)


def amplitude_weights(template: Floats, covariance: Floats, used: Mask) -> Floats:
    """[bin]: the weights that give the least-squares amplitude of `template`."""
    weights = np.zeros(template.size)
    scale = np.sqrt(np.diag(covariance)[used])
    correlation = covariance[np.ix_(used, used)] / np.outer(scale, scale)
    weights[used] = np.linalg.lstsq(correlation, template[used] / scale)[0] / scale
    return weights / (weights[used] @ template[used] or 1)


def _matching(measured: Estimate, transfers: Sequence[Transfer]) -> Transfer:
    if not (candidates := [each for each in transfers if each.kind == measured.kind]):
        raise TaskError(f"holds no T for {measured.kind}; give signal_loss statistics=all to see why")
    found, nearest = min(((_unlike(each, measured), each) for each in candidates), key=lambda pair: len(pair[0]))
    if found:
        raise TaskError(f"was made with other settings than these data: {'; '.join(found)}")
    return nearest


def _unlike(transfer: Transfer, measured: Estimate) -> list[str]:
    theirs, ours = ({step: dict(values) for step, values in x.recipe.items()} for x in (transfer, measured))
    areas = [sum(float(values.pop("area", 0)) for values in recipe.values()) for recipe in (theirs, ours)]
    found, count = differences(theirs, ours), measured.values.size
    if abs(areas[0] - areas[1]) > _AREA_TOLERANCE * areas[1]:
        found.append(f"a field of {areas[0]:g} square degrees against {areas[1]:g}")
    for name, column in reversed(list(measured.bins.items())):
        other = transfer.bins.get(name, column)
        if not found and (len(other) < count or not np.allclose(other[:count], column, 1e-3, equal_nan=True)):
            found.append(f"bins with {name} up to {np.nanmax(other):g} against {np.nanmax(column):g}")
    return found
