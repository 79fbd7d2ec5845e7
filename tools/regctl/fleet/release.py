"""Pack the installed regctl as a wheel for a Pi, with no pip, build backend, source tree or network."""

import hashlib
import zipfile
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from wheel.wheelfile import WheelFile

from appliance.core.errors import InputError

# A checkout has these in separate directories. An installation nests the subpackages in their parents.
PACKAGES = ("appliance", "appliance.models", "regctl", "regctl.firmware", "regctl.units")
WHEEL_METADATA = "Wheel-Version: 1.0\nGenerator: regctl\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(output_directory: Path) -> Path:
    """Write a wheel of the files that this process runs from, and return its path."""
    installed = distribution("regctl")
    contents = {}
    for package in PACKAGES:
        root = Path(str(files(package)))
        for path in root.rglob("*"):
            relative = path.relative_to(root)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative.parts):
                contents[f"{package.replace('.', '/')}/{relative}"] = path
    # A checkout's egg-info holds PKG-INFO, and lists the dependencies there too.
    metadata = installed.read_text("METADATA") or installed.read_text("PKG-INFO")
    wheel_path = output_directory / f"regctl-{installed.version}-py3-none-any.whl"
    with WheelFile(wheel_path, "w") as wheel:
        for name, path in sorted(contents.items()):
            wheel.writestr(name, path.read_bytes())
        wheel.writestr(f"{wheel.dist_info_path}/METADATA", metadata)
        wheel.writestr(f"{wheel.dist_info_path}/WHEEL", WHEEL_METADATA)
        wheel.writestr(f"{wheel.dist_info_path}/entry_points.txt", installed.read_text("entry_points.txt"))
    return wheel_path


def compute_release_name(wheel: Path) -> str:
    """Hash the contents of `wheel` and the Pi's pins, so that provisioning the same release twice installs it once."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            record = archive.read(next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD")))
    except (zipfile.BadZipFile, StopIteration):
        raise InputError(f"{wheel}: not a wheel") from None
    return hashlib.sha256(record + (files("regctl.firmware") / "requirements.txt").read_bytes()).hexdigest()[:12]
