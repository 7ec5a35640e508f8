"""Categorical columns, against textbook models of indicator matrices built by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from class_oracles import class_moments, gaussian_log_proba, newton_logistic
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_fit, random_weights, split, svd_least_squares
from sklearn import linear_model

import fastlin
from fastlin import Categorical, LinearRegression

MODELS = {
    "linear": (LinearRegression, {}),
    "ridge": (fastlin.Ridge, {"alpha": 3.0}),
    "lda": (fastlin.LinearDiscriminantAnalysis, {}),
    "qda": (fastlin.QuadraticDiscriminantAnalysis, {"reg_param": 0.1}),
    "logistic": (fastlin.LogisticRegression, {"tol": 1e-11}),
    "perceptron": (fastlin.Perceptron, {"shuffle": False, "max_iter": 2, "tol": None}),
}
ONE_PASS = ["linear", "ridge", "lda", "qda"]
every_model = pytest.mark.parametrize("name", MODELS)
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


def make(name, **settings):
    kind, defaults = MODELS[name]
    return kind(**defaults | settings)


def table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "town": rng.choice(list("dbca"), n_rows),
            "x": rng.normal(size=n_rows) + 2,
            "door": rng.choice(["shut", "open"], n_rows),
            "z": rng.normal(size=n_rows),
            "lot": rng.choice(list("pqr"), n_rows),
        }
    )


def target(name, X, n_classes=3):
    rng = np.random.default_rng(5)
    y = X.x + (X.town == "b") - (X.door == "open") + 2 * rng.normal(size=len(X))
    if name in ("linear", "ridge"):
        return y.to_numpy()
    return np.digitize(y, [1.0, 2.5][: n_classes - 1])


def indicators(X):
    """The terms as a frame, with each text column's first level left out."""
    terms = {}
    for name, column in X.items():
        if column.dtype.kind in "biuf":
            terms[name] = column
        else:
            terms |= {f"{name}[{level}]": column == level for level in sorted(set(column))[1:]}
    return pd.DataFrame(terms).astype(float)


def scores(model, X):
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    return getattr(model, method)(X)


def with_every_town(terms, X):
    """The terms without an intercept, where the first category keeps its reference level too."""
    (reference,) = (town for town in set(X.town) if f"town[{town}]" not in terms)
    terms, first = terms.copy(), terms.columns.str.startswith("town[").argmax()
    terms.insert(int(first), f"town[{reference}]", (X.town == reference).astype(float))
    return terms


def assert_textbook(name, model, X, terms, y, weights=None):
    intercept = getattr(model, "fit_intercept", True)
    terms = terms if intercept else with_every_town(terms, X)
    assert model.terms_ == list(terms.columns)
    Z = terms.to_numpy()
    if name in ("lda", "qda"):
        priors, means, spreads = class_moments(Z, y, weights)
        pooled, shrunk = np.tensordot(priors, spreads, 1), 0.9 * spreads + 0.1 * np.eye(Z.shape[1])
        expected = gaussian_log_proba(Z, priors, means, pooled if name == "lda" else shrunk)
        assert_allclose(model.means_, means, atol=1e-11)
        assert_allclose(model.predict_log_proba(X), expected, atol=1e-9)
        return
    if name == "logistic":
        coef, offset = newton_logistic(Z, y, weights, fit_intercept=intercept)
    elif name == "perceptron":
        peer = linear_model.Perceptron(fit_intercept=intercept, **MODELS[name][1])
        coef, offset = peer.fit(Z, y, sample_weight=weights).coef_, peer.intercept_
    else:
        coef, offset, _ = svd_least_squares(Z, y, weights, intercept, getattr(model, "alpha", 0))
    assert_allclose(model.coef_, coef, rtol=1e-9, atol=1e-9)
    assert_allclose(model.intercept_, offset, rtol=1e-9, atol=1e-9)
    found = getattr(model, "decision_function", model.predict)(X)
    assert_allclose(found, np.squeeze(Z @ coef.T + offset), atol=1e-8)


