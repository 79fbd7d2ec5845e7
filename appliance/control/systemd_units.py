"""Query systemd for the state of the appliance's units. A workstation has none of them."""

import shutil
import subprocess

from appliance.core.errors import DeviceError
from appliance.storage.settings import DisplaySettings

SERVICE_UNIT, DISPLAY_UNIT = "regctl", "regctl-display"


def is_enabled(unit: str) -> bool:
    """Return whether systemd is installed and starts `unit` at boot."""
    return bool(shutil.which("systemctl")) and _read_property(unit, "UnitFileState") == "enabled"


def check_running(unit: str) -> str:
    """Raise DeviceError unless `unit` is running."""
    if _read_property(unit, "SubState") != "running":
        raise DeviceError(f"it is not running; see `journalctl -u {unit}`, then run `sudo systemctl restart {unit}`")
    return "running"


def check_monitor(settings: DisplaySettings) -> str:
    """Check the display unit, and that `settings` serve the page on the default port, which the unit hard-codes."""
    expected = DisplaySettings(enabled=True)
    if settings != expected:
        raise DeviceError(
            f"it has no page to show; set display.enabled=true and display.port={expected.port}, "
            f"or do without it: sudo systemctl disable --now {DISPLAY_UNIT}"
        )
    return check_running(DISPLAY_UNIT)


def _read_property(unit: str, name: str) -> str:
    command = ["systemctl", "show", "--value", "--property", name, f"{unit}.service"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
