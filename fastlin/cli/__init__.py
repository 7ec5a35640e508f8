"""The `fastlin` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from fastlin import __version__
from fastlin.cli import bench, evaluate, fit, predict

COMMANDS = {"fit": fit, "predict": predict, "evaluate": evaluate, "bench": bench}
BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141  # the last two as a shell reports the signals


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not fit the terminal

    def report(kind: str, message: object) -> None:
        print(f"fastlin: {kind}: {_with_flags(str(message), args)}", file=sys.stderr)

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        report("warning", message)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes on exit
        return BROKEN_PIPE
    except KeyboardInterrupt:
        print("fastlin: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, TypeError, OSError, MemoryError) as error:
        report("error", str(error) or type(error).__name__)
        return BAD_INPUT
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastlin", description="Fast, accurate linear models for files of any length."
    )
    parser.add_argument("--version", action="version", version=f"fastlin {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def _with_flags(message: str, args: argparse.Namespace) -> str:
    """A message on one line, with `missing='drop'` spelled as `--missing drop`."""

    def as_flag(match: re.Match[str]) -> str:
        name, value = match[1], match[3] or match[4]
        if name not in vars(args):
            return match[0]
        if value in ("True", "False"):
            return "--" + "no-" * (value == "False") + name.replace("_", "-")
        return f"--{name.replace('_', '-')} {value if value.isalnum() else match[2]}"

    message = re.sub(r"""\b(\w+)=(['"]([^'"]+)['"]|(?:np\.)?(\w+))""", as_flag, message)
    # Only names with an underscore cannot be ordinary words. A quoted one is a column's.
    for name in vars(args):
        if "_" in name:
            message = re.sub(rf"(?<![\w'\"]){name}\b", "--" + name.replace("_", "-"), message)
    return " ".join(message.splitlines())