@every_model
@pytest.mark.parametrize(
    "columns", ["town x door z lot", "x town", "town lot door", "door"], ids=str
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_levels_are_indicators(name, columns, weighted, n_classes):
    X, y = table()[columns.split()], target(name, table(), n_classes)
    weights = random_weights(len(X)) if weighted else None
    assert_textbook(name, make(name).fit(X, y, weights), X, indicators(X), y, weights)


@every_model
@pytest.mark.parametrize("weighted", [False, True])
def test_many_rows(name, weighted):
    X = table(100_003)[["town", "x", "door"]]
    y, weights = target(name, X, 2), random_weights(len(X)) if weighted else None
    assert_textbook(name, make(name).fit(X, y, weights), X, indicators(X), y, weights)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in MODELS]
    + [(name, {"fit_intercept": False}) for name in MODELS if name not in ("lda", "qda")]
    + [("linear", {"solver": solver}) for solver in ("qr", "cholesky")],
    ids=str,
)
def test_signs_references_and_declared_numbers(name, settings):
    X = table().assign(lot=lambda X: X.lot.map({"p": 2, "q": 10, "r": 1}))
    basis = {"door": Categorical(coding="sign"), "town": Categorical("c"), 4: Categorical()}
    terms = {f"town[{level}]": X.town == level for level in "abd"}
    terms |= {"x": X.x, "door[shut]": np.where(X.door == "shut", 1, -1), "z": X.z}
    terms |= {f"lot[{level}]": X.lot == level for level in (2, 10)}
    y = target(name, X)
    model = make(name, basis=basis, **settings).fit(X, y)
    assert_textbook(name, model, X, pd.DataFrame(terms).astype(float), y)


@pytest.mark.parametrize("name", ONE_PASS)
@pytest.mark.parametrize("ascending", [True, False])
def test_levels_and_classes_may_first_appear_in_any_chunk(name, ascending, fit):
    X = table().assign(y=target(name, table())).sort_values(["town", "y"], ascending=ascending)
    y, weights = X.pop("y").to_numpy(), random_weights(len(X))
    assert_textbook(name, fit(make(name), X, y, weights, size=57), X, indicators(X), y, weights)


@every_model
def test_awkward_chunks(name):
    """Empty, of one row, weightless, with reordered columns, and with a level only in the last."""
    X = table().sort_values("town", ascending=False)
    y, w, ghost = target(name, X), random_weights(len(X)), X[:5].assign(town="A")
    parts = [(X[a:b], y[a:b], w[a:b]) for a, b in [(0, 0), (0, 1), (1, 250), (0, 0)]]
    parts += [(ghost, y[:5], np.zeros(5)), (X[250:].iloc[:, ::-1], y[250:], w[250:])]
    model = make(name).fit(fastlin.chunks(lambda: iter(parts)))
    assert model.n_obs_ == len(X)
    assert_textbook(name, model, X.iloc[:, ::-1], indicators(X), y, w)


@pytest.mark.parametrize("name", ONE_PASS)
def test_merge_matches_columns_by_name_or_refuses(name):
    X, y = table(), target(name, table())
    first, second = make(name).fit(X[:200], y[:200]), make(name).fit(X[200:].iloc[:, ::-1], y[200:])
    with pytest.raises(ValueError, match="same order"):
        first.merge(second)
    assert_textbook(name, first.partial_fit(X[200:].iloc[:, ::-1], y[200:]), X, indicators(X), y)


@every_model
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_level_seen_only_in_dropped_rows_does_not_exist(name, library):
    X, y = table(), target(name, table())
    columns = X.assign(y=y).to_dict("list")
    columns["town"][3], columns["town"][7], columns["x"][7] = None, "A", None
    source = fastlin.scan(library(columns), target="y", missing="drop")
    model, kept = make(name).fit(source), X.drop([3, 7])
    assert (model.n_obs_, model.n_dropped_) == (398, 2)
    assert_textbook(name, model, kept, indicators(kept), y[kept.index])
    assert np.flatnonzero(pd.isna(model.predict(source))).tolist() == [3, 7]
    with pytest.raises(ValueError, match=r"'town'.*missing.*row 3"):
        make(name).fit(fastlin.scan(library(columns), target="y"))


@every_model
def test_a_column_of_one_level_has_no_term(name):
    X, y = table().assign(lot="p"), target(name, table())
    assert_textbook(name, make(name).fit(X, y), X, indicators(X), y)


