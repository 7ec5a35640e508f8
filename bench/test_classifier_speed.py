"""LDA, QDA and logistic regression beside their peers. Each test checks the answer too."""

import time
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pytest
from scipy.special import softmax
from test_least_squares_speed import PLAIN, SMALL, correlated, size
from test_resources import linux, run

import fastlin
from fastlin.bench import peers
from fastlin.bench.problems import Problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LDA, QDA = "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"
PEERS = {
    "lda": (LDA, peers.scikit_learn_lda),
    "qda": (QDA, peers.scikit_learn_qda),
    "logistic": ("LogisticRegression", partial(peers.scikit_learn_logistic, tol=1e-4)),
}
WIDTHS = [correlated(4_000_000, 8), PLAIN, correlated(200_000, 200)]
MANY_CLASSES = Problem(50_000, 200)
# A peer counts as converged this near the optimum: 10,000 times farther than fastlin may be.
PEER_ERROR = 1e-4
PEER_TOLERANCES = [1e-4, 1e-5, 1e-6, 1e-8]
TRIAL_VALUES = 2_000_000

generate = lru_cache(maxsize=1)(Problem.classification)


@pytest.fixture(scope="module", params=WIDTHS, ids=lambda problem: f"{problem.columns}_columns")
def problem(request):
    """Its scope groups the tests by width, so that most find their data generated."""
    return request.param


def fit(name, X, y):
    return getattr(fastlin, PEERS[name][0])().fit(X, y)


def race_discriminant(race, name, problem, classes, target):
    X, y, *_ = generate(problem, classes)
    model = race.run(f"{name}, {classes} classes, {size(problem)}", partial(fit, name, X, y))
    np.testing.assert_allclose(model.means_[1], X[y == 1].mean(axis=0), atol=1e-12)
    PEERS[name][1](X[: 300 * classes], y[: 300 * classes])  # pays for its imports
    race.against({"scikit-learn": partial(PEERS[name][1], X, y)}, faster=target)


def error(model, optimum):
    found, best = (np.append(m.coef_, m.intercept_) for m in (model, optimum))
    return np.linalg.norm(found - best) / np.linalg.norm(best)


def converge(peer, X, y, optimum, tolerances):
    """The seconds at the first tolerance that reaches the optimum, and the tolerances left."""
    for index, tol in enumerate(tolerances):
        start = time.perf_counter()
        model = peer(X, y, tol)
        seconds = time.perf_counter() - start
        if error(model, optimum) <= PEER_ERROR:
            return seconds, tolerances[index:]
        if np.max(model.n_iter_) >= model.max_iter:
            break
    return np.inf, []


