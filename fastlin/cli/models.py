"""The models that the command line offers, and a flag for each of their parameters."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import fastlin
from fastlin import registry
from fastlin.cli.reading import add_column_list, column_list

SHARED = ("unseen", "n_jobs")  # every model takes these, also for prediction

# By the name after --model: the class, and its other parameters.
MODELS = {own.command: (name, own.flags) for name, own in registry.MODELS.items() if own.command}


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _class_weights(text: str) -> dict[Any, float]:
    """LABEL=W,LABEL=W. The labels are numbers, or Booleans, if all of them read as such."""
    pairs = [pair.rsplit("=", 1) for pair in column_list(text)]
    weights = {label.strip(): float(weight) for label, weight in pairs}
    for read in (int, float, lambda label: {"true": True, "false": False}[label.lower()]):
        with suppress(ValueError, KeyError):
            return {read(label): weight for label, weight in weights.items()}
    return weights


def _option(read: Callable[[str], Any], form: str, **words: Any) -> dict[str, Any]:
    """The settings of a flag whose value is one of the words, or else is written as `form`."""
    forms = "|".join([form, *words])

    def parse(text: str) -> Any:
        try:
            return words[text] if text in words else read(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {forms}, not {text!r}") from None

    return {"type": parse, "metavar": forms}


_NOT_GIVEN = object()  # None is a value: --tol none
_SWITCH = {"action": argparse.BooleanOptionalAction}
_COUNT = {"type": int, "metavar": "N"}

# No flag has a default of its own, so the classes' defaults hold.
PARAMETERS: dict[str, tuple[dict[str, Any], str]] = {
    "fit_intercept": (_SWITCH, "whether the model has an intercept (default: it has)"),
    "solver": ({"choices": ["auto", "cholesky", "qr"]}, "the method (default: auto)"),
    "alpha": ({"type": float}, "the strength of the penalty (default: 1)"),
    "priors": (_option(_numbers, "P,P"), "one for each class, in sorted order (default: shares)"),
    "shrinkage": (_option(float, "NUMBER", auto="auto"), "from 0 to 1 (default: none)"),
    "n_components": (_COUNT, "how many discriminant coordinates (default: all)"),
    "reg_param": ({"type": float, "metavar": "R"}, "from 0 (the default) to 1"),
    "C": ({"type": float}, "the inverse strength of the penalty, or inf for none (default: 1)"),
    "class_weight": (
        _option(_class_weights, "LABEL=W,LABEL=W", balanced="balanced"),
        "a factor on each class's rows (default: 1)",
    ),
    "tol": (_option(float, "NUMBER", none=None), "when to stop"),
    "max_iter": (_COUNT, "the most steps or epochs"),
    "eta0": ({"type": float}, "the size of an update (default: 1)"),
    "shuffle": (_SWITCH, "whether each epoch shuffles the rows (default: it does)"),
    "random_state": ({"type": int, "metavar": "SEED"}, "the seed of the shuffles (default: 0)"),
    "average": (_SWITCH, "whether to average the weights over all rows seen (default: no)"),
    "n_shards": (_COUNT, "parts of the rows to train on at once (default: 1)"),
    "unseen": (
        {"choices": ["raise", "reference", "missing"]},
        "what a new level gives at prediction (default: an error, or what the fit was given)",
    ),
    "n_jobs": (_COUNT, "threads for the arithmetic (default: all)"),
}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", choices=MODELS, default="linear", help="default: linear")
    add_parameter_flags(group, PARAMETERS)


def add_saved_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL", help="a file from `fastlin fit --save`")
    add_column_list(parser, "--features", "the model's columns in order, if they have no names")
    add_parameter_flags(parser, SHARED)


def add_parameter_flags(group: argparse._ActionsContainer, names: Iterable[str]) -> None:
    for name in names:
        (settings, meaning), owners = PARAMETERS[name], _owners(name)
        scope = "" if len(owners) == len(MODELS) else ", ".join(owners) + ": "
        group.add_argument(_flag(name), **settings, default=_NOT_GIVEN, help=scope + meaning)


def given_parameters(args: argparse.Namespace) -> dict[str, Any]:
    values = vars(args).items()
    return {name: value for name, value in values if name in PARAMETERS and value is not _NOT_GIVEN}


def make_model(args: argparse.Namespace) -> Any:
    given = given_parameters(args)
    for name in given:
        require_owner(name, args.model, _owners(name))
    return getattr(fastlin, MODELS[args.model][0])(**given, verbose=sys.stderr.isatty())


def load_model(args: argparse.Namespace, verbose: bool) -> Any:
    parameters = {"n_jobs": None, "verbose": verbose, **given_parameters(args)}
    return fastlin.load(args.model_file).set_params(**parameters)


def require_owner(parameter: str, model: str, owners: Sequence[str]) -> None:
    if model not in owners:
        raise ValueError(
            f"{_flag(parameter)} does not apply to --model {model}. "
            f"Leave it out, or use --model {' or '.join(owners)}."
        )


def _owners(parameter: str) -> list[str]:
    return [model for model, (_, names) in MODELS.items() if parameter in [*names.split(), *SHARED]]


def _flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")
