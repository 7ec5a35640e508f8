"""Every estimator works wherever scikit-learn's does."""

import numpy as np
import pytest
from oracles import easy_problem
from sklearn import discriminant_analysis, linear_model
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastlin

pytestmark = pytest.mark.filterwarnings("ignore::fastlin.RankWarning")

# Ours, scikit-learn's, and a grid that both understand.
ESTIMATORS = [
    (fastlin.LinearRegression(), linear_model.LinearRegression(), {"fit_intercept": [False, True]}),
    (fastlin.Ridge(), linear_model.Ridge(), {"alpha": [1e3, 0.1, 30]}),
    (fastlin.RidgeCV(), linear_model.RidgeCV(), {"cv": [None, 3]}),
    (
        fastlin.LinearDiscriminantAnalysis(),
        discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr"),
        {"shrinkage": [None, 0.9]},
    ),
    (
        fastlin.QuadraticDiscriminantAnalysis(),
        discriminant_analysis.QuadraticDiscriminantAnalysis(),
        {"reg_param": [0.0, 0.5]},
    ),
    (fastlin.LogisticRegression(), linear_model.LogisticRegression(tol=1e-10), {"C": [0.01, 1]}),
    (fastlin.Perceptron(), linear_model.Perceptron(), {"shuffle": [False], "eta0": [0.5, 1]}),
]

# Why a weight of 2 cannot pass for a repeated row in scikit-learn's check.
NOT_AS_REPEATED_ROWS = {
    fastlin.Perceptron: "one large update is not two small ones",
    fastlin.QuadraticDiscriminantAnalysis: "the check's data has a class of one row",
}


def expected_failures(estimator):
    reason = NOT_AS_REPEATED_ROWS.get(type(estimator))
    return {"check_sample_weight_equivalence_on_dense_data": reason} if reason else {}


@parametrize_with_checks(
    [ours for ours, _, _ in ESTIMATORS], expected_failed_checks=expected_failures
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("case", ESTIMATORS, ids=lambda case: type(case[0]).__name__)
def test_a_parallel_search_over_a_pipeline_agrees_with_scikit_learn(case):
    ours, theirs, grid = case
    X, y = easy_problem(300, 4)
    if is_classifier(ours):
        y = y > np.median(y)

    def scores(model, n_jobs):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", clone(model))])
        steps = {f"model__{name}": values for name, values in grid.items()}
        search = GridSearchCV(pipeline, steps, n_jobs=n_jobs, error_score="raise").fit(X, y)
        return [*search.cv_results_["mean_test_score"], search.score(X, y)]

    np.testing.assert_allclose(scores(ours, 2), scores(theirs, 1), rtol=1e-9)
