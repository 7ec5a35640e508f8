import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import cross_validate

import fastlin
from fastlin import plot


def axes():
    return Figure().subplots()


def drawn(ax, gid):
    (artist,) = [child for child in ax.get_children() if child.get_gid() == gid]
    return artist


def points(ax, gid):
    artist = drawn(ax, gid)
    return np.asarray(artist.get_offsets() if gid == "rows" else artist.get_xydata()).T


def in_pieces(X, y, count):
    return fastlin.chunks(zip(np.array_split(X, count), np.array_split(y, count), strict=True))


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 301
    X = pd.DataFrame(
        {
            "_kind": rng.choice(["_u", r"$\v$", "w"], n, p=[0.2, 0.2, 0.6]),
            r"$\a$": rng.uniform(1, 5, n),
            "b": rng.normal(size=n),
        }
    )
    y = np.log(X[r"$\a$"]) + X["b"] + (X["_kind"] == "w") + rng.normal(size=n)
    return X, y.to_numpy()


def test_matplotlib_is_optional():
    code = (
        "import sys; from fastlin import *; import fastlin; assert 'matplotlib' not in sys.modules;"
        "sys.modules['matplotlib'] = None; fastlin.plot"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install matplotlib" in result.stderr.splitlines()[-1]


def test_coefficients_show_the_intervals_of_a_summary(table):
    summary = fastlin.LinearRegression().fit(*table).summary(*table, cov="HC1", level=0.9)
    ax = plot.coefficients(summary, axes())
    dots, _, (bars,) = ax.containers[0]
    assert_allclose(dots.get_xdata().astype(float), summary.coef[1:])
    assert_allclose(np.array(bars.get_segments())[:, :, 0], summary.conf_int[1:])
    assert [label.get_text() for label in ax.get_yticklabels()] == summary.terms[1:]
    assert "90%" in ax.get_xlabel()
    ax.figure.draw_without_rendering()  # the names are not valid mathematics


@pytest.mark.parametrize("name", ["Ridge", "LogisticRegression", "Perceptron"])
def test_coefficients_without_intervals(table, name):
    model = getattr(fastlin, name)().fit(table[0], table[1] > 1)
    ax = plot.coefficients(model, axes(), intercept=True)
    expected = np.append(model.intercept_, model.coef_)
    assert_allclose(ax.containers[0][0].get_xdata().astype(float), expected)
    assert ax.get_xlabel() == "coefficient"


def test_only_the_strongest_of_many_coefficients_are_drawn():
    X = np.random.default_rng(1).normal(size=(300, 70))
    ax = plot.coefficients(fastlin.Ridge(1e-6).fit(X, X @ np.arange(70)), axes())
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"x{j}" for j in range(10, 70)]


def test_curve_bands_and_partial_residuals(table):
    X, y = table
    model = fastlin.LinearRegression(basis={r"$\a$": np.log}).fit(X, y)
    ax = plot.fit_curve(model, X[X.columns[::-1]], y, level=0.8, ax=axes())
    x, curve = points(ax, "fit")
    grid = pd.DataFrame({"_kind": "w", r"$\a$": x, "b": X["b"].median()})
    assert (x[0], x[-1]) == (X[r"$\a$"].min(), X[r"$\a$"].max())
    assert_allclose(curve, model.predict(grid))
    for kind in "mean", "prediction":
        outline = drawn(ax, kind).get_paths()[0].vertices[:, 1]
        assert_allclose(np.unique(outline), np.unique(model.predict_interval(grid, 0.8, kind)))
    along, heights = points(ax, "rows")
    errors = heights - np.interp(along, x, curve)
    assert_allclose(np.sort(errors), np.sort(y - model.predict(X)), atol=1e-4)
    ax.figure.draw_without_rendering()


def test_curve_over_levels_for_one_of_several_targets(table):
    X, y = table
    model = fastlin.LinearRegression().fit(X, np.column_stack([y, -y]))
    ax = plot.fit_curve(model, X, column="_kind", at={1: 2.0, "b": 0}, target=1, ax=axes())
    levels = [label.get_text() for label in ax.get_xticklabels()]
    grid = pd.DataFrame({"_kind": levels, r"$\a$": 2.0, "b": 0.0})
    assert_allclose(points(ax, "fit")[1], model.predict(grid)[:, 1])
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize(("name", "n_rows"), [("Ridge", 5), ("LinearRegression", 2)])
def test_curve_without_bands(name, n_rows):
    X, y = np.arange(n_rows)[:, None], np.arange(n_rows) ** 2
    ax = plot.fit_curve(getattr(fastlin, name)().fit(X, y), X, y, ax=axes())
    assert [own.get_gid() for own in ax.collections] == ["rows"]


