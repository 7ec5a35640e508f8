"""What a fit leaves in an estimator."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fastlin.design.design import Design
from fastlin.moments.factored import FactoredMoments, FewRows
from fastlin.moments.state import Moments
from fastlin.prediction.linear import Scores
from fastlin.rows.keyed import Grouped
from fastlin.rows.sweep import Sweep


@dataclass(slots=True)
class Solution:
    """What a fit shows to its user."""

    design: Design  # with its levels settled
    rule: Scores  # the scores of a row
    attributes: dict[str, Any]  # such as "coef_"


class _State:
    """A model's sums. A wide fit keeps a smaller form, and takes them only when first needed."""

    def __get__(self, learned: Learned | None, owner: type | None = None) -> Any:
        if learned is None:
            return None  # the field's default
        held = vars(learned)
        if (factored := learned.factored()) is None:
            return held["state"]
        if "_moments" not in held:
            learned.design.require_room(factored.margins.levels)
            held["_moments"] = factored.moments()
        return held["_moments"]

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

    @staticmethod
    def of(sweep: Sweep, settings: dict[str, Any], state: Any, n_obs: int = 0) -> Learned:
        """`n_obs` is for a state that does not count its rows."""
        n_obs = n_obs or state.n_rows
        return Learned(sweep.design, settings, n_obs, sweep.n_dropped, sweep.target, state)

    @property
    def is_wide(self) -> bool:
        return isinstance(vars(self)["state"], FewRows | FactoredMoments)

    @property
    def n_targets(self) -> int:
        return (*self.target.shape, 1)[1]

    def factored(self) -> FactoredMoments | None:
        """The state of a wide fit."""
        state = vars(self)["state"]
        return state.factored if isinstance(state, FewRows) else state if self.is_wide else None

    def but(self, **changes: Any) -> Learned:
        """`dataclasses.replace`, which would take the sums of a wide fit."""
        return Learned(**{own.name: vars(self)[own.name] for own in fields(self)} | changes)

    def for_export(self) -> Learned:
        """What may leave the process: no rows, and no name of a level that no used row has."""
        state = self.factored() or self.state
        if isinstance(state, Moments | Grouped):
            state = state.without_unused_levels()
        if not self.design.categoricals:
            return self.but(state=state)
        summed = state.margins if isinstance(state, FactoredMoments) else state
        used = self.design.levels or summed.levels
        solution = self.solution
        if solution:
            solution = replace(solution, design=solution.design.naming_only(used))
        return self.but(design=self.design.naming_only(used), state=state, solution=solution)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.for_export())
