"""Summaries, robust errors and intervals, against certified values and statsmodels."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import easy_problem, random_weights, split
from scipy import stats

import fastlin
from fastlin import LinearRegression, LogisticRegression

COVARIANCES = ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"]
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{k}" for k in range(1, 6)]

X, Y = easy_problem(240, 3)
WEIGHTS = random_weights(len(X))
COUNTS = np.random.default_rng(2).integers(0, 4, len(X))
GROUPS = np.random.default_rng(3).integers(0, 17, len(X))
NOISY = Y + np.random.default_rng(4).logistic(size=len(X))
LABELS = (np.median(NOISY) < NOISY).astype(int)
THREE = np.digitize(NOISY, np.quantile(NOISY, [0.3, 0.6]))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    kind=np.random.default_rng(5).choice(list("pqrs"), len(X)),
    y=Y,
    w=WEIGHTS,
    firm=[f"firm {group}" for group in GROUPS],
)


def logit(**parameters):
    return LogisticRegression(C=np.inf, tol=1e-12, **parameters)


def asked(cov, groups=GROUPS):
    return {"cov": cov, "groups": groups if cov == "cluster" else None}


def peer_fit(model, cov="classical", groups=GROUPS, **options):
    if cov == "classical":
        return model.fit(**options)
    if cov == "cluster":
        options["cov_kwds"] = {"groups": groups}
    return model.fit(cov_type=cov, use_t=isinstance(model, sm.WLS), **options)


def assert_figures(summary, **expected):
    for name, value in expected.items():
        assert_allclose(getattr(summary, name), value, rtol=1e-8, equal_nan=False, err_msg=name)


def assert_table(summary, peer):
    assert_figures(summary, coef=peer.params, se=peer.bse, statistic=peer.tvalues)
    assert_figures(summary, p_value=peer.pvalues, conf_int=peer.conf_int(), cov=peer.cov_params())
    assert_figures(summary, n_obs=peer.nobs, loglik=peer.llf, aic=peer.aic, bic=peer.bic)


def assert_regression(summary, peer):
    assert_table(summary, peer)
    assert_figures(summary, sigma2=peer.scale, sigma2_ml=peer.ssr / peer.nobs)
    assert_figures(summary, r2=peer.rsquared, r2_adjusted=peer.rsquared_adj)
    assert_figures(summary, f_statistic=peer.fvalue, f_p_value=peer.f_pvalue)


def errors_by_term(peer, terms):
    names = {"Intercept": "intercept"}
    return peer.bse.rename(lambda term: names.get(term, term.replace("[T.", "[")))[terms]


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(name, reference_data):
    certified = json.loads((reference_data / "nist/certified.json").read_text())[name]
    rows = pd.read_csv(reference_data / f"nist/{name}.csv", dtype=str).map(float)
    basis = {"x": fastlin.Polynomial(certified["degree"])} if certified["degree"] else None
    model = LinearRegression(fit_intercept=certified["intercept"], basis=basis)
    summary = model.fit(rows.drop(columns="y"), rows.y).summary()
    exact = float(certified["residual_sd"]) == 0
    close = {"rtol": 1e-7 if name == "Filip" else 1e-10, "atol": 1e-13 * exact}
    assert_allclose(summary.se, np.array(certified["se"], float), **close)
    assert_allclose(summary.sigma, float(certified["residual_sd"]), **close)
    assert_allclose(summary.r2, float(certified["r2"]), **close)


@pytest.mark.parametrize("name", ["table_3_2", "table_4_2", "table_4_3"])
def test_published_standard_errors(name, reference_data):
    table = json.loads((reference_data / "esl/published.json").read_text())[name]
    terms = table["terms"][1:]
    if name == "table_3_2":
        rows = pd.read_csv(reference_data / "esl/prostate.csv")
        standard, train = (rows[terms] - rows[terms].mean()) / rows[terms].std(), rows.train == "T"
        model = LinearRegression().fit(standard[train], rows.lpsa[train])
    else:
        rows = pd.read_csv(reference_data / "esl/saheart.csv")
        model = logit().fit(rows[terms], rows.chd)
    assert_allclose(model.summary().se, table["se"], atol=0.5 * 10.0 ** -table["decimals"])


def test_flights(flights_file):
    features = ["dep_delay", "distance", "air_time", "hour", "carrier", "origin"]
    rows = pd.read_csv(flights_file, usecols=[*features, "arr_delay", "tailnum"])[::4]
    source = fastlin.scan(rows, target="arr_delay", features=features, missing="drop")
    model = LinearRegression().fit(source)
    errors = {"classical": 0.0013874757845, "HC1": 0.0019691367480, "cluster": 0.0019823631184}
    for cov, expected in errors.items():
        summary = model.summary(source, **asked(cov, "tailnum"))
        assert summary.se[1] == pytest.approx(expected, abs=5e-14)
    assert (summary.n_obs, summary.n_dropped) == (81_812, len(rows) - 81_812)
    assert (summary.loglik, summary.aic) == pytest.approx((-339794.01359, 679632.02719), abs=5e-6)

    rows = rows.dropna(subset="arr_delay")
    late = logit().fit(rows[features], rows.arr_delay > 15).summary()
    assert (late.coef[1], late.se[1]) == pytest.approx((0.1269380503, 0.0010931023), abs=5e-11)
    assert late.loglik == pytest.approx(-19106.83320, abs=5e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_agrees_with_statsmodels(fit, intercept, weights):
    model = fit(LinearRegression(fit_intercept=intercept), X, Y, weights)
    peer = sm.WLS(Y, sm.add_constant(X) if intercept else X, 1.0 if weights is None else weights)
    assert_regression(model.summary(), peer.fit())
    for cov in COVARIANCES:
        assert_regression(model.summary(X, Y, weights, **asked(cov)), peer_fit(peer, cov))


@pytest.mark.parametrize("cov", COVARIANCES)
def test_a_constant_column_in_place_of_the_intercept(cov):
    terms = np.insert(X, 1, 2.5, axis=1)
    summary = LinearRegression(fit_intercept=False).fit(terms, Y).summary(terms, Y, **asked(cov))
    assert_regression(summary, peer_fit(sm.OLS(Y, terms), cov))


def test_rank_and_condition_number():
    summary = LinearRegression().fit(X, Y).summary(level=0.8)
    assert_figures(summary, rank=4, df_resid=236, condition_number=np.linalg.cond(stats.zscore(X)))
    assert_figures(summary, conf_int=sm.OLS(Y, sm.add_constant(X)).fit().conf_int(0.2))


@pytest.mark.parametrize("model, y", [(LinearRegression(), Y), (logit(), LABELS), (logit(), THREE)])
def test_a_loaded_model_has_the_same_summary(model, y, tmp_path):
    model.fit(X, y, WEIGHTS).save(tmp_path / "model.npz")
    loaded = fastlin.load(tmp_path / "model.npz")
    assert str(loaded.summary()) == str(model.summary())
    assert_figures(
        loaded.summary(X, y, WEIGHTS, cov="HC1"), se=model.summary(X, y, WEIGHTS, cov="HC1").se
    )


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("make, y", [(LinearRegression, Y), (logit, LABELS)])
def test_frequencies_are_repeated_rows(make, y, cov):
    summary = make().fit(X, y, COUNTS).summary(X, y, COUNTS, weights="frequency", **asked(cov))
    *rows, groups = (values.repeat(COUNTS, axis=0) for values in (X, y, GROUPS))
    repeated = make().fit(*rows).summary(*rows, **asked(cov, groups))
    names = "cov", "conf_int", "n_obs", "loglik", "aic", "bic"
    assert_figures(summary, **{name: getattr(repeated, name) for name in names})
    assert "frequencies" in str(summary)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_rows_of_weight_zero_do_not_exist(cov):
    used = COUNTS > 0
    data = np.where(used[:, None], X, 1e200), np.where(used, Y, 1e200), COUNTS
    source = fastlin.chunks(lambda: split(2, *data))  # so that some chunks have no row
    summary = LinearRegression().fit(*data).summary(source, **asked(cov))
    peer = sm.WLS(Y[used], sm.add_constant(X[used]), COUNTS[used])
    assert_regression(summary, peer_fit(peer, cov, GROUPS[used]))
    assert "precisions" in str(summary)


@pytest.mark.parametrize("way", ["pandas", "polars", "csv", "parquet", "dask"])
def test_tables_with_categories_and_named_clusters(way, tmp_path):
    if way in ("csv", "parquet"):
        getattr(TABLE, f"to_{way}")(data := tmp_path / f"rows.{way}", index=False)
    elif way == "dask":
        data = dd.from_pandas(TABLE, npartitions=3)
    else:
        data = TABLE if way == "pandas" else pl.from_pandas(TABLE)
    source = fastlin.scan(data, target="y", features=["a", "kind", "b"], weights="w")
    model, peer = (
        LinearRegression().fit(source),
        smf.wls("y ~ a + kind + b", TABLE, weights=TABLE.w),
    )
    for cov in COVARIANCES:
        summary, expected = model.summary(source, **asked(cov, "firm")), peer_fit(peer, cov)
        se = errors_by_term(expected, summary.terms)
        assert_figures(summary, se=se, f_statistic=expected.fvalue, loglik=expected.llf)


@pytest.mark.parametrize(
    "groups",
    [
        GROUPS * 0.5,
        TABLE.firm,
        list(TABLE.firm),
        GROUPS + 2**60,
        np.datetime64("2020-01-01") + GROUPS,
        pd.Series([divmod(group, 4) for group in GROUPS]),
    ],
)
def test_clusters_of_any_type_in_any_chunks(groups):
    model = LinearRegression().fit(X, Y)
    peer = peer_fit(sm.OLS(Y, sm.add_constant(X)), "cluster")
    chunked = [fastlin.chunks(lambda: split(7, X, Y))]
    for data in chunked, [da.from_array(X, (70, 3)), da.from_array(Y, 70)]:
        summary = model.summary(*data, cov="cluster", groups=groups)
        assert_figures(summary, se=peer.bse, n_clusters=17)


def test_many_rows():
    X, y = easy_problem(150_000, 5)
    groups = np.random.default_rng(0).integers(0, 3_000, len(X))
    model, peer = LinearRegression().fit(X, y), sm.OLS(y, sm.add_constant(X))
    for cov in "HC1", "HC3", "cluster":
        summary = model.summary(X, y, **asked(cov, groups))
        assert_figures(summary, se=peer_fit(peer, cov, groups).bse)


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize(
    "x_unit, y_unit, weight",
    [(1e200, 1, 1), (1e-200, 1, 1), (1, 1e200, 1), (1, 1e-200, 1), (1, 1, 1e300), (1, 1, 1e-300)],
)
def test_units_only_rescale_the_errors(x_unit, y_unit, weight, cov):
    data = X * x_unit, Y * y_unit, WEIGHTS * weight
    summary = LinearRegression().fit(*data).summary(*data, **asked(cov))
    peer = peer_fit(sm.WLS(Y, sm.add_constant(X), WEIGHTS), cov)
    assert_figures(summary, se=peer.bse * y_unit / [1, *[x_unit] * 3], f_statistic=peer.fvalue)
    assert_figures(summary, r2=peer.rsquared, loglik=peer.llf - len(X) * np.log(y_unit))


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("make, y", [(LinearRegression, Y), (logit, LABELS)])
def test_an_offset_leaves_the_errors_of_slopes(make, y, cov):
    far = X + 1.7e9
    found, near = (make().fit(x, y).summary(x, y, **asked(cov)) for x in (far, far - 1.7e9))
    assert_allclose(found.se[1:], near.se[1:], rtol=1e-8, equal_nan=False)


def test_several_targets():
    targets = pd.DataFrame({"y": Y, "noisy": NOISY})
    model = LinearRegression().fit(X, targets)
    for cov, target in ("classical", 1), ("HC2", "noisy"), ("cluster", np.int64(1)):
        summary = model.summary(X, targets, target=target, **asked(cov))
        assert_regression(summary, peer_fit(sm.OLS(NOISY, sm.add_constant(X)), cov))
    for target in None, 2, "other":
        with pytest.raises(ValueError, match="2 target"):
            model.summary(target=target)
    with pytest.raises(ValueError, match="y has 1 column"):
        model.summary(X, Y, cov="HC1", target=1)
    expected = LinearRegression().fit(X, NOISY).predict_interval(X)
    assert_allclose(np.array(model.predict_interval(X))[..., 1], expected)


@pytest.mark.filterwarnings("ignore::fastlin.RankWarning")
@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("make, y", [(LinearRegression, Y), (logit, LABELS)])
@pytest.mark.parametrize(
    "extra, undetermined",
    [(2 * X[:, 0], [1, 4]), (np.full(len(X), 0.1), [4]), (1 - X[:, 0], [0, 1, 4])],
    ids=["multiple", "constant", "complement"],
)
def test_undetermined_coefficients_have_no_p_value(extra, undetermined, make, y, cov):
    terms = np.column_stack([X, extra])
    summary = make().fit(terms, y).summary(terms, y, **asked(cov))
    reduced = make().fit(X, y).summary(X, y, **asked(cov))
    assert np.flatnonzero(np.isnan(summary.p_value)).tolist() == undetermined
    known = np.setdiff1d(range(4), undetermined)
    assert_allclose(summary.se[known], reduced.se[known], rtol=1e-8)
    assert_figures(summary, rank=4, aic=reduced.aic)
    assert "do not determine" in str(summary)


@pytest.mark.filterwarnings("ignore::fastlin.SeparationWarning", "ignore::fastlin.RankWarning")
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize(
    "model, data, reason",
    [
        (fastlin.Ridge(), (X, Y), "penalty"),
        (fastlin.RidgeCV(), (X, Y), "penalty"),
        (LogisticRegression(), (X, LABELS), "penalty"),
        (logit(), (X, X[:, 0] > X[:, 0].mean()), "separate"),
        (LinearRegression(), (X[:4], Y[:4]), "No rows are left"),
    ],
)
def test_a_fit_without_p_values_says_why(model, data, reason, cov):
    summary = model.fit(*data).summary(*data, cov=cov)
    assert np.isnan(summary.p_value).all()
    assert np.isfinite(summary.coef).all()
    assert reason in str(summary)
    with pytest.raises(ValueError, match=reason):
        model.predict_interval(X)


def test_ridge_counts_its_effective_parameters():
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    summary = fastlin.Ridge(50.0).fit(X, Y).summary()
    assert_figures(summary, df_resid=len(X) - 1 - (squares / (squares + 50)).sum())


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("slopes", [[2.0, -3.0, 1.0], [0.0, 0.0, 0.0]])
def test_a_perfect_fit(slopes, cov):
    terms = np.round(X * 8)
    data = terms, terms @ slopes + 5
    summary = LinearRegression().fit(*data).summary(*data, **asked(cov))
    assert 0 <= summary.sigma < 1e-12
    assert (summary.se < 1e-12).all()
    assert "intercept" in str(summary)


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_leverage_one_names_the_row(cov):
    terms = TABLE[["a", "kind"]].copy()
    terms.loc[77, "kind"] = "alone"
    with pytest.raises(ValueError, match=r"Row 77 .* leverage is 1"):
        LinearRegression().fit(terms, Y).summary(terms, Y, cov=cov)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cov", ["classical", "HC0", "cluster"])
def test_logistic_regression_agrees_with_statsmodels(cov, intercept):
    summary = logit(fit_intercept=intercept).fit(X, LABELS).summary(X, LABELS, **asked(cov))
    peer = peer_fit(sm.Logit(LABELS, sm.add_constant(X) if intercept else X), cov, disp=False)
    assert_table(summary, peer)
    assert_figures(summary, deviance=-2 * peer.llf, null_deviance=2 * len(X) * np.log(2))


@pytest.mark.parametrize("cov, power", [("HC1", 0), ("HC2", 0.5), ("HC3", 1)])
def test_logistic_sandwiches_by_their_definition(cov, power):
    model = logit(class_weight={0: 1, 1: 3}).fit(X, LABELS, WEIGHTS)
    terms, p, w = sm.add_constant(X), model.predict_proba(X)[:, 1], WEIGHTS * (1 + 2 * LABELS)
    bread = np.linalg.inv((terms.T * w * p * (1 - p)) @ terms)
    leverage = w * p * (1 - p) * (terms @ bread * terms).sum(axis=1)
    influence = bread @ terms.T * w * (LABELS - p) / (1 - leverage) ** power
    expected = influence @ influence.T * (240 / 236 if cov == "HC1" else 1)
    assert_figures(model.summary(X, LABELS, WEIGHTS, cov=cov), cov=expected)


@pytest.mark.parametrize("cov", ["classical", "HC0", "cluster"])
def test_multinomial_regression(cov):
    rows = TABLE[["a", "kind", "b"]]
    summary = logit().fit(rows, THREE).summary(rows, THREE, **asked(cov))
    terms = np.column_stack(
        [np.ones(len(X)), rows.a, pd.get_dummies(rows.kind).iloc[:, 1:], rows.b]
    )
    peer = sm.MNLogit(THREE, terms).fit(disp=False)
    expected, scores = peer.cov_params(), peer.model.score_obs(peer.params.ravel("F"))
    if cov == "cluster":
        scores = np.eye(17)[GROUPS].T @ scores * np.sqrt(17 / 16 * 239 / 228)
    if cov != "classical":
        expected = expected @ scores.T @ scores @ expected
    assert_figures(summary, coef=peer.params.T, cov=expected, aic=peer.aic, bic=peer.bic)
    assert_figures(summary, se=np.sqrt(np.diag(expected)).reshape(2, -1))
    assert "2 vs 0" in str(summary)


@pytest.mark.parametrize("intercept", [True, False])
def test_intervals_agree_with_statsmodels(fit, intercept):
    model = fit(LinearRegression(fit_intercept=intercept), X, Y, WEIGHTS)
    terms = sm.add_constant if intercept else np.asarray
    peer = sm.WLS(Y, terms(X), WEIGHTS).fit().get_prediction(terms(3 * X), weights=1.0)
    for kind in "mean", "prediction":
        expected = peer.conf_int(obs=kind == "prediction", alpha=0.1).T
        assert_allclose(model.predict_interval(3 * X, 0.9, kind), expected, rtol=1e-8)


def test_intervals_keep_the_place_of_incomplete_rows():
    rows = TABLE.assign(a=TABLE.a.mask(COUNTS == 0))
    source = fastlin.scan(rows, target="y", features=["kind", "a"], missing="drop")
    ends = np.array(LinearRegression().fit(source).predict_interval(source))
    peer = smf.ols("y ~ kind + a", rows).fit().get_prediction()
    assert_allclose(ends[:, COUNTS > 0], peer.conf_int(obs=True).T, rtol=1e-8)
    assert np.isnan(ends[:, COUNTS == 0]).all()


def test_intervals_of_a_dask_array():
    model = LinearRegression().fit(X, Y)
    low, high = model.predict_interval(da.from_array(X, (70, 3)))
    assert_allclose([low.compute(), high.compute()], model.predict_interval(X))


def test_intervals_for_probabilities():
    peer = sm.Logit(LABELS, sm.add_constant(X)).fit(disp=False).get_prediction()
    assert_allclose(logit().fit(X, LABELS).predict_interval(X), peer.conf_int().T, rtol=1e-8)


def test_intervals_cover_as_often_as_they_say():
    rng, n_trials = np.random.default_rng(0), 600
    terms, new, truth = X[:8, :2], X[8:9, :2], np.array([5.0, 2.0, -3.0])
    mean, covered = 5 + new[0] @ truth[1:], []
    for _ in range(n_trials):
        model = LinearRegression().fit(terms, 5 + terms @ truth[1:] + rng.normal(size=8))
        bands = [np.ravel(model.predict_interval(new, kind=k)) for k in ("mean", "prediction")]
        low, high = np.vstack([model.summary().conf_int, *bands]).T
        values = np.append(truth, [mean, mean + rng.normal()])
        covered.append((low < values) & (values < high))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / n_trials))


def test_names_stay_text_in_html():
    rows = pd.DataFrame({"<script>": X[:, 0], "a&b": X[:, 1], "<i>": 1.0})
    with pytest.warns(fastlin.RankWarning):
        page = logit().fit(rows, np.array(["<u>", "<v>", "<w>"])[THREE]).summary()._repr_html_()
    assert not any(markup in page for markup in ("<script>", "a&b", "<i>", "<u>", "<v>"))
    assert all(text in page for text in ("&lt;script&gt;", "a&amp;b", "&lt;v&gt; vs &lt;u&gt;"))


@pytest.mark.parametrize(
    "data, options, message",
    [
        ((), {"cov": "HC4"}, "cov"),
        ((), {"level": 95}, "level"),
        ((), {"cov": "HC1"}, "reads the rows again"),
        ((X, Y), {"cov": "cluster"}, "go together"),
        ((X[:100], Y[:100]), {"cov": "HC1"}, "same X, y"),
        ((X, Y, WEIGHTS), {"cov": "HC1"}, "same X, y"),
        ((X, Y), asked("cluster", GROUPS[1:]), "one value for each row"),
        ((fastlin.chunks(lambda: split(50, X, Y)),), asked("cluster", GROUPS[1:]), "each row"),
        ((fastlin.chunks(lambda: split(50, X, Y)),), asked("cluster", [*GROUPS, 0]), "longer"),
        ((pd.DataFrame(X), Y), asked("cluster", TABLE.firm[::-1]), "different orders"),
        ((X, Y), asked("cluster", GROUPS * 0), "only one cluster"),
        ((X, Y), asked("cluster", "firm"), "firm"),
        ((X, Y), asked("cluster", np.where(np.arange(240) == 9, np.nan, GROUPS)), "at row 9"),
    ],
)
def test_bad_requests(data, options, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression().fit(X, Y).summary(*data, **options)
