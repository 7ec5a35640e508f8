"""The solver benchmark: its reference answer, its rows, and what it refuses."""

import json
import mmap
import sys
import warnings

import numpy as np
import pytest
from oracles import exact_least_squares
from threadpoolctl import threadpool_info

from fastlin.bench import Problem, compare
from fastlin.bench.inputs import read_arrays
from fastlin.bench.measure import peak_bytes
from fastlin.bench.reference import find_reference
from fastlin.cli import main
from fastlin.kernels import peak
from fastlin.sources.scan import scan

SMALL = Problem(200, 4)


def bench(capsys, *arguments):
    status = main(["bench", "--seconds", "0", *map(str, arguments)])
    return status, *capsys.readouterr()


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b,gap,town,y\n1,4,1,x,2\n2,1,,y,3\n3,7,5,x,9\n5,2,3,y,4\n8,3,2,x,1\n")
    return path


@pytest.mark.parametrize(
    "problem",
    [
        *(Problem(60, 6, condition) for condition in (1, 1e5, 1e6, 1e10, 1e16)),
        Problem(60, 6, 1e8, noise=0, spread=1e100),
        Problem(60, 6, 1e4, dtype="float32", order="F"),
        Problem(4100, 2, 1e3),  # more than one block
        Problem(1, 1),
    ],
)
def test_reference_is_the_rounded_rational_answer(problem):
    X, y, *_ = problem.regression()
    expected = exact_least_squares(X, y, intercept=False).coef
    np.testing.assert_array_equal(find_reference(X, y).coef, expected)


def test_dependent_columns_have_no_reference():
    X = np.random.default_rng(0).integers(-9, 9, (30, 3)).astype(float)
    for extra in X[:, 0] + 3 * X[:, 1], np.zeros(30):
        assert find_reference(np.column_stack([X, extra]), np.ones(30)) is None
    assert find_reference(X[:2], np.ones(2)) is None
    assert "not unique" in str(compare(Problem(2, 3), only=["numpy"], seconds=0))


@pytest.mark.parametrize("spread", [1, 1e9])
def test_digits_do_not_depend_on_units(spread):
    reference = find_reference(*Problem(50, 3, spread=spread).regression()[:2])
    assert reference.digits(reference.coef * (1 + 1e-7)) == pytest.approx(7)
    assert reference.digits(reference.coef) == 16
    assert reference.digits(-reference.coef) == 0


@pytest.mark.parametrize("length", [0, 5, 32, 1001])
def test_the_bandwidth_kernel_reads_every_word(length):
    assert peak.read(np.arange(1, length + 1)) == length * (length + 1) // 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_outside_pythons_allocator_is_seen():
    def touch():
        with mmap.mmap(-1, 40_000_000) as pages:
            pages[::4096] = b"x" * len(range(0, len(pages), 4096))

    assert peak_bytes(touch) == pytest.approx(40e6, rel=0.2)
    assert peak_bytes(lambda: None) < 10e6


def test_every_built_in_solver_is_right_on_easy_data():
    (case,) = compare(SMALL, seconds=0).cases
    assert len(case.results) >= 9
    for result in case.results:
        assert result.error is None and result.digits > 10, result


def test_digits_tell_solvers_apart():
    report = compare(Problem(300, 5, 1e7), only=["auto", "normal"], seconds=0)
    auto, normal = report.cases[0].results
    assert auto.digits > 13 and normal.digits < 6


def test_own_solvers_and_their_failures_are_rows():
    seen = set()

    def mine(X, y):
        seen.update(pool["num_threads"] for pool in threadpool_info())
        warnings.warn("careful", stacklevel=1)
        return np.linalg.pinv(X) @ y

    solvers = {
        "raises": lambda X, y: 1 / 0,
        "overwrites": lambda X, y: X.fill(0),
        "tuple": np.linalg.lstsq,
        "nan": lambda X, y: np.full(4, np.nan),
        "mine": mine,
    }
    report = compare(SMALL.regression()[:2], solvers, only=[], threads=1, seconds=0)
    *failed, good = report.cases[0].results
    causes = ["ZeroDivisionError", "read-only", "4 coefficients", "NaN"]
    for result, cause in zip(failed, causes, strict=True):
        assert cause in result.error and cause in str(report) and result.seconds is None
    assert good.digits > 13 and "careful" in good.warning and seen == {1}
    assert json.loads(report.to_json())["cases"][0]["results"][0]["digits"] is None


def test_command_runs_every_combination(capsys):
    flags = "--rows 1e2 300 --columns 3 --dtype float32 --order F --threads 1 2 --only numpy --json"
    status, out, _ = bench(capsys, *flags.split())
    cases = json.loads(out)["cases"]
    found = [(case["problem"]["rows"], case["threads"]) for case in cases]
    assert status == 0 and found == [(100, 1), (100, 2), (300, 1), (300, 2)]
    assert all(blas.endswith("threads: 1") for blas in cases[0]["blas"])


def test_files(capsys, table):
    X, y = read_arrays(scan(table, "y", ["a", "gap"], missing="drop"), intercept=True)
    assert X.tolist() == [[1, 1, 1], [1, 3, 5], [1, 5, 3], [1, 8, 2]] and y.tolist() == [2, 9, 4, 1]
    flags = "--target y --features a,b --no-fit-intercept --only numpy"
    status, out, _ = bench(capsys, "--data", table, *flags.split())
    assert status == 0 and "5 rows, 2 columns" in out


def test_plot_has_a_panel_for_each_sweep(tmp_path):
    pytest.importorskip("matplotlib")
    problems = [SMALL, Problem(400, 4), Problem(200, 8), Problem(200, 4, 1e3)]
    report = compare(problems, {"fails": lambda X, y: None}, only=["numpy"], seconds=0)
    figure = report.plot(tmp_path / "bench.svg")
    assert [axes.get_xlabel() for axes in figure.axes] == ["rows", "columns", "condition"]
    assert (tmp_path / "bench.svg").stat().st_size


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rows 1e13", "fewer rows"),
        ("--rows 10 --columns 1e6", "fewer rows or columns"),
        ("--condition 0.5", "at least 1"),
        ("--noise nan", "finite"),
        ("--seconds -1", "at least 0"),
        ("--only nobody", "fastlin auto"),
        ("--plot no/such/folder.png", "folder that exists"),
        ("--target y", "--data"),
        ("--data TABLE", "--target"),
        ("--data TABLE --target y --rows 5", "--rows"),
        ("--data TABLE --target y", "'town' holds text"),
        ("--data TABLE --target y --features gap", "column 'gap' is missing"),
        ("--data TABLE --target z", "'z'"),
    ],
)
def test_bad_input_is_one_message(capsys, table, flags, message):
    status, out, err = bench(capsys, *(table if f == "TABLE" else f for f in flags.split()))
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1


def test_a_plot_without_any_digits_is_still_drawn(tmp_path):
    compare(Problem(200, 3), {"broken": lambda X, y: 1 / 0}, only=[]).plot(tmp_path / "empty.png")
    assert (tmp_path / "empty.png").read_bytes().startswith(b"\x89PNG")
