"""Build the loop and run it: on real or recorded devices in real time, or on a recording in simulated time."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from appliance.app import service
from appliance.app.loop import Loop
from appliance.app.perception import PerceptionStages
from appliance.app.preferences import Preferences
from appliance.control.socket_server import ControlServer
from appliance.core.errors import DeviceError
from appliance.core.runtime import configure_allocator, get_models_directory
from appliance.devices.hardware import open_hardware_devices
from appliance.devices.recorded import RecordedMicrophone, Recorder, Recording, create_recorded_devices
from appliance.storage.bundles import BundleFile, read_bundle
from appliance.storage.crashes import record_run
from appliance.storage.migrations.files import remove_legacy_status
from appliance.storage.state import StateDirectory

REPLAY_TAIL_SECONDS = 2.0  # a replay continues for this long after its last entry


@contextlib.contextmanager
def lock_state_directory(directory: Path | None) -> Iterator[StateDirectory]:
    """Yield the state in `directory` with its instance lock held. With None, the state is temporary."""
    with contextlib.ExitStack() as stack:
        state = StateDirectory(directory or Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(state.acquire_instance_lock())
        remove_legacy_status(state.directory)
        yield state


def read_fixed_bundle(model: Path | None) -> BundleFile | None:
    """Return the bundle at `model`, which overrides the deployed one, or None if `model` is None."""
    return read_bundle(model) if model else None


def run_until_stopped(loop: Loop, state: StateDirectory, *after_tick: Callable[[float], None]) -> None:
    """Run `loop` and the control socket of `state` until SIGINT or SIGTERM. Call each of `after_tick` every tick."""
    should_stop = service.install_stop_handlers()
    with contextlib.closing(loop), contextlib.closing(ControlServer(loop, state)) as server:
        service.run_loop(loop, should_stop, [server.run_pending_calls, *after_tick])


def run_appliance(
    directory: Path,
    model: Path | None = None,
    recording_path: Path | None = None,
    record_directory: Path | None = None,
    *,
    stages: PerceptionStages | None = None,
) -> None:
    """Run the service in the state `directory` until it is stopped.

    `model` overrides the deployed bundle, `recording_path` replaces the hardware, and all input is recorded to
    `record_directory`. `stages` replaces the shipped perception stages. Each may be None.
    """
    os.umask(0o002)  # the owner's group deploys and pulls without root
    configure_allocator()
    recording = Recording(recording_path) if recording_path else None
    bundle_file = read_fixed_bundle(model)
    seed = recording.seed if recording else secrets.randbits(31)
    recorder = Recorder(record_directory, seed) if record_directory else None
    with lock_state_directory(directory) as state, record_run(state), contextlib.ExitStack() as stack:
        recogniser, voice, model_errors = service.load_speech_models(state.speech_cache_directory, download=False)
        if recording:
            devices = create_recorded_devices(recording)
        else:
            devices = stack.enter_context(
                open_hardware_devices(Preferences(state).settings, state.load_calibration().lock)
            )
        loop = Loop(
            devices,
            state,
            recogniser,
            voice,
            seed,
            bundle_file,
            may_shut_down=not recording,
            recorder=recorder,
            stages=stages,
        )
        loop.health.add_startup_fault("models", " ".join(model_errors))
        run_until_stopped(loop, state, *_start_display(loop, stack))


def _start_display(loop: Loop, stack: contextlib.ExitStack) -> list[Callable[[float], None]]:
    """Serve the page if the settings enable it, and return the after-tick callbacks that update it."""
    settings = loop.preferences.settings.display
    if not settings.enabled:
        return []
    from appliance.app.web.server import PageServer

    try:
        page = stack.enter_context(contextlib.closing(PageServer(loop, settings.port)))
    except DeviceError as error:  # the games need no screen
        loop.health.add_startup_fault("display", str(error))
        return []
    return [lambda now: page.update(now, loop.vision.frame)]


def replay_recording(path: Path, model: Path | None, directory: Path | None) -> dict[str, list[dict[str, Any]]]:
    """Replay the recording at `path`, and return its transcript `lines` and the outcomes of its `rounds`."""
    recording, bundle_file = Recording(path), read_fixed_bundle(model)
    devices = create_recorded_devices(recording)
    lines: list[dict[str, Any]] = []
    with lock_state_directory(directory) as state:
        recogniser, voice, model_errors = service.load_speech_models(
            get_models_directory() / "phrases", download=True, synchronous=True
        )
        if model_errors:  # without either model the timing and the words would differ from the recording's
            raise DeviceError(model_errors[0])
        loop = Loop(devices, state, recogniser, voice, recording.seed, bundle_file, simulated_time=True)
        with contextlib.closing(loop):
            loop.transcript.subscribe(
                lambda line: lines.append({"at": round(line.timestamp, 2), "who": line.speaker, "text": line.text})
            )
            end, now = max((entry.at + entry.seconds for entry in recording.entries), default=0), 0.0
            while now < end + REPLAY_TAIL_SECONDS:
                loop.tick(now := now + service.TICK_SECONDS)
                if isinstance(devices.microphone, RecordedMicrophone) and not devices.microphone.is_finished:
                    end = max(end, now)
    outcomes = [line["text"].split() for line in lines if line["who"] == "round"]
    return {"lines": lines, "rounds": [{"game": game, "outcome": outcome} for game, outcome in outcomes]}
