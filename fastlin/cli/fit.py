"""Fit a model to files and print its coefficients."""

from __future__ import annotations

import argparse
import json
import math
from typing import Any

import numpy as np

import fastlin
from fastlin.chunk import Request
from fastlin.cli.models import add_model_options, make_model
from fastlin.cli.reading import add_column_list, add_reading_options, open_source, require_new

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
    add_column_list(parser, "--features", "the columns to predict it from (default: all others)")
    add_column_list(parser, "--categorical", "features that are categories, though not text")
    parser.add_argument("--weights", metavar="NAME", help="the column of row weights")
    parser.add_argument("--save", metavar="MODEL", help="a file to save the model in")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_options(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    target = args.target[0] if len(args.target) == 1 else args.target
    source = open_source(args, target=target, features=args.features, weights=args.weights)
    require_new("--save", args.save, args.files)
    model = make_model(args).set_params(basis=_categories(source, args.categorical)).fit(source)
    if args.save is not None:
        model.set_params(verbose=False).save(args.save)
    result = {"model": args.model, "target": target, **_coefficients(model)}
    headings = args.target if len(args.target) > 1 else ["coef"]
    if hasattr(model, "classes_"):
        result["classes"] = model.classes_.tolist()
        # With two classes, the one row of coefficients speaks for the second.
        headings = list(map(str, result["classes"][-len(np.atleast_2d(result["coef"])) :]))
    for name in _FITTED:
        if (value := getattr(model, name + "_", None)) is not None:
            result[name] = np.asarray(value).tolist()
    print(json.dumps(_finite(result), default=str) if args.json else _table(result, headings))


def _categories(source: Any, names: list[str] | None) -> dict[Any, Any] | None:
    """The basis for --categorical. Columns without names go by their place among the features."""
    headers = [file.header for file in source.files if file.header.names]
    if not (names and headers):
        return None
    header, basis = headers[0], {}
    features = source.roles.select(header, Request()).features
    for name in map(header.find, names):
        if name not in features:
            raise ValueError(
                f"--categorical names {name!r}, which is not a feature. Add it to --features, or "
                "leave it out."
            )
        basis[name if header.named else features.index(name)] = fastlin.Categorical()
    return basis


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
