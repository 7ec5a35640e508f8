"""Logistic regression reaches the optimum that Newton finds in extended precision, or says so."""

import warnings

import numpy as np
import pandas as pd
import pytest
from class_oracles import assert_vowel_errors, class_problem, newton_logistic, published, separated
from numpy.testing import assert_allclose
from oracles import digits, random_weights, split
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from fastlin import LogisticRegression, SeparationWarning, chunks

pytestmark = [pytest.mark.numerical, pytest.mark.filterwarnings("error")]
two_and_three = pytest.mark.parametrize("n_classes", [2, 3])
short_and_long = pytest.mark.parametrize("n_rows", [500, 120_000])  # long fits start from a sample


def assert_optimal(model, X, y, weights=None):
    coef, intercept = newton_logistic(X, y, weights, model.C, model.fit_intercept)
    assert model.converged_
    assert digits(model.coef_, coef) >= 8
    spread = np.std(X, axis=0)  # so that a large coefficient cannot hide a wrong small one
    assert digits(model.coef_ * spread, coef * spread) >= 8
    assert digits(np.c_[model.coef_, model.intercept_], np.c_[coef, intercept]) >= 8


def test_the_vowel_errors_of_the_textbook(reference_data):
    assert_vowel_errors(reference_data, LogisticRegression(C=np.inf), "logistic")


@pytest.mark.parametrize("name", ["table_4_2", "table_4_3"])
def test_the_heart_disease_coefficients_of_the_textbook(reference_data, name):
    table, men = published(reference_data, name), pd.read_csv(reference_data / "esl/saheart.csv")
    men["famhist"] = men.famhist == "Present"
    model = LogisticRegression(C=np.inf).fit(men[table["terms"][1:]], men.chd)
    assert np.append(model.intercept_, model.coef_).round(3).tolist() == table["coef"]


@two_and_three
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"C": 0.01},
        {"C": np.inf},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {0: 3, 1: 0.5}},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(n_classes, settings):
    (X, y), weights = class_problem(300, 4, n_classes), random_weights(300)
    ours = LogisticRegression(**settings).fit(X, y, weights)
    with warnings.catch_warnings(action="ignore"):
        peer = linear_model.LogisticRegression(**settings, solver="newton-cg", tol=1e-12)
        peer.fit(X, y, weights)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-7, strict=True)
    for name in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), atol=1e-6, strict=True)


def _correlated(X):
    return X[:, :1] + 1e-3 * X


DISTORTIONS = {
    "scales": lambda X: X * [1e-4, 1, 1e3, 1e6],
    "offsets": lambda X: X + np.array([1.7e9, 0, -1e5, 1e3]),
    "correlation": _correlated,
    "all three": lambda X: _correlated(X) * [1e-2, 1, 1e2, 1e4] + [10, -1e3, 0, 1.7e9],
    "heavy tails": lambda X: np.sinh(2 * X),
}


@short_and_long
@pytest.mark.parametrize(("n_classes", "C"), [(2, 1.0), (3, np.inf)])
@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_eight_digits_on_awkward_columns(distortion, n_rows, n_classes, C):
    X, y = class_problem(n_rows, 4, n_classes)
    X = DISTORTIONS[distortion](X)
    assert_optimal(LogisticRegression(C=C).fit(X, y), X, y)


@two_and_three
def test_a_class_of_one_row_in_ten_thousand(n_classes):
    X, y = class_problem(150_000, 3, n_classes - 1)
    y[np.argsort(X[:, 0] + np.random.default_rng(1).gumbel(size=len(y)))[-15:]] = n_classes - 1
    assert_optimal(LogisticRegression(C=np.inf).fit(X, y), X, y)


def test_a_column_and_weights_that_a_sample_would_miss():
    X, y = class_problem(150_000, 3)
    weights, few = np.ones(len(y)), 70_001 + np.arange(12)
    X[:, 2], X[few, 2], y[few], weights[[33_333, 99_999]] = 0, 1, few % 3 == 0, 1e5
    assert_optimal(LogisticRegression(C=np.inf).fit(X, y, weights), X, y, weights)


