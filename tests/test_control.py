"""The control socket, the agent's protocol check, and what the command line imports."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import pytest
from harness import GREEN, LoopHarness, run_cli, run_cli_json, wait_until
from journals import fill_journal, read_round_ids
from release_1 import unpack_release_1
from releases import create_release_script
from typer.testing import CliRunner

from appliance.control.agent import PROTOCOL
from appliance.control.doctor import run_diagnostics
from appliance.control.socket_client import NotListeningError, send_request, stream_from_service
from appliance.control.socket_server import ControlServer
from appliance.core.errors import DeviceError
from appliance.storage.backup_format import list_state_files
from appliance.storage.bundle_store import BundleStore
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import write_image
from regctl.cli import app
from regctl.fleet import transfer
from regctl.fleet.backup import create_backup

# Runs a package's __main__ on the remaining arguments, and then prints the names of the imported modules.
LIST_MODULES_SCRIPT = """
import atexit, runpy, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


class Service:
    """The real loop and control server. The loop ticks only while the test waits for a client."""

    def __init__(self, state, harness, server, pool):
        self.state, self.harness, self._server, self._pool = state, harness, server, pool

    def run_client(self, function, *arguments):
        future = self._pool.submit(function, *arguments)

        def tick_and_poll():
            self.harness.run_for(0.2)
            self._server.run_pending_calls(self.harness.now)
            return future.done()

        wait_until(tick_and_poll)
        return future.result()


@pytest.fixture
def service(tmp_path):
    state = StateDirectory(tmp_path / ("longer than a socket address " * 4))
    with (
        state.acquire_instance_lock(),
        LoopHarness(state.directory) as harness,
        contextlib.closing(ControlServer(harness.loop, state)) as server,
        ThreadPoolExecutor() as pool,
    ):
        yield Service(state, harness, server, pool)


@pytest.mark.slow
def test_status_and_doctor_reach_the_service_and_create_no_file(service):
    service.harness.run_for(1)
    paths = set(service.state.directory.rglob("*"))
    status = service.run_client(transfer.get_status, str(service.state.directory))
    assert (status.running, status.healthy) == (True, True)
    assert status.in_use == service.harness.loop.bundle.file.sha256
    assert service.run_client(run_diagnostics, service.state.directory)["camera"].ok
    assert set(service.state.directory.rglob("*")) == paths
    assert {path.name for path in paths if path.suffix == ".json"} == {"calibration.json"}


@pytest.mark.slow
def test_status_prints_the_latency_of_each_stage(service):
    output = service.run_client(CliRunner().invoke, app, ["status", str(service.state.directory)]).stdout
    assert {"loop", "detection", "grounding"} <= set(re.findall(r"(\w+) latency +median [\d.]+ ms", output))


@pytest.mark.slow
def test_watch_receives_the_backlog_and_new_lines_in_order(service):
    service.harness.type_text("the purple one")
    with contextlib.closing(stream_from_service(service.state, "watch")) as stream:
        lines = [service.run_client(next, stream)]
        service.harness.press_button(GREEN)
        lines += [next(stream) for _ in service.harness.lines[1:]]
    assert [(line["who"], line["text"]) for line in lines] == service.harness.lines
    assert ("round", "find won") in service.harness.lines


@pytest.mark.slow
def test_bad_requests_and_idle_clients_do_not_affect_other_clients(service, monkeypatch):
    monkeypatch.chdir(service.state.directory)
    with socket.socket(socket.AF_UNIX) as idle_client:
        idle_client.connect(service.state.socket_path.name)
        for request in ("", "shut-down", "\N{SNOWMAN}" * 50):
            with pytest.raises(DeviceError):
                send_request(service.state, request)
        assert service.run_client(send_request, service.state, "status")["bundle"]


@pytest.mark.slow
def test_a_burst_of_clients_is_queued_while_the_server_thread_is_delayed(service, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("socketserver.BaseServer.verify_request", lambda *_: released.wait())
    monkeypatch.chdir(service.state.directory)
    with contextlib.ExitStack() as stack:
        stack.callback(released.set)
        clients = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(24)]
        for client in clients:
            client.settimeout(30)
        assert {client.connect_ex(service.state.socket_path.name) for client in clients} == {0}


def test_a_service_without_a_socket_is_reported_as_starting(tmp_path):
    state = StateDirectory(tmp_path)
    with state.acquire_instance_lock():
        status = transfer.get_status(str(tmp_path))
    assert (status.running, status.healthy, list(status.faults)) == (True, False, ["starting"])
    with pytest.raises(NotListeningError):
        send_request(state, "status", wait_for_start=True)
    assert transfer.get_status(str(tmp_path)).healthy


@pytest.mark.slow
@pytest.mark.parametrize("package", ["regctl", "appliance"])
def test_status_checks_the_bundle_without_opencv_or_onnxruntime(tmp_path, package):
    state = StateDirectory(unpack_release_1(tmp_path) / "state")
    arguments = {"regctl": ["status", "--json"], "appliance": ["agent", PROTOCOL, "status", "--state"]}[package]
    command, store = [sys.executable, "-c", LIST_MODULES_SCRIPT, package, *arguments], BundleStore(state)
    bundle_path = store.get_path(store.read_selection().active)
    for expected_faults in ([], ["bundle"]):
        result = subprocess.run([*command, state.directory], capture_output=True, text=True, check=True)
        modules = set(result.stderr.split())
        assert list(json.loads(result.stdout)["faults"]) == expected_faults
        assert "appliance.control.status" in modules
        assert not modules & {"cv2", "onnxruntime"}
        assert ("regctl" in modules) == (package == "regctl")
        bundle_path.write_bytes(bundle_path.read_bytes()[:-1])


@pytest.fixture(scope="module", params=["549b3ec", "ecd9bad"])
def older_regctl(request, tmp_path_factory, find_program):
    return create_release_script(find_program("git"), request.param, tmp_path_factory.mktemp("release"))


def read_state_files(directory):
    return {name: (directory / name).read_bytes() for name in list_state_files(directory)}


@pytest.mark.slow
def test_an_older_device_refuses_a_request_and_can_be_backed_up(sshd, older_regctl, tmp_path, monkeypatch):
    monkeypatch.setenv("REGCTL_SSH", sshd.env["REGCTL_SSH"])
    (sshd.directory / "bin/regctl").symlink_to(older_regctl)
    unpack_release_1(sshd.directory)
    files = read_state_files(sshd.state)
    with pytest.raises(DeviceError, match="regctl provision"):
        transfer.erase_rounds("table", force=True)
    assert sorted(create_backup("table", tmp_path / "table.zip")) == list(files)
    assert read_state_files(sshd.state) == files


@pytest.mark.slow
def test_a_request_from_an_older_workstation_is_refused(sshd, older_regctl, monkeypatch):
    monkeypatch.setenv("REGCTL_SSH", sshd.env["REGCTL_SSH"])
    fill_journal(sshd.state, range(3))
    result = subprocess.run([older_regctl, "erase", "--force", "table"], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "regctl provision" in result.stderr
    assert len(read_round_ids(sshd.state)) == 3


def test_the_version_option_prints_the_installed_version():
    assert run_cli("--version").stdout == f"regctl {version('regctl')}\n"


@pytest.mark.slow
def test_see_reports_an_image_without_objects(tmp_path):
    write_image(path := tmp_path / "bare.png", np.full((120, 160, 3), 200, np.uint8))
    assert "no objects" in run_cli("see", path).stdout
    assert run_cli_json("see", path)["objects"] == []
