"""Rows that only one side has had moved are refused, unless the data show them to be in order."""

# ruff: noqa: F811

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from test_dask import cluster_client, da, dask, dd  # noqa: F401
from test_dask_pairing import (  # noqa: F401
    FEATURES,
    REORDERINGS,
    N,
    every_reordering,
    keys,
    lazy,
    require_slopes,
    scheduler,
    stored,
    table,
)

import fastlin
from fastlin import LinearRegression

shuffled = table.sample(frac=1, random_state=0)


def fit(*arguments):
    return LinearRegression().fit(*arguments)


def merged(frame, **options):
    return frame.merge(dd.from_pandas(keys, 2), on="key", how="left", **options)


def require_refusals(calls, message="order"):
    for arguments in calls:
        with pytest.raises(ValueError, match=message):
            fit(*arguments)


MOVES = {
    "merge": lambda frame: merged(frame, shuffle_method="tasks", broadcast=False),
    "broadcast": lambda frame: merged(frame, broadcast=True),
    "right merge": lambda frame: frame.repartition(npartitions=1).merge(keys, "right", "key"),
    "merge into keys": lambda frame: dd.from_pandas(keys, 1).merge(frame, on="key"),
    "set_index": lambda frame: frame.set_index("unique"),
    "sort": lambda frame: frame.sort_values("unique"),
    "renumbered sort": lambda frame: frame.sort_values("unique").reset_index(drop=True),
    "sort of one partition": lambda frame: frame.repartition(npartitions=1).sort_values("key"),
    "shuffle": lambda frame: frame.shuffle("key", ignore_index=True, shuffle_method="tasks"),
    "sample": lambda frame: frame.sample(frac=1.0, random_state=0),
    "groupby": lambda frame: frame.groupby("unique", sort=True).mean(),
}


@pytest.mark.parametrize(
    ("scheduler", "move"),
    [*(("threads", move) for move in MOVES), ("cluster", "merge"), ("cluster", "set_index")],
    indirect=["scheduler"],
)
def test_rows_moved_on_one_side_are_refused(scheduler, move):
    frame = lazy(table)
    moved = MOVES[move](frame)
    X, y = moved[FEATURES].fillna(0), moved.y
    unmoved = [table.y, table.y.to_numpy(), frame.y, frame.y.values, da.from_array(table.y.values)]
    require_refusals((X, own) for own in unmoved)
    require_refusals((own, y) for own in (table[FEATURES], table[FEATURES].values, frame[FEATURES]))
    require_refusals([(X, y, table.w), (X, y, frame.w), (table[FEATURES], table.y, moved.w)])
    model = fit(X, y)
    require_slopes(model, table)
    for data, groups in [((X, y), table.key), ((table[FEATURES], table.y), moved.key)]:
        with pytest.raises(ValueError, match="order"):
            model.summary(*data, cov="cluster", groups=groups)


@pytest.mark.parametrize("move", ["merge", "broadcast", "set_index", "shuffle"])
def test_arrays_show_a_shuffle_too(scheduler, move):
    frame = lazy(table)
    X = MOVES[move](frame)[FEATURES].values
    require_refusals((X, y) for y in (table.y.to_numpy(), frame.y, frame.y.values))


