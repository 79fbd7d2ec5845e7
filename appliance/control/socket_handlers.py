"""The service's response to each request on the control socket.

A handler runs on its client's thread. It reads and changes the loop only through `call_on_loop`, and does the slow
work, such as encoding an image, after that call has returned.
"""

import base64
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from appliance.app.loop import Loop
from appliance.app.sound_check import BEEP, LISTEN_SECONDS, SoundReport, create_sound_report
from appliance.app.transcript import TranscriptLine
from appliance.control.socket_client import Message, ServiceStatus
from appliance.core.arrays import LazyImage, RgbImage
from appliance.core.errors import DeviceError
from appliance.core.scene_records import SceneRecord
from appliance.devices.sound_cards import CardMicrophone, CardSpeaker
from appliance.dialogue.grounded_table import GroundedTable
from appliance.lexicon.naming import choose_display_names, choose_nouns
from appliance.storage.calibration import Calibration
from appliance.vision.image_io import encode_jpeg, encode_png
from appliance.vision.overlay import find_visible_points

LIVE_WIDTH_PIXELS = 800
LIVE_JPEG_QUALITY = 70
LESSON_JPEG_QUALITY = 95
BACKLOG_SECONDS = 30.0  # `watch` begins with the transcript lines of this period
KEEP_ALIVE_SECONDS = 1.0
FRAME_TIMEOUT_SECONDS = 60.0

Response = Message | None  # None is a keep-alive


class LoopCaller(Protocol):
    """Runs `function(now)` on the loop's thread, and returns its result."""

    def __call__[Result](self, function: Callable[[float], Result], /) -> Result: ...


class _LiveView(NamedTuple):
    frame: RgbImage | None
    calibration: Calibration
    table: GroundedTable | None  # None while the last scene belongs to an earlier play area
    indicators: Message


class RequestHandlers:
    """Handle the requests about one `loop`."""

    def __init__(self, loop: Loop, call_on_loop: LoopCaller) -> None:
        self._loop, self._call_on_loop = loop, call_on_loop

    def handle_request(self, request: str) -> Iterator[Response]:
        """Yield the responses to `request`, or raise DeviceError to refuse it."""
        match request:
            case "status":
                yield self._call_on_loop(self._read_status).model_dump()
            case "watch":
                yield from self._stream_transcript()
            case "check-sound":
                yield self._check_sound().model_dump()
            case "frame":
                yield from self._capture_frame()
            case "look":
                yield _serialize_live_view(self._call_on_loop(self._read_live_view))
            case "table":
                table = self._call_on_loop(lambda now: self._loop.dialogue.table)
                yield _serialize_table(table, self._loop.vision.originals.get_decoder(table.image))
            case "speak":
                self._call_on_loop(self._play_test_prompt)
                yield {}
            case _:
                raise DeviceError(f"the running appliance has no request {request!r}; restart it")

    def _read_status(self, now: float) -> ServiceStatus:
        health = self._loop.health
        return ServiceStatus(
            bundle=self._loop.bundle.file.sha256, faults=health.faults, warnings=health.warnings, latency=health.latency
        )

    def _stream_transcript(self) -> Iterator[Response]:
        """Yield each transcript line and each new fault, until the generator is closed."""
        lines: queue.SimpleQueue[TranscriptLine] = queue.SimpleQueue()
        reported_faults: dict[str, str] = {}
        try:
            self._call_on_loop(partial(self._subscribe_queue, lines))
            while True:
                faults = self._loop.health.faults  # replaced, never mutated, so any thread may read it
                yield from ({"who": "fault", "text": faults[name]} for name in faults if name not in reported_faults)
                reported_faults = faults
                try:
                    line = lines.get(timeout=KEEP_ALIVE_SECONDS)
                    yield {"who": line.speaker, "text": line.text}
                except queue.Empty:
                    yield None
        finally:
            self._loop.transcript.unsubscribe(lines.put)

    def _subscribe_queue(self, lines: queue.SimpleQueue[TranscriptLine], now: float) -> None:
        for line in self._loop.transcript.lines:
            if now - line.timestamp < BACKLOG_SECONDS:
                lines.put(line)
        self._loop.transcript.subscribe(lines.put)

    def _check_sound(self) -> SoundReport:
        microphone, speaker = self._loop.devices.microphone, self._loop.devices.speaker
        self._call_on_loop(partial(speaker.play, BEEP))
        if not (isinstance(microphone, CardMicrophone) and isinstance(speaker, CardSpeaker)):
            return SoundReport()
        time.sleep(LISTEN_SECONDS)
        return self._call_on_loop(lambda now: create_sound_report(microphone, speaker))

    def _capture_frame(self) -> Iterator[Response]:
        """Reload the calibration and meter the camera once no round is in progress. Yield the next frame as a PNG."""
        future, deadline = self._loop.vision.request_frame(), time.monotonic() + FRAME_TIMEOUT_SECONDS
        try:
            while not wait([future], KEEP_ALIVE_SECONDS).done:
                if time.monotonic() > deadline:
                    raise DeviceError("a round is in progress, or the camera has failed; see `regctl doctor`")
                yield None
        finally:
            future.cancel()
        yield {"png": base64.b64encode(encode_png(future.result())).decode()}

    def _read_live_view(self, now: float) -> _LiveView:
        loop, vision = self._loop, self._loop.vision
        indicators = {
            "decibels": loop.activity.peak_dbfs,
            "buttons": loop.activity.get_recent_buttons(now),
            "listening": loop.asr.is_enabled,
            "idle": loop.dialogue.is_idle,
            "faults": loop.health.faults,
        }
        return _LiveView(
            vision.full_frame, vision.calibration, loop.dialogue.table if vision.has_scene else None, indicators
        )

    def _play_test_prompt(self, now: float) -> None:
        loop = self._loop
        if not loop.dialogue.is_idle:
            raise DeviceError("a round is going on; try again when it is over")
        if loop.playback.voice:
            loop.playback.speak(loop.dialogue.table.pack.render_prompt("volume", level=str(loop.preferences.volume)))
        else:
            loop.devices.speaker.play(BEEP, now)


