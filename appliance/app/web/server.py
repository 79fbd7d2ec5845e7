"""The game page's server, which relays WebSocket messages between the pages and the loop."""

import asyncio
import contextlib
import json
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from aiohttp import WSMsgType, web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from appliance.app.loop import Loop
from appliance.app.web.browser import MICROPHONE_TIMEOUT_SECONDS
from appliance.app.web.loopback import HEADERS, ServerThread
from appliance.app.web.snapshot import create_snapshot
from appliance.core.arrays import RgbImage
from appliance.core.events import Button, ButtonLongPress, ButtonPress, TeachRequest, TranscriptEvent
from appliance.language.resources import DEVICE_LANGUAGE, load_language_tables
from appliance.language.typed_turns import parse_typed_turn
from appliance.language.words import tokenise
from appliance.storage.calibration import Calibration
from appliance.vision.image_io import encode_jpeg

STATIC_DIRECTORY = Path(__file__).parent
STATIC_FILES = {"/": STATIC_DIRECTORY / "page.html"} | {
    f"/{path.name}": path for path in [STATIC_DIRECTORY / "page.css", *STATIC_DIRECTORY.glob("*.js")]
}
IMAGE_TAG, AUDIO_TAG = b"P", b"S"  # the first byte of a binary message
MAX_MESSAGE_BYTES = 2**16
MAX_PAGES = 8
FRAME_INTERVAL_SECONDS = 0.03
HEARTBEAT_SECONDS = 10.0  # a connection that answers no ping within half of this is closed

Outbox = asyncio.Queue[str | bytes]


class Message(BaseModel):
    """A JSON message from a page. `do` is its type."""

    model_config = ConfigDict(allow_inf_nan=False)

    do: Literal[
        "press", "hold", "say", "typing", "name", "teach", "grab", "drag", "drop", "lift", "put_back", "shuffle"
    ]
    button: Literal[Button.GREEN, Button.RED] = Button.GREEN
    context: str | None = Field(default=None, max_length=2000)  # the `button_context` that the page showed
    text: str = Field(default="", max_length=1000)
    x: float = Field(default=0, ge=0, le=1)  # x and y are fractions of the image size
    y: float = Field(default=0, ge=0, le=1)


