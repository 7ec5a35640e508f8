"""X, y, weights and predictions stay paired however Dask orders rows, or the call is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_dask import cluster_client, da, dask, dd  # noqa: F401

import fastlin
from fastlin import LinearRegression
from fastlin.estimator.reading import as_source

N = 1200
FEATURES = ["a", "b", "c", "d"]
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=(N, 4)), columns=FEATURES).assign(
    y=lambda t: 2 * t.a - t.b + rng.normal(size=N),
    w=rng.uniform(0.1, 3, N),
    key=rng.integers(0, 30, N),
    unique=rng.permutation(N),
)
keys = pd.DataFrame({"key": range(30), "z": 1.0})
mixed = table.sample(frac=0.75, random_state=0)  # as a train-test split leaves it
REORDERINGS = {
    "merge": lambda frame: frame.merge(dd.from_pandas(keys, 3), on="key", broadcast=False),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(keys, 2), on="key", broadcast=True),
    "shuffle": lambda frame: frame.shuffle("key"),
    "sort": lambda frame: frame.sort_values("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "drop_duplicates": lambda frame: frame.drop_duplicates("unique"),
    "groupby": lambda frame: frame.groupby("unique").mean(),
}


def require_slopes(model, rows, weighted=False):
    root = np.sqrt(rows.w.to_numpy()) if weighted else np.ones(len(rows))
    design = np.column_stack([rows[FEATURES], np.ones(len(rows))]) * root[:, None]
    assert_allclose(model.coef_, np.linalg.lstsq(design, rows.y * root)[0][:-1], rtol=1e-9)


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        settings = {"scheduler": "threads", "dataframe.shuffle.method": "disk"}
    else:
        client = request.getfixturevalue("cluster_client")
        settings = {"scheduler": client, "dataframe.shuffle.method": "p2p"}
    with dask.config.set(settings):
        yield request.param


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Dask joins small Parquet files into fewer partitions, the fewer columns it reads."""
    folder = tmp_path_factory.mktemp("parts")
    dd.from_pandas(table, 8).to_parquet(folder, compute_kwargs={"scheduler": "sync"})
    return dd.read_parquet(folder)


CASES = [("threads", how) for how in REORDERINGS] + [("cluster", "merge"), ("cluster", "sort")]
every_reordering = pytest.mark.parametrize(("scheduler", "how"), CASES, indirect=["scheduler"])


@every_reordering
def test_columns_of_one_reordered_frame_are_paired(scheduler, stored, how):
    frame = REORDERINGS[how](stored)
    X, y, w = frame[FEATURES], frame.y, frame.w
    for arguments in [
        (X, y, w),
        (X.fillna(0).astype(float), frame.rename(columns={"y": "t"}).t, w),  # optimised apart
        (X.repartition(npartitions=2), y, w.repartition(npartitions=11)),
        (fastlin.scan(frame, "y", FEATURES, "w"),),
    ]:
        require_slopes(LinearRegression().fit(*arguments), table, weighted=True)
    require_slopes(LinearRegression().fit(X, y, 2.0), table)
    values = frame[[*FEATURES, "y"]].values.compute_chunk_sizes()
    require_slopes(LinearRegression().fit(values[:, :4].rechunk(500), values[:, 4]), table)


@every_reordering
def test_what_is_computed_apart_is_refused_until_the_frame_is_persisted(scheduler, stored, how):
    fitted = LinearRegression().fit(table[FEATURES], table.y)

    def calls(frame):
        X, y, fit = frame[FEATURES], frame.y, LinearRegression().fit
        rows = frame.compute()
        yield lambda: require_slopes(fit(X.values, y.values), table)
        yield lambda: require_slopes(fit(X, y.to_dask_array()), table)
        yield lambda: require_slopes(fit(X, rows.y), table)
        yield lambda: require_slopes(fit(rows[FEATURES], y), table)
        yield lambda: require_slopes(fit(X, y, rows.w.to_numpy()), table, weighted=True)
        expected = fitted.predict(rows[FEATURES])
        yield lambda: assert_allclose(fitted.predict(X).compute(), expected)
        yield lambda: assert_allclose(fitted.predict(fastlin.scan(frame)).compute(), expected)
        yield lambda: assert_allclose(np.concatenate([*fitted.predict_chunks(X)]), expected)

    frame = REORDERINGS[how](stored)
    for call in calls(frame):
        with pytest.raises(ValueError, match="would not line up"):
            call()
    for call in calls(frame.persist()):
        call()


