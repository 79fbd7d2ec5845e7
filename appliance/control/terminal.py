"""Run a command line, and print its results as JSON or as plain-text tables."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import typer


def create_cli(help_text: str) -> typer.Typer:
    """Return a top-level command group with plain-text help."""
    return typer.Typer(
        description=help_text,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run_cli(app: typer.Typer) -> None:
    """Run `app` on sys.argv. A RegError or OSError exits with one line and no traceback."""
    # The arrays are small, so more threads only add start-up time and compete with speech for a Pi's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # OpenCV logs each backend that fails to open a webcam, at each retry. The camera driver reports the cause once.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    try:
        app()
    except OSError as error:
        sys.exit(f"regctl: {error.filename}: {error.strerror}" if error.filename else f"regctl: {error}")
    except Exception as error:
        from appliance.core.errors import RegError  # imports pydantic, which `--help` does not need

        if not isinstance(error, RegError):
            raise
        sys.exit(f"regctl: {' '.join(str(error).split())}")


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON."""
    print(json.dumps(value, ensure_ascii=False), flush=True)


def print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Print `rows`, which must have equal lengths, in aligned columns."""
    # Control characters from a transcript or a bundle must not reach the terminal as escape sequences.
    cells = [["".join(char if char.isprintable() else " " for char in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), flush=True)
