"""The perceptron, judged by scikit-learn and by a plain Python loop."""

import os
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import fastlin
from fastlin import Perceptron
from fastlin.models.perceptron import order as perceptron_order
from fastlin.rows.block import Block

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def problem(n=600, p=7, classes=3, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, (X @ rng.normal(size=(p, classes)) + noise * rng.normal(size=(n, classes))).argmax(1)


def peer(**settings):
    defaults = {"learning_rate": "constant", "eta0": 1.0, "penalty": None, "shuffle": False}
    return linear_model.SGDClassifier(loss="perceptron", **{**defaults, **settings})


def weights_of(model):
    return np.column_stack([model.coef_, model.intercept_])


def assert_same(ours, theirs):
    assert_allclose(weights_of(ours), weights_of(theirs), rtol=1e-9, atol=1e-10)


def in_chunks(*arrays, size=97):
    starts = range(0, len(arrays[0]), size)
    return [tuple(array[start : start + size] for array in arrays) for start in starts]


@pytest.mark.parametrize("classes", [2, 3, 9])
@pytest.mark.parametrize("p", [1, 3, 8, 21])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tol": None, "max_iter": 3, "eta0": 0.3, "fit_intercept": False},
        {"tol": 0.05, "n_iter_no_change": 2, "class_weight": {0: 2.7, 1: 0.6}},
        {"average": True, "class_weight": "balanced"},
        {"average": 850},
    ],
)
def test_unshuffled_fit_equals_scikit_learn(settings, p, classes):
    X, y = problem(p=p, classes=classes)
    w = np.random.default_rng(1).uniform(0.5, 2, len(y))
    ours, theirs = Perceptron(shuffle=False, **settings).fit(X, y, w), peer(**settings)
    assert_same(ours, theirs.fit(X, y, sample_weight=w))
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("tol", [None, 1e-3])
def test_separable_rows_stop_at_the_first_clean_epoch(tol, average):
    X, y = problem(100, classes=2, noise=0)
    settings = {"tol": tol, "average": average, "n_iter_no_change": 40}
    model, theirs = Perceptron(shuffle=False, **settings).fit(X, y), peer(**settings).fit(X, y)
    assert_same(model, theirs)
    assert model.mistakes_[-1] == 0
    assert model.mistakes_[:-1].all() if tol is None else model.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("n_shards", [1, 3])
def test_mixing_mistakes_and_average_match_a_plain_loop(n_shards):
    X, y = problem(classes=2)
    signed = np.column_stack([X, np.ones(len(y))]) * (2 * y - 1)[:, None]
    mixed, history, mistakes = np.zeros(8), [], [0] * 4
    for epoch in range(4):
        ends = []
        for share in np.split(signed, n_shards):
            w = mixed
            for row in share:
                if w @ row <= 0:
                    w, mistakes[epoch] = w + row, mistakes[epoch] + 1
                history.append(w)
            ends.append(w)
        mixed = np.mean(ends, axis=0)
    for average, expected in (False, mixed), (True, np.mean(history, axis=0)):
        model = Perceptron(shuffle=False, max_iter=4, tol=None, n_shards=n_shards, average=average)
        assert_allclose(weights_of(model.fit(X, y))[0], expected, rtol=1e-10)
        assert model.mistakes_.tolist() == mistakes


def test_a_seed_gives_the_same_bits_for_any_n_jobs():
    X, y = problem(40_000)
    one, three, reseeded = (
        weights_of(Perceptron(n_shards=4, max_iter=3, n_jobs=n, random_state=seed).fit(X, y))
        for n, seed in [(1, 0), (3, 0), (3, 1)]
    )
    assert_array_equal(one, three)
    assert not np.array_equal(one, reseeded)


