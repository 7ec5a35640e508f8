"""The table of a fit's coefficients and their uncertainty, as text and as HTML."""

from __future__ import annotations

import functools
import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from fastlin.system.blas import serial_blas


@dataclass(repr=False)
class Summary:
    """Arrays follow `terms`. With more than two classes they have a row for each of `classes`,
    against `reference`, and `cov` follows those rows in turn. What is not defined is NaN.
    """

    title: str
    terms: list[str]
    coef: np.ndarray
    se: np.ndarray
    _root: np.ndarray  # of `cov`, which costs the cube of the terms and is seldom read
    cov_type: str
    df: float  # of the t distribution; infinite for z
    level: float
    weights: str | None  # "precision" or "frequency"; None for a fit without weights
    n_obs: float
    n_dropped: int
    rank: int  # the parameters that the data determine, intercepts included
    df_resid: float
    condition_number: float  # of the centred, scaled terms
    loglik: float
    aic: float
    bic: float
    notes: list[str] = field(default_factory=list)
    n_clusters: int | None = None
    # Regression
    sigma: float = math.nan
    sigma2: float = math.nan  # unbiased
    sigma2_ml: float = math.nan
    r2: float = math.nan
    r2_adjusted: float = math.nan
    f_statistic: float = math.nan
    f_p_value: float = math.nan
    # Logistic regression
    deviance: float = math.nan
    null_deviance: float = math.nan
    classes: list[Any] = field(default_factory=list)
    reference: Any = None

    @functools.cached_property
    def cov(self) -> np.ndarray:
        flat = self._root.reshape(len(self._root), self.se.size)
        with serial_blas(len(flat)), np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return flat.T @ flat

    @property
    def statistic(self) -> np.ndarray:
        return self.coef / self._noise()

    @property
    def p_value(self) -> np.ndarray:
        tail = -np.abs(self.statistic)
        return 2 * (special.ndtr(tail) if self.df == math.inf else special.stdtr(self.df, tail))

    @property
    def conf_int(self) -> np.ndarray:
        """The lower and upper ends, along the last axis."""
        reach = critical_value(self.level, self.df) * self._noise()
        return np.stack([self.coef - reach, self.coef + reach], axis=-1)

    def _noise(self) -> np.ndarray:
        """A perfect fit has errors of 0, beside which mere rounding would look significant."""
        return np.where(self.se > 0, self.se, np.nan)

    def _tables(self) -> list[list[list[str]]]:
        """For each class, the headings and then a row for each term."""
        letter, tail = "z" if self.df == math.inf else "t", (1 - self.level) / 2
        headings = ["coef", "std err", letter, f"P>|{letter}|", f"[{tail:.4g}", f"{1 - tail:.4g}]"]
        low, high = np.moveaxis(self.conf_int, -1, 0)
        columns = self.coef, self.se, self.statistic, self.p_value, low, high
        formats = ".10g", ".6g", ".4g", ".3g", ".6g", ".6g"
        corners = [f"{label} vs {self.reference}" for label in self.classes] or ["term"]
        tables = np.stack([np.atleast_2d(column) for column in columns], axis=-1)
        return [
            [[corner, *headings]]
            + [
                [term, *map(_number, row, formats)]
                for term, row in zip(self.terms, table, strict=True)
            ]
            for corner, table in zip(corners, tables, strict=True)
        ]

    def _facts(self) -> list[list[str]]:
        errors = self.cov_type + (f", {self.n_clusters:,} clusters" if self.n_clusters else "")
        facts = [
            ["Rows", f"{self.n_obs:,.12g} used, {self.n_dropped:,} dropped"],
            ["Standard errors", errors],
        ]
        if self.weights:
            meaning = {"precision": "precisions", "frequency": "frequencies"}[self.weights]
            facts.append(["Weights", f"count as {meaning}"])
        numbers = {
            "Rank": self.rank,
            "Residual df": self.df_resid,
            "Condition number": self.condition_number,
            "Residual deviation": self.sigma,
            "Variance, unbiased": self.sigma2,
            "Variance, max. likelihood": self.sigma2_ml,
            "R-squared": self.r2,
            "Adjusted R-squared": self.r2_adjusted,
            "F": self.f_statistic,
            "P>F": self.f_p_value,
            "Deviance": self.deviance,
            "Null deviance": self.null_deviance,
            "Log-likelihood": self.loglik,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        return facts + [
            [name, f"{value:.9g}"] for name, value in numbers.items() if not math.isnan(value)
        ]

    def __repr__(self) -> str:
        facts = self._facts()
        width = max(len(name) for name, _ in facts) + 2
        lines = "\n".join(f"{name}:".ljust(width) + value for name, value in facts)
        return "\n\n".join([self.title, *map(aligned, self._tables()), lines, *self.notes])

    def _repr_html_(self) -> str:
        def table(rows: list[list[str]], headed: bool) -> str:
            cells = [
                "".join(
                    f"<{tag}>{html.escape(cell)}</{tag}>"
                    for j, cell in enumerate(row)
                    for tag in ["th" if (headed and i == 0) or j == 0 else "td"]
                )
                for i, row in enumerate(rows)
            ]
            return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"

        tables = [table(rows, True) for rows in self._tables()] + [table(self._facts(), False)]
        notes = [f"<p>{html.escape(note)}</p>" for note in self.notes]
        # These classes stop a notebook from reading $...$ in a name as mathematics.
        parts = "".join([f"<p><b>{html.escape(self.title)}</b></p>", *tables, *notes])
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


def critical_value(level: float, df: float) -> float:
    tail = (1 - level) / 2
    return float(-(special.ndtri(tail) if df == math.inf else special.stdtrit(df, tail)))


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A text table whose first column is flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _number(value: float, spec: str) -> str:
    return "" if math.isnan(value) else format(value, spec)
