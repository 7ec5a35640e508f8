"""Compare least-squares solvers' time, memory and correct digits on this machine."""

from __future__ import annotations

import argparse
import itertools
import sys
from dataclasses import replace
from typing import Any

import numpy as np

import fastlin
from fastlin.cli.reading import add_column_list, require_new

_SHAPE = ("rows", "columns", "condition")
_GENERATED = (*_SHAPE, "noise")
_STORAGE = ("dtype", "order")
_OF_DATA = ("target", "features", "missing", "fit_intercept")


def configure(parser: argparse.ArgumentParser) -> None:
    cases = parser.add_argument_group(
        "cases",
        "Each flag takes one or more values, and every combination is run. Without --rows, "
        "--columns, --condition or --data, the first three are varied in turn.",
    )

    def several(flag: str, meaning: str, **options: Any) -> None:
        cases.add_argument(flag, nargs="+", action="extend", help=meaning, **options)

    several("--rows", "such as 1e6 (default: 20000)", type=count, metavar="N")
    several("--columns", "(default: 20)", type=count, metavar="P")
    several("--condition", "the condition number of X (default: 1)", type=float, metavar="K")
    several("--noise", "the deviation of the errors in y (default: 1)", type=float, metavar="S")
    several("--dtype", "(default: float64)", choices=["float64", "float32"])
    several("--order", "by rows or by columns (default: C)", choices=["C", "F"])
    several("--threads", "(default: every CPU)", type=count, metavar="T")
    data = parser.add_argument_group("your own data")
    data.add_argument("--data", nargs="+", metavar="FILE", help="as for `fastlin fit`")
    data.add_argument("--target", metavar="NAME", help="the column to predict")
    data.add_argument("--missing", choices=["raise", "drop"], help="(default: raise)")
    data.add_argument(
        "--fit-intercept", action=argparse.BooleanOptionalAction, help="(default: add one)"
    )
    add_column_list(parser, "--features", "the numeric columns of --data (default: all others)")
    add_column_list(parser, "--only", "run only the solvers whose names contain one of these")
    parser.add_argument(
        "--seconds", type=float, default=0.05, help="how long to repeat a solver (default: 0.05)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--plot", metavar="FILE", help="draw a .png, .svg or .pdf file")


def count(text: str) -> int:
    value = float(text)
    if not (value.is_integer() and value >= 1):
        raise argparse.ArgumentTypeError(f"give a whole number of at least 1, not {text}")
    return int(value)


def run(args: argparse.Namespace) -> None:
    from fastlin.bench import compare  # --help need not wait for numba
    from fastlin.bench.plots import require_plotting

    if args.plot is not None:
        require_new("--plot", args.plot, args.data or [])
        require_plotting(args.plot)
    report = compare(
        _from_files(args) if args.data else _generated(args),
        only=args.only,
        threads=args.threads,
        seconds=args.seconds,
        verbose=sys.stderr.isatty(),
    )
    print(report.to_json() if args.json else report)
    if args.plot is not None:
        report.plot(args.plot)


def _generated(args: argparse.Namespace) -> list[Any]:
    from fastlin.bench.inputs import BASE, standard_problems

    _refuse(args, _OF_DATA, "describes a file. Add --data FILE, or leave it out.")
    problems = [replace(BASE, **given) for given in _combinations(args, _GENERATED + _STORAGE)]
    if any(getattr(args, name) for name in _SHAPE):
        return problems
    return [problem for base in problems for problem in standard_problems(base)]


def _from_files(args: argparse.Namespace) -> list[Any]:
    from fastlin.bench.inputs import read_arrays

    _refuse(args, _GENERATED, "describes a generated problem. Leave out either it or --data.")
    if args.target is None:
        raise ValueError("--data needs the column to predict. Add --target NAME.")
    source = fastlin.scan(args.data, args.target, args.features, missing=args.missing or "raise")
    arrays = read_arrays(source, intercept=args.fit_intercept is not False)
    return [
        tuple(np.asarray(array, **storage) for array in arrays)
        for storage in _combinations(args, _STORAGE)
    ]


def _combinations(args: argparse.Namespace, names: tuple[str, ...]) -> list[dict[str, Any]]:
    given = {name: dict.fromkeys(values) for name in names if (values := getattr(args, name))}
    return [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())]


def _refuse(args: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} {reason}")
