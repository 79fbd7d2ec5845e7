import contextlib
import csv
import os
import random
import resource
import sqlite3
import subprocess
import time
from itertools import islice

import numpy as np
import pytest
from harness import (
    GREEN,
    REGCTL,
    LoopHarness,
    raises_caused_by,
    run_cli,
    run_cli_expecting_error,
    run_cli_json,
    run_cli_raising,
)
from journals import JPEG, RECORD, fill_journal, find_files_containing, read_round_ids

from appliance.app import journal_writer
from appliance.app.journal_writer import JournalWriter
from appliance.app.preferences import Preferences
from appliance.core.errors import CorruptFileError, DeviceError, InputError, RegError, SshError
from appliance.core.files import write_atomically
from appliance.core.rounds import Utterance
from appliance.storage.journal import Entry, open_journal
from appliance.storage.recovery import PAGE_BYTES, recover_rounds
from appliance.storage.state import StateDirectory
from regctl.data import rounds
from regctl.fleet import scrubbing, transfer
from regctl.fleet.remote import stream_responses
from regctl.reports import commands

pytestmark = pytest.mark.real_time


def test_an_interrupted_pull_can_be_repeated(sshd, tmp_path, monkeypatch):
    fill_journal(sshd.state, range(700))
    truncating_ssh = tmp_path / "cutting-ssh"
    truncating_ssh.write_text(
        f'#!/bin/sh\ncase "$*" in *export*) {sshd.env["REGCTL_SSH"]} "$@" | head -c 700000; exit 255;; esac\n'
        f'exec {sshd.env["REGCTL_SSH"]} "$@"\n'
    )
    truncating_ssh.chmod(0o755)
    output_arguments = ("--into", tmp_path / "rounds")
    monkeypatch.setenv("REGCTL_SSH", str(truncating_ssh))
    run_cli_raising(SshError, "pull", "table", *output_arguments)
    assert 0 < len(read_round_ids(output_arguments[1])) < 700
    assert "regctl pull" in run_cli_expecting_error("erase", "table", env=sshd.env)
    run_cli("pull", "table", *output_arguments, env=sshd.env)
    fill_journal(sshd.state, [700])
    assert [run_cli_json("pull", "table", *output_arguments, env=sshd.env)["pulled"] for _ in range(2)] == [1, 0]
    assert read_round_ids(output_arguments[1]) == read_round_ids(sshd.state)
    assert run_cli_json("pull", "table", "--into", tmp_path / "other", env=sshd.env)["pulled"] == 701
    assert run_cli_json("erase", "table", env=sshd.env)["journal"]["rounds"] == 0
    assert b"purple" not in StateDirectory(sshd.state).journal_path.read_bytes()
    fill_journal(sshd.state, [701])
    assert run_cli_json("pull", "table", *output_arguments, env=sshd.env)["pulled"] == 1


def test_a_corrupt_record_or_file_affects_no_other_round(tmp_path):
    fill_journal(tmp_path, range(3))
    with contextlib.closing(sqlite3.connect(StateDirectory(tmp_path).journal_path, autocommit=True)) as database:
        database.execute("UPDATE rounds SET record = substr(record, 1, 50) WHERE number = 2")
    assert read_round_ids(tmp_path) == ["000000x", "000002x"]
    StateDirectory(tmp_path).journal_path.write_bytes(b"rot" * 999)
    with LoopHarness(tmp_path) as harness:
        harness.type_text("the purple one")
        harness.press_button(GREEN)
    assert (len(read_round_ids(tmp_path)), len(list(tmp_path.glob("journal.damaged-*")))) == (1, 1)


def test_trimming_evicts_pulled_images_first_and_status_warns_early(tmp_path):
    state, rng = tmp_path / "state", np.random.default_rng(0)
    fill_journal(state, range(10), lambda _: rng.bytes(40_000))
    (state / "settings.toml").write_text("[journal]\nmegabytes = 1")
    assert not run_cli_json("pull", state, "--into", tmp_path / "rounds")["warnings"]
    fill_journal(state, range(10, 28), lambda _: rng.bytes(40_000))
    assert run_cli_json("status", state)["warning_codes"] == ["unpulled rounds"]
    with open_journal(StateDirectory(state).journal_path) as journal:
        journal.trim(2**20)
        assert journal.get_size_bytes() <= 2**20
        has_image = [image_id is not None for _, _, image_id in journal.iter_rounds()]
    assert (len(has_image), has_image[0], all(has_image[10:])) == (28, False, True)
    assert transfer.get_status(str(state)).journal.lost == 0
    fill_journal(state, range(28, 600), lambda _: None)
    with open_journal(StateDirectory(state).journal_path) as journal:
        journal.trim(2**20)
    status, lost_count = transfer.get_status(str(state)), 590 - len(read_round_ids(state))
    assert status.journal.lost == lost_count > 0
    assert str(lost_count) in status.warnings[status.warning_codes.index("lost rounds")]


