"""The transfer function: the part of the signal's power that processing leaves in each band."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from parkes_im.errors import TaskError
from parkes_im.power.spectrum import Bandpowers
from parkes_im.provenance import Processing, differences
from parkes_im.scan import Floats, Ints

log = logging.getLogger(__name__)

_AREA_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class Transfer:
    ell_min: Ints
    ell_max: Ints
    value: Floats  # [band], the mean over mocks
    scatter: Floats  # [band], the standard deviation of one mock
    mocks: int
    recipe: Processing  # `Bandpowers.recipe` of data processed as the mocks were

    @property
    def err(self) -> Floats:
        return self.scatter / np.sqrt(self.mocks)


def apply_transfer(measured: Bandpowers, transfer: Transfer) -> Bandpowers:
    """Divide by T once, for auto- and cross-spectra alike. A band in which no signal is left becomes NaN."""
    ours, theirs = ({step: dict(values) for step, values in x.recipe.items()} for x in (measured, transfer))
    areas = [float(recipe["imaging_cl"].pop("area")) for recipe in (theirs, ours)]
    found, count = differences(theirs, ours), measured.cl.size
    if abs(areas[0] / areas[1] - 1) > _AREA_TOLERANCE:
        found.append(f"a field of {areas[0]:g} square degrees against {areas[1]:g}")
    if not found and not np.array_equal(transfer.ell_max[:count], measured.ell_max):
        found.append(f"bands up to l = {transfer.ell_max[-1]} against {measured.ell_max[-1]}")
    if found:
        raise TaskError(f"was made with other settings than these data: {'; '.join(found)}")
    value, err = transfer.value[:count], np.nan_to_num(transfer.err[:count])
    if (lost := ~(value > 2 * err)).any():
        log.warning("the transfer function is not above zero in %d bands, which are left blank", lost.sum())
    value = np.where(lost, np.nan, value)

    def divided(power: Bandpowers) -> Bandpowers:
        return replace(
            power,
            cl=power.cl / value,
            covariance=power.covariance / np.outer(value, value) + np.diag((power.cl * err / value**2) ** 2),
            channel_cl=power.channel_cl / value,
            channel_err=power.channel_err / value,
            transfer=value,
        )

    return replace(divided(measured), null=measured.null and divided(measured.null))
