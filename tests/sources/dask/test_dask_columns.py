"""A Dask frame's columns mean what they would in memory, in every partition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastlin import LinearRegression, scan

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

X = np.random.default_rng(0).normal(size=(90, 3))
SLOPES = [2.0, -3.0, 0.5]
y = X @ SLOPES + 1
LABELS = {
    "numbered": [0, 1, 2, 3],
    "out of order": [2, 0, 3, 1],
    "years": [2021, 2022, 2023, 2024],
    "mixed": [7, "a", 0.5, "y"],
    "tuples": pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_columns_are_matched_by_label(labels):
    table = pd.DataFrame(np.column_stack([X, y]), columns=labels)
    *features, target = table.columns
    frame = dd.from_pandas(table, 3)
    reordered = dd.from_pandas(table[features[::-1]], 2)
    for data in [(dd.from_pandas(table[features], 3), y), (scan(frame, [target]),)]:
        model = LinearRegression().fit(*data)
        assert_allclose(model.coef_.ravel(), SLOPES)
        for new in reordered, scan(reordered), scan(frame, [target]):
            assert_allclose(model.predict(new).compute().ravel(), y)
        assert_allclose(model.predict(table[features[::-1]]).ravel(), y)

    chosen = {"target": [target], "features": features[:0:-1]}
    model, expected = (LinearRegression().fit(scan(own, **chosen)) for own in (frame, table))
    assert model.terms_ == expected.terms_
    assert_allclose(model.coef_, expected.coef_)


@pytest.mark.parametrize("name", [None, "id"])
def test_the_index_is_no_feature(tmp_path, name):
    table = pd.DataFrame(X, 3 * np.arange(90), ["a", "b", "c"]).assign(y=y).rename_axis(name)
    frame = dd.from_pandas(table, 3)
    frame.to_parquet(tmp_path / "parts")
    frames = [frame, dd.read_parquet(tmp_path / "parts")]
    if name is None:  # these come back as columns
        table.to_csv(tmp_path / "rows.csv")
        frames += [
            dd.read_csv(tmp_path / "rows.csv"),
            dd.read_parquet(tmp_path / "parts", index=False),
        ]
    for own in frames:
        assert LinearRegression().fit(scan(own, "y")).terms_ == ["a", "b", "c"]


def test_marks_of_missing_values_reach_the_partitions():
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, unused=0)
    table.loc[70, "b"] = -999
    source = scan(dd.from_pandas(table, 3), "y", ["a", "b", "c"], missing="drop", na_values=[-999])
    assert_allclose(LinearRegression().fit(source).coef_, SLOPES)


@pytest.mark.parametrize(
    ("first", "later"),
    [("M8[s]", "int64"), ("int64", "M8[s]"), ("M8[s]", "m8[s]"), ("int64", "text")],
)
def test_partitions_agree_on_each_columns_kind(first, later):
    def partition(kind):
        t = np.arange(90) % 3
        return pd.DataFrame(
            {"t": np.array(list("pqr"))[t] if kind == "text" else t.astype(kind), "y": y}
        )

    pieces = [dask.delayed(partition(kind)) for kind in (first, later)]
    frame = dd.from_delayed(pieces, partition(first)[:0], verify_meta=False)
    for data in [(scan(frame, "y"),), (frame[["t"]], frame.y)]:
        with pytest.raises(ValueError, match="Column 't'"):
            LinearRegression().fit(*data)
