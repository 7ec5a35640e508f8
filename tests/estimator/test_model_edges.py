"""Parameters that change between calls, first chunks that lack something, and extreme scales."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlin
from fastlin import (
    Categorical,
    Gaussian,
    LinearDiscriminantAnalysis,
    LinearRegression,
    LogisticRegression,
    Perceptron,
    Polynomial,
    QuadraticDiscriminantAnalysis,
    Ridge,
    Spline,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
c = (X[:, 0] + rng.logistic(size=200) > 0).astype(int)
WIDE, y = rng.normal(size=(20, 140)), rng.normal(size=20)
INCREMENTAL = [Ridge, LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis, Perceptron]


@pytest.mark.parametrize("Model", INCREMENTAL)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, {0: Polynomial(2)}),
        ({0: Polynomial(2)}, None),
        ({0: Polynomial(2)}, {1: Polynomial(2)}),
        ({0: Spline(4)}, {0: Spline(5)}),
        ({0: np.sin}, {0: np.cos}),
    ],
)
def test_partial_fit_refuses_a_changed_basis(Model, first, second):
    model = Model(basis=first).fit(X, c).set_params(basis=second)
    with pytest.raises(ValueError, match="basis is not the one"):
        model.partial_fit(X, c)
    assert model.set_params(basis=first).partial_fit(X, c).n_obs_ == 400


def test_a_basis_is_the_same_once_learned_or_saved(tmp_path):
    Ridge(basis={0: Spline(4), (1, 2): Gaussian(3), -1: np.sin}).fit(X, c).save(tmp_path / "m")
    model = fastlin.load(tmp_path / "m").partial_fit(X, c)
    assert model.set_params(basis=model.basis_).partial_fit(X, c).n_obs_ == 600


def test_terms_have_distinct_names():
    basis = {0: Polynomial(2), (0, 1): Polynomial(2), 2: lambda x: x**3, (2,): lambda x: x**5}
    assert Ridge(basis=basis).fit(X, c).terms_ == [
        *("x0", "x0^2", "x0#2", "x1", "x0^2#2", "x0*x1", "x1^2", "f(x2)", "f(x2)#2")
    ]


@pytest.mark.parametrize("Model", INCREMENTAL)
def test_rows_dropped_before_the_first_usable_one_are_counted(Model):
    frame = pd.DataFrame(X, columns=list("abd")).assign(c=c)
    gaps = fastlin.scan(frame[:7].assign(a=np.nan), target="c", missing="drop")
    whole = fastlin.scan(frame, target="c")
    assert Model().partial_fit(gaps).partial_fit(whole).partial_fit(gaps).n_dropped_ == 14
    assert Model().partial_fit(gaps).fit(whole).n_dropped_ == 0
    if Model is not Perceptron:
        early, fitted = Model().partial_fit(gaps), Model().fit(whole)
        assert early.merge(fitted).n_dropped_ == fitted.merge(early).n_dropped_ == 7


def test_a_perceptrons_reference_level_may_come_late():
    frame = pd.DataFrame({"x": X[:, 0], "town": list("ab") * 50 + list("abcd") * 25})
    whole, pieces = (Perceptron(basis={"town": Categorical("d")}) for _ in range(2))
    whole.partial_fit(frame, c)
    pieces.partial_fit(frame[:100], c[:100]).partial_fit(frame[100:], c[100:])
    assert pieces.terms_ == whole.terms_
    assert_allclose(pieces.coef_, whole.coef_, rtol=1e-12)


@pytest.mark.parametrize("units", [(1e200, 1, 1e-200), (1, 1e-130, 1e-200)])
def test_shrinkage_with_columns_of_any_size(units):
    model = LinearDiscriminantAnalysis(shrinkage=0.1).fit(X * units, c)
    # The first column's variance dwarfs the others', so the covariance is all but diagonal.
    means = np.array([X[c == k].mean(axis=0) for k in (0, 1)])
    within, gap = np.cov((X - means[c]).T, bias=True), means[1] - means[0]
    first = gap[0] / (within[0, 0] * (0.9 + 0.1 / 3))
    others = (gap[1:] - 0.9 * within[0, 1:] * first) / (0.1 / 3 * within[0, 0])
    expected = np.append(first, others) * units / units[0] / units[0]
    assert_allclose(model.coef_[0], expected, rtol=1e-10)


@pytest.mark.parametrize("weight", [1e307, 1e-320])
def test_logistic_weights_out_of_range_are_named(weight):
    with pytest.raises(ValueError, match="sum of sample_weight"):
        LogisticRegression().fit(X, c, np.full(200, weight))


@pytest.mark.filterwarnings("ignore::fastlin.RankWarning")
@pytest.mark.parametrize("Model", [LinearRegression, Ridge])
@pytest.mark.parametrize(
    ("size", "target", "weight"), [(1, 1, 1e307), (1e10, 1, 1e300), (1e20, 1e-280, 1)]
)
def test_wide_data_at_extreme_scales(Model, size, target, weight):
    data = WIDE * size, y * target, np.full(20, weight)
    model = Model().fit(*data)
    assert_allclose(model.coef_, Model().partial_fit(*data).coef_, rtol=1e-9)
    assert_allclose(model.predict(data[0]), data[1], rtol=1e-9)


def test_a_wide_fit_keeps_its_own_rows(tmp_path):
    rows, target = WIDE.astype(np.float32), y.copy()
    model, twice = Ridge().fit(rows, target), Ridge(0.5).fit(rows, target)
    rows[:], target[:] = 0, 0
    copy = pickle.loads(pickle.dumps(model))
    model.save(tmp_path / "m")
    assert_allclose(copy.merge(fastlin.load(tmp_path / "m")).coef_, twice.coef_, rtol=1e-9)
