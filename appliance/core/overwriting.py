"""Prevent a command from overwriting its own input."""

from collections.abc import Iterable
from pathlib import Path

from appliance.core.errors import OverwriteError


def is_same_file(first_path: Path, second_path: Path) -> bool:
    """Return whether both paths exist and refer to one inode, so that links and path aliases match."""
    return first_path.exists() and second_path.exists() and first_path.samefile(second_path)


def validate_output_path(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Raise OverwriteError if `output_path` is a directory, or the same file as one of `input_paths`."""
    if output_path.is_dir():
        raise OverwriteError(f"{output_path}: is a directory; give the path of the file to write")
    for path in input_paths:
        if is_same_file(output_path, path):
            raise OverwriteError(f"{output_path}: writing here would replace the input {path}; name another file")
