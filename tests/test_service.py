"""`regctl run` as systemd runs it, the commands that run concurrently with it, and its configuration files."""

import contextlib
import functools
import os
import re
import signal
import socket
import subprocess
import sys
import types
from pathlib import Path

import pytest
import typer
from harness import REGCTL, ROOT, run_cli_expecting_error, run_cli_json, wait_until, write_json_lines
from typer.testing import CliRunner

from appliance.app.service import install_stop_handlers, run_loop
from appliance.app.workers.pool import WorkerPool
from appliance.control import doctor
from appliance.control.doctor import check_power, check_storage, check_temperature
from appliance.core.errors import DeviceError, InputError, InUseError
from appliance.core.stages import StageTimer
from appliance.speech.levels import SILENCE_WARNING
from appliance.storage.settings import Settings
from appliance.storage.settings_file import read_settings
from appliance.storage.state import StateDirectory
from regctl.bench.scale import COMMANDS
from regctl.cli import app

pytestmark = pytest.mark.real_time


@contextlib.contextmanager
def run_service(directory, *arguments, env=None):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"regctl-test-{os.getpid()}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        env = os.environ | (env or {}) | {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "600000"}
        with subprocess.Popen([REGCTL, "run", "--state", directory, *arguments], env=env) as process:
            try:
                assert [systemd.recv(64) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
                yield process
            finally:
                process.terminate()
        assert process.returncode == 0


def test_commands_work_while_the_service_runs(tmp_path, photo_path, create_bundle_variant, recogniser, synthesiser):
    state = tmp_path / "state"
    write_json_lines(
        tmp_path / "recording.jsonl", [{"frame": str(photo_path)}, {"at": 1, "press": "red", "seconds": 2}]
    )
    with run_service(state, "--recording", tmp_path):
        assert str(state) in run_cli_expecting_error("run", "--state", state)
        with pytest.raises(InUseError), StateDirectory(state).acquire_instance_lock():
            pass
        with subprocess.Popen([REGCTL, "watch", state], stdout=subprocess.PIPE, text=True) as watch:
            try:
                assert any("guide left" in line for line in watch.stdout)
            finally:
                watch.terminate()
        new = run_cli_json("deploy", create_bundle_variant("new"), state)["active"]
        wait_until(lambda: run_cli_json("status", state)["in_use"] == new)
        assert run_cli_json("doctor", "--state", state)["camera"]["ok"]
        assert (
            run_cli_json("calibrate", "--state", state, "--area", "0,0,100,66", "--out", tmp_path / "c.png")["objects"]
            == 8
        )
    assert not run_cli_json("status", state)["running"]


def test_the_service_starts_without_hardware_and_reports_each_fault(tmp_path):
    (tmp_path / "settings.toml").write_text(
        f'[camera]\nkind = "usb"\ndevice = "{tmp_path}/none"\n[sound]\nmicrophone = "none"\nspeaker = "none"'
    )
    with run_service(tmp_path):
        wait_until(lambda: {"camera", "microphone", "speaker"} <= set(run_cli_json("status", tmp_path)["faults"]))
    checks = run_cli_json("doctor", "--state", tmp_path, ok=False)
    assert f"{tmp_path}/none" in checks["camera"]["detail"]
    assert (checks["microphone"]["ok"], checks["bundle"]["ok"]) == (False, True)


def test_a_display_port_in_use_is_a_non_fatal_fault(tmp_path, photo_path):
    write_json_lines(tmp_path / "recording.jsonl", [{"frame": str(photo_path)}])
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        (tmp_path / "settings.toml").write_text(f"[display]\nenabled = true\nport = {occupied_socket.getsockname()[1]}")
        with run_service(tmp_path, "--recording", tmp_path):
            wait_until(lambda: "display" in run_cli_json("status", tmp_path)["faults"])


@pytest.mark.parametrize(
    ("substate", "display", "failing"),
    [
        ("running", "enabled = true", []),
        ("running", "enabled = true\nport = 9000", ["monitor"]),
        ("running", "enabled = false", ["monitor"]),
        ("auto-restart", "enabled = true", ["service", "monitor"]),
    ],
)
def test_doctor_queries_systemd_for_the_installed_units(tmp_path, monkeypatch, substate, display, failing):
    systemctl = tmp_path / "systemctl"
    systemctl.write_text(f'#!/bin/sh\ncase "$*" in *UnitFileState*) echo enabled;; *) echo {substate};; esac\n')
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("appliance.control.socket_client.START_TIMEOUT_SECONDS", 0)
    (tmp_path / "settings.toml").write_text(f"[display]\n{display}")
    with StateDirectory(tmp_path).acquire_instance_lock():  # so the doctor opens no hardware
        results = doctor.run_diagnostics(tmp_path)
    assert [component for component in ("service", "monitor") if not results[component].ok] == failing


@pytest.mark.timeout(30)
def test_sigterm_stops_the_service_at_any_line():
    loop = types.SimpleNamespace(
        tick=lambda now: None,
        dialogue=types.SimpleNamespace(is_idle=False),
        workers=WorkerPool(StageTimer(), is_synchronous=False),
    )
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def signal_after(lines, *_):
        if next(lines, None) == 0:
            signal.raise_signal(signal.SIGTERM)
        return functools.partial(signal_after, lines)

    try:
        for line_index in range(60):
            is_stopped = install_stop_handlers()
            sys.settrace(functools.partial(signal_after, reversed(range(line_index + 1))))
            run_loop(loop, is_stopped, [])
            sys.settrace(None)
            assert is_stopped()
    finally:
        sys.settrace(None)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_doctor_reports_undervoltage_and_overheating(tmp_path):
    for name, text in {
        "hwmon/hwmon1/name": "rpi_volt\n",
        "hwmon/hwmon1/in0_lcrit_alarm": "1\n",
        "thermal/thermal_zone0/temp": "83000\n",
    }.items():
        (tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "class" / name).write_text(text)
    for check, remedy in ((check_power, "5 A"), (check_temperature, "83 C")):
        with pytest.raises(DeviceError, match=remedy):
            check(tmp_path)


def test_the_units_pass_systemd_analyze(tmp_path, find_program):
    for unit in (ROOT / "systemd").glob("*.service"):
        (tmp_path / unit.name).write_text(re.sub(r"(Exec\w+=\+?)\S+", rf"\1{REGCTL}", unit.read_text()))
    result = subprocess.run(
        [find_program("systemd-analyze"), "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_settings_are_parsed_and_errors_name_the_key(tmp_path):
    assert read_settings(ROOT / "firmware_config/settings.toml") == Settings()
    path = tmp_path / "settings.toml"
    path.write_bytes(b'\xef\xbb\xbf[Game]\r\n\r\nStrategy = "Episodic"\r\n')
    assert read_settings(path).game.strategy == "episodic"
    for text, key in (
        ("[sound]\nvolum = 3", "sound.volum"),
        ("[pins]\nred = 22", "pins"),
        ("[camera\n", "line 1"),
        ("format = 2", "format"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=key):
            read_settings(path)


def list_commands(group, path=()):
    for name, command in group.commands.items():
        if not command.hidden:
            yield (*path, name)
            yield from list_commands(command, (*path, name)) if hasattr(command, "commands") else ()


def test_every_command_has_an_example_in_its_help():
    commands = list(list_commands(typer.main.get_command(app)))
    assert {("demo",), ("status",), ("study", "start")} <= set(commands)
    for command in commands:
        result = CliRunner().invoke(app, [*command, "--help"], prog_name="regctl")
        assert re.search(rf"^ +regctl {' '.join(command)}\b", result.output, re.MULTILINE), command


def test_the_benchmarks_run_and_report_their_ratios(recogniser, synthesiser):
    report = run_cli_json("bench", *(f"--only={row}" for row in ("word", "episodic", "vision", "reply")), "--clips=1")
    assert set(report["ratios"]) == {"word", "episodic", "reply"}
    rows = report["rows"]
    expected_ratio = rows["episodic, Algorithm 1"]["median_ms"] / rows["episodic"]["median_ms"]
    assert report["ratios"]["episodic"] == round(expected_ratio, 1) > 0
    assert (rows["reply"]["clips"], rows["reply"]["right"]) == (1, 1)


@pytest.mark.long
def test_the_loop_benchmark_plays_both_games(recogniser, synthesiser):
    row = run_cli_json("bench", "--only", "loop", "--clips", 1)["rows"]["loop"]
    assert row["rounds_won"] == 2
    assert 0 < row["median_turn_cpu_ms"] <= row["longest_turn_cpu_ms"]


@pytest.mark.long
def test_every_command_and_the_page_work_at_ten_times_the_size(recogniser, synthesiser):
    rows = run_cli_json("bench", "--only", "scale", "--only", "page")["rows"]
    assert "page, a pick-up" in rows
    peaks = [rows[name]["peak_mb_x10"] for name in COMMANDS]
    assert 0 < min(peaks) <= max(peaks) < 1500


def test_doctor_checks_audio_through_the_running_service(tmp_path, audio_loopback):
    (tmp_path / "settings.toml").write_text('[sound]\nmicrophone = "pulse"\nspeaker = "pulse"')
    with run_service(tmp_path, env={"REGCTL_MODELS": str(tmp_path / "no voice")}):
        checks = run_cli_json("doctor", "--state", tmp_path, ok=False)
        assert ("sound.speaker" in checks["speaker"]["detail"], checks["microphone"]["ok"]) == (True, True)
        subprocess.run(["pactl", "set-source-mute", "room.monitor", "1"], check=True)
        assert SILENCE_WARNING in run_cli_json("doctor", "--state", tmp_path, ok=False)["microphone"]["detail"]


@pytest.mark.parametrize(
    ("mounts", "error"),
    [
        (["/dev/mmcblk0p2 / ext4 rw,noatime,errors=remount-ro"], None),
        (["/dev/mmcblk0p2 / ext4 rw", "overlayroot / overlay rw,lowerdir=/media/root-ro"], "disable_overlayfs"),
        (["overlayroot / overlay rw,lowerdir=/media/root-ro", "/dev/sda1 /var/lib ext4 rw"], None),
        (["/dev/mmcblk0p2 / ext4 ro,noatime"], "^/ .*read-only"),
    ],
)
def test_doctor_reports_storage_that_discards_writes(tmp_path, mounts, error):
    (tmp_path / "mounts").write_text("".join(f"{mount} 0 0\n" for mount in mounts))
    with pytest.raises(DeviceError, match=error) if error else contextlib.nullcontext():
        assert check_storage(Path("/var/lib/regctl"), tmp_path / "mounts") == "writes are kept"
