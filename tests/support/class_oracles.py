"""Textbook classifiers that share no code with fastlin, and problems for them."""

import json

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.special import log_softmax
from scipy.stats import multivariate_normal


def class_problem(n_rows, n_columns, n_classes=2, seed=0):
    """Overlapping classes 0, 1, ... of unequal sizes, from a multinomial logit."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / np.sqrt(n_columns)
    y = np.argmax(scores + rng.gumbel(size=scores.shape) + rng.random(n_classes), axis=1)
    return X + rng.normal(size=n_columns), y


def class_moments(X, y, weights=None):
    """Each class's share of the weight, mean and covariance."""
    w = np.ones(len(y)) if weights is None else weights
    members = [y == label for label in np.unique(y)]
    return (
        np.array([w[m].sum() / w.sum() for m in members]),
        np.array([np.average(X[m], axis=0, weights=w[m]) for m in members]),
        np.array([np.atleast_2d(np.cov(X[m].T, aweights=w[m], ddof=0)) for m in members]),
    )


def gaussian_log_proba(X, priors, means, covariances):
    """Bayes' rule. One covariance serves every class."""
    covariances = np.broadcast_to(covariances, (*means.shape, means.shape[1]))
    pairs = zip(means, covariances, strict=True)
    densities = np.column_stack([multivariate_normal(*pair).logpdf(X) for pair in pairs])
    return log_softmax(densities + np.log(priors), axis=1)


def newton_logistic(X, y, weights=None, C=1.0, fit_intercept=True):
    """The optimum as (coef, intercept), in scikit-learn's form.

    The gradient is in extended precision. The Hessian only steers, so float64 serves.
    """
    wide = np.longdouble
    X, w = np.asarray(X).astype(wide), np.ones(len(y)) if weights is None else weights
    hits = np.asarray(y)[:, None] == np.unique(y)
    centre = X.mean(axis=0) * fit_intercept
    Z = np.column_stack([X - centre, np.ones((len(X), int(fit_intercept)))])
    (n, q), k, p = Z.shape, hits.shape[1], X.shape[1]
    whiten = np.linalg.inv(np.linalg.qr(Z.astype(float), "r")).astype(wide)
    Z, slopes = Z @ whiten, whiten[:p]
    contrasts = np.array([[0.0], [1.0]]) if k == 2 else np.eye(k, k - 1) - np.eye(k, k - 1, -1)
    penalty = np.kron(contrasts.T @ contrasts, slopes.T @ slopes / C)
    theta, narrow, m = np.zeros((k - 1, q), wide), Z.astype(float), k - 1

    def evaluate(theta):
        scores = Z @ (contrasts @ theta).T
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        proba = odds / odds.sum(axis=1, keepdims=True)
        return proba, theta.ravel() @ penalty @ theta.ravel() / 2 - w @ np.log(proba[hits])

    proba, loss = evaluate(theta)
    for _ in range(100):
        residuals = (proba - hits) * w[:, None]
        gradient = (contrasts.T @ (residuals.T @ Z)).ravel() + penalty @ theta.ravel()
        shares = proba.astype(float)
        mean = ((shares @ contrasts)[:, :, None] * narrow[:, None]).reshape(n, m * q)
        hessian = penalty.astype(float) - (mean.T * w) @ mean
        for contrast, share in zip(contrasts, shares.T, strict=True):
            hessian += np.kron(np.outer(contrast, contrast), (narrow.T * (w * share)) @ narrow)
        step = np.linalg.solve(hessian, gradient.astype(float)).reshape(m, q)
        if np.linalg.norm(step) <= 1e-12 * np.linalg.norm(theta):
            solution = (contrasts @ (theta - step) @ whiten.T)[int(k == 2) :]
            intercept = solution[:, p:].sum(axis=1) - solution[:, :p] @ centre
            return solution[:, :p].astype(float), intercept.astype(float)
        with np.errstate(divide="ignore"):
            while not (trial := evaluate(theta - step))[1] <= loss * (1 + 1e-13):
                step /= 2
        theta, (proba, loss) = theta - step, trial
    raise AssertionError("the oracle did not converge")


def separated(X, y):
    """Whether some direction raises a row's own class and lowers none: then no maximum exists."""
    Z, labels = np.column_stack([X, np.ones(len(X))]), np.unique(y, return_inverse=True)[1]
    unit = np.eye(labels.max() + 1)
    leads = (unit[labels][:, None] - unit)[..., None] * Z[:, None, None]
    margins = leads.reshape(len(X) * len(unit), -1)
    best = linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return -best.fun > 1e-6


def published(reference_data, table):
    return json.loads((reference_data / "esl" / "published.json").read_text())[table]


def assert_vowel_errors(reference_data, model, method):
    """Table 4.1 of The Elements of Statistical Learning, to the row."""
    sets = {s: pd.read_csv(reference_data / "esl" / f"vowel_{s}.csv") for s in ("train", "test")}
    model.fit(sets["train"].drop(columns="y"), sets["train"].y)
    expected = published(reference_data, "table_4_1")["methods"][method]
    for name, rows in sets.items():
        assert (model.predict(rows.drop(columns="y")) != rows.y).sum() == expected[f"{name}_errors"]
