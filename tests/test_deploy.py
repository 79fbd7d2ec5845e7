import io
import json
import os
import random
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from harness import (
    REGCTL,
    raises_caused_by,
    run_cli,
    run_cli_expecting_error,
    run_cli_json,
    run_cli_json_lines,
    run_cli_raising,
)
from release_1 import unpack_release_1

from appliance.core.errors import (
    BundleConflictError,
    BundleLimitError,
    BundleTrialError,
    CorruptBundleError,
    IncompatibleBundleError,
    InputError,
    SshError,
)
from appliance.core.files import write_atomically
from appliance.storage import bundle_store
from appliance.storage.bundle_format import MAX_BYTES, compute_sha256
from appliance.storage.bundle_store import BundleSelection, BundleStore, LoadAttempts
from appliance.storage.state import StateDirectory
from regctl.fleet import transfer
from regctl.fleet.backup import create_backup, restore_backup

pytestmark = pytest.mark.real_time


def hash_file(path):
    return compute_sha256(path.read_bytes())


def get_verified_active_sha(directory):
    """Return the checksum of the active bundle in `directory`, after asserting that it loads."""
    status = BundleStore(StateDirectory(directory)).get_status()
    assert not status["fault"]
    return status["active"]


def test_deploy_status_and_rollback_over_ssh_and_to_a_directory(sshd, create_bundle_variant, tmp_path):
    first, second = create_bundle_variant("first"), create_bundle_variant("second")
    devices = ("table", tmp_path / "card")
    with raises_caused_by(BundleConflictError) as raised:
        transfer.roll_back_bundle(str(sshd.state))
    assert str(raised.value.__cause__) in run_cli_expecting_error("rollback", "table", env=sshd.env)
    for bundle in (first, second, second):
        run_cli("deploy", bundle, *devices, env=sshd.env)
    summaries = [
        (status["active"], status["previous"], status["healthy"])
        for status in run_cli_json_lines("status", *devices, env=sshd.env)
    ]
    assert summaries == [(hash_file(second), hash_file(first), True)] * 2
    assert run_cli_json("rollback", "table", env=sshd.env)["active"] == hash_file(first)


def test_rollbacks_go_back_to_the_shipped_bundle_and_never_to_a_rejected_one(
    tmp_path, create_bundle_variant, monkeypatch
):
    monkeypatch.setattr(bundle_store, "try_in_subprocess", lambda path: None)
    first, second, device = create_bundle_variant("first"), create_bundle_variant("second"), str(tmp_path)
    for bundle in (first, second):
        transfer.deploy_bundle(device, bundle.read_bytes())
    assert [transfer.roll_back_bundle(device).active for _ in range(2)] == [hash_file(first), None]
    with raises_caused_by(BundleConflictError):
        transfer.roll_back_bundle(device)


def test_a_bundle_in_an_unsupported_language_is_refused_even_by_force(tmp_path):
    german, state = unpack_release_1(tmp_path) / "bundles/german.bundle", StateDirectory(tmp_path / "state")
    before = get_verified_active_sha(state.directory)
    run_cli_raising(IncompatibleBundleError, "deploy", german, state.directory, "--force", match="'de'")
    assert get_verified_active_sha(state.directory) == before
    # Release 0.1.0 did not check the language.
    BundleStore(state).get_path(hash_file(german)).write_bytes(german.read_bytes())
    state.write(BundleSelection(active=hash_file(german)))
    assert "'de'" in transfer.get_status(str(state.directory)).faults["bundle"]


def test_a_failed_deploy_deletes_no_bundle_while_active_json_is_damaged(tmp_path, monkeypatch, create_bundle_variant):
    state = unpack_release_1(tmp_path) / "state"
    before = set((state / "bundles").iterdir())
    (state / "active.json").write_text("{")
    with raises_caused_by(BundleTrialError):
        transfer.deploy_bundle(str(state), CORRUPTIONS["its trial"](create_bundle_variant("bad")))
    assert before <= set((state / "bundles").iterdir())


def test_ssh_keeps_its_host_key_check_and_one_failure_stops_no_other(
    sshd, create_bundle_variant, tmp_path, monkeypatch
):
    monkeypatch.setenv("REGCTL_SSH", sshd.env["REGCTL_SSH"])
    (sshd.directory / "known_hosts").write_text("")
    run_cli_raising(SshError, "deploy", create_bundle_variant("new"), "table", tmp_path / "card", match="table: ")
    assert (get_verified_active_sha(sshd.state), bool(get_verified_active_sha(tmp_path / "card"))) == (None, True)
    run_cli_raising(InputError, "status", "--", "-oProxyCommand=true", match="-oProxyCommand")


