"""A column means the same in every block, file and later call."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from tables import read, write

import fastlin
from fastlin import Categorical, LinearDiscriminantAnalysis, LinearRegression, scan

pytestmark = pytest.mark.usefixtures("small_chunks")


def column_file(cells, separator=",", name="a.csv"):
    rows = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 5})
    return write(rows.to_csv(sep=separator, index=False), name)


@pytest.mark.parametrize("separator", ",\t|")
def test_only_used_columns_show_the_decimal_mark(separator):
    frame = pd.DataFrame({"x": ["1.401", "1.512"], "tags": "1,2", "y": [3, 4]})
    assert read(scan(write(frame.to_csv(sep=separator)), "y", "x"))["x"] == [1.401, 1.512]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["7"] * 900 + ["1.200"], ";"),
        (["7"] * 900 + ["1,200"], ","),
        (["950"] * 900 + ["1.200"], "\t"),
        (["950", "1.200"], "\t"),
        (["1,5"] * 900 + ["2.5"], ";"),
        (["1.5"] * 900 + ["2,5"], ";"),
    ],
)
def test_an_unclear_mark_is_an_error_wherever_it_is(cells, separator):
    with pytest.raises(ValueError, match=f"line {len(cells) + 1} .*decimal="):
        read(scan(column_file(cells, separator), "y"))


def test_other_files_settle_decimals_but_never_thousands():
    first = column_file(["1,5", "2"], ";")
    assert read(scan([first, column_file(["1,200"], ";", "b.csv")], "y"))["x"] == [1.5, 2, 1.2]
    with pytest.raises(ValueError, match=r"line 2 of b\.csv.*decimal="):
        read(scan([first, column_file(["1.200"], ";", "b.csv")], "y"))
    with pytest.raises(ValueError, match="decimal="):
        LinearRegression().fit(scan(first, "y")).predict(scan(write("x\n1.200\n", "c.csv")))


def test_a_zero_does_not_put_three_decimals_in_doubt():
    assert read(scan(column_file(["0", "1.125", "3.375"], "\t"), "y"))["x"] == [0, 1.125, 3.375]


def test_groups_of_digits():
    cells = ["1,234.5", "12,34,567", "1 200", "1'200.25", "−3", "+4", "1e3"]
    assert read(scan(column_file(cells), "y"))["x"] == [1234.5, 1234567, 1200, 1200.25, -3, 4, 1e3]


NUMBERS_AS_TEXT = {
    "unit": [f"{i} kg" for i in range(30)],
    "joined unit": [f"{i / 4}m²" for i in range(30)],
    "degrees": [f"{i - 9}°C" for i in range(30)],
    "rupees": [f"₹{i}" for i in range(30)],
    "reais": [f"R$ {i},50" for i in range(30)],
    "francs": [f"CHF {i}" for i in range(30)],
    "zloty": [f"{i} zł" for i in range(30)],
    "per cent": [f"{i} %" for i in range(30)],
    "thousands": [f"${i}K" for i in range(30)],
    "shillings": [f"KES {i}00" for i in range(30)],
    "rate": [f"{i}.5 l/100km" for i in range(30)],
    "fraction": [f"{i} 1/2" for i in range(30)],
    "duration": [f"{i} days 00:00:00" for i in range(30)],
    "kept as text": [f"'{i}.5" for i in range(30)],
    "survey codes": ["1", "2", ".a", ".b", ".c"],
    "stray mark": ["?", *map(str, range(5))],
    "stray word": ["refused", *map(str, range(30))],
}


@pytest.mark.parametrize("name", NUMBERS_AS_TEXT)
@pytest.mark.parametrize("form", ["csv", "sorted csv", "pandas", "polars", "parquet", "chunks"])
@pytest.mark.parametrize("model", [LinearRegression, fastlin.LogisticRegression])
def test_numbers_never_become_categories_unasked(name, form, model):
    cells = NUMBERS_AS_TEXT[name]
    cells = np.repeat(cells, 100) if form in ("sorted csv", "chunks") else np.tile(cells, 20)
    frame = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) % 3 % 2})
    frame.to_parquet("a.parquet")
    sources = {
        "pandas": scan(frame, "y"),
        "polars": scan(pl.from_pandas(frame), "y"),
        "parquet": scan("a.parquet", "y"),
        "chunks": scan([frame[k : k + 100] for k in range(0, len(frame), 100)], "y"),
    }
    source = sources.get(form) or scan(write(frame.to_csv(index=False)), "y")
    with pytest.raises(ValueError, match=r"'x'.*categorical"):
        model().fit(source)
    declared = model(basis={"x": Categorical()}).fit(source)
    assert len(declared.terms_) == len(set(cells)) - 1


@pytest.mark.parametrize(
    "levels",
    [
        ["36 months", "60 months"],
        ["< 1 year", "1 year", *(f"{k} years" for k in range(2, 10)), "10+ years"],
        [f"{k}-{k + 4}" for k in range(0, 80, 5)],
        [f"Store {k}" for k in range(30)],
        [f"{year}Q{k}" for year in range(2020, 2024) for k in range(1, 5)],
        ["+", "-", "0"],
        ["$", "$$", "$$$"],
        ["9E", "AA", "B6", "DL"],
    ],
)
def test_labels_that_hold_digits_are_categories(levels):
    path = column_file(levels * 7)
    for source in scan(path, "y"), scan(pd.read_csv(path), "y"):
        assert len(LinearRegression().fit(source).terms_) == len(levels) - 1


def test_a_frames_categories_and_whole_codes_are_asked_for():
    for x in pd.Categorical(NUMBERS_AS_TEXT["unit"] * 2), list(map(str, range(30))) * 2:
        assert len(LinearRegression().fit(pd.DataFrame({"x": x}), np.arange(60)).terms_) == 29


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0.5", "1.5"], "continuous"),
        (["1"] * 900 + ["2.5"], "continuous"),
        (["0,5", "1"], "continuous"),
        (["1e-3", "2e-3"], "continuous"),
        (["1,012.5", "7"], "continuous"),
        ([f"{i}.5 kg" for i in range(30)], "continuous"),
        (["1", ".a"], "na_values"),
        (["0", "1", "?"], "na_values"),
        (["true", "false", "."], "na_values"),
    ],
)
def test_numbers_never_become_classes_unasked(labels, message):
    with pytest.raises(ValueError, match=message):
        read(scan(column_file(labels, ";"), "x"), target="labels")


def test_whole_labels_in_any_spelling():
    labels = read(scan(column_file(["1", "1.0", "1.000e+00", "2,0"], ";"), "x"), target="labels")
    assert labels["target"] == [1, 1, 1, 2]


MOMENTS = [dt.datetime(2024, 1, 1, 9, 30) + dt.timedelta(hours=k) for k in range(0, 900, 2)]


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %H:%M",
        "%d.%m.%y, %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d%b%Y:%H:%M:%S",
        "%a %b %d %H:%M:%S UTC %Y",
        "%Y%m%dT%H%M%S",
        "%Y:%m:%d %H:%M:%S +0000 UTC",
        "%Y/%m/%d %H:%M",
        "%Y.%m.%d %H:%M:%S.000",
        "%Y-%m-%dT%H:%M:%S+00:00",
    ],
)
def test_dates_in_any_clear_spelling(spelling):
    """The first blocks hold no day above 12, so the order shows only later."""
    cells = [moment.strftime(spelling) for moment in MOMENTS]
    expected = [moment.replace(tzinfo=dt.UTC).timestamp() for moment in MOMENTS]
    assert read(scan(column_file(cells), "y"))["x"] == expected


@pytest.mark.parametrize(
    ("cells", "date_format", "first"),
    [
        (["01/02/2024", "03/04/2024"], "%d/%m/%Y", "2024-02-01"),
        (["01/02/2024", "03/04/2024"], {"X": "%m/%d/%Y"}, "2024-01-02"),
        (["13/01/24", "14/01/24"], "%y/%m/%d", "2013-01-24"),
        (["10-20-10", "5-10-10"], "%m-%d-%y", "2010-10-20"),
        (["2024-01-31_09", "2024-01-31_10"], "%Y-%m-%d_%H", "2024-01-31 09:00"),
        (["1/31/55", "2/28/60"], "%m/%d/%y", "2055-01-31"),
    ],
)
def test_unclear_dates_need_a_format(cells, date_format, first):
    with pytest.raises(ValueError, match=r"line 2 .*date_format"):
        read(scan(column_file(cells), "y"))
    table = read(scan(column_file(cells), "y", date_format=date_format))
    assert table["x"][0] == pd.Timestamp(first).timestamp()


def test_a_format_makes_dates_only_of_the_columns_that_follow_it():
    table = read(scan(write("d,n,y\n19700102,2024111,1\n"), "y", date_format="%Y%m%d"))
    assert (table["d"], table["n"]) == ([86400], [2024111])


@pytest.mark.parametrize(
    ("date_format", "message"),
    [({"z": "%Y"}, "no column 'z'"), ("%d/%m/%Y", "No used column"), ("%Y", "both 'd' and 'n'")],
)
def test_a_format_is_neither_ignored_nor_guessed_at(date_format, message):
    with pytest.raises(ValueError, match=message):
        read(scan(write("d,n,y\n2021,1500,1\n"), "y", date_format=date_format))


@pytest.mark.parametrize(("spelling", "given"), [("%d/%m/%Y", False), ("%Y%m%d", True)])
def test_a_saved_model_reads_dates_as_its_fit_did(spelling, given):
    days = pd.date_range("2024-04-01", periods=20)
    rows = pd.DataFrame({"day": days.strftime(spelling), "y": range(20)})
    source = scan(write(rows.to_csv()), "y", date_format=spelling if given else None)
    LinearRegression().fit(source).save("model")
    for new in rows[2:3], rows[2:3].assign(day="2024-04-03"):
        assert_allclose(fastlin.load("model").predict(scan(write(new.to_csv(), "b.csv"))), [2])


@pytest.mark.parametrize(
    "late",
    ["01/13/2024", "30/02/2024", "13/01/2024 25:00", "45322", "02.03.2024", "13/01/2024 10:00 EST"],
)
def test_every_date_must_follow_the_first_ones(late):
    paths = [column_file(["13/01/2024"]), column_file(["01/01/2024", late], name="b.csv")]
    with pytest.raises(ValueError, match=r"line 3 of b.csv"):
        read(scan(paths, "y"))


@pytest.mark.parametrize("fitted", ["date", "duration", "number"])
@pytest.mark.parametrize("given", ["date", "duration", "number"])
def test_dates_durations_and_numbers_do_not_pass_for_each_other(fitted, given):
    seconds = np.arange(6) * 86400
    kinds = {
        "date": seconds.astype("M8[s]"),
        "duration": seconds.astype("m8[s]"),
        "number": seconds,
    }
    old, new = (pd.DataFrame({"t": kinds[kind], "y": seconds}) for kind in (fitted, given))
    old.to_parquet("old.parquet"), new.to_parquet("new.parquet")
    LinearRegression().fit(scan(old, "y")).save("model")
    model, other = fastlin.load("model"), LinearRegression().fit(scan(new, "y"))
    calls = [
        lambda: model.predict(new),
        lambda: model.predict(pl.from_pandas(new)),
        lambda: model.merge(other).predict(old),
        lambda: LinearRegression().fit(scan("*.parquet", "y")).predict(old),
        lambda: model.partial_fit(scan(pa.table(new), "y")).predict(old),
    ]
    for call in calls:
        if fitted == given:
            assert_allclose(call(), seconds, atol=1e-6)
        else:
            with pytest.raises(ValueError, match="'t' holds"):
                call()


def test_marks_replace_the_usual_ones():
    path = write("x,g,y\n-99,NA,1\n-99.0,?,2\n,EU,3\n?,,4\n")
    table = read(scan(path, "y", na_values=["?", -99]))
    assert (table["x"], table["g"]) == ([None] * 4, ["NA", None, "EU", None])
    table = read(scan(path, "y", na_values={"x": "?"}))
    assert (table["x"], table["g"]) == ([-99, -99, None, None], [None, "?", "EU", None])
    with pytest.raises(ValueError, match="no column 'z'"):
        read(scan(path, "y", na_values={"z": "?"}))


def test_marks_follow_any_spelling_of_name_and_number():
    path = write("Age;y\n-99,90;1\n2,5;-9,9\n")
    assert read(scan(path, "y", ["age"], na_values={"AGE": "-99,9"}))["age"] == [None, 2.5]
    assert read(scan(path, "y", na_values=-9.9), target="labels")["target"] == [1, None]


def test_marks_hold_for_typed_tables_too():
    frame = pd.DataFrame({"x": [1, -99], "g": ["?", "a"], "y": np.float32([-9.9, 2])})
    frame.to_parquet("a.parquet")
    for data in frame, "a.parquet", pl.from_pandas(frame).lazy():
        table = read(scan(data, "y", na_values=["?", -99, -9.9]))
        assert table == {"x": [1, None], "g": [None, "a"], "target": [None, 2]}


def test_text_that_only_its_marks_made_text_is_numbers():
    frame = pd.DataFrame({"x": ["?", "1.5", "2"], "code": ["01", "?", "2"], "y": 1})
    table = read(scan([frame, frame[1:]], "y", na_values="?"))
    assert table["x"] == [None, 1.5, 2, 1.5, 2]
    assert table["code"][:3] == ["01", None, "2"]


def test_a_model_reads_its_own_levels_however_they_are_spelled():
    levels = ["NA", "Le\u00a0Pre\u0301", "Uri"]
    model = LinearRegression().fit(pd.DataFrame({"x": levels}), [1, 2, 3])
    new = scan(write("x,k\nUri,1\nLe Pr\u00e9,1\nNA,1\n"))
    assert_allclose(model.predict(new), [3, 2, 1])
    assert len(model.partial_fit(scan(column_file(levels), "y")).terms_) == 2


def test_a_model_of_a_file_takes_the_frame_of_that_file():
    path = write("a\u00a0b,y\nPre\u0301,1\nLe\u00a0Mans,2\n")
    assert_allclose(LinearRegression().fit(scan(path, "y")).predict(pd.read_csv(path)), [1, 2])


def test_levels_and_classes_that_look_alike_are_one():
    cells = ["Sa\u0303o Paulo", "S\u00e3o\u00a0Paulo", " S\u00e3o\u202fPaulo\u00a0"]
    path = column_file(cells)
    assert set(read(scan(path, "y"))["x"]) == {"S\u00e3o Paulo"}
    assert set(read(scan(path, "x"), target="labels")["target"]) == {"S\u00e3o Paulo"}


def test_levels_that_differ_only_in_case_get_one_warning():
    path = column_file(["North", "South"] * 300 + ["north", "NORTH"])
    with pytest.warns(UserWarning, match=r"'North'.*'north'.*case") as caught:
        model = LinearDiscriminantAnalysis().fit(scan(path, "y"))
    assert (len(caught), len(model.terms_)) == (1, 3)


def test_a_header_may_be_in_any_case():
    paths = [write("AREA,Price\n1,2\n2,4\n"), write("price,area\n8,4\n", "b.csv")]
    model = LinearRegression().fit(scan(paths, "price"))
    assert (model.terms_, model.n_obs_) == (["AREA"], 3)
    assert_allclose(model.predict(scan(io.StringIO("Area,k\n5,1\n"))), [10])
    assert LinearRegression(basis={"area": Categorical()}).fit(scan(paths, -1)).rank_ == 2
    assert read(scan(write("a,A,y\n1,2,3\n", "c.csv"), "y")) == {"a": [1], "A": [2], "target": [3]}
    with pytest.raises(ValueError, match="twice"):
        read(scan(paths, "price", ["area", "PRICE"]))


LABELS = {
    "years": [2021, 2022, 2023],
    "shuffled": [2, 0, 1],
    "numbered": [0, 1, 2],
    "floats": [0.5, 1.0, 1.5],
    "tuples": [("a", 1), ("a", 2), ("b", 1)],
    "mixed": ["a", 7, ("b", 1)],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_any_label_is_matched_like_a_name(labels):
    values = np.random.default_rng(0).normal(size=(20, 3))
    X, y = pd.DataFrame(values, columns=labels), values @ [1, 2, 3]
    turned = X.iloc[:, [1, 2, 0]]
    LinearRegression().fit(X, y).save("model")
    model = fastlin.load("model")
    for new in turned, X.sort_index(axis=1, key=lambda own: own.map(str)), values:
        assert_allclose(model.predict(new), y)
    assert_allclose(model.partial_fit(turned, y).predict(X), y)
    with pytest.raises(ValueError, match="same columns in the same order"):
        model.merge(LinearRegression().fit(turned, y))
    with pytest.raises(ValueError, match=r"lack|no column"):
        model.predict(X.set_axis([99, *labels[1:]], axis=1))
    by_label = LinearRegression().fit(scan(X, labels[0], labels[:0:-1]))
    assert_allclose(by_label.coef_, LinearRegression().fit(values[:, :0:-1], values[:, 0]).coef_)
    assert_allclose(by_label.predict(turned), by_label.predict(values[:, :0:-1]))


def test_shuffled_numbers_are_not_read_by_position_for_a_model_of_arrays():
    X = np.random.default_rng(0).normal(size=(9, 2))
    with pytest.raises(ValueError, match="sort_index"):
        LinearRegression().fit(X, X[:, 0]).predict(pd.DataFrame(X)[[1, 0]])


def test_y_and_weights_must_agree_in_order_beside_an_array():
    y = pd.Series([1.0, 2, 4])
    with pytest.raises(ValueError, match="different orders"):
        LinearRegression().fit([[1], [2], [3]], y, y[::-1])


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("n_rows", [3, 40])
def test_short_floats_keep_their_type(dtype, n_rows):
    frame = pd.DataFrame({"x": np.ones(n_rows, dtype), "k": 1, "y": 2.0})
    frame.to_parquet("a.parquet")
    tables = [frame, pa.table(frame), pl.from_pandas(frame), "a.parquet"]
    for data in tables + [frame.astype({"x": "Float32"})] * (dtype == "f4"):
        for source in scan(data, "y"), scan(data, features=["x", "k", "y"]):
            request = fastlin.sources.chunk.Request("numbers" if source.roles.target else None)
            assert next(source.chunks(request)).parts[0].dtype == dtype


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("values", [list("abab"), pd.to_datetime([0, 1, 0, 1], unit="s")])
def test_a_column_is_known_by_its_first_values_in_any_source(gap, values):
    parts = [pd.DataFrame({"g": [gap] * 2, "y": 0.0}), pd.DataFrame({"g": values, "y": [1, 4] * 2})]
    for k, part in enumerate(parts * 2):
        part.to_parquet(f"{k}.parquet")
    pairs = fastlin.chunks([(part[["g"]], part["y"]) for part in parts * 2], missing="drop")
    for source in (
        pairs,
        *(scan(own, "y", missing="drop") for own in ("*.parquet", iter(parts * 2))),
    ):
        model = LinearRegression().fit(source)
        assert (model.n_obs_, model.n_dropped_, model.coef_) == (8, 4, pytest.approx([3]))


@pytest.mark.parametrize("form", [pd.Series.to_frame, pd.Series.to_numpy])
def test_durations_as_a_frame_or_array_stay_durations(form):
    X = pd.DataFrame({"a": np.arange(20.0)})
    minutes = 2 * X.a + 10
    model = LinearRegression().fit(X, form(pd.to_timedelta(minutes, unit="m")))
    assert np.ravel(model.coef_) == pytest.approx([120])
    with pytest.raises(ValueError, match="duration"):
        model.partial_fit(X, minutes.to_frame() if form is pd.Series.to_frame else minutes)
