"""What a cluster costs: two worker processes against two threads of one process."""

import numpy as np
import polars as pl
import pytest

import fastlin

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("n_files", [1, 8])
def test_parquet(race, client, tmp_path, n_files):
    rng = np.random.default_rng(0)
    for k in range(n_files):
        X = rng.standard_normal((20, 4_000_000 // n_files))
        columns = {f"x{j}": column for j, column in enumerate(X)}
        y = X.sum(axis=0) + rng.standard_normal(X.shape[1])
        # Decompression would hide the cluster's overhead.
        frame = pl.DataFrame(columns | {"y": y})
        frame.write_parquet(tmp_path / f"{k}.parquet", compression="uncompressed")

    def fit(client=None):
        source = fastlin.scan(tmp_path, target="y", client=client)
        return fastlin.LinearRegression(n_jobs=2).fit(source)

    case = f"Dask, two workers, 4,000,000 × 20 in {n_files} Parquet file(s)"
    model = race.run(case, lambda: fit(client))
    np.testing.assert_allclose(model.coef_, fit().coef_, rtol=1e-12)
    race.against({"one process with two threads": fit}, at_most=1.5)
