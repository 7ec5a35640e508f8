"""Valid Parquet, Arrow and .npy files are read however they were written; others are errors."""

import datetime as dt
import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from tables import read, write

from fastlin import Categorical, LinearRegression, Ridge, load, scan
from fastlin.sources.chunk import Request
from fastlin.sources.files import arrow_file
from fastlin.sources.memory import frames

pytestmark = pytest.mark.usefixtures("small_chunks")

FRAME = pd.DataFrame({"x": [1.0, 2, 4, 8], "y": [3.0, 5, 9, 17]})
VALUES = {"x": [1, 2, 4, 8], "target": [3, 5, 9, 17]}


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 9, 1], name="order"),
        pd.Index(list("abcd")),
        pd.MultiIndex.from_product([[1, 2], ["a", "b"]], names=["firm", None]),
    ],
)
def test_a_saved_index_is_a_feature_only_if_asked_for(index):
    table = pa.table(FRAME.set_axis(index))
    pq.write_table(table, "a.parquet")
    FRAME.set_axis(index).to_feather("a.arrow")
    for data in "a.parquet", "a.arrow", table, table.to_reader():
        assert read(scan(data, "y")) == VALUES
    assert len(read(scan("a.parquet", "y", table.column_names[2:]))) == 1 + index.nlevels
    X = table.drop(["y"])
    assert LinearRegression().fit(X, FRAME.y).terms_ == ["x"]
    chosen = X.select([1, 0])
    assert Ridge().fit(chosen, FRAME.y).feature_names_in_.tolist() == chosen.column_names


def test_indexes_that_passed_through_other_hands():
    dd = pytest.importorskip("dask.dataframe")
    dd.from_pandas(FRAME, 2).to_parquet("folder")
    pd.read_csv(write(FRAME.to_csv())).to_csv("twice.csv")
    for data in "folder", "twice.csv", pd.read_csv("a.csv"), pl.scan_parquet("folder"):
        assert read(scan(data, "y")) == VALUES


@pytest.mark.parametrize("writer", ["pandas", "polars", "csv"])
def test_folders_are_columns(writer):
    frame = FRAME.assign(year=[2023, 2023, 2024, 2024], town=["A/B", None, "A/B", "Le Pré"])
    if writer == "csv":
        duckdb = pytest.importorskip("duckdb")
        duckdb.from_df(frame).write_csv("data", partition_by=["year", "town"])
    elif writer == "pandas":
        frame.to_parquet("data", partition_cols=["year", "town"])
    else:
        pl.from_pandas(frame).write_parquet("data", partition_by=["year", "town"])
    for data in "data", "data/*/*/*":
        assert read(scan(data, "y")) == read(scan(frame, "y"))
    assert read(scan("data", "year", ["town"])) == read(scan(frame, "year", ["town"]))
    model = LinearRegression(basis={"year": Categorical()}).fit(scan("data", "y", ["year"]))
    assert_allclose(model.predict(scan("data/year=2024")), [13, 13])
    if writer != "polars":  # which keeps the columns in the files too
        assert "year" not in read(scan("data/year=2024", "y"))


def test_a_file_outside_the_partitions_is_named():
    FRAME.assign(k=1).to_parquet("data", partition_cols=["k"])
    FRAME.to_parquet("data/extra.parquet")
    with pytest.raises(ValueError, match=r"no column 'k' in data/extra\.parquet"):
        read(scan("data", "y"))


def test_links_are_followed_and_count_once():
    for folder in "data", "other":
        os.mkdir(folder)
        FRAME.to_parquet(f"{folder}/a.parquet")
    for target, link in ("../other", "more"), (".", "loop"), ("a.parquet", "latest.parquet"):
        os.symlink(target, f"data/{link}")
    assert scan("data", "y").count_rows() == 8
    os.symlink("gone.parquet", "data/b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet"):
        read(scan("data", "y"))


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
@pytest.mark.parametrize("data", ["lake/t", "lake/t/k=1", "lake/t/*/*.parquet", "lake"])
def test_a_versioned_table_is_no_folder_of_files(log, kind, data):
    FRAME.assign(k=1).to_parquet("lake/t", partition_cols=["k"])
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).touch()
    with pytest.raises(ValueError, match=kind):
        scan(data, "y")
    assert read(scan(list(Path("lake").rglob("*.parquet")), "y")) == VALUES


