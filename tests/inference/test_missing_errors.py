"""A standard error is valid, or it is missing and a note says why."""

import math
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import easy_problem, random_weights, split
from sklearn.base import clone

import fastlin
from fastlin import LinearRegression, LogisticRegression

X, Y = easy_problem(240, 3)
WEIGHTS = random_weights(len(X))
NOISE = np.random.default_rng(4).logistic(size=len(X))
LABELS = (np.median(Y) < Y + 3 * NOISE).astype(int)
THREE = np.digitize(Y + 3 * NOISE, np.quantile(Y, [0.3, 0.6]))
SITE = np.arange(len(X)) // 40
ORDER = np.random.default_rng(5).permutation(len(X))
ROBUST = [{"cov": "HC1"}, {"cov": "cluster", "groups": np.arange(len(X)) % 17}]

robust = pytest.mark.parametrize("options", ROBUST, ids=["HC1", "cluster"])
every_model = pytest.mark.parametrize(
    "model, y",
    [
        (LinearRegression(), Y),
        (LinearRegression(fit_intercept=False), Y),
        (LogisticRegression(C=np.inf), LABELS),
        (LogisticRegression(C=np.inf, tol=1e-3, fit_intercept=False), LABELS),
        (LogisticRegression(C=np.inf), THREE),
    ],
    ids=["linear", "origin", "binary", "rough", "multinomial"],
)


def logit(**parameters):
    return LogisticRegression(C=np.inf, **parameters)


def reopened(model, folder):
    model.save(folder / "model")
    return fastlin.load(folder / "model")


@pytest.mark.parametrize("y", [LABELS, THREE], ids=["two", "three"])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 9}], ids=str)
def test_class_weights_have_only_robust_errors(class_weight, y, tmp_path):
    model = reopened(logit(class_weight=class_weight).fit(X[:201], y[:201]), tmp_path)
    summary = model.summary()
    assert np.isnan([*summary.se.ravel(), summary.aic, summary.bic]).all()
    assert "class_weight" in summary.notes[0]
    assert np.isfinite(model.summary(X[:201], y[:201], cov="HC1").p_value).all()
    with pytest.raises(ValueError, match=r"class_weight|two classes"):
        model.predict_interval(X)


def test_equal_class_weights_change_nothing():
    found, plain = logit(class_weight={0: 5, 1: 5}).fit(X, LABELS), logit().fit(X, LABELS)
    for name in "se", "aic", "null_deviance":
        assert_allclose(getattr(found.summary(), name), getattr(plain.summary(), name))
    assert_allclose(found.predict_interval(X), plain.predict_interval(X))


@pytest.mark.parametrize("cov", ["HC1", "HC3", "cluster"])
def test_class_weights_are_not_frequencies(cov):
    counts, model = np.arange(len(X)) % 4, logit(class_weight={1: 9})

    def summary(*data, groups):
        groups = groups if cov == "cluster" else None
        return model.fit(*data).summary(*data, cov=cov, groups=groups, weights="frequency")

    found = summary(X, LABELS, counts, groups=SITE)
    expected = summary(X.repeat(counts, 0), LABELS.repeat(counts), groups=SITE.repeat(counts))
    assert_allclose(found.se, expected.se, equal_nan=False)
    assert found.n_obs == pytest.approx(counts.sum())


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, *ROBUST], ids=lambda o: o.get("cov"))
@pytest.mark.parametrize(
    "terms, y",
    [
        (X, X @ [0.1, 0, -0.7] + 0.3),
        (X, X[:, 0] + 1e9),
        (X + 1e3, (X + 1e3) @ [0.1, -0.1, 0]),
        (X * 1e-200, X[:, 0] * 1e-100 / 3),
        (X.astype("f4"), X.astype("f4") @ np.array([0.1, 0, -0.7], "f4")),
        (X, np.full(len(X), 0.1)),
    ],
    ids=["plain", "far target", "far columns", "tiny", "float32", "constant"],
)
def test_a_perfect_fit_has_no_tests(terms, y, options, fit):
    summary = fit(LinearRegression(), terms, y, WEIGHTS).summary(terms, y, WEIGHTS, **options)
    assert_array_equal(summary.se, 0)
    assert np.isnan([*summary.p_value, *summary.conf_int.ravel(), summary.f_p_value]).all()
    assert np.isnan(summary.loglik) and "perfect" in summary.notes[0]


@pytest.mark.parametrize("solver", ["auto", "qr", "cholesky"])
@pytest.mark.parametrize("shape", [(100_000, 8), (3000, 200)])
def test_a_large_perfect_fit(shape, solver):
    terms = easy_problem(*shape)[0]
    y = terms[:, 1:] @ np.linspace(-1, 1, shape[1] - 1)
    summary = LinearRegression(solver=solver).fit(terms, y).summary(terms, y, cov="HC1")
    assert np.isnan(summary.p_value).all()
    assert ("solver='auto'" if solver == "cholesky" else "perfect") in summary.notes[0]


