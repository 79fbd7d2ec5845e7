"""A dropped round returns only on an explicit request, and one that was withdrawn from a study never does."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import run_cli, run_cli_expecting_error, run_cli_raising
from hypothesis import example, given, settings
from hypothesis import strategies as st
from journals import fill_journal, find_files_containing

from appliance.core.errors import ConflictError, InputError
from appliance.core.rounds import Participation
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from regctl.data.rounds import iterate_corrected_rounds, load_dataset
from regctl.data.study import read_study_rounds
from regctl.fleet import transfer
from regctl.reports import commands

VISIT = Participation(name="fair", device="table", visitor="visitor-7", condition="ours")
CORRECTIONS = {
    "drop": {"drop": True},
    "drop and reword": {"drop": True, "text": "the walnut one"},
    "keep": {"drop": False},
    "keep and retarget": {"drop": False, "target": 9},
    "retarget": {"target": 5},
    "reword": {"text": "the walnut one"},
}


def read_rounds(directory):
    with open_journal(StateDirectory(directory).journal_path) as journal:
        return {entry.id: (entry, journal.get_image(image_id)) for entry, image_id in iterate_corrected_rounds(journal)}


def create_pulled_round(directory, visit):
    fill_journal(directory / "state", [0], lambda _: b"private image", study=visit)
    fill_journal(directory / "state", [1], lambda _: None)
    transfer.pull_rounds(str(directory / "state"), directory / "rounds")
    return directory / "state", directory / "rounds"


@pytest.mark.slow
@settings(max_examples=25)
@given(st.booleans(), st.lists(st.sampled_from([*CORRECTIONS, "drop", "pull", "full pull"]), max_size=7))
@example(False, ["drop", "retarget", "pull"])
@example(False, ["drop", "keep", "drop", "pull"])
@example(False, ["drop", "keep and retarget", "pull"])
@example(True, ["drop", "keep", "full pull"])
def test_a_dropped_round_returns_only_after_keep_and_a_withdrawn_one_never(is_in_study, operations):
    with tempfile.TemporaryDirectory() as temporary:
        state, rounds = create_pulled_round(Path(temporary), VISIT if is_in_study else None)
        is_dropped = is_restore_requested = False
        for operation in operations:
            if operation == "full pull":
                with open_journal(StateDirectory(state).journal_path) as journal:
                    journal.set_metadata("pulled", 0)
            if operation in CORRECTIONS:
                drop = CORRECTIONS[operation].get("drop")
                is_refused = is_dropped and not drop and (is_in_study or drop is None)
                with pytest.raises(InputError) if is_refused else contextlib.nullcontext():
                    commands.correct_round(rounds, "000000", **CORRECTIONS[operation])
                if drop is not None and not is_refused:
                    is_dropped, is_restore_requested = is_dropped or drop, is_dropped and not drop
            else:
                assert transfer.pull_rounds(str(state), rounds).pulled == is_restore_requested
                is_dropped, is_restore_requested = is_dropped and not is_restore_requested, False
            assert ("000000x" in read_rounds(rounds)) != is_dropped
            assert bool(find_files_containing(rounds, b"private image")) != is_dropped
            assert not is_dropped or not find_files_containing(rounds, b"purple", b"walnut", b"visitor-7")
        assert len(load_dataset(rounds).dropped) == is_dropped


@pytest.mark.slow
def test_the_command_line_restores_a_round_only_with_keep(tmp_path):
    state, rounds = create_pulled_round(tmp_path, None)
    command = ("correct", "000000", "--rounds", rounds)
    run_cli(*command, "--drop")
    run_cli_raising(ConflictError, *command, "--target", 5, match="--keep")
    assert "--target" in run_cli_expecting_error(*command)
    assert transfer.pull_rounds(str(state), rounds).pulled == 0
    assert "comes back" in run_cli(*command, "--keep", "--text", "the lilac one").stdout
    transfer.pull_rounds(str(state), rounds)
    assert read_rounds(rounds)["000000x"][0].text == "the lilac one"


def test_a_pull_stores_a_later_rating_unless_the_round_was_withdrawn(tmp_path):
    state, rounds = create_pulled_round(tmp_path, VISIT)
    withdrawn = shutil.copytree(rounds, tmp_path / "withdrawn")
    commands.correct_round(rounds, "000000", text="the lilac one")
    commands.correct_round(withdrawn, "000000", drop=True)
    fill_journal(state, [0], lambda _: b"private image", study=VISIT.model_copy(update={"is_rated_easy": True}))
    assert [transfer.pull_rounds(str(state), directory).pulled for directory in (rounds, withdrawn)] == [0, 0]
    assert [(entry.text, visit.is_rated_easy) for entry, visit in read_study_rounds(rounds)] == [
        ("the lilac one", True)
    ]
    assert not find_files_containing(withdrawn, b"private image", b"visitor-7")
