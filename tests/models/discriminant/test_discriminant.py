"""LDA and QDA against Bayes' rule for Gaussians, scikit-learn and the textbook."""

import pickle

import numpy as np
import pytest
from class_oracles import assert_vowel_errors, class_moments, class_problem, gaussian_log_proba
from numpy.testing import assert_allclose, assert_array_equal
from oracles import random_weights
from sklearn import discriminant_analysis as theirs
from sklearn.covariance import ledoit_wolf_shrinkage

from fastlin import LinearDiscriminantAnalysis as LDA, QuadraticDiscriminantAnalysis as QDA, chunks

pytestmark = pytest.mark.numerical
both = pytest.mark.parametrize("Model", [LDA, QDA], ids=["lda", "qda"])
CLOSE = {"rtol": 1e-9, "atol": 1e-10}


def assert_textbook(model, X, y, weights=None):
    shares, means, covariance = class_moments(X, y, weights)
    if isinstance(model, LDA):
        covariance = np.tensordot(shares, covariance, 1)
    priors = shares if model.priors is None else model.priors
    assert_array_equal(model.classes_, np.unique(y))
    assert_allclose(model.priors_, priors, **CLOSE)
    assert_allclose(model.means_, means, **CLOSE)
    assert_allclose(model.covariance_, covariance, **CLOSE)
    expected = gaussian_log_proba(X[:301], priors, means, covariance)
    assert_allclose(model.predict_log_proba(X[:301]), expected, **CLOSE)
    assert_allclose(model.predict_proba(X[:301]), np.exp(expected), **CLOSE)
    assert_array_equal(model.predict(X[:301]), model.classes_[expected.argmax(axis=1)])


@pytest.mark.parametrize(("Model", "method"), [(LDA, "lda"), (QDA, "qda")])
def test_the_vowel_errors_of_the_textbook(reference_data, Model, method):
    assert_vowel_errors(reference_data, Model(), method)


@both
@pytest.mark.parametrize("order", ["mixed", "sorted"])
@pytest.mark.parametrize("shape", [(211, 1, 2), (403, 5, 3), (60_003, 11, 5)], ids=str)
def test_every_interface_gives_the_textbook_model(fit, Model, shape, order):
    X, y = class_problem(*shape)
    weights = None
    if order == "sorted":  # so a class first appears in the last chunk
        X, y, weights = X[np.argsort(y)], np.sort(y), random_weights(len(y))
    model = fit(Model(), X, y, weights)
    assert_textbook(model, X, y, weights)
    assert (model.n_obs_, model.n_dropped_) == (len(y), 0)


@both
@pytest.mark.parametrize("shape", [(40_000, 3, 200), (3000, 67, 3)], ids=str)
def test_many_classes_or_columns(Model, shape):
    X, y = class_problem(*shape)
    assert_textbook(Model().fit(X, y), X, y)


@both
def test_chunks_of_one_row(fit, Model):
    X, y = class_problem(40, 2, 2)
    assert_textbook(fit(Model(), X, y, size=1), X, y)


@both
def test_priors_move_the_rule_but_not_the_covariance(Model):
    X, y = class_problem(300, 3, 3)
    assert_textbook(Model(priors=[0.7, 0.2, 0.1]).fit(X, y), X, y)


@both
def test_merge_changes_neither_side(Model):
    X, y = class_problem(400, 3, 3)
    left, right = Model().fit(X[y < 2], y[y < 2]), Model().fit(X[y > 0], y[y > 0])
    assert_textbook(left.merge(right), X, y, 1.0 + (y == 1))
    assert_textbook(right, X[y > 0], y[y > 0])
    assert_textbook(left.partial_fit(X[y == 2], y[y == 2], classes=[0, 1, 2]), X, y)


@both
def test_one_sweep_is_enough(Model):
    X, y = class_problem(300, 3, 3)
    assert_textbook(Model().fit(chunks(iter([(X[:99], y[:99]), (X[99:], y[99:])]))), X, y)