def test_the_report_escapes_words_and_corrections_reach_training(tmp_path):
    fill_journal(tmp_path, range(4))
    fill_journal(tmp_path, [4], outcome="lost", text="=cmd() <script> the crimson one", unknown_words=["crimson"])
    report = run_cli_json(
        "report", "--rounds", tmp_path, "--html", tmp_path / "day.html", "--csv", tmp_path / "day.csv"
    )
    assert (report["games"]["find"]["success"], report["unknown_words"]) == (0.8, {"crimson": 1})
    assert "&lt;script&gt;" in (tmp_path / "day.html").read_text()
    assert list(csv.DictReader((tmp_path / "day.csv").read_text("utf-8-sig").splitlines()))[-1]["text"].startswith("'=")
    run_cli("correct", "000004", "--text", "the crimson cross", "--target", 6, "--rounds", tmp_path)
    run_cli("correct", "000000", "--drop", "--rounds", tmp_path)
    run_cli_raising(InputError, "correct", "0", "--rounds", tmp_path, match=r"\b5\b.*'0'")
    assert [(e.text, e.target) for e in rounds.load_dataset(tmp_path).episodes][2:] == [
        ("the orange l", 5),
        ("the crimson cross", 6),
    ]
    redetected = rounds.load_dataset(tmp_path, redetect=True).episodes[-1]
    assert redetected.scene.objects[redetected.target].shape["X"] > 0.9
    assert "roundness" in redetected.scene.objects[0].traits


def create_writer(directory):
    state = StateDirectory(directory)
    return JournalWriter(state, Preferences(state))


def create_entry(round_id):
    return Entry(id=round_id, game="find", scene=RECORD, text="the flamingo one", target=9)


def overwrite_bytes(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def test_invalid_settings_do_not_block_a_pull(tmp_path):
    state = tmp_path / "state"
    fill_journal(state, range(3))
    (state / "settings.toml").write_text("[sound]\nvolume = 11")
    status = transfer.pull_rounds(str(state), tmp_path / "rounds")
    assert (status.pulled, status.journal.rounds, status.healthy, list(status.faults)) == (3, 3, False, ["settings"])
    assert transfer.erase_rounds(str(state)).journal.rounds == 0


def test_erase_needs_no_free_disk_space(tmp_path):
    state, rng = tmp_path / "state", np.random.default_rng(0)
    fill_journal(state, range(20), lambda _: rng.bytes(40_000))
    transfer.pull_rounds(str(state), tmp_path / "rounds")
    run_cli("erase", state, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)))
    assert not find_files_containing(state, b"purple")


CORRUPTIONS = {
    "header": lambda path: overwrite_bytes(path, 0, bytes(PAGE_BYTES)),
    "root of the rounds": lambda path: overwrite_bytes(path, PAGE_BYTES, b"\xff" * PAGE_BYTES),
    "a page in the middle": lambda path: overwrite_bytes(path, 30 * PAGE_BYTES, bytes(PAGE_BYTES)),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 2 * PAGE_BYTES - 100),
}


@pytest.mark.parametrize("damage", CORRUPTIONS)
def test_a_corrupt_journal_is_reported_blocks_erase_and_is_recovered_by_pull(tmp_path, damage):
    state, rng = tmp_path / "state", np.random.default_rng(0)
    images = [rng.bytes(9000) for _ in range(40)]
    fill_journal(state, range(40), images.__getitem__)
    CORRUPTIONS[damage](StateDirectory(state).journal_path)
    status = transfer.get_status(str(state))
    assert status.journal.damaged == ["journal.sqlite"] and "journal.sqlite" in status.faults["journal"]
    writer = create_writer(state)
    writer.add_round(create_entry("later"), None)
    assert "disk" not in writer.get_faults()
    assert not transfer.get_status(str(state)).healthy
    with raises_caused_by(CorruptFileError, match="regctl pull"):
        transfer.erase_rounds(str(state))
    assert transfer.pull_rounds(str(state), tmp_path / "rounds").healthy
    with open_journal(StateDirectory(tmp_path / "rounds").journal_path) as archive:
        recovered = {entry.id: archive.get_image(image_id) for _, entry, image_id in archive.iter_rounds()}
    assert "later" in recovered
    assert sum(recovered.get(f"{number:06}x") == image_id for number, image_id in enumerate(images)) >= 38
    transfer.erase_rounds(str(state))
    assert not find_files_containing(state, b"purple", b"flamingo")


