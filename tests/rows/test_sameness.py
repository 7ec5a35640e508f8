"""A source that changes between chunks or sweeps is an error, in every model."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlin
from fastlin import LinearDiscriminantAnalysis, LogisticRegression, Ridge, chunks

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
X["g"] = rng.choice(["p", "q"], 600)
y = X.a.to_numpy() + rng.normal(size=600)
Y = np.column_stack([y, -y, y * y])
labels = np.digitize(y, [-0.5, 0.5])

REGRESSIONS = {
    "knots": Ridge(basis={"a": fastlin.Spline(4)}).fit,
    "leave-one-out": fastlin.RidgeCV().fit,
    "folds": fastlin.RidgeCV(cv=3).fit,
}
CLASSIFIERS = {
    "logistic": LogisticRegression().fit,
    "weightless class": LogisticRegression(class_weight={2: 0}).fit,
    "shrinkage": LinearDiscriminantAnalysis(shrinkage="auto").fit,
    "knots": LinearDiscriminantAnalysis(basis={"a": fastlin.Spline(4)}).fit,
    "perceptron": fastlin.Perceptron().fit,
    "folds": lambda source: fastlin.cross_validate(LinearDiscriminantAnalysis(), source, cv=3),
}


def changing(first, later, **options):
    supply = itertools.chain([[first]], itertools.repeat([later]))
    return chunks(lambda: next(supply), **options)


@pytest.mark.parametrize("fit", REGRESSIONS.values(), ids=REGRESSIONS)
@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ((X, y), (X, Y), "y has 3 column.* had 1"),
        ((X, Y[:, :2]), (X, Y), "y has 3 column.* had 2"),
        ((X, Y), (X, y), "y has 1 column.* had 3"),
        ((X, y), (X, X.g), "text"),
        ((X, y), (X, y, y * y), "weights for 0 rows on one sweep and for 600"),
        ((X, y, y * y), (X, y), "weights for 600 rows"),
        ((X, y), (np.ones((600, 9)), y), "9 features"),
    ],
)
def test_a_regression_refuses_a_change_between_sweeps(fit, first, later, message):
    with pytest.raises(ValueError, match=message):
        fit(changing(first, later))


@pytest.mark.parametrize("fit", CLASSIFIERS.values(), ids=CLASSIFIERS)
@pytest.mark.parametrize(
    "later",
    [
        (X, np.array(["low", "middle", "high"])[labels]),
        (X, np.where(labels == 0, 9, labels)),
        (X, np.maximum(labels, 1)),
        (X, np.column_stack([labels, labels])),
        (X, labels, y * y),
    ],
    ids=["text", "new class", "lost class", "wider", "weights"],
)
def test_a_classifier_refuses_a_change_between_sweeps(fit, later):
    with pytest.raises(ValueError, match=r"sweep|not among the classes|1d array"):
        fit(changing((X, labels), later))


@pytest.mark.parametrize("targets", [(y, Y), (Y, y), (Y[:, :2], Y)])
def test_the_width_of_y_is_the_same_in_every_chunk_and_partition(targets):
    with pytest.raises(ValueError, match=r"y has \d column\(s\) in chunk 1"):
        Ridge().fit(chunks([(X, own) for own in targets]))
    da, dask = pytest.importorskip("dask.array"), pytest.importorskip("dask")
    lazy = [da.from_delayed(dask.delayed(own), targets[0].shape, float) for own in targets]
    with pytest.raises(ValueError, match=r"y has \d column\(s\) in partition 1"):
        Ridge().fit(da.from_array(np.vstack([Y, Y]), (600, 3)), da.concatenate(lazy))


def test_only_folds_that_were_counted_depend_on_the_order_of_rows():
    def reversed_later(X, y, **options):
        return changing((X, y), (X[::-1], y[::-1]), **options)

    expected = LogisticRegression().fit(X, labels).coef_
    assert_allclose(LogisticRegression().fit(reversed_later(X, labels)).coef_, expected, atol=1e-7)
    losses = fastlin.cross_validate(Ridge(), reversed_later(X, y, missing="drop"))
    assert_allclose(losses["r2"], fastlin.cross_validate(Ridge(), X[::-1], y[::-1])["r2"])

    with pytest.raises(ValueError, match="mix up the folds"):
        CLASSIFIERS["folds"](reversed_later(X, labels))
    with pytest.raises(ValueError, match="mix up the folds"):
        fastlin.cross_validate(
            Ridge(), reversed_later(X, np.where(y > 1, np.nan, y), missing="drop")
        )
