"""What the inference core asks of a model."""

from typing import Any, ClassVar

from torch import Tensor, nn


class Restorer(nn.Module):
    """A model that predicts missing samples. `type(model)(**model.config)` builds it again."""

    scaling: ClassVar[str]  # how it scales its input, in words, for the model file
    config: dict[str, Any]
    tile: tuple[int, int]  # the most cycles and channels that it takes at once; larger waterfalls are blended
    fills_averages = False  # whether it suits averaged cycles or channels as well, so that its tiles can be tied

    def fill(self, data: Tensor, missing: Tensor) -> Tensor:
        """Waterfalls [batch, cycle, channel] in the data's unit and type, holding predictions where `missing`.

        Any shape up to `tile` may come. The data are zero where missing; what is returned elsewhere is not used.
        """
        raise NotImplementedError
