"""Fair timing, and a closing table of every measurement beside its target."""

import os

import pytest

# These would hold the peers' BLAS to a slower kernel than the CPU has. NumPy reads them on import.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

from fastlin.bench.machine import blas_kernels  # noqa: E402
from fastlin.bench.measure import (  # noqa: E402
    settle,
    show_seconds as show,
    time_calls,
)

SECONDS_PER_CONTENDER = 0.35
ROWS = []


def best_seconds(call):
    """The shortest of as many calls as the budget allows: just one, for a slow call."""
    settle()
    times = time_calls(call, SECONDS_PER_CONTENDER)
    return min(times), len(times)


def verdict(met):
    return "yes" if met else "**no**"


class Race:
    """One case: time fastlin with `run`, then hold it against rivals."""

    def __init__(self, benchmark):
        self.benchmark = benchmark
        self.rival_seconds = {}

    def run(self, case, call):
        """Time fastlin's call, and return its result."""
        call()  # compiles
        seconds, count = best_seconds(call)
        result = self.benchmark.pedantic(call, rounds=max(count, 3))
        if self.benchmark.stats:  # None under --benchmark-disable
            seconds = min(seconds, self.benchmark.stats["min"])
        self.case, self.seconds = case, seconds
        return result

    def against(self, rivals, *, faster=None, at_most=None):
        """Add a row for the fastest of {name: call}: `faster` times its speed is the target, or
        `at_most` times its time. With neither, the row only informs."""
        for name, call in rivals.items():
            if name not in self.rival_seconds:
                self.rival_seconds[name] = best_seconds(call)[0]
        self.benchmark.extra_info["rival_seconds"] = self.rival_seconds
        name = min(rivals, key=self.rival_seconds.get)
        theirs = self.rival_seconds[name]
        if faster:
            ratio = theirs / self.seconds
            cells = f"{ratio:.2f}× as fast", f"≥ {faster:g}", verdict(ratio >= faster)
        else:
            ratio = self.seconds / theirs
            goal = (f"≤ {at_most:g}", verdict(ratio <= at_most)) if at_most else ("", "")
            cells = f"{ratio:.2f}× the time", *goal
        ROWS.append((self.case, show(self.seconds), f"{name}, {show(theirs)}", *cells))


@pytest.fixture
def race(benchmark):
    return Race(benchmark)


@pytest.fixture
def record():
    """Add a row for a figure that has a limit rather than a rival."""

    def record(case, value, limit, unit):
        shown = f"{value:.3g} {unit}"
        ROWS.append((case, shown, "", "", f"≤ {limit:g} {unit}", verdict(value <= limit)))

    return record


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"\nBLAS: {'; '.join(blas_kernels())}\n")
    for row in [("Case", "fastlin", "Peer", "Ratio", "Target", "Met"), ("---",) * 6, *ROWS]:
        terminalreporter.write_line(f"| {' | '.join(row)} |")
