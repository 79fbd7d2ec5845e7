"""Files that release 0.2.0 wrote load completely and still work. data/release-2/README.md says how they were made."""

import csv
import io
import shutil

import pytest
from harness import GREEN, PIECES, RED, ROOT, LoopHarness, run_cli_json
from journals import assert_journal_loads_completely

from appliance.storage.bundle_format import compute_sha256
from appliance.storage.empty_table import read_empty_table
from appliance.storage.state import StateDirectory
from regctl.data import rounds
from regctl.fleet import bundle_copies, study, transfer
from regctl.reports import exports

PURPLE_INDEX = 4


@pytest.fixture
def release_directory(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/release-2/files.tar.xz", tmp_path / "release")
    return tmp_path / "release"


@pytest.mark.parametrize(("directory_name", "round_count"), [("state", 9), ("rounds", 7)])
def test_journals_load_with_every_field(release_directory, directory_name, round_count):
    assert_journal_loads_completely(release_directory / directory_name / "journal.sqlite", round_count)


def test_the_state_directory_keeps_its_bundle_settings_and_calibration(release_directory):
    device = release_directory / "state"
    status, state = transfer.get_status(str(device)), StateDirectory(device)
    assert status.active == compute_sha256((release_directory / "bundles/taught.bundle").read_bytes())
    assert (status.healthy, status.journal.rounds, status.journal.unpulled) == (True, 9, 2)
    assert [sorted(summary.taught) for summary in bundle_copies.list_bundles(str(device))] == [["helicopter", "mascot"]]
    assert (state.load_calibration().area, state.load_calibration().brightness) == ((0.01, 0.01, 0.99, 0.99), 227)
    assert read_empty_table(state).shape == (470, 628, 3)
    with LoopHarness(device) as harness:
        preferences = harness.loop.preferences
        assert (preferences.settings.camera.mains_hz, preferences.volume, preferences.strategy) == (60, 5, "episodic")
        harness.type_text("the helicopter")
        assert harness.game.posterior.argmax() == harness.game.table.scene.find_index(
            harness.get_object_id(PIECES[PURPLE_INDEX])
        )


def test_the_study_continues_and_exports_its_rounds(release_directory):
    device, rounds_directory = release_directory / "state", release_directory / "rounds"
    assert study.get_study_status(str(device)).visitors == {"installment": 1, "minimal": 1}
    assert transfer.pull_rounds(str(device), rounds_directory).pulled == 2
    rows = list(csv.DictReader(io.StringIO(exports.export_study_rounds(rounds_directory, "fair").decode("utf-8-sig"))))
    assert [(row["condition"], row["round"], row["first_try"], row["easy"]) for row in rows] == [
        ("installment", "1", "1", ""),
        ("installment", "2", "1", "1"),
        ("minimal", "1", "1", ""),
        ("minimal", "2", "1", "0"),
    ]
    with LoopHarness(device, tick_seconds=0.1) as harness:
        harness.press_button(RED)
        harness.run_for(3.5)
        harness.press_button(GREEN)
    assert sum(study.get_study_status(str(device)).visitors.values()) == 3


def test_lessons_and_corrections_reach_training(release_directory):
    texts = [episode.text for episode in rounds.load_dataset(release_directory / "rounds").episodes]
    assert sorted(texts) == ["my mascot", "the purple one", "this is a helicopter"]


@pytest.mark.slow
def test_the_recording_replays(release_directory, recogniser, synthesiser):
    replay = run_cli_json("replay", release_directory / "recording")
    assert replay["rounds"] == [{"game": "find", "outcome": "won"}]
    assert [line["text"] for line in replay["lines"] if line["who"] == "visitor"] == ["the orange one"]
