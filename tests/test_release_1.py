"""Data stored by release 0.1.0 opens without loss and remains usable."""

import pytest
from harness import PIECES, LoopHarness, run_cli_json, run_cli_json_lines
from journals import assert_journal_loads_completely, find_files_containing
from release_1 import unpack_release_1

from appliance.resolve.resolver import Resolver
from appliance.storage.bundle_format import compute_sha256
from appliance.storage.bundles import load_bundle
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from regctl.data import rounds
from regctl.data.episodes import read_episodes
from regctl.fleet import scrubbing, transfer
from regctl.reports import commands


@pytest.fixture
def release_directory(tmp_path):
    return unpack_release_1(tmp_path / "released")


def compute_bundle_digest(release_directory, name):
    return compute_sha256((release_directory / f"bundles/{name}.bundle").read_bytes())


@pytest.mark.parametrize(("directory_name", "count"), [("state", 10), ("rounds", 9)])
def test_journals_open_with_every_field_and_image(release_directory, directory_name, count):
    path = release_directory / directory_name / "journal.sqlite"
    assert_journal_loads_completely(path, count)
    with open_journal(path) as journal:
        assert all(journal.get_image(image_id).startswith(b"\xff\xd8") for _, _, image_id in journal.iter_rounds())


def test_the_state_directory_is_healthy_and_uses_its_settings_choices_and_bundle(release_directory):
    status = run_cli_json("status", release_directory / "state")
    assert (status["active"], status["previous"]) == (
        compute_bundle_digest(release_directory, "taught"),
        compute_bundle_digest(release_directory, "paper"),
    )
    assert (status["healthy"], status["journal"]["rounds"], status["journal"]["unpulled"]) == (True, 10, 1)
    assert StateDirectory(release_directory / "state").load_calibration().area == (0.01, 0.01, 0.99, 0.99)
    for text, piece_index in (("the flamingo one", 9), ("the helicopter", 4)):
        with LoopHarness(release_directory / "state") as harness:
            preferences = harness.loop.preferences
            assert (preferences.settings.camera.mains_hz, preferences.volume) == (60, 7)
            assert preferences.strategy == "episodic"
            harness.type_text(text)
            assert harness.game.posterior.argmax() == harness.game.table.scene.find_index(
                harness.get_object_id(PIECES[piece_index])
            )


def test_corrections_still_reach_training(release_directory):
    texts = [episode.text for episode in rounds.load_dataset(release_directory / "rounds").episodes]
    assert {"the green w", "helicopter", "the flamingo one"} <= set(texts)
    assert not {"the green t", "the grey one"} & set(texts)


@pytest.mark.parametrize("name", ["taught", "paper"])
def test_english_bundles_deploy(release_directory, name):
    status = run_cli_json("deploy", release_directory / f"bundles/{name}.bundle", release_directory / "new", "--force")
    assert (status["active"], status["healthy"]) == (compute_bundle_digest(release_directory, name), True)


def test_the_german_bundle_resolves_its_episodes(release_directory):
    bundle = load_bundle(release_directory / "bundles/german.bundle")
    episodes = read_episodes([release_directory / "german.jsonl"])
    predictions = [Resolver(bundle, episode.scene).resolve(episode.words).posterior.argmax() for episode in episodes]
    assert predictions == [episode.target for episode in episodes]


@pytest.mark.slow
def test_the_recording_replays(release_directory, recogniser, synthesiser):
    replayed = run_cli_json("replay", release_directory / "recording")
    assert replayed["rounds"] == [{"game": "find", "outcome": "won"}]
    assert any(line["who"] == "visitor" and "orange" in line["text"] for line in replayed["lines"])


BYSTANDER_WORDS = (b"dentist", b"walnut", b"doctor", b"tumor", b"timber", b"elephant")


def test_bystanders_words_are_not_pulled_trained_on_or_exported(release_directory, tmp_path):
    assert find_files_containing(release_directory / "rounds", *BYSTANDER_WORDS)
    output_directory = tmp_path / "out"
    assert transfer.pull_rounds(str(release_directory / "state"), output_directory).pulled == 10
    statistics = commands.report_rounds(
        release_directory / "rounds", html=output_directory / "day.html", csv=output_directory / "day.csv"
    )
    (output_directory / "texts").write_text(
        " ".join(episode.text for episode in rounds.load_dataset(release_directory / "rounds").episodes)
    )
    assert statistics["unknown_words"] == {"flamingo": 3, "helicopter": 1}
    assert not find_files_containing(output_directory, *BYSTANDER_WORDS)


@pytest.mark.slow
def test_scrub_removes_only_bystanders_words_from_journals_and_bundles(release_directory):
    def list_episodes():
        return [
            (episode.text, episode.target) for episode in rounds.load_dataset(release_directory / "rounds").episodes
        ]

    before = list_episodes()
    paths = release_directory / "state", release_directory / "rounds", release_directory / "bundles/taught.bundle"
    assert [result["bundles"] for result in run_cli_json_lines("scrub", *paths)] == [2, 0, 1]
    assert not find_files_containing(release_directory, b"dentist", b"the timber is", b"doctor says")
    assert not find_files_containing(release_directory / "rounds", *BYSTANDER_WORDS, b"the grey one", b"the green t")
    words = load_bundle(paths[2]).lexicon.words
    assert {"flamingo", "helicopter:noun", "doctor", "tumor", "elephant"} & words.keys() == {
        "flamingo",
        "helicopter:noun",
    }
    assert list_episodes() == before
    status = transfer.get_status(str(release_directory / "state"))
    assert (status.healthy, status.journal.rounds, status.journal.unpulled) == (True, 10, 1)
    assert [scrubbing.scrub_location(str(path))[1:] for path in paths] == [(0, 0)] * 3


def test_erase_removes_transcripts_and_warns_about_unscrubbed_bundles(release_directory):
    status = transfer.erase_rounds(str(release_directory / "state"), force=True)
    assert all(
        name.endswith(".bundle")
        for name in find_files_containing(release_directory / "state", b"orange", *BYSTANDER_WORDS)
    )
    assert status.warning_codes[-1] == "unscrubbed bundles"
