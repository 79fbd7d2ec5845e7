"""The client of the control socket, which is the only channel from a command to the running service.

A client sends one line that names its request. The service sends JSON objects, one a line, and then closes the
connection. An empty line is a keep-alive, and {"refused": MESSAGE} is an error.
"""

import contextlib
import json
import os
import socket
import tempfile
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from appliance.core.errors import DeviceError
from appliance.storage.state import StateDirectory

READ_TIMEOUT_SECONDS = 30.0
START_TIMEOUT_SECONDS = 60.0
RETRY_INTERVAL_SECONDS = 0.2
MAX_ADDRESS_BYTES = 103  # sun_path on macOS, less its terminator; Linux allows 107
NOT_RUNNING_MESSAGE = "no appliance is running there"
NOT_RESPONDING_MESSAGE = "the appliance is running and does not answer; see: journalctl -u regctl"

Message = dict[str, Any]


class NotListeningError(DeviceError):
    """The service has not created its socket yet, or has stopped."""


class ServiceStatus(BaseModel):
    """The response to `status`."""

    bundle: str = ""  # the checksum of the loaded bundle
    faults: dict[str, str] = {}  # by component
    warnings: dict[str, str] = {}  # by component; these do not stop the games
    latency: dict[str, dict[str, int | float]] = {}  # by stage: median_ms, max_ms and count


def send_request(state: StateDirectory, request: str, wait_for_start: bool = False) -> Message:
    """Send `request` as `stream_from_service` does, and return its one response."""
    if not (responses := list(stream_from_service(state, request, wait_for_start))):
        raise DeviceError("the appliance stopped before it answered")
    return responses[0]


def stream_from_service(state: StateDirectory, request: str, wait_for_start: bool = False) -> Generator[Message]:
    """Send `request` to the service that runs in `state`, and yield its responses. Raise DeviceError on failure.

    With `wait_for_start`, a service that is still loading its models has START_TIMEOUT_SECONDS to accept.
    """
    try:
        with _connect(state, wait_for_start) as connection, connection.makefile("rb") as stream:
            connection.sendall(f"{request}\n".encode())
            for response in map(json.loads, filter(bytes.strip, stream)):
                if "refused" in response:
                    raise DeviceError(response["refused"])
                yield response
    except (OSError, ValueError) as error:
        raise DeviceError(f"{NOT_RESPONDING_MESSAGE} ({error})") from None


def _connect(state: StateDirectory, wait_for_start: bool) -> socket.socket:
    deadline = time.monotonic() + (START_TIMEOUT_SECONDS if wait_for_start else 0)
    while state.is_running():
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError), contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(READ_TIMEOUT_SECONDS)
            with shorten_address(state.socket_path) as address:
                connection.connect(address)
            stack.pop_all()
            return connection
        if time.monotonic() >= deadline:
            raise NotListeningError(
                "the appliance is still starting, or is stopping; if that lasts, see: journalctl -u regctl"
            )
        time.sleep(RETRY_INTERVAL_SECONDS)
    raise NotListeningError(NOT_RUNNING_MESSAGE)


@contextlib.contextmanager
def shorten_address(path: Path) -> Iterator[str]:
    """Yield an AF_UNIX address for the socket at `path`, through a temporary symlink if `path` is too long."""
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # $TMPDIR may itself be too long
        Path(directory, "state").symlink_to(path.parent.resolve())
        yield str(Path(directory, "state", path.name))
