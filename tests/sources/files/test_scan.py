"""Files as people save them give the right values, or a message that names the fault."""

import bz2
import gzip
import lzma
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables import read, write

from fastlin.sources.chunk import Coded, Request
from fastlin.sources.files.location import zstd
from fastlin.sources.scan import scan

CLEAN = "x,g,y\n1200.5,a,1\n2,b,-2.25\n3,a,3\n"
VALUES = {"x": [1200.5, 2, 3], "g": ["a", "b", "a"], "target": [1, -2.25, 3]}
FILLER = "1,2\n" * 600  # longer than a sample or a block


pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        *[CLEAN.replace(",", separator) for separator in ("\t", ";", "|", " , ", "   ")],
        *[CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", "\n,,\n", ",\n")],
        CLEAN.replace("\n", '\n"","",""\n \n'),
        CLEAN.replace("\n", ",\n").replace("y,", "y"),
        "\ufeff" + CLEAN,
        "Sales, by region\nmade today\n\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"1,200.5"').replace("-", "−"),
        CLEAN.replace("a", ' "a" '),
        '"","x","g","y"\n"1",1200.5,"a",1\n"2",2,"b",-2.25\n"3",3,"a",3\n',
    ],
)
def test_layouts_read_as_the_clean_file(content):
    assert read(scan(write(content), "y")) == VALUES


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_compressed_files_are_read_unless_cut_short(suffix, module):
    packed = module.compress(CLEAN.encode())
    assert read(scan(write(packed, f"a.csv.{suffix}"), "y")) == VALUES
    with pytest.raises(ValueError, match="Cannot read"):
        read(scan(write(packed[:-9], f"b.csv.{suffix}"), "y"))


def test_zip_and_encodings():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN.encode("utf-16"))
    assert read(scan("a.zip", "y", encoding="utf-16")) == VALUES
    path = write(CLEAN.replace("b", "é").encode("cp1252"))
    assert read(scan(path, "y", encoding="cp1252"))["g"] == ["a", "é", "a"]
    with pytest.raises(ValueError, match=r"Line 3 .* encoding"):
        scan(path, "y")


@pytest.mark.parametrize(
    ("cell", "value"), [("2.75", 2.75), *[(mark, None) for mark in ("NA", "N/A", "NULL", "")]]
)
def test_late_fractions_and_gaps(cell, value):
    assert read(scan(write(f"x,y\n{FILLER}{cell},2\n"), "y"))["x"] == [1] * 600 + [value]


def test_a_column_that_starts_empty_is_text_throughout():
    source = scan(write("g,y\n" + ",1\n" * 900 + "a,2\n"), "y")
    assert all(isinstance(chunk.parts[0], Coded) for chunk in source.chunks(Request()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"x,y\n{FILLER}\nn.a.,2\n", r"'x' holds 'n\.a\.' at line 603 of a\.csv.*NA"),
        ("x,y\n?,1\n1,2\n2,3\n", r"'x' holds '\?' at line 2"),
        ('x,y\n"1,234",1\n', "'1,234' at line 2.*decimal="),
        ("x;y\n1.200;1\n", r"'1\.200'.*decimal="),
        ("x;y\n" + "1,5;2\n" * 500 + "2.5;1\n", r"'2\.5' at line 502.*decimal="),
        ("x,y\n$5,1\n$6,2\n", r"'\$5' at line 2"),
        ("x,y\n01/02/2024,1\n", "'01/02/2024' at line 2.*2024-01-31"),
        ("x,y\n" + "".join(f"id{i},1\n" for i in range(50)), "'x' .* identifier"),
        (f"x,y\n{FILLER}1,2,3\n", "Line 602 of a.csv has 3 fields"),
        (f"x,y\n1,2,3\n{FILLER}", "Line 2 of a.csv has 3 fields"),
        (f"x,y\n{FILLER}1", "Line 602 of a.csv has 1 field"),
        ('x,y\n1,2\n"3,4\n5,6\n', "Line 3"),
        ("x,yy\n1,2\n", "no column 'y'.*Did you mean 'yy'"),
        ("x,x,y\n1,2,3\n", "2 columns .* 'x'"),
        ("x,y\n1,a\n", "'y' .* must be numbers"),
        ("", "holds no table"),
    ],
    ids=lambda value: value[-20:],
)
def test_faults_are_named(content, message):
    with pytest.raises(ValueError, match=message):
        read(scan(write(content), "y"))


def test_ragged_rows_are_found_beyond_the_used_columns():
    path = write("x,y,z\n" + "1,2,3\n" * 400 + "1,2,3,4\n1,2\n")
    with pytest.raises(ValueError, match="Line 402"):
        read(scan(path, "y", ["x"]))


