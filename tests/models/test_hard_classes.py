"""Ordinary numbers, weights and labels that break other libraries' classifiers."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from class_oracles import class_problem
from numpy.testing import assert_allclose, assert_array_equal
from oracles import peak_bytes, random_weights, split
from scipy.special import log_softmax

from fastlin import (
    LinearDiscriminantAnalysis as LDA,
    LogisticRegression,
    QuadraticDiscriminantAnalysis as QDA,
    RankWarning,
    chunks,
    scan,
)

pytestmark = pytest.mark.numerical
MODELS = {"lda": LDA, "qda": QDA, "logistic": partial(LogisticRegression, C=np.inf)}
collinear = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")


@pytest.fixture(params=MODELS)
def Model(request):
    return MODELS[request.param]


@pytest.fixture(params=[(200, 2, 2), (70_000, 2, 3)], ids=["short", "long"])
def data(request):
    return class_problem(*request.param)


@pytest.fixture
def short():
    return class_problem(200, 2, 3)


def assert_same(model, X, reference, reference_X=None):
    """The same probabilities, to what two fits of eight digits allow."""
    expected = reference.predict_proba(X if reference_X is None else reference_X)
    assert_allclose(model.predict_proba(X), expected, atol=5e-8, equal_nan=False)


@pytest.mark.parametrize("units", [[1e4, 1e-4], 1e-3, 1e200, 1e-200, [1e200, 1e-200]], ids=str)
def test_units_do_not_matter(Model, data, units):
    X, y = data
    assert_same(Model().fit(X * units, y), X * units, Model().fit(X, y), X)


@pytest.mark.parametrize("offset", [1.7e9, 1.7e12])
def test_offsets_do_not_matter(Model, data, offset):
    X, y = data
    moved = X + np.array([offset, 0])
    X = moved - [offset, 0]  # rounded as the moved values are
    assert_same(Model().fit(moved, y), moved, Model().fit(X, y), X)


@pytest.mark.parametrize("gap", [1e-3, 1e-6])
def test_nearly_collinear_columns(Model, data, gap):
    X, y = data
    close = np.column_stack([X[:, 0], X[:, 0] + gap * X[:, 1]])
    X = np.column_stack([X[:, 0], (close[:, 1] - X[:, 0]) / gap])
    assert_same(Model().fit(close, y), close, Model().fit(X, y), X)


FORMS = {
    "float32": lambda X: (X + 5000).astype(np.float32),
    "uint8": lambda X: X.astype(np.uint8),
    "int64": lambda X: X.astype(np.int64) + 2**40,
    "bool": lambda X: X % 2 == 0,
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda X: np.broadcast_to(X, X.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_is_as_float64(Model, data, form):
    X, y = FORMS[form]((data[0] * 20 + 128).round().clip(0, 255)), data[1]
    plain = np.array(X, float, order="C")
    assert_same(Model().fit(X, y), X, Model().fit(plain, y), plain)


@collinear
def test_a_constant_column_changes_nothing(Model, data):
    X, y = data
    padded = np.column_stack([X, np.full(len(X), 0.1)])
    model = Model().fit(padded, y)
    assert_same(model, padded, Model().fit(X, y), X)
    assert Model is QDA or not model.coef_[:, 2].any()


def test_a_repeated_column_is_named_and_shares_its_coefficient(Model, data):
    X, y = data
    frame = pd.DataFrame(X[:, [0, 0, 1]], columns=["one", "twin", "other"])
    with pytest.warns(RankWarning, match=r"'one'.*'twin'"):
        model = Model().fit(frame, y)
    assert_same(model, frame, Model().fit(X, y), X)
    if Model is not QDA:
        assert_allclose(model.coef_[:, 0], model.coef_[:, 1], rtol=1e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_located_and_leaves_the_model(Model, data, bad):
    X, y = data
    model, spoilt, row = Model().fit(X, y), X.copy(), len(X) - 3
    spoilt[row, 1] = bad
    for call in (
        lambda: model.fit(spoilt, y + 1),
        lambda: model.predict(spoilt),
        lambda: model.predict_proba(spoilt),
    ):
        with pytest.raises(ValueError, match=rf"\b({row}|{row:,})\b"):
            call()
    with pytest.raises(ValueError, match=r"Column 1 .* row 7 of chunk 1"):
        model.fit(chunks(lambda: split(len(X) - 10, spoilt, y + 1)))
    assert_array_equal(model.predict(X), Model().fit(X, y).predict(X))


def test_masked_values_are_missing(Model, short):
    X, y = short
    X[5, 1] = -9999
    with pytest.raises(ValueError, match="row 5"):
        Model().fit(np.ma.masked_equal(X, -9999), y)


def test_rows_of_weight_zero_do_not_exist(Model, data):
    X, y = data
    X[:50] = 1e200
    model = Model().fit(X, y, np.arange(len(y)) >= 50)
    assert_same(model, X[50:], Model().fit(X[50:], y[50:]))
    assert model.n_obs_ == len(y) - 50


@pytest.mark.parametrize("weight", [1e-300, 1e-12, 1e300])
def test_the_scale_of_the_weights_does_not_matter(Model, data, weight):
    X, y = data
    assert_same(Model().fit(X, y, np.full(len(y), weight)), X, Model().fit(X, y))


@pytest.mark.parametrize(
    "Model",
    [*MODELS.values(), LogisticRegression, partial(LDA, shrinkage="auto")],
    ids=[*MODELS, "penalised", "shrunk"],
)
def test_whole_weights_repeat_rows(Model, short):
    X, y = short
    X[:, 1] += X[:, 0]
    counts = np.arange(len(y)) % 4
    repeated = Model().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same(Model().fit(X, y, counts), X, repeated)


@pytest.mark.parametrize("weights", [np.r_[-1, np.ones(199)], np.zeros(200)], ids=["minus", "zero"])
def test_impossible_weights(Model, short, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        Model().fit(*short, weights)


@collinear
def test_lda_does_not_ignore_a_column_equal_to_the_label(data):
    X, y = data
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "leak": y})
    try:
        assert LDA().fit(frame, y).score(frame, y) == 1
    except ValueError as error:
        assert "'leak'" in str(error)


def test_a_class_of_one_row(short):
    X, y = short[0], np.array(["a", "b", "c", "lone"])[np.r_[3, short[1][1:]]]
    X[0] = 9
    with pytest.raises(ValueError, match=r"'lone'.*reg_param"):
        QDA().fit(X, y)
    for model in (LDA(), QDA(reg_param=0.1), LogisticRegression()):
        assert model.fit(X, y).predict(X[:1]) == ["lone"]


def test_a_single_class_is_refused(Model, short):
    X, y = short
    for arguments in [(X, y * 0), (X, y, y == 1)]:
        with pytest.raises(ValueError, match="class"):
            Model().fit(*arguments)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_without_weight_has_probability_zero(Model, short, absent):
    X, y = short
    model, kept = Model().fit(X, y, y != absent), y != absent
    expected = np.insert(Model().fit(X[kept], y[kept]).predict_proba(X), absent, 0, axis=1)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-7)
    assert absent not in model.predict(X * 1e6)


LABELS = {
    "text": np.array(["no", "yes"]),
    "objects": np.array(["no", "yes"], object),
    "bool": np.array([False, True]),
    "negative": np.array([-1, 1], np.int8),
    "floats": np.array([2.0, 5.0]),
    "huge": np.array([2**53, 2**53 + 1]),
    "unsigned": np.array([2**64 - 2, 2**64 - 1], np.uint64),
    "nullable": pd.array([2**53, 2**53 + 1], "Int64"),
    "nullable bool": pd.array([False, True], "boolean"),
    "categorical": pd.Categorical(["no", "yes"], ["yes", "unused", "no"]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_as_given(Model, kind):
    (X, y), labels = class_problem(200, 2), LABELS[kind]
    given = labels[y] if isinstance(labels, np.ndarray) else pd.Series(labels[y])
    model, plain = Model().fit(X, given), Model().fit(X, y)
    assert repr(model.predict(X).tolist()) == repr(labels[plain.predict(X)].tolist())
    assert model.score(X, given) == pytest.approx(np.mean(plain.predict(X) == y))


def test_later_labels_may_need_a_wider_type(Model, short):
    X, y = short
    model = Model().fit(chunks(lambda: iter([(X, y.astype(np.int8)), (X, y + 300)])))
    assert model.classes_.tolist() == [0, 1, 2, 300, 301, 302]


@pytest.mark.parametrize("container", [list, partial(np.array, dtype=object), pd.Series])
@pytest.mark.parametrize("gap", [np.nan, None])
def test_a_missing_label_is_not_a_class(Model, short, container, gap):
    with pytest.raises(ValueError, match="row 199"):
        Model().fit(short[0], container([*["a", "b"] * 99, "a", gap]))


def test_probabilities_far_from_the_data(Model, data):
    model, far = Model().fit(*data), np.array([[1e4, 0], [-1e5, 0]])
    scores = model.decision_function(far)
    scores = np.column_stack([[0, 0], scores]) if scores.ndim == 1 else scores
    assert_allclose(model.predict_proba(far).sum(axis=1), 1, rtol=1e-15)
    assert_allclose(model.predict_log_proba(far), log_softmax(scores, axis=1), 1e-11, 1e-15)
    assert -np.inf < model.predict_log_proba(far).min() < -745


def test_empty_and_weightless_chunks(Model, short):
    X, y = short
    w = np.ones(len(y))
    parts = [(X[:0], y[:0], w[:0]), (X * 9, y, 0 * w), *split(199, X, y, w)]
    assert_same(Model().fit(chunks(lambda: iter(parts))), X, Model().fit(X, y))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_with_text_labels_weights_and_a_gap(Model, short, tmp_path, suffix):
    X, y = short
    frame, path = pd.DataFrame(X, columns=["a", "b"]), tmp_path / f"rows.{suffix}"
    table = frame.assign(y=np.array(["x", "y", "z"])[y], w=random_weights(len(y)))
    table.loc[0, "a"] = np.nan
    getattr(table, f"to_{suffix}")(path, index=False)
    source = scan(path, target="y", weights="w", missing="drop")
    model, expected = Model().fit(source), Model().fit(X[1:], table.y[1:], table.w[1:])
    assert (model.n_obs_, model.n_dropped_, list(model.terms_)) == (199, 1, ["a", "b"])
    assert_same(model, frame[["b", "a"]], expected, X)
    assert model.predict(source).tolist() == [None, *expected.predict(X[1:])]
    assert np.isnan(model.predict_proba(source)[0]).all()
    assert model.score(source) == pytest.approx(expected.score(X[1:], table.y[1:], table.w[1:]))


def test_a_text_column_is_its_indicators_though_a_level_comes_last(Model):
    X, y = class_problem(600, 2, 3)
    level = np.arange(600) // 200
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(site=np.array(["r", "q", "p"])[level])
    coded = np.column_stack([X, level == 1, level == 0])
    model = Model().fit(chunks(lambda: split(150, frame, y)))
    assert list(model.terms_) == ["a", "b", "site[q]", "site[r]"]
    assert_same(model, frame, Model().fit(coded, y), coded)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_same_bits_for_any_number_of_threads(Model, n_classes):
    X, y = class_problem(150_000, 12, n_classes)
    one, three = (Model(n_jobs=n).fit(X, y).predict_proba(X) for n in (1, 3))
    assert_array_equal(one, three)


@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float32", "F")])
def test_x_is_never_copied(Model, dtype, order):
    X, y = class_problem(150_000, 80)
    X, model = X.astype(dtype, order), Model(n_jobs=2)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < X.nbytes / 3
