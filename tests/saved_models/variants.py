"""Saved models beyond one of each estimator: other settings, targets and states.

Run this to save those that have no file yet, with what they gave when they were saved. Never
replace a saved file or change its rows: they stand for what released versions wrote.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import fastlin

FOLDER = Path(__file__).parent / "variants"


def rows(seed, n=240):
    rng = np.random.RandomState(seed)  # its stream is frozen across NumPy's versions
    X = pd.DataFrame({"a": rng.normal(size=n), "year": rng.uniform(1990, 2020, n)})
    X["arm"], X["site"] = rng.choice(["control", "low", "high"], n), rng.choice(["n", "s"], n)
    y = X["a"] + ((X["year"] - 2005) / 15) ** 2 + (X["arm"] == "high") + rng.normal(size=n)
    return X, y.to_numpy(), rng.randint(1, 4, n).astype(float)


@dataclass
class Variant:
    estimator: str
    parameters: dict = field(default_factory=dict)
    target: str = "number"
    weighted: bool = False
    wide: bool = False
    method: str = "fit"

    def data(self, seed):
        X, y, weights = rows(seed)
        if self.wide:
            X = np.random.RandomState(seed).normal(size=(12, 130))
        targets = {
            "number": y,
            "several": pd.DataFrame({"first": y, "second": np.cos(y)}),
            "binary": y > 1,
            "classes": np.array(["low", "mid", "high"])[np.digitize(y, [0, 1.5])],
            "late class": np.where((y > 1) & (seed > 0), "late", "early"),
        }
        return X, targets[self.target][: len(X)], weights if self.weighted else None

    def fitted(self):
        model = getattr(fastlin, self.estimator)(**self.parameters)
        return getattr(model, self.method)(*self.data(0))


ORIGIN, LIKELIHOOD = {"fit_intercept": False}, {"C": np.inf}
LDA, QDA = "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"
VARIANTS = {
    "binary_logistic": Variant("LogisticRegression", LIKELIHOOD, "binary"),
    "penalised_logistic": Variant("LogisticRegression", {"C": 0.3}, "binary"),
    "penalised_multinomial": Variant("LogisticRegression", {"C": 0.3}, "classes"),
    "weighted_logistic": Variant("LogisticRegression", LIKELIHOOD, "binary", weighted=True),
    "balanced_logistic": Variant("LogisticRegression", {"class_weight": "balanced"}, "binary"),
    "weighted_regression": Variant("LinearRegression", weighted=True),
    "weighted_qda": Variant(QDA, {"reg_param": 0.2}, "classes", weighted=True),
    "several_targets": Variant("LinearRegression", target="several"),
    "several_penalties": Variant("Ridge", {"alpha": [0.5, 40.0]}, "several"),
    "leave_one_out": Variant("RidgeCV", {"alpha_per_target": True}, "several"),
    "no_intercept": Variant("LinearRegression", ORIGIN),
    "no_intercept_ridge": Variant("Ridge", ORIGIN),
    "no_intercept_logistic": Variant("LogisticRegression", ORIGIN | LIKELIHOOD, "binary"),
    "no_intercept_perceptron": Variant("Perceptron", ORIGIN, "binary", method="partial_fit"),
    "polynomial": Variant("LinearRegression", {"basis": {"year": fastlin.Polynomial(4)}}),
    "polynomial_ridge": Variant("Ridge", {"basis": {("a", "year"): fastlin.Polynomial(2)}}),
    "polynomial_logistic": Variant(
        "LogisticRegression", LIKELIHOOD | {"basis": {"year": fastlin.Polynomial(2)}}, "binary"
    ),
    "automatic_shrinkage": Variant(LDA, {"shrinkage": "auto"}, "classes"),
    "wide_ridge": Variant("Ridge", wide=True),
    "unsolved_lda": Variant(LDA, target="late class", method="partial_fit"),
    "unsolved_perceptron": Variant("Perceptron", target="late class", method="partial_fit"),
}


def shown(model, variant):
    """What a user sees of a model, as plain lists."""
    score = getattr(model, "decision_function", model.predict)
    results = {"scores": score(variant.data(2)[0][:6]), "n_obs": model.n_obs_}
    results |= {
        name: getattr(model, name) for name in ("coef_", "intercept_") if name in dir(model)
    }
    if hasattr(model, "summary"):
        results["se"] = model.summary(target=0).se
    return {"terms": model.terms_} | {name: np.array(v).tolist() for name, v in results.items()}


def life_of(model, variant):
    """What the model shows as saved, if it is solved, and after more rows, if it takes them."""
    life = {} if variant.target == "late class" else {"saved": shown(model, variant)}
    if hasattr(model, "partial_fit") and variant.parameters.get("shrinkage") != "auto":
        life["continued"] = shown(model.partial_fit(*variant.data(1)), variant)
    return life


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, variant in VARIANTS.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            (model := variant.fitted()).save(path)
            path.with_suffix(".json").write_text(json.dumps(life_of(model, variant)) + "\n")
