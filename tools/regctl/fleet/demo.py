"""`demo`: run the loop with the browser's microphone, speaker and buttons, on a rendered table, a photo or a webcam."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from appliance.app import service
from appliance.app.loop import Loop
from appliance.app.web.browser import BrowserMicrophone, BrowserSpeaker
from appliance.app.web.server import PageServer
from appliance.control.runner import lock_state_directory, read_fixed_bundle, run_until_stopped
from appliance.core.errors import DeviceError, InputError
from appliance.core.ports import Camera, Devices
from appliance.core.runtime import get_models_directory
from appliance.devices.camera import LiveCamera
from appliance.devices.camera_drivers import Webcam, list_webcams
from appliance.devices.recorded import RecordedPins
from appliance.storage.settings import CameraSettings
from appliance.vision.image_io import read_image
from regctl.fleet.models import prepare_vision_models
from regctl.progress import print_notice
from regctl.simulation.tabletop import PhotoTable, RenderedTable

ConsoleFactory = Callable[[str, Path], contextlib.AbstractContextManager[None]]  # (page URL, state directory)


def find_default_webcam() -> str:
    """Return the first webcam. On Linux that need not be video device 0; other systems cannot list them."""
    return next(iter(list_webcams()), "0")


def _open_webcam(webcam: str) -> LiveCamera:
    if Path(webcam).is_file():
        raise InputError(f"{webcam}: this is a file, not a webcam; `regctl demo IMAGE` plays on a photo")
    open_webcam = partial(Webcam, webcam, CameraSettings().fps)
    try:
        open_webcam().close()  # fails early if it is missing; macOS asks for permission only on the main thread
    except DeviceError as error:
        raise DeviceError(f"{error} with --webcam; plain `regctl demo` needs none") from None
    return LiveCamera(open_webcam, None)


def create_demo_camera(image_path: Path | None, webcam: str | None, piece_count: int, seed: int, layout: str) -> Camera:
    """Return the camera for `webcam`, or for the photo at `image_path`, or for `layout` rendered from `seed`."""
    if webcam is not None:
        return _open_webcam(webcam)
    return PhotoTable(read_image(image_path)) if image_path else RenderedTable(piece_count, seed, layout=layout)


def run_demo(
    camera: Camera, model: Path | None, directory: Path | None, port: int, seed: int, serve_console: ConsoleFactory
) -> None:
    """Serve the games on `port` until stopped. The context of `serve_console` lasts as long as the page."""
    bundle_file = read_fixed_bundle(model)
    microphone, speaker, pins = BrowserMicrophone(), BrowserSpeaker(), RecordedPins()
    with lock_state_directory(directory) as state, contextlib.ExitStack() as stack:
        if isinstance(camera, LiveCamera):
            stack.callback(camera.close)
        recogniser, voice, model_errors = service.load_speech_models(get_models_directory() / "phrases", download=True)
        model_errors += prepare_vision_models()
        for message in model_errors:
            print_notice(message)
        loop = Loop(Devices(camera, microphone, speaker, pins, pins), state, recogniser, voice, seed, bundle_file)
        page, update_page = _start_page(loop, port, microphone, {"missing": model_errors})
        stack.callback(page.close)
        speaker.connect_output(page.send_audio)
        stack.enter_context(serve_console(page.url, state.directory))
        run_until_stopped(loop, state, update_page)


def _start_page(
    loop: Loop, port: int, microphone: BrowserMicrophone, extras: dict[str, Any]
) -> tuple[PageServer, Callable[[float], None]]:
    """Serve the page for the demo's camera, and return it with the after-tick callback that updates it."""
    table, create_server = loop.devices.camera, partial(PageServer, loop, port, on_audio=microphone.add_block)
    if not isinstance(table, PhotoTable | RenderedTable):
        page = create_server(get_extra_state=lambda: extras | {"table": "camera"})
        return page, lambda now: page.update(now, loop.vision.frame)
    page = create_server(
        on_table=lambda action: table.apply_action(
            action.do, *loop.vision.calibration.to_frame_coordinates(action.x, action.y), action.text
        ),
        get_extra_state=lambda: (
            extras | {"table": table.kind, "lifted": bool(table.lifted), "everyday": table.kind == "rendered"}
        ),
    )

    def update_page(now: float) -> None:
        if isinstance(table, RenderedTable):
            table.release_withheld_pieces(now, loop.tables.is_settled)
        page.update(now, table.frame, loop.vision.calibration)

    return page, update_page