def test_predictions_within_partitions_line_up(scheduler, stored):
    model = LinearRegression().fit(table[FEATURES], table.y)
    frame = REORDERINGS["merge"](stored)
    rows = frame.map_partitions(lambda rows: rows.assign(p=model.predict(rows[FEATURES]))).compute()
    assert_allclose(rows.p, model.predict(rows[FEATURES]))


@pytest.mark.parametrize("sort", ["sort_values", "set_index"])
def test_a_sort_without_ties_fixes_the_order(scheduler, stored, sort):
    frame, rows = (getattr(own, sort)("unique") for own in (stored, table))
    frame, rows = frame[frame.a > -1], rows[rows.a > -1]
    rows = rows.sort_index() if sort == "set_index" else rows
    model = LinearRegression().fit(frame[FEATURES], rows.y.to_numpy())
    require_slopes(model, rows)
    assert_allclose(model.predict(frame[FEATURES]).compute(), model.predict(rows[FEATURES]))


def test_reorderings_that_repeat_themselves_are_accepted(scheduler, stored):
    frames = [
        stored.merge(keys, on="key"),
        stored.assign(a=stored.a + 0 * stored.key.nunique()),
        stored.assign(a=stored.a + 0 * stored.a.std()),
        stored.groupby("unique", sort=True).mean(),
        stored.set_index("unique").rolling(1).sum(),
    ]
    if scheduler == "cluster":
        frames += [REORDERINGS[how](dd.from_pandas(table, 8)) for how in ("merge", "set_index")]
    for frame in frames:
        rows = frame.compute()
        model = LinearRegression().fit(frame[FEATURES], rows.y.to_numpy())
        require_slopes(model, table)
        assert_allclose(model.predict(frame[FEATURES]).compute(), model.predict(rows[FEATURES]))


def test_separate_reads_of_the_same_files_are_paired(tmp_path):
    dd.from_pandas(table, 8).to_parquet(tmp_path)
    X, y = dd.read_parquet(tmp_path, columns=FEATURES), dd.read_parquet(tmp_path, columns=["y"]).y
    require_slopes(LinearRegression().fit(X, y), table)


def test_frames_that_are_shuffled_separately_are_refused(scheduler, stored):
    X, y = stored[[*FEATURES, "key"]].shuffle("key"), stored[["y", "key"]].shuffle("key")
    with pytest.raises(ValueError, match="line up"):
        LinearRegression().fit(X[FEATURES], y.y)


def test_sweeps_of_a_shuffled_frame_meet_every_row_once(stored):
    frame = stored.shuffle("key")
    X, y = frame[FEATURES].repartition(npartitions=13), frame.y > 0
    expected = fastlin.LogisticRegression().fit(table[FEATURES], table.y > 0)
    assert_allclose(fastlin.LogisticRegression().fit(X, y).coef_, expected.coef_, atol=1e-6)
    seen = []
    fastlin.Ridge()._first_sweep(as_source(X, frame.y)).fold(
        lambda block: seen.extend(block.targets[0])
    )
    assert sorted(seen) == sorted(table.y)


def test_listed_folds_need_a_fixed_order(scheduler, stored):
    values = stored.shuffle("key")[[*FEATURES, "y"]].values.compute_chunk_sizes()
    folds = [(np.arange(600), np.arange(600, N))]
    with pytest.raises(ValueError, match="positions in cv"):
        fastlin.cross_validate(LinearRegression(), values[:, :4], values[:, 4], cv=folds)