def _serialize_live_view(view: _LiveView) -> Message:
    return view.indicators | {
        "area": view.calibration.area,
        "visitor": view.calibration.visitor,
        "things": [] if view.table is None else _serialize_objects(view.table, view.calibration),
        "picture": None if view.frame is None else _encode_live_frame(view.frame),
    }


def _serialize_objects(table: GroundedTable, calibration: Calibration) -> list[Message]:
    """Return each object's name, with its outline and its label's position in fractions of the camera's full frame."""
    scene = table.scene

    def convert_point(point: Sequence[float]) -> tuple[float, float]:
        return calibration.to_frame_coordinates(point[0] / scene.width, point[1] / scene.height)

    return [
        {"name": name, "outline": list(map(convert_point, obj.outline)), "label_at": convert_point(point)}
        for obj, name, point in zip(scene.objects, _name_objects(table), _find_label_points(table), strict=True)
    ]


@lru_cache(maxsize=1)
def _find_label_points(table: GroundedTable) -> list[list[float]]:
    return list(find_visible_points(table.scene).tolist())


@lru_cache(maxsize=1)
def _name_objects(table: GroundedTable) -> list[str]:
    if not table.ids:
        return []
    names = zip(choose_display_names(table.bundle, table.scene), choose_nouns(table.bundle, table.scene), strict=True)
    return [f"{colour} {noun or type_name}" for (colour, type_name), noun in names]


def _encode_live_frame(frame: RgbImage) -> str:
    scale = min(1.0, LIVE_WIDTH_PIXELS / frame.shape[1])
    resized = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return base64.b64encode(encode_jpeg(np.asarray(resized, np.uint8), LIVE_JPEG_QUALITY)).decode()


def _serialize_table(table: GroundedTable, decode_original: LazyImage | None) -> Message:
    """Return the scene that the games use and its sharpest image, for a lesson in the console."""
    if table.image is None:
        raise DeviceError("the table has not been still yet; take your hands out of view, and try again")
    image = decode_original() if decode_original else table.image
    return {
        "picture": base64.b64encode(encode_jpeg(image, LESSON_JPEG_QUALITY)).decode(),
        "scene": SceneRecord.from_scene(table.scene).model_dump(),
        "outlines": [obj.outline for obj in table.scene.objects],
    }
