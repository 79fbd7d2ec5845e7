"""Export rounds and turns as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from appliance.storage.journal import Entry
from regctl.data.study import read_study_rounds

ENTRY_COLUMNS = "id time game strategy outcome proof turns seconds text target bundle".split()
ENTRY_FIELDS = {name for name, field in Entry.model_fields.items() if (field.alias or name) in ENTRY_COLUMNS}
PARTICIPATION_FIELDS = "study device visitor condition round".split()
ROUND_COLUMNS = [*ENTRY_COLUMNS, *PARTICIPATION_FIELDS, "began", "first_try", "easy"]
TURN_COLUMNS = ["id", *PARTICIPATION_FIELDS, "turn", "time", "at", "who", "text"]
FORMULA_PREFIXES = ("=", "+", "-", "@")

Row = Mapping[str, object]


def export_study_rounds(rounds_directory: Path, name: str | None = None) -> bytes:
    """Return CSV with one row for each round of the study `name` (default: the latest)."""
    return export_rounds(study_round.entry for study_round in read_study_rounds(rounds_directory, name))


def export_study_turns(rounds_directory: Path, name: str | None = None) -> bytes:
    """Return CSV with one row for each utterance, button press and pick-up in the study `name`."""
    return _encode_csv(
        TURN_COLUMNS,
        (
            row
            for study_round in read_study_rounds(rounds_directory, name)
            for row in _iter_turn_rows(study_round.entry)
        ),
    )


def export_rounds(entries: Iterable[Entry]) -> bytes:
    """Return CSV with one row for each of `entries`, in the columns `ROUND_COLUMNS`."""
    rows = (entry.model_dump(include=ENTRY_FIELDS) | _get_participation_fields(entry) for entry in entries)
    return _encode_csv(ROUND_COLUMNS, rows)


def _get_participation_fields(entry: Entry) -> dict[str, object]:
    return {"study": entry.study.name, "first_try": entry.first_try, **entry.study.model_dump()} if entry.study else {}


def _iter_turn_rows(entry: Entry) -> Iterator[Row]:
    start_time = datetime.fromisoformat(entry.study.start_time) if entry.study and entry.study.start_time else None
    for turn_number, line in enumerate(entry.utterances, 1):
        time = start_time and (start_time + timedelta(seconds=line.offset_seconds)).isoformat(timespec="milliseconds")
        yield {
            "id": entry.id,
            **_get_participation_fields(entry),
            "turn": turn_number,
            "time": time,
            **line.model_dump(),
        }


def _encode_csv(columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows([_escape_cell(row.get(column)) for column in columns] for row in rows)
    return buffer.getvalue().encode("utf-8-sig")  # Excel needs the BOM to detect UTF-8


def _escape_cell(value: object) -> object:
    if isinstance(value, bool):
        return int(value)
    # Prevent formula injection: spreadsheets evaluate these prefixes even after leading whitespace.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES) else value
