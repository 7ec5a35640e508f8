"""Polynomials of a column far from 0 give the fit of the centred column, shown as plain powers."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastlin
from fastlin import LinearRegression, LogisticRegression, Polynomial, Ridge

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
Z = np.sort(rng.integers(-(2**15), 2**15, 400)) / 2**15
ARM, NOISE = rng.choice(["a", "b"], 400), rng.normal(size=400)
Y = Z**4 - Z + (ARM == "b") + NOISE / 10
LABELS = np.digitize(Y + NOISE[::-1], [0.3, 1.2])
PLACES = {"timestamps": (1.7e9, 2**15), "years": (2000.0, 16), "negative": (-1.0, 2**-20)}


def frames(place):
    start, width = PLACES[place]
    return pd.DataFrame({"arm": ARM, "t": start + Z * width}), pd.DataFrame({"arm": ARM, "t": Z})


def exact_fit(t, y, degree, alpha=0):
    """Plain coefficients and the diagonal of the inverse cross-products, in rational numbers."""
    rows = np.array([[Fraction(own) ** k for k in range(degree + 1)] for own in t])
    n = degree + 1
    gram = rows.T @ rows + np.diag([0] + [Fraction(alpha)] * degree)
    table = np.column_stack(
        [gram, rows.T @ [*map(Fraction, y)], np.eye(n, dtype=int).astype(object)]
    )
    for i in range(n):
        table[i] /= table[i, i]
        for k in set(range(n)) - {i}:
            table[k] -= table[k, i] * table[i]
    return table[:, n].astype(float), table[:, n + 1 :].diagonal().astype(float)


@pytest.mark.parametrize("size", [1, 90])
@pytest.mark.parametrize("place", PLACES)
def test_coefficients_and_errors_are_those_of_exact_plain_powers(fit, place, size):
    t = frames(place)[0]["t"].to_numpy()
    model = fit(LinearRegression(basis={0: Polynomial(5)}), t[:, None], Y, size=size)
    coef, variances = exact_fit(t, Y, 5)
    summary = model.summary()
    assert_allclose([model.intercept_, *model.coef_], coef, rtol=1e-10)
    assert_allclose(summary.coef, coef, rtol=1e-10)
    assert_allclose(summary.se, summary.sigma * np.sqrt(variances), rtol=1e-9)


@pytest.mark.parametrize("place", PLACES)
def test_every_result_is_that_of_the_centred_column(fit, place, tmp_path):
    far, near = frames(place)
    model = LinearRegression(basis={"t": Polynomial(6)})
    expected, validated = clone(model).fit(near, Y), fastlin.cross_validate(model, near, Y, cv=3)
    fit(model, far, Y).save(tmp_path / "model")
    model = fastlin.load(tmp_path / "model")
    assert_allclose(model.predict_interval(far), expected.predict_interval(near), atol=1e-11)
    own, other = model.summary(far, Y, cov="HC3"), expected.summary(near, Y, cov="HC3")
    assert_allclose(own.statistic[[1, -1]], other.statistic[[1, -1]], rtol=1e-9)
    assert_allclose(fastlin.cross_validate(model, far, Y, cv=3)["r2"], validated["r2"], rtol=1e-8)
    assert model.basis_["t"] == Polynomial(6)


@pytest.mark.parametrize(
    "kind", [fastlin.LinearDiscriminantAnalysis, fastlin.QuadraticDiscriminantAnalysis]
)
def test_discriminants(fit, kind):
    (far, near), model = frames("timestamps"), kind(basis={"t": Polynomial(4)})
    expected, model = clone(model).fit(near, LABELS), fit(model, far, LABELS)
    assert_allclose(model.predict_proba(far), expected.predict_proba(near), atol=1e-9)
    powers = far["t"].to_numpy()[:, None] ** np.arange(1, 5)
    assert_allclose(model.means_[1, 1:], powers[LABELS == 1].mean(axis=0), rtol=1e-13)
    if hasattr(model, "transform"):
        assert_allclose(model.transform(far), expected.transform(near), atol=1e-8)
    else:
        assert_allclose(model.covariance_[1, 1:, 1:], np.cov(powers[LABELS == 1].T, ddof=0), 1e-8)


@pytest.mark.parametrize(
    "model", [fastlin.LinearDiscriminantAnalysis(), LogisticRegression(C=np.inf)]
)
def test_classifiers_show_plain_powers(model):
    t = frames("years")[0][["t"]].to_numpy()
    by_hand = clone(model).fit(np.c_[t, t * t], LABELS)
    model = clone(model).set_params(basis={0: Polynomial(2)}).fit(t, LABELS)
    for name in {"coef_", "intercept_", "scalings_", "xbar_", "covariance_"} & set(dir(model)):
        assert_allclose(getattr(model, name), getattr(by_hand, name), rtol=1e-6, err_msg=name)
    if hasattr(model, "summary"):
        assert_allclose(model.summary().se, by_hand.summary().se, rtol=1e-6)


def test_logistic_regression():
    far, near = frames("timestamps")
    model = LogisticRegression(C=np.inf, basis={"t": Polynomial(4)})
    expected = clone(model).fit(near, LABELS > 0).predict_interval(near)
    assert_allclose(model.fit(far, LABELS > 0).predict_interval(far), expected, atol=1e-7)


def test_products_of_a_far_and_a_near_column(fit):
    far, near = (frame.assign(x=NOISE) for frame in frames("timestamps"))
    model = LinearRegression(basis={("t", "x"): Polynomial(4)})
    expected = clone(model).fit(near, Y).predict(near)
    assert_allclose(fit(model, far, Y).predict(far), expected, atol=1e-10)


def test_a_penalty_falls_on_plain_powers_though_it_comes_late():
    t = frames("years")[0][["t"]].to_numpy()
    late = Ridge(0.0, basis={0: Polynomial(3)}).fit(t[:200], Y[:200])
    late.set_params(alpha=2.0).partial_fit(t[200:], Y[200:])
    for model in late, clone(late).fit(t, Y):
        assert_allclose(model.coef_, exact_fit(t[:, 0], Y, 3, alpha=2)[0][1:], rtol=1e-9)


def test_assigned_coefficients_are_of_plain_powers():
    t = frames("years")[0][["t"]].to_numpy()
    model = LinearRegression(basis={0: Polynomial(2)}).fit(t, Y)
    model.coef_, model.intercept_ = [2.0, 1.0], 5.0
    assert_allclose(model.predict([[3.0], [2000.0]]), [20, 4_004_005])


def test_rows_without_weight_do_not_choose_the_origin():
    far, near = frames("timestamps")
    far.loc[:299, "t"], weights = 5.0, np.arange(400) >= 300
    model = LinearRegression(basis={"t": Polynomial(4)})
    expected = clone(model).fit(near, Y, weights).predict(near[300:])
    assert_allclose(model.fit(far, Y, weights).predict(far[300:]), expected, atol=1e-9)


def test_dask_finds_an_origin():
    far, near = frames("timestamps")
    lazy = pytest.importorskip("dask.dataframe").from_pandas(far.assign(y=Y), 3)
    model = LinearRegression(basis={"t": Polynomial(4)})
    expected = clone(model).fit(near, Y).predict(near)
    assert_allclose(model.fit(fastlin.scan(lazy, "y")).predict(far), expected, atol=1e-10)


@pytest.mark.parametrize("size", [1, 90])
def test_indicators_stand_in_for_the_intercept(fit, size):
    far, near = frames("years")
    model = LinearRegression(fit_intercept=False, basis={"t": Polynomial(5)})
    expected = clone(model).fit(near, Y).predict(near)
    model = fit(model, far, Y, size=size)
    assert_allclose(model.predict(far), expected, atol=1e-10)
    usual = clone(model).set_params(fit_intercept=True).fit(far, Y).summary()
    summary = model.summary()
    assert model.intercept_ == 0
    assert_allclose(model.coef_, [usual.coef[0], usual.coef[:2].sum(), *usual.coef[2:]], rtol=1e-9)
    assert_allclose(summary.coef, model.coef_, rtol=1e-12)
    assert_allclose(np.delete(summary.se, 1), np.delete(usual.se, 1), rtol=1e-8)


def test_indicators_stand_in_for_a_logistic_intercept():
    far, near = frames("years")
    model = LogisticRegression(C=np.inf, fit_intercept=False, basis={"t": Polynomial(5)})
    expected = clone(model).fit(near, LABELS).predict_proba(near)
    assert_allclose(model.fit(far, LABELS).predict_proba(far), expected, atol=1e-7)
    assert not model.intercept_.any()
    model.set_params(basis={"t": Polynomial(2)}).fit(far, LABELS > 0)
    terms = np.c_[ARM == "a", ARM == "b", far["t"], far["t"] ** 2]
    assert_allclose(terms @ model.coef_[0], model.decision_function(far), atol=1e-8)


def test_setting_one_coefficient_leaves_a_far_curve_in_place():
    far = frames("timestamps")[0]
    model = LinearRegression(basis={"t": Polynomial(4)}).fit(far, Y)
    before = model.predict(far)
    model.intercept_ += 0
    assert_allclose(model.predict(far), before, atol=1e-12)
    model.summary()
    model.coef_ = model.coef_ + np.array([2, 0, 0, 0, 0])
    assert_allclose(model.predict(far), before + 2 * (ARM == "b"), atol=1e-12)
    with pytest.raises(ValueError, match="was set after the fit"):
        model.summary()
