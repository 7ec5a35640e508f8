"""The options of every command that reads files."""

from __future__ import annotations

import argparse
import csv
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastlin.sources.base import Source
from fastlin.sources.files.paths import STANDARD_INPUT, find_files

_READING_OPTIONS = (
    *("missing", "na_values", "separator", "decimal", "skip_rows", "encoding"),
    *("header", "skip_footer", "comment", "date_format"),
)


def add_reading_options(parser: argparse.ArgumentParser, missing: str = "raise") -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="CSV or TSV (also compressed), Parquet, Arrow or .npy files, folders or patterns; "
        "- for standard input",
    )
    parser.add_argument(
        "--missing",
        choices=["raise", "drop"],
        default=missing,
        help=f"whether a row with a missing value is an error or is skipped (default: {missing})",
    )
    parser.add_argument(
        "--na-values",
        type=_marks,
        action="extend",
        metavar="A,B",
        help="the marks for a missing value, in place of NA, NULL and the like; '' for none",
    )
    text = parser.add_argument_group("text files", "By default the layout is judged from the file.")
    text.add_argument("--separator", type=_separator, help="a character, 'tab' or 'space'")
    text.add_argument("--decimal", metavar="MARK", help="'.' or ','")
    text.add_argument("--skip-rows", type=int, metavar="N", help="lines above the header")
    text.add_argument("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    text.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names"
    )
    text.add_argument(
        "--skip-footer", type=int, default=0, metavar="N", help="lines below the rows"
    )
    text.add_argument("--comment", metavar="MARK", help="what begins a comment, such as '#'")
    text.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")


def add_target_options(parser: argparse.ArgumentParser, required: bool) -> None:
    default = "" if required else " (default: as in the fit)"
    parser.add_argument(
        "--target",
        required=required,
        action="append",
        metavar="NAME",
        help="the column to predict; repeat the flag for several" + default,
    )
    parser.add_argument("--weights", metavar="NAME", help="the column of row weights" + default)


def one_or_list(targets: Sequence[str]) -> str | list[str]:
    return targets[0] if len(targets) == 1 else list(targets)


def open_source(args: argparse.Namespace, **columns: Any) -> Source:
    from fastlin.sources.scan import scan  # --help need not wait for Arrow

    options = {name: getattr(args, name) for name in _READING_OPTIONS}
    return scan(args.files, **columns, **options)


def inherit_marks(args: argparse.Namespace) -> None:
    """A number such as -999 that was a gap to the fit must not be a value to the saved model."""
    from fastlin.estimator.saving import saved_columns

    if args.na_values is None:
        args.na_values = saved_columns(args.model_file).get("na_values")


def require_new(flag: str, output: str | None, inputs: Sequence[str]) -> None:
    """Refuse, before any work, an output that has no folder or would replace an input."""
    if output is None:
        return
    path = Path(output).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {output}. Give {flag} a file in a folder that exists.")
    if not os.access(path.parent if path.is_file() or not path.exists() else path, os.W_OK):
        raise ValueError(f"Cannot write {output}. Give {flag} a file in a writable folder.")
    if path.is_file() and any(_is_same(path, file.path) for file in find_files(inputs)):
        raise ValueError(f"{output} is one of this command's inputs. Give {flag} another name.")


def _is_same(output: Path, path: str) -> bool:
    if path != STANDARD_INPUT:
        return output.samefile(path)
    try:
        return os.path.samestat(output.stat(), os.fstat(sys.stdin.fileno()))
    except (OSError, ValueError):  # standard input is no file
        return False


def add_column_list(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument(flag, type=column_list, action="extend", metavar="A,B", help=meaning)


def column_list(text: str) -> list[str]:
    """Names apart by commas. A name that holds a comma is quoted as in a CSV file."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name]


def _marks(text: str) -> list[str]:
    return column_list(text) or [""]


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
