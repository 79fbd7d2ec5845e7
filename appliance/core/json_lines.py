"""Read JSON Lines files as validated records. Each error names the file and the line."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from appliance.core.errors import InputError, LimitError, UnsupportedFormatError, format_validation_error
from appliance.core.files import check_text_size

MAX_LINE_BYTES = 2**20


def read_json_lines[Model: BaseModel](path: Path, model: type[Model]) -> list[Model]:
    """Return the records of `path` as `model`. Raise InputError for an invalid line, or over MAX_TEXT_BYTES."""
    check_text_size(path)
    return [record for _, _, record in iter_json_lines(path, model)]


def iter_json_lines[Model: BaseModel](path: Path, model: type[Model]) -> Iterator[tuple[int, bytes, Model]]:
    """Yield the 1-based number, the stripped bytes and the record of each non-blank line of `path`.

    It holds one line in memory, so `path` may be a pipe or of any size. CRLF and UTF-8 byte-order marks are accepted.
    """
    with path.open("rb") as file:
        for line_number, raw_line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
            with locate_errors(path, line_number):
                line = _strip_line(raw_line)
                record = model.model_validate_json(line) if line else None
            if record is not None:
                yield line_number, line, record


@contextmanager
def locate_errors(path: Path, line_number: int) -> Iterator[None]:
    """Convert a ValidationError or InputError in the block to an InputError that names `path` and `line_number`."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{path}, line {line_number}: {format_validation_error(error)}") from None
    except InputError as error:
        raise error.with_prefix(f"{path}, line {line_number}") from None


def _strip_line(raw_line: bytes) -> bytes:
    if len(raw_line) > MAX_LINE_BYTES:
        raise LimitError(f"longer than {MAX_LINE_BYTES // 2**20} MB")
    if raw_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UnsupportedFormatError("UTF-16 text; save the file as UTF-8")
    try:
        return raw_line.decode("utf-8-sig").strip().encode()
    except UnicodeDecodeError:
        raise UnsupportedFormatError("not UTF-8 text; save the file as UTF-8") from None
