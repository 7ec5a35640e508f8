"""Axes, legends and points, with the user's names kept as plain text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

_MOST_ENTRIES = 20  # a longer legend would crowd out the picture


def labelled_axes(ax: Axes | None, x: str, y: str, height: float = 4.5) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # a caller with its own Axes needs no backend

        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, entries: Sequence[tuple[Any, Any]]) -> None:
    """Above the Axes, where it hides no data. Entries are (artist, label)."""
    if len(entries) > _MOST_ENTRIES:
        return
    legend = ax.legend(
        [artist for artist, _ in entries],
        ["label"] * len(entries),  # matplotlib would skip one with a leading underscore
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=min(len(entries), 4),
        frameon=False,
        fontsize="small",
    )
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(label), parse_math=False)


def name_ticks(axis: Any, names: Sequence[Any]) -> None:
    axis.set_ticks(range(len(names)), [str(name) for name in names], parse_math=False)


def dot_size(count: int) -> float:
    return float(np.clip(4000 / max(count, 1), 6, 28))


def add_rows(ax: Axes, x: np.ndarray, y: np.ndarray, n_rows: int) -> tuple[Any, str]:
    """Draw sampled rows, and return their legend entry."""
    alpha = 0.8 if len(x) < 200 else 0.35
    dots = ax.scatter(x, y, dot_size(len(x)), "0.3", alpha=alpha, linewidths=0, gid="rows")
    return dots, f"{len(x):,} of {n_rows:,} rows" if len(x) < n_rows else f"{n_rows:,} rows"
