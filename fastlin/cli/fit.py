"""Fit a model to files and print its coefficients with their uncertainty."""

from __future__ import annotations

import argparse
import os
import warnings
from dataclasses import replace
from typing import Any

import fastlin
from fastlin import registry
from fastlin.cli import pictures
from fastlin.cli.models import add_model_options, make_model, require_owner
from fastlin.cli.reading import (
    add_column_list,
    add_reading_options,
    add_target_options,
    one_or_list,
    open_source,
    require_new,
)
from fastlin.sources.chunk import Request

_SUMMARISED = tuple(own.command for own in registry.MODELS.values() if own.has_summary)
_CURES = {
    "C=inf": "--C inf",
    "fit LinearRegression": "use --model linear",
    "Call summary(X, y, cov='HC1')": "Add --cov HC1",
    "without class_weight": "without --class-weight",
}
_SUMMARY_FLAGS = {"cov": "cov", "groups": "groups", "level": "level", "weights_are": "weights"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser, required=True)
    add_column_list(parser, "--features", "the columns to predict it from (default: all others)")
    add_column_list(parser, "--categorical", "features that are categories, though not text")
    parser.add_argument("--save", metavar="MODEL", help="a file to save the model in")
    pictures.add_output_options(parser)
    add_reading_options(parser)
    add_model_options(parser)
    errors = parser.add_argument_group("uncertainty", "For --model " + ", ".join(_SUMMARISED))
    errors.add_argument(
        "--cov",
        choices=["classical", "HC0", "HC1", "HC2", "HC3", "cluster"],
        help="the kind of standard error (default: classical, or cluster with --groups)",
    )
    errors.add_argument("--groups", metavar="NAME", help="the column of each row's cluster")
    errors.add_argument("--level", type=float, help="of the intervals (default: 0.95)")
    errors.add_argument(
        "--weights-are",
        choices=["precision", "frequency"],
        help="what --weights counts as (default: precision)",
    )


def run(args: argparse.Namespace) -> None:
    from fastlin.cli.reports import as_json, fit_record, fit_text  # --help need not wait for SciPy
    from fastlin.design.design import most_terms
    from fastlin.estimator.saving import save

    columns = {"target": one_or_list(args.target), "weights": args.weights}
    model, options = make_model(args), _summary_options(args)
    source = open_source(args, **columns, features=args.features)
    require_new("--save", args.save, args.files)
    pictures.require_drawable(args.plot, args.files)
    if args.save and args.plot and os.path.realpath(args.save) == os.path.realpath(args.plot):
        raise ValueError("--save and --plot name the same file. Give each its own.")
    model.set_params(basis=_settle_features(source, args.categorical or [], args.groups))
    model.fit(source)
    if args.save is not None:  # first, so that no later failure costs the fit
        verbose = model.verbose
        save(model.set_params(verbose=False), args.save, columns | {"na_values": args.na_values})
        model.set_params(verbose=verbose)
    n_summaries = len(args.target) if args.model in _SUMMARISED else 0
    if n_summaries and len(model.terms_) > most_terms():  # only a wide fit has so many
        warnings.warn(
            "There are too many terms for a summary, so only coefficients are shown.", stacklevel=1
        )
        n_summaries = 0
    summaries = [model.summary(source, target=k, **options) for k in range(n_summaries)]
    for summary in summaries:
        summary.notes = list(map(_in_flags, summary.notes))
    if args.json:
        heading = {"model": args.model, "target": columns["target"]}
        print(as_json(heading | fit_record(model, summaries)), flush=True)
    else:
        print(fit_text(model, summaries, args.target), flush=True)
    if args.plot is not None:
        pictures.draw(args.plot, model, source, summaries)


def _in_flags(note: str) -> str:
    """A note's cure as the command line spells it."""
    for in_python, flags in _CURES.items():
        note = note.replace(in_python, flags)
    return note


def _summary_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `summary`, checked before a fit that may be long."""
    options = {}
    for flag, name in _SUMMARY_FLAGS.items():
        if (value := getattr(args, flag)) is not None:
            require_owner(flag, args.model, _SUMMARISED)
            options[name] = value
    if "groups" in options:
        options.setdefault("cov", "cluster")
    if (options.get("cov") == "cluster") != ("groups" in options):
        raise ValueError("--cov cluster and --groups go together. Give both or neither.")
    if args.weights_are and args.weights is None:
        raise ValueError("--weights-are needs a column of weights. Name it with --weights.")
    if args.level is not None and not 0 < args.level < 1:
        raise ValueError(f"--level cannot be {args.level:g}. Give a share, such as 0.95.")
    return options


def _settle_features(source: Any, names: list[str], groups: str | None) -> dict[Any, Any] | None:
    """Take the clusters out of the default features, and return the basis for --categorical."""
    if not names and groups is None:
        return None
    source.roles = replace(source.roles, set_aside=() if groups is None else (groups,))
    header, basis = source.header(Request()), {}
    features = source.roles.select(header, Request()).features
    spelled = {header.key_of(name): name for name in features}
    for given in map(header.find, names):
        if (name := spelled.get(header.key_of(given))) is None:
            raise ValueError(
                f"--categorical names {given!r}, which is not a feature. Add it to --features, or "
                "leave it out."
            )
        # Columns without names go by their place among the features.
        basis[name if header.named else features.index(name)] = fastlin.Categorical()
    return basis or None
