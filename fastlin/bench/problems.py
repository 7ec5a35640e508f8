"""Generated problems: a small description, from which a seed gives the same arrays every time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

_BLOCK_VALUES = 1 << 20
_SCORE_SPREAD = 1.0  # the classes overlap: of two, the best rule gets about 78% of rows right


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    coef: np.ndarray  # what y was made from, not the solution


@dataclass(frozen=True)
class Problem:
    """Gaussian rows. `condition` is that of their distribution, which a tall sample comes near.

    After that, neighbouring columns are given `correlation`, and the columns' scales run from
    1 / `spread` to `spread`.
    """

    rows: int
    columns: int
    condition: float = 1.0
    noise: float = 1.0
    dtype: str = "float64"
    order: Literal["C", "F"] = "C"
    weighted: bool = False
    seed: int = 0
    correlation: float = 0.0
    spread: float = 1.0

    def regression(self) -> Data:
        """y = X @ coef + noise * e, with coef and e standard normal."""
        rng = np.random.default_rng(self.seed)
        X = self._features(rng, self._mixture(rng))
        coef = rng.standard_normal(self.columns).astype(self.dtype)
        y = (X @ coef + self.noise * rng.standard_normal(self.rows)).astype(self.dtype)
        return Data(X, y, self._weights(rng), coef)

    def classification(self, classes: int = 2) -> Data:
        """Labels 0, 1, ... drawn from softmax(X @ coef.T). `coef` has a row for every class."""
        rng = np.random.default_rng(self.seed)
        mixture = self._mixture(rng)
        X = self._features(rng, mixture)
        coef = rng.standard_normal((classes, self.columns)) / np.linalg.norm(mixture, axis=0)
        coef -= coef.mean(axis=0)
        coef *= _SCORE_SPREAD / np.linalg.norm(coef @ mixture.T, axis=1)[:, None]
        # The largest score under Gumbel noise is a draw from the soft-max.
        labels = [
            np.argmax(block @ coef.T + rng.gumbel(size=(len(block), classes)), axis=1)
            for block in _blocks(X)
        ]
        return Data(X, np.concatenate(labels), self._weights(rng), coef)

    def _mixture(self, rng: np.random.Generator) -> np.ndarray:
        """The matrix that turns a standard normal row into a row of X."""
        p = self.columns
        # The rotation spreads the weak directions over all columns, so scaling cannot cure them.
        rotation = np.linalg.qr(rng.standard_normal((p, p)))[0]
        weakened = np.geomspace(1, 1 / self.condition, p)[:, None] * rotation
        distance = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
        chain = np.linalg.cholesky(self.correlation**distance).T
        scales = np.geomspace(1 / self.spread, self.spread, p)
        return (chain if self.condition == 1 else weakened @ chain) * scales

    def _features(self, rng: np.random.Generator, mixture: np.ndarray) -> np.ndarray:
        independent = np.array_equal(mixture, np.eye(self.columns))
        X = np.empty((self.rows, self.columns), self.dtype, self.order)
        for block in _blocks(X):
            values = rng.standard_normal(block.shape)
            block[:] = values if independent else values @ mixture
        return X

    def _weights(self, rng: np.random.Generator) -> np.ndarray | None:
        return rng.uniform(0.5, 2, self.rows) if self.weighted else None


def _blocks(X: np.ndarray) -> list[np.ndarray]:
    """Views of consecutive rows, so that no second X is ever in memory."""
    return np.array_split(X, 1 + X.size // _BLOCK_VALUES)
