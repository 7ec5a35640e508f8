"""What a fit leaves in an estimator."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.features.design import Design
from fastlin.passes.linear import Scores


@dataclass(slots=True)
class Solution:
    """What a fit shows to its user."""

    design: Design  # with its levels settled
    rule: Scores  # the scores of a row
    attributes: dict[str, Any]  # such as "coef_"


class _State:
    """A model's sums. Given as a functools.partial, they are taken only when first needed."""

    def __get__(self, learned: Learned | None, owner: type | None = None) -> Any:
        if learned is None:
            return None  # the field's default
        fields = vars(learned)
        if isinstance(state := fields["state"], functools.partial):
            state = fields["state"] = state()
        return state

    def __set__(self, learned: Learned, value: Any) -> None:
        vars(learned)["state"] = value


@dataclass
class Learned:
    """All that an estimator knows. One assignment installs it, so a failed call changes nothing."""

    design: Design
    settings: dict[str, Any]  # the parameters at the time of the fit
    n_obs: int
    n_dropped: int
    target: np.ndarray  # none of y's rows, to show its shape and dtype
    state: _State = _State()
    solution: Solution | None = None  # None until a result is asked for
