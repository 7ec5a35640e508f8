"""`save` and `load`: a ZIP archive of one JSON header and some .npy arrays."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib.format import read_array, write_array

from fastlin.estimator.forms import RECORD_FORMS
from fastlin.registry import MODELS, model_class
from fastlin.storage.atomic import replacing
from fastlin.storage.codec import Codec, UnknownContent
from fastlin.storage.values import VALUE_FORMS

FORMAT, VERSION = "fastlin model", 1
_HEADER = "fastlin.json"


def save(model: Any, path: str | os.PathLike[str], columns: dict[str, Any] | None = None) -> None:
    """`columns` names the "target" and "weights" of the fit, which an estimator does not keep."""
    name = type(model).__name__
    if name not in MODELS or model_class(name) is not type(model):
        raise TypeError(
            f"A model file holds only fastlin's own estimators, not a {type(model).__name__}. "
            "Pickle a subclass instead."
        )
    learned, codec = model._require_fit(), _codec(model)
    if hasattr(cv := getattr(model, "cv", None), "split") or isinstance(cv, Iterator):
        raise ValueError(
            f"Cannot save the {type(cv).__name__} in cv: a model file holds no code. Call "
            "set_params(cv=None) first, which keeps the fit; or pickle the model."
        )
    parameters = {
        key: codec.encode(value, key) for key, value in model.get_params(deep=False).items()
    }
    # Stored results keep their bits on any machine. A state that has none yet is stored alone.
    with contextlib.suppress(ValueError):
        model._complete()
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": name,
        "parameters": parameters,
        "terms": learned.solution and learned.solution.design.terms,
        "columns": columns,
        "fit": codec.encode(learned.for_export(), "the fit"),
    }
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same model makes the same file.
        text = json.dumps(header, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_HEADER), text, zipfile.ZIP_DEFLATED)
        for key, array in codec.arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                # The order in memory decides the order of sums, and so their last bits.
                write_array(member, array.copy(order="K"), allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. Nothing in the file is run as code."""
    with open(os.path.expanduser(path), "rb") as stream:
        is_ours = _begins_like_a_model(stream)
        if not is_ours and not zipfile.is_zipfile(stream):
            raise _foreign(path)
        with _reporting_faults(path), zipfile.ZipFile(stream) as archive:
            if is_ours or _HEADER in archive.namelist():
                return _read(archive)
    raise _foreign(path)


def saved_columns(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The `columns` of a file that `load` accepts."""
    with zipfile.ZipFile(os.path.expanduser(path)) as archive:
        return json.loads(archive.read(_HEADER)).get("columns") or {}


def _codec(model: Any, arrays: dict[str, np.ndarray] | None = None) -> Codec:
    return Codec([*VALUE_FORMS, *RECORD_FORMS, *model._stored_forms], arrays)


def _begins_like_a_model(stream: IO[bytes]) -> bool:
    """A truncated archive has lost its directory, but still names its first member."""
    start = stream.read(30 + len(_HEADER))
    return start.startswith(b"PK\3\4") and _HEADER.encode().startswith(start[30:])


def _read(archive: zipfile.ZipFile) -> Any:
    if broken := archive.testzip():
        raise ValueError(f"{broken} fails its checksum")
    header = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT or header["version"] > VERSION:
        raise UnknownContent(f"version {header['version']} of the format {header['format']!r}")
    if header["estimator"] not in MODELS:
        raise UnknownContent(f"the estimator {header['estimator']!r}")
    arrays = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                array = read_array(member, allow_pickle=False)
            arrays[name.removesuffix(".npy")] = np.asarray(array, array.dtype.newbyteorder("="))
    model = model_class(header["estimator"])()
    codec = _codec(model, arrays)
    if unknown := header["parameters"].keys() - model.get_params().keys():
        raise UnknownContent(f"the parameters {sorted(unknown)}")
    model.set_params(**{key: codec.decode(value) for key, value in header["parameters"].items()})
    model._learned = codec.decode(header["fit"])
    return model


@contextlib.contextmanager
def _reporting_faults(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except UnknownContent as content:
        raise ValueError(
            f"{path} was saved by a newer fastlin: it holds {content}, which this one does not "
            "know. Upgrade fastlin."
        ) from None
    except ImportError as error:
        raise ValueError(f"{path} holds levels or classes of pandas. Install pandas.") from error
    except MemoryError:
        raise
    except Exception as error:  # damage surfaces as almost anything in zipfile, json and NumPy
        raise ValueError(
            f"{path} is damaged or cut short ({type(error).__name__}: {error}). "
            "Copy it again, or save the model anew."
        ) from error


def _foreign(path: str | os.PathLike[str]) -> ValueError:
    return ValueError(
        f"{path} is not a fastlin model file. Give one written by a model's save method or by "
        "`fastlin fit --save`."
    )
