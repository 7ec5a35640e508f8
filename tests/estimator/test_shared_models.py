"""One model used from several threads, or shown before it is finished."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved_models.make import ESTIMATORS
from sklearn.base import clone, is_classifier

import fastlin

INCREMENTAL = [kind for kind in ESTIMATORS.values() if hasattr(kind, "partial_fit")]
X = np.random.default_rng(0).normal(size=(24_000, 3))
y = X @ [1, 2, 3] + np.cos(np.arange(len(X)))


@pytest.mark.parametrize("Model", INCREMENTAL)
def test_partial_fit_from_several_threads_loses_nothing(Model):
    model = Model()
    target = y > 0 if is_classifier(model) else y
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.partial_fit, np.split(X, 60), np.split(target, 60)))
    for same in model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert same.n_obs_ == len(X)
    if Model is not fastlin.Perceptron:  # whose answer depends on the order
        score = "decision_function" if is_classifier(model) else "predict"
        expected = getattr(clone(model).fit(X, target), score)(X[:9])
        assert_allclose(getattr(model, score)(X[:9]), expected)


UNFINISHED = {
    "LDA of one class": lambda: fastlin.LinearDiscriminantAnalysis().partial_fit(X[:9], [0] * 9),
    "QDA of few rows": lambda: fastlin.QuadraticDiscriminantAnalysis().partial_fit(
        X[:8], y[:8] > 3
    ),
    "perceptron of one class": lambda: fastlin.Perceptron().partial_fit(X[:9], [0] * 9),
    "no digit left": lambda: fastlin.LinearRegression(solver="cholesky").partial_fit(
        X[:, [0, 0]], y
    ),
    "reference to come": lambda: fastlin.Ridge(basis={0: fastlin.Categorical(7)}).partial_fit(
        X[:9] > 0, y[:9]
    ),
}


@pytest.mark.parametrize("case", UNFINISHED)
def test_an_unfinished_model_can_be_shown(case):
    model = UNFINISHED[case]()
    assert type(model).__name__ in model._repr_html_() and type(model).__name__ in repr(model)
    assert "n_obs_" in dir(model)
    assert not hasattr(model, "terms_") and not hasattr(model, "coef_")
    with pytest.raises(ValueError):
        model.predict(X)


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_in_any_unit_can_be_shown(name, unit):
    model = ESTIMATORS[name]()
    if name != "Perceptron" or unit < 1e100:  # its scores would overflow
        model.fit(X[:200] * unit, y[:200] > 0)
    assert name in model._repr_html_()
