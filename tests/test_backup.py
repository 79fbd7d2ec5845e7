"""`backup` and `restore`, on the first release's own files, locally and through sshd."""

import contextlib
import os
import random
import shutil
import sqlite3
import zipfile
from pathlib import Path

import pytest
from harness import raises_caused_by, run_cli, run_cli_expecting_error, run_cli_json
from journals import fill_journal, read_round_ids
from release_1 import unpack_release_1

from appliance.control.study_plan import UsedNames
from appliance.core.errors import (
    ConflictError,
    CorruptFileError,
    DeviceError,
    LimitError,
    RegError,
    UnsupportedFormatError,
)
from appliance.storage import backup_format
from appliance.storage.backup_format import list_state_files
from appliance.storage.state import StateDirectory
from regctl.fleet import transfer
from regctl.fleet.backup import create_backup, restore_backup


@pytest.fixture
def state(tmp_path):
    directory = unpack_release_1(tmp_path / "released") / "state"
    for name in ("empty-table.png", "from a later release.dat", "phrases/voice/said.pcm", "view.png"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(name.encode())
    return directory


@pytest.fixture
def backup(state, tmp_path):
    create_backup(f"{state}/", tmp_path / "table.zip")
    return tmp_path / "table.zip"


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in list_state_files(directory)}


@pytest.mark.slow
def test_a_device_without_regctl_is_backed_up_and_restored_over_ssh(sshd, state, tmp_path):
    shutil.copytree(state, sshd.state, dirs_exist_ok=True)
    session = (sshd.directory / "session").read_text()
    (sshd.directory / "session").write_text(
        "printf Welcome\n" + session.replace("exec sh", "PATH=/usr/bin:/bin exec sh")
    )
    names = run_cli_json("backup", "table", tmp_path / "table.zip", env=sshd.env)["files"]
    assert sorted(names) == list_state_files(state)
    assert {"settings.toml", "calibration.json", "journal.sqlite", "from a later release.dat"} <= set(names)
    assert not {"view.png", "phrases/voice/said.pcm"} & set(names)

    (sshd.directory / "session").write_text(session)
    shutil.rmtree(sshd.state)
    assert "/var/lib/regctl" in run_cli_expecting_error("backup", "table", tmp_path / "other.zip", env=sshd.env)
    run_cli("config", sshd.state, "sound.volume=2")
    status = run_cli_json("restore", tmp_path / "table.zip", "table", env=sshd.env)
    assert (status["journal"]["rounds"], status["journal"]["unpulled"]) == (10, 1)
    assert read_files(sshd.state) == read_files(state)


def test_a_mounted_card_is_backed_up_unmodified_and_can_be_restored(state, tmp_path):
    old_card, new_card = tmp_path / "old", tmp_path / "new"
    shutil.copytree(state, old_card / "var/lib/regctl")
    (new_card / "var/lib/regctl").mkdir(parents=True)
    modified_times = {path: path.stat().st_mtime_ns for path in old_card.rglob("*")}
    create_backup(f"{old_card}/", tmp_path / "card.zip")
    assert {path: path.stat().st_mtime_ns for path in old_card.rglob("*")} == modified_times
    assert (tmp_path / "card.zip").stat().st_mode & 0o077 == 0
    assert restore_backup(tmp_path / "card.zip", f"{new_card}/", force=False).active
    assert read_files(new_card / "var/lib/regctl") == read_files(state)
    assert transfer.get_status(f"{new_card}/").journal.rounds == 10