@pytest.mark.parametrize(
    "move",
    [
        lambda frame: frame.sort_values("a"),
        lambda frame: frame.set_index("unique"),
        lambda frame: frame.merge(keys, on="key", how="outer"),
        lambda frame: frame.sample(frac=1.0, random_state=0),
    ],
)
def test_an_array_of_one_partition_shows_that_it_was_moved(move, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    frame = dd.read_csv(tmp_path / "table.csv")
    moved = move(frame)
    require_refusals((moved[FEATURES].values, y) for y in (frame.y.values, table.y.to_numpy()))


@pytest.mark.parametrize(
    "move",
    [
        lambda frame: dd.concat([frame[frame.a < 0], frame[frame.a >= 0]]),
        lambda frame: dd.concat(frame.random_split([0.5, 0.5], random_state=0)),
        lambda frame: dd.concat([frame.partitions[2:], frame.partitions[:2]]),
        lambda frame: frame.loc[list(shuffled.index)],
        lambda frame: frame.partitions[list(range(frame.npartitions))[::-1]],
    ],
)
def test_rows_that_were_picked_in_another_order_are_refused(move):
    frame = lazy(table)
    moved = move(frame)
    X = moved[FEATURES]
    require_refusals([(X, table.y.to_numpy()), (X.reset_index(drop=True), frame.y)])
    for y in moved.y, moved.y.compute().to_numpy():
        require_slopes(fit(X, y), table)


def test_features_and_target_may_be_stacked_apart():
    frame = lazy(table)
    parts = frame[frame.a < 0], frame[frame.a >= 0]
    X, y = (dd.concat([part[names] for part in parts]) for names in (FEATURES, "y"))
    require_slopes(fit(X, y), table)


def test_labels_that_only_count_rows_prove_nothing(scheduler):
    frame = lazy(table).reset_index(drop=True)  # as read_csv numbers them
    X = merged(frame, broadcast=True).reset_index(drop=True)[FEATURES]
    other = frame.sort_values("unique").reset_index(drop=True)
    require_refusals([(X, frame.y), (X, frame.y.compute()), (X, other.y)])
    require_refusals([(lazy(shuffled)[FEATURES], shuffled.y.reset_index(drop=True))])


def test_equal_labels_with_ties_prove_nothing():
    X = lazy(table).set_index("key", shuffle_method="tasks")[FEATURES]
    require_refusals([(X, table[::-1].set_index("key").sort_index(kind="stable").y)])


@pytest.mark.parametrize("options", [{"broadcast": False}, {"broadcast": True}])
def test_a_persisted_merge_is_told_by_its_labels(scheduler, options):
    frame = lazy(table)
    joined = merged(frame, **options)
    for X in joined.persist()[FEATURES], joined[FEATURES].fillna(0).dropna().persist():
        require_refusals(((X, y) for y in (table.y, table.y.values, frame.y)), "Put y in the")


def test_a_persisted_set_index_is_told_by_its_name(scheduler):
    frame = lazy(table)
    X = frame.set_index("unique").persist()[FEATURES]  # whose labels are also 0 to N - 1
    require_refusals([(X, table.y), (X, frame.y)], "labels differ")


def test_the_cure_for_values_in_memory_is_not_to_persist(stored):
    with pytest.raises(ValueError, match="Put y in the same frame as X before") as refusal:
        fit(merged(stored, broadcast=False)[FEATURES], table.y)
    assert "persist" not in str(refusal.value)


def test_the_sorting_of_from_pandas_is_told_by_its_traces(scheduler):
    frame, y = lazy(shuffled), shuffled.y.to_numpy()
    X = frame[FEATURES]
    calls = [
        (X, dd.from_array(y, 500)),
        (X, dd.from_dask_array(da.from_array(y, 500))),
        (X.to_dask_array(lengths=True), da.from_array(y, 500)),
        (X.values, y),
        (X.persist(), y),
        (X.fillna(0).persist(), y),
        (frame.persist()[FEATURES], y),
        (shuffled[FEATURES].to_numpy(), frame.y.values),
        (shuffled[FEATURES].to_numpy(), frame.y.persist()),
    ]
    require_refusals(calls, "may not be in the same order.* sort=False")


@pytest.mark.parametrize("how", ["from_pandas", "sort", "persisted merge"])
def test_values_that_show_their_order_are_accepted(scheduler, how):
    frame = {
        "from_pandas": lambda: lazy(shuffled),
        "sort": lambda: lazy(table).sort_values("unique", shuffle_method="tasks"),
        "persisted merge": lambda: merged(lazy(table), broadcast=False).persist(),
    }[how]()
    X, y, rows = frame[FEATURES], frame.y, frame.compute()
    for arguments in [
        (X, rows.y.to_numpy()),
        (X.fillna(0), rows.y.tolist()),
        (frame.drop(columns="y")[FEATURES], da.from_array(rows.y.to_numpy(), 500)),
        (rows[FEATURES].to_numpy(), y),
        (X.values, y),
        (X, y.values),
    ]:
        require_slopes(fit(*arguments), table)
    require_slopes(fit(X, y, rows.w.to_numpy()), table, weighted=True)
    swapped = rows.y.to_numpy()[[*range(N - 2), N - 1, N - 2]]
    require_refusals([(X, swapped), (np.column_stack([rows.a, shuffled.b]), y)], "may not be")


def test_labels_that_identify_rows_are_accepted(scheduler):
    frame, rows = lazy(table), table.sort_values("unique")
    X = frame[[*FEATURES, "unique"]].sort_values("unique")[FEATURES]
    for y in rows.y, frame[["y", "unique"]].sort_values("unique").y:
        require_slopes(fit(X, y), table)
    frame = lazy(shuffled)
    require_slopes(fit(frame[FEATURES].values, frame.y.compute()), table)


def test_gaps_and_text_compare_as_values():
    rows = shuffled.assign(label=np.where(shuffled.y > 0, "up", "down"))
    rows["note"] = pd.array(np.where(rows.a > 0, "x", None), "string")
    frame, rows = lazy(rows), rows.sort_index()
    model, expected = (
        fastlin.LinearDiscriminantAnalysis().fit(own[FEATURES], rows.label.tolist())
        for own in (frame, rows)
    )
    assert_allclose(model.coef_, expected.coef_)


def test_equal_weights_suit_any_order(scheduler, stored):
    for frame in lazy(shuffled), merged(stored, broadcast=False):
        X, y = frame[FEATURES], frame.y
        for weights in np.ones(N), [2] * N, pd.Series(1.0, shuffled.index), da.ones(N, chunks=500):
            require_slopes(fit(X, y, weights), table)
        require_refusals([(X, y, np.ones(N - 1))], "sample_weight has 1,199")


def test_steps_that_keep_the_order_raise_no_doubt(scheduler, tmp_path):
    frame = lazy(table)
    frame.to_csv(tmp_path / "*.csv", index=False)
    text, features = dd.read_csv(tmp_path / "*.csv"), lazy(table[[*FEATURES, "key"]])
    means = frame.groupby("key").w.mean()
    for own in [
        features.merge(keys, on="key", how="left"),
        features.merge(means.to_frame(), left_on="key", right_index=True, how="left"),
        features.join(dd.from_pandas(table[["w"]], 3)),
        features.ffill().persist(),
        features.assign(a=0 * features.a.mean() + features.a),
        dd.concat([features.partitions[:2], features.partitions[2:]]),
        dd.from_delayed([dask.delayed(table[:500]), dask.delayed(table[500:])]),
        features.map_partitions(lambda rows, k: rows * k, dask.delayed(1), meta=features._meta),
        text[FEATURES],
        text[FEATURES].dropna().persist(),
    ]:
        for y in table.y, table.y.to_numpy():
            require_slopes(fit(own[FEATURES], y), table)
    rows = table[table.a > -1]
    for X in lazy(rows[FEATURES]).values, lazy(rows[FEATURES]).persist():
        for y in rows.y, rows.y.to_numpy(), lazy(rows.y):
            require_slopes(fit(X, y), rows)


@every_reordering
def test_clusters_from_the_same_frame_are_paired(scheduler, stored, how):
    frame = REORDERINGS[how](stored.assign(firm=stored.key))
    X, y, w = frame[FEATURES], frame.y, frame.w
    peer = sm.WLS(table.y, sm.add_constant(table[FEATURES]), table.w)
    expected = peer.fit(cov_type="cluster", cov_kwds={"groups": table.key}).bse
    model = fit(X, y, w)
    for data, groups in [
        ((X, y, w), frame.firm),
        ((X, y, w), frame.firm.astype(str).repartition(npartitions=3)),
        ((fastlin.scan(frame, "y", FEATURES, "w"),), frame.firm),
    ]:
        summary = model.summary(*data, cov="cluster", groups=groups)
        assert_allclose(summary.se, expected, rtol=1e-9)