@pytest.mark.parametrize("options", [{}, *ROBUST], ids=lambda o: o.get("cov"))
@pytest.mark.parametrize("offset, size", [(0, 1e-11), (1.7e9, 1e-3)])
def test_slight_noise_is_still_noise(offset, size, options):
    y = X @ [2, 0, -3] + offset + size * NOISE
    summary = LinearRegression().fit(X, y).summary(X, y, **options)
    expected = LinearRegression().fit(X, NOISE).summary(X, NOISE, **options).se * size
    assert_allclose(summary.se, expected, rtol=2e-3, equal_nan=False)
    assert not summary.notes


@pytest.mark.parametrize(
    "model, y",
    [
        (LinearRegression(), NOISE),
        (LinearRegression(), NOISE + 1e9),
        (LinearRegression(solver="cholesky"), NOISE + 100 * SITE),
        (logit(), NOISE > 0),
        (logit(tol=1e-2), NOISE > 0),
        (logit(), np.digitize(NOISE, [-1, 1])),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_clusters_with_their_own_indicators_leave_only_noise(model, y, weights):
    frame = pd.DataFrame({"site": SITE.astype(str)})
    summary = model.fit(frame, y, weights).summary(frame, y, weights, cov="cluster", groups=SITE)
    assert np.isnan([*summary.se.ravel(), summary.f_statistic]).all()
    assert "rounding noise" in summary.notes[0]


def test_a_column_that_varies_within_the_clusters_keeps_its_error():
    terms = np.column_stack([np.arange(len(X)) % 40 - 19.5, np.eye(6)[SITE, 1:]])
    summary = LinearRegression().fit(terms, Y).summary(terms, Y, cov="cluster", groups=SITE)
    peer = sm.OLS(Y, sm.add_constant(terms)).fit(cov_type="cluster", cov_kwds={"groups": SITE})
    assert_allclose(summary.se, [np.nan, peer.bse[1], *[np.nan] * 5])
    assert "'x0'" not in summary.notes[0] and "no F test" in summary.notes[1]


@pytest.mark.parametrize("n_rows", [240, 120_000])
@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_levels_without_residuals_have_no_robust_error(cov, n_rows):
    level, rng = np.arange(n_rows) % 4, np.random.default_rng(0)
    y = 0.1 + level / 3 + np.array([0, 0, 1e-9, 1])[level] * rng.normal(size=n_rows)
    frame, size = pd.DataFrame({"g": level.astype(str)}), n_rows // 4
    summary = LinearRegression().fit(frame, y).summary(frame, y, cov=cov)
    spread = [y[level == k].std() * size**0.5 / (size - (cov == "HC3")) for k in (2, 3)]
    assert_allclose(summary.se, [np.nan, np.nan, *spread], rtol=1e-4)
    assert "'intercept', 'g[1]' would be rounding noise" in summary.notes[0]


def one_changed(y):
    changed = y.copy()
    changed[7] = y[np.argmax(y != y[7])]
    return changed


@robust
@every_model
@pytest.mark.parametrize(
    "other",
    [
        lambda y: (X, y[ORDER], WEIGHTS),
        lambda y: (X, one_changed(y), WEIGHTS),
        lambda y: (X, y.max() - y, WEIGHTS),
        lambda y: (X[:, ::-1], y, WEIGHTS),
        lambda y: (X * [1, 1, 1.01], y, WEIGHTS),
        lambda y: (X * 1e100, y, WEIGHTS),
        lambda y: (X, y, WEIGHTS[ORDER]),
        lambda y: (X, y, WEIGHTS * 2),
    ],
)
def test_other_rows_are_refused(other, model, y, options, tmp_path):
    loaded = reopened(model.fit(X, y, WEIGHTS), tmp_path)
    with pytest.raises(ValueError, match="same X, y and sample_weight"):
        loaded.summary(*other(y), **options)


@pytest.mark.parametrize("model", [LinearRegression(), logit()])
def test_shuffling_is_noticed_where_the_columns_explain_nothing(model):
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame({"g": rng.choice(list("abc"), 300_000)}), rng.random(300_000) < 0.5
    with pytest.raises(ValueError, match="not the rows"):
        model.fit(frame, y).summary(frame, rng.permutation(y), cov="HC1")


@robust
@every_model
def test_the_same_rows_may_come_in_any_order_and_chunks(model, y, options):
    expected = model.fit(X, y, WEIGHTS).summary(X, y, WEIGHTS, **options).se
    source = fastlin.chunks(lambda: split(7, X[ORDER], y[ORDER], WEIGHTS[ORDER]))
    moved = {name: value if name == "cov" else value[ORDER] for name, value in options.items()}
    assert_allclose(model.summary(source, **moved).se, expected, rtol=1e-10, equal_nan=False)


@every_model
@pytest.mark.parametrize("name", ["coef_", "intercept_"])
def test_edited_coefficients_are_refused(name, model, y, tmp_path):
    model = clone(model).fit(X, y)
    before, fitted = model.summary(X, y, cov="HC1").se, getattr(model, name)
    setattr(model, name, fitted + 1e-5)
    for edited in model, reopened(model, tmp_path):
        with pytest.raises(ValueError, match="was set after the fit"):
            edited.summary()
        with pytest.raises(ValueError, match=r"was set after the fit|two classes"):
            edited.predict_interval(X)
    setattr(model, name, fitted)
    assert_allclose(model.summary(X, y, cov="HC1").se, before, equal_nan=False)


# What a note must say for each figure that is missing.
EXCUSES = {
    "se": "standard errors|robust errors",
    "p_value": "p-values|tests|robust errors|standard errors",
    "aic": "AIC|likelihood|No rows are left",
    "df_resid": "residual df",
    "condition_number": "condition number",
}
OF_REGRESSION = {"r2": "R-squared", "f_p_value": "F test|p-values|tests", "sigma": "noise"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "cluster"])
@pytest.mark.parametrize(
    "model, terms, y",
    [
        (LinearRegression(), X[:4], Y[:4]),
        (LinearRegression(), X[:2], Y[:2]),
        (LinearRegression(), X, 0 * Y),
        (LinearRegression(), 0 * X, Y),
        (LinearRegression(fit_intercept=False), 0 * X, Y),
        (LinearRegression(), X, Y),
        (fastlin.Ridge(), X, 0 * Y),
        (LogisticRegression(), X, LABELS),
        (logit(max_iter=1), X, LABELS),
        (logit(class_weight={0: 2}), X, THREE),
        (logit(), X[:, [0, 0]], X[:, 0] > X[:, 0].mean()),
        (logit(fit_intercept=False), 0 * X, LABELS),
    ],
)
def test_every_missing_figure_has_a_note(model, terms, y, cov):
    groups = np.arange(len(y)) % 2 if cov == "cluster" else None
    summary = model.fit(terms, y).summary(terms, y, cov=cov, groups=groups)
    excuses = EXCUSES | ({} if hasattr(model, "classes_") else OF_REGRESSION)
    for name, excuse in excuses.items():
        if not np.isfinite(getattr(summary, name)).all():
            assert re.search(excuse, " ".join(summary.notes)), name
    assert summary.loglik != math.inf


@pytest.mark.parametrize("n_rows", [2000, 60_000])
@pytest.mark.parametrize("make", [LinearRegression, logit])
@pytest.mark.parametrize("kind", ["float32 sum", "noise"])
def test_a_column_of_rounding_leaves_the_other_errors(kind, make, n_rows):
    rng = np.random.default_rng(0)
    terms = rng.uniform(10, 99, (n_rows, 3)).astype("f4")
    y = terms @ [1, -1, 1] - 50 + 30 * rng.logistic(size=n_rows) > 0
    if kind == "noise":
        extra, known = np.sin(np.pi * (np.arange(n_rows) % 144)), [0, 1, 2, 3]
    else:
        extra, known = terms[:, 0] + terms[:, 1], [0, 3]
    padded = np.column_stack([terms, extra])
    with pytest.warns(fastlin.RankWarning):
        model = make().fit(padded, y)
    for options in {}, {"cov": "HC3"}, {"cov": "cluster", "groups": np.arange(n_rows) % 30}:
        se = model.summary(padded, y, **options).se
        assert np.flatnonzero(np.isfinite(se)).tolist() == known
        assert_allclose(
            se[known], make().fit(terms, y).summary(terms, y, **options).se[known], 1e-5
        )


@pytest.mark.parametrize("options", [{}, {"cov": "HC0"}, ROBUST[1]], ids=lambda o: o.get("cov"))
@pytest.mark.parametrize("logistic", [False, True])
def test_without_an_intercept_every_level_has_an_error(logistic, options):
    frame = pd.DataFrame({"site": SITE.astype(str), "a": X[:, 0]})
    terms, y = np.column_stack([np.eye(6)[SITE], X[:, 0]]), LABELS if logistic else Y
    model = (logit if logistic else LinearRegression)(fit_intercept=False).fit(frame, y)
    peer = (sm.GLM(y, terms, sm.families.Binomial()) if logistic else sm.OLS(y, terms)).fit(
        cov_type=options.get("cov", "nonrobust"),
        cov_kwds={"groups": options["groups"]} if "groups" in options else None,
    )
    assert_allclose(model.summary(frame, y, **options).se, peer.bse, rtol=1e-5)


@pytest.mark.parametrize(
    "offset, slope, size",
    [(1e7, 0, 2), (1e7, 0, 0.3), (1e6, 1, 0.2), (1e5, 1, 0.02), (1e5, 50, 0.02)],
)
def test_noise_in_the_last_bits_of_a_float32_target_is_noise(offset, slope, size):
    y = (offset + slope * X[:, 0] + size * NOISE).astype("f4")
    summary = LinearRegression().fit(X, y).summary()
    terms = np.c_[np.ones(len(X)), X]
    variance = np.linalg.lstsq(terms, y.astype(float) - offset)[1] / (len(X) - terms.shape[1])
    assert_allclose(summary.se**2, variance * np.linalg.inv(terms.T @ terms).diagonal())
    assert not summary.notes
