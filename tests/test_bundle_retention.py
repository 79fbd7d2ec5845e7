"""No change of bundle deletes one, overwrites a concurrent change or disturbs a study."""

import contextlib
import random

import pytest
from harness import raises_caused_by, run_cli, run_cli_json, run_cli_raising
from journals import find_files_containing
from release_1 import unpack_release_1

from appliance.core.errors import (
    BundleConflictError,
    BundleError,
    BundleLimitError,
    OverwriteError,
    RegError,
)
from appliance.storage import bundle_store
from appliance.storage.bundle_format import compute_sha256
from appliance.storage.bundle_store import SHIPPED, BundleStore
from appliance.storage.state import StateDirectory
from regctl.fleet import bundle_copies, scrubbing, study, transfer


@pytest.fixture(scope="module")
def contents(create_bundle_variant):
    return [create_bundle_variant(name).read_bytes() for name in "abcde"]


@pytest.fixture
def device(tmp_path, monkeypatch):
    """A local state directory in which deploys skip the bundle trial."""
    monkeypatch.setattr(bundle_store, "try_in_subprocess", lambda path: None)
    (tmp_path / "state").mkdir()
    return str(tmp_path / "state")


def hash_bundle_files(directory):
    return {compute_sha256(path.read_bytes()) for path in directory.rglob("*.bundle")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_changes_deletes_the_last_copy_of_a_bundle(device, contents, tmp_path, monkeypatch, seed):
    rng, state, expected = random.Random(seed), StateDirectory(tmp_path / "state"), set()
    store = BundleStore(state)

    def fail_trial(path):
        raise BundleError("it failed its trial")

    def deploy_with_failed_trial():
        with monkeypatch.context() as patch:
            patch.setattr(bundle_store, "try_in_subprocess", fail_trial)
            transfer.deploy_bundle(device, rng.choice(contents))

    steps = [
        *[lambda: expected.add(transfer.deploy_bundle(device, rng.choice(contents)).active)] * 4,
        deploy_with_failed_trial,
        lambda: transfer.roll_back_bundle(device),
        lambda: (
            store.read_selection().active
            and store.roll_back_after_failure(store.read_selection().active, "rounds failed")
        ),
        lambda: (state.directory / "active.json").write_text("{"),
        lambda: transfer.erase_rounds(device, force=True),
        lambda: bundle_copies.export_bundles(device, tmp_path / "saved", delete_retired=True),
    ]
    for _ in range(40):
        with contextlib.suppress(RegError):
            rng.choice(steps)()
        assert hash_bundle_files(tmp_path) == expected
        assert set(store.list_bundles()) == hash_bundle_files(state.directory)
        assert store.read_selection().active in {None, *store.list_bundles()}
    assert len(expected) >= 4


@pytest.mark.slow
def test_the_only_copy_of_a_bundle_from_the_first_release_is_deployed_again_after_a_rollback(tmp_path):
    state = unpack_release_1(tmp_path) / "state"
    original = transfer.get_status(str(state)).active
    assert run_cli_json("rollback", state)["retired"] == [original]
    copies = run_cli_json("bundles", state, "--copy-to", tmp_path / "saved")["bundles"]
    (retired,) = [copy for copy in copies if copy["role"] == "retired"]
    assert "helicopter" in retired["taught"]
    assert "taught: helicopter" in run_cli("bundles", state).stdout
    status = run_cli_json("deploy", retired["copy"], state)
    assert (status["active"], status["retired"], status["healthy"]) == (original, [], True)
    run_cli_raising(OverwriteError, "bundles", state, "--move-to", state / "retired-bundles")


def test_a_full_store_refuses_a_deploy_until_its_retired_bundles_are_moved(device, contents, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_store, "MAX_STORE_BYTES", sum(map(len, contents[:3])))
    for content in contents[:3]:
        transfer.deploy_bundle(device, content)
    with raises_caused_by(BundleLimitError, match="--move-to"):
        transfer.deploy_bundle(device, contents[3])
    assert transfer.roll_back_bundle(device).active == compute_sha256(contents[1])
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        bundle_copies.export_bundles(device, tmp_path / "file/saved", delete_retired=True)
    assert len(transfer.get_status(device).retired) == 2
    bundle_copies.export_bundles(device, tmp_path / "saved", delete_retired=True)
    assert transfer.deploy_bundle(device, contents[3]).retired == []
    with pytest.raises(BundleError, match=compute_sha256(contents[1])[:12]):
        BundleStore(StateDirectory(tmp_path / "state")).delete_retired(compute_sha256(contents[1]))


@pytest.mark.slow
def test_scrub_includes_retired_bundles_and_keeps_their_lessons(device, tmp_path):
    state = unpack_release_1(tmp_path) / "state"
    assert len([transfer.roll_back_bundle(device) for _ in range(2)][-1].retired) == 2
    assert find_files_containing(state / "retired-bundles", b"dentist", b"the timber is", b"doctor says")
    before = sorted(summary.taught for summary in bundle_copies.list_bundles(device))
    assert scrubbing.scrub_location(device).bundles == 2
    assert not find_files_containing(state, b"dentist", b"the timber is", b"doctor says")
    assert sorted(summary.taught for summary in bundle_copies.list_bundles(device)) == before


def test_a_conditional_deploy_is_refused_if_another_bundle_has_become_active(device, contents):
    first = transfer.deploy_bundle(device, contents[0], expected_active=SHIPPED).active
    for stale_sha in (SHIPPED, compute_sha256(contents[2])):
        with raises_caused_by(BundleConflictError):
            transfer.deploy_bundle(device, contents[1], force=True, expected_active=stale_sha)
    assert transfer.deploy_bundle(device, contents[1], expected_active=first).previous == first


def test_a_running_study_blocks_every_change_of_bundle_but_the_fallback(device, contents, tmp_path):
    for content in contents[:2]:
        transfer.deploy_bundle(device, content)
    study.start_study(device, "fair", "find")
    for change in (
        lambda: transfer.deploy_bundle(device, contents[2], force=True),
        lambda: transfer.roll_back_bundle(device),
    ):
        with raises_caused_by(BundleConflictError, match="'fair'"):
            change()
    store = BundleStore(StateDirectory(tmp_path / "state"))
    store.get_path(compute_sha256(contents[1])).write_bytes(b"damaged")
    assert transfer.deploy_bundle(device, contents[1]).healthy  # a repair changes nothing for the study
    store.roll_back_after_failure(compute_sha256(contents[1]), "rounds failed")
    assert study.stop_study(device) and transfer.deploy_bundle(device, contents[2]).previous == compute_sha256(
        contents[0]
    )
