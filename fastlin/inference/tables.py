"""What every model's table of coefficients has in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.design.categories import listing
from fastlin.design.design import Design
from fastlin.design.origins import PlainPowers
from fastlin.inference.covariance import Covariance, lengths
from fastlin.inference.fitted_rows import FittedRows
from fastlin.inference.sandwich import Sandwich
from fastlin.inference.summary import Summary
from fastlin.linalg.double_double import DoubleDouble

PENALISED = (
    "A penalty biases the coefficients toward 0, so they have no standard errors or p-values. "
    "For those, fit {}."
)
SATURATED = (
    "No rows are left over to estimate the noise, so there are no standard errors or p-values."
)
UNDETERMINED = (
    "The data do not determine {}, which are constant or collinear, or tiny enough to be rounding "
    "noise, so they have no standard errors or p-values."
)
ROUNDING = (
    "The robust errors of {} would be rounding noise, so they are left out: the residuals that "
    "bear on them are 0, or sum to 0 in every cluster, as when each cluster has its own indicator."
)


@dataclass(frozen=True)
class SummaryRequest:
    """What the user asked of a summary, and what the estimator knows of the data."""

    cov_type: str
    robust: Callable[[Covariance, FittedRows], Sandwich] | None  # makes the sweep for a sandwich
    frequencies: bool
    level: float
    n_dropped: int
    target_epsilon: float  # of the type that y was stored in


@dataclass(frozen=True)
class Coefficients:
    """These start with an intercept, whether or not the model has one."""

    values: np.ndarray | DoubleDouble  # (scores, 1 + terms)
    root: np.ndarray  # of their covariance, as in `Covariance`; the summary takes it over
    # Masks of the values that have no errors, by a note with a place for their names.
    gaps: dict[str, np.ndarray]
    fit_intercept: bool
    n_clusters: int | None
    classes: Sequence[Any] = ()  # one for each score, if there are several

    def of_plain_powers(self, plain: PlainPowers) -> Coefficients:
        root = plain.coefficients(self.root.reshape(-1, self.root.shape[-1]))
        return replace(
            self,
            values=plain.coefficients(self.values),
            root=root.reshape(self.root.shape),
            gaps={note: plain.affected(mask) for note, mask in self.gaps.items()},
        )


@dataclass(frozen=True)
class Likelihood:
    log: float
    n: float
    weighted: bool
    rank: int
    n_parameters: float  # with a penalty, fewer than the rank


def term_mask(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[:, positions] = True
    return mask


def common_summary(
    title: str,
    design: Design,
    coefficients: Coefficients,
    likelihood: Likelihood,
    request: SummaryRequest,
) -> Summary:
    """What linear and logistic summaries have in common."""
    if design.has_origins:
        coefficients = coefficients.of_plain_powers(PlainPowers(design))
    coef, terms, notes = (
        DoubleDouble.of(coefficients.values).rounded,
        ["intercept", *design.terms],
        [],
    )
    # A row of zeros gives the NaNs a place if the rank is 0.
    has_rows = len(coefficients.root) > 0
    root = coefficients.root if has_rows else np.zeros((1, *coef.shape))
    mentioned = np.zeros(coef.shape, bool)
    for note, missing in coefficients.gaps.items():
        if not missing.any():
            continue
        root[:, missing] = np.nan
        # An error that is missing for another reason also looks like rounding noise.
        own = missing & ~mentioned if note == ROUNDING else missing.copy()
        own[:, 0] &= coefficients.fit_intercept
        if own.any():
            notes.append(note.format(listing(_names(own, terms, coefficients.classes), 20)))
        mentioned |= missing
    shown = slice(0 if coefficients.fit_intercept else 1, None)
    single = 0 if len(coef) == 1 else slice(None)
    weights = "frequency" if request.frequencies else "precision"
    errors = lengths(root)[single, shown]
    return Summary(
        title=title,
        terms=terms[shown],
        coef=coef[single, shown],
        se=errors,
        _root=root[:, :, shown],
        cov_type=request.cov_type if has_rows and not np.isnan(errors).all() else "none",
        df=math.inf,
        level=request.level,
        weights=weights if likelihood.weighted else None,
        n_obs=likelihood.n,
        n_dropped=request.n_dropped,
        rank=likelihood.rank,
        df_resid=likelihood.n - likelihood.n_parameters,
        condition_number=math.nan,
        loglik=likelihood.log,
        aic=2 * likelihood.n_parameters - 2 * likelihood.log,
        bic=likelihood.n_parameters * math.log(likelihood.n) - 2 * likelihood.log,
        notes=notes,
        n_clusters=coefficients.n_clusters,
    )


def _names(mask: np.ndarray, terms: list[str], classes: Sequence[Any]) -> list[str]:
    """Of some coefficients, with their classes where a term's are not all among them."""
    names = []
    for j in np.flatnonzero(mask.any(axis=0)):
        own = np.flatnonzero(mask[:, j]).tolist()
        names += (
            [terms[j]] if len(own) == len(mask) else [f"{terms[j]} for {classes[k]}" for k in own]
        )
    return names
