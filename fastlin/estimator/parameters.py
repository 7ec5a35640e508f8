"""Checks of the parameters that users set."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

# The plain types come first, since the abstract checks are slow.
_WHOLE, _REAL = (int, numbers.Integral), (float, int, numbers.Real)
_SIMPLE = (str, type(None), np.bool_, *_REAL)


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, _SIMPLE) or value not in choices:
        options = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} cannot be {value!r}. Write {'one of ' * (len(choices) > 1)}{options}."
        )


def require_number(
    name: str, value: Any, least: float = 0.0, most: float = math.inf, whole: bool = False
) -> None:
    """`least` and a finite `most` are allowed."""
    kind: Any = _WHOLE if whole else _REAL
    if not (isinstance(value, kind) and least <= float(value) <= most and math.isfinite(value)):
        bounds = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
        raise ValueError(
            f"{name} must be a {'whole' if whole else 'finite'} number {bounds}, not {value!r}."
        )


def flag(name: str, value: Any) -> bool:
    require_choice(name, value, (True, False))
    return bool(value)
