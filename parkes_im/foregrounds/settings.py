"""What a user may choose about foreground removal."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from parkes_im.runtime.kinds import Range
from parkes_im.runtime.settings import Settings, setting


@dataclass(frozen=True)
class CleanSettings(Settings):
    """The parameters of `fgremove`."""

    STEP, VERSION = "fgremove", 1

    method: Literal["svd", "poly", "ica"] = setting(
        "svd",
        """Remove the strongest singular modes, a polynomial in frequency from each spectrum, or the mean spectrum and
        FastICA's components.""",
    )
    order: Annotated[int, Range(0, 30)] = setting(2, "The polynomial's order, up to 30.")
    nmodes: Annotated[int, Range(1, 100)] = setting(4, "How many modes or components to remove, up to 100.")
    fitspw: str = setting(
        "",
        """The channels that set each spectrum's fit, in the grammar of `spw`; the fit is subtracted from all channels.
        Spectral windows that it leaves out are fitted throughout.""",
    )
    center: bool = setting(False, "With `svd`, take off the mean spectrum first, which makes it PCA.")
    commonbeam: bool = setting(False, "Smooth a cube to its widest beam first.")
    seed: Annotated[int, Range(0, 2**32 - 1)] = setting(0, "Seed of FastICA's start.", recorded=False)

    def recorded(self) -> dict[str, Any]:
        """Only those that the method uses."""
        unused = {"poly": ("nmodes", "center"), "svd": ("order",), "ica": ("order", "center")}[self.method]
        values = super().recorded() | {"fitspw": "".join(self.fitspw.split())}
        return {name: value for name, value in values.items() if name not in unused}