def test_folds_notice_partitions_that_change_their_order():
    frame = dd.from_pandas(table.assign(label=table.y > 0), 4)
    unseeded = frame.map_partitions(lambda rows: rows.sample(frac=1))
    model = fastlin.LinearDiscriminantAnalysis()
    with pytest.raises(ValueError, match="mix up the folds"):
        fastlin.cross_validate(model, fastlin.scan(unseeded, "label", FEATURES))
    losses = fastlin.cross_validate(model, fastlin.scan(frame, "label", FEATURES))
    expected = fastlin.cross_validate(model, table[FEATURES], table.y > 0)
    assert_allclose(losses["logistic_loss"], expected["logistic_loss"])


def lazy(rows, **options):
    return dd.from_pandas(rows, 4, **options)


MISPAIRED = {
    "pandas y": lambda X, y: (lazy(X), y),
    "array y": lambda X, y: (lazy(X), y.to_numpy()),
    "list y": lambda X, y: (lazy(X), y.tolist()),
    "renumbered y": lambda X, y: (lazy(X), y.reset_index(drop=True)),
    "renumbered Dask y": lambda X, y: (lazy(X), lazy(y.reset_index(drop=True))),
    "unsorted Dask y": lambda X, y: (lazy(X), lazy(y, sort=False)),
    "Dask array y": lambda X, y: (lazy(X), da.from_array(y.to_numpy(), 200)),
    "weights": lambda X, y: (lazy(X), lazy(y), abs(y)),
    "pandas X": lambda X, y: (X, lazy(y)),
    "array X": lambda X, y: (X.to_numpy(), lazy(y)),
    "Dask array X": lambda X, y: (da.from_array(X.to_numpy(), 200), lazy(y)),
    "values of X": lambda X, y: (lazy(X).values, y),
    "values of y": lambda X, y: (X, lazy(y).values),
    "Dask weights": lambda X, y: (X, y, lazy(abs(y))),
    "merged X": lambda X, y: (lazy(X.assign(key=0)).merge(keys, on="key")[FEATURES], y),
}


@pytest.mark.parametrize("arguments", MISPAIRED.values(), ids=MISPAIRED)
def test_rows_that_from_pandas_sorted_apart_are_refused(scheduler, arguments):
    with pytest.raises(ValueError, match="sort=False"):
        LinearRegression().fit(*arguments(mixed[FEATURES], mixed.y))


PAIRED = {
    "both sorted": lambda X, y: (lazy(X), dd.from_pandas(y, 7)),
    "both as arrays": lambda X, y: (lazy(X).values, lazy(y).values),
    "y as an array": lambda X, y: (lazy(X), lazy(y).values),
    "sorted y": lambda X, y: (lazy(X), y.sort_index()),
    "sorted X": lambda X, y: (X.sort_index(), lazy(y)),
    "unsorted": lambda X, y: (lazy(X, sort=False), y),
    "unsorted values": lambda X, y: (lazy(X, sort=False).values, y),
    "array y": lambda X, y: (lazy(X, sort=False), y.to_numpy()),
    "other labels": lambda X, y: (lazy(X, sort=False), y.reset_index(drop=True)),
}


@pytest.mark.parametrize("arguments", PAIRED.values(), ids=PAIRED)
@pytest.mark.parametrize("label", [int, str])
def test_rows_in_one_order_are_paired(arguments, label):
    rows = mixed.rename(index=label)
    require_slopes(LinearRegression().fit(*arguments(rows[FEATURES], rows.y)), rows)


@pytest.mark.parametrize("label", [int, str])
@pytest.mark.parametrize("model", [LinearRegression(), fastlin.Perceptron()], ids=repr)
def test_the_same_labels_in_another_order_are_refused_across_partitions(scheduler, model, label):
    rows = table.rename(index=label)
    y = (rows.y > 0)[::-1]
    for target in y, lazy(y, sort=False):
        with pytest.raises(ValueError, match="different orders"):
            model.fit(lazy(rows[FEATURES], sort=False), target)


def test_frames_persisted_apart_are_told_by_their_labels(scheduler):
    frame = lazy(table)
    X, y = frame.sort_values("key")[FEATURES].persist(), frame.y.persist()
    with pytest.raises(ValueError, match="labels differ"):
        LinearRegression().fit(X, y)
