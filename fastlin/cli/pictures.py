"""`--plot`: the pictures that suit a model, side by side in one file."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastlin.cli.reading import require_new
from fastlin.storage.atomic import replacing

_FORMATS = (".png", ".svg", ".pdf")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--plot", metavar="FILE", help="draw the model in " + ", ".join(_FORMATS))


def require_drawable(path: str | None, inputs: Sequence[str]) -> None:
    """Refuse, before any work, a picture that could not be written."""
    if path is None:
        return
    require_new("--plot", path, inputs)
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"Cannot draw in {path}. End --plot in one of {', '.join(_FORMATS)}.")
    if find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib. Run pip install matplotlib.")


def draw(path: str, model: Any, source: Any, summaries: Sequence[Any] = ()) -> None:
    from matplotlib.figure import Figure  # needs no backend or display, unlike pyplot

    rows = _panels(model, source, summaries)
    height = min(max(4.5, 1.6 + 0.23 * len(model.terms_)), 15)  # room for each term's name
    figure = Figure((6.5 * len(rows[0]), height * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for panels, axes in zip(rows, grid, strict=True):
        for panel, ax in zip(panels, axes, strict=True):
            panel(ax=ax)
    if not hasattr(model, "classes_"):
        for target, axes in zip(source.roles.targets, grid, strict=True):
            axes[-1].set_ylabel(f"residual of {target}", parse_math=False)
            if model.n_features_in_ == 1:
                axes[0].set_ylabel(target, parse_math=False)
    with replacing(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=120)


def _panels(model: Any, source: Any, summaries: Sequence[Any]) -> list[list[Callable[..., Any]]]:
    """A row of pictures for each target."""
    from fastlin import plot

    design = model._solution().design
    if not hasattr(model, "classes_"):
        return [
            [
                partial(plot.fit_curve, model, source, target=k, level=summary.level)
                if design.n_columns == 1
                else partial(plot.coefficients, summary),
                partial(plot.residuals, model, source, target=k),
            ]
            for k in range(len(source.roles.targets))
            for summary in [summaries[k] if summaries else model.summary(target=k)]
        ]
    panels: list[Callable[..., Any]] = []
    if hasattr(model, "coef_"):
        panels.append(partial(plot.coefficients, summaries[0] if summaries else model))
    # With more columns the regions are only a slice, which the rows need not follow.
    if design.n_columns - len(design.categoricals) >= 2 and (design.n_columns == 2 or not panels):
        panels.append(partial(plot.decision_regions, model, source))
    if not panels:
        raise ValueError(
            "QDA is drawn as its regions over two numeric features, and this model has fewer. "
            "Leave --plot out, or use --model lda."
        )
    return [panels]
