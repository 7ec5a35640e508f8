"""Print a saved model's losses on files that hold the true values."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import fastlin
from fastlin.cli import pictures
from fastlin.cli.models import add_saved_model_options, load_model
from fastlin.cli.reading import (
    add_reading_options,
    add_target_options,
    inherit_marks,
    one_or_list,
    open_source,
)
from fastlin.sources.chunk import Request


def configure(parser: argparse.ArgumentParser) -> None:
    add_saved_model_options(parser)
    add_target_options(parser, required=False)
    parser.add_argument("--unweighted", action="store_true", help="ignore the fit's weights column")
    pictures.add_output_options(parser)
    add_reading_options(parser)


def run(args: argparse.Namespace) -> None:
    from fastlin.cli.reports import as_json, losses_text  # --help need not wait for SciPy
    from fastlin.estimator.saving import saved_columns

    model, saved = load_model(args, verbose=sys.stderr.isatty()), saved_columns(args.model_file)
    target = args.target or saved.get("target") or model._solution().design.targets
    if not target:
        raise ValueError(
            f"{args.model_file} does not name its target, as it was not saved by `fastlin fit`. "
            "Give the column of true values with --target."
        )
    target = target if isinstance(target, str) else one_or_list(target)
    inherited = None if args.unweighted or args.weights else saved.get("weights")
    weights = args.weights or inherited
    inherit_marks(args)
    source = open_source(args, target=target, features=args.features, weights=weights)
    if inherited:
        _require_weights(source, inherited)
    pictures.require_drawable(args.plot, [args.model_file, *args.files])
    losses = {"target": target, "weights": weights, **fastlin.evaluate(model, source)}
    if hasattr(model, "classes_"):
        losses["classes"] = model.classes_.tolist()
    print(as_json(losses) if args.json else losses_text(losses), flush=True)
    if args.plot is not None:
        pictures.draw(args.plot, model, source)


def _require_weights(source: Any, name: str) -> None:
    header = source.header(Request())
    if header.named and not header.has(name):
        raise ValueError(
            f"The model was fitted with the weights {name!r}, which {header.origin} lacks. "
            "Give --weights another column, or use --unweighted."
        )
