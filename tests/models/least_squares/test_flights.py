"""One regression on real flights, through every way in, against statsmodels."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import fastlin

FEATURES = ["dep_delay", "distance", "air_time", "hour", "carrier", "origin"]
TERMS = " + ".join(FEATURES)


@pytest.fixture(scope="module")
def flights(flights_file):
    rows = pd.read_csv(flights_file, usecols=[*FEATURES, "arr_delay", "tailnum"])
    return rows[::4].reset_index(drop=True)


@pytest.fixture(scope="module")
def expected(flights):
    return smf.ols(f"arr_delay ~ {TERMS}", flights).fit()


def scan(data):
    return fastlin.scan(data, target="arr_delay", features=FEATURES, missing="drop")


def assert_coefficients(model, peer, tolerance):
    coef = peer.params.rename(lambda term: term.replace("[T.", "["))
    assert sorted(model.terms_) == sorted(coef.index[1:])
    assert_allclose(model.coef_.ravel(), coef[model.terms_], rtol=tolerance)
    assert_allclose(model.intercept_, coef["Intercept"], rtol=tolerance)


def assert_right(model, expected):
    assert model.n_obs_ == 81_812
    assert model.coef_[0] == pytest.approx(1.021345651048957, rel=1e-12)
    assert_coefficients(model, expected, 1e-9)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_frames(flights, expected, convert):
    model = fastlin.LinearRegression().fit(scan(convert(flights)))
    assert_right(model, expected)
    assert model.n_dropped_ == len(flights) - 81_812
    fitted = expected.fittedvalues.reindex(flights.index)
    assert_allclose(model.predict(scan(convert(flights))), fitted, atol=1e-8)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files(flights, expected, suffix, tmp_path):
    getattr(flights, f"to_{suffix}")(path := tmp_path / f"flights.{suffix}", index=False)
    assert_right(fastlin.LinearRegression().fit(scan(path)), expected)


def test_chunks_sorted_by_carrier(flights, expected, fit):
    rows = flights.dropna(subset="arr_delay").sort_values("carrier", ascending=False)
    model = fit(fastlin.LinearRegression(), rows[FEATURES], rows.arr_delay, size=5_000)
    assert_right(model, expected)


def test_merged_halves_with_no_carrier_in_common(flights, expected):
    early = flights.carrier < "F"
    first, second = (fastlin.LinearRegression().fit(scan(flights[k])) for k in (early, ~early))
    assert_right(second.merge(first), expected)


def test_logistic_regression(flights):
    rows = flights.dropna(subset="arr_delay").assign(late=lambda rows: 1 * (rows.arr_delay > 15))
    model = fastlin.LogisticRegression(C=float("inf"), tol=1e-11).fit(rows[FEATURES], rows.late)
    assert model.converged_
    assert_coefficients(model, smf.logit(f"late ~ {TERMS}", rows).fit(disp=False), 1e-8)
