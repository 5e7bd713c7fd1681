"""What C_l, P(k) and stacks have in common. Transfer functions and null tests are written against this alone."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from parkes_im.errors import TaskError
from parkes_im.imaging.cube import Cube
from parkes_im.provenance import Processing
from parkes_im.scan import Floats

if TYPE_CHECKING:
    from parkes_im.power.galaxies import Catalogue

E = TypeVar("E", bound="Estimate")


class NotApplicableError(TaskError):
    """An estimator cannot be made from this kind of pair, as a stack cannot from two cubes."""


class Estimate(Protocol):
    """A measured statistic, as one vector of bins."""

    kind: ClassVar[str]  # such as "cl"; it names the statistic's table in a transfer function's file
    pooled: ClassVar[bool]  # one T serves all bins, as it must where some of them hold no signal

    @property
    def values(self) -> Floats:
        """[bin]"""

    @property
    def covariance(self) -> Floats:
        """[bin, bin]"""

    @property
    def bins(self) -> Mapping[str, Floats]:
        """Columns [bin] that say what each bin is, such as `ell_min` and `ell_max`."""

    @property
    def recipe(self) -> Processing:
        """The estimator's settings and the cubes' processing: all that a transfer function must share with it."""

    @property
    def binning(self) -> Mapping[str, Any]:
        """The settings that give these very bins, on maps of any depth or footprint."""

    def revised(self: E, values: Floats, covariance: Floats, transfer: Floats | None = None) -> E:
        """The same with other values and covariance. `transfer` [bin] is the T by which they have been divided."""


class Estimator(Protocol):
    """A statistic that is linear in a cube and in what the cube is crossed with.

    Making one from the data fixes its bins, weights, masks and randoms. Its methods then take cubes that differ from
    the data's only in their values, of which a NaN counts as zero, and any catalogue that those randoms describe.
    `second` is None for the cube with itself.
    """

    def measure(self, first: Cube, second: "Cube | Catalogue | None") -> Estimate:
        """The whole result, with its errors."""

    def values(self, first: Cube, second: "Cube | Catalogue | None") -> Floats:
        """`measure(first, second).values`. It must be quick: each mock calls it three or four times."""


MakeEstimator = Callable[[Cube, "Cube | Catalogue | None"], Estimator]
