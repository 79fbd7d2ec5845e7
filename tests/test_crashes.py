"""The warning of `status` after the service has ended with no clean stop."""

import signal
import subprocess
import sys

import pytest

from appliance.control.status import read_device_status
from appliance.storage import crashes
from appliance.storage.state import StateDirectory

KILLED_RUN_SCRIPT = """
import os, pathlib, signal, sys
from appliance.app import service
from appliance.control.runner import run_appliance
service.load_speech_models = lambda *arguments, **options: os.kill(os.getpid(), signal.SIGKILL)
run_appliance(pathlib.Path(sys.argv[1]), None, None, None)
"""


@pytest.mark.slow
def test_a_kill_is_reported_until_the_next_clean_stop(tmp_path):
    state = StateDirectory(tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, tmp_path]).returncode == -signal.SIGKILL
    assert read_device_status(state).warning_codes == ["crash"]
    with state.acquire_instance_lock(), crashes.record_run(state):
        assert (read_device_status(state).warning_codes, crashes.count_crashes(state)) == (["crash"], 1)
    assert not read_device_status(state).warnings
    with state.acquire_instance_lock(), crashes.record_run(state):
        assert not read_device_status(state).warnings


def test_exceptions_are_counted_until_a_reboot(tmp_path, monkeypatch):
    state = StateDirectory(tmp_path)
    monkeypatch.setattr(crashes, "BOOT_ID_PATH", tmp_path / "boot_id")
    crashes.BOOT_ID_PATH.write_text("first")
    for _ in range(2):
        with pytest.raises(KeyError), state.acquire_instance_lock(), crashes.record_run(state):
            raise KeyError
    assert crashes.count_crashes(state) == 2
    crashes.BOOT_ID_PATH.write_text("second")
    assert crashes.count_crashes(state) == 0
