"""Fit a model to files and print its coefficients."""

from __future__ import annotations

import argparse
import json
from typing import Any

import numpy as np

from fastlin.cli.models import add_model_options, make_model
from fastlin.cli.reading import add_reading_options, column_list, open_source

# The fitted attributes that the JSON object holds, where the model has them.
_FITTED = ("n_obs", "n_dropped", "priors", "means", "converged", "n_iter", "mistakes")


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
    result = {"model": args.model, "target": target, **_coefficients(model)}
    headings = args.target if len(args.target) > 1 else ["coef"]
    if hasattr(model, "classes_"):
        result["classes"] = model.classes_.tolist()
        # With two classes, the one row of coefficients speaks for the second.
        headings = list(map(str, result["classes"][-len(np.atleast_2d(result["coef"])) :]))
    for name in _FITTED:
        if (value := getattr(model, name + "_", None)) is not None:
            result[name] = np.asarray(value).tolist()
    print(json.dumps(result, default=str) if args.json else _table(result, headings))


def _coefficients(model: Any) -> dict[str, Any]:
    terms = list(map(str, model.terms_))
    if not hasattr(model, "coef_"):  # a quadratic rule has none, so its class means stand in
        covariance = np.asarray(model.covariance_).tolist()
        return {"terms": terms, "coef": model.means_.tolist(), "covariance": covariance}
    coef = np.atleast_2d(model.coef_)
    if getattr(model, "fit_intercept", True):
        terms, coef = ["intercept", *terms], np.insert(coef, 0, model.intercept_, axis=1)
    return {"terms": terms, "coef": (coef[0] if len(coef) == 1 else coef).tolist()}


def _table(result: dict[str, Any], headings: list[str]) -> str:
    """A row for each term and a column for each target or class, then the counts of rows."""
    columns = [["mean of" if "covariance" in result else "term", *result["terms"]]] + [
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
