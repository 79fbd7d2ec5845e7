"""Stream the device's live view over one connection, for as long as a page polls it."""

import contextlib
import threading
import time
from typing import Any

from appliance.core.errors import RegError
from regctl.fleet.remote import stream_responses

IDLE_TIMEOUT_SECONDS = 10.0  # without a poll, after which the connection closes
RETRY_DELAY_SECONDS = 5.0
CONNECTING = {"trouble": "connecting…"}


class LiveView:
    """The latest live view of `device`, updated by a background thread."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._latest: dict[str, Any] = CONNECTING
        self._last_poll_time = 0.0
        self._thread: threading.Thread | None = None

    def get_latest(self) -> dict[str, Any]:
        """Return the most recent view, starting the thread if it is not running."""
        self._last_poll_time = time.monotonic()
        if self._thread is None or not self._thread.is_alive():
            self._latest = CONNECTING
            self._thread = threading.Thread(target=self._stream_views, name="live view", daemon=True)
            self._thread.start()
        return self._latest

    @property
    def _is_polled(self) -> bool:
        return time.monotonic() - self._last_poll_time < IDLE_TIMEOUT_SECONDS

    def _stream_views(self) -> None:
        while self._is_polled:
            try:
                with contextlib.closing(stream_responses(self._device, "live")) as views:
                    for self._latest in views:
                        if not self._is_polled:
                            return
            except RegError as error:
                self._latest = {"trouble": str(error)}
            time.sleep(RETRY_DELAY_SECONDS)
