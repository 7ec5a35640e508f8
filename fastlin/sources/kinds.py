"""The kind of each column of text files, settled once so that all chunks and files agree."""

from __future__ import annotations

from collections.abc import Sequence

from fastlin.sources import cells
from fastlin.sources.cells import Kind
from fastlin.sources.text import BLOCK_BYTES, SAMPLE_BYTES, TextFile


def sample_kinds(
    files: Sequence[TextFile], names: Sequence[str], new_features: Sequence[str]
) -> dict[str, Kind]:
    """Judge each column by its first values, however far down they are."""
    kinds: dict[str, Kind] = {}
    for file in files:
        if not (unknown := [name for name in names if name not in kinds]):
            break
        point_unclear = file.layout.separator == ";" and not file.layout.decimal
        for sample in file.cells(unknown, SAMPLE_BYTES):
            if not point_unclear:
                kinds |= {
                    name: "number" for name in cells.plain_numbers(sample) if name not in kinds
                }
            for name in unknown:
                if name in kinds or (values := cells.values_of(sample[name])).is_empty():
                    continue
                kinds[name] = cells.feature_kind(values)
                if kinds[name] == "text" and name in new_features:
                    cells.refuse_identifier(values, file.origin)
                if kinds[name] == "number" and point_unclear:
                    cells.refuse_ambiguous(values, file.origin)
            if len(kinds) == len(names):
                break
    return {name: kinds.get(name, "number") for name in names}


def label_kind(files: Sequence[TextFile], name: str) -> Kind:
    """Whole numbers or booleans if every label is one, which takes a look at them all."""
    possible: set[Kind] = {"whole", "boolean"}
    for file in files:
        for block in file.cells([name], BLOCK_BYTES):
            if not (possible := possible & cells.label_kinds(block[name])):
                return "verbatim"
    return max(possible)
