"""Every solver on every problem, under the same conditions."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba.core import event
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from fastlin.bench import machine, peers
from fastlin.bench.inputs import Arrays, prepare, standard_problems
from fastlin.bench.measure import peak_bytes, settle, time_calls
from fastlin.bench.peers import Solver
from fastlin.bench.problems import Problem
from fastlin.bench.reference import Reference, find_reference
from fastlin.bench.report import Case, Report, Result
from fastlin.models.least_squares.lstsq import lstsq
from fastlin.system.threads import thread_count


def compare(
    problems: Problem | Arrays | Iterable[Problem | Arrays] | None = None,
    solvers: Mapping[str, Solver] | None = None,
    *,
    only: Sequence[str] | None = None,
    threads: int | Sequence[int] | None = None,
    seconds: float = 0.05,
    verbose: bool = False,
) -> Report:
    """Measure least-squares solvers, without an intercept.

    Parameters
    ----------
    problems : Problem, tuple (X, y), or list of those
        By default, a standard set that varies rows, columns and condition.
    solvers : dict of name: function
        Your own, beside the built-in ones. Each takes read-only X and y, and returns coefficients.
    only : list of str
        Run only the built-in solvers whose names contain one of these.
    threads : int or list of int
        By default, every CPU that the process may use.
    seconds : float
        How long to repeat each solver on each problem.
    verbose : bool
        Show a progress bar.
    """
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds must be a finite number of at least 0, not {seconds!r}.")
    inputs = [prepare(problem) for problem in _listed(problems)]
    counts = map(thread_count, threads if isinstance(threads, Iterable) else [threads])
    fields = {count: _contenders(count, solvers or {}, only) for count in counts}
    cases, total = [], len(inputs) * sum(map(len, fields.values()))
    if not total:
        raise ValueError("There is nothing to run. Give a problem, a solver and a thread count.")
    with tqdm(total=total, unit=" solvers", leave=False, disable=not verbose) as bar:
        for description, make in inputs:
            X, y = make()
            reference = find_reference(X, y)
            for count, contenders in fields.items():
                settle()
                rates = machine.read_rate(X, count, seconds / 2), machine.flop_rate(count, seconds)
                case = Case(description, count, *rates)
                for name, solve in contenders.items():
                    case.results.append(_attempt(name, solve, (X, y), reference, case, seconds))
                    bar.update()
                with threadpool_limits(count):
                    case.blas = machine.blas_kernels()
                cases.append(case)
            del X, y  # before the next are made
    return Report(machine.describe(), cases)


def _listed(problems: Any) -> Iterable[Any]:
    if problems is None:
        return standard_problems()
    is_pair = isinstance(problems, tuple) and not any(isinstance(p, Problem) for p in problems)
    return [problems] if is_pair or isinstance(problems, Problem) else problems


def _contenders(
    threads: int, own: Mapping[str, Solver], only: Sequence[str] | None
) -> dict[str, Solver]:
    if not isinstance(own, Mapping) or not all(map(callable, own.values())):
        raise TypeError("solvers must map names to functions, as in {'mine': solve}.")
    built_in: dict[str, Solver] = {
        **{f"fastlin {s}": partial(_fastlin, s, threads) for s in ("auto", "cholesky", "qr")},
        **peers.least_squares_peers(threads),
        **peers.further_least_squares_peers(),
    }
    words = [""] if only is None else [only] if isinstance(only, str) else only
    for word in words:
        if not any(word in name for name in built_in):
            raise ValueError(f"No solver's name has {word!r}. Choose from {', '.join(built_in)}.")
    chosen = {name: solve for name, solve in built_in.items() if any(w in name for w in words)}
    return chosen | {name: partial(_read_only, solve) for name, solve in own.items()}


def _fastlin(solver: str, threads: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return lstsq(X, y, solver=solver, n_jobs=threads)[0]


def _read_only(solve: Solver, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A solver that overwrote the data would spoil every later call."""
    X, y = X.view(), y.view()
    X.flags.writeable = y.flags.writeable = False
    return solve(X, y)


def _attempt(
    name: str, solve: Solver, data: Arrays, reference: Reference | None, case: Case, budget: float
) -> Result:
    call = partial(solve, *data)
    result = Result(name)
    settle()
    try:
        with threadpool_limits(case.threads), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            coef = _coefficients(_first_call(call, result), data[0].shape[1])
        result.warning = _one_line(caught[0].message) if caught else None
        # Limited anew, because the first call may have loaded another library.
        with threadpool_limits(case.threads), warnings.catch_warnings(action="ignore"):
            times = time_calls(call, budget, at_least=3)
            result.peak_bytes = peak_bytes(call)
    except Exception as error:
        return Result(name, error=_one_line(error))
    result.calls, result.best_seconds = len(times), min(times)
    low, result.seconds, high = np.percentile(times, [25, 50, 75]).tolist()
    result.spread_seconds = (high - low) / 2 if len(times) > 1 else None
    result.digits = reference.digits(coef) if reference else None
    result.share_of_limit = case.limit()[0] / result.seconds
    return result


def _first_call(call: Callable[[], Any], result: Result) -> Any:
    # numba holds this lock both to compile and to load from its cache.
    with event.install_listener("numba:compiler_lock", event.TimingListener()) as compiler:
        start = time.perf_counter()
        answer = call()
        result.first_call_seconds = time.perf_counter() - start
    result.compile_seconds = compiler.duration if compiler.done else 0.0
    return answer


def _coefficients(answer: Any, columns: int) -> np.ndarray:
    if isinstance(answer, tuple) or np.size(answer) != columns:
        raise ValueError(f"A solver must return just an array of the {columns} coefficients.")
    coef = np.array(answer, float).ravel()
    if not np.isfinite(coef).all():
        raise ValueError("The coefficients hold NaN or infinity.")
    return coef


def _one_line(trouble: object) -> str:
    return " ".join(f"{type(trouble).__name__}: {trouble}".split())
