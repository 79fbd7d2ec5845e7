"""The files that releases before 0.3.0 left in a state directory."""

import contextlib
from pathlib import Path

LEGACY_STATUS_FILE = "live.json"  # it may hold transcript lines
LEGACY_PRIVATE_PATTERNS = (LEGACY_STATUS_FILE, ".live.json.*", "view.png", ".view.png.*")
LEGACY_TRANSIENT_PATTERNS = (LEGACY_STATUS_FILE, "view.png", "*.wanted", "watchers/*", "sound-check.json")


def remove_legacy_status(directory: Path) -> None:
    """Delete LEGACY_STATUS_FILE from the state `directory`, unless that is read-only."""
    with contextlib.suppress(OSError):
        (directory / LEGACY_STATUS_FILE).unlink(missing_ok=True)


def list_legacy_private_files(directory: Path) -> list[Path]:
    """Return the files in the state `directory` that may hold a transcript or a camera frame."""
    return [path for pattern in LEGACY_PRIVATE_PATTERNS for path in directory.glob(pattern)]