def test_a_file_is_known_by_its_contents():
    os.mkdir("data")
    FRAME.to_parquet("data/a.parquet.gz", compression="gzip")
    FRAME.to_parquet("data/b.parquet.gzip", compression="gzip")
    write(gzip.compress(FRAME.to_parquet()), "data/c.parquet.gz")
    write(FRAME.to_csv(index=False), "data/d.csv.gz")
    write(gzip.compress(FRAME.to_csv(index=False).encode()), "data/e.csv")
    with pa.ipc.new_stream("data/f.arrows", pa.table(FRAME).schema) as writer:
        writer.write(pa.table(FRAME))
    assert read(scan("data", "y")) == {name: own * 6 for name, own in VALUES.items()}


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_in_any_encoding(encoding):
    table = pa.table({"g": ["a", None, "b"] * 99, "k": range(297), "y": np.arange(297.0)})
    encodings = {"g": encoding, "k": "DELTA_BINARY_PACKED", "y": "BYTE_STREAM_SPLIT"}
    pq.write_table(table, "a.parquet", use_dictionary=False, column_encoding=encodings)
    assert read(scan("a.parquet", "y")) == read(scan(table, "y"))


def test_int96_times_beyond_nanoseconds():
    times = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31)]
    pq.write_table(pa.table({"t": times, "y": [1, 2]}), "a", use_deprecated_int96_timestamps=True)
    assert read(scan("a", "y"))["t"] == [own.replace(tzinfo=dt.UTC).timestamp() for own in times]


def test_any_dictionaries_and_runs():
    def coded(indices, values):
        return pa.DictionaryArray.from_arrays(pa.array(indices, pa.uint8()), pa.array(values))

    many = [[f"{letter}{k}" for k in range(200)] for letter in "ab"]
    pieces = [coded([199], many[0]), coded([], ["z"]), coded([199, None], many[1])]
    pieces += [coded([0, 1, 2], ["a199", None, "a199"])]
    table = pa.table({"g": pa.chunked_array(pieces), "r": pc.run_end_encode([1.5] * 4 + [None, 2])})
    assert read(scan(table), target=None) == {
        "g": ["a199", "b199", None, "a199", None, "a199"],
        "r": [1.5] * 4 + [None, 2],
    }
    assert read(scan(table[:0]), target=None) == {"g": [], "r": []}


@pytest.mark.parametrize("index", [2, -1])
def test_a_code_outside_its_dictionary_is_an_error(index):
    column = pa.DictionaryArray.from_arrays([0, 1, index], ["a", "b"], safe=False)
    table = pa.table({"g": column, "y": [1, 2, 3]})
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write(table)
    for data in table, "a.arrow", table.to_reader():
        with pytest.raises(ValueError, match=r"damaged|whole"):
            LinearRegression().fit(scan(data, "y"))


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_long_batch_is_read_in_parts(compression, monkeypatch):
    monkeypatch.setattr(arrow_file, "LONG_BATCH_BYTES", 100)
    rng = np.random.default_rng(0)
    words, gaps = rng.choice(["a", "a name longer than a view", "é"], 999), rng.random(999) < 0.2
    columns = {
        str(kind): pa.array(words.tolist(), kind, mask=gaps)
        for kind in (pa.string(), pa.large_string(), pa.string_view())
    }
    columns |= {
        "coded": columns["string"].dictionary_encode(),
        "flag": pa.array(rng.random(999) < 0.5, mask=gaps),
        "day": pa.array(np.arange(999).astype("M8[D]")),
        "none": pa.nulls(999),
        "y": rng.normal(size=999),
    }
    table = pa.table(columns)
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file("a.arrow", table.schema, options=options) as writer:
        writer.write_table(table, 700)
    assert read(scan("a.arrow", "y")) == read(scan(table, "y"))
    assert scan("a.arrow", "y").count_rows() == 999


