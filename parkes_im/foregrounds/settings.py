"""What a user may choose about foreground removal."""
# ruff: noqa: RUF009

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any, Literal

from parkes_im.runtime.kinds import Range
from parkes_im.runtime.settings import Settings, setting

# Each is a module of this package, with a function `fit` and a tuple `USES` of the settings that it reads.
Method = Literal["svd", "poly", "ica", "pairsvd", "mpca"]
Depth = Annotated[int, Range(0, 100)] | Literal["auto"]


@dataclass(frozen=True)
class CleanSettings(Settings):
    """The parameters of `fgremove`."""

    STEP, VERSION = "fgremove", 1

    method: Method | Callable[..., Any] = setting(
        "svd",
        """Remove the strongest singular modes (`svd`), a polynomial in frequency from each spectrum (`poly`), the mean
        spectrum and FastICA's components (`ica`), the modes that two halves of a survey share (`pairsvd`), or those
        of a cube's large and small angular scales apart (`mpca`). In Python, it may be a function
        `f(data, weight, freq)` that returns the residual of data [spectrum, channel].""",
    )
    order: Annotated[int, Range(0, 30)] = setting(2, "The polynomial's order, up to 30.")
    nmodes: Depth = setting(
        "auto",
        "How many modes or components to remove, up to 100. `auto` removes what stands above the noise and HI.",
    )
    fitspw: str = setting(
        "",
        """The channels that set each spectrum's fit, in the grammar of `spw`; the fit is subtracted from all channels.
        Spectral windows that it leaves out are fitted throughout.""",
    )
    center: bool = setting(False, "With `svd` or `mpca`, take off the mean spectrum first, which makes it PCA.")
    commonbeam: bool = setting(False, "Smooth a cube to its widest beam first.")
    seed: Annotated[int, Range(0, 2**32 - 1)] = setting(0, "Seed of FastICA's start.", recorded=False)
    finemodes: Depth | None = setting(
        None, "With `mpca`, how many modes to remove from the small scales; as `nmodes` if not given."
    )
    masksources: bool = setting(
        True, "In a cube, keep bright continuum sources from setting the modes, and weight down what they leave."
    )

    # What the automatic depth came to for a cube: the part of each of the modes that is removed, if not all.
    shares: tuple[float, ...] = ()
    fineshares: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, count in (("shares", self.nmodes), ("fineshares", self.finemodes)):
            if len(getattr(self, name)) != count:  # the number was changed after the data chose it
                object.__setattr__(self, name, ())

    @property
    def module(self) -> Any:
        """The code of the method."""
        return import_module(f"parkes_im.foregrounds.{'custom' if callable(self.method) else self.method}")

    @property
    def finds_modes(self) -> bool:
        return "nmodes" in self.module.USES

    @property
    def centred(self) -> bool:
        """Whether the model's first mode is the mean spectrum, which `nmodes` does not count."""
        return self.method == "ica" or (self.center and "center" in self.module.USES)

    def recorded(self) -> dict[str, Any]:
        """Only those that the method uses."""
        used = "method", *self.module.USES, "fitspw", "commonbeam", "masksources"
        values = super().recorded() | {"fitspw": "".join(self.fitspw.split())}
        for name, shares in (("nmodes", self.shares), ("finemodes", self.fineshares)):
            if shares:
                depth = round(sum(shares), 1)
                values[name] = int(depth) if depth.is_integer() else depth
        return {name: value for name, value in values.items() if name in used}