@every_model
def test_unseen_levels_follow_the_policy(name):
    X, y = table(), target(name, table())
    new, usual = (X[:3].assign(town=["b", level, "c"]) for level in ("new", "a"))
    model = make(name).fit(X, y)
    expected = scores(model, usual)
    with pytest.raises(ValueError, match=r"'town'.*'new'.*unseen="):
        model.predict(new)
    assert_array_equal(scores(model.set_params(unseen="reference"), new), expected)
    expected[1] = np.nan
    assert_allclose(scores(model.set_params(unseen="missing"), new), expected, rtol=1e-14)
    assert pd.isna(model.predict(new)).tolist() == [False, True, False]


ORDER = ["unused", "c", "a", "d", "b"]


@every_model
@pytest.mark.parametrize(
    ("convert", "levels"),
    [
        (lambda X: X.assign(town=pd.Categorical(X.town, ORDER, ordered=True)), "adb"),
        (lambda X: X.assign(town=pd.Categorical(X.town, ORDER)), "bcd"),
        (lambda X: pl.from_pandas(X).cast({"town": pl.Enum(ORDER)}), "adb"),
        (lambda X: pl.from_pandas(X).cast({"town": pl.Categorical}), "bcd"),
        (lambda X: pa.table(X.assign(town=pd.Categorical(X.town, ORDER, ordered=True))), "adb"),
    ],
)
def test_only_a_declared_order_moves_the_reference(name, convert, levels):
    X, y = table()[["x", "town"]], target(name, table())
    terms = pd.DataFrame({"x": X.x} | {f"town[{k}]": 1.0 * (X.town == k) for k in levels})
    assert_textbook(name, make(name).fit(convert(X), y), X, terms, y)


@pytest.mark.parametrize(
    "redundant",
    [
        lambda X: X.town.map({"a": "east", "b": "west", "c": "west", "d": "east"}),
        lambda X: X.town.map({"a": 0.1, "b": 0.7, "c": -3.3, "d": 1.9}),
    ],
    ids=["nested", "numeric"],
)
@pytest.mark.parametrize("n_rows", [400, 100_003])
@pytest.mark.parametrize("name", ["linear", "lda", "logistic"])
def test_a_function_of_the_levels_is_collinear(name, redundant, n_rows):
    X = table(n_rows)[["town", "x", "door"]]
    y, more = target(name, X, 2), X.assign(area=redundant)
    settings = {"C": np.inf} if name == "logistic" else {}
    with pytest.warns(fastlin.RankWarning, match="area"):
        model = make(name, **settings).fit(more, y)
    if name == "linear":
        assert_fit(model, svd_least_squares(indicators(more), y), 1e-10)
    assert_allclose(scores(model, more), scores(make(name, **settings).fit(X, y), X), atol=1e-9)


def test_two_thousand_levels_give_the_within_estimator():
    rng = np.random.default_rng(0)
    shop = rng.permutation(np.arange(20_000) % 2_000)
    x = rng.normal(size=len(shop)) + shop / 500
    rows = pd.DataFrame({"x": x, "y": 2 * x + np.sin(shop) + rng.normal(size=len(x))})
    within, means = rows - rows.groupby(shop).transform("mean"), rows.groupby(shop).mean()
    slope = within.x @ within.y / (within.x @ within.x)
    effects = (means.y - slope * means.x).to_numpy()
    model = LinearRegression(basis={1: Categorical()}).fit(np.column_stack([x, shop]), rows.y)
    assert_allclose(model.coef_, [slope, *effects[1:] - effects[0]], atol=1e-11)


@pytest.mark.parametrize("name", ONE_PASS)
def test_a_number_is_the_same_level_in_a_frame_and_a_text_file(name, tmp_path):
    X, y = table()[["x"]].assign(lot=np.arange(400) % 3), target(name, table())
    X.assign(y=y)[200:].to_csv(path := tmp_path / "rest.csv", index=False)
    rest, terms = fastlin.scan(path, target="y"), indicators(X.astype({"lot": str}))
    first, second = (make(name, basis={"lot": Categorical()}) for _ in range(2))
    first.fit(X[:200], y[:200])
    assert_textbook(name, first.merge(second.fit(rest)), X, terms, y)
    assert_textbook(name, first.partial_fit(rest), X, terms, y)


