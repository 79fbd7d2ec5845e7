"""Format metrics as rows of text, for the terminal and for HTML reports."""

from collections.abc import Mapping
from typing import Any


def tabulate_by_column(columns: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Return a table with one column for each key of `columns` and one row for each metric name."""
    names = dict.fromkeys(name for metrics in columns.values() for name in metrics)
    rows = [
        [_format_metric_name(name), *(str(metrics.get(name, "")) for metrics in columns.values())] for name in names
    ]
    return [["", *columns], *rows]


def tabulate_by_row(rows: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, ...]]:
    """Return a table with one row for each key of `rows` and one column for each metric name."""
    return list(zip(*tabulate_by_column(rows), strict=True))


def select_definitions(metrics: Mapping[str, Mapping[str, Any]], definitions: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `definitions` for the metric names that occur in `metrics`."""
    names = (name for row in metrics.values() for name in row)
    return {_format_metric_name(name): definitions[name] for name in names if name in definitions}


def format_timestamp(timestamp: str) -> str:
    """Return an ISO 8601 `timestamp` as "YYYY-MM-DD HH:MM"."""
    return timestamp[: len("2027-01-01T00:00")].replace("T", " ")


def _format_metric_name(name: str) -> str:
    return name.replace("_", " ")