def test_a_card_that_was_never_provisioned_is_refused(backup, tmp_path):
    (tmp_path / "card/var/lib").mkdir(parents=True)
    with pytest.raises(RegError, match="regctl provision"):
        restore_backup(backup, f"{tmp_path}/card", force=False)
    assert [path.name for path in (tmp_path / "card").rglob("*")] == ["var", "lib"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_a_backup_under_sudo_belongs_to_the_user(state, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    create_backup(f"{state}/", tmp_path / "table.zip")
    assert (tmp_path / "table.zip").stat().st_uid == 1234


def test_the_devices_study_names_survive_every_restore(state, tmp_path):
    for directory, name in ((state, "first"), (tmp_path / "new", "second")):
        StateDirectory(directory).write(UsedNames(names=[name]))
    (tmp_path / "new/settings.toml").touch()
    create_backup(f"{state}/", tmp_path / "table.zip")
    for _ in range(2):
        restore_backup(tmp_path / "table.zip", f"{tmp_path}/new", force=False)
        assert sorted(StateDirectory(tmp_path / "new").read(UsedNames).names) == ["first", "second"]


def test_rounds_played_before_the_restore_stay_and_are_pulled(state, backup, tmp_path):
    transfer.pull_rounds(f"{state}/", tmp_path / "pulled")
    fill_journal(tmp_path / "new", range(3))
    for _ in range(2):
        restore_backup(backup, f"{tmp_path}/new", force=False)
        assert read_round_ids(tmp_path / "new") == [*read_round_ids(state), "000000x", "000001x", "000002x"]
    assert transfer.pull_rounds(f"{tmp_path}/new", tmp_path / "pulled").pulled == 3


def test_a_devices_own_bundle_needs_force_and_is_kept(state, backup, tmp_path):
    device = tmp_path / "new"
    own_files = {"active.json": b"{}", "study.json": b"{}", f"bundles/{'0' * 64}.bundle": b"the only copy"}
    (device / "bundles").mkdir(parents=True)
    for name, content in own_files.items():
        (device / name).write_bytes(content)
    with raises_caused_by(ConflictError, match=r"active\.json, study\.json.*--force"):
        restore_backup(backup, f"{device}/", force=False)
    assert read_files(device) == own_files
    restore_backup(backup, f"{device}/", force=True)
    assert read_files(device) == read_files(state) | {f"bundles/{'0' * 64}.bundle": b"the only copy"}


def test_a_journal_copied_during_a_write_is_rolled_back(tmp_path):
    fill_journal(tmp_path / "state", range(40))
    with contextlib.closing(sqlite3.connect(StateDirectory(tmp_path / "state").journal_path)) as database:
        database.execute("PRAGMA cache_size = 1")  # spills the uncommitted pages to the file
        database.execute("UPDATE rounds SET record = 'torn' || record")
        assert "journal.sqlite-journal" in create_backup(f"{tmp_path}/state", tmp_path / "table.zip")
    restore_backup(tmp_path / "table.zip", f"{tmp_path}/new", force=False)
    assert len(read_round_ids(tmp_path / "new")) == 40


def test_a_damaged_backup_restores_all_or_nothing(tmp_path):
    fill_journal(tmp_path / "state", range(3))
    (tmp_path / "state/settings.toml").write_text("[sound]\nvolume = 3\n")
    create_backup(f"{tmp_path}/state", path := tmp_path / "table.zip")
    content, rng, refusal_count = path.read_bytes(), random.Random(1), 0
    for trial in range(60):
        # Half of the offsets lie in the zip's directory, at its end.
        offset = rng.randrange(len(content) - 250 if trial % 2 else 0, len(content))
        damaged = content[:offset] + (bytes([content[offset] ^ 1 << trial % 8]) + content[offset + 1 :]) * (trial > 5)
        path.write_bytes(damaged)
        try:
            restore_backup(path, f"{tmp_path}/{trial}", force=False)
        except RegError:
            refusal_count += 1
            assert not (tmp_path / str(trial)).exists() or not read_files(tmp_path / str(trial))
        else:
            assert read_files(tmp_path / str(trial)) == read_files(tmp_path / "state")
    assert 30 < refusal_count < 60  # a changed timestamp, for example, does no harm


@pytest.mark.parametrize(
    ("manifest", "error_type", "value"),
    [
        ('{"format": 2}', UnsupportedFormatError, "2"),
        ('{"format": 1, "files": ["../outside"]}', CorruptFileError, "../outside"),
        ('{"format": 1, "files": ["a", "b", "c"]}', LimitError, "2.*3"),
    ],
)
def test_an_unusable_backup_is_refused(tmp_path, monkeypatch, manifest, error_type, value):
    monkeypatch.setattr(backup_format, "MAX_FILE_COUNT", 2)
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("backup.json", manifest)
    with pytest.raises(error_type, match=rf"table\.zip: .*{value}"):
        restore_backup(tmp_path / "table.zip", f"{tmp_path}/new", force=False)
    assert not (tmp_path / "new").exists()


def test_invalid_arguments_modify_no_file(state, backup, tmp_path):
    content, documents = backup.read_bytes(), tmp_path / "documents"
    documents.mkdir()
    (documents / "thesis.tex").write_text("years of work")
    with pytest.raises(ConflictError, match=backup.name):
        create_backup(f"{state}/", backup)
    with pytest.raises(DeviceError, match=documents.name):
        create_backup(f"{documents}/", tmp_path / "other.zip")
    with pytest.raises(DeviceError, match=documents.name):
        restore_backup(backup, f"{documents}/", force=True)
    with pytest.raises(RegError, match="backup DEVICE FILE"):
        create_backup("new.zip", Path("table"))
    with pytest.raises(RegError, match="restore FILE DEVICE"):
        restore_backup(Path("table"), str(backup), force=False)
    assert (backup.read_bytes(), read_files(documents)) == (content, {"thesis.tex": b"years of work"})
    assert not list(tmp_path.glob("*other.zip*"))
