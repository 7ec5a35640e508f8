"""Writing small files, and reading a source back as plain lists."""

import pytest

from fastlin.sources.chunk import Coded, Request
from fastlin.sources.memory import frames
from fastlin.sources.text import file as text, kinds, parser


@pytest.fixture
def small_chunks(monkeypatch, tmp_path):
    """In an empty folder, with blocks so short that small files have many."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parser, "_WORTH_POLARS", 700)
    monkeypatch.setattr(frames, "CHUNK_BYTES", 2400)
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    for module in text, kinds:
        monkeypatch.setattr(module, "SAMPLE_BYTES", 500)


def write(content, name="a.csv"):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def read(source, **request):
    """Every column as a list, with None where a value is missing."""
    table = {}
    for chunk in source.chunks(Request(**request)):
        columns = [c for p in chunk.parts for c in (p.T if getattr(p, "ndim", 1) == 2 else [p])]
        named = dict(zip(chunk.names or range(len(columns)), columns, strict=True))
        for name, part in (named | {"target": chunk.target, "weights": chunk.weights}).items():
            if isinstance(part, Coded):
                values = [part.levels.tolist()[c] if c >= 0 else None for c in part.codes]
            elif part is None:
                continue
            else:
                values = [v if v == v else None for v in part.tolist()]
            table.setdefault(name, []).extend(values)
    return table
