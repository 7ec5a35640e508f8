"""No pickle or model file holds a row or names an unused level."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved_models.make import ESTIMATORS
from sklearn.base import clone, is_classifier

import fastlin

pytestmark = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")

DOSES = ["none", "low", "SECRET", "high"]


def exported(model, folder):
    model.save(folder / "m")
    with zipfile.ZipFile(folder / "m") as archive:
        return pickle.dumps(model) + b"".join(map(archive.read, archive.namelist()))


def new(name):
    options = {"reg_param": 0.1} if name.startswith("Quadratic") else {}
    return ESTIMATORS[name](**options)


@pytest.mark.parametrize("shape", [(300, 4), (30, 140)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_no_value_of_a_row_is_stored(name, shape, tmp_path):
    rng, model = np.random.default_rng(0), new(name)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    stored = exported(model.fit(X, y > 0 if is_classifier(model) else y), tmp_path)
    assert not [value for value in np.append(X, y) if value.tobytes() in stored]


def test_a_wide_file_does_not_depend_on_which_row_is_which():
    rng = np.random.default_rng(1)
    X, y, order = rng.normal(size=(12, 140)), rng.normal(size=12), rng.permutation(12)
    own, shuffled = (
        pickle.loads(pickle.dumps(fastlin.Ridge().fit(*data)))._learned.factored().root.rounded
        for data in [(X, y), (X[order], y[order])]
    )
    assert_allclose(np.abs(own), np.abs(shuffled), atol=1e-9)


@pytest.mark.parametrize("why", ["unused", "ordered", "weightless", "dropped"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_no_unused_level_is_named(name, why, tmp_path):
    rng, model = np.random.default_rng(2), new(name)
    doses = np.resize(["low", "high", "none"], 300).astype(object)
    frame = pd.DataFrame({"x": rng.normal(size=300), "y": np.arange(300) % 2, "w": 1.0})
    if why in ("weightless", "dropped"):
        doses[7] = "SECRET"
        frame.loc[7, "w" if why == "weightless" else "x"] = 0 if why == "weightless" else np.nan
    frame["dose"] = pd.Categorical(doses, DOSES, ordered=why != "unused")
    source = fastlin.scan(frame, "y", weights="w", missing="drop")
    assert b"SECRET" not in exported(model.fit(source), tmp_path)
    if hasattr(model, "partial_fit"):
        assert b"SECRET" not in exported(clone(model).partial_fit(source), tmp_path)


@pytest.mark.parametrize(
    "name", [n for n, kind in ESTIMATORS.items() if hasattr(kind, "partial_fit")]
)
def test_a_late_level_still_takes_its_declared_place(name, tmp_path):
    def rows(*doses):
        column = pd.Categorical(np.resize(doses, 90), DOSES, ordered=True)
        return pd.DataFrame({"x": np.cos(np.arange(90)), "dose": column}), np.arange(90) // 3 % 2

    def reopened(*doses):
        new(name).partial_fit(*rows(*doses)).save(tmp_path / "m")
        return fastlin.load(tmp_path / "m")

    expected = ["x", "dose[low]", "dose[SECRET]", "dose[high]"]
    X, y = rows("none", "SECRET")
    assert reopened("low", "high").partial_fit(X[:0], y[:0]).terms_ == ["x", "dose[high]"]
    assert reopened("low", "high").partial_fit(X[["dose", "x"]], y).terms_ == expected
    in_memory = new(name).partial_fit(*rows("low", "high"))
    pickle.dumps(in_memory)
    assert in_memory.partial_fit(X.astype({"dose": str}), y).terms_ == expected
    if hasattr(in_memory, "merge"):
        assert reopened("low", "high").merge(reopened("none", "SECRET")).terms_ == expected
