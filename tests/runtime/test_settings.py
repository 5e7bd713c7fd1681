import inspect
import logging
import pickle
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord

from parkes_im import tasks
from parkes_im.errors import TaskError
from parkes_im.imaging.settings import MapSettings
from parkes_im.pipeline.settings import ChainSettings
from parkes_im.runtime.functions import UserFunction
from parkes_im.runtime.kinds import Count
from parkes_im.runtime.positional import POSITIONAL
from parkes_im.runtime.settings import Settings, declared, filled, setting
from parkes_im.runtime.task import task


@dataclass(frozen=True)
class Trial(Settings):
    STEP, VERSION = "trial", 3

    depth: Count | Literal["auto"] = setting("auto", "How deep.")  # noqa: RUF009
    loud: bool = setting(False, "Whether to chatter.", recorded=False)


def test_one_field_makes_the_parameter_its_check_and_its_record():
    @task
    def trial(*, settings: Trial):
        """Give the record."""
        return settings.record()

    assert trial.parameters["depth"].help == "How deep."
    assert trial(depth="5", loud=True) == {"trial": {"version": 3, "depth": 5}}
    assert Trial(depth="AUTO").record(depth=2) == {"trial": {"version": 3, "depth": 2}}
    with pytest.raises(TaskError, match="depth=deep: it must be a number or auto"):
        Trial(depth="deep")


def test_angles_may_be_text_quantities_or_degrees():
    assert {MapSettings(beamfwhm=value).beamfwhm for value in ("30arcmin", 1800 * units.arcsec, 0.5)} == {0.5}
    with pytest.raises(TaskError, match="needs one of the units"):
        MapSettings(beamfwhm="30")


def test_a_name_that_stages_share_has_one_default_and_reaches_them_all():
    defaults = {}
    for parameter in declared(ChainSettings()):
        assert defaults.setdefault(parameter.name, parameter.default) == parameter.default, parameter.name
    assert defaults.keys() <= tasks.reduce.parameters.keys() & tasks.signal_loss.parameters.keys()
    chain = filled(ChainSettings(), {"beamfreq": 7e8})
    assert chain.calibration.beamfreq == chain.maps.beamfreq == 7e8


@pytest.mark.parametrize("name", POSITIONAL)
def test_positions_do_not_move(name):
    order = POSITIONAL[name].split()
    assert list(inspect.signature(getattr(tasks, name)).parameters)[: len(order)] == order


def defined(source, **names):
    exec(source, names)
    return UserFunction(names["f"])


def test_a_function_is_known_by_its_code_and_by_all_that_it_refers_to():
    source = "def g(x): return x * table\ndef f(x, k=2): return np.sum([g(x) ** k for _ in {'a', 'b'}])"
    first = defined(source, np=np, table=np.ones(2000))
    assert first == defined("\n\n# moved\n" + source, np=np, table=np.ones(2000))
    others = [
        defined(source, np=np, table=np.r_[np.ones(1000), 2, np.ones(999)]),
        defined(source.replace("x * table", "x + table"), np=np, table=np.ones(2000)),
        defined(source.replace("k=2", "k=3"), np=np, table=np.ones(2000)),
        *(UserFunction(partial(first.function, k=k)) for k in (4, 5)),
        *map(lambda k: UserFunction(lambda x: k * x), (4, 5)),
    ]
    assert len({first, *others}) == 8


def test_a_library_s_object_counts_by_its_data_and_not_by_what_it_has_cached():
    def mask_of(ra):
        source, log = SkyCoord(ra, ra / 9, unit="deg"), logging.getLogger("mine")
        return lambda: log.debug("%s", source.galactic.separation(source[0]).deg + source.ra.deg)

    ra = np.linspace(0, 90, 3000)
    before = UserFunction(mask := mask_of(ra))
    mask()
    logging.getLogger("another")
    assert before == UserFunction(mask) == UserFunction(mask_of(ra))
    assert before != UserFunction(mask_of(ra + (np.arange(3000) == 1500)))


def test_a_lambda_can_be_sent_to_a_worker():
    function = UserFunction(lambda x: 2 * x)
    copy = pickle.loads(pickle.dumps(function))
    assert (copy, copy(3)) == (function, 6)