@pytest.mark.parametrize("name", ["a.arrow", "long.arrow", "a.npy", "a.parquet"])
def test_a_file_rewritten_during_a_fit_is_an_error(name):
    table = pa.table({"x": np.arange(3e6), "y": np.ones(3_000_000)})
    pq.write_table(table, "a.parquet", compression=None, use_dictionary=False)
    np.save("a.npy", np.column_stack(table.columns))
    for path, size in ("a.arrow", 65536), ("long.arrow", None):
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, size)
    script = f"""
import fastlin
def emptying(x):
    open({name!r}, "wb").close()
    return x
try:
    fastlin.LinearRegression(basis={{0: emptying}}).fit(fastlin.scan({name!r}, -1))
except ValueError as error:
    print(error)
"""
    assert "has changed" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_structured_array_of_many_columns():
    values = np.arange(6000.0).reshape(3, 2000)
    np.save("a.npy", values.view([(f"sensor_{j}", "f8") for j in range(2000)])[:, 0])
    assert read(scan("a.npy", -1, "sensor_7")) == {
        "sensor_7": values[:, 7].tolist(),
        "target": values[:, -1].tolist(),
    }


@pytest.fixture
def joinable(monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_BYTES", 24_000)


def ten_files(odd_one, folder=lambda k: ".", **options):
    for k in range(10):
        os.makedirs(folder(k), exist_ok=True)
        pq.write_table(
            pa.table(odd_one if k == 6 else FRAME), f"{folder(k)}/p{k}.parquet", **options
        )
    return scan("**/*.parquet", "y")


@pytest.mark.parametrize(
    "odd_one",
    [
        FRAME,
        FRAME[["y", "x"]],
        FRAME.astype(int),
        FRAME.assign(note="n")[["note", "x", "y"]],
        FRAME[:0],
        pd.concat([FRAME] * 900, ignore_index=True),
    ],
)
def test_a_small_file_that_differs_is_read_by_name(joinable, odd_one):
    frame = pd.concat([FRAME] * 6 + [odd_one] + [FRAME] * 3)
    assert read(ten_files(odd_one)) == {"x": list(frame.x), "target": list(frame.y)}


@pytest.mark.parametrize(
    "odd_one",
    [
        FRAME.assign(x=[1, 2, None, 4]),
        FRAME.assign(x=pd.to_timedelta(FRAME.x, "s")),
        FRAME.rename(columns={"x": "z"}),
        pa.table([FRAME.x, FRAME.y, FRAME.y], ["x", "y", "x"]),
    ],
)
def test_a_faulty_small_file_is_named(joinable, odd_one):
    with pytest.raises(ValueError, match=r"p6\.parquet"):
        LinearRegression().fit(ten_files(odd_one))


def test_small_files_take_their_own_folder_values(joinable):
    assert read(ten_files(FRAME, lambda k: f"k={k // 5}"))["k"] == [0] * 20 + [1] * 20


def test_page_checksums_of_small_files_are_verified(joinable):
    ten_files(FRAME, write_page_checksum=True, compression="none", write_statistics=False)
    path = Path("p6.parquet")
    path.write_bytes(path.read_bytes().replace(np.float64(17).tobytes(), np.float64(18).tobytes()))
    with pytest.raises(ValueError, match=r"p6\.parquet"):
        read(scan("*.parquet", "y"))


def test_small_files_are_joined_and_still_named_in_errors(joinable):
    for k in range(70):
        frame = pd.DataFrame({"x": [k, k + 0.5], "y": [1.0, np.nan if k == 66 else 2]})
        (frame if k % 30 else frame.astype("f4")[["y", "x"]]).to_parquet(f"p{k}.parquet")
    source = scan("*.parquet", "y")
    assert read(source)["x"] == (np.arange(140) / 2).tolist()
    assert sum(len(chunk.files) for chunk in source.chunks(Request())) > 60
    with pytest.raises(ValueError, match=r"row 1 of p66\.parquet"):
        LinearRegression().fit(source)


def test_only_text_imports_polars():
    FRAME.to_parquet("a.parquet"), FRAME.to_feather("a.arrow"), np.save("a.npy", FRAME)
    script = """
import sys, pandas, fastlin
from fastlin.cli import main
for data in "a.parquet", ["a.parquet"] * 1000, "a.arrow", "a.npy", pandas.read_parquet("a.parquet"):
    fastlin.LinearRegression().fit(fastlin.scan(data, -1))
main("fit a.parquet --target y --save m".split())
main("predict m a.parquet --keep x --output b.parquet".split())
print("polars" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")


def test_parquet_files_without_an_ending_are_read_and_unfinished_ones_are_not():
    os.makedirs("table/_temporary/0")
    for name in "000000_0", "b.parq", "c.parquet", "c.parquet.bak", "_temporary/0/d.parquet":
        FRAME.to_parquet(f"table/{name}")
    write("Sales by day", "table/README")
    assert read(scan("table", "y"))["x"] == VALUES["x"] * 3
    assert read(scan("table/**/*.parquet", "y")) == VALUES
    assert read(scan("table/_temporary/*/*", "y")) == VALUES
    assert read(scan({"table/c.parquet", "table/b.parq"}, "y"))["x"] == VALUES["x"] * 2
    assert read(scan({"only": FRAME}.values(), "y")) == VALUES


def test_a_structured_array_may_have_an_unused_array_in_each_row():
    table = np.zeros(4, [("x", float), ("image", float, (2, 2)), ("y", float)])
    table["x"], table["y"] = FRAME.x, FRAME.y
    np.save("a.npy", table)
    assert read(scan("a.npy", "y", "x")) == VALUES
    with pytest.raises(ValueError, match=r"'image' of a.npy holds an array in each cell"):
        read(scan("a.npy", "y"))


@pytest.mark.parametrize("kind", ["m8[s]", "M8[s]"])
def test_the_target_keeps_its_kind(kind):
    timed = FRAME.assign(y=FRAME.y.to_numpy(int).astype(kind))
    timed.to_parquet("a.parquet")
    FRAME.to_parquet("b.parquet")
    with pytest.raises(ValueError, match=r"target holds numbers in b.parquet"):
        LinearRegression().fit(scan("*.parquet", "y"))
    LinearRegression().fit(scan(timed, "y")).save("model")
    model = load("model")
    assert model.score(scan(timed, "y")) == model.score(FRAME[["x"]], timed.y) == pytest.approx(1)
    for use in model.score, model.partial_fit:
        with pytest.raises(ValueError, match="target holds numbers here"):
            use(scan(FRAME, "y"))
    with pytest.raises(ValueError, match="target holds numbers in one model"):
        model.merge(LinearRegression().fit(scan(FRAME, "y")))
    assert model.partial_fit(scan([timed, FRAME.assign(y=np.nan)], "y", missing="drop")).n_obs_ == 8


def test_hundreds_of_small_files_give_the_fit_of_their_rows(monkeypatch):
    monkeypatch.setattr(frames, "CHUNK_BYTES", 240_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(0, 9, 3000), "b": rng.random(3000) < 0.5})
    frame["c"], frame["y"] = rng.random(3000, np.float32), rng.normal(size=3000)
    frame.loc[1234, "c"] = None
    for k in range(300):
        pq.write_table(pa.table(frame[10 * k : 10 * k + 10]), f"p{k}.parquet")
    whole, files = (LinearRegression().fit(scan(own, "y", missing="drop")) for own in (frame, "."))
    assert_allclose(files.coef_, whole.coef_, rtol=1e-12)
    with pytest.raises(ValueError, match=r"row 4 of p123\.parquet"):
        files.fit(scan(".", "y"))


def test_a_series_as_target_keeps_its_kind():
    X, dates = FRAME[["x"]], pd.to_datetime(FRAME.y, unit="D")
    model = LinearRegression().fit(X, dates)
    with pytest.raises(ValueError, match="target holds numbers here"):
        model.partial_fit(X, FRAME.y)
    with pytest.raises(ValueError, match="target holds numbers in one model"):
        model.merge(LinearRegression().fit(X, FRAME.y))
    assert model.score(X, model.predict(X)) == 1


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_target_of_gaps_does_not_settle_its_kind(gap):
    frames = [FRAME.assign(y=gap), FRAME.assign(y=pd.to_datetime(FRAME.y, unit="D"))]
    frames[0].to_parquet("a.parquet"), frames[1].to_parquet("b.parquet")
    for data in "*.parquet", iter(frames):
        assert_allclose(LinearRegression().fit(scan(data, "y", missing="drop")).coef_, [172_800])