def test_shuffles_are_uniform():
    orders = [tuple(perceptron_order.Shuffler(seed).shuffle(np.arange(3))) for seed in range(6000)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert np.abs(counts - 1000).max() < 120  # four standard deviations


@pytest.mark.parametrize("grouped", [False, True])
def test_a_long_epoch_visits_each_row_once_and_parts_grouped_neighbours(grouped):
    labels = np.random.default_rng(0).integers(20, size=300_007, dtype=np.int32)
    rows = np.flatnonzero(labels > 0)
    block = Block(len(rows), [], rows=rows.copy(), labels=np.sort(labels) if grouped else labels)
    visited = []
    epoch = perceptron_order.shuffled(block, perceptron_order.Shuffler(0))
    epoch(lambda part, *_: visited.append(part.rows))
    order = np.concatenate(visited)
    assert_array_equal(np.sort(order), rows)
    assert np.mean(np.abs(np.diff(order)) < 16) < (0.001 if grouped else 0.02)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("p", [2, 11])
def test_every_container_gives_the_same_bits(p, shuffle):
    X, y = problem(p=p)
    X = np.round(10 * X)
    model = Perceptron(shuffle=shuffle, max_iter=3)
    expected = weights_of(model.fit(X, y))
    frame = pd.DataFrame(X).astype({0: "int16", 1: "Float64"})
    strided = np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1]
    for same in np.asfortranarray(X), X.astype("f4"), X.astype(">f8"), frame, *strided:
        assert_array_equal(weights_of(model.fit(same, y)), expected)
    assert_array_equal(weights_of(model.fit(fastlin.chunks(in_chunks(X, y)))), expected)


@pytest.mark.parametrize("n", [600, 180_000])
@pytest.mark.parametrize("shuffle", [False, True])
def test_categories_act_as_indicators_and_weightless_rows_do_not_exist(shuffle, n):
    X, y = problem(n, p=2)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": X[:, 0], "c": pd.Categorical(rng.choice([*"xyz"], n)), "b": X[:, 1]})
    dense = np.column_stack([X[:, 0], frame.c == "y", frame.c == "z", X[:, 1]])
    w = rng.uniform(0.5, 2, n) * (rng.random(n) > 0.2)
    frame.loc[w == 0, "a"] = np.inf
    ours, theirs = (Perceptron(shuffle=shuffle, max_iter=2, average=True) for _ in range(2))
    assert_same(ours.fit(frame, y, w), theirs.fit(dense[w > 0], y[w > 0], w[w > 0]))
    assert ours.terms_ == ["a", "c[y]", "c[z]", "b"]


def test_categories_alone_suffice():
    frame = pd.DataFrame({"c": [*"abc"] * 20})
    for data in (frame, frame.c), (fastlin.chunks(in_chunks(frame, frame.c, size=7)),):
        assert Perceptron().fit(*data).score(frame, frame.c) == 1


def test_a_class_without_weight_is_never_predicted():
    X, y = problem(classes=4)
    assert 2 not in Perceptron().fit(X, y, 1.0 * (y != 2)).predict(X)


def test_buckets_hold_every_row_once_and_mix_a_sorted_source(monkeypatch):
    monkeypatch.setattr(perceptron_order, "BUCKET_BYTES", 20_000)
    X, y = problem(5003, noise=0.3)
    order = np.argsort(y)
    source = fastlin.chunks(in_chunks(X[order], y[order]))
    mixed = Perceptron(max_iter=3, average=True).fit(X, y).score(X, y)
    assert Perceptron(max_iter=3, average=True).fit(source).score(X, y) > mixed - 0.01
    assert Perceptron(max_iter=3).fit(source).score(X, y) > 0.8

    # With orthogonal rows and no intercept, each row is a mistake exactly once.
    signs, w = np.repeat([-1, 1], [150, 151]), np.arange(1.0, 302)
    source = fastlin.chunks(in_chunks(np.eye(301), signs, w))
    model = Perceptron(fit_intercept=False, tol=None).fit(source)
    assert_array_equal(model.coef_[0], signs * w)
    assert model.mistakes_.tolist() == [301, 0]


