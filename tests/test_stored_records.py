"""Stored keys stay as released, whatever the fields are called in the code."""

import json
from pathlib import Path

import pytest

from appliance.core.runtime import get_shipped_path
from appliance.lexicon.classifiers import Vocabulary
from appliance.lexicon.vocabulary import WORDS_FILE, read_vocabulary, write_vocabulary
from appliance.storage.bundle_store import BundleSelection, LoadAttempts
from appliance.storage.calibration import Calibration
from appliance.storage.journal import Entry
from appliance.storage.state import MenuOverrides

# Written when every field had the name of its key. No value is a default, so a key that is not read shows.
RECORDS = json.loads((Path(__file__).parent / "data/stored-records.json").read_text())


def test_a_journal_record_is_written_as_it_was_read():
    entry = Entry.from_record(RECORDS["Entry"])
    assert entry.to_record() == RECORDS["Entry"]
    assert entry.model_fields_set == set(Entry.model_fields)
    assert Entry(**dict(entry)).to_record() == RECORDS["Entry"]


@pytest.mark.parametrize("model", [MenuOverrides, BundleSelection, LoadAttempts, Calibration, Vocabulary])
def test_a_json_file_is_written_as_it_was_read(model):
    record = model.model_validate_json(RECORDS[model.__name__])
    assert record.model_dump_json() == RECORDS[model.__name__]
    assert record.model_fields_set == set(model.model_fields)


@pytest.mark.slow
def test_the_shipped_word_list_is_written_as_it_was_read(tmp_path):
    directory = get_shipped_path("languages") / "en"
    write_vocabulary(tmp_path, read_vocabulary(directory))
    assert (tmp_path / WORDS_FILE).read_bytes() == (directory / WORDS_FILE).read_bytes()


def test_a_stored_key_is_refused_as_the_name_of_an_update():
    with pytest.raises(KeyError, match="lines"):
        Entry.from_record(RECORDS["Entry"]).model_copy(update={"lines": []})
