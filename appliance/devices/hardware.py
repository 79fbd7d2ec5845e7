"""Open the appliance's hardware devices together."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from appliance.core.ports import CameraLock, Devices
from appliance.devices.camera import LiveCamera
from appliance.devices.camera_drivers import open_camera
from appliance.devices.pins import Pins
from appliance.devices.sound_cards import CardMicrophone, CardSpeaker
from appliance.storage.settings import Settings, SoundSettings

OPEN_TIMEOUT_SECONDS = 20.0
POLL_SECONDS = 0.05


@contextlib.contextmanager
def open_sound_cards(settings: SoundSettings) -> Iterator[tuple[CardMicrophone, CardSpeaker]]:
    """Yield the microphone and the speaker, once each is open or has a fault."""
    with (
        contextlib.closing(CardMicrophone(settings.microphone, settings.microphone_level)) as microphone,
        contextlib.closing(CardSpeaker(settings.speaker)) as speaker,
    ):
        streams = microphone, speaker
        poll_sound_cards(
            *streams, OPEN_TIMEOUT_SECONDS, lambda: all(stream.is_open or stream.fault for stream in streams)
        )
        yield streams


@contextlib.contextmanager
def open_hardware_devices(settings: Settings, lock: CameraLock | None) -> Iterator[Devices]:
    """Yield the devices once each works or has a fault, so that the first health report is accurate."""
    with (
        contextlib.closing(LiveCamera(partial(open_camera, settings.camera), lock)) as camera,
        contextlib.closing(Pins(settings.pins)) as pins,
        open_sound_cards(settings.sound) as (microphone, speaker),
    ):
        poll_sound_cards(microphone, speaker, OPEN_TIMEOUT_SECONDS, lambda: camera.has_frame or bool(camera.fault))
        yield Devices(camera, microphone, speaker, pins, pins)


def poll_sound_cards(
    microphone: CardMicrophone,
    speaker: CardSpeaker,
    timeout_seconds: float,
    is_done: Callable[[], bool] = lambda: False,
) -> None:
    """Poll both streams as the loop would, until `is_done()` or `timeout_seconds`. Captured audio is discarded."""
    deadline = time.monotonic() + timeout_seconds
    while (now := time.monotonic()) < deadline and not is_done():
        microphone.read(now)
        speaker.is_playing(now)
        time.sleep(POLL_SECONDS)
