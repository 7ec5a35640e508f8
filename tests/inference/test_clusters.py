"""Cluster ids compare by value, stay with their rows, and cost time in proportion."""

import datetime
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import easy_problem, split

import fastlin
from fastlin import LinearRegression
from fastlin.inference import clusters

X, Y = easy_problem(240, 2)
G = np.random.default_rng(3).integers(0, 12, len(X))
TABLE = pd.DataFrame(X, columns=["a", "b"]).assign(y=Y, firm=G)
PEER = sm.OLS(Y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": G})
DAYS = np.datetime64("2020-01-01") + G
BIG = G.astype(np.uint64) + np.uint64(2**63 - 6)


def assert_clustered(*data, groups):
    summary = LinearRegression().fit(*data).summary(*data, cov="cluster", groups=groups)
    assert summary.n_clusters == 12
    assert_allclose(summary.se, PEER.bse, rtol=1e-9)


def in_turn(*spellings):
    return [spellings[row % len(spellings)](k) for row, k in enumerate(G.tolist())]


def day(k):
    return datetime.datetime(2020, 1, 1 + k)


GROUPS = {
    "uint64": BIG,
    "nullable": pd.Series(BIG, dtype="UInt64"),
    "arrow": pa.chunked_array([BIG[:99], BIG[99:]]),
    "polars": pl.Series(G + 2**62),
    "list of large": [k - 1 if k < 2 else 2**63 + k for k in G.tolist()],
    "large and fractions": [0.5 if k == 0 else 2**53 + k for k in G.tolist()],
    "float32": (G / 2).astype("f4"),
    "float16": G.astype("f2"),
    "huge floats": G * 1e300,
    "signed zeros": G * np.where(np.arange(len(G)) % 2 & (G == 0), -0.5, 0.5),
    "numbers": in_turn(int, float, np.uint8, Decimal, str, "{}.0".format, "{:e}".format),
    "codes": np.array(["1", "01", "001", "1.1", "1.10", "1e0", "1E0", *"aA", "nan", "inf", ""])[G],
    "long codes": np.array([f"0.{10**20 + 10 * k + 1}" for k in G.tolist()]),
    "bytes": G.astype("S"),
    "mixed": [[k, f"firm {k}", (k, "x"), day(k)][k % 4] for k in G.tolist()],
    "tuples": in_turn(lambda k: divmod(k, 4), lambda k: (float(k // 4), np.int8(k % 4))),
    "multiindex": pd.MultiIndex.from_arrays([G // 4, (G % 4).astype(str)]),
    "categories": pd.Series(pd.Categorical(G, categories=range(-5, 50))),
    "nanoseconds": np.datetime64("2020-01-01", "ns") + G,
    "far dates": np.datetime64("1000-01", "M") + 9000 * G,
    "zones": pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"),
    "periods": pd.Series(DAYS).dt.to_period("D"),
    "dates": in_turn(
        day,
        lambda k: day(k).date(),
        lambda k: pd.Timestamp(day(k)).as_unit("ns"),
        lambda k: np.datetime64(day(k), "ns"),
        lambda k: day(k).replace(tzinfo=datetime.UTC).astimezone(datetime.timezone.max),
    ),
    "durations": in_turn(datetime.timedelta, lambda k: np.timedelta64(24 * k, "h")),
}


@pytest.mark.parametrize("size", [5, 240])
@pytest.mark.parametrize("name", GROUPS)
def test_ids_compare_by_value(name, size):
    assert_clustered(fastlin.chunks(lambda: split(size, X, Y)), groups=GROUPS[name])


@pytest.mark.parametrize(
    "parts",
    [
        [(G, "parquet"), (G * 1.0, "parquet"), (G.astype("u8"), "parquet")],
        [(G, "csv"), (G * 1.0, "csv"), (G, "parquet")],
        [(G / 2, "csv"), (G / 2, "parquet"), (G / 2, "csv")],
        [(BIG, "csv"), (BIG, "parquet"), (BIG, "csv")],
        [(DAYS.astype("M8[ns]"), "parquet"), (DAYS.astype("M8[ms]"), "parquet"), (DAYS, "csv")],
    ],
    ids=["numbers", "text", "fractions", "uint64", "dates"],
)
def test_files_of_different_types(parts, tmp_path):
    paths = [tmp_path / f"{k}.{kind}" for k, (_, kind) in enumerate(parts)]
    for k, (ids, kind) in enumerate(parts):
        getattr(TABLE.assign(firm=ids)[80 * k : 80 * k + 80], f"to_{kind}")(paths[k], index=False)
    assert_clustered(fastlin.scan(paths, "y", ["a", "b"]), groups="firm")


@pytest.mark.parametrize(
    "groups",
    [
        [*G[:9], None, *G[10:]],
        [(1, np.nan if row == 9 else k) for row, k in enumerate(G)],
        np.ma.masked_where(np.arange(len(G)) == 9, G),
        np.where(np.arange(len(G)) == 9, np.datetime64("NaT"), DAYS),
        pd.Series(G, dtype="Int64").mask(np.arange(len(G)) == 9),
    ],
)
def test_a_missing_id_is_named_unless_its_row_is_unused(groups):
    with pytest.raises(ValueError, match="missing at row 9"):
        assert_clustered(X, Y, groups=groups)
    data = X, Y, np.arange(len(G)) != 9
    model = LinearRegression().fit(*data)
    found, expected = (model.summary(*data, cov="cluster", groups=g) for g in (groups, G))
    assert_allclose(found.se, expected.se, equal_nan=False)


@pytest.mark.parametrize(
    "data",
    [
        (TABLE[["a", "b"]], Y),
        (X, TABLE.y),
        (X, Y, 1 + 0 * TABLE.y),
        (fastlin.scan(TABLE, "y", ["a", "b"]),),
    ],
    ids=["X", "y", "weights", "scan"],
)
def test_groups_in_another_order_are_refused(data):
    assert_clustered(*data, groups=TABLE.firm)
    with pytest.raises(ValueError, match="different orders"):
        assert_clustered(*data, groups=TABLE.firm.sort_values())


def test_a_dask_frame_pairs_with_its_clusters_or_is_refused():
    shuffled = TABLE.sample(frac=1, random_state=0)
    frame = dd.from_pandas(shuffled, 3)  # which sorts the rows
    source, moved = fastlin.scan(frame, "y", ["a", "b"]), frame.shuffle("firm")
    assert_clustered(source, groups="firm")
    assert_clustered(source, groups=frame.firm)
    assert_clustered(frame[["a", "b"]], frame.y, groups=frame.firm)
    assert_clustered(fastlin.scan(moved, "y", ["a", "b"]), groups="firm")
    assert_clustered(source, groups=TABLE.firm.to_numpy())  # a column, in the frame's order
    assert_clustered(fastlin.scan(TABLE, "y", ["a", "b"]), groups=frame.firm)
    assert source.groups is None
    for data, groups in [
        ([source], shuffled.firm.to_numpy()),
        ([source], list(shuffled.firm)),
        ([frame[["a", "b"]], frame.y], shuffled.firm),
        ([shuffled[["a", "b"]], shuffled.y], frame.firm),
        ([moved[["a", "b"]], moved.y], frame.firm),
        ([moved[["a", "b"]], moved.y], G),
    ]:
        with pytest.raises(ValueError, match="order"):
            assert_clustered(*data, groups=groups)


@pytest.mark.parametrize("kind", GROUPS)
def test_ids_of_any_kind_are_cut_into_partitions(kind):
    assert_clustered(da.from_array(X, (70, 2)), Y, groups=GROUPS[kind])


def test_dask_arrays_pair_by_position():
    assert_clustered(da.from_array(X, (70, 2)), da.from_array(Y, 50), groups=da.from_array(G, 33))


def test_work_is_linear_in_the_clusters(monkeypatch):
    terms, y = easy_problem(100_000, 1)
    numbered, number = [], clusters._number
    monkeypatch.setattr(clusters, "_number", lambda ids: numbered.append(len(ids)) or number(ids))
    source, model = fastlin.chunks(lambda: split(250, terms, y)), LinearRegression().fit(terms, y)
    summary = model.summary(source, cov="cluster", groups=np.arange(len(y))[::-1])
    assert_allclose(summary.se, model.summary(terms, y, cov="HC1").se, equal_nan=False)
    assert sum(numbered) < 5 * len(y)


def test_the_same_bits_for_any_threads():
    terms, y = easy_problem(400_000, 2)
    groups = np.random.default_rng(0).integers(0, 50_000, len(y))
    one, three = (
        LinearRegression(n_jobs=k).fit(terms, y).summary(terms, y, cov="cluster", groups=groups)
        for k in (1, 3)
    )
    assert_array_equal(one.cov, three.cov)
