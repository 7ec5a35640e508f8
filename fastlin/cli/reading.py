"""The options of every command that reads files."""

from __future__ import annotations

import argparse
import csv
from typing import Any

from fastlin.sources.base import Source


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="CSV or TSV (also compressed), Parquet, Arrow or .npy files, folders or patterns",
    )
    parser.add_argument(
        "--missing",
        choices=["raise", "drop"],
        default="raise",
        help="whether a row with a missing value is an error (the default) or is skipped",
    )
    text = parser.add_argument_group("text files", "By default the layout is judged from the file.")
    text.add_argument("--separator", type=_separator, help="a character, 'tab' or 'space'")
    text.add_argument("--decimal", metavar="MARK", help="'.' or ','")
    text.add_argument("--skip-rows", type=int, metavar="N", help="lines above the header")
    text.add_argument("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")


def open_source(args: argparse.Namespace, **columns: Any) -> Source:
    from fastlin.sources.scan import scan  # --help need not wait for polars

    return scan(
        args.files,
        **columns,
        missing=args.missing,
        separator=args.separator,
        decimal=args.decimal,
        skip_rows=args.skip_rows,
        encoding=args.encoding,
    )


def column_list(text: str) -> list[str]:
    """Names apart by commas. A name that holds a comma is quoted as in a CSV file."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name]


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
