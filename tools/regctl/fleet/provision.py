"""`provision`: send a release and its installer to a Pi, and run the installer there as root."""

import shlex
import subprocess
import sys
import tarfile
import tempfile
from importlib.resources import files
from pathlib import Path

from appliance.core.errors import DeviceError, InputError
from appliance.language.resources import DEVICE_LANGUAGE
from appliance.speech.models import get_model_files
from appliance.storage.vision_models import VISION_MODELS
from regctl.fleet.models import verify_models
from regctl.fleet.release import build_wheel, compute_release_name
from regctl.fleet.remote import build_ssh_command, is_local, run_script
from regctl.progress import print_notice

INSTALLER = Path(str(files("regctl.firmware") / "install.sh"))
# Trixie's /tmp is a tmpfs. A Pi has no real-time clock, so without -m tar warns of timestamps in the future.
UNPACK_SCRIPT = 'd=$(mktemp -d -p /var/tmp) && { tar -xmf - -C "$d" || { rm -rf "$d"; false; }; } && echo "$d"'
NOT_READY_EXIT_STATUS = 3  # install.sh's exit status when the release runs, but the doctor finds a fault


def run_installer_dry_run(display: bool) -> str:
    """Return the commands that the installer would run on a new Pi. No system is inspected or changed."""
    command = ["bash", str(INSTALLER), "--dry-run", "--owner", "OWNER", *(["--display"] if display else [])]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def provision_device(device: str, wheel: Path | None, display: bool) -> None:
    """Install `wheel`, or else this regctl, on the SSH destination `device`. `display` adds the kiosk browser."""
    if is_local(device):
        raise InputError(f"{device}: provisioning needs a running Pi, as an SSH destination such as pi@table.local")
    with tempfile.TemporaryDirectory() as work_directory:
        wheel = wheel or build_wheel(Path(work_directory))
        Path(work_directory, "release").write_text(compute_release_name(wheel))
        with INSTALLER.open("rb") as installer:
            run_script(device, "bash -s -- --check-system", source=installer)
        contents = {"release": Path(work_directory, "release"), wheel.name: wheel} | _list_models()
        for package in ("regctl.firmware", "regctl.units"):
            contents |= {path.name: path for path in Path(str(files(package))).glob("[!_]*")}
        remote_directory = shlex.quote(_send_files(device, contents))
    options = " --display" if display else ""
    # sudo asks for its password on ssh's terminal, so the password never passes through this program.
    install_command = (
        f'$([ "$(id -u)" = 0 ] || echo sudo) bash {remote_directory}/install.sh --owner "$(id -un)"{options}'
    )
    command = f"{install_command}; status=$?; rm -rf {remote_directory}; exit $status"
    exit_status = subprocess.run(
        build_ssh_command(device, command, "-t" if sys.stdin.isatty() else "-T"), check=False
    ).returncode
    if exit_status == NOT_READY_EXIT_STATUS:
        raise DeviceError(
            f"{device}: the release is installed, but the table is not ready; "
            f"fix what is marked FAIL above, and check with: ssh {device} regctl doctor"
        )
    if exit_status:
        raise DeviceError(f"{device}: provisioning failed, as printed above; any previous release is still running")


def _list_models() -> dict[str, Path]:
    """Return the verified models of this computer, by their paths in the archive that is sent."""
    paths, errors = verify_models()
    contents = {f"models/{model.directory_name}": paths[role] for role, model in VISION_MODELS.items() if role in paths}
    for role, error in errors.items():
        print_notice(f"Not sent: {error}")
        if role in VISION_MODELS:
            print_notice(f"Unless the Pi has the {role} already, {VISION_MODELS[role].limitation}.")
        else:
            print_notice(f"Unless the Pi has the {role} already, it will try the download itself.")
    if "recogniser" in paths:
        contents[f"models/{get_model_files(DEVICE_LANGUAGE).vosk_name}"] = paths["recogniser"]
    if "voice" in paths:
        for suffix in ("", ".json"):
            contents[f"models/{get_model_files(DEVICE_LANGUAGE).piper_path}{suffix}"] = Path(
                f"{paths['voice']}{suffix}"
            )
    return contents


def _send_files(device: str, contents: dict[str, Path]) -> str:
    """Copy `contents`, by relative path, into a new temporary directory on `device`, and return its path."""
    with tempfile.TemporaryFile() as tar_file, tempfile.TemporaryFile() as output:
        with tarfile.open(fileobj=tar_file, mode="w", dereference=True) as archive:
            for name, path in contents.items():
                archive.add(path, name)
        print_notice(f"Sending the release and its models ({tar_file.tell() / 1e6:.0f} MB)")
        tar_file.seek(0)
        run_script(device, UNPACK_SCRIPT, source=tar_file, output=output)
        output.seek(0)
        return output.read().split()[-1].decode()