def repack_bundle(path, edit):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(parts["manifest.json"])
    should_update_checksums = edit(parts, manifest)
    if should_update_checksums:
        manifest["checksums"] = {name: compute_sha256(part) for name, part in parts.items() if name != "manifest.json"}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in {**parts, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, part)
    return buffer.getvalue()


def replace_in_part(name, old, new):
    return lambda parts, _: parts.update({name: parts[name].replace(old, new)}) or True


CORRUPTIONS = {
    "cut short": lambda path: path.read_bytes()[:-500],
    "damaged or cut": lambda path: path.read_bytes()[:9000] + b"\xff" * 9 + path.read_bytes()[9009:],
    "checksum": lambda path: repack_bundle(path, lambda parts, _: parts.update({"policy.json": b"{}"})),
    "a path": lambda path: repack_bundle(path, lambda parts, _: parts.update({"../../evil": b""}) or True),
    "unpacks to more": lambda path: repack_bundle(
        path, lambda parts, _: parts.update({"bomb": bytes(MAX_BYTES)}) or True
    ),
    "larger than": lambda path: bytes(MAX_BYTES + 1),
    "format 99": lambda path: repack_bundle(path, lambda _, manifest: manifest.update(format=99)),
    "colour.future": lambda path: repack_bundle(
        path, replace_in_part("vocabulary.json", b'"colour.a"', b'"colour.future"')
    ),
    "onnxruntime cannot": lambda path: repack_bundle(path, replace_in_part("words.onnx", b"MatMul", b"MatMux")),
    "self-test": lambda path: repack_bundle(path, lambda _, manifest: manifest["self_test"].update(belief=[0, 0, 1])),
    "its trial": lambda path: repack_bundle(path, lambda parts, _: parts.update({"policy.json": b"[]"}) or True),
}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, create_bundle_variant):
    directory, good = tmp_path_factory.mktemp("state"), create_bundle_variant("good")
    run_cli("deploy", good, directory)
    return directory, good


@pytest.mark.parametrize(
    ("cause", "error_type", "value"),
    [
        ("cut short", CorruptBundleError, "bad.bundle"),
        ("damaged or cut", CorruptBundleError, "bad.bundle"),
        ("checksum", CorruptBundleError, "policy.json"),
        ("a path", CorruptBundleError, "../../evil"),
        ("unpacks to more", BundleLimitError, "64 MB"),
        ("larger than", BundleLimitError, "64 MB"),
        ("format 99", IncompatibleBundleError, " 99 "),
        ("colour.future", BundleTrialError, "colour.future"),
        ("onnxruntime cannot", BundleTrialError, "onnxruntime"),
        ("self-test", BundleTrialError, "self-test"),
        ("its trial", BundleTrialError, None),
    ],
)
def test_a_bad_bundle_is_refused_with_its_cause_even_by_force(deployed, tmp_path, cause, error_type, value):
    directory, good = deployed
    (tmp_path / "bad.bundle").write_bytes(CORRUPTIONS[cause](good))
    run_cli_raising(error_type, "deploy", tmp_path / "bad.bundle", directory, "--force", match=value)
    assert (get_verified_active_sha(directory), len(list((directory / "bundles").iterdir()))) == (hash_file(good), 1)


def test_restore_reports_a_bundle_that_has_valid_checksums_and_fails_its_self_test(tmp_path, create_bundle_variant):
    content, state = CORRUPTIONS["self-test"](create_bundle_variant("bad")), StateDirectory(tmp_path / "old")
    write_atomically(BundleStore(state).get_path(compute_sha256(content)), content)
    state.write(BundleSelection(active=compute_sha256(content)))
    create_backup(str(state.directory), tmp_path / "table.zip")
    assert list(restore_backup(tmp_path / "table.zip", str(tmp_path / "new"), force=False).faults) == ["bundle"]


def test_a_corrupt_or_crashing_bundle_falls_back_to_the_previous_one(tmp_path, create_bundle_variant):
    old, new, state = create_bundle_variant("old"), create_bundle_variant("new"), StateDirectory(tmp_path)
    for bundle in (old, new):
        run_cli("deploy", bundle, tmp_path)
    BundleStore(state).get_path(hash_file(new)).write_bytes(b"corrupt")
    assert not run_cli_json("status", tmp_path)["healthy"]
    assert BundleStore(state).load_active().sha256 == hash_file(old) == get_verified_active_sha(tmp_path)
    run_cli("deploy", new, tmp_path)
    state.write(LoadAttempts(bundle=hash_file(new), attempts=2))
    assert BundleStore(state).load_active().sha256 == hash_file(old)


