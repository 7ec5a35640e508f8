"""Apply a saved model to files, and write one row of results for each of their rows."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastlin.cli.models import add_saved_model_options, load_model
from fastlin.cli.reading import (
    add_column_list,
    add_reading_options,
    inherit_marks,
    open_source,
    require_new,
)

if TYPE_CHECKING:
    import pyarrow as pa


def configure(parser: argparse.ArgumentParser) -> None:
    add_saved_model_options(parser)
    parser.add_argument(
        "--output",
        metavar="FILE",
        help="a .csv, .tsv or .parquet file (default: CSV on standard output)",
    )
    add_column_list(parser, "--keep", "columns to copy to the output, such as identifiers")
    parser.add_argument("--proba", action="store_true", help="write each class's probability")
    add_reading_options(parser, missing="drop")


def run(args: argparse.Namespace) -> None:
    # Arrow reads this when it is imported. Its own allocator holds on to much freed memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from fastlin.cli.results import predictions, with_kept  # --help need not wait for Arrow
    from fastlin.cli.writing import write_table

    shows_progress = sys.stderr.isatty() and bool(args.output or not sys.stdout.isatty())
    model = load_model(args, shows_progress)
    inherit_marks(args)
    kept = list(dict.fromkeys(args.keep or ()))
    # Like a target, a kept column is not taken for a feature where columns go by position.
    source = open_source(args, target=kept or None, features=args.features)
    require_new("--output", args.output, [args.model_file, *args.files])
    tables = _counting_gaps(predictions(model, source, args.proba))
    write_table(with_kept(tables, source, kept) if kept else tables, args.output)


def _counting_gaps(results: Iterator[pa.Table]) -> Iterator[pa.Table]:
    n_rows = n_empty = 0
    for result in results:
        n_rows, n_empty = n_rows + len(result), n_empty + result[0].null_count
        yield result
    if n_empty:
        print(f"fastlin: {n_empty:,} of {n_rows:,} rows have an empty result", file=sys.stderr)