def converging_peers(race, candidates, X, y, optimum):
    """Calls that reach the optimum. A trial on fewer rows weeds out the hopeless and the slow."""
    rows = max(TRIAL_VALUES // X.shape[1], 500 * len(optimum.classes_))
    trial = X[:rows], y[:rows], fit("logistic", X[:rows], y[:rows])
    for peer in candidates.values():
        peer(X[:1000], y[:1000], 1.0)  # pays for its imports
    trials = {name: converge(peer, *trial, PEER_TOLERANCES) for name, peer in candidates.items()}
    cutoff, calls = 3 * min(seconds for seconds, _ in trials.values()), {}
    for name, peer in candidates.items():
        if trials[name][0] <= cutoff:
            seconds, tolerances = converge(peer, X, y, optimum, trials[name][1])
            if tolerances:
                label = f"{name} (tol={tolerances[0]:g})"
                calls[label] = partial(peer, X, y, tolerances[0])
                if seconds > 1:  # too slow to run again
                    race.rival_seconds[label] = seconds
    assert calls, "no peer reached the optimum"
    return calls


def race_logistic(race, case, problem, classes, target):
    X, y, *_ = generate(problem, classes)
    model = race.run(f"logistic, {case}, {size(problem)}", partial(fit, "logistic", X, y))
    scores = X @ model.coef_.T + model.intercept_
    if classes == 2:
        scores = np.column_stack([np.zeros(len(y)), scores])
    residuals = (np.eye(classes)[y] - softmax(scores, axis=1))[:, -len(model.coef_) :]
    assert model.converged_
    np.testing.assert_allclose(residuals.T @ X, model.coef_, atol=1e-7 * len(y))  # no gradient
    candidates = peers.logistic_peers(classes)
    groups = [(candidates, target)]
    if classes > 2:  # the target is set against scikit-learn alone
        name = "scikit-learn L-BFGS"
        groups = [({name: candidates.pop(name)}, target), (candidates, None)]
    for group, faster in groups:
        if group:
            race.against(converging_peers(race, group, X, y, model), faster=faster)


@pytest.mark.parametrize(("name", "target"), [("lda", 12), ("qda", 10)])
def test_discriminant_fit(race, problem, name, target):
    race_discriminant(race, name, problem, 5, target)


def test_multinomial(race, problem):
    race_logistic(race, "5 classes", problem, 5, target=5)


@pytest.mark.parametrize(
    ("name", "classes", "method", "target"),
    [
        ("qda", 5, "predict_proba", 10),
        ("lda", 5, "predict", 3),
        ("lda", 5, "predict_proba", 3),
        ("logistic", 5, "predict", 3),
        ("logistic", 5, "predict_proba", 3),
        ("logistic", 2, "predict", 3),
        ("logistic", 2, "predict_proba", 3),
    ],
)
def test_predict(race, problem, name, classes, method, target):
    X, y, *_ = generate(problem, classes)
    known = X[:20_000], y[:20_000]
    ours, theirs = (getattr(m, method) for m in (fit(name, *known), PEERS[name][1](*known)))
    found = race.run(f"{name} {method}, {classes} classes, {size(problem)}", partial(ours, X))
    assert np.mean(np.abs(found[-1000:] - theirs(X[-1000:]))) < 0.02  # the peer stops early
    race.against({"scikit-learn": partial(theirs, X)}, faster=target)


def test_binary_independent(race, problem):
    race_logistic(race, "independent", replace(problem, correlation=0), 2, target=3)


def test_binary_correlated(race, problem):
    race_logistic(race, "correlated", replace(problem, correlation=0.9, spread=10), 2, target=10)


@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_binary_of_900_columns(race, correlation):
    X, y, *_ = generate(Problem(20_000, 900, correlation=correlation), 2)
    case = f"logistic, {'correlated' if correlation else 'independent'}, 20,000 × 900"
    model = race.run(case, partial(fit, "logistic", X, y))
    peer = partial(peers.scikit_learn_logistic, X, y, tol=1e-6)
    race.against({"scikit-learn L-BFGS (tol=1e-06)": peer}, faster=1.2)
    assert error(peer(), model) < 1e-2


@pytest.mark.parametrize("name", PEERS)
def test_many_classes(race, name):
    if name == "logistic":
        race_logistic(race, "50 classes", MANY_CLASSES, 50, target=None)
    else:
        race_discriminant(race, name, MANY_CLASSES, 50, target=None)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("name", PEERS)
def test_small(race, name, classes):
    X, y, *_ = generate(SMALL, classes)
    model = race.run(f"{name}, {classes} classes, {size(SMALL)}", partial(fit, name, X, y))
    peer = partial(PEERS[name][1], X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer().predict_proba(X), atol=0.01)
    race.against({"scikit-learn": peer}, faster=4)


@linux
@pytest.mark.parametrize("name", PEERS)
def test_memory_beyond_the_input(record, name):
    script = f"""
import fastlin
from fastlin.bench.problems import Problem
X, y, *_ = Problem(1_000_000, 50).classification(5)
model = fastlin.{PEERS[name][0]}().fit(X[:100_000], y[:100_000])  # loads the kernels
with open("/proc/self/clear_refs", "w") as counters:
    counters.write("5")  # forgets the peak so far
before = peak_mb()
print(model.fit(X, y).n_obs_, peak_mb() - before)
"""
    rows, megabytes = run(script)
    assert rows == PLAIN.rows
    record(f"{name}, memory beyond the input, {size(PLAIN)}", megabytes, 50 + 16e-6 * rows, "MB")
