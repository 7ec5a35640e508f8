"""The time and the memory that a call takes."""

import contextlib
import ctypes
import time
from collections.abc import Callable
from pathlib import Path

_PATIENCE = 10  # times the budget, after which a slow call is not repeated even for a spread
_POLL_SECONDS, _POLLS = 0.01, 30


def time_calls(call: Callable[[], object], budget: float, at_least: int = 1) -> list[float]:
    """The seconds of each of as many calls as the budget allows."""
    times: list[float] = []
    begun = time.perf_counter()
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        times.append(end - start)
        if end - begun >= budget * (1 if len(times) >= at_least else _PATIENCE):
            return times


def settle() -> None:
    """Wait for BLAS threads, which spin for a while after a call on the next contender's cores."""
    for _ in range(_POLLS):
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _POLL_SECONDS / 10:
            return


def peak_bytes(call: Callable[[], object]) -> int | None:
    """How far a call raises the resident memory. Only Linux can reset the high-water mark."""
    try:
        with contextlib.suppress(AttributeError, TypeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")
        before = _high_water_mark()
    except OSError:
        return None
    call()
    return max(_high_water_mark() - before, 0)


def _high_water_mark() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def show_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds > 0.999 else (1e3, "ms") if seconds > 999e-6 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
