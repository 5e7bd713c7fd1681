"""Window functions: how each bin of a spectrum responds to the true P(k_perp, k_par)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from parkes_im.scan import Floats

Model = Callable[[Floats, Floats], Floats]  # of k_perp and k_par in h/Mpc, which broadcast together
_KNEE, _STEP = 0.03, 0.05  # nodes are 0.0015 h/Mpc apart at k = 0, and 5% apart at high k


@dataclass(frozen=True, eq=False)
class Windows:
    """A bin's expected value is the sum of `weights` [bin, k_perp, k_par] times the true spectrum at those nodes."""

    k_perp: Floats
    k_par: Floats
    weights: Floats

    def __call__(self, model: Model) -> Floats:
        """[bin]: what would be measured, on average, if `model(k_perp, k_par)` were the true spectrum."""
        values = np.broadcast_to(model(self.k_perp[:, None], self.k_par), self.weights.shape[1:])
        return np.tensordot(self.weights, values, 2)


def nodes_to(kmax: float) -> Floats:
    """Wavenumbers from near 0 to beyond `kmax`, between which a matter spectrum is close to linear."""
    return _KNEE * np.sinh(_STEP * (np.arange(np.arcsinh(kmax / _KNEE) / _STEP + 1) + 0.5))


def interpolation(k: Floats, nodes: Floats) -> sparse.csr_array:
    """The matrix [k, node] of linear interpolation, which holds the end values."""
    position = np.interp(k, nodes, np.arange(nodes.size))
    below = np.minimum(position.astype(int), nodes.size - 2)
    entries = np.column_stack([below + 1 - position, position - below]).ravel()
    columns = np.column_stack([below, below + 1]).ravel()
    return sparse.csr_array((entries, columns, np.arange(0, entries.size + 1, 2)), (k.size, nodes.size))
