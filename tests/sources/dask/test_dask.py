"""Dask input gives the answers of the same rows in memory, on a cluster of worker processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastlin
from fastlin.estimator.reading import as_source
from fastlin.rows.passes import Pass
from fastlin.system.limits import THREAD_VARIABLES, usable_cpus
from fastlin.system.threads import thread_count

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
y = X @ [2.0, -3.0, 1.0] + 5 + rng.normal(size=600)
labels = np.array(["a", "b", "c"])[np.digitize(y + 3 * rng.normal(size=600), [3, 7])]
weights = rng.uniform(0.5, 2, 600)
table = pd.DataFrame(X, columns=["u", "v", "w"]).assign(
    group=np.repeat(["z", "m", "b"], 200), y=y, label=labels, weight=weights
)
FEATURES = ["u", "v", "w", "group"]
MODELS = [
    fastlin.LinearRegression(),
    fastlin.Ridge(3.0),
    fastlin.LinearDiscriminantAnalysis(shrinkage="auto"),
    fastlin.QuadraticDiscriminantAnalysis(reg_param=0.1),
    fastlin.LogisticRegression(),
    fastlin.Perceptron(shuffle=False, max_iter=2, tol=None),
]


@pytest.fixture(scope="module")
def cluster_client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    with dask.config.set(scheduler=cluster_client):
        yield cluster_client


def same_fit(model, expected):
    assert (model.terms_, model.n_obs_) == (expected.terms_, expected.n_obs_)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-11)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-11)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_model_on_chunks_that_do_not_line_up(client, model):
    target = labels if model._target == "labels" else y
    lazy = (
        da.from_array(X, ((0, 250, 0, 349, 1), (2, 1))),
        da.from_array(target, 170),
        da.from_array(weights, 600),
    )
    expected, model = clone(model).fit(X, target, weights), clone(model).fit(*lazy)
    assert model.score(*lazy) == pytest.approx(expected.score(X, target, weights), rel=1e-12)
    for method in "predict", "predict_proba", "decision_function", "transform":
        if hasattr(model, method):
            result, right = getattr(model, method)(lazy[0]), getattr(expected, method)(X)
            assert isinstance(result, da.Array)
            assert (result.shape, result.dtype) == (right.shape, right.dtype)
            check = assert_array_equal if right.dtype.kind == "U" else assert_allclose
            check(result.compute(), right, **({} if right.dtype.kind == "U" else {"atol": 1e-6}))


def frames():
    frame = dd.from_pandas(table.reset_index(names="row"), npartitions=11)
    frame["group"] = frame["group"].astype("category")  # of unknown levels
    return frame[frame.row >= 120], table[120:]  # of unknown lengths, some of them 0


@pytest.mark.parametrize(
    "arguments",
    [
        lambda lazy, rows: (lazy[FEATURES], lazy.y, lazy.weight),
        lambda lazy, rows: (lazy[FEATURES], lazy.y.repartition(npartitions=3), rows.weight),
        lambda lazy, rows: (lazy[FEATURES], lazy.y.to_dask_array(), rows.weight.tolist()),
        lambda lazy, rows: (fastlin.scan(lazy, "y", FEATURES, "weight"),),
    ],
    ids=["aligned", "repartitioned", "unknown chunks", "scan"],
)
def test_frames(client, arguments):
    lazy, rows = frames()
    expected = fastlin.LinearRegression().fit(rows[FEATURES], rows.y, rows.weight)
    model = fastlin.LinearRegression().fit(*arguments(lazy, rows))
    same_fit(model, expected)
    assert_allclose(model.predict(lazy[FEATURES[::-1]]).compute(), expected.predict(rows[FEATURES]))


def test_partial_fit_and_several_targets_without_a_cluster():
    Y = np.column_stack([y, -y])
    lazy_X, lazy_Y = da.from_array(X, 70), da.from_array(Y, (90, 1))
    model = fastlin.Ridge().partial_fit(lazy_X[:300], lazy_Y[:300], 1.0)
    model.partial_fit(lazy_X[:0], lazy_Y[:0])
    rest = da.arange(600, chunks=70) >= 300
    same_fit(model.partial_fit(lazy_X[rest], Y[300:]), fastlin.Ridge().fit(X, Y))
    assert model.predict(lazy_X[rest]).compute().shape == (300, 2)


def test_knots_are_learned_from_all_partitions():
    lazy, rows = frames()
    model = fastlin.LinearRegression(basis={"u": fastlin.Spline(5), "v": lambda v: v**3})
    expected = clone(model).fit(rows[FEATURES], rows.y)
    same_fit(model.fit(lazy[FEATURES], lazy.y), expected)


def test_dropped_rows_keep_their_place():
    rows = table.assign(u=table.u.mask(table.index == 400))
    roles = {"target": "label", "features": FEATURES, "missing": "drop"}
    source = fastlin.scan(dd.from_pandas(rows, npartitions=3), **roles)
    model = fastlin.LinearDiscriminantAnalysis().fit(source)
    assert (model.n_obs_, model.n_dropped_) == (599, 1)
    predicted = model.predict(source)
    assert predicted.dtype == object
    assert predicted.compute().tolist() == model.predict(fastlin.scan(rows, **roles)).tolist()


def test_passes_see_global_row_positions():
    class Positions(Pass):
        def summarise(self, block):
            return [(block.first_row, block.targets[0][0])]

        def merge(self, a, b):
            return a + b

    lazy, rows = frames()
    sweep = fastlin.Ridge()._first_sweep(as_source(lazy[FEATURES], lazy.y))
    positions, values = zip(*sweep.reduce(Positions()), strict=True)
    assert len(positions) == 9
    assert_array_equal(rows.y.iloc[list(positions)], values)


def test_errors_name_the_partition(client):
    bad = X.copy()
    bad[450, 1] = np.inf
    model = fastlin.LinearRegression().fit(X, y)
    with pytest.raises(ValueError, match=r"Column 1 of X is infinite .* row 50 of partition 2\."):
        model.fit(da.from_array(bad, 200), y)
    predicted = model.predict(da.from_array(bad, 200))  # nothing has been read yet
    with pytest.raises(ValueError, match="row 50 of partition 2"):
        predicted.compute()
    with pytest.raises(ValueError, match="In partition 0: X has 2 features"):
        model.score(da.from_array(X[:, :2]), y)
    with pytest.raises(ValueError, match=r"600 rows .* y has 599"):
        model.fit(da.from_array(X, 200), da.from_array(y[1:]))
    with pytest.raises(ValueError, match="no rows"):
        model.fit(da.from_array(X[:0]), y[:0])
    with pytest.raises(TypeError, match="scan takes a Dask frame"):
        fastlin.scan(da.from_array(X), target=0)
    with pytest.raises(ValueError, match="client is for files"):
        fastlin.scan(table, target="y", client=client)


def test_files(cluster_client, tmp_path, monkeypatch):
    monkeypatch.setattr("fastlin.sources.dask.files.rows_per_chunk", lambda n_columns: 20)
    table[:500].to_parquet(tmp_path / "a.parquet", row_group_size=30)
    table[:0].to_parquet(tmp_path / "b.parquet")
    table[500:].iloc[:, ::-1].to_csv(tmp_path / "c.csv", index=False)
    paths = sorted(tmp_path.iterdir())
    source = fastlin.scan(paths, "y", FEATURES, client=cluster_client)
    model = fastlin.LinearRegression().fit(source)
    same_fit(model, fastlin.LinearRegression().fit(table[FEATURES], y))
    assert model.predict(source).npartitions == 6
    assert_allclose(model.predict(source).compute(), model.predict(table[FEATURES]))

    source = fastlin.scan(paths, "label", FEATURES, client=cluster_client)
    expected = fastlin.LogisticRegression().fit(table[FEATURES], labels)
    assert_allclose(fastlin.LogisticRegression().fit(source).coef_, expected.coef_, atol=1e-7)

    table.assign(v=table.v.mask(table.index == 444)).to_parquet(paths[0], row_group_size=30)
    with pytest.raises(ValueError, match=r"'v' has a missing value .* row 444 of .*a\.parquet"):
        model.fit(fastlin.scan(paths, "y", FEATURES, client=cluster_client))


def test_flights(client, flights_file):
    features = ["dep_delay", "distance", "air_time", "hour", "carrier", "origin"]
    flights = pd.read_csv(flights_file, usecols=[*features, "arr_delay"])[::4]
    lazy = dd.from_pandas(flights.sort_values("carrier", ignore_index=True), npartitions=12)
    model = fastlin.LinearRegression().fit(fastlin.scan(lazy, "arr_delay", features, None, "drop"))
    assert model.n_obs_ == 81_812
    assert model.coef_[0] == pytest.approx(1.021345651048957, rel=1e-12)


def test_ordinary_fits_do_not_import_dask():
    code = (
        "import sys, fastlin; fastlin.scan;"
        "fastlin.Ridge().fit([[0], [1]], [0, 1]).predict([[2]]);"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_variables_that_dask_sets_cost_no_threads():
    code = """if __name__ == "__main__":
        import distributed
        from fastlin.system.threads import thread_count
        options = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
        with distributed.Client(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", scheduler_kwargs=options
        ) as client:
            print(thread_count(None), client.submit(thread_count, None).result())
    """
    clean = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    printed = subprocess.check_output([sys.executable, "-c", code], env=clean, text=True)
    assert printed.split() == [str(usable_cpus()), str(min(usable_cpus(), 2))]


def test_a_fit_inside_a_task_keeps_to_its_workers_threads(client):
    assert client.gather(client.map(thread_count, [None, 3])) == [1, 3]


def test_a_lost_worker_changes_no_bit(client, tmp_path):
    def die_once(block, fuse, block_id=None):
        if block_id[0] == 13 and Path(fuse).exists():
            Path(fuse).unlink()
            os._exit(1)
        return block

    fuse = tmp_path / "fuse"
    lazy = da.from_array(X, (30, 3)).map_blocks(die_once, str(fuse), meta=X[:0])
    expected = fastlin.LinearRegression().fit(lazy, y)
    fuse.touch()
    model = fastlin.LinearRegression().fit(lazy, y)
    assert not fuse.exists()
    assert_array_equal(model.coef_, expected.coef_)
    same_fit(model, fastlin.LinearRegression().fit(X, y))