@pytest.mark.parametrize("key", ["code", 1, -1])
def test_declared_codes_stay_as_written(key, tmp_path):
    X, y = table()[["x"]].assign(code=["01", "1", "02", "2"] * 100), target("linear", table())
    X.assign(y=y).to_csv(path := tmp_path / "codes.csv", index=False)
    model = LinearRegression(basis={key: Categorical()}).fit(fastlin.scan(path, target="y"))
    assert model.terms_ == ["x", "code[1]", "code[02]", "code[2]"]


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_a_date_is_the_same_level_in_any_unit(unit):
    days = np.datetime64("2024-01-01", "us") + np.arange(400) % 3 * np.timedelta64(1, "D")
    X, y = table()[["x"]].assign(day=days), target("linear", table())
    model = LinearRegression(basis={"day": Categorical()}).fit(X, y)
    assert_array_equal(model.predict(X.astype({"day": f"M8[{unit}]"})), model.predict(X))


def test_parts_may_declare_the_order_of_only_their_own_levels():
    X, y = table()[["x", "town"]], target("linear", table())
    early = (X.town < "c").to_numpy()
    first, second = (
        LinearRegression().fit(X[rows].astype({"town": pd.CategoricalDtype(order, True)}), y[rows])
        for rows, order in [(early, list("ba")), (~early, list("dcba"))]
    )
    expected = ["x", "town[c]", "town[b]", "town[a]"]
    assert first.merge(second).terms_ == second.merge(first).terms_ == expected


def test_several_targets(fit):
    X = table().sort_values("lot")
    y = np.column_stack([target("linear", X), X.z**2])
    assert_fit(fit(LinearRegression(), X, y), svd_least_squares(indicators(X), y))


def test_the_perceptron_meets_levels_in_later_calls():
    X = table().sort_values("town")
    y, model, peer = target("perceptron", X), make("perceptron"), linear_model.Perceptron()
    for rows, terms, labels in split(90, X, indicators(X), y):
        model.partial_fit(rows, labels, classes=[0, 1, 2])
        peer.set_params(shuffle=False).partial_fit(terms, labels, classes=[0, 1, 2])
    assert_allclose(model.decision_function(X), peer.decision_function(indicators(X)), atol=1e-10)


@every_model
def test_nullable_numbers_beside_booleans(name):
    X, y = table()[["x", "z"]].assign(z=lambda X: X.z > 0), target(name, table())
    nullable = X.astype({"x": "Float64"})
    assert_textbook(name, make(name).fit(nullable, y), nullable, X.astype(float), y)
    nullable.loc[9, "x"] = pd.NA
    with pytest.raises(ValueError, match=r"'x'.*missing.*row 9"):
        make(name).fit(nullable, y)


@every_model
def test_a_target_in_another_order_is_refused(name):
    with pytest.raises(ValueError, match="index"):
        make(name).fit(table().sort_values("x"), pd.Series(target(name, table())))


@pytest.mark.parametrize("name", ["logistic", "perceptron"])
def test_an_iterator_is_refused_before_it_is_read(name):
    parts = split(100, table(), target(name, table()))
    with pytest.raises(ValueError, match=r"chunks\(function\)"):
        make(name).fit(fastlin.chunks(parts))
    assert len(list(parts)) == 4


@every_model
@pytest.mark.parametrize("size", [6_000, 1_000])
def test_an_identifier_is_refused_by_name_before_the_end(name, size):
    X = table(18_000).assign(ticket=[f"t{k}" for k in range(18_000)])

    def parts():
        yield from split(size, X, target(name, X))
        assert size > 5_000, "the limit on levels was passed 13 chunks ago"

    with pytest.raises(ValueError, match=r"'ticket' has more than 5,000 levels"):
        make(name).fit(fastlin.chunks(parts))


@every_model
@pytest.mark.parametrize(
    ("basis", "message"),
    [
        ({"town": Categorical(coding="sign")}, "'town' has 4 levels"),
        ({"town": Categorical("e")}, r"'town'.*'e'"),
    ],
)
def test_an_impossible_coding_is_refused(name, basis, message):
    with pytest.raises(ValueError, match=message):
        make(name, basis=basis).fit(table(), target(name, table()))
