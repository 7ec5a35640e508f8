"""Time against rows and columns, and digits against condition."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fastlin.bench.reference import MAX_DIGITS
from fastlin.bench.report import Case, Report, show_settings

_MEASURES = {"rows": "seconds", "columns": "seconds", "condition": "digits"}
_MARKERS = "osD^v<>PX*ph"
_PANELS_ACROSS = 3


def require_plotting(path: str | os.PathLike[str] | None) -> None:
    if not find_spec("matplotlib"):
        raise ValueError("Plots need matplotlib. Install it with: pip install matplotlib")
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"Cannot draw {path}. Give a name that ends in .png, .svg or .pdf.")


def draw(report: Report, path: str | os.PathLike[str] | None) -> Any:
    require_plotting(path)
    from matplotlib.figure import Figure  # not pyplot, which wants a display and keeps state

    # Where nothing varies, each case shows what accuracy costs.
    panels = _sweeps(report.cases) or [("seconds", [case]) for case in report.cases]
    across, down = min(len(panels), _PANELS_ACROSS), -(-len(panels) // _PANELS_ACROSS)
    figure = Figure(figsize=(4.6 * across + 2.2, 4.4 * down), layout="constrained")
    for place, (varied, cases) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place)
        _panel(axes, varied, cases)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(report.machine["cpu"], fontsize="medium")
    if path is not None:
        figure.savefig(Path(path).expanduser(), dpi=120)
    return figure


def _sweeps(cases: list[Case]) -> list[tuple[str, list[Case]]]:
    """Each set of cases that differ in just one of the plotted settings."""
    groups: dict[tuple[str, str], list[Case]] = {}
    for varied in _MEASURES:
        for case in cases:
            if varied in case.problem:
                groups.setdefault((varied, repr(case.settings() | {varied: 0})), []).append(case)
    return [
        (varied, sorted(group, key=lambda case: case.problem[varied]))
        for (varied, _), group in groups.items()
        if len(group) > 1
    ]


def _panel(axes: Any, varied: str, cases: list[Case]) -> None:
    from matplotlib import color_sequences

    colors = [*color_sequences["tab10"], *color_sequences["tab20b"][::4]]
    measure = _MEASURES.get(varied, "digits")
    for index, results in enumerate(zip(*(case.results for case in cases), strict=True)):
        name = results[0].solver
        ours = name.startswith("fastlin")
        axes.plot(
            np.array([case.problem.get(varied, results[0].seconds) for case in cases], float),
            np.array([getattr(result, measure) for result in results], float),  # a failure is a gap
            label=name,
            color=colors[index % len(colors)],
            marker=_MARKERS[index % len(_MARKERS)],
            linestyle="-" if ours else "--",
            linewidth=2.2 if ours else 1,
            zorder=3 if ours else 2,
        )
    if measure == "seconds":
        limits = [case.limit()[0] for case in cases]
        axes.plot([case.problem[varied] for case in cases], limits, "k:")
        axes.set(yscale="log", ylabel="seconds (dotted: the machine's limit)")
    else:
        axes.set(ylim=(-0.5, MAX_DIGITS + 0.5), ylabel="correct digits")
    fixed = {key: value for key, value in cases[0].settings().items() if key != varied}
    axes.set_title(show_settings(fixed).replace(", float", "\nfloat"), fontsize="small")
    if not any(np.isfinite(line.get_xydata()).all(axis=1).any() for line in axes.lines):
        axes.set_xlim(1, 10)  # a logarithmic axis needs a range
        axes.text(0.5, 0.5, "nothing to show", ha="center", transform=axes.transAxes)
    axes.set(xscale="log", xlabel=varied)
    axes.grid(alpha=0.3)