def test_quotation_marks_and_line_numbers():
    rows = '1,"two\nlines, ""quoted""",2\n\n' * 200 + '3,5" nail,4\n' * 201
    source = scan(write("Title\nx,note,y\n" + rows), "y", ["x"])
    assert read(source) == {"x": [1] * 200 + [3] * 201, "target": [2] * 200 + [4] * 201}
    lines = np.concatenate([chunk.row_numbers for chunk in source.chunks(Request())])
    assert lines.tolist() == [*range(3, 603, 3), *range(603, 804)]


def test_options_settle_what_is_ambiguous():
    path = write("y;x\ny;x\n1.200;1,500\n")
    assert read(scan(path, "y", decimal=",", skip_rows=1)) == {"x": [1.5], "target": [1200]}
    assert read(scan(path, "y", decimal=".", skip_rows=1)) == {"x": [1500], "target": [1.2]}


def test_a_file_without_a_header_keeps_its_first_row():
    table = read(scan(write("1.5,a,3\n4,b,6\n"), -1))
    assert table == {0: [1.5, 4], 1: ["a", "b"], "target": [3, 6]}


def test_declared_categories_stay_as_written():
    table = read(scan(write("x,y\n01,1\n1,2\nNA,3\n"), "y"), categorical=frozenset("x"))
    assert table["x"] == ["01", "1", None]


def test_dates_and_booleans_mean_what_they_do_in_a_frame():
    times = [
        "1970-01-02",
        "1970-01-01 00:01",
        "1970-01-01T00:00:01.5Z",
        "1970-01-01 02:00:00+01:00",
    ]
    path = write("t,y\n" + "".join(f"{t},TRUE\n" for t in times) + ",false\n")
    assert read(scan(path, "y")) == {"t": [86400, 60, 1.5, 3600, None], "target": [1, 1, 1, 1, 0]}


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("1.0", str(2**60 + 1), [1, 2**60 + 1]),
        ("true", "False", [True, False]),
        ("1", "other", ["1", "other"]),
        ("1", "01", ["1", "01"]),
        ("1", "NA", [1, None]),
    ],
)
def test_labels_have_one_type_in_all_files(first, last, expected):
    source = scan([write(f"x,y\n1,{first}\n"), write(f"y,x\n{last},1\n", "b.csv")], "y")
    labels = read(pickle.loads(pickle.dumps(source)), target="labels")["target"]
    assert [(type(v), v) for v in labels] == [(type(v), v) for v in expected]


def test_files_are_found_in_natural_order_and_matched_by_name(tmp_path):
    write("y,x\n4,3\n", "part10.csv"), write("x;y\n1;2\n", "part2.csv")
    write("", "part0.csv"), write("x,y\n", "part3.csv"), write("notes", "README.md")
    for data in "part*.csv", tmp_path, sorted(tmp_path.glob("part*"), reverse=True):
        assert read(scan(data, "y")) == {"x": [1, 3], "target": [2, 4]}
    write("z,y\n1,2\n", "part4.csv")
    with pytest.raises(ValueError, match=r"no column 'x' in part4\.csv"):
        read(scan("part*.csv", "y"))
    with pytest.raises(ValueError, match="No file matches"):
        scan("other*.csv", "y")


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": lambda frame, path: frame.write_parquet(path, row_group_size=30),
    "pq": lambda frame, path: pq.write_table(frame.to_arrow(), path, row_group_size=450),
    "arrow": lambda frame, path: frame.write_ipc(path, record_batch_size=70),
    "feather": lambda frame, path: frame.to_pandas().to_feather(path, chunksize=300),
    "npy": lambda frame, path: np.save(path, frame.to_numpy(structured=True)),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_frame(suffix):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.normal(size=1000) for name in "xwyz"})
    frame = frame.with_columns(g=rng.choice(["a", "b"], 1000))
    WRITERS[suffix](frame, f"run[1].{suffix}")
    WRITERS[suffix](frame[:0], f"run1.{suffix}")
    expected = {"x": frame["x"].to_list(), "g": frame["g"].to_list()}
    roles = {"target": frame["y", "z"].to_numpy().tolist(), "weights": frame["w"].to_list()}
    for data in frame, [f"run[1].{suffix}", f"run1.{suffix}"]:
        source = scan(data, ["y", "z"], weights="w")
        assert read(source) == expected | roles
        assert read(source, target=None) == expected
    assert source.count_rows() == (None if suffix == "csv" else 1000)
    assert len(list(source.chunks(Request()))) > 2


