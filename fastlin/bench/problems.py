"""Generated problems: a small description, from which a seed gives the same arrays every time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

_BLOCK_VALUES = 1 << 20


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    coef: np.ndarray  # what y was made from, not the solution


@dataclass(frozen=True)
class Problem:
    """Gaussian rows. `condition` is that of their distribution, which a tall sample comes near."""

    rows: int
    columns: int
    condition: float = 1.0
    noise: float = 1.0
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"
    weighted: bool = False
    seed: int = 0

    def regression(self) -> Data:
        """y = X @ coef + noise * e, with coef and e standard normal."""
        rng = np.random.default_rng(self.seed)
        X = self._features(rng)
        coef = rng.standard_normal(self.columns).astype(self.dtype)
        y = (X @ coef + self.noise * rng.standard_normal(self.rows)).astype(self.dtype)
        return Data(X, y, rng.uniform(0.5, 2, self.rows) if self.weighted else None, coef)

    def _features(self, rng: np.random.Generator) -> np.ndarray:
        p = self.columns
        # The rotation spreads the weak directions over all columns, so scaling cannot cure them.
        rotation = np.linalg.qr(rng.standard_normal((p, p)))[0]
        mixture = np.geomspace(1, 1 / self.condition, p)[:, None] * rotation
        X = np.empty((self.rows, p), self.dtype, self.order)
        for block in np.array_split(X, 1 + X.size // _BLOCK_VALUES):  # no second X in memory
            values = rng.standard_normal(block.shape)
            block[:] = values if self.condition == 1 else values @ mixture
        return X
