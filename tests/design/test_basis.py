"""Basis functions, against terms built with NumPy and SciPy, and NIST's certified answers."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_fit, random_weights, split, svd_least_squares
from scipy.interpolate import BSpline
from test_categories import (
    MODELS,
    ONE_PASS,
    assert_textbook,
    every_model,
    indicators,
    make,
    scores,
    table,
    target,
)

import fastlin
from fastlin import Gaussian, LinearRegression, Polynomial, Spline

KNOTS = [-3.0, 1.5, 2.25, 7.0]


def splines(x, knots, degree=3):
    """Every B-spline, continued along its tangent beyond the boundaries."""
    padded = np.pad(knots, degree, mode="edge")
    curves = BSpline(padded, np.eye(len(knots) + degree - 1), degree)
    inside = np.clip(np.asarray(x), knots[0], knots[-1])
    return curves(inside) + (np.asarray(x) - inside)[:, None] * curves(inside, nu=1)


def numbered(name, columns):
    return {f"{name}[{k}]": column for k, column in enumerate(columns.T, 1)}


def bumps(points, centres, width):
    return np.exp(-0.5 * (((np.asarray(points)[:, None] - centres) / width) ** 2).sum(axis=2))


def waves(x):
    return np.column_stack([np.sin(x), np.cos(x)])


CENTRES = [[1, -1], [2, 0.5], [3, 0]]
CASES = {
    "polynomial": ({"x": Polynomial(3)}, lambda x, z: {"x": x, "x^2": x**2, "x^3": x**3, "z": z}),
    "interaction": (
        {("x", "z"): Polynomial(2)},
        lambda x, z: {"x": x, "z": z, "x^2": x**2, "x*z": x * z, "z^2": z**2},
    ),
    "spline": (
        {0: Spline(knots=KNOTS)},
        lambda x, z: numbered("spline(x)", splines(x, KNOTS)[:, 1:]) | {"z": z},
    ),
    "gaussian": (
        {("x", "z"): Gaussian(centres=CENTRES, width=[1, 2])},
        lambda x, z: numbered("gaussian(x, z)", bumps(np.c_[x, z], CENTRES, [1, 2])),
    ),
    "functions": (
        {"x": waves, "z": np.tanh},
        lambda x, z: numbered("waves(x)", waves(x)) | {"tanh(z)": np.tanh(z)},
    ),
    "function of two": ({("x", "z"): np.hypot}, lambda x, z: {"hypot(x, z)": np.hypot(x, z)}),
}


def problem(name, case, n_rows=400):
    """Sorted rows, their terms (the case's, then a categorical column's), a target and weights."""
    rows = table(n_rows).sort_values("x", ignore_index=True)
    terms = pd.DataFrame(CASES[case][1](rows.x, rows.z)).join(indicators(rows[["town"]]))
    return rows[["x", "z", "town"]], terms, target(name, rows), random_weights(n_rows)


@every_model
@pytest.mark.parametrize("case", CASES)
def test_terms_are_those_built_by_hand(name, case):
    X, terms, y, weights = problem(name, case)
    model = make(name, basis=CASES[case][0]).fit(X, y, weights)
    assert_textbook(name, model, X, terms, y, weights)


@pytest.mark.parametrize("case", CASES)
def test_many_rows_without_an_intercept(case):
    X, terms, y, _ = problem("ridge", case, 100_003)
    model = make("ridge", basis=CASES[case][0], fit_intercept=False).fit(X, y)
    assert_textbook("ridge", model, X, terms, y)


@pytest.mark.parametrize("name", ONE_PASS)
@pytest.mark.parametrize("case", ["interaction", "spline", "functions"])
def test_given_bases_stream_exactly(name, case, fit):
    X, terms, y, weights = problem(name, case)
    model = fit(make(name, basis=CASES[case][0]), X, y, weights)
    assert_textbook(name, model, X, terms, y, weights)


@pytest.mark.parametrize(("name", "degree", "digits"), [("Filip", 10, 10), ("Pontius", 2, 12)])
def test_certified_polynomials(reference_data, fit, name, degree, digits):
    rows = pd.read_csv(reference_data / "nist" / f"{name}.csv", dtype=str).map(float)
    certified = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    model = fit(LinearRegression(basis={"x": Polynomial(degree)}), rows[["x"]], rows.y)
    expected = np.array(certified["coef"], float)
    assert_allclose([model.intercept_, *model.coef_], expected, rtol=10.0**-digits)
    assert_allclose(np.sum((model.predict(rows[["x"]]) - rows.y) ** 2), model.rss_, rtol=1e-7)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_learned_knots_are_quantiles_and_the_curve_goes_on_straight(degree):
    x = np.random.default_rng(0).exponential(size=500).round(2)
    knots, y = np.quantile(np.unique(x), np.linspace(0, 1, 8 - degree)), np.sin(x)
    model = LinearRegression(basis={0: Spline(6, degree)}).fit(x[:, None], y)
    expected = svd_least_squares(splines(x, knots, degree)[:, 1:], y)
    assert_fit(model, expected)
    new = np.array([-2, *knots, 20])
    curve = splines(new, knots, degree)[:, 1:] @ expected.coef + expected.intercept
    assert_allclose(model.predict(new[:, None]), curve, atol=1e-10)


def test_splines_of_two_columns_are_a_tensor_product():
    X, y, knots = table()[["x", "z"]], target("linear", table()), [[0, 2, 4], [-2, 0.5, 2]]
    terms = np.einsum("ni,nj->nij", splines(X.x, knots[0], 2), splines(X.z, knots[1], 2))
    model = LinearRegression(basis={("x", "z"): Spline(degree=2, knots=knots)}).fit(X, y)
    assert_fit(model, svd_least_squares(terms.reshape(len(X), -1)[:, 1:], y), 1e-10)


def test_learned_centres_are_quantiles_one_width_apart():
    x = np.arange(101.0)[:, None]
    y = np.sin(x[:, 0] / 9)
    expected = svd_least_squares(bumps(x, np.linspace(0, 100, 5)[:, None], 25), y)
    assert_fit(LinearRegression(basis={0: Gaussian(5)}).fit(x, y), expected)


LEARNED = [{"x": Spline(5)}, {"x": Gaussian(4)}, {("x", "z"): Gaussian(4)}]


@pytest.mark.parametrize("basis", LEARNED, ids=["spline", "gaussian", "gaussian of two"])
@pytest.mark.parametrize(
    ("name", "n_rows"),
    [(name, 400) for name in MODELS if name != "perceptron"] + [("ridge", 50_000)],
)
def test_what_is_learned_ignores_order_and_chunks(name, n_rows, basis):
    X, y = table(n_rows), target(name, table(n_rows))
    order = np.argsort(X.x.to_numpy())
    source = fastlin.chunks(lambda: split(n_rows // 7, X.iloc[order], y[order]))
    whole, streamed = make(name, basis=basis).fit(X, y), make(name, basis=basis).fit(source)
    assert_allclose(scores(streamed, X), scores(whole, X), atol=1e-9)


@every_model
def test_rows_that_do_not_exist_place_no_knots(name):
    rows = table().assign(y=target(name, table()), w=1.0)
    ghosts = rows[:3].assign(x=[1e200, -50, np.nan], z=[0, np.nan, 0], w=[0, 1, 1])
    source = fastlin.scan(pd.concat([ghosts, rows]), target="y", weights="w", missing="drop")
    basis, X = {"x": Spline(5)}, table()
    model = make(name, basis=basis).fit(source)
    assert (model.n_obs_, model.n_dropped_) == (400, 2)
    assert_allclose(scores(model, X), scores(make(name, basis=basis).fit(X, rows.y), X), atol=1e-9)


@pytest.mark.parametrize("basis", LEARNED, ids=["spline", "gaussian", "gaussian of two"])
@pytest.mark.parametrize("unit", [1e-200, 1e4, 1e200])
def test_what_is_learned_ignores_units(basis, unit):
    X, y = table(), target("linear", table())
    found, expected = (
        LinearRegression(basis=basis).fit(rows, y).predict(rows)
        for rows in (X.assign(x=X.x * unit), X)
    )
    assert_allclose(found, expected, atol=1e-9)


def test_a_function_never_sees_a_dropped_row():
    def rate(band):
        return np.array([0.5, 2.0, 7.0])[band.astype(int)]

    rows = pd.DataFrame({"band": [np.nan, 0, 1, 2, 1], "y": [0, 2, 5, 15, 5]})
    source = fastlin.scan(rows, target="y", missing="drop")
    model = LinearRegression(basis={"band": rate}).fit(source)
    assert_allclose(model.predict(source), [np.nan, 2, 5, 15, 5])


def test_knots_are_frozen_by_fit():
    x = np.arange(200.0)[:, None]
    y = np.sin(x[:, 0] / 30)
    model = LinearRegression(basis={0: Spline(4)}).fit(x[:120], y[:120])
    terms = splines(x[:, 0], [0, 59.5, 119])[:, 1:]
    assert_fit(model.partial_fit(x[120:], y[120:]), svd_least_squares(terms, y))
    assert model.basis == {0: Spline(4)}
    with pytest.raises(ValueError, match="knots"):
        model.merge(LinearRegression(basis={0: Spline(4)}).fit(x, y))


@pytest.mark.parametrize("name", [*ONE_PASS, "perceptron"])
@pytest.mark.parametrize(("basis", "wanted"), [(Spline(5), "knots"), (Gaussian(4), "centres")])
def test_what_cannot_be_learned_is_asked_for(name, basis, wanted):
    X, y, model = table(), target(name, table()), make(name, basis={"x": basis})
    with pytest.raises(ValueError, match=wanted):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match=rf"{wanted}|chunks\(function\)"):
        model.fit(fastlin.chunks(split(100, X, y)))


@every_model
@pytest.mark.parametrize(
    ("basis", "message"),
    [
        ({"z": np.log}, r"'log\(z\)' is nan at row"),
        ({"town": Polynomial(2)}, "'town' holds text"),
        ({"width": Polynomial(2)}, "'width'"),
        ({"x": lambda x: x - x.mean()}, "'x'"),
        ({("x", "z"): Polynomial(5_000)}, "'x'"),
        ({"x": Spline(1_000_000)}, "'x'"),
    ],
)
def test_a_bad_basis_is_refused_and_the_fit_stays(name, basis, message):
    X, y = table(), target(name, table())
    model = make(name).fit(X, y)
    before = scores(model, X)
    with pytest.raises(ValueError, match=message):
        model.set_params(basis=basis).fit(X, y)
    assert_array_equal(scores(model, X), before)


def test_a_cubic_in_a_day_of_timestamps_predicts_all_its_digits(tmp_path):
    z = np.round(np.random.default_rng(0).normal(size=(500, 1)) * 25_000) / 25_000
    t, y = 1.7e9 + np.round(z * 25_000), (z**3 - z).ravel()
    model = fastlin.LinearRegression(basis={0: fastlin.Polynomial(3)}).fit(t, y)
    np.testing.assert_allclose(model.predict(t), y, atol=1e-9)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(fastlin.load(tmp_path / "model.npz").predict(t), model.predict(t))
