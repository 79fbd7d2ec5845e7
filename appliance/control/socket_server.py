"""Serve the control socket in the state directory, with one thread for each client.

Only the directory's owner and group can open a Unix socket there, and no browser can, so a visitor at the display
cannot reach it. socket_client.py describes the protocol.
"""

import contextlib
import json
import logging
import queue
import socket
import socketserver
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

from appliance.app.loop import Loop
from appliance.control.socket_client import NOT_RESPONDING_MESSAGE, shorten_address
from appliance.control.socket_handlers import RequestHandlers, Response
from appliance.core.errors import DeviceError, RegError
from appliance.core.logs import log_exception
from appliance.storage.state import StateDirectory

log = logging.getLogger(__name__)
REQUEST_TIMEOUT_SECONDS = 20.0
MAX_REQUEST_BYTES = 100
SOCKET_MODE = 0o660


class _ThreadingServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN  # with a full backlog, a client's `connect` fails at once with EAGAIN


class ControlServer:
    """Answer requests about `loop` on the socket of `state`. The loop's thread never waits for a client."""

    def __init__(self, loop: Loop, state: StateDirectory) -> None:
        self._path, self._is_closed = state.socket_path, False
        self._handlers = RequestHandlers(loop, self._call_on_loop)
        self._pending_calls: queue.SimpleQueue[tuple[Callable[[float], Any], Future[Any]]] = queue.SimpleQueue()
        self._server: _ThreadingServer | None = None
        try:
            self._start_listening()
        except OSError as error:  # the games do not depend on the socket
            log.error("status, doctor, watch and the console cannot reach the appliance: %s: %s", self._path, error)

    def run_pending_calls(self, now: float) -> None:
        """Run the functions that the client threads have queued. Call this on the loop's thread, after each tick."""
        while not self._pending_calls.empty():
            function, future = self._pending_calls.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(now))
                except Exception as error:  # raised again on the client's thread
                    future.set_exception(error)

    def close(self) -> None:
        """Stop accepting connections, end the open streams and delete the socket."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._path.unlink(missing_ok=True)
        self._is_closed = True

    def _start_listening(self) -> None:
        self._path.unlink(missing_ok=True)  # left by a crash or a power cut
        with shorten_address(self._path) as address:
            self._server = _ThreadingServer(address, self._serve_client)  # type: ignore[arg-type]
        threading.Thread(target=self._server.serve_forever, name="control socket", daemon=True).start()
        self._path.chmod(SOCKET_MODE)

    def _call_on_loop[Result](self, function: Callable[[float], Result]) -> Result:
        future: Future[Result] = Future()
        self._pending_calls.put((function, future))
        try:
            return future.result(REQUEST_TIMEOUT_SECONDS)
        except TimeoutError:
            future.cancel()
            raise DeviceError(NOT_RESPONDING_MESSAGE) from None

    def _serve_client(self, connection: socket.socket, *_: object) -> None:
        connection.settimeout(REQUEST_TIMEOUT_SECONDS)
        with contextlib.suppress(OSError), connection.makefile("rb") as stream:  # the client may leave at any time
            request = stream.readline(MAX_REQUEST_BYTES).decode(errors="replace").strip()
            with contextlib.closing(self._generate_responses(request)) as responses:
                for response in responses:
                    connection.sendall(b"\n" if response is None else f"{json.dumps(response)}\n".encode())
                    if response is None and self._is_closed:
                        return

    def _generate_responses(self, request: str) -> Generator[Response]:
        try:
            yield from self._handlers.handle_request(request)
        except RegError as error:
            yield {"refused": str(error)}
        except Exception as error:
            log_exception(log, "a request on the control socket failed", error)
            yield {"refused": f"{request!r} failed with {type(error).__name__}; see: journalctl -u regctl"}
