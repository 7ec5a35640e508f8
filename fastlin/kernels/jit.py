"""The compilation options and the on-disk cache, decided once for every kernel."""

import contextlib
import functools
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, ccallback, serialize

from fastlin.kernels import cpu
from fastlin.system.drafts import draft_of

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it would delete NaN checks and compensated sums. No runtime: nothing is allocated.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "boundscheck": False}
_njit = functools.partial(cast(Any, numba.njit), no_cfunc_wrapper=True, **_OPTIONS)

# numba notices only a change in a kernel's own file, but kernels inline one another.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


class _Cache(caching.FunctionCache):
    """One self-checking file per compiled signature.

    With no shared index, processes that compile at once cannot mix up their entries, and a
    damaged or unwritable cache costs only a compilation.
    """

    def __init__(self, function: Callable[..., Any], variant: str = "") -> None:
        super().__init__(function)
        self._variant = variant

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((str(signature), codegen.magic_tuple(), cpu.NAME, self._variant))
        name = f"{self._impl.filename_base}.{zlib.crc32(key.encode()):08x}.kernel"
        return Path(self._cache_path, name)

    @staticmethod
    def _seal(payload: bytes) -> bytes:
        return hashlib.sha256((_SOURCES + numba.__version__).encode() + payload).digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        seal, payload = stored[:32], stored[32:]
        if seal != self._seal(payload):
            return None
        return self._impl.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        payload = serialize.dumps(self._impl.reduce(data))
        with contextlib.suppress(OSError):
            self._impl.locator.ensure_cache_path()
            with draft_of(self._path(sig, data.codegen)) as stream:
                stream.write(self._seal(payload) + payload)


def _cached(compiled: Any, function: Callable[..., Any], variant: str = "") -> Any:
    with contextlib.suppress(RuntimeError):  # numba found no folder to write to
        compiled._cache = _Cache(function, variant)
    return compiled


def kernel(function: Function) -> Function:
    """A loop over rows that Python calls: it runs without the GIL."""
    compiled = _njit(nogil=True)(function)
    return cast(Function, _cached(compiled, function))


def brief(function: Function) -> Function:
    """A kernel too short to be worth handing the GIL to another thread and waiting for it."""
    compiled = _njit()(function)
    return cast(Function, _cached(compiled, function))


def routine(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, _njit(no_cpython_wrapper=True)(function))


def callback(function: Callable[..., None], *arguments: Any, variant: str = "") -> Any:
    """Compile a function that kernels call through its `.address`, and so need not contain.

    `variant` must change whenever code that it uses from outside this folder does.
    """
    compiled = ccallback.CFunc(function, (arguments, numba.types.void), {}, dict(_OPTIONS))
    _cached(compiled, function, variant).compile()
    return compiled