@two_and_three
@pytest.mark.parametrize("streamed", [False, True], ids=["arrays", "chunks"])
def test_rows_sorted_by_class(n_classes, streamed):
    X, y = class_problem(120_000, 3, n_classes)
    data = X[np.argsort(y)], np.sort(y), random_weights(len(y))
    given = [chunks(lambda: split(17_001, *data))] if streamed else data
    assert_optimal(LogisticRegression().fit(*given), *data)


@pytest.mark.parametrize(
    "shape", [(3000, 3, 40), (1500, 40, 20), (30, 60, 2), (30, 60, 3)], ids=str
)
def test_many_classes_or_columns(shape):
    X, y = class_problem(*shape)
    X = np.cumsum(X, axis=1) * np.geomspace(0.1, 10, X.shape[1])
    model = LogisticRegression().fit(X, y)
    if len(X) > X.shape[1]:
        assert_optimal(model, X, y)
    else:  # the optimum lies in the span of the centred rows
        basis = np.linalg.svd(X - X.mean(axis=0))[2][: len(X) - 1]
        assert digits(model.coef_, newton_logistic(X @ basis.T, y)[0] @ basis) >= 8


@two_and_three
@pytest.mark.parametrize("C", [1e-10, 1.0, 1e6])
def test_a_penalty_gives_separated_classes_an_optimum(n_classes, C):
    X, _ = class_problem(300, 2)
    y = np.argsort(np.argsort(X[:, 0])) * n_classes // 300
    assert_optimal(LogisticRegression(C=C).fit(X, y), X, y)


def test_labels_that_the_columns_say_nothing_about():
    X = np.repeat(class_problem(50, 2)[0], 2, axis=0)
    model = LogisticRegression(C=np.inf).fit(X, np.arange(100) % 2)
    assert model.converged_
    assert_allclose(model.coef_, 0, atol=1e-14)


