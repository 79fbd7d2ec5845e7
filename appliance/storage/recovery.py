"""Recover rounds from a journal that SQLite cannot open or read completely.

One corrupt page of a b-tree hides its whole subtree from SQLite, so this module parses each leaf page separately.
The layout is that of sections 1.6 and 2.1 of https://www.sqlite.org/fileformat.html.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from appliance.storage.bundle_format import compute_sha256
from appliance.storage.journal import Entry

PAGE_BYTES = 4096  # SQLite's default, which every journal has
TABLE_LEAF = 0x0D
MAX_LOCAL_PAYLOAD_BYTES = PAGE_BYTES - 35  # a longer row continues in overflow pages
MIN_LOCAL_PAYLOAD_BYTES = (PAGE_BYTES - 12) * 32 // 255 - 23
MAX_ROW_BYTES = 32 * 2**20
NUMERIC_COLUMN_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by serial type
PARSE_ERRORS = (ValueError, IndexError, struct.error)  # raised by a corrupt page


def recover_rounds(path: Path) -> Iterator[tuple[Entry, bytes | None]]:
    """Yield each intact round at `path`, oldest first, with its JPEG if that is intact too."""
    with path.open("rb") as file:
        round_offsets, image_offsets = _find_row_offsets(file)
        for offset in round_offsets:
            _, (_, _, record, image_id) = _read_row(file, offset)
            jpeg = _read_row(file, image_offsets[image_id])[1][1] if image_id in image_offsets else None
            yield Entry.from_record(record), jpeg


def count_recoverable_rounds(path: Path) -> int:
    """Return the number of rounds that `recover_rounds` yields for `path`."""
    with path.open("rb") as file:
        return len(_find_row_offsets(file)[0])


def _find_row_offsets(file: IO[bytes]) -> tuple[list[int], dict[bytes, int]]:
    """Return the file offsets of the intact rounds in order, and those of the intact images by image id."""
    rounds: dict[str, tuple[int, int]] = {}
    image_offsets = {}
    for offset in _iter_cell_offsets(file):
        with contextlib.suppress(*PARSE_ERRORS):
            number, columns = _read_row(file, offset)
            if len(columns) == 4:
                rounds[Entry.from_record(columns[2]).id] = number, offset
            elif len(columns) == 2 and columns[0] == compute_sha256(columns[1]).encode():
                image_offsets[columns[0]] = offset
    return [offset for _, offset in sorted(rounds.values())], image_offsets


def _iter_cell_offsets(file: IO[bytes]) -> Iterator[int]:
    for start in range(PAGE_BYTES, os.fstat(file.fileno()).st_size, PAGE_BYTES):  # the first page holds only the schema
        page = _read_bytes(file, start, PAGE_BYTES)
        cell_count = int.from_bytes(page[3:5])
        if page[0] == TABLE_LEAF and 8 + 2 * cell_count <= len(page):
            yield from (
                start + offset for offset in struct.unpack_from(f">{cell_count}H", page, 8) if offset < PAGE_BYTES
            )


def _read_row(file: IO[bytes], offset: int) -> tuple[int, list[bytes]]:
    cell = _read_bytes(file, offset, PAGE_BYTES - offset % PAGE_BYTES)
    size, position = _read_varint(cell, 0)
    number, position = _read_varint(cell, position)
    if size > MAX_ROW_BYTES:
        raise ValueError(f"row size {size} exceeds MAX_ROW_BYTES")
    local_size = size
    if size > MAX_LOCAL_PAYLOAD_BYTES:
        local_size = MIN_LOCAL_PAYLOAD_BYTES + (size - MIN_LOCAL_PAYLOAD_BYTES) % (PAGE_BYTES - 4)
        local_size = local_size if local_size <= MAX_LOCAL_PAYLOAD_BYTES else MIN_LOCAL_PAYLOAD_BYTES
    local_end = position + local_size
    row, overflow_pointer = bytearray(cell[position:local_end]), cell[local_end : local_end + 4]
    while len(row) < size:
        next_page = int.from_bytes(overflow_pointer)
        page = _read_bytes(file, (next_page - 1) * PAGE_BYTES, PAGE_BYTES) if next_page else b""
        if len(page) < PAGE_BYTES:
            raise ValueError(f"overflow page {next_page} is missing or truncated")
        overflow_pointer = page[:4]
        row += page[4:]
    return number, _split_columns(bytes(row[:size]))


def _split_columns(row: bytes) -> list[bytes]:
    header_end, position = _read_varint(row, 0)
    start, columns = header_end, []
    while position < header_end:
        serial_type, position = _read_varint(row, position)
        size = NUMERIC_COLUMN_BYTES[serial_type] if serial_type < len(NUMERIC_COLUMN_BYTES) else (serial_type - 12) // 2
        columns.append(row[start : start + size])
        start += size
    return columns


def _read_varint(content: bytes, position: int) -> tuple[int, int]:
    """Return the variable-length integer at `position` of `content`, and the position after it."""
    value = 0
    for end in range(position + 1, position + 9):
        value = value << 7 | content[end - 1] & 0x7F
        if content[end - 1] < 0x80:
            return value, end
    raise ValueError(f"varint at {position} is longer than 8 bytes")


def _read_bytes(file: IO[bytes], start: int, size: int) -> bytes:
    return os.pread(file.fileno(), size, start)
