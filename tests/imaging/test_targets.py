"""What stays out of the maps, and the reasons that are given."""

import numpy as np
import pytest

from parkes_im.errors import TaskError
from parkes_im.imaging.plan import plan_maps
from parkes_im.imaging.settings import MapSettings
from parkes_im.provenance import Source
from parkes_im.scan import make_layout


def left_out(ncycle=4, **fields):
    layouts = [make_layout((2, 1, 8, 4)), make_layout((2, 1, ncycle, 4), scan=2, **fields)]
    return list(plan_maps([Source("night", layouts)], MapSettings()).targets.reasons)


@pytest.mark.parametrize(
    "name",
    ["Virgo_Area2", "Hydra", "Hydra_A1060", "3C48_field", "3C2860", "Pictor Arm", "CALIFA", "Calibration_field", "SKY"],
)
def test_a_field_that_only_resembles_a_calibrator_is_mapped(name):
    assert left_out(field=name) == []


@pytest.mark.parametrize(
    "name",
    ["Hydra A", "3c48", "3C286_off", "PKS B1934-638", "J1939-6342", "1934-638_R", "J1331+3030", "3C 273", "CAL_on"],
)
def test_a_calibrator_is_left_out_and_named_unless_it_is_most_of_the_data(name):
    (reason,) = left_out(field=name)
    assert reason.startswith(f"{name} (8 spectra): it has a calibrator's name")
    assert left_out(ncycle=9, field=name) == []


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"intent": "CAL"}, "FIELD CAL (8 spectra): its intent is calibration"),
        ({"diode": True}, "FIELD diode on (8 spectra): the diode's power has not been calibrated out"),
        ({"frame": ""}, "night (8 spectra of beam 1~2): they have no position"),
        ({"lon": [[20], [np.nan]]}, "night (4 spectra of beam 2): they have no position"),
    ],
)
def test_other_reasons(fields, reason):
    assert left_out(**fields) == [reason]


def test_receivers_with_different_beams_are_not_mapped_together():
    assert left_out(telescope="Parkes") == []
    with pytest.raises(TaskError, match="another beam than night, from Parkes UWL"):
        left_out(telescope="Parkes UWL")