def test_curve_names_the_target_of_a_source(table):
    rows = table[0].assign(price=table[1])
    model = fastlin.LinearRegression().fit(source := fastlin.scan(rows, target="price"))
    assert plot.fit_curve(model, source, ax=axes()).get_ylabel().startswith("price")
    assert len(plot.fit_curve(model, fastlin.scan(rows), ax=axes()).collections) == 2  # the bands


def test_residual_bins_hold_the_weighted_moments_of_the_used_rows():
    rng = np.random.default_rng(2)
    x, w = np.repeat([0.0, 1, 2], 4000), rng.choice([0.0, 1, 3], 12000)
    y = x**2 + rng.normal(size=len(x)) * (1 + x)
    y[::50] = np.nan
    rows = pd.DataFrame({"x": x, "y": y, "w": w})
    source = fastlin.scan(rows, target="y", weights="w", missing="drop")
    model = fastlin.LinearRegression().fit(source)
    ax = plot.residuals(model, source, ax=axes())
    fitted, means = points(ax, "mean")
    bars, extremes = ax.containers[0][2][0].get_segments(), points(ax, "extremes")[1]
    assert_allclose(fitted, model.predict([[0], [1], [2]]))
    for k, (_, own) in enumerate(rows.dropna().query("w > 0").groupby("x")):
        errors = own["y"] - fitted[k]
        assert_allclose(means[k], np.average(errors, weights=own["w"]))
        assert_allclose(bars[k][1, 1] - means[k], np.cov(errors, aweights=own["w"], ddof=0) ** 0.5)
        assert_allclose(extremes[k::3], [errors.min(), errors.max()])


@pytest.mark.parametrize("offset", [0, 1e12])
def test_residuals_do_not_depend_on_the_chunks(offset):
    rng = np.random.default_rng(3)
    X = np.sort(rng.lognormal(size=(50_000, 1)), axis=0)
    X[:2000] = 0  # the first chunk has no range
    y = offset + X[:, 0] + rng.normal(size=len(X))
    model = fastlin.LinearRegression().fit(X, y)
    whole = plot.residuals(model, X, y, ax=axes())
    streamed = plot.residuals(model, in_pieces(X, y, 37), ax=axes())
    assert points(whole, "rows").shape == (2, 2000)
    assert points(whole, "mean").shape == (2, 30)
    for gid in "rows", "mean", "extremes":
        assert_allclose(points(streamed, gid), points(whole, gid), atol=1e-12)


@pytest.mark.parametrize("draw", [plot.residuals, plot.fit_curve])
def test_memory_does_not_grow_with_the_rows(draw):
    X = np.random.default_rng(4).normal(size=(20_000, 2))
    y = X[:, 0] ** 2
    model, peaks = fastlin.LinearRegression(n_jobs=1).fit(X, y), []
    for count in 1, 5, 60:  # the first warms up
        tracemalloc.start()
        draw(model, fastlin.chunks(iter([(X, y)] * count)), ax=axes())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_regions_are_the_predictions(table):
    X, labels = table[0], np.array([r"$\no$", "_low", "high"])[np.digitize(table[1], [1, 2])]
    model = fastlin.LinearDiscriminantAnalysis().fit(X, labels)
    ax = plot.decision_regions(model, X, labels, columns=("b", 1), at={"_kind": "_u"}, ax=axes())
    image, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    b, a = np.meshgrid(np.linspace(left, right, len(image)), np.linspace(bottom, top, len(image)))
    grid = pd.DataFrame({"_kind": "_u", r"$\a$": a.ravel(), "b": b.ravel()})
    assert_array_equal(model.classes_[image.ravel()], model.predict(grid))
    legend = ax.get_legend()
    keys = zip(legend.get_texts(), legend.get_patches(), strict=True)
    colours = {text.get_text(): patch.get_facecolor() for text, patch in keys}
    shown = drawn(ax, "rows").get_facecolors()[points(ax, "rows")[0].argsort()]
    assert_allclose(shown, [colours[label] for label in labels[X["b"].argsort()]])
    ax.figure.draw_without_rendering()


