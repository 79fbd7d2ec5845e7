"""Run the loop in real time, and send systemd its readiness and watchdog notifications."""

import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from appliance.app.loop import Loop
from appliance.core.errors import DeviceError, RegError
from appliance.speech import models
from appliance.speech.migrations import remove_legacy_phrases
from appliance.speech.recogniser import Recogniser
from appliance.speech.voice import Synthesiser, Voice

log = logging.getLogger(__name__)
TICK_SECONDS = 0.02
IDLE_TICK_SECONDS = 0.03
MIN_SLEEP_SECONDS = 0.001


def notify_systemd(message: str) -> None:
    """Send the sd_notify `message` to $NOTIFY_SOCKET, if it is set."""
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, contextlib.suppress(OSError):
            connection.setblocking(False)  # a full receive buffer must not block the loop
            connection.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def install_stop_handlers() -> Callable[[], bool]:
    """Handle SIGINT and SIGTERM, and return a predicate that is true once either has been received."""
    # Not a threading.Event: `set` deadlocks if the handler interrupts `wait`, which holds the same lock.
    received: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signal_number, _: received.append(signal_number))
    return lambda: bool(received)


def run_loop(loop: Loop, should_stop: Callable[[], bool], after_tick: Sequence[Callable[[float], None]]) -> None:
    """Tick `loop` until `should_stop()`. Each of `after_tick` is called after a tick with its time in seconds."""
    # Only this thread notifies the watchdog, so that systemd restarts the process if the loop blocks.
    watchdog_interval_seconds = int(os.environ.get("WATCHDOG_USEC", 10_000_000)) / 3e6
    start_time, last_watchdog_time = time.monotonic(), 0.0
    loop.tick(0.0)  # the first tick computes the faults, so `status` is correct from READY=1 on
    notify_systemd("READY=1")
    while not should_stop():
        now = time.monotonic() - start_time
        loop.tick(now)
        for callback in after_tick:
            with loop.failures.contain_errors("page or console", now, fatal=(RegError,)):
                callback(now)
        if now - last_watchdog_time > watchdog_interval_seconds:
            notify_systemd("WATCHDOG=1")
            last_watchdog_time = now
        next_tick_time = now + (IDLE_TICK_SECONDS if loop.dialogue.is_idle else TICK_SECONDS)
        loop.workers.wait_for_event(max(MIN_SLEEP_SECONDS, next_tick_time - (time.monotonic() - start_time)))
    notify_systemd("STOPPING=1")


def load_speech_models(
    cache_directory: Path, download: bool, synchronous: bool = False
) -> tuple[Recogniser | None, Voice | None, list[str]]:
    """Load the recogniser and the voice in parallel. Return each, or None and an error that gives the remedy.

    `cache_directory` holds synthesized phrases. With `synchronous`, the voice uses no worker thread.
    """
    errors = []
    remove_legacy_phrases(cache_directory)
    with ThreadPoolExecutor() as pool:
        recogniser_future = pool.submit(lambda: models.open_recogniser(download=download))
        try:
            voice = Voice(Synthesiser(models.ensure_piper_voice(download)), cache_directory, synchronous)
        except DeviceError as error:
            voice = None
            errors.append(f"No voice: {error}")
        try:
            recogniser = recogniser_future.result()
        except DeviceError as error:
            recogniser = None
            errors.append(f"No speech input: {error}")
    return recogniser, voice, errors
