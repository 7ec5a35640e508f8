"""What the rest of fastlin needs of a basis function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np


class Basis(ABC):
    """Turns one or several numeric columns into terms, a block of rows at a time."""

    @abstractmethod
    def term_names(self, columns: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def expand(self, columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        """The terms as (rows, terms), and what rounding them to float64 lost, if that is known."""