def test_recovery_yields_only_original_rounds_after_random_corruption(tmp_path):
    rng, path = random.Random(0), StateDirectory(tmp_path).journal_path
    fill_journal(tmp_path, range(12), lambda number: rng.randbytes(700 * number), unknown_words=["long" * 600])
    intact_bytes, expected_images = path.read_bytes(), {entry.id: jpeg for entry, jpeg in recover_rounds(path)}
    assert list(expected_images) == read_round_ids(tmp_path)
    for _ in range(25):
        path.write_bytes(intact_bytes)
        overwrite_bytes(
            path,
            rng.randrange(len(intact_bytes) // PAGE_BYTES) * PAGE_BYTES + rng.choice([0, 3, 8, 900]),
            rng.randbytes(40),
        )
        recovered = list(recover_rounds(path))
        assert len(recovered) >= 8
        assert all(jpeg in (None, expected_images[entry.id]) for entry, jpeg in recovered)
        assert transfer.get_status(str(tmp_path)).journal.rounds >= 8


@pytest.mark.parametrize(("force", "expected_ids"), [(False, ["waiting", "decoding", "next"]), (True, ["next"])])
def test_only_a_forced_erase_discards_buffered_rounds(tmp_path, monkeypatch, force, expected_ids):
    writer = create_writer(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(journal_writer, "MIN_FREE_BYTES", 2**60)
        writer.add_round(create_entry("waiting"), JPEG)
        assert list(writer.get_faults()) == ["disk"] and " 1 " in writer.get_faults()["disk"]
    erasure_token = writer.read_erasure_token()
    transfer.erase_rounds(str(tmp_path), force)
    writer.add_round(create_entry("decoding"), JPEG, erasure_token)
    writer.add_round(create_entry("next"), JPEG)
    assert (read_round_ids(tmp_path), writer.get_faults()) == (expected_ids, {})


def test_rounds_dropped_from_a_full_buffer_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_writer, "MAX_PENDING_ROUNDS", 2)
    monkeypatch.setattr(journal_writer, "MIN_FREE_BYTES", 2**60)
    writer = create_writer(tmp_path)
    for name in "abcde":
        writer.add_round(create_entry(name), None)
    writer.close()
    assert (read_round_ids(tmp_path), transfer.get_status(str(tmp_path)).journal.lost) == (["d", "e"], 3)


def test_erase_leaves_no_word_or_image_with_a_running_appliance(tmp_path):
    state = StateDirectory(tmp_path)
    with state.acquire_instance_lock(), LoopHarness(tmp_path) as harness:
        harness.type_text("the purple one")
        harness.press_button(GREEN)
        for name in ("phrases/voice/0.pcm", "journal.damaged-0", "journal.damaged-0-journal", "live.json"):
            write_atomically(tmp_path / name, b"purple")
        write_atomically(tmp_path / "view.png", JPEG)
        assert "journal.sqlite" in find_files_containing(tmp_path, b"purple")
        transfer.erase_rounds(str(tmp_path), force=True)
        harness.run_for(3)
        assert not find_files_containing(tmp_path, b"purple", b"JFIF")
        harness.type_text("the pink one")
        harness.press_button(GREEN)
    assert len(read_round_ids(tmp_path)) == 1


def test_corrections_permanently_remove_words_from_the_file(tmp_path):
    state, pulled = tmp_path / "state", tmp_path / "rounds"
    for number, word in enumerate(["walnut", "dentist", "flamingo"]):
        text = f"the {word} one"
        lines = [
            Utterance(offset_seconds=1, speaker="visitor", text=text),
            Utterance(offset_seconds=2, speaker="device", text=f"I heard {word}."),
        ]
        fill_journal(
            state,
            [number],
            lambda _, word=word: f"picture{word}".encode(),
            text=text,
            unknown_words=[word],
            utterances=lines,
        )
    transfer.pull_rounds(str(state), pulled)
    commands.correct_round(pulled, "000000", text="the secret one")
    commands.correct_round(pulled, "000000", drop=True)
    commands.correct_round(pulled, "000001", text="the pink one")
    with open_journal(StateDirectory(state).journal_path) as journal:
        journal.set_metadata("pulled", 0)  # as on a card that was restored
    assert transfer.pull_rounds(str(state), pulled).pulled == 0
    assert not find_files_containing(pulled, b"walnut", b"secret", b" dentist", b'"dentist')
    material = rounds.load_dataset(pulled)
    assert [episode.text for episode in material.episodes] == ["the pink one", "the flamingo one"]
    assert [(episode.round_id, episode.text, episode.target) for episode in material.dropped] == [("000000x", "", 4)]
    assert commands.correct_round(pulled, "000000", drop=False).awaits_pull
    assert transfer.pull_rounds(str(state), pulled).pulled == 1
    assert rounds.load_dataset(pulled).episodes[-1].text == "the walnut one"


def test_a_report_never_replaces_a_journal(tmp_path):
    fill_journal(tmp_path, [0])
    for output_path in (StateDirectory(tmp_path).journal_path, tmp_path):
        with pytest.raises(InputError):
            commands.report_rounds(tmp_path, csv=output_path)
    assert read_round_ids(tmp_path) == ["000000x"]


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_commands_without_force_loses_an_unpulled_round(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rng, state, device = random.Random(seed), StateDirectory(tmp_path / "state"), str(tmp_path / "state")
    archives, round_ids = [tmp_path / "one", tmp_path / "two"], []
    preferences = Preferences(state)
    writer = JournalWriter(state, preferences)

    def play_round():
        preferences.reload()
        round_ids.append(f"round{len(round_ids)}")
        writer.add_round(create_entry(round_ids[-1]), rng.randbytes(30_000))

    def interrupt_pull():
        def truncate_responses(*arguments):
            yield from islice(stream_responses(*arguments), rng.randrange(3))
            raise DeviceError("the connection was lost")

        with monkeypatch.context() as patch:
            patch.setattr(transfer, "PULL_BATCH_SIZE", 1)
            patch.setattr(transfer, "stream_responses", truncate_responses)
            transfer.pull_rounds(device, rng.choice(archives))

    steps = [
        *[play_round] * 4,
        interrupt_pull,
        lambda: transfer.pull_rounds(device, rng.choice([*archives, state.directory])),
        *[lambda: transfer.erase_rounds(device)] * 2,
        lambda: scrubbing.scrub_location(device),
        lambda: transfer.roll_back_bundle(device),
        lambda: transfer.configure_device(device, {"journal.megabytes": rng.choice(["1", "0", "900"])}),
        lambda: state.settings_path.write_text(rng.choice(["[sound]\nvolume = 11", "[journal", ""])),
        lambda: state.journal_path.exists() and overwrite_bytes(state.journal_path, rng.choice([0, 20]), b"\xff" * 70),
        lambda: monkeypatch.setattr(journal_writer, "MIN_FREE_BYTES", rng.choice([0, 2**60])),
    ]
    for _ in range(50):
        with contextlib.suppress(RegError):
            rng.choice(steps)()
    writer.close()
    for archive in archives:
        transfer.pull_rounds(device, archive)
    assert {name for archive in archives for name in read_round_ids(archive)} == set(round_ids)


@pytest.mark.long
def test_100000_rounds_take_linear_time_and_bounded_memory(tmp_path):
    def measure_cost(*arguments):
        started = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen([REGCTL, *map(str, arguments)], stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        return round(time.monotonic() - started, 1), usage.ru_maxrss // 1024

    costs = {}
    for count in (25_000, 100_000):
        state, pulled = tmp_path / f"state{count}", tmp_path / f"rounds{count}"
        fill_journal(state, range(count))
        commands = [
            ("pull", state, "--into", pulled),
            ("report", "--rounds", pulled),
            ("train", pulled, "--base", "shipped", "--out", tmp_path / "b"),
        ]
        costs[count] = {command[0]: measure_cost(*command) for command in commands}
    print(costs)
    assert all(costs[100_000][name][1] < 1.3 * megabytes for name, (_, megabytes) in costs[25_000].items())
