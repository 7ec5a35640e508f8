"""Far fewer rows than columns need no square matrix, and many targets no matrix of their pairs."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import peak_bytes, split

import fastlin
from fastlin import LinearRegression, Ridge
from fastlin.design import design

pytestmark = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")


def problem(p, n=20, seed=0):
    rng = np.random.default_rng(seed)
    return 3 + rng.normal(size=(n, p)), rng.normal(size=(n, 2)), rng.uniform(0.5, 3, n)


def by_svd(X, Y, weights, alphas, fit_intercept=True):
    """Coefficients and intercepts, from the shrunken singular values."""
    x_bar, y_bar = (fit_intercept * np.average(Z, axis=0, weights=weights) for Z in (X, Y))
    roots = np.sqrt(weights)[:, None]
    u, s, vt = np.linalg.svd((X - x_bar) * roots, full_matrices=False)
    u, s, vt = u[:, (kept := s > 1e-5 * s[0])], s[kept, None], vt[kept]
    coef = (u.T @ ((Y - y_bar) * roots) * s / (s**2 + np.array(alphas))).T @ vt
    return coef, y_bar - coef @ x_bar


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 1e-14, 30.0, [0.0, 500.0]], ids=str)
@pytest.mark.parametrize("repeats", [False, True])
def test_a_fit_to_25000_columns(alpha, fit_intercept, repeats):
    X, Y, weights = problem(25_000)
    if repeats:
        X[5], X[6] = X[4], (X[2] + X[3]) / 2
    model = Ridge(alpha, fit_intercept=fit_intercept).fit(X, Y, weights)
    coef, intercept = by_svd(X, Y, weights, alpha, fit_intercept)
    assert_allclose(model.coef_, coef, atol=1e-13)
    assert_allclose(model.intercept_, intercept, atol=1e-10)
    assert_allclose(model.rss_, weights @ (Y - X @ coef.T - intercept) ** 2, atol=1e-12)


def test_a_very_wide_model_is_used_saved_and_shown_in_little_memory(tmp_path):
    (X, Y, weights), new = problem(25_000), problem(25_000, seed=1)
    model = Ridge(1e4)

    def life():
        model.fit(X, Y, weights).save(tmp_path / "m")
        for copy in fastlin.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(copy.predict(new[0]), model.predict(new[0]))
            assert fastlin.evaluate(copy, *new) == fastlin.evaluate(model, *new)
            assert copy.score(*new) < 1 and "coef_" in copy._repr_html_()
            copy.intercept_ = 0.0
        for refused in (
            model.partial_fit,
            lambda *_: model.merge(model),
            lambda *_: model.summary(target=0),
        ):
            with pytest.raises(ValueError, match="25,000 terms"):
                refused(X, Y)

    assert peak_bytes(life) < 50 * X.nbytes


def test_rows_that_are_dependent_to_float32_rounding():
    X, Y, _ = problem(1500)
    X = X.astype("f4")
    X[2] = (X[0] + X[1]) / 2
    model = LinearRegression().fit(X, Y)
    assert model.rank_ == 18
    assert_allclose(model.coef_, by_svd(X.astype(float), Y, np.ones(20), 0)[0], atol=1e-7)


@pytest.mark.parametrize("form", ["iterator", "function", "dask", "one row"])
def test_sources_beyond_the_limit(form, monkeypatch):
    monkeypatch.setattr(design, "MAX_TERMS", 200)
    X, Y, weights = problem(300, n=1 if form == "one row" else 20)
    data = {
        "iterator": [fastlin.chunks(iter(split(7, X, Y, weights)))],
        "function": [fastlin.chunks(lambda: split(7, X, Y, weights))],
        "dask": [da.from_array(Z, (7, *Z.shape[1:])) for Z in (X, Y, weights)],
        "one row": [X, Y, weights],
    }[form]
    assert_allclose(Ridge().fit(*data).coef_, by_svd(X, Y, weights, 1.0)[0], atol=1e-13)


def test_too_many_rows_or_a_gap_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(design, "MAX_TERMS", 200)
    X, Y, _ = problem(300, n=160)
    with pytest.raises(ValueError, match="300 terms"):
        Ridge().fit(X, Y)
    X[3, 8] = np.nan
    with pytest.raises(ValueError, match=r"Column 8 .* row 3"):
        Ridge().fit(X[:20], Y[:20])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("with_categories", [False, True])
def test_a_saved_wide_fit_goes_on_like_its_moments(
    fit_intercept, with_categories, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastlin.models.least_squares.wide_fit._VERY_WIDE", 100)
    X, Y, weights = problem(130, n=200)
    X[:, 0], X[:, 1], X[:, 2] = 1.7e9 + X[:, 0], 0.1, X[:, 3] + 1e-9 * X[:, 2]
    X = pd.DataFrame(X).add_prefix("x")
    if with_categories:
        X.insert(4, "arm", np.resize(["c", "a", "b"], 200))
        X["site"] = pd.Categorical(np.resize(["n", "s"], 200), ["s", "w", "n"], ordered=True)
    weights[3] = 0
    first, rest = (X[:20], Y[:20], weights[:20]), (X[20:], Y[20:], weights[20:])
    wide, summed = (LinearRegression(fit_intercept=fit_intercept) for _ in range(2))
    wide.fit(*first).save(tmp_path / "m")
    summed.partial_fit(*first)
    loaded = fastlin.load(tmp_path / "m")
    assert loaded._learned.is_wide and loaded.terms_ == summed.terms_
    assert_allclose(loaded.singular_, summed.singular_, rtol=1e-5)
    summed.partial_fit(*rest)
    for model in (
        loaded.merge(LinearRegression(fit_intercept=fit_intercept).fit(*rest)),
        wide.partial_fit(*rest),
    ):
        assert_allclose(model.coef_, summed.coef_, rtol=1e-8, atol=1e-9)


def test_the_likelihood_of_new_rows_under_a_wide_fit():
    (X, Y, weights), new = problem(200), problem(200, seed=1)
    wide, summed = Ridge(50).fit(X, Y, weights), Ridge(50).partial_fit(X, Y, weights)
    assert fastlin.evaluate(wide, *new) == pytest.approx(fastlin.evaluate(summed, *new))
    assert wide.summary(target=1).df == pytest.approx(summed.summary(target=1).df)


def test_a_fitted_model_is_not_held_to_the_limit(monkeypatch):
    frame, y = pd.DataFrame({"g": np.arange(600) % 300}).astype("category"), np.arange(600.0)
    model = LinearRegression().fit(frame, y)
    predictions, score = model.predict(frame), model.score(frame, y)
    monkeypatch.setattr(design, "MAX_TERMS", 100)
    assert_array_equal(model.predict(frame), predictions)
    assert model.score(frame, y) == score
    assert fastlin.evaluate(model, frame, y)["squared_error"] == pytest.approx(150**2)


@pytest.mark.parametrize("shape", [(300, 5), (10, 130)], ids=["tall", "wide"])
@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr"])
def test_memory_is_linear_in_the_targets(shape, solver):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], 12_000))

    def life():
        model = Ridge(solver=solver).fit(X, Y).partial_fit(X, Y)
        assert model.score(X, Y) > 0 and model.predict(X).shape == Y.shape
        fastlin.lstsq(X, Y)
        if shape[0] > shape[1]:
            LinearRegression(solver=solver).fit(X, Y).predict_interval(X)

    assert peak_bytes(life) < 8 * 12_000**2 / 4  # a quarter of one matrix of their pairs
