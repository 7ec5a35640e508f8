"""What `fit` and `evaluate` print: tables for people, and JSON for programs."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastlin.inference.summary import Summary, aligned

# The JSON object holds these attributes of the model, where it has them, and of its summary.
_FITTED = "classes n_obs n_dropped priors means converged n_iter mistakes"
_COMMON = "cov_type level n_clusters reference"
_PER_TARGET = "se statistic p_value conf_int rank df_resid condition_number loglik aic bic notes"
_REGRESSION = "sigma sigma2 sigma2_ml r2 r2_adjusted f_statistic f_p_value"
_LOGISTIC = "deviance null_deviance"


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(_plain(result), default=str)


def _plain(value: Any) -> Any:
    """Lists for arrays. JSON has no infinity or NaN, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fit_record(model: Any, summaries: Sequence[Summary]) -> dict[str, Any]:
    fitted = {name: getattr(model, name + "_", None) for name in _FITTED.split()}
    record = _coefficients(model) | fitted
    if summaries:
        first = summaries[0]
        record |= {name: getattr(first, name) for name in _COMMON.split()}
        record["weights_are"] = first.weights
        for name in f"{_PER_TARGET} {_LOGISTIC if first.classes else _REGRESSION}".split():
            values = [getattr(summary, name) for summary in summaries]
            record[name] = values if len(values) > 1 else values[0]
        if len(first.classes) > 1:  # the errors are those of these, not of coef
            record["contrasts"] = first.coef
    return {name: value for name, value in record.items() if value is not None}


def _coefficients(model: Any) -> dict[str, Any]:
    terms = list(map(str, model.terms_))
    if not hasattr(model, "coef_"):  # a quadratic rule has none, so its class means stand in
        return {"terms": terms, "coef": model.means_, "covariance": model.covariance_}
    coef = np.atleast_2d(model.coef_)
    if getattr(model, "fit_intercept", True):
        terms, coef = ["intercept", *terms], np.insert(coef, 0, model.intercept_, axis=1)
    return {"terms": terms, "coef": coef[0] if len(coef) == 1 else coef}


def fit_text(model: Any, summaries: Sequence[Summary], targets: Sequence[str]) -> str:
    if summaries:
        return "\n\n".join(
            f"Target: {target}\n{summary!r}"
            for target, summary in zip(targets, summaries, strict=True)
        )
    record, parts = fit_record(model, ()), []
    classes = model.classes_.tolist() if hasattr(model, "classes_") else list(targets)
    if "priors" in record:
        parts.append(_table("class", classes, ["prior"], [model.priors_]))
        parts.append(_table("mean of", classes, model.terms_, model.means_.T))
    if hasattr(model, "coef_"):
        coef = np.atleast_2d(record["coef"])
        # With two classes, the one row of coefficients speaks for the second.
        parts.append(_table("term", classes[-len(coef) :], record["terms"], coef.T))
    if "mistakes" in record:
        mistakes = np.reshape(model.mistakes_, (-1, 1))
        parts.append(_table("epoch", ["mistakes"], range(1, len(mistakes) + 1), mistakes))
    return "\n\n".join([*parts, _counts(record)])


def losses_text(losses: dict[str, Any]) -> str:
    names = [name for name, value in losses.items() if isinstance(value, float)]
    parts = [_table("loss", ["value"], names, [[losses[name]] for name in names])]
    if classes := losses.get("classes"):
        parts.append(_table("true \\ predicted", classes, classes, losses["confusion_matrix"]))
    return "\n\n".join([*parts, _counts(losses)])


def _table(corner: str, headings: Iterable[Any], names: Iterable[Any], rows: Any) -> str:
    body = [
        [str(name), *(f"{value:.10g}" for value in row)]
        for name, row in zip(names, rows, strict=True)
    ]
    return aligned([[corner, *map(str, headings)], *body])


def _counts(record: dict[str, Any]) -> str:
    return f"Rows: {record['n_obs']:,} used, {record['n_dropped']:,} dropped"