def test_concurrent_deploys_both_succeed(tmp_path, create_bundle_variant):
    bundles = [create_bundle_variant(name) for name in ("one", "two")]
    deploys = [subprocess.Popen([REGCTL, "deploy", bundle, tmp_path]) for bundle in bundles]
    assert [deploy.wait() for deploy in deploys] == [0, 0]
    status = run_cli_json("status", tmp_path)
    assert {status["active"], status["previous"]} == set(map(hash_file, bundles))


# Exits at the nth file system call. With "cut", data that was not synced is lost too.
CRASHING_DEPLOY_SCRIPT = """
import os, sys
from pathlib import Path
from appliance.storage import bundle_store
from appliance.storage.state import StateDirectory

directory, bundle = Path(sys.argv[1]), Path(sys.argv[2])
remaining_calls, is_power_cut = int(sys.argv[3]), sys.argv[4] == "cut"
bundle_store.try_in_subprocess = lambda path: None
list_inodes = lambda: {path: path.stat().st_ino for path in directory.rglob("*") if path.is_file()}
durable_names, synced = list_inodes(), {path.stat().st_ino: path.read_bytes() for path in list_inodes()}

def crash():
    if is_power_cut:
        # The worst case: active.json reaches the disk, and no other unsynced data does.
        names = durable_names | {path: inode for path, inode in list_inodes().items() if path.name == "active.json"}
        for path in list_inodes():
            os.remove(path)
        for path, inode in names.items():
            path.write_bytes(synced.get(inode, b""))
    os._exit(9)

def wrap_system_call(name):
    original = getattr(os, name)
    def call(*arguments, **options):
        global remaining_calls, durable_names
        if (remaining_calls := remaining_calls - 1) < 0:
            crash()
        original(*arguments, **options)
        if name == "fsync" and (path := Path(os.readlink(f"/proc/self/fd/{arguments[0]}"))).is_dir():
            durable_names = {p: i for p, i in durable_names.items() if p.parent != path}
            durable_names |= {p: i for p, i in list_inodes().items() if p.parent == path}
        elif name == "fsync":
            synced[path.stat().st_ino] = path.read_bytes()
    setattr(os, name, call)

for name in ("fsync", "replace", "unlink"):
    wrap_system_call(name)
bundle_store.BundleStore(StateDirectory(directory)).install(bundle.read_bytes(), force=False)
"""


@pytest.mark.parametrize("crash_kind", ["kill", "cut"])
def test_a_deploy_that_crashes_at_any_step_leaves_a_valid_bundle(
    tmp_path, create_bundle_variant, monkeypatch, crash_kind
):
    monkeypatch.setattr(bundle_store, "try_in_subprocess", lambda path: None)
    old, new, active_shas = create_bundle_variant("old"), create_bundle_variant("new"), set()
    for step in range(99):
        directory = tmp_path / str(step)
        BundleStore(StateDirectory(directory)).install(old.read_bytes(), force=False)
        command = [sys.executable, "-c", CRASHING_DEPLOY_SCRIPT, directory, new, str(step), crash_kind]
        if subprocess.run(command).returncode != 9:
            break
        active_shas.add(get_verified_active_sha(directory))
        BundleStore(StateDirectory(directory)).install(new.read_bytes(), force=False)
        assert get_verified_active_sha(directory) == hash_file(new)
    assert (step >= 6, active_shas) == (True, {hash_file(old), hash_file(new)})


def test_deploys_killed_or_disconnected_at_random_times(sshd, create_bundle_variant, is_long_run):
    rng, bundles = random.Random(1), [create_bundle_variant(name) for name in "abc"]
    start_time = time.monotonic()
    run_cli("deploy", bundles[0], "table", env=sshd.env)
    deploy_seconds = time.monotonic() - start_time
    for index in range(200 if is_long_run else 6):
        before, bundle = get_verified_active_sha(sshd.state), bundles[(index + 1) % 3]
        command = [REGCTL, "deploy", bundle, "table" if index % 2 else sshd.state]
        with subprocess.Popen(
            command, env=os.environ | sshd.env, start_new_session=True, stdout=subprocess.DEVNULL
        ) as deploy:
            time.sleep(rng.uniform(0, deploy_seconds if index % 2 else deploy_seconds * 0.6))
            os.killpg(deploy.pid, signal.SIGKILL)
        with StateDirectory(sshd.state).acquire_lock("bundles"):
            assert get_verified_active_sha(sshd.state) in {before, *map(hash_file, bundles)}
    assert run_cli_json("deploy", "shipped", "table", env=sshd.env)["healthy"]
    assert len(list(Path(sshd.state, "bundles").iterdir())) == 2
