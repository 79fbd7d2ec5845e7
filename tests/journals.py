"""Helpers that fill a journal with rounds and search the files of a directory."""

import contextlib
import json
import sqlite3
import zipfile

from harness import SCENE, TABLE_IMAGE

from appliance.core.scene_records import SceneRecord
from appliance.storage.journal import Entry, open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import encode_jpeg

RECORD, JPEG = SceneRecord.from_scene(SCENE), encode_jpeg(TABLE_IMAGE)
DESCRIPTIONS = {4: "the purple one", 9: "the pink piece", 10: "the grey one", 5: "the orange l"}


def fill_journal(directory, numbers, create_image=lambda number: JPEG, **fields):
    """Add a won round of Find for each of `numbers`, with `fields` and the JPEG `create_image(number)`."""

    def create_entry(number):
        target = list(DESCRIPTIONS)[number % 4]
        defaults = {
            "outcome": "won",
            "text": DESCRIPTIONS[target],
            "target": target,
            "confirmation": "pick-up",
            "turns": 1,
            "reply_latencies": [0.2],
        }
        return Entry(id=f"{number:06}x", game="find", scene=RECORD, **defaults | fields)

    with open_journal(StateDirectory(directory).journal_path) as journal:
        journal.add_rounds((create_entry(number), create_image(number)) for number in numbers)


def read_round_ids(directory):
    with open_journal(StateDirectory(directory).journal_path) as journal:
        return [entry.id for _, entry, _ in journal.iter_rounds()]


def find_files_containing(directory, *contents):
    """Return the names of the files under `directory` that contain any of `contents`. Bundles are unpacked."""

    def read_unpacked(path):
        if path.suffix != ".bundle":
            return path.read_bytes()
        with zipfile.ZipFile(path) as bundle:
            return b"".join(map(bundle.read, bundle.namelist()))

    files = [path for path in directory.rglob("*") if path.is_file()]
    return [path.name for path in files if any(content in read_unpacked(path) for content in contents)]


def is_superset(actual, expected):
    if isinstance(expected, dict):
        return all(is_superset(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_superset, actual, expected))
    return actual == expected


def assert_journal_loads_completely(path, round_count):
    """Check that the journal at `path` has `round_count` records, and that every stored key loads with its value."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        records = [json.loads(record) for (record,) in database.execute("SELECT record FROM rounds")]
    with open_journal(path) as journal:
        entries = [entry.model_dump(mode="json") for _, entry, _ in journal.iter_rounds()]
    assert len(records) == round_count
    assert is_superset(entries, records)
