"""Values to and from JSON and plain arrays, by a fixed table of forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np


class Form:
    """How one type is stored: as a JSON object with "type": tag, and these fields.

    `fields` names attributes that are stored as they are; `derived` gives other fields' getters.
    `build` takes the fields by name, and is by default the class. A class of an optional package
    is given as "package.Name".
    """

    def __init__(
        self,
        tag: str,
        kind: type | str,
        fields: str = "",
        build: Callable[..., Any] | None = None,
        **derived: Callable[[Any], Any],
    ) -> None:
        self.tag, self.kind = tag, kind
        self.build: Any = build or kind
        self.getters = {name: attrgetter(name) for name in fields.split()} | derived


class Codec:
    """Encodes or decodes the values of one file, whose arrays it holds by name."""

    def __init__(self, forms: Iterable[Form], arrays: dict[str, np.ndarray] | None = None) -> None:
        self._by_tag = {form.tag: form for form in forms}
        self._by_kind = {form.kind: form for form in self._by_tag.values()}
        self.arrays = arrays or {}
        self._names: dict[int, str] = {}

    def encode(self, value: Any, place: str) -> Any:
        """`place` says, for messages, where in the model the value is."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(item, place) for item in value]
        if kind is np.ndarray and value.dtype.kind in "biufSUmM":
            name = self._names.setdefault(id(value), str(len(self._names)))
            self.arrays[name] = value
            return {"type": "array", "name": name}
        if isinstance(value, Mapping):
            pairs = [
                [self.encode(key, place), self.encode(item, f"{place}[{key!r}]")]
                for key, item in value.items()
            ]
            return {"type": "dict", "items": pairs}
        if form := self._form_of(value):
            fields = {name: self.encode(get(value), place) for name, get in form.getters.items()}
            return {"type": form.tag, **fields}
        if hasattr(value, "__array__"):  # such as priors given as a Series
            return self.encode(np.asarray(value), place)
        if callable(value):
            raise unstorable_function(value, f" in {place}")
        raise ValueError(
            f"Cannot save {value!r:.60} in {place}: a model file holds no {kind.__name__}. "
            "Use numbers, text, booleans or dates instead, or pickle the model."
        )

    def _form_of(self, value: Any) -> Form | None:
        kind = np.generic if isinstance(value, np.generic) else type(value)
        name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        return self._by_kind.get(kind) or self._by_kind.get(name)

    def decode(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.decode(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        fields = {name: self.decode(item) for name, item in stored.items()}
        tag = fields.pop("type")
        if tag == "array":
            return self.arrays[fields["name"]]
        if tag == "dict":
            return dict(fields["items"])
        if tag not in self._by_tag or not fields.keys() <= self._by_tag[tag].getters.keys():
            raise UnknownContent(f"a {tag!r} with the fields {sorted(fields)}")
        return self._by_tag[tag].build(**fields)


class UnknownContent(Exception):
    """A whole file holds something that this version has no form for."""


def unstorable_function(function: Any, place: str = "") -> ValueError:
    return ValueError(
        f"Cannot save the function {getattr(function, '__name__', function)!r}{place}: a model "
        "file holds no code. Use a NumPy ufunc such as np.log, or Polynomial, Spline or Gaussian; "
        "or compute the column beforehand; or pickle the model."
    )
