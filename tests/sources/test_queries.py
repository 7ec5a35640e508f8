"""Queries and streams give the fit of the same table in memory, and run once for it."""

import os
import sqlite3
import threading

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from tables import read

import fastlin
from fastlin import LinearRegression, LogisticRegression, scan

pytestmark = pytest.mark.usefixtures("small_chunks")

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": rng.normal(size=500), "g": np.repeat(list("abcde"), 100)})
FRAME["y"] = (FRAME["x"] + rng.logistic(size=500) > 0).astype(int)
TABLE = pa.Table.from_batches(pa.table(FRAME).to_batches(37))


class Exporter:
    """Some other library's table."""

    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


def pieces():
    yield pd.DataFrame()
    for start in range(0, 500, 120):
        piece = FRAME[start : start + 120]
        yield pl.from_pandas(piece[["y", "g", "x"]]) if start % 240 else piece


REPEATABLE = {
    "lazy frame": lambda: pl.from_pandas(FRAME).lazy().filter(pl.col("y") >= 0),
    "dataset": lambda: ds.dataset(TABLE),
    "relation": lambda: duckdb.connect().from_arrow(TABLE).filter("y >= 0"),
    "function": lambda: pieces,
    "function of a stream": lambda: TABLE.to_reader,
    "list": lambda: list(pieces()),
    "exporter": lambda: Exporter(TABLE),
    "scanner": lambda: ds.dataset(TABLE).scanner(filter=ds.field("y") >= 0),
}
ONCE = {
    "iterator": pieces,
    "reader": TABLE.to_reader,
    "exported reader": lambda: Exporter(TABLE.to_reader()),
    "batches": lambda: iter(TABLE.to_batches()),
}
EVERY = REPEATABLE | ONCE
MODELS = [
    LinearRegression(),
    LinearRegression(basis={"x": fastlin.Spline(4)}),
    fastlin.RidgeCV(),
    fastlin.RidgeCV(cv=3),
    fastlin.LinearDiscriminantAnalysis(shrinkage="auto"),
    LogisticRegression(),
    fastlin.Perceptron(shuffle=False, max_iter=3, tol=None),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("kind", EVERY)
def test_every_model_fits_every_source(kind, model):
    expected, fitted = (clone(model).fit(scan(data, "y")) for data in (FRAME, EVERY[kind]()))
    assert (fitted.terms_, fitted.n_obs_) == (expected.terms_, 500)
    assert_allclose(fitted.coef_, expected.coef_, rtol=1e-7)
    assert_allclose(fitted.predict(scan(EVERY[kind]())), expected.predict(FRAME), rtol=1e-7)


@pytest.mark.parametrize("kind", EVERY)
def test_a_second_reading_is_whole_or_an_error(kind):
    source = scan(EVERY[kind](), "y")
    model = LinearRegression().fit(source)
    if kind in ONCE:
        with pytest.raises(ValueError, match=r"read already.*function"):
            model.predict(source)
    else:
        assert len(model.predict(source)) == 500


@pytest.mark.parametrize("kind", ONCE)
def test_a_stream_is_not_taken_up_in_the_middle(kind):
    model, source = LinearRegression().fit(scan(FRAME, "y")), scan(ONCE[kind](), "y")
    next(model.predict_chunks(source))
    with pytest.raises(ValueError, match="read already"):
        model.predict(source)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_query_runs_once_for_each_fit(model):
    seen = []

    def counted(values):
        seen.append(len(values))
        return values

    query = pl.from_pandas(FRAME).lazy()
    source = scan(query.with_columns(pl.col("x").map_batches(counted, pl.Float64)), "y")
    for n_fits in 1, 2:
        clone(model).fit(source)
        assert sum(seen) == 500 * n_fits


def test_unused_columns_are_not_computed():
    relation = duckdb.sql(
        """select i as "a ""b", error('no') as c, 2 * i as y from range(9) t(i)"""
    )
    assert read(scan(relation, "y", [0])) == {'a "b': [*range(9)], "target": [*range(0, 18, 2)]}


def test_a_failed_fit_leaves_a_connection_free():
    connection = duckdb.connect()
    relation = connection.sql("select nullif(i, 5) as x, i as y from range(3000000) t(i)")
    with pytest.raises(ValueError, match="missing") as kept:  # as a notebook keeps its last error
        LinearRegression().fit(scan(relation, "y"))
    assert connection.sql("select 1").fetchall() == [(1,)], kept


def test_a_database_cursor_stays_on_its_thread():
    connection = sqlite3.connect(":memory:")
    FRAME.to_sql("t", connection, index=False)
    frames = pd.read_sql("select * from t", connection, chunksize=50)
    assert LogisticRegression().fit(scan(frames, "y")).n_obs_ == 500


def test_faults_in_later_frames_are_named():
    with pytest.raises(ValueError, match="no column 'x' in the stream from row 500"):
        LinearRegression().fit(scan([FRAME, FRAME[["g", "y"]]], "y"))
    with pytest.raises(ValueError, match=r"'x' has a missing value .* row 500 of the stream"):
        LinearRegression().fit(scan([FRAME, FRAME.assign(x=np.nan)], "y"))
    with pytest.raises(TypeError, match="not a ndarray"):
        scan(FRAME.to_numpy(), 0)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_open_files():
    os.mkfifo("pipe")
    threading.Thread(target=FRAME.to_csv, args=["pipe"], daemon=True).start()
    expected = read(scan(FRAME, "y"))
    assert read(scan("pipe", "y")) == expected
    FRAME.to_csv("a.csv")
    for mode in "r", "rb":
        with open("a.csv", mode) as file:
            assert read(scan(file, "y")) == expected


def query(x, y="i"):
    return duckdb.connect().sql(f"select {x} as x, {y} as y from range(40) t(i)")


def test_an_interval_is_a_duration():
    gap = "case when i > 0 then to_days(i::int) + to_milliseconds(1500) end"
    model = fastlin.LinearRegression().fit(scan(query(gap), "y", missing="drop"))
    assert model.n_dropped_ == 1
    assert model.predict(pd.DataFrame({"x": [pd.Timedelta("7 days 1.5s")]})) == pytest.approx(7)
    with pytest.raises(ValueError, match="'x' holds intervals of months"):
        model.fit(scan(query("to_months(i::int)"), "y"))


@pytest.mark.parametrize("end", ["infinity", "-infinity"])
@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_an_infinite_date_is_refused(kind, end):
    dates = f"case when i = 9 then '{end}'::{kind} else (date '2020-01-01' + i::int)::{kind} end"
    with pytest.raises(ValueError, match=r"(?s)'x'.*inf.*row 9"):
        fastlin.LinearRegression().fit(scan(query(dates), "y"))


@pytest.mark.parametrize("labels", ["i * 0.5", "(i + 0.5)::text"])
def test_fractions_are_not_classes(labels):
    with pytest.raises(ValueError, match="regression model"):
        fastlin.Perceptron().fit(scan(query("i", labels), "y"))


def test_a_query_given_as_x_is_pointed_to_scan():
    with pytest.raises(TypeError, match=r"fastlin.scan"):
        fastlin.LinearRegression().fit(query("i"), range(40))