class PageServer:
    """Serves the game page for `loop` on `port`. Port 0 selects a free one.

    The demo passes `on_table` for actions on a simulated table, `on_audio` for blocks from the page's microphone,
    and `get_extra_state` for further keys of the page's state.
    """

    def __init__(
        self,
        loop: Loop,
        port: int,
        *,
        on_table: Callable[[Message], None] | None = None,
        on_audio: Callable[[bytes], None] = lambda block: None,
        get_extra_state: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self._loop = loop
        self._on_table, self._on_audio, self._get_extra_state = on_table, on_audio, get_extra_state
        self._inbox: deque[Message] = deque(maxlen=100)
        self._outboxes: list[Outbox] = []  # the page that was used last comes last
        self._state, self._next_frame_time = "", 0.0
        self._frame: RgbImage | None = None
        self._calibration: Calibration | None = None
        self._language = loop.dialogue.table.pack.language  # a copy, for the server's thread
        self._microphone: Outbox | None = None  # of the page whose audio is accepted
        self._last_audio_time = -MICROPHONE_TIMEOUT_SECONDS
        self._drag: tuple[Outbox, Message] | None = None  # the page that holds a piece, and its last position
        routes = [web.get("/live", self._serve_websocket), web.get("/strings.json", _serve_strings)]
        self._server = ServerThread(routes + [web.get(path, _serve_file) for path in STATIC_FILES], port)
        self.url = self._server.url

    def update(self, now: float, frame: RgbImage | None, calibration: Calibration | None = None) -> None:
        """On the loop's thread: process the pages' messages, and send any changed state or `frame`.

        With `calibration`, `frame` is the camera's full view, and is cropped to the play area.
        """
        self._language = self._loop.dialogue.table.pack.language
        while self._inbox:
            self._process_message(self._inbox.popleft(), now)
        if not self._outboxes:
            return
        state = json.dumps(
            create_snapshot(self._loop) | {"microphone": self._is_receiving_audio} | self._get_extra_state()
        )
        if state != self._state:
            self._state = state
            self._broadcast(state)
        has_changed = frame is not self._frame or calibration is not self._calibration
        if frame is not None and has_changed and now >= self._next_frame_time:
            self._frame, self._calibration, self._next_frame_time = frame, calibration, now + FRAME_INTERVAL_SECONDS
            self._broadcast(IMAGE_TAG + encode_jpeg(calibration.crop_play_area(frame) if calibration else frame))

    def send_audio(self, block: bytes) -> None:
        """Send `block` (int16) to the most recently used page only. An empty block stops playback on all pages."""
        self._broadcast(AUDIO_TAG + block, slice(-1, None) if block else slice(None))

    def close(self) -> None:
        """Stop the server."""
        self._server.close()

    @property
    def _is_receiving_audio(self) -> bool:
        return time.monotonic() - self._last_audio_time < MICROPHONE_TIMEOUT_SECONDS

    def _receive_message(self, page: Outbox, message: Message) -> None:
        """On the server's thread: post input events directly to the loop, which saves one tick, and queue the rest."""
        if message.do in ("press", "hold"):
            press = ButtonPress(message.button, message.context)
            self._loop.post_event(press if message.do == "press" else ButtonLongPress(message.button))
            self._inbox.append(message)
        elif message.do in ("say", "typing"):
            self._loop.post_event(parse_typed_turn(message.text, self._language, final=message.do == "say"))
        elif message.do == "name":
            self._loop.post_event(TranscriptEvent(tuple(tokenise(message.text)), typed=True, is_confirmed_name=True))
        elif message.do == "teach":
            self._loop.post_event(TeachRequest())
        elif message.do in ("grab", "drag", "drop", "lift"):
            self._receive_pointer(page, message)
        else:
            self._inbox.append(message)

    def _receive_pointer(self, page: Outbox, message: Message) -> None:
        """One page holds a piece at a time. A new grab ends the drag before it, whose release may have been lost."""
        if message.do == "grab":
            self._end_drag()
        elif self._drag and self._drag[0] is not page:
            return
        self._drag = (page, message) if message.do in ("grab", "drag") else None
        self._inbox.append(message)

    def _end_drag(self) -> None:
        """Drop any held piece at its last position."""
        if self._drag:
            self._inbox.append(self._drag[1].model_copy(update={"do": "drop"}))
            self._drag = None

    def _process_message(self, message: Message, now: float) -> None:
        if message.do in ("press", "hold"):
            self._loop.activity.add_button_event(ButtonPress(message.button), now)
        elif self._on_table:
            self._on_table(message)

    def _receive_audio(self, page: Outbox, block: bytes) -> None:
        """Accept audio from one page at a time, since interleaved blocks would be noise."""
        if page is self._microphone or not self._is_receiving_audio:
            self._microphone, self._last_audio_time = page, time.monotonic()
            self._on_audio(block)

    def _broadcast(self, message: str | bytes, recipients: slice = slice(None)) -> None:
        def enqueue() -> None:
            for outbox in self._outboxes[recipients]:
                if outbox.full():  # a page that has stopped reading must not fill the memory
                    outbox.get_nowait()
                outbox.put_nowait(message)

        self._server.event_loop.call_soon_threadsafe(enqueue)

    async def _serve_websocket(self, request: web.Request) -> web.StreamResponse:
        if len(self._outboxes) >= MAX_PAGES:
            raise web.HTTPServiceUnavailable(text=f"At most {MAX_PAGES} pages can be open.")
        websocket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES, compress=False, heartbeat=HEARTBEAT_SECONDS)
        await websocket.prepare(request)
        outbox: Outbox = asyncio.Queue(64)
        self._outboxes.insert(0, outbox)  # last priority: autoplay needs a user gesture
        self._state, self._frame = "", None
        sender = asyncio.create_task(_forward_messages(outbox, websocket))
        try:
            async for message in websocket:
                if message.type is WSMsgType.BINARY:
                    self._receive_audio(outbox, message.data)
                elif message.type is WSMsgType.TEXT:
                    self._outboxes.sort(key=lambda other: other is outbox)
                    with contextlib.suppress(ValidationError):
                        self._receive_message(outbox, Message.model_validate_json(message.data))
        finally:
            if self._drag and self._drag[0] is outbox:
                self._end_drag()
            self._outboxes.remove(outbox)
            sender.cancel()
        return websocket


async def _serve_file(request: web.Request) -> web.StreamResponse:
    return web.FileResponse(STATIC_FILES[request.path], headers=HEADERS)


async def _serve_strings(request: web.Request) -> web.StreamResponse:
    return web.json_response(load_language_tables(DEVICE_LANGUAGE, "page.toml"), headers=HEADERS)


async def _forward_messages(outbox: Outbox, websocket: web.WebSocketResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            message = await outbox.get()
            await (websocket.send_str(message) if isinstance(message, str) else websocket.send_bytes(message))