def test_lda_keeps_one_scatter():
    X, y = class_problem(5000, 60, 100)
    assert len(pickle.dumps(LDA().fit(X, y))) < 100 * 60 * 60 * 8 / 4


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("shrinkage", [None, 0.0, 0.3, 1.0])
def test_lda_agrees_with_scikit_learn(n_classes, shrinkage):
    X, y = class_problem(300, 5, n_classes)
    X *= [1, 2, 3, 4, 5]
    ours = LDA(shrinkage=shrinkage).fit(X, y)
    solver = "svd" if shrinkage is None else "lsqr"
    peer = theirs.LinearDiscriminantAnalysis(solver, shrinkage, store_covariance=True).fit(X, y)
    assert_allclose(ours.covariance_, peer.covariance_, **CLOSE)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), **CLOSE)
    assert_allclose(ours.decision_function(X), (X @ ours.coef_.T + ours.intercept_).squeeze())
    if shrinkage is None or n_classes == 2:  # otherwise their solvers differ by a shared term
        assert_allclose(ours.coef_, peer.coef_, **CLOSE, strict=True)
        assert_allclose(ours.intercept_, peer.intercept_, **CLOSE, strict=True)


@pytest.mark.parametrize("priors", [None, [0.1, 0.2, 0.3, 0.4]], ids=str)
@pytest.mark.parametrize("n_components", [None, 2])
def test_discriminant_coordinates_agree_with_scikit_learn(n_components, priors):
    X, y = class_problem(300, 5, 4)
    settings = {"n_components": n_components, "priors": priors}
    ours, peer = LDA(**settings).fit(X, y), theirs.LinearDiscriminantAnalysis(**settings).fit(X, y)
    found, expected = ours.transform(X), peer.transform(X)
    assert_allclose(found * np.sign(found[0] * expected[0]), expected, **CLOSE)
    assert_allclose(ours.explained_variance_ratio_, peer.explained_variance_ratio_, **CLOSE)


@pytest.mark.parametrize("n_rows", [12, 90, 50_000])
def test_automatic_shrinkage_is_ledoit_wolf_on_pooled_standardised_residuals(n_rows):
    X, y = class_problem(n_rows, 14, 2)
    X = np.cumsum(X, axis=1) * np.geomspace(0.1, 10, 14)
    priors, means, _ = class_moments(X, y)
    residuals = X - means[y]
    spread, pooled = residuals.std(axis=0), np.cov(residuals.T, ddof=0)
    amount = ledoit_wolf_shrinkage(residuals / spread, assume_centered=True)
    covariance = (1 - amount) * pooled + amount * np.diag(spread**2)
    model = LDA(shrinkage="auto").fit(X, y)
    assert_allclose(model.covariance_, covariance, **CLOSE)
    expected = gaussian_log_proba(X[:50], priors, means, covariance)
    assert_allclose(model.predict_log_proba(X[:50]), expected, **CLOSE)


def test_automatic_shrinkage_needs_a_second_sweep():
    X, y = class_problem(100, 3)
    with pytest.raises(ValueError, match=r"chunks\("):
        LDA(shrinkage="auto").fit(chunks(iter([(X, y)])))
    with pytest.raises((ValueError, AttributeError), match=r"auto|partial_fit"):
        LDA(shrinkage="auto").partial_fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("reg_param", [0.0, 0.2, 1.0])
def test_qda_agrees_with_scikit_learn(n_classes, reg_param):
    X, y = class_problem(300, 5, n_classes)
    ours = QDA(reg_param=reg_param).fit(X, y)
    peer = theirs.QuadraticDiscriminantAnalysis(reg_param=reg_param, store_covariance=True)
    assert_allclose(ours.covariance_, peer.fit(X, y).covariance_, **CLOSE)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), **CLOSE)
    assert ours.score(X, y) == pytest.approx(peer.score(X, y))


@pytest.mark.parametrize(
    ("Model", "name", "value"),
    [
        (LDA, "priors", [0.5, 0.5]),
        (QDA, "priors", [1.5, -0.2, -0.3]),
        (QDA, "priors", [np.nan, 0.5, 0.5]),
        (LDA, "shrinkage", 1.5),
        (LDA, "shrinkage", "ledoit"),
        (LDA, "n_components", 3),
        (QDA, "reg_param", -0.1),
    ],
)
def test_a_bad_parameter_is_named(Model, name, value):
    with pytest.raises(ValueError, match=name):
        Model(**{name: value}).fit(*class_problem(100, 4, 3))