@pytest.mark.parametrize("average", [False, True, 150])
@pytest.mark.parametrize("classes", [2, 4])
def test_partial_fit_equals_one_epoch_of_scikit_learn(classes, average):
    """Its own partial_fit is no oracle: it mixes up the averaged and the latest intercept."""
    X, y = problem(classes=classes)
    ours, theirs = Perceptron(average=average), peer(average=average, max_iter=1)
    for chunk in in_chunks(X, y):
        ours.partial_fit(*chunk, classes=range(classes)).partial_fit(X[:0], y[:0])
        assert_same(ours, theirs.fit(X[: ours.n_obs_], y[: ours.n_obs_]))
    assert (ours.t_, ours.n_obs_) == (theirs.t_, len(y))


@pytest.mark.parametrize("arrival", ["ab", "ba", "bca", "cabd"])
def test_classes_and_levels_may_first_appear_in_any_chunk(arrival):
    rng, model = np.random.default_rng(0), Perceptron()
    expected, levels = {}, sorted(arrival)
    for k in range(1, len(arrival) + 1):
        x, (c, y) = rng.normal(size=50), rng.choice([*arrival[:k]], (2, 50))
        model.partial_fit(pd.DataFrame({"c": c, "x": x}), y)
        expected[arrival[k - 1]] = -expected[arrival[0]] if k == 2 else np.zeros(len(levels) + 2)
        indicators = (c[:, None] == levels) & (c != min(arrival[:k]))[:, None]
        for row, label in zip(np.column_stack([indicators, x, np.ones(50)]), y, strict=True):
            for own, w in expected.items():
                sign = 1 if own == label else -1
                w += sign * row * (sign * w @ row <= 0)
    rows = [expected[label][1:] for label in levels]
    assert_allclose(weights_of(model), rows if len(rows) > 2 else rows[1:], atol=1e-12)
    assert model.classes_.tolist() == levels


def test_warm_start_equals_scikit_learn():
    X, y = problem()
    ours, theirs = Perceptron(shuffle=False, warm_start=True), peer(warm_start=True)
    for chunk in in_chunks(X, y, size=300):
        assert_same(ours.fit(*chunk), theirs.fit(*chunk))
        assert ours.t_ == theirs.t_
    with pytest.raises(ValueError, match="warm_start"):
        ours.fit(X[:, :2], y)


def test_an_iterator_serves_for_one_epoch_only():
    X, y = problem()
    iterator, one_epoch = iter(in_chunks(X, y)), peer(max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match=r"chunks\(function\)"):
        Perceptron().fit(fastlin.chunks(iterator))
    assert_same(Perceptron(max_iter=1, shuffle=False).fit(fastlin.chunks(iterator)), one_epoch)
    assert_same(Perceptron().partial_fit(fastlin.chunks(iter(in_chunks(X, y)))), one_epoch)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_failed_call_names_its_cause_and_changes_nothing(value):
    X, y = problem()
    model = Perceptron().fit(X, y)
    before = weights_of(model)
    X[500:, 4] = value
    huge = np.isfinite(value)
    for call in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match="overflow" if huge else r"Column 4 .* row 500"):
            call(X, y)
        with pytest.raises(ValueError, match="overflow" if huge else "row 15 of chunk 5"):
            call(fastlin.chunks(in_chunks(X, y)))
    assert_array_equal(weights_of(model), before)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_stops_an_endless_fit():
    X, y = problem()
    model = Perceptron().fit(X, y)
    before = weights_of(model)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(tol=None, max_iter=10**9).fit(X, y)
    signal.signal(signal.SIGINT, previous)
    assert_array_equal(weights_of(model), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("penalty", "l2"),
        ("early_stopping", True),
        ("eta0", 0),
        ("n_shards", 0),
        ("average", 0.5),
        ("random_state", "a"),
    ],
)
def test_unsupported_settings_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        Perceptron(**{name: value}).fit(*problem())


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        Perceptron(max_iter=2).fit(*problem())


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_protocol():
    expected = {"check_sample_weight_equivalence_on_dense_data": "one big step is not two small"}
    check_estimator(Perceptron(), expected_failed_checks=expected)