def test_complexity_agrees_with_scikit_learn(table):
    X, y = table[0][["b"]].to_numpy(), table[1]
    models = {d: fastlin.LinearRegression(basis={0: fastlin.Polynomial(d)}) for d in (4, 1)}
    ax = plot.complexity(models, X, y, cv=3, ax=axes())
    for k, degree in enumerate(sorted(models)):
        scores = cross_validate(
            models[degree], X, y, cv=3, scoring="neg_mean_squared_error", return_train_score=True
        )
        assert_allclose(points(ax, "training")[:, k], [degree, -scores["train_score"].mean()])
        assert_allclose(points(ax, "validation")[:, k], [degree, -scores["test_score"].mean()])


def test_complexity_of_named_classifiers(table):
    X, y = table[0][["b"]], table[1] > 1
    model = fastlin.QuadraticDiscriminantAnalysis()
    ax = plot.complexity({r"$\q$": model}, X, y, cv=3, ax=axes())
    assert not hasattr(model, "classes_")
    assert_allclose(points(ax, "training")[1], 1 - model.fit(X, y).score(X, y))
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("cv", [None, 4])
def test_complexity_of_ridge_cv(table, cv):
    (X, y), alphas = table, [0.1, 10, 1000]
    w = np.random.default_rng(5).uniform(5, 9, len(y))
    model = fastlin.RidgeCV(alphas, cv=cv).fit(X, y, w)
    ax = plot.complexity(model, ax=axes())
    training, validation = points(ax, "training")[1], points(ax, "validation")[1]
    fits = [fastlin.Ridge(alpha).fit(X, y, w) for alpha in alphas]
    assert_allclose(
        training, [1 - fit.score(X, y, w) if cv else fit.rss_ / w.sum() for fit in fits]
    )
    assert_allclose(validation, 1 - model.cv_scores_ if cv else -model.cv_scores_ / w.mean())
    assert (validation > training).all()
    assert drawn(ax, "best").get_xdata()[0] == model.alpha_


def test_errors_name_the_cure(table):
    X, y = table
    line, lda = fastlin.Ridge().fit(X, y), fastlin.LinearDiscriminantAnalysis().fit(X, y > 1)
    for message, call in {
        "use decision_regions": lambda: plot.residuals(lda, X, y),
        "no column 'z'": lambda: plot.fit_curve(line, X, y, column="z"),
        "never saw": lambda: plot.fit_curve(line, X, y, at={"_kind": "z"}),
        "in every row": lambda: plot.fit_curve(line, X[:1]),
        "'b' has a missing value": lambda: plot.fit_curve(line, X.assign(b=np.nan), y),
        "target y has a missing value": lambda: plot.residuals(line, X, y * np.nan),
        "targets of the fit": lambda: plot.residuals(line, X, np.column_stack([y, y])),
        "two different numeric": lambda: plot.decision_regions(lda, X, columns=(0, 1)),
        "only once": lambda: plot.complexity({1: line}, fastlin.chunks(iter([(X, y)]))),
        "not fitted": lambda: plot.coefficients(fastlin.Ridge()),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_columns", [300, 25_000])
def test_complexity_of_a_wide_ridge_cv(n_columns, fit_intercept, cv):
    rng, alphas = np.random.default_rng(6), [1, 1e3, 1e5]
    X, y, w = rng.normal(size=(20, n_columns)), rng.normal(3, 1, (20, 2)), rng.uniform(1, 9, 20)
    model = fastlin.RidgeCV(alphas, fit_intercept=fit_intercept, cv=cv).fit(X, y, w)
    fits = [linear_model.Ridge(a, fit_intercept=fit_intercept).fit(X, y, w) for a in alphas]
    expected = [
        1 - fit.score(X, y, w) if cv else np.average((y - fit.predict(X)) ** 2, 0, w).mean()
        for fit in fits
    ]
    assert_allclose(points(plot.complexity(model, ax=axes()), "training")[1], expected, atol=1e-14)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_fit_too_wide_for_a_covariance_is_drawn_without_bands(fit_intercept):
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(10, 25_000)).repeat(2, axis=0), rng.normal(size=20)
    with pytest.warns(fastlin.RankWarning):
        model = fastlin.LinearRegression(fit_intercept=fit_intercept).fit(X, y)
    ax = plot.fit_curve(model, X, y, ax=axes())
    x, curve = points(ax, "fit")
    assert_allclose(np.diff(curve) / np.diff(x), model.coef_[0], rtol=1e-6)
    assert not {"mean", "prediction"} & {child.get_gid() for child in ax.get_children()}
