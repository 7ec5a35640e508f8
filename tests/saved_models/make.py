"""Seeded rows and a model of each kind. Run this to add a saved file for a new estimator.

Never replace a saved file or change these rows: they stand for what released versions wrote.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import fastlin
from fastlin import registry

FOLDER = Path(__file__).parent
ESTIMATORS = {name: registry.model_class(name) for name in registry.MODELS}
PARAMETERS = {
    "LinearRegression": {},
    "Ridge": {"alpha": 2.0},
    "RidgeCV": {"alphas": (0.1, 2.0, 50.0), "cv": 3},
    "LinearDiscriminantAnalysis": {"shrinkage": 0.1, "n_components": 1},
    "QuadraticDiscriminantAnalysis": {"reg_param": 0.1},
    "LogisticRegression": {"C": np.inf},
    "Perceptron": {"shuffle": False, "tol": None, "max_iter": 3, "average": True},
}


def rows(name, seed=0, n=300):
    rng = np.random.RandomState(seed)  # its stream is frozen across NumPy's versions
    X = pd.DataFrame(rng.uniform(1, 3, (n, 5)), columns=["plain", "poly", "curve", "bump", "log"])
    X["town"] = rng.choice(["Ayr", "Évry", "=Zug"], n)
    X["code"] = rng.choice([7, 2**60 + 1], n)
    y = X["plain"] - X["poly"] ** 2 / 4 + np.sin(X["curve"]) + (X["town"] == "Ayr")
    y = y.to_numpy() + rng.normal(size=n)
    if name in ("LinearRegression", "Ridge", "RidgeCV"):
        return X, y
    return X, np.array(["low", "mid", "high"])[np.digitize(y, [1.5, 2.7])]


def fitted(name):
    basis = {
        "poly": fastlin.Polynomial(2),
        "curve": fastlin.Spline(4),
        "bump": fastlin.Gaussian(2),
        "log": np.log,
        "town": fastlin.Categorical(reference="Évry"),
        "code": fastlin.Categorical(coding="sign"),
    }
    return getattr(fastlin, name)(basis=basis, **PARAMETERS[name]).fit(*rows(name))


def scores(model):
    """The last score of two new rows."""
    score = getattr(model, "decision_function", model.predict)
    return score(rows("", seed=2, n=2)[0]).reshape(2, -1)[:, -1]


if __name__ == "__main__":
    for name in PARAMETERS:
        if not (path := FOLDER / f"{name}.npz").exists():
            (model := fitted(name)).save(path)
            before = scores(model).tolist()
            goes_on = hasattr(model, "partial_fit") and model.partial_fit(*rows(name, seed=1))
            print(f'"{name}": ({before}, {scores(model).tolist() if goes_on else None}),')
