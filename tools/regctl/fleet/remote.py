"""Send requests to a device: through the system's ssh, with the user's configuration, or to a local directory."""

import contextlib
import io
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

from appliance.control.agent import PROTOCOL, handle_request
from appliance.core.errors import DeviceError, InputError, RegError, SshError
from appliance.storage.state import StateDirectory

SSH_FAILED_EXIT_STATUS, NOT_FOUND_EXIT_STATUS = 255, 127
STATE_PATH = "var/lib/regctl"  # relative to a card's root


def is_local(device: str) -> bool:
    """Return whether `device` is a path rather than an SSH destination."""
    return "/" in device and not device.startswith("ssh://")


def find_state_directory(device: str) -> Path:
    """Return the state directory of the local `device`, which is that directory or a mounted card's root."""
    if not Path(device, STATE_PATH).parent.is_dir():
        return Path(device)
    if not Path(device, STATE_PATH).is_dir():
        raise InputError(f"this card has no {STATE_PATH}; boot it and run `regctl provision` first")
    return Path(device, STATE_PATH)


def build_ssh_command(device: str, command: str, *options: str) -> list[str]:
    """Return the argument list that runs the shell `command` on `device`, with the additional ssh `options`."""
    if not device or device.startswith("-"):
        raise InputError(f"{device!r} is not an SSH destination; write a local directory with a slash, as ./state")
    # Without keep-alives, ssh blocks for hours after the network is disconnected.
    timeout_options = ["-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=10", "-o", "ServerAliveCountMax=3"]
    return [*shlex.split(os.environ.get("REGCTL_SSH", "ssh")), *timeout_options, *options, "--", device, command]


def stream_responses(
    device: str, verb: str, *arguments: str, content: bytes | IO[bytes] = b""
) -> Generator[dict[str, Any]]:
    """Send the agent on `device` the request `verb` with `arguments` and the body `content`; yield its responses."""
    source = io.BytesIO(content) if isinstance(content, bytes) else content
    with prefix_errors(device):
        if is_local(device):
            yield from handle_request(StateDirectory(find_state_directory(device)), verb, list(arguments), source)
        else:
            yield from _stream_over_ssh(device, shlex.join(["regctl", "agent", PROTOCOL, verb, *arguments]), source)


@contextlib.contextmanager
def prefix_errors(device: str) -> Iterator[None]:
    """Convert a RegError or OSError in the block to a DeviceError that begins with `device`, and is caused by it."""
    try:
        yield
    except (RegError, OSError) as error:
        raise DeviceError(f"{device}: {error}") from error


def call_agent(device: str, verb: str, *arguments: str, content: bytes | IO[bytes] = b"") -> dict[str, Any]:
    """Send a request as `stream_responses` does, and return the last response."""
    responses = list(stream_responses(device, verb, *arguments, content=content))
    if not responses:
        raise DeviceError(f"{device}: its agent sent no response")
    return responses[-1]


def run_script(device: str, script: str, source: IO[bytes] | None = None, output: IO[bytes] | None = None) -> None:
    """Run shell code over ssh, with the files `source` and `output` as its streams. It needs no regctl there."""
    result = subprocess.run(
        build_ssh_command(device, script, "-T"),
        stdin=source or subprocess.DEVNULL,
        stdout=output or subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=False,
    )
    if result.returncode:
        raise _create_error(result.returncode, result.stderr).with_prefix(device)


def _create_error(exit_status: int, stderr: bytes) -> DeviceError:
    cause = (stderr.decode(errors="replace").strip().splitlines() or ["the connection was lost"])[-1]
    if exit_status == SSH_FAILED_EXIT_STATUS:
        return SshError(f"ssh failed: {cause}")
    return DeviceError(cause.removeprefix("regctl: "))


def _stream_over_ssh(device: str, command: str, content: IO[bytes]) -> Iterator[dict[str, Any]]:
    # Temporary files, because a full pipe would deadlock the two processes.
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as stderr_file:
        shutil.copyfileobj(content, source)
        source.seek(0)
        with subprocess.Popen(
            build_ssh_command(device, command, "-T"), stdin=source, stdout=subprocess.PIPE, stderr=stderr_file
        ) as process:
            try:
                # Skip the output of login scripts, and a last line that a disconnection has truncated.
                yield from (
                    json.loads(line)
                    for line in process.stdout or []
                    if line.startswith(b'{"') and line.endswith(b"}\n")
                )
                process.wait()
            finally:
                process.kill()
        stderr_file.seek(0)
        error = _create_error(process.returncode, stderr_file.read())
    if process.returncode == NOT_FOUND_EXIT_STATUS:
        raise DeviceError("regctl is not installed there; run regctl provision")
    if process.returncode:
        raise error
