"""The models that the command line offers, and a flag for each of their parameters."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import fastlin

# The name after --model: the class, and the parameters that it takes.
MODELS = {
    "linear": ("LinearRegression", ("fit_intercept", "solver", "n_jobs")),
    "ridge": ("Ridge", ("alpha", "fit_intercept", "solver", "n_jobs")),
}

# No flag has a default of its own, so the classes' defaults hold.
PARAMETERS: dict[str, dict[str, Any]] = {
    "alpha": {"type": float, "help": "ridge: the strength of the penalty (default: 1)"},
    "fit_intercept": {
        "action": argparse.BooleanOptionalAction,
        "help": "whether the model has an intercept (default: it has)",
    },
    "solver": {"choices": ["auto", "cholesky", "qr"], "help": "default: auto"},
    "n_jobs": {"type": int, "metavar": "N", "help": "threads for the arithmetic (default: all)"},
}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", choices=MODELS, default="linear", help="default: linear")
    for name, settings in PARAMETERS.items():
        group.add_argument(_flag(name), **settings)


def make_model(args: argparse.Namespace) -> Any:
    class_name, accepted = MODELS[args.model]
    given = {name: value for name in PARAMETERS if (value := getattr(args, name)) is not None}
    for name in given:
        if name not in accepted:
            owners = " or ".join(model for model, (_, names) in MODELS.items() if name in names)
            raise ValueError(
                f"{_flag(name)} does not apply to --model {args.model}. "
                f"Leave it out, or use --model {owners}."
            )
    return getattr(fastlin, class_name)(**given, verbose=sys.stderr.isatty())


def _flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")
