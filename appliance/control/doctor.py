"""`doctor`: check each component of a device, and report the remedy for each failure."""

import contextlib
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from appliance.app.sound_check import BEEP, LISTEN_SECONDS, SoundReport, create_sound_report
from appliance.control import systemd_units
from appliance.control.socket_client import ServiceStatus, send_request
from appliance.control.status import NON_CRITICAL_FAULTS
from appliance.core.errors import DeviceError, RegError, get_last_stderr_line
from appliance.devices.camera_drivers import open_camera
from appliance.devices.hardware import open_sound_cards, poll_sound_cards
from appliance.devices.pins import Pins
from appliance.speech import models
from appliance.speech.levels import FULL_SCALE, MAX_SILENT_PEAK, MIN_SPEECH_PEAK, SILENCE_WARNING
from appliance.storage.bundle_store import BundleStore
from appliance.storage.settings import Settings
from appliance.storage.settings_file import load_settings_leniently
from appliance.storage.state import StateDirectory
from appliance.storage.vision_models import check_vision_model, list_enabled_roles
from appliance.vision.quality import diagnose_image_quality

MIN_FREE_BYTES = 200 * 2**20
THROTTLE_CELSIUS = 80.0  # a Pi throttles its processor from this temperature
SYSFS = Path("/sys")
MOUNTS_FILE = Path("/proc/mounts")
LOAD_MODELS_SCRIPT = """
import sys, pathlib
from appliance.speech import models, voice
models.open_recogniser(pathlib.Path(sys.argv[1])); voice.Synthesiser(pathlib.Path(sys.argv[2]))
"""


Checks = dict[str, Callable[[], str]]  # each returns a detail for its component, or raises on failure


class CheckResult(NamedTuple):
    """Whether one check passed, with its measurement or its remedy in `detail`."""

    ok: bool
    detail: str


def run_diagnostics(directory: Path) -> dict[str, CheckResult]:
    """Check the device whose state is in `directory`, and return the results by component."""
    state = StateDirectory(directory)
    checks: Checks = {
        "settings": partial(_check_settings, state),
        "calibration": partial(_check_calibration, state),
        "bundle": partial(_check_bundle, state),
        "disk": partial(_check_disk_space, directory),
        "storage": partial(check_storage, directory, MOUNTS_FILE),
        "power": partial(check_power, SYSFS),
        "heat": partial(check_temperature, SYSFS),
    }
    checks |= _build_service_checks(state) if state.is_running() else _build_hardware_checks(state)
    # These run last, so that a browser that cannot start has already failed.
    if systemd_units.is_enabled(systemd_units.SERVICE_UNIT):
        checks["service"] = partial(systemd_units.check_running, systemd_units.SERVICE_UNIT)
    if systemd_units.is_enabled(systemd_units.DISPLAY_UNIT):
        checks["monitor"] = partial(
            systemd_units.check_monitor, load_settings_leniently(state.settings_path).settings.display
        )
    return {name: _run_check(check) for name, check in checks.items()}


