"""The stored forms of Python's, NumPy's and pandas's values: parameters, levels and classes."""

from __future__ import annotations

import datetime
import decimal
from typing import Any

import numpy as np

from fastlin.storage.codec import Form, unstorable_function

_UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def _ufunc_name(function: np.ufunc) -> str:
    if _UFUNCS.get(function.__name__) is not function:
        raise unstorable_function(function)
    return function.__name__


def _object_array(items: list[Any], shape: list[int], strings: bool) -> np.ndarray:
    array = np.fromiter(items, object, len(items)).reshape(shape)
    return array.astype("T") if strings else array


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


def _pandas() -> Any:
    import pandas

    return pandas


def _iso(kind: Any) -> Form:
    return Form(kind.__name__, kind, "", lambda text: kind.fromisoformat(text), text=kind.isoformat)


VALUE_FORMS = [
    Form("float", float, build=lambda text: float(text), text=repr),  # inf, -inf and nan
    Form("tuple", tuple, build=lambda items: tuple(items), items=list),
    Form("range", range, "start stop step", lambda start, stop, step: range(start, stop, step)),
    Form("bytes", bytes, build=lambda hex: bytes.fromhex(hex), hex=bytes.hex),
    Form("decimal", decimal.Decimal, build=lambda text: decimal.Decimal(text), text=str),
    *map(_iso, (datetime.date, datetime.time, datetime.datetime)),
    Form("timedelta", datetime.timedelta, "days seconds microseconds"),
    Form("scalar", np.generic, build=lambda array: array[()], array=np.array),
    Form(
        "objects",
        np.ndarray,
        build=_object_array,
        items=lambda array: array.ravel().tolist(),
        shape=lambda array: list(array.shape),
        strings=lambda array: array.dtype.kind == "T",
    ),
    Form("ufunc", np.ufunc, build=lambda name: _UFUNCS[name], name=_ufunc_name),
    Form(
        "generator",
        np.random.Generator,
        build=lambda state: np.random.Generator(_bit_generator(state)),
        state=lambda generator: generator.bit_generator.state,
    ),
    Form(
        "random_state",
        np.random.RandomState,
        build=_random_state,
        state=lambda generator: generator.get_state(legacy=False),
    ),
    Form("interval", "pandas.Interval", "left right closed", lambda **f: _pandas().Interval(**f)),
    Form("timestamp", "pandas.Timestamp", "", lambda text: _pandas().Timestamp(text), text=str),
    Form("duration", "pandas.Timedelta", "", lambda text: _pandas().Timedelta(text), text=str),
    Form(
        "period",
        "pandas.Period",
        "ordinal freqstr",
        lambda ordinal, freqstr: _pandas().Period(ordinal=ordinal, freq=freqstr),
    ),
]
