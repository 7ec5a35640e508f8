"""A model's inputs: which of the user's columns become which terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlin.design.basis import Basis, Origin
from fastlin.design.categories import MAX_LEVELS, Categorical, LevelSet, joined_order, listing
from fastlin.design.layout import Layout
from fastlin.design.schema import (
    column_order,
    have_same_labels,
    require_same_kinds,
    require_same_target_times,
    require_same_times,
)
from fastlin.sources.chunk import Chunk, Coded, Notation, Part, Request, Times, width_of
from fastlin.sources.spelling import refuse_numbers
from fastlin.system.limits import memory_limit

UNCHECKED_WIDTH, MAX_TERMS = 100, 20_000
_BYTES_PER_PRODUCT = 128  # a solve holds about eight double-double matrices at once


@dataclass(frozen=True)
class Input:
    columns: Sequence[int]
    basis: Basis | Categorical | None = None  # None: the columns are terms as they stand
    declared: LevelSet = ()  # an ordered categorical's levels; None for one whose name is withheld
    is_text: bool = False  # categorical only because it holds text
    origin: Origin = ()  # of a polynomial, as `design.origins` explains


@dataclass(frozen=True)
class Design:
    n_columns: int
    names: tuple[str, ...] | None
    inputs: tuple[Input, ...]
    # For each categorical input, the reference and then the other levels. None until a sweep has
    # found them all; after that, any other level is unseen.
    levels: tuple[LevelSet, ...] | None = None
    targets: tuple[str, ...] | None = None  # their names, if there are several
    times: Times | None = None  # None if the columns had no types of their own
    numbered: bool = False  # the columns have no names, but the labels 0, 1, 2 and so on
    # The first column of indicators keeps its reference level too, in place of an intercept.
    full_first: bool = False
    notation: Notation | None = None  # of the text file that the first rows came from
    target_times: Times | None = None  # as `times`, by position among the targets

    if TYPE_CHECKING:  # these follow from the inputs, and are no fields to save
        categoricals: list[Input] = field(init=False)
        n_numeric: int = field(init=False)
        n_expanded: int = field(init=False)  # of the numeric terms, those from bases

    def __post_init__(self) -> None:
        categoricals, n_numeric, n_expanded = [], 0, 0
        for given in self.inputs:
            if isinstance(given.basis, Categorical):
                categoricals.append(given)
            else:
                n_numeric += (width := self._width(given))
                n_expanded += 0 if given.basis is None else width
        vars(self).update(categoricals=categoricals, n_numeric=n_numeric, n_expanded=n_expanded)

    @property
    def is_plain(self) -> bool:
        return len(self.inputs) == 1 and self.inputs[0].basis is None

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def describe(self, column: int) -> str:
        return f"Column {self.names[column]!r}" if self.names else f"Column {column} of X"

    def key(self, column: int) -> Hashable:
        return self.names[column] if self.names else column

    def request(
        self, target: Any, known: Mapping[Hashable, LevelSet], extras: tuple[str, ...]
    ) -> Request:
        """What to ask of a source that is to feed this design."""
        categorical = frozenset(self.key(given.columns[0]) for given in self.categoricals)
        return Request(
            target,
            self.names,
            categorical,
            extras,
            times=self.times,
            known=known,
            notation=self.notation,
        )

    def frozen(self, found: Sequence[LevelSet]) -> Design:
        """This design with the levels that were found for each categorical input."""
        levels = []
        for given, own in zip(self.categoricals, found, strict=True):
            assert isinstance(given.basis, Categorical)
            self._refuse_numbers(given, own)
            levels.append(given.basis.arrange(own, given.declared, self.describe(given.columns[0])))
        return replace(self, levels=tuple(levels)) if levels else self

    def _refuse_numbers(self, given: Input, levels: LevelSet) -> None:
        """Only all the levels together show it, as each part of sorted rows has but a few."""
        if given.is_text:
            text = [level for level in levels if isinstance(level, str)]
            refuse_numbers(text, self.describe(given.columns[0]))

    def joined(self, other: Design) -> Design:
        """The design of two merged models: with names, and the fuller declared order of levels."""
        if other is self:
            return self
        pairs = zip(self.inputs, other.inputs, strict=True)
        inputs = tuple(replace(a, declared=joined_order(a.declared, b.declared)) for a, b in pairs)
        return replace(
            self,
            names=self.names or other.names,
            inputs=inputs,
            numbered=(self.numbered or other.numbered) and not (self.names or other.names),
            times=other.times if self.times is None else self.times,
            target_times=other.target_times if self.target_times is None else self.target_times,
            full_first=self.full_first and other.full_first,
        )

    @property
    def has_origins(self) -> bool:
        return any(own.origin for own in self.inputs)

    def about_zero(self) -> Design:
        """This design with plain powers."""
        if not self.has_origins:
            return self
        return replace(self, inputs=tuple(replace(own, origin=()) for own in self.inputs))

    def naming_only(self, used: Sequence[LevelSet]) -> Design:
        """This design with no other levels named in its declared orders."""
        inputs, sets = list(self.inputs), map(set, used)
        for k, own in enumerate(inputs):
            if isinstance(own.basis, Categorical):
                known = next(sets, set())
                declared = tuple(level if level in known else None for level in own.declared)
                inputs[k] = replace(own, declared=declared)
        return replace(self, inputs=tuple(inputs))

    @property
    def withholds_names(self) -> bool:
        return any(None in own.declared for own in self.categoricals)

    def with_orders_of(self, found: Design) -> Design:
        """This design with the gaps in its declared orders filled from other rows' columns."""
        by_name = bool(self.names and found.names)

        def key(design: Design, given: Input) -> str | int:
            return design.name(given.columns[0]) if by_name else given.columns[0]

        orders = {key(found, own): own.declared for own in found.categoricals}
        inputs = (
            replace(own, declared=joined_order(own.declared, orders.get(key(self, own), ())))
            if own.declared
            else own
            for own in self.inputs
        )
        return replace(self, inputs=tuple(inputs))

    @cached_property
    def fully_coded(self) -> Input | None:
        """The categorical input that has a term for every level, if any."""
        indicated = (i for i in self.categoricals if getattr(i.basis, "coding", "") == "indicator")
        return next(indicated, None) if self.full_first else None

    def spans_constant(self, fit_intercept: bool) -> bool:
        return fit_intercept or self.fully_coded is not None

    def constant_terms(self) -> np.ndarray:
        """The indicators that add up to 1 in place of an intercept, if any."""
        start = 0
        for given, levels in zip(self.categoricals, self.levels or (), strict=True):
            if given is self.fully_coded:
                return self.layout.level_terms[start : start + len(levels)]
            start += len(levels)
        return np.zeros(0, np.int64)

    def with_bases(self, bases: Mapping[int, Basis]) -> Design:
        """This design with other bases for the inputs at these positions."""
        inputs = (replace(own, basis=bases.get(k, own.basis)) for k, own in enumerate(self.inputs))
        return replace(self, inputs=tuple(inputs))

    def numeric_span(self, position: int) -> slice:
        """Where an input's terms lie among the numeric ones."""
        widths = [
            self._width(i)
            for i in self.inputs[: position + 1]
            if not isinstance(i.basis, Categorical)
        ]
        return slice(sum(widths[:-1]), sum(widths))

    def _numeric_names(self, given: Input) -> list[str]:
        names = [self.name(column) for column in given.columns]
        return given.basis.term_names(names) if isinstance(given.basis, Basis) else names

    def _width(self, given: Input) -> int:
        count = len(given.columns)
        return given.basis.n_terms(count) if isinstance(given.basis, Basis) else count

    @cached_property
    def terms(self) -> list[str]:
        terms, levels = [], iter(self.levels or ())
        for given in self.inputs:
            if isinstance(given.basis, Categorical):
                name, first = self.name(given.columns[0]), int(given is not self.fully_coded)
                terms += [f"{name}[{_spell(level)}]" for level in next(levels)[first:]]
            else:
                terms += self._numeric_names(given)
        return terms if self.is_plain else _numbered_repeats(terms)

    def term_names(self, terms: np.ndarray) -> list[str]:
        return [self.terms[j] for j in terms]

    @cached_property
    def layout(self) -> Layout:
        if not self.categoricals:
            return Layout.plain(self.n_numeric)
        numeric, level_terms, level_values = list[int](), list[int](), list[float]()
        n_terms, levels = 0, iter(self.levels or ())
        for given in self.inputs:
            if given is self.fully_coded:
                width = len(next(levels))
                level_terms += range(n_terms, n_terms + width)
                level_values += [1.0] * width
            elif isinstance(given.basis, Categorical):
                width = len(next(levels)) - 1
                level_terms += [n_terms, *range(n_terms, n_terms + width)]
                reference = -1.0 if given.basis.coding == "sign" and width else 0.0
                level_values += [reference] + [1.0] * width
            else:
                width = self._width(given)
                numeric += range(n_terms, n_terms + width)
            n_terms += width
        return Layout(
            n_terms, np.array(numeric, np.int64), np.array(level_terms), np.array(level_values)
        )

    def require_room(self, levels: Sequence[LevelSet] | None = None) -> None:
        """Refuse, before anything is allocated, more terms than their cross-products allow.

        Before the levels are looked for, a table of plain columns may still turn out to be wide.
        """
        if not levels and (
            self.n_numeric <= UNCHECKED_WIDTH or (levels is None and not self.n_expanded)
        ):
            return
        levels = levels or ()
        levels = levels[: len(self.categoricals)]
        for given, own in zip(self.categoricals, levels, strict=False):
            if len(own) > MAX_LEVELS:
                self._refuse_numbers(given, own[:MAX_LEVELS])
                raise ValueError(
                    f"{self.describe(given.columns[0])} has more than {MAX_LEVELS:,} levels, such "
                    f"as {listing(own[:3])}. If it is an identifier or free text, leave it out of "
                    "the features; otherwise group its rare levels."
                )
        n_terms = self.n_numeric + sum(map(len, levels))
        if n_terms <= (most := most_terms()):
            return
        sizes = [(len(own), given) for own, given in zip(levels, self.categoricals, strict=False)]
        sizes += [(self._width(i), i) for i in self.inputs if isinstance(i.basis, Basis)]
        size, largest = max(sizes, key=lambda pair: pair[0], default=(0, self.inputs[0]))
        culprit = f"{self.describe(largest.columns[0])} alone makes {size:,} of them. "
        culprit = culprit if size >= n_terms / 10 else ""
        raise ValueError(
            f"The model would have {n_terms:,} terms (columns), but the cross-products of at most "
            f"{most:,} fit in memory here. {culprit}Use fewer columns, or check that X is not "
            "transposed."
        )

    def require_targets(self, names: tuple[str, ...] | None) -> None:
        if self.targets and names and names != self.targets:
            raise ValueError(
                f"The targets are {listing(names)} here but {listing(self.targets)} elsewhere. "
                "Give the same ones in the same order."
            )

    def require_same(self, other: Design) -> None:
        self.require_targets(other.targets)
        if self.n_columns != other.n_columns or not have_same_labels(self, other):
            own, others = (
                listing(d.names) if d.names else f"{d.n_columns} columns" for d in (self, other)
            )
            raise ValueError(
                f"One model was fitted to {own} and the other to {others}. To merge them, fit "
                "both to the same columns in the same order."
            )
        require_same_times(self, other)
        require_same_target_times(self.target_times, other.target_times, "in one model")
        if [(i.columns, i.basis) for i in self.inputs] != [
            (i.columns, i.basis) for i in other.inputs
        ]:
            raise ValueError(
                "The models have different categorical columns, basis functions, knots or centres. "
                "To merge them, fit the second with basis=first.basis_."
            )

    def select(self, chunk: Chunk, model: str) -> list[list[Part]]:
        """For each input, its columns in the chunk: matched by name where both have names."""
        order = column_order(self, chunk, model)
        require_same_kinds(self, chunk, order)
        in_order = isinstance(order, range)
        if in_order and self.is_plain and not any(isinstance(p, Coded) for p in chunk.parts):
            return [chunk.parts]
        cells = [(part, j) for part in chunk.parts for j in range(width_of(part))]
        return [
            self._gather(given, [cells[order[j]] for j in given.columns]) for given in self.inputs
        ]

    def _gather(self, given: Input, cells: list[tuple[Part, int]]) -> list[Part]:
        """Neighbouring plain columns of one matrix stay together, which packs faster."""
        runs: list[tuple[Part, int, int]] = []
        for column, (part, j) in zip(given.columns, cells, strict=True):
            if isinstance(part, Coded) and not isinstance(given.basis, Categorical):
                part = self._as_numbers(part, column)
            if given.basis is None and runs and runs[-1][0] is part and runs[-1][2] == j:
                runs[-1] = (part, runs[-1][1], j + 1)
            else:
                runs.append((part, j, j + 1))
        return [_columns_of(*run) for run in runs]

    def _as_numbers(self, part: Coded, column: int) -> np.ndarray:
        if len(part.levels) and part.levels.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.describe(column)} holds text, such as {part.levels[:1].tolist()[0]!r}, "
                "where the model takes numbers. Mend the values, or declare the column "
                "Categorical()."
            )
        return np.append(part.levels.astype(float), np.nan)[part.codes]


def most_terms() -> int:
    """The most terms whose cross-products can be solved."""
    return min(MAX_TERMS, int((memory_limit() / _BYTES_PER_PRODUCT) ** 0.5))


def _columns_of(part: Part, start: int, stop: int) -> Part:
    if isinstance(part, Coded) or part.ndim == 1:
        return part
    return part[:, start] if stop == start + 1 else part[:, start:stop]


def as_matrix(columns: Sequence[Part], rows: slice | np.ndarray) -> np.ndarray:
    """Some rows of numeric columns, as the (columns, rows) that a basis takes."""
    return np.array([column[rows] for column in columns], dtype=float)


def _numbered_repeats(names: list[str]) -> list[str]:
    """Bases that share a column can make one name twice. The second "x" becomes "x#2"."""
    taken, counts, distinct = set(names), Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}#{counts[name]}" in taken:
            counts[name] += 1
        distinct.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return distinct


def _spell(level: Any) -> str:
    """A whole number reads the same whether or not gaps in its column made it a float."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)
