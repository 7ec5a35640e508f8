"""A saved model opens whole, or gives a clear error."""

import dataclasses
import datetime
import decimal
import errno
import io
import json
import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from saved_models.make import ESTIMATORS, FOLDER, PARAMETERS, fitted, rows, scores
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import fastlin
from fastlin.estimator.forms import RECORD_FORMS

# What each model scored before it was saved, and after one more partial_fit.
RELEASED = {
    "LinearRegression": (
        [3.0598299937222944, 2.701712548216234],
        [3.392842855860956, 2.878972299970331],
    ),
    "Ridge": ([3.1374065392982744, 2.7205624815099263], [3.368362238940626, 2.8733050327040957]),
    "RidgeCV": ([3.1374065392982744, 2.7205624815099263], None),
    "LinearDiscriminantAnalysis": (
        [-1.370228939831535, -1.221380140157426],
        [-1.2720935160644484, -1.257949129407448],
    ),
    "QuadraticDiscriminantAnalysis": (
        [4.468507187463989, 5.369796635873757],
        [4.480989771983645, 5.1818770145561865],
    ),
    "LogisticRegression": ([-0.02224656966829385, 0.38736996122513], None),
    "Perceptron": (
        [-9.859504314777947, -9.099572571786226],
        [-9.265264761187968, -9.377700847683629],
    ),
}
RIDGE = FOLDER / "Ridge.npz"
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(60, 2)), RNG.normal(size=60)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def reopen(path):
    def reopen(model):
        model.save(path)
        return fastlin.load(path)

    return reopen


def results(model, X):
    methods = "predict", "predict_proba", "decision_function", "transform"
    public = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    return {name: getattr(model, name)(X) for name in methods if hasattr(model, name)} | {
        name: getattr(model, name) for name in public
    }


def assert_same_bits(a, b, X):
    own, others = results(a, X), results(b, X)
    assert own.keys() == others.keys()
    for name, value in own.items():
        assert type(value) is type(others[name]), name
        np.testing.assert_array_equal(value, others[name], name, strict=True)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_released_files_open_and_go_on(name):
    model, (before, after) = fastlin.load(FOLDER / f"{name}.npz"), RELEASED[name]
    assert (type(model).__name__, model.n_obs_, len(model.terms_)) == (name, 300, 13)
    assert model.terms_[-3:] == ["town[=Zug]", "town[Ayr]", f"code[{2**60 + 1}]"]
    np.testing.assert_allclose(scores(model), before, rtol=1e-11)
    if after:
        np.testing.assert_allclose(scores(model.partial_fit(*rows(name, 1))), after, rtol=1e-9)


@pytest.mark.parametrize("name", PARAMETERS)
def test_copies_have_the_same_bits_and_go_on_alike(name, reopen):
    model, more = fitted(name), rows(name, 1)
    copies = [reopen(model), pickle.loads(pickle.dumps(model)), clone(model).fit(*rows(name))]
    for copy in copies:
        assert copy.get_params() == model.get_params()
        assert_same_bits(model, copy, more[0])
    if hasattr(model, "merge"):
        assert_same_bits(model.merge(model), copies[0].merge(model), more[0])
    if hasattr(model, "partial_fit"):
        assert_same_bits(model.partial_fit(*more), copies[0].partial_fit(*more), more[0])


def test_the_logistic_state_keeps_its_covariance(reopen):
    model = fitted("LogisticRegression")
    own, other = model._learned.state, reopen(model)._learned.state
    np.testing.assert_array_equal(own.covariance_root, other.covariance_root)
    assert (other.covariance_root.shape, other.log_likelihood) == ((28, 28), own.log_likelihood)


FORMS = [*RECORD_FORMS, *(form for kind in ESTIMATORS.values() for form in kind._stored_forms)]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.tag)
def test_every_field_is_saved_and_documented(form):
    if dataclasses.is_dataclass(form.kind):
        names = {field.name for field in dataclasses.fields(form.kind)}
        assert names - {"layout"} <= form.getters.keys()  # a layout follows from the design
    manual = (FOLDER.parents[1] / "docs" / "model-file.md").read_text()
    assert [name for name in [form.tag, *form.getters] if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV", "LogisticRegression"])
def test_summaries_are_the_same_after_load(name, reopen):
    (X, y), weights = rows(name), np.arange(300) % 3 + 1.0
    model = fitted(name)
    if name == "LogisticRegression":
        model.set_params(class_weight={"low": 2.0})
    loaded = reopen(model.fit(X, y, weights))
    for options in {}, {"weights": "frequency"}, {"cov": "HC1"}:
        own, other = (m.summary(X, y, weights, **options) for m in (model, loaded))
        np.testing.assert_equal(vars(own), vars(other))


@pytest.mark.parametrize("kind", ["mean", "prediction"])
def test_intervals_are_the_same_after_load(kind, reopen):
    model, new = fitted("LinearRegression"), rows("", 1)[0]
    own, other = (m.predict_interval(new, kind=kind) for m in (model, reopen(model)))
    assert np.isfinite(own).all()
    np.testing.assert_array_equal(own, other)


def test_listed_folds_are_saved_and_a_splitter_is_refused_with_a_cure(reopen):
    listed = fastlin.RidgeCV(cv=list(KFold(3).split(X))).fit(X, NOISE)
    np.testing.assert_equal(reopen(listed).cv, listed.cv)
    for cv in KFold(3), KFold(3).split(X):
        model = fastlin.RidgeCV(cv=cv).fit(X, NOISE)
        with pytest.raises(ValueError, match=r"in cv.*set_params\(cv=None\)"):
            reopen(model)
        assert_same_bits(listed, reopen(model.set_params(cv=None)), X)


def test_assigned_coefficients_and_several_targets(reopen):
    model = fastlin.Ridge(pd.Series([1.0, 2.0])).fit(X + 1e9, X)
    assert_same_bits(model, reopen(model), X + 1e9)
    model.coef_, model.intercept_ = [[1, 2], [3, 4]], [10, 20]
    assert reopen(model).predict([[1, 1]]).tolist() == [[13, 27]]


DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 2, 29)]
PAIRS = [
    np.array([False, True]),
    np.array([3, 200], np.uint8),
    np.array([2**64 - 2, 2**64 - 1], np.uint64),
    np.array([2**70, 2**70 + 1]),
    np.array([1, 2], np.float32),
    np.array(["01", "1"]),
    np.array([b"a", b"\xff"]),
    np.array(["a", "b"], "T"),
    np.array(DAYS),
    np.array(DAYS, "M8[D]"),
    np.array(DAYS, "M8[us]"),
    np.array([1, 2], "m8[s]"),
    np.array([decimal.Decimal("1.0"), decimal.Decimal(2)]),
]


