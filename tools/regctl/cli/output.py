"""Present results: open a page in the browser, or print a table of metrics."""

from collections.abc import Mapping
from typing import Any

from appliance.control.terminal import print_json, print_rows
from regctl.reports.formatting import tabulate_by_row


def open_browser(url: str) -> None:
    """Open `url` in the default browser without blocking."""
    import threading
    import webbrowser

    # On a thread, since opening a text browser does not return.
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def print_detection_metrics(metrics: Mapping[str, Mapping[str, Any]]) -> None:
    """Print `metrics` as one table for the labelled points and one for any boxes, so that each fits a terminal."""
    for is_by_box in (False, True):
        table = {
            row: {name: value for name, value in values.items() if ("box" in name) == is_by_box}
            for row, values in metrics.items()
        }
        if any(table.values()):
            print("\n" * is_by_box, end="")
            print_metrics(table, as_json=False)


def print_metrics(metrics: Mapping[str, Mapping[str, Any]], as_json: bool) -> None:
    """Print `metrics` as JSON, or as one row for each key with its values in columns."""
    print_json(metrics) if as_json else print_rows(tabulate_by_row(metrics))
