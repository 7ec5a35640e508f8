"""Fit a model to files and print its coefficients."""

from __future__ import annotations

import argparse
import json
from typing import Any

import numpy as np

from fastlin.cli.models import add_model_options, make_model
from fastlin.cli.reading import add_reading_options, column_list, open_source


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        required=True,
        action="append",
        metavar="NAME",
        help="the column to predict; repeat the flag for several",
    )
    parser.add_argument(
        "--features",
        type=column_list,
        action="extend",
        metavar="A,B",
        help="the columns to predict it from (default: all the others)",
    )
    parser.add_argument("--weights", metavar="NAME", help="the column of row weights")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    target = args.target[0] if len(args.target) == 1 else args.target
    source = open_source(args, target=target, features=args.features, weights=args.weights)
    model = make_model(args).fit(source)
    terms, coef = list(map(str, model.terms_)), np.asarray(model.coef_)
    if model.fit_intercept:
        terms, coef = ["intercept", *terms], np.insert(coef, 0, model.intercept_, axis=-1)
    result = {
        "model": args.model,
        "target": target,
        "terms": terms,
        "coef": coef.tolist(),
        "n_obs": int(model.n_obs_),
        "n_dropped": int(model.n_dropped_),
    }
    print(json.dumps(result) if args.json else _table(result, args.target))


def _table(result: dict[str, Any], targets: list[str]) -> str:
    """A row for each term and a column for each target, then the counts of rows."""
    headings = targets if len(targets) > 1 else ["coef"]
    columns = [["term", *result["terms"]]] + [
        [heading, *(f"{value:.10g}" for value in values)]
        for heading, values in zip(headings, np.atleast_2d(result["coef"]), strict=True)
    ]
    widths = [max(map(len, column)) for column in columns]
    lines = [
        "  ".join([term.ljust(widths[0]), *map(str.rjust, values, widths[1:])])
        for term, *values in zip(*columns, strict=True)
    ]
    return "\n".join(
        [*lines, "", f"Rows: {result['n_obs']:,} used, {result['n_dropped']:,} dropped"]
    )