@pytest.mark.parametrize("labels", PAIRS, ids=lambda labels: repr(labels[0]))
def test_classes_keep_their_types(labels, reopen):
    model = fastlin.QuadraticDiscriminantAnalysis().fit(X, labels[np.arange(60) % 2])
    loaded = reopen(model)
    assert_same_bits(model, loaded, X)
    assert repr(loaded.classes_) == repr(model.classes_)


@pytest.mark.parametrize(
    "levels",
    [
        [0.1, np.inf],
        [False, True],
        DAYS,
        pd.interval_range(0, 2),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.date_range("2024-01-01", periods=2, tz="UTC"),
    ],
)
def test_levels_keep_their_types(levels, reopen):
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(np.arange(60) % 2, levels, ordered=True)})
    model = fastlin.LinearRegression().fit(frame, NOISE)
    loaded = reopen(model)
    assert_same_bits(model, loaded, frame)
    assert repr(loaded._learned.state.levels) == repr(model._learned.state.levels)


@pytest.mark.parametrize("kind", [fastlin.LinearDiscriminantAnalysis, fastlin.Perceptron])
def test_a_state_with_one_class_so_far(kind, reopen):
    model = kind().partial_fit(X[:30], ["a"] * 30)
    loaded = reopen(model)
    with pytest.raises(ValueError, match="one class"):
        loaded.predict(X)
    assert_same_bits(*(m.partial_fit(X[30:], ["b"] * 30) for m in (model, loaded)), X)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_random_generator_goes_on(make, reopen):
    model = fastlin.Perceptron(random_state=make(1), tol=None, max_iter=2).fit(X, NOISE > 0)
    assert reopen(model).random_state.random() == model.random_state.random()


def test_what_cannot_be_stored_writes_nothing(path):
    def log(x):
        return x**2

    with pytest.raises(ValueError, match=r"function 'log' in basis\[1\].*ufunc"):
        fastlin.Ridge(basis={1: log}).fit(X, NOISE).save(path)
    with pytest.raises(NotFittedError):
        fastlin.Ridge().save(path)
    assert os.listdir(path.parent) == []


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr("fastlin.estimator.saving.write_array", full)
    with pytest.raises(OSError, match=r"model: No space"):
        fastlin.load(RIDGE).save(path)
    assert (os.listdir(path.parent), path.read_text()) == (["model"], "old")


def test_saving_keeps_links_and_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    fastlin.load(RIDGE).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    with np.load(path, allow_pickle=False) as archive:
        assert json.loads(archive["fastlin.json"])["estimator"] == "Ridge"


def test_damage_is_an_error_or_harmless(path):
    whole, expected = RIDGE.read_bytes(), scores(fastlin.load(RIDGE))
    for place in range(50, len(whole), 97):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="damaged or cut short"):
            fastlin.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            model = fastlin.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            np.testing.assert_array_equal(scores(model), expected)


def test_foreign_files(path):
    np.savez(arrays := io.BytesIO(), coef=X)
    for content in b"", b"x,y\n1,2\n", pickle.dumps(X), arrays.getvalue():
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a fastlin model"):
            fastlin.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "newer fastlin.*version 2"),
        ('"Ridge"', '"Lasso"', "newer fastlin.*Lasso"),
        ('"polynomial"', '"fourier"', "newer fastlin.*fourier"),
        ('"name": "log"', '"name": "load"', "damaged"),
        ('"degree": 2', '"degree": 3', "damaged.*shape"),
    ],
)
def test_headers_that_this_version_cannot_follow(path, old, new, message):
    with zipfile.ZipFile(RIDGE) as source, zipfile.ZipFile(path, "w") as edited:
        for name in source.namelist():
            edited.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        fastlin.load(path)
