"""Frames of every library deliver the same values, in place wherever they can."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastlin import LinearRegression
from fastlin.sources.chunk import Coded, Request
from fastlin.sources.memory import frames
from fastlin.sources.memory.arrays import ArraySource
from fastlin.sources.memory.columns import series_part
from fastlin.sources.memory.frames import FrameSource

FEATURES = Request(target=None)
LIBRARIES = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
every_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


def as_list(part):
    if isinstance(part, Coded):
        levels = part.levels.tolist()
        assert len(set(levels)) == len(levels)
        return [levels[code] if code >= 0 else None for code in part.codes]
    return [None if value != value else value for value in part.ravel().tolist()]


def first_column(frame):
    return [v for chunk in FrameSource(frame).chunks(FEATURES) for v in as_list(chunk.parts[0])]


MOMENT = dt.datetime(2024, 1, 31, 12, tzinfo=dt.UTC)
COLUMNS = [
    (pa.array([1, None, 3], pa.int8()), [1, None, 3]),
    (pa.array([1.5, None, np.nan], pa.float32()), [1.5, None, None]),
    (pa.array(np.array([1.5, 2], np.float16)), [1.5, 2]),
    (pa.array([True, False]), [1, 0]),
    (pa.array([True, None, False]), [1, None, 0]),
    (pa.array([Decimal("1.25"), None]), [1.25, None]),
    (pa.array([None, None]), [None, None]),
    (pa.array(["b", None, "a", "b"]), ["b", None, "a", "b"]),
    (pa.array(["b", None, "a"], pa.string_view()), ["b", None, "a"]),
    (pa.array(["b", None, "a", "b"]).dictionary_encode(), ["b", None, "a", "b"]),
    (pa.chunked_array([pa.array([v]).dictionary_encode() for v in "ba"]), ["b", "a"]),
    (pa.array([dt.date(1969, 12, 31), None]), [-86400, None]),
    *[
        (pa.array([MOMENT, None], pa.timestamp(unit, zone)), [MOMENT.timestamp(), None])
        for unit, zone in [("s", None), ("ms", "Asia/Tokyo"), ("ns", "UTC")]
    ],
    *[
        (pa.array([dt.timedelta(seconds=-1.5), None], pa.duration(unit)), [-1.5, None])
        for unit in ("ms", "ns")
    ],
]


@every_library
@pytest.mark.parametrize("chunk_bytes", [8, 1 << 20])
@pytest.mark.parametrize(("array", "expected"), COLUMNS, ids=[str(a.type) for a, _ in COLUMNS])
def test_each_type_has_one_meaning(convert, chunk_bytes, array, expected, monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_BYTES", chunk_bytes)
    assert first_column(convert(pa.table({"x": array}))) == expected


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (pd.Series([1.5, pd.NA], dtype="Float64"), [1.5, None]),
        (pd.Series([True, pd.NA], dtype="boolean"), [1, None]),
        (pd.Series([1, 2.5, None, pd.NA, Decimal(3)], dtype=object), [1, 2.5, None, None, 3]),
        (pd.Series(["a", None, np.nan, pd.NaT], dtype=object), ["a", None, None, None]),
        (pd.Series(np.array([1, 2], ">f8")), [1, 2]),
        (pd.Series(pd.arrays.SparseArray([0.0, 2.0])), [0, 2]),
    ],
)
def test_types_that_only_pandas_has(series, expected):
    assert first_column(series.to_frame("x")) == expected


@every_library
def test_numbers_are_read_in_place(convert):
    frame = convert(pa.table({"a": np.arange(99.0), "b": np.arange(99)}))
    [once], [again] = (list(FrameSource(frame).chunks(FEATURES)) for _ in range(2))
    assert once.names == ("a", "b")
    assert all(map(np.shares_memory, once.parts, again.parts))


@every_library
@pytest.mark.parametrize("gap", [False, True])
def test_one_row_is_predicted_as_it_is_among_many(convert, gap):
    rng = np.random.default_rng(0)
    columns = {"a": rng.random(40, np.float32), "b": rng.integers(9, size=40), "c": rng.random(40)}
    columns["d"] = pa.array(rng.random(40) < 0.5, mask=gap & (np.arange(40) == 0))
    table = pa.table(columns)
    model = LinearRegression().fit(convert(table[1:]), rng.random(39))
    frame = convert(table.select(["d", "c", "b", "a"]))
    among_many, alone = (model.predict(FrameSource(f, missing="drop")) for f in (frame, frame[:1]))
    np.testing.assert_allclose(alone, among_many[:1], rtol=1e-14)


def test_a_single_block_is_one_part_and_numbered_columns_have_no_names():
    values = np.arange(12.0).reshape(4, 3)
    [chunk] = FrameSource(pd.DataFrame(values, copy=False)).chunks(FEATURES)
    assert chunk.names is None
    assert np.shares_memory(chunk.parts[0], values)
    np.testing.assert_array_equal(chunk.parts[0], values)


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: pl.from_arrow(t, rechunk=False)])
def test_large_memory_chunks_are_not_joined(convert):
    pieces = [np.arange(20_000.0), np.arange(30_000.0)]
    chunks = list(FrameSource(convert(pa.table({"x": pa.chunked_array(pieces)}))).chunks(FEATURES))
    assert [(chunk.first_row, chunk.n_rows) for chunk in chunks] == [(0, 20_000), (20_000, 30_000)]
    assert all(np.shares_memory(c.parts[0], p) for c, p in zip(chunks, pieces, strict=True))


@every_library
@pytest.mark.parametrize("labels", [["b", None, "a"], [True, False], [2**60 + 1, 2**60]])
def test_labels_come_back_as_given(convert, labels):
    found = as_list(series_part(convert(pa.table({"y": labels}))["y"], labels=True))
    assert [(type(v), v) for v in found] == [(type(v), v) for v in labels]


@pytest.mark.parametrize("make", [pl.Series, lambda v: pa.chunked_array([v]), pd.array])
@pytest.mark.parametrize("labels", [[2**60 + 1, None, 2**60], [True, None, False]])
def test_labels_with_nulls_never_become_floats(make, labels):
    series = pd.Series(make(labels)) if make is pd.array else make(labels)
    found = as_list(series_part(series, labels=True))
    assert [(type(v), v) for v in found] == [(type(v), v) for v in labels]


def test_only_a_declared_order_counts():
    order = ["low", "high"]
    ordered = pd.Series(pd.Categorical(["high"], order, ordered=True))
    for series in ordered, pl.Series(["high"], dtype=pl.Enum(order)), pa.chunked_array([ordered]):
        part = series_part(series, labels=False)
        assert (part.ordered, part.levels.tolist(), as_list(part)) == (True, order, ["high"])
    assert not series_part(pl.Series(order, dtype=pl.Categorical), labels=False).ordered


@every_library
def test_roles_are_found_by_name(convert):
    frame = convert(pa.table({"y": [1.0], "a": [2.0], "w": [3.0], "b": [4.0], "g": [7]}))
    [chunk] = FrameSource(frame, "y", "w").chunks(Request(extras=("g",)))
    assert (chunk.names, chunk.target[0], chunk.weights[0]) == (("a", "b"), 1, 3)
    assert as_list(chunk.extras["g"]) == [7]
    with pytest.raises(ValueError, match="no column 'c'"):
        list(FrameSource(frame).chunks(Request(None, features=("a", "c"))))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "2 columns .* 'x'"),
        (pd.DataFrame({"x": [1, "n.a."]}), r"'x'.*'n\.a\.'"),
        (pd.DataFrame({"x": [1j]}), "'x' has the type complex"),
        (pl.DataFrame({"x": [[1]]}), "'x' has the type List"),
        (pa.table({"x": [b"1"]}), "'x' has the type binary"),
        (pl.LazyFrame({"x": [1]}), "fastlin.scan"),
    ],
)
def test_bad_frames_are_refused(frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        first_column(frame)


@pytest.mark.parametrize(
    "cells",
    [[1, "2.5", None, pd.NA], ["b", "a", None, np.nan], np.array([1, 2**62, "NaT"], "M8[ns]")],
)
def test_arrays_and_frames_convert_alike(cells):
    column = np.array(cells, object) if isinstance(cells, list) else cells
    [chunk] = ArraySource(column[:, None]).chunks(FEATURES)
    [part] = chunk.parts
    expected = as_list(series_part(pd.Series(column, dtype=column.dtype), labels=False))
    assert as_list(part if isinstance(part, Coded) else part.ravel()) == expected


def test_no_frame_library_is_imported_unasked():
    code = (
        "import sys, fastlin.sources.memory.frames; print({'pandas', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("columns", [None, ["a", "b"]])
def test_a_frame_without_rows_or_columns_has_no_effect(columns):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=columns)
    nothing = pd.DataFrame(), pd.Series([])
    model = LinearRegression().partial_fit(*nothing).partial_fit(X, X.sum(axis=1))
    assert model.partial_fit(*nothing).n_obs_ == 9
    assert model.coef_ == pytest.approx([1, 1])


def test_polars_levels_do_not_depend_on_other_columns():
    _alive = pl.Series(["other", "a", "b"], dtype=pl.Categorical)
    part = series_part(pl.Series(["b", None, "a"], dtype=pl.Categorical), labels=False)
    assert (part.levels.tolist(), as_list(part)) == (["b", "a"], ["b", None, "a"])
