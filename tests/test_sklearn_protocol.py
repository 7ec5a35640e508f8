"""Every estimator works wherever scikit-learn's does."""

import numpy as np
import pytest
from oracles import easy_problem
from sklearn import linear_model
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
]


@parametrize_with_checks([ours for ours, _, _ in ESTIMATORS])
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
