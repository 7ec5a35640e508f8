"""`fastlin.lstsq` returns what `numpy.linalg.lstsq` returns."""

import numpy as np
import pytest
import scipy.sparse
from oracles import conditioned_problem, easy_problem

from fastlin import lstsq

pytestmark = [pytest.mark.numerical, pytest.mark.filterwarnings("ignore::fastlin.RankWarning")]
every_solver = pytest.mark.parametrize("solver", ["auto", "cholesky", "qr"])


def assert_like_numpy(a, b, rcond=None, tolerance=1e-10, **options):
    found, expected = lstsq(a, b, rcond, **options), np.linalg.lstsq(a, b, rcond)
    assert found[2] == expected[2]
    for k in (0, 1, 3):
        floor = tolerance * np.abs(expected[k]).max(initial=0)
        np.testing.assert_allclose(found[k], expected[k], tolerance, floor, strict=True)


@every_solver
@pytest.mark.parametrize("n_columns", [1, 2, 3, 5, 7, 9, 33, 130])
@pytest.mark.parametrize("n_rows", [193, 481, 20_011])
def test_awkward_widths(n_rows, n_columns, solver):
    assert_like_numpy(*easy_problem(n_rows, n_columns), solver=solver)


@every_solver
def test_every_short_length(solver):
    for n_rows in range(4, 100):
        assert_like_numpy(*easy_problem(n_rows, 2), solver=solver)


@every_solver
@pytest.mark.parametrize("n_targets", [1, 2, 9, 100])
@pytest.mark.parametrize("n_rows", [50, 20_011])
def test_several_targets(n_rows, n_targets, solver):
    assert_like_numpy(*easy_problem(n_rows, 5, n_targets), solver=solver)


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (1, 3), (5, 12), (0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize("n_targets", [None, 0, 2])
def test_square_wide_and_empty(shape, n_targets):
    assert_like_numpy(*easy_problem(*shape, n_targets))


@pytest.mark.parametrize(
    "dtypes", ["f4 f4", "f4 f8", "f8 f4", "i8 i8", "i2 f4", "u1 ?", ">f8 >f8", "c16 f8", "f4 c8"]
)
def test_result_dtypes(dtypes):
    a, b = (np.abs(10 * v) for v in easy_problem(60, 3))
    a, b = (
        (v + 1j * v[::-1] if np.dtype(dtype).kind == "c" else v).astype(dtype)
        for v, dtype in zip((a, b), dtypes.split(), strict=True)
    )
    single = np.linalg.lstsq(a, b)[3].dtype == np.float32
    assert_like_numpy(a, b, tolerance=1e-5 if single else 1e-10)


def test_lists():
    assert_like_numpy([[1, 0], [1, 1], [1, 2]], [1, 2, 4])


@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize("n_rows", [20, 100_003])
@pytest.mark.parametrize(
    "mixture",
    [[[1, 1, 0], [0, 0, 1]], [[1, 0, 1], [0, 1, 1]], [[1, 0, 64], [0, 1, 0]], [[0, 1], [0, 0]]],
    ids=["repeated", "sum", "rescaled", "zero"],
)
def test_rank_deficient_gives_the_minimum_norm(mixture, n_rows, solver):
    a, b = easy_problem(n_rows, 2, 2)
    assert_like_numpy(a @ mixture, b, solver=solver)


def test_all_zeros():
    assert_like_numpy(np.zeros((9, 2)), np.ones(9))
    assert_like_numpy(easy_problem(9, 2)[0], np.zeros(9))


@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize("rcond", [-1, 0, 3e-4, 3e-2, 0.5])
def test_explicit_rcond_cuts_singular_values(rcond, solver):
    a, b = conditioned_problem(1e4, 1e-2, n_columns=5)
    assert_like_numpy(a, b, rcond, tolerance=1e-8, solver=solver)


def test_units_drop_a_column_only_with_an_explicit_rcond():
    a, b = easy_problem(200, 2)
    units = np.array([1e10, 1e-10])
    x, _, rank, _ = lstsq(a * units, b)
    assert rank == 2
    np.testing.assert_allclose(x * units, np.linalg.lstsq(a, b)[0], rtol=1e-12)
    assert_like_numpy(a * units, b, rcond=1e-12)


@every_solver
def test_inputs_are_left_alone(solver):
    a, b = easy_problem(300, 4, 2)
    given = np.asfortranarray(a), np.asfortranarray(b)  # as LAPACK would overwrite them
    lstsq(*given, solver=solver)
    assert np.array_equal(given[0], a) and np.array_equal(given[1], b)


@pytest.mark.parametrize(
    "shapes", [((5,), (5,)), ((5, 2, 2), (5,)), ((5, 2), (4,)), ((5, 2), (5, 1, 1)), ((5, 2), ())]
)
def test_wrong_shapes_raise_numpys_error(shapes):
    with pytest.raises(np.linalg.LinAlgError):
        lstsq(*map(np.ones, shapes))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(40, 9), (100_000, 9), (40, 50)], ids=["short", "long", "wide"])
def test_a_value_that_is_not_finite_is_located(shape, value):
    a, b = easy_problem(*shape)
    a[37, 8] = value
    with pytest.raises(ValueError, match=r"(?is)(?=.*row 37\b)(?=.*column \D*8\b)"):
        lstsq(a, b)
    a[37, 8], b[21] = 0, value
    with pytest.raises(ValueError, match=r"(?i)row 21\b"):
        lstsq(a, b)


def test_sparse_matrices_and_unknown_solvers_are_refused():
    with pytest.raises((TypeError, ValueError), match=r"(?i)sparse"):
        lstsq(scipy.sparse.eye_array(3).tocsr(), np.ones(3))
    with pytest.raises(ValueError, match="solver"):
        lstsq(np.eye(3), np.ones(3), solver="magic")