def _run_check(check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(True, check())
    except RegError as error:
        return CheckResult(False, str(error))
    except Exception as error:  # a driver's exception is reported as the result
        return CheckResult(False, repr(error))


def _build_service_checks(state: StateDirectory) -> Checks:
    """Build the hardware checks from the reports of the running service, which has the devices open."""
    try:
        sound_report = SoundReport.model_validate(send_request(state, "check-sound", wait_for_start=True))
        service_status = ServiceStatus.model_validate(send_request(state, "status"))
    except DeviceError as error:
        return {"appliance": partial(_raise_if_fault, str(error), "")}
    checks: Checks = {
        component: partial(_raise_if_fault, service_status.faults.get(component), "working, says the running appliance")
        for component in ("camera", "buttons", "models", *service_status.faults)
        if component not in NON_CRITICAL_FAULTS
    }
    audio_checks = _build_audio_checks(sound_report, service_status.faults, service_status.warnings)
    warning_checks = {
        component: partial(str, warning)
        for component, warning in service_status.warnings.items()
        if component not in service_status.faults
    }
    return checks | warning_checks | audio_checks


def _build_hardware_checks(state: StateDirectory) -> Checks:
    settings = load_settings_leniently(state.settings_path).settings  # invalid settings have their own check
    with open_sound_cards(settings.sound) as (microphone, speaker):
        speaker.play(BEEP, time.monotonic())
        poll_sound_cards(microphone, speaker, LISTEN_SECONDS, lambda: bool(microphone.fault and speaker.fault))
        faults = {"microphone": microphone.fault, "speaker": speaker.fault}
        warnings = {"microphone": microphone.warning, "speaker": speaker.warning}
        audio_checks = _build_audio_checks(create_sound_report(microphone, speaker), faults, warnings)
    return {
        "camera": partial(_check_camera, settings),
        "buttons": partial(_check_buttons, settings),
        "models": _check_models,
        **{role: partial(check_vision_model, role) for role in list_enabled_roles()},
        **audio_checks,
    }


def _build_audio_checks(report: SoundReport, faults: dict[str, str], warnings: dict[str, str]) -> Checks:
    def check_card(component: str, card: str, result: str, problem: str = "") -> str:
        if not card:
            return _raise_if_fault(faults.get(component), "no card is open, so it was not tried")
        detail = "; ".join(filter(None, [f"{card}: {result}", warnings.get(component)]))
        return _raise_if_fault(faults.get(component) or problem, detail)

    is_silent = report.peak <= MAX_SILENT_PEAK
    beep = "played a beep (if you heard none, name another card in sound.speaker)"
    return {
        "microphone": partial(
            check_card,
            "microphone",
            report.microphone,
            _describe_input_level(report.peak),
            SILENCE_WARNING if is_silent else "",
        ),
        "speaker": partial(check_card, "speaker", report.speaker, beep),
    }


def _describe_input_level(peak: int) -> str:
    """Describe the int16 amplitude `peak`. A low level is not a failure, since nobody may have spoken."""
    level = f"peak {20 * math.log10(max(peak, 1) / FULL_SCALE):.0f} dB"
    if peak >= MIN_SPEECH_PEAK:
        return f"heard sound that is loud enough ({level})"
    return f"heard only faint sound ({level}); if you spoke, move it nearer or raise sound.microphone_level"


def _raise_if_fault(fault: str | None, detail: str) -> str:
    if fault:
        raise DeviceError(fault)
    return detail


def _check_settings(state: StateDirectory) -> str:
    state.load_settings()
    return "valid"


def _check_calibration(state: StateDirectory) -> str:
    state.load_calibration()
    return _raise_if_fault(
        state.calibration_fault and f"{state.calibration_fault}; `regctl calibrate` fixes it", "valid"
    )


def _check_camera(settings: Settings) -> str:
    with contextlib.closing(open_camera(settings.camera)) as driver:
        driver.measure_lock()
        frame = driver.capture_frame().image
    height, width = frame.shape[:2]
    return _raise_if_fault(
        " ".join(diagnose_image_quality(frame, object_count=1)),
        f"{width}x{height}; `regctl calibrate` saves a picture to look at",
    )


def _check_buttons(settings: Settings) -> str:
    with contextlib.closing(Pins(settings.pins)) as pins:
        pins.read(0)
        return _raise_if_fault(pins.fault, "the pins open and none is stuck; `regctl watch` shows presses")


def _check_models() -> str:
    paths = [str(models.ensure_vosk_model(download=False)), str(models.ensure_piper_voice(download=False))]
    # A subprocess, because an incompatible native library crashes without raising.
    result = subprocess.run(
        [sys.executable, "-c", LOAD_MODELS_SCRIPT, *paths], capture_output=True, text=True, check=False
    )
    if result.returncode:
        cause = get_last_stderr_line(result.stderr, result.returncode)
        raise DeviceError(f"they do not load ({cause}); run regctl provision again")
    return "Vosk and Piper load"


def _check_bundle(state: StateDirectory) -> str:
    status = BundleStore(state).get_status()
    if status["fault"]:
        raise DeviceError(f"{status['fault']}; deploy it again, or roll back")
    return str(status["active"] or "the shipped one")


def _check_disk_space(directory: Path) -> str:
    free_bytes = shutil.disk_usage(
        next(path for path in [directory, *directory.resolve().parents] if path.exists())
    ).free
    if free_bytes < MIN_FREE_BYTES:
        raise DeviceError(f"only {free_bytes // 2**20} MB free: pull and erase the rounds, or run `sudo apt clean`")
    return f"{free_bytes / 2**30:.1f} GB free"


def check_storage(directory: Path, mounts_file: Path) -> str:
    """Fail if the file system that holds `directory` is read-only, or is an overlay whose writes stay in memory."""
    if not mounts_file.exists():
        return "not checked: this system does not list its mounts"
    # Of several mounts on one path, the last is the visible one.
    mounts = {Path(fields[1]): fields for fields in map(str.split, mounts_file.read_text().splitlines())}
    resolved = directory.resolve()
    _, mount_point, file_system, options, *_ = next(
        mounts[path] for path in (resolved, *resolved.parents) if path in mounts
    )
    if file_system == "overlay":
        raise DeviceError(
            f"{mount_point} is a read-only overlay, so rounds, settings and bundles are lost at power-off; "
            "run `regctl backup`, then on the Pi: sudo raspi-config nonint disable_overlayfs && sudo reboot"
        )
    if "ro" in options.split(","):
        raise DeviceError(f"{mount_point} is mounted read-only, so nothing is saved; the card may be failing")
    return "writes are kept"


def check_power(sysfs: Path) -> str:
    """Raise DeviceError if the Pi's undervoltage alarm under `sysfs` is set."""
    alarms = [
        path.parent / "in0_lcrit_alarm"
        for path in sysfs.glob("class/hwmon/*/name")
        if path.read_text().strip() == "rpi_volt"
    ]
    if any(alarm.read_text().strip() == "1" for alarm in alarms):
        raise DeviceError("the voltage is low: use the official supply (5 A for a Pi 5) and a short cable")
    return "the voltage is fine now" if alarms else "not measured: this computer has no Pi voltage sensor"


def check_temperature(sysfs: Path) -> str:
    """Raise DeviceError if the processor temperature under `sysfs` is THROTTLE_CELSIUS or more."""
    sensor = sysfs / "class/thermal/thermal_zone0/temp"
    if not sensor.exists():
        return "not measured: no sensor"
    celsius = int(sensor.read_text()) / 1000
    if celsius >= THROTTLE_CELSIUS:
        raise DeviceError(f"{celsius:.0f} C, so the processor is throttled: fit a heatsink or fan, and open the case")
    return f"{celsius:.0f} C"
