"""Progress bars and notices, on standard error so that standard output holds only results."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import track

console = Console(stderr=True)


def print_notice(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)


def track_progress[T](items: Sequence[T], label: str) -> Iterable[T]:
    """Iterate over `items`, with a progress bar named `label` if standard error is a terminal."""
    return track(items, label, console=console, transient=True, disable=not console.is_terminal)
