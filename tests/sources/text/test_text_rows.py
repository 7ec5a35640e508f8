"""Every record of a text file is used, counted as dropped, or named in an error."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from tables import read, write

from fastlin import LinearRegression, scan
from fastlin.sources.chunk import Request

pytestmark = pytest.mark.usefixtures("small_chunks")

BODY = "".join(f"{i},{i % 7}.5,{3 * i}\n" for i in range(2, 60))


def random_cell(rng):
    pieces = ["a", "b c", ",", ";", '"', '""', "\n", "\t", "é", " #", "x,\n"]
    return "w" + "".join(rng.choice(pieces, rng.integers(0, 5))) + "z"


@pytest.mark.parametrize("seed", range(40))
def test_what_python_writes_is_read_back(seed):
    rng = np.random.default_rng(seed)
    rows = [(random_cell(rng), i, random_cell(rng), float(rng.normal())) for i in range(150)]
    style = {
        "delimiter": ",;\t|"[seed % 4],
        "lineterminator": ["\n", "\r\n"][seed % 2],
        "quoting": [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC][seed % 3],
    }
    csv.writer(text := io.StringIO(), **style).writerows([("a", "x", "b", "y"), *rows])
    source = scan(write(text.getvalue()), "y", ["x"])
    assert read(source) == {"x": list(range(150)), "target": [row[3] for row in rows]}
    kept = [chunk.extras["b"] for chunk in source.chunks(Request(None, (), extras=("b",)))]
    assert [cell for own in kept for cell in own.levels[own.codes]] == [row[2] for row in rows]


@pytest.mark.parametrize("seed", range(150))
def test_stray_quotes_lose_no_row(seed):
    rng = np.random.default_rng(seed)
    notes = ['"a, b"' if seed % 2 and i % 3 == 0 else "plain" for i in range(120)]
    cells = [["name", str(i), str(2 * i), note] for i, note in enumerate(notes)]
    spoiled = rng.choice(120, rng.integers(1, 4), replace=False)
    for row in spoiled:
        column = rng.choice([0, 3])
        cells[row][column] = rng.choice(['"open', 'shut"', '"', '3" nail', ' "padded'])
    source = scan(write("a,x,y,b\n" + "".join(",".join(row) + "\n" for row in cells)), "y", ["x"])
    try:
        assert read(source)["x"] == list(range(120))
    except ValueError as error:
        assert int(re.search(r"Line (\d+)", str(error))[1]) - 2 in spoiled


def test_a_cell_longer_than_many_blocks():
    note = '"' + 'one, ""two""\n' * 900 + '"'
    assert read(scan(write(f"x,y,note\n1,2,{note}\n3,4,b\n5,7,c\n"), "y", "x"))["x"] == [1, 3, 5]


@pytest.mark.parametrize(
    "top", ["1,,3\n", ",,3\n1,,\n", "NA,NA,NA\n", "1,NA,3\n", ",,\n1,1,1\n", "Title\n\n1,,\n"]
)
def test_first_rows_with_gaps_are_rows(top):
    model = LinearRegression().fit(scan(write(top + BODY), -1, missing="drop"))
    assert model.n_obs_ + model.n_dropped_ == 58 + top.count(",") // 2


@pytest.mark.parametrize("mark", ["?", "-", ".", "n.a.", ".a"])
def test_a_first_row_with_a_mark_is_no_header(mark):
    path = write(f"1,{mark},3\n" + BODY)
    with pytest.raises(ValueError, match=r"line 1 .*na_values"):
        read(scan(path, -1))
    assert read(scan(path, -1, na_values=mark))[1][:2] == [None, 2.5]


@pytest.mark.parametrize(
    ("content", "n_lines"),
    [
        ("0,1\n" + "1,0\n0,0\n1,1\n" * 9, 28),
        ("0,1\n" + "0.5,1.65\n0.25,1.28\n" * 9, 19),
        ("1,unknown,3\n" + BODY, 59),
        ("2021,2022,2023\n" + BODY, 59),
        ("red,small\nblue,large\nblue,large\ngreen,large\n", 4),
    ],
)
def test_a_first_row_that_could_be_either_is_left_to_the_user(content, n_lines):
    path = write(content)
    with pytest.raises(ValueError, match=r"Line 1 .* header=True or header=False"):
        read(scan(path, features=[0]), target=None)
    for header in True, False:
        [column] = read(scan(path, features=[0], header=header), target=None).values()
        assert len(column) == n_lines - header


@pytest.mark.parametrize("index", [False, True])
def test_the_numbers_that_pandas_writes_are_a_header(index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)))
    frame.to_csv("a.csv", index=index)
    assert read(scan("a.csv", "2"))["target"] == frame[2].tolist()


def test_a_model_knows_its_own_names_though_they_are_numbers():
    model = LinearRegression().fit(scan(write("10,20,400\n1,0,1\n0,1,5\n1,1,6\n0,0,0\n"), "400"))
    assert model.predict(scan(write("20,10\n2,1\n", "new.csv"))) == pytest.approx([11])


@pytest.mark.parametrize(
    "top",
    [
        "Sales report\n\n",
        "Source:,Census,,\n,,,\n",
        "Year,2024\n",
        "Sales, by store, by week, net\n\n",
        "made,by,the,shop\n",
        '"A title\nof two lines"\n',
    ],
)
def test_titles_are_passed_over(top):
    rows = "".join(f"{i},a,{i}.5,{2 * i}\n" for i in range(5))
    assert read(scan(write(f"{top}x,g,z,y\n{rows}"), "y", "x"))["x"] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("top", ["1,2\n", "1\n", "4,5,6,7\n"])
def test_a_ragged_first_row_is_no_title(top):
    with pytest.raises(ValueError, match="Line 1 "):
        read(scan(write(top + BODY), -1))


def test_no_row_becomes_the_header_for_holding_a_name():
    rows = "".join(f"{i},{'sold' if i > 20 else 'kept'}\n" for i in range(40))
    with pytest.raises(ValueError, match=r"no column 'sold'.*'state'"):
        read(scan(write("age,state\n" + rows), "sold"), target="labels")


@pytest.mark.parametrize("n_rows", [12, 700])
@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand Total", "Summe", "", "All shops"])
@pytest.mark.parametrize("end", ["", "\n\n"])
def test_a_row_of_totals_is_named_with_its_cure(n_rows, label, end):
    x, y = np.arange(n_rows) % 17 + 5, 90 - np.arange(n_rows) % 13
    rows = "".join(f"s{i},{a},{b}\n" for i, (a, b) in enumerate(zip(x, y, strict=True)))
    path = write(f"shop,x,y\n{rows}{label},{x.sum()},{y.sum()}\n{end}")
    with pytest.raises(ValueError, match=f"Line {n_rows + 2} .* skip_footer=1 "):
        read(scan(path, "y", "x"))
    assert read(scan(path, "y", "x", skip_footer=1))["x"] == x.tolist()
    assert len(read(scan(path, features="x"), target=None)["x"]) == n_rows + 1


def test_totals_at_the_top_and_between_groups():
    group = "a,1,10\nb,2,30\nc,4,20\n"
    with pytest.raises(ValueError, match=r"Line 2 .* adds up"):
        read(scan(write(f"n,x,y\nTotal,14,120\n{group * 2}"), "y", "x"))
    with pytest.raises(ValueError, match=r"Line 5 .* adds up"):
        read(scan(write("n,x,y\n" + f"{group}North total,7,60\n" * 40), "y", "x"))


@pytest.mark.parametrize("seed", range(30))
def test_ordinary_last_rows_are_no_totals(seed):
    rng = np.random.default_rng(seed)
    values = [rng.poisson(1, (8, 2)), rng.lognormal(0, 2, (40, 2)), rng.integers(-1, 2, (30, 2))]
    frame = pd.DataFrame(values[seed % 3], columns=["x", "y"])
    frame.insert(0, "brand", [*["Shell"] * (len(frame) - 1), "Total" if seed % 3 == 1 else "Esso"])
    frame.to_csv("a.csv", index=False)
    assert len(read(scan("a.csv", "y", "x"))["x"]) == len(frame)


@pytest.mark.parametrize("n_lines", [1, 3, 400])
def test_a_footer_is_left_out_of_every_file(n_lines):
    content = "a,b,y\n" + BODY * 3 + 'Source: "the, census\n' * n_lines
    paths = [write(content), write(content, "b.csv")]
    assert len(read(scan(paths, "y", skip_footer=n_lines))["a"]) == 6 * 58
    with pytest.raises(ValueError, match="skip_footer"):
        read(scan(write("a,b,y\n" + BODY + "Source: census\n"), "y"))


def test_comments_begin_outside_quotes_only():
    content = '# a, "note\nx,g,y\n1,"#1",2 # ok,"\n#3,b,4\n\n5,c,6\n7,d,oops\n'
    with pytest.raises(ValueError, match="'oops' at line 7"):
        read(scan(write(content), "y", comment="#"))
    table = read(scan(write(content), "y", comment="#", skip_footer=1))
    assert table == {"x": [1, 5], "g": ["#1", "c"], "target": [2, 6]}


def test_a_row_of_empty_cells_counts_among_the_dropped():
    path = write("a,b,y\n,,\n" + BODY + " , ,\n\n")
    assert LinearRegression().fit(scan(path, "y")).n_obs_ == 58
    assert LinearRegression().fit(scan(path, "y", missing="drop")).n_dropped_ == 2


@pytest.mark.parametrize("used", [["a"], ["a", "b"]])
def test_a_long_and_a_short_row_do_not_cancel(used):
    with pytest.raises(ValueError, match="Line 118 "):
        read(scan(write("a,b,y\n" + BODY * 2 + "1,2,3,4\n1,2\n" + BODY * 3), "y", used))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"header": 0}, "True, False or None"),
        ({"skip_footer": -1}, "counts lines"),
        ({"comment": ""}, "such as '#'"),
        ({"na_values": [["?"]]}, "text or numbers"),
        ({"date_format": "dd/mm/yyyy"}, "%d/%m/%Y"),
    ],
)
def test_bad_options_are_refused(option, message):
    with pytest.raises(ValueError, match=message):
        read(scan(write("a,b,y\n" + BODY), "y", **option))


def test_options_that_would_change_the_rows_are_not_ignored():
    with pytest.raises(ValueError, match="skip_footer is for text files"):
        scan(pd.DataFrame({"y": [1]}), "y", skip_footer=1)


def test_a_second_header_is_no_row_of_a_table_of_text():
    with pytest.raises(ValueError, match="header comes again at line 4 "):
        read(scan(write("g,y\na,no\nb,yes\n" * 2), "y"), target="labels")


SHOPS = "shop,x,y\n" + "".join(f"s{i},{10 + 3 * i},{480 - 6 * i}\n" for i in range(30))


@pytest.mark.parametrize(
    ("end", "cure"),
    [
        ("Total,1605,11790\nAverage,53.5,393\n", "skip_footer=2"),
        ("Average,53.5,393\nTotal,1605,11790\n", "skip_footer=2"),
        ("Mean,53.5,393\n", "skip_footer=1"),
        ("Total,1605,11790\nCount,30,30\nMin,10,306\nMax,97,480\n", "skip_footer=4"),
        ("Subtotal,1605,11790\nTotal,1605,11790\n", "skip_footer=2"),
        ("Total,9000,70000\n", "skip_footer=1"),
        ("Total,1605,11790\ns30,100,300\n", "Remove such rows"),
    ],
)
def test_totals_beside_other_summaries(end, cure):
    with pytest.raises(ValueError, match=f"Line 32 .*{cure}"):
        read(scan(write(SHOPS + end), "y", "x"))


def test_a_subtotal_far_from_both_ends():
    rows = "r,3,20\nr,5,10\n" * 400
    with pytest.raises(ValueError, match=r"Line 802 .* adds up"):
        read(scan(write(f"n,x,y\n{rows}Subtotal,3200,12000\n{rows}"), "y", "x"))


@pytest.mark.parametrize("seed", range(60))
def test_levels_that_sound_like_summaries_are_data(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, 2, (20, 3)), columns=["a", "b", "y"])
    frame.insert(0, "rating", rng.choice(["good", "average", "all", "poor"], 20))
    frame.to_csv("a.csv", index=False)
    assert len(read(scan("a.csv", "y"))["a"]) == 20


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('x,y,r\n1,2,"rush\n# note\n3,4\n' + "5,6,a\n" * 5 + '7,8,12"\n9,9,b\n', 2),
        ("x,y,r\n" + 'a,b,"rush\n' + "c,d,e\n" * 5 + 'f,g,12"\n' + "c,d,e\n" * 5, 2),
        ('x,y,r\n2024-01-01,true,"rush\n2024-01-02,false,12"\n' + "2024-01-03,true,a\n" * 5, 2),
        ('x,y,"r\n' + "1,2,a\n" * 5 + '3,4,5"\n' + "5,6,a\n" * 9, 1),
        ('"Report\nx,y,r\n' + "1,2,a\n" * 5 + '3,4,5"\n' + "5,6,a\n" * 9, 1),
        ('x,y,"r\n' + "1,2,a\n" * 5, 1),
        ('"Report\nx,y,r\n' + "1,2,a\n" * 5, 1),
    ],
)
def test_quotes_that_take_in_rows_of_any_kind(content, line):
    with pytest.raises(ValueError, match=f"Line {line} .*quotation"):
        read(scan(write(content), features=[0], header=True, comment="#"), target=None)


@pytest.mark.parametrize(
    "cell",
    ["[[1, 2, 3],\n [4, 5, 6]]", "12,30,44,50\n11,20,33,60", "Flat 2, 14, Mill\nLeeds, 5, UK"],
)
def test_lines_of_a_cell_that_hold_numbers_are_no_rows(cell):
    assert read(scan(write("x,y,r\n" + f'1,2,"{cell}"\n' * 9), "y", "x"))["x"] == [1] * 9


@pytest.mark.parametrize("above", ["# a note\n\n", "\n"])
def test_any_number_of_comments_and_blank_lines_above_the_header(above):
    assert len(read(scan(write(above * 900 + "a,b,y\n" + BODY), "y", comment="#"))["a"]) == 58