def test_stopping_early_is_not_convergence():
    X, y = class_problem(500, 4)
    model = LogisticRegression(max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not model.fit(X, y).converged_
    assert_optimal(model.set_params(max_iter=100).fit(X, y), X, y)
    assert_optimal(model.set_params(max_iter=2).fit(X, y), X, y)  # it starts at the optimum


@two_and_three
def test_a_warm_start_far_from_the_optimum(n_classes):
    X, y = class_problem(500, 4, n_classes)
    model = LogisticRegression(warm_start=True).fit(X, y)
    assert_optimal(model.fit(-1000 * X, y), -1000 * X, y)


@two_and_three
def test_separation_is_what_linear_programming_says(n_classes):
    verdicts = {}
    for seed in range(60):
        X, y = class_problem(5 * n_classes + seed % 9, 3, n_classes, seed)
        X = X.round() if seed % 2 else X  # ties make the separation quasi-complete
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = LogisticRegression(C=np.inf).fit(X, y)
        warned = any(warning.category is SeparationWarning for warning in caught)
        verdicts[seed] = separated(X, y), warned, not model.converged_
    assert {seed: v for seed, v in verdicts.items() if len(set(v)) > 1} == {}
    assert 5 < sum(v[0] for v in verdicts.values()) < 55


@short_and_long
@two_and_three
@pytest.mark.parametrize("kind", ["complete", "dummy", "pair"])
def test_separation_names_the_columns(kind, n_classes, n_rows):
    X, y = class_problem(n_rows, 3, n_classes)
    if kind == "dummy":
        X[:, 1] = np.isin(np.arange(n_rows), np.flatnonzero(y == 1)[1:4])
    else:
        lead = X[:, 1] + (kind == "pair") * X[:, 2]
        y = np.where(lead > np.median(lead), n_classes - 1, y % (n_classes - 1))
    frame = pd.DataFrame(X, columns=["age", "dose", "weight"])
    with pytest.warns(SeparationWarning) as caught:
        assert not LogisticRegression(C=np.inf).fit(frame, y).converged_
    named = [name for name in frame if f"'{name}'" in str(caught[0].message)]
    assert named == ["dose", "weight"][: 1 + (kind == "pair")]


@short_and_long
@pytest.mark.parametrize("outlier", [1e3, 1e7])
@pytest.mark.parametrize("label", [0, 1])
def test_an_extreme_outlier_is_not_separation(outlier, label, n_rows):
    X, y = class_problem(n_rows, 2)
    X[7, 0], y[7] = outlier, label
    assert_optimal(LogisticRegression(C=np.inf).fit(X, y), X, y)


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize("outlier", [1e12, 1e30])
def test_a_wild_value_on_the_right_side_changes_nothing_or_is_reported(outlier, C):
    X, y = class_problem(500, 2)
    coef = newton_logistic(X[1:], y[1:], C=C)[0]
    X[0, 0], y[0] = outlier, coef[0, 0] > 0
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LogisticRegression(C=C).fit(X, y)
    assert [w.category for w in caught] == [ConvergenceWarning] * (not model.converged_)
    assert not model.converged_ or digits(model.coef_, coef) >= 8


def test_separation_with_too_many_classes_for_a_hessian():
    X, y = class_problem(8000, 45, 50)
    X[:, 1] = np.isin(np.arange(len(y)), np.flatnonzero(y == 1)[:3])
    with pytest.warns(SeparationWarning, match="'x1'"):
        assert not LogisticRegression(C=np.inf).fit(X, y).converged_


def test_classes_that_overlap_by_one_pair_are_not_separated():
    X = np.linspace(-1, 1, 2000)[:, None]
    y = X[:, 0] > 0
    y[[999, 1000]] = True, False
    assert_optimal(LogisticRegression(C=np.inf).fit(X, y), X, y)


def test_a_generator_is_refused_before_any_work():
    with pytest.raises(ValueError, match=r"chunks\("):
        LogisticRegression().fit(chunks(split(50, *class_problem(100, 2))))


@pytest.mark.parametrize(
    ("name", "value"),
    [("C", 0), ("C", np.nan), ("tol", -1), ("max_iter", -1), ("class_weight", {0: -1})],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        LogisticRegression(**{name: value}).fit(*class_problem(100, 2))


def wide_optimum(X, y, C=1.0):
    peer = linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-14).fit(X, y)
    return np.append(peer.coef_, peer.intercept_)


@pytest.mark.filterwarnings("ignore:Line search", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("twin", [None, 1e-2, 1e-5])
def test_many_columns_that_look_uncorrelated_reach_the_optimum(twin):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 320)) + rng.normal(size=320) / 3
    if twin:  # one weak direction, which the look at a few rows cannot see
        X[:, 1] = X[:, 0] + twin * X[:, 1]
    y = X @ rng.normal(size=320) / 15 + rng.logistic(size=len(X)) > 0
    model = LogisticRegression().fit(X, y)
    assert model.converged_
    assert digits(np.append(model.coef_, model.intercept_), wide_optimum(X, y)) >= 8


@pytest.mark.parametrize("n_columns", [67, 70])
def test_gradients_read_any_layout_in_place(n_columns):
    X, y = class_problem(30_000, n_columns)
    X = X.astype(np.float32)
    expected = newton_logistic(X[:, :-1].astype(float), y)[0]
    frame = pd.DataFrame(X[:, :-1]).astype({3: float})
    for form in X[:, :-1], np.asfortranarray(X[:, :-1]), np.repeat(X, 2, axis=1)[:, :-2:2], frame:
        assert digits(LogisticRegression().fit(form, y).coef_, expected) >= 8


@pytest.mark.parametrize("cells", [np.s_[77], np.s_[77, 5]], ids=["row", "cell"])
def test_an_outlier_among_many_columns_does_not_stop_the_fit(cells):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 320))
    y = X @ rng.normal(size=320) / 15 + rng.logistic(size=len(X)) > 0
    expected = wide_optimum(np.delete(X, 77, axis=0), np.delete(y, 77))
    X[cells] *= 1e12
    y[77] = X[77] @ expected[:-1] > 0  # so that the row costs nothing at the others' optimum
    model = LogisticRegression().fit(X, y)
    assert model.converged_
    assert digits(np.append(model.coef_, model.intercept_), expected) >= 7
