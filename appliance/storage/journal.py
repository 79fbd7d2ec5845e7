"""The journal of rounds, on the device and after a pull: one SQLite file.

Transactions keep each round atomic across a power failure. Rounds are ordered by a counter, since a Pi has no
reliable clock.
"""

import contextlib
import json
import logging
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationError

from appliance.core.errors import CorruptFileError, InputError, UnsupportedFormatError
from appliance.core.rounds import Round
from appliance.storage.bundle_format import compute_sha256
from appliance.storage.migrations.records import migrate_format_key

log = logging.getLogger(__name__)
FORMAT = 1
RECORD_FORMAT = 3  # records of format 1, which name no format, and of format 2 may hold what bystanders said
CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
COMPACT_JSON_OPTIONS: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False}
MetadataValue = str | int | None
# SQL conditions on a row. A quote within a JSON string is escaped, so no text can match one.
IS_PULLED = "number <= :pulled"
IS_LESSON = """instr(record, '"outcome":"taught"')"""
IS_IN_STUDY = """instr(record, '"study":{')"""
HAS_IMAGE = "number IN (SELECT number FROM rounds WHERE picture NOT NULL)"  # the subquery reads only the index
IMAGES_FILL_UNDER_HALF = "(SELECT coalesce(sum(length(jpeg)), 0) FROM pictures) < :max_bytes / 2"
REMOVE_IMAGE, REMOVE_ROUND = "UPDATE rounds SET picture = NULL", "DELETE FROM rounds"
EVICTION_ORDER = (
    (REMOVE_IMAGE, f"{IS_PULLED} AND {HAS_IMAGE}"),
    (REMOVE_ROUND, f"{IS_PULLED} AND {IMAGES_FILL_UNDER_HALF}"),  # else new rounds get no space for images
    (REMOVE_IMAGE, f"{HAS_IMAGE} AND NOT {IS_LESSON}"),
    (REMOVE_ROUND, IS_PULLED),
    (REMOVE_IMAGE, HAS_IMAGE),
    (REMOVE_ROUND, f"NOT {IS_IN_STUDY} AND NOT {IS_LESSON}"),
    (REMOVE_ROUND, f"NOT {IS_IN_STUDY}"),
)
SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS rounds (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, record TEXT NOT NULL, picture TEXT);
CREATE INDEX IF NOT EXISTS by_picture ON rounds (picture);
CREATE TABLE IF NOT EXISTS pictures (id TEXT PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Entry(Round):
    """A round as the journal stores it, with its id, its bundle's checksum and its reply latencies."""

    format: int = RECORD_FORMAT
    id: str
    time: str = ""  # by the device's clock, which may be wrong
    bundle: str = ""
    open_transcript: Annotated[str, Field(alias="open_text")] = ""  # format 1 only; decoded with no grammar
    unknown_words: Annotated[list[str], Field(alias="unknown")] = Field(default_factory=list)
    # Seconds from a press, or from the end of a speech segment, to the first sample of the reply.
    reply_latencies: Annotated[list[float], Field(alias="replies")] = Field(default_factory=list)
    is_image_redrawn: Annotated[bool, Field(alias="redrawn")] = False  # so only a taught object has camera pixels

    @property
    def is_learnable(self) -> bool:
        """Whether the round has a description and a confirmed target to train on."""
        return self.game_spec.trains_words and self.target is not None and bool(self.text)

    @classmethod
    def from_record(cls, record: str | bytes) -> "Entry":
        """Parse the JSON `record`, of any format."""
        return migrate_format_key(cls.model_validate_json(record))

    def to_record(self) -> str:
        """Return compact JSON that omits default values but always has `format`."""
        fields = {"format": self.format} | self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(fields, **COMPACT_JSON_OPTIONS)


class RoundCounts(NamedTuple):
    """The number of stored rounds and of unpulled ones, and the newest round's number."""

    rounds: int
    unpulled: int
    last: int  # the number of the newest round


class Journal:
    """An open journal at `path`, which is created if missing. `timeout_seconds` is SQLite's busy timeout."""

    def __init__(self, path: Path, timeout_seconds: float = 10) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o664)  # SQLite's default mode is not group-writable
        self._db = sqlite3.connect(path, timeout=timeout_seconds)
        try:
            version = self._query_scalar("PRAGMA user_version")
            if version > FORMAT:
                raise UnsupportedFormatError(
                    f"{path}: journal format {version} is newer than this release reads; upgrade regctl"
                )
            self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON;")
            if version == 0:
                self._db.executescript(SCHEMA)
            if self.get_metadata("journal") is None:
                self.set_metadata("journal", uuid.uuid4().hex)
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        """Close the database connection."""
        self._db.close()

    def _query_scalar(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    def get_metadata(self, name: str) -> Any:
        """Return the value stored under the metadata key `name`, or None."""
        return self._query_scalar("SELECT value FROM marks WHERE name = ?", name)

    def set_metadata(self, name: str, value: MetadataValue) -> None:
        """Store `value` under the metadata key `name`."""
        self.add_rounds([], {name: value})

    def add_rounds(
        self, rounds: Iterable[tuple[Entry, bytes | None]], metadata: dict[str, MetadataValue] | None = None
    ) -> None:
        """Store `rounds` (entry and JPEG) and `metadata` in one transaction. A replaced round gets a new number."""
        with self._db:
            for entry, jpeg in rounds:
                image_id = compute_sha256(jpeg) if jpeg else None
                if jpeg:
                    self._db.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?)", (image_id, jpeg))
                row = (entry.id, entry.to_record(), image_id)
                self._db.execute("INSERT OR REPLACE INTO rounds (id, record, picture) VALUES (?, ?, ?)", row)
            self._db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", (metadata or {}).items())

    def iter_rounds(self, after: int = 0) -> Iterator[tuple[int, Entry, str | None]]:
        """Yield the number, entry and image id of each round after number `after`, locking one page at a time."""
        query = "SELECT number, CAST(record AS BLOB), picture FROM rounds WHERE number > ? ORDER BY number LIMIT 200"
        while page := self._db.execute(query, (after,)).fetchall():
            for after, record, image_id in page:
                try:
                    entry = Entry.from_record(record)
                except ValidationError:
                    log.warning("%s: round %d has a corrupt record, and is skipped", self.path, after)
                else:
                    yield after, entry, image_id

    def find_round_ids(self, prefix: str) -> list[str]:
        """Return the round ids that start with `prefix`."""
        query = "SELECT id FROM rounds WHERE substr(id, 1, ?) = ?"
        return [round_id for (round_id,) in self._db.execute(query, (len(prefix), prefix))]

    def has_round(self, round_id: str) -> bool:
        """Return whether a round with `round_id` is stored."""
        return bool(self._query_scalar("SELECT 1 FROM rounds WHERE id = ?", round_id))

    def get_entry(self, round_id: str) -> Entry:
        """Return the entry with `round_id`, or raise InputError if its record is corrupt."""
        record = self._query_scalar("SELECT CAST(record AS BLOB) FROM rounds WHERE id = ?", round_id)
        try:
            return Entry.from_record(record)
        except ValidationError:
            raise CorruptFileError(f"{self.path}: round {round_id} is damaged") from None

    def update_entries(self, entries: Iterable[Entry], metadata: dict[str, MetadataValue] | None = None) -> None:
        """Update `entries` and `metadata` in one transaction, keeping round numbers. `compact` erases the old bytes."""
        with self._db:
            for entry in entries:
                self._db.execute("UPDATE rounds SET record = ? WHERE id = ?", (entry.to_record(), entry.id))
            self._db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", (metadata or {}).items())

    def replace_image(self, entry: Entry, jpeg: bytes) -> None:
        """Update the record of `entry` and its image in one transaction. `compact` then deletes the old image."""
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO pictures VALUES (?, ?)", (compute_sha256(jpeg), jpeg))
            row = (entry.to_record(), compute_sha256(jpeg), entry.id)
            self._db.execute("UPDATE rounds SET record = ?, picture = ? WHERE id = ?", row)

    def remove_image(self, round_id: str) -> None:
        """Detach the image from the round `round_id`. `compact` deletes unreferenced images."""
        with self._db:
            self._db.execute("UPDATE rounds SET picture = NULL WHERE id = ?", (round_id,))

    def remove_round(self, round_id: str) -> None:
        """Delete the round `round_id`."""
        with self._db:
            self._db.execute("DELETE FROM rounds WHERE id = ?", (round_id,))

    def remove_unreadable(self) -> int:
        """Delete the rounds whose records do not parse, and return their count."""
        readable_numbers = {number for number, _, _ in self.iter_rounds()}
        unreadable_rows = [
            row for row in self._db.execute("SELECT number FROM rounds") if row[0] not in readable_numbers
        ]
        with self._db:
            self._db.executemany("DELETE FROM rounds WHERE number = ?", unreadable_rows)
        return len(unreadable_rows)

    def remove_metadata(self, prefix: str) -> None:
        """Delete the metadata keys that start with `prefix`."""
        with self._db:
            self._db.execute("DELETE FROM marks WHERE substr(name, 1, ?) = ?", (len(prefix), prefix))

    def compact(self) -> None:
        """Delete unreferenced images and VACUUM the file, which needs free disk space equal to its size."""
        with self._db:
            self._db.execute("DELETE FROM pictures WHERE id NOT IN (SELECT picture FROM rounds WHERE picture NOT NULL)")
        self._db.execute("VACUUM")

    def get_image(self, image_id: str | None) -> bytes | None:
        """Return the JPEG with `image_id`, or None."""
        content = self._query_scalar("SELECT jpeg FROM pictures WHERE id = ?", image_id)
        return None if content is None else bytes(content)

    def count_rounds(self) -> int:
        """Return the number of stored rounds."""
        return int(self._query_scalar("SELECT count(*) FROM rounds"))

    def get_size_bytes(self) -> int:
        """Return the size of the database pages that are in use."""
        page_count = self._query_scalar("PRAGMA page_count") - self._query_scalar("PRAGMA freelist_count")
        return int(page_count * self._query_scalar("PRAGMA page_size"))

    @property
    def last_pulled_number(self) -> int:
        """The number of the newest round that has been pulled, or 0."""
        return int(self.get_metadata("pulled") or 0)

    @property
    def lost_round_count(self) -> int:
        """The number of rounds that were evicted before being pulled."""
        return int(self.get_metadata("lost") or 0)

    def mark_pulled(self, number: int) -> None:
        """Record that every round up to `number` has been pulled. This works on a full disk too."""
        try:
            self.set_metadata("pulled", max(number, self.last_pulled_number))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_FULL":
                raise
            # A full disk has no space for the rollback journal, and `erase` needs this one page to change.
            self._db.execute("PRAGMA journal_mode = MEMORY")
            self.set_metadata("pulled", max(number, self.last_pulled_number))

    def trim(self, max_bytes: int) -> None:
        """Shrink to `max_bytes` in EVICTION_ORDER, oldest first. A study's unpulled rounds are never evicted."""
        lost_count, parameters = 0, {"pulled": self.last_pulled_number, "max_bytes": max_bytes}
        with self._db:
            for statement, condition in EVICTION_ORDER:
                query = f"SELECT number, picture FROM rounds WHERE {condition} ORDER BY number LIMIT 1"
                while self.get_size_bytes() > max_bytes and (oldest := self._db.execute(query, parameters).fetchone()):
                    number, image_id = oldest
                    self._db.execute(f"{statement} WHERE number = ?", (number,))
                    if not self._query_scalar("SELECT 1 FROM rounds WHERE picture = ?", image_id):
                        self._db.execute("DELETE FROM pictures WHERE id = ?", (image_id,))
                    lost_count += statement == REMOVE_ROUND and number > parameters["pulled"]
            if lost_count:
                self._db.execute(
                    "INSERT OR REPLACE INTO marks VALUES ('lost', ?)", (self.lost_round_count + lost_count,)
                )

    def get_round_counts(self) -> RoundCounts:
        """Return the round counts in one query."""
        query = "SELECT count(*), count(*) FILTER (WHERE number > ?), coalesce(max(number), 0) FROM rounds"
        return RoundCounts(*self._db.execute(query, (self.last_pulled_number,)).fetchone())

    def is_intact(self) -> bool:
        """Read the whole file, and return whether its b-trees, records and image checksums are valid."""
        if self._query_scalar("PRAGMA integrity_check(1)") != "ok":
            return False
        if self._query_scalar("SELECT 1 FROM rounds WHERE NOT json_valid(record)"):
            return False
        images = self._db.execute("SELECT CAST(id AS BLOB), CAST(jpeg AS BLOB) FROM pictures")
        return all(image_id == compute_sha256(jpeg).encode() for image_id, jpeg in images)


def is_corruption_error(error: BaseException) -> bool:
    """Return whether `error` is SQLite's report of a corrupt database."""
    return getattr(error, "sqlite_errorname", "").startswith(CORRUPTION_ERRORS)


@contextlib.contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Open the journal at `path` for a `with` block, and convert SQLite's errors to InputError."""
    try:
        with contextlib.closing(Journal(path)) as journal:
            yield journal
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from error