def test_parquet_ignores_a_saved_index_and_unused_nested_columns():
    pd.DataFrame({"x": [1, 2, 3], "y": 0.5}, index=[7, 3, 9]).to_parquet("a.parquet")
    assert read(scan("a.parquet", "y")) == {"x": [1, 2, 3], "target": [0.5] * 3}
    pq.write_table(pa.table({"^x$": [1], "y": [2], "z": [{"a": [1]}]}), "b.parquet")
    assert read(scan("b.parquet", "y", "^x$")) == {"^x$": [1], "target": [2]}
    with pytest.raises(ValueError, match="Cannot read"):
        scan(write(b"PAR1\x15 cut short", "c.parquet"), "y")


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("i2", "F"), (">f4", "C")])
def test_npy_columns_go_by_position(dtype, order):
    values = np.arange(1200).reshape(300, 4)
    np.save("a.npy", values.astype(dtype, order=order))
    a, b, c, d = values.T.tolist()
    assert read(scan("a.npy", "1")) == {0: a, 1: c, 2: d, "target": b}
    assert read(scan("a.npy", -1, [2, 0])) == {0: c, 1: a, "target": d}


def test_text_is_parsed_once_and_must_not_change(monkeypatch):
    source = scan(write(CLEAN), "y")
    assert read(source, repeated=True) == VALUES
    assert read(pickle.loads(pickle.dumps(source))) == VALUES
    monkeypatch.delattr("fastlin.sources.text.file.TextFile.tasks")
    assert read(source, features=("x", "g"), categorical=frozenset("g")) == VALUES
    write(CLEAN + "4,a,4\n")
    with pytest.raises(ValueError, match=r"a\.csv has changed"):
        read(source)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_the_users_own_polars_work_never_hangs():
    script = """
import os, signal, polars as pl
frame = pl.read_csv("a.csv").sort("x").with_columns(
    c=pl.col("g").cast(pl.Categorical),
    e=pl.col("g").cast(pl.Enum(["b", "a"])),
    n=pl.when(pl.col("x") > 2).then(1),
    b=pl.when(pl.col("x") > 2).then(True),
    d=pl.date(2024, 1, 31),
    wide=pl.lit(1, pl.Int128),
)
frame = pl.concat([frame, frame], rechunk=False)
frame.drop("wide").write_parquet("a.parquet")
frame.drop("wide").write_ipc("a.arrow")
if os.fork() == 0:
    signal.alarm(60)
    from fastlin.sources.chunk import Request
    from fastlin.sources import forks
    from fastlin.sources.scan import scan
    from fastlin.sources.text import parser
    forks.PATIENCE_SECONDS, parser._WORTH_POLARS = 0.2, 0
    for data in frame, "a.parquet", "a.arrow", "a.csv":
        print(sum(chunk.n_rows for chunk in scan(data, -1).chunks(Request())))
else:
    print(os.wait()[1])
"""
    write(CLEAN)
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["6", "6", "6", "3", "0"]


@pytest.mark.parametrize("size", [7, 1000])
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_chunks_are_moderate_whatever_the_groups(suffix, size):
    levels = pl.Enum(["unused", "b", "a"])
    frame = pl.DataFrame({"y": range(1000), "g": ["a", None] * 499 + ["b", "a"]})
    frame = frame.with_columns(e=pl.col("g").cast(levels), c=pl.col("g").cast(pl.Categorical))
    if suffix == "parquet":
        frame.write_parquet("a", row_group_size=size)
    else:
        frame.write_ipc("a", record_batch_size=size)
    assert read(scan("a", "y")) == read(scan(frame, "y"))
    chunks = list(scan("a", "y").chunks(Request()))
    assert all(30 < chunk.n_rows < 100 for chunk in chunks[:-1])
    assert all(chunk.first_row == chunk.target[0] for chunk in chunks)
    assert chunks[0].parts[1].ordered
    assert chunks[0].parts[1].levels.tolist() == levels.categories.to_list()


@pytest.mark.parametrize("save", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc])
def test_a_column_of_128_bits_leaves_a_file_readable(save):
    x = list(range(700))
    table = pl.DataFrame({"id": pl.Series(x, dtype=pl.Int128), "x": x, "g": "a", "y": x})
    with open("run[1].data", "wb") as file:
        save(table, file)
    expected = {"x": x, "g": ["a"] * 700, "target": x}
    assert read(scan("run[1].data", "y", ["x", "g"])) == expected
    assert read(scan("run[1].data", "y")) == expected | {"id": x}
