"""A comparison's measurements, as a table and as JSON."""

from __future__ import annotations

import json
import os
import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fastlin.bench.measure import show_seconds
from fastlin.inference.summary import aligned

_HEADINGS = ["solver", "time", "spread", "memory", "digits", "of limit", "first call", "compiling"]


@dataclass
class Result:
    """One solver on one case. What was not measured is None."""

    solver: str
    seconds: float | None = None  # the median
    spread_seconds: float | None = None  # half the interquartile range
    best_seconds: float | None = None
    calls: int = 0
    peak_bytes: int | None = None
    digits: float | None = None
    share_of_limit: float | None = None
    first_call_seconds: float | None = None  # with imports and compilation; not among the calls
    compile_seconds: float | None = None
    warning: str | None = None
    error: str | None = None


@dataclass
class Case:
    """One problem at one number of threads."""

    problem: dict[str, Any]
    threads: int
    bytes_per_second: float
    flops_per_second: float
    blas: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    def limit(self) -> tuple[float, str]:
        """The seconds of one read of X or of a triangle of its cross products: the longer."""
        n, p = self.problem["rows"], self.problem["columns"]
        reading = n * p * np.dtype(self.problem["dtype"]).itemsize / self.bytes_per_second
        arithmetic = n * p * (min(n, p) + 1) / self.flops_per_second
        return max((reading, "bandwidth"), (arithmetic, "arithmetic"))

    def settings(self) -> dict[str, Any]:
        return {**self.problem, "threads": self.threads}


@dataclass(repr=False)
class Report:
    machine: dict[str, Any]
    cases: list[Case]

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=np.generic.item, allow_nan=False)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure, which is also saved if there is a path."""
        from fastlin.bench.plots import draw

        return draw(self, path)

    def __repr__(self) -> str:
        machine = self.machine
        heading = (
            f"CPU: {machine['cpu']}; {machine['cpus']} usable; fastlin's tile: {machine['tile']}\n"
            f"BLAS: {'; '.join(machine['blas'])}\n"
            + ", ".join(map(" ".join, machine["versions"].items()))
        )
        return "\n\n".join([heading, *map(_section, self.cases)])


def show_settings(settings: dict[str, Any]) -> str:
    formats = {"rows": "{:,} rows", "columns": "{:,} columns", "condition": "condition {:.3g}"}
    formats |= {"noise": "noise {:g}", "dtype": "{}", "order": "order {}", "threads": "threads {}"}
    return ", ".join(form.format(settings[key]) for key, form in formats.items() if key in settings)


def _section(case: Case) -> str:
    seconds, bound = case.limit()
    heading, *rows = aligned([_HEADINGS, *map(_cells, case.results)]).splitlines()
    lines = [
        show_settings(case.settings()),
        f"Limit: {show_seconds(seconds)}, by {bound} (measured: "
        f"{case.bytes_per_second / 1e9:.1f} GB/s, {case.flops_per_second / 1e9:.0f} GFLOP/s)",
        heading,
    ]
    for row, result in zip(rows, case.results, strict=True):
        lines.append(f"{row}  {textwrap.shorten(result.error, 120)}" if result.error else row)
    lines += [
        textwrap.shorten(f"{r.solver} warned: {r.warning}", 120) for r in case.results if r.warning
    ]
    if any(result.digits is None and not result.error for result in case.results):
        lines.append("No digits: the columns are dependent, so the answer is not unique.")
    return "\n".join(lines)


def _cells(result: Result) -> list[str]:
    if result.seconds is None:
        return [result.solver, "failed", *[""] * (len(_HEADINGS) - 2)]
    median = result.seconds

    def cell(value: float | None, show: Callable[[float], str]) -> str:
        return "-" if value is None else show(value)

    return [
        result.solver,
        show_seconds(median),
        cell(result.spread_seconds, lambda spread: f"±{spread / median:.0%}"),
        cell(result.peak_bytes, lambda size: f"{size / 1e6:,.1f} MB"),
        cell(result.digits, "{:.1f}".format),
        cell(result.share_of_limit, "{:.1%}".format),
        cell(result.first_call_seconds, show_seconds),
        cell(result.compile_seconds or None, show_seconds),
    ]
