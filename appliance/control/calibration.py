"""`calibrate`: set the play area, lock the camera's controls, and draw what the detector finds."""

import base64
import contextlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import ValidationError

from appliance.control.socket_client import send_request
from appliance.core.arrays import RgbImage
from appliance.core.errors import DeviceError, InputError, RegError, format_validation_error
from appliance.core.overwriting import validate_output_path
from appliance.devices.camera_drivers import open_camera
from appliance.lexicon.naming import choose_display_names
from appliance.storage.bundles import load_bundle
from appliance.storage.calibration import Calibration, apply_calibration_changes
from appliance.storage.empty_table import read_empty_table, write_empty_table
from appliance.storage.state import StateDirectory
from appliance.vision.detector import Detector
from appliance.vision.image_io import read_image, write_image
from appliance.vision.overlay import draw_detections
from appliance.vision.quality import diagnose_image_quality, format_background_objects_warning

EMPTY_TABLE_DISCARDED = (
    "The learned empty table was forgotten, because the play area or the visitor's side changed. "
    "Clear the table and learn it again, in the console or with `regctl calibrate --empty`."
)


def calibrate_device(
    directory: Path, area: str | None, visitor: str | None, image_path: Path | None, empty: bool, output_path: Path
) -> dict[str, Any]:
    """Save the calibration in the state `directory`, draw the result to `output_path`, and return a report.

    `area` is LEFT,TOP,RIGHT,BOTTOM in percent and `visitor` is a side; None keeps the stored value.
    `image_path` replaces the camera. With `empty`, the frame is stored as the empty table.
    """
    validate_output_path(output_path, [image_path] if image_path else [])
    state = StateDirectory(directory)
    requested = _parse_calibration(state, area, visitor)
    had_empty_table = state.empty_table_path.exists()
    try:
        full_frame, calibration = _capture_frame(state, requested, image_path)
        play_area, detector = calibration.crop_play_area(full_frame), Detector()
        _save_calibration(state, calibration)
        if empty:
            _save_empty_table(state, detector, play_area)
    except RegError as error:
        if had_empty_table and not state.empty_table_path.exists():
            raise type(error)(f"{error}. {EMPTY_TABLE_DISCARDED}") from None
        raise
    if empty and state.is_running():
        _request_frame(state)  # the request makes the service reload the empty table
    detector.set_background(read_empty_table(state))
    scene = detector.detect_scene(play_area)
    annotated = draw_detections(play_area, scene, choose_display_names(load_bundle(None), scene))
    write_image(output_path, _compose_preview(full_frame, calibration, annotated))
    problems = diagnose_image_quality(play_area, 1 if empty else len(scene))  # with `empty`, no objects are expected
    if had_empty_table and not state.empty_table_path.exists():
        problems.insert(0, EMPTY_TABLE_DISCARDED)
    if detector.background_object_count and not scene.objects:
        problems.append(format_background_objects_warning(detector.background_object_count))
    return {**calibration.model_dump(), "objects": len(scene), "advice": problems, "picture": str(output_path)}


def _save_calibration(state: StateDirectory, calibration: Calibration) -> None:
    """Write `calibration`. A change of area or side deletes the empty-table image, which no longer matches."""
    previous = state.load_calibration()
    state.write(calibration)
    if (calibration.area, calibration.visitor) != (previous.area, previous.visitor):
        state.empty_table_path.unlink(missing_ok=True)


def _capture_frame(
    state: StateDirectory, calibration: Calibration, image_path: Path | None
) -> tuple[RgbImage, Calibration]:
    """Return the camera's full frame, and `calibration` with the camera lock under which it was captured."""
    if image_path:
        return read_image(image_path), calibration
    if state.is_running():
        _save_calibration(state, calibration)
        return _request_frame(state), state.load_calibration()
    with contextlib.closing(open_camera(state.load_settings().camera)) as driver:
        lock = driver.measure_lock()
        driver.apply_lock(lock)
        return driver.capture_frame().image, calibration.model_copy(update={"lock": lock, "brightness": None})


def _save_empty_table(state: StateDirectory, detector: Detector, play_area: RgbImage) -> None:
    if detector.detect_objects(play_area).segmentation.hand_mask.any():
        raise InputError("a hand seems to be in the play area; clear the table, stand back and try again")
    write_empty_table(state, play_area)


def _parse_calibration(state: StateDirectory, area: str | None, visitor: str | None) -> Calibration:
    changes: dict[str, Any] = {"visitor": visitor} if visitor else {}
    if area:
        try:
            changes["area"] = [float(part.strip(" %")) / 100 for part in area.split(",")]
        except ValueError:
            usage = "--area takes LEFT,TOP,RIGHT,BOTTOM in percent, such as 10,5,90,95"
            raise InputError(f"{usage}, not {area!r}") from None
    try:
        return apply_calibration_changes(state.calibration_path, changes)
    except ValidationError as error:
        raise InputError(f"--{format_validation_error(error)}") from None


def _request_frame(state: StateDirectory) -> RgbImage:
    """Return a full frame from the running service, which has the camera open."""
    try:
        png = base64.b64decode(send_request(state, "frame", wait_for_start=True)["png"])
    except DeviceError as error:
        raise DeviceError(f"the running appliance gave no picture: {error}") from None
    return np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB))


def _compose_preview(full_frame: RgbImage, calibration: Calibration, annotated: RgbImage) -> RgbImage:
    height = annotated.shape[0]
    resized = cv2.resize(
        full_frame, (round(full_frame.shape[1] * height / full_frame.shape[0]), height), interpolation=cv2.INTER_AREA
    )
    left, top, right, bottom = (
        round(fraction * size_pixels)
        for fraction, size_pixels in zip(calibration.area, resized.shape[1::-1] * 2, strict=True)
    )
    cv2.rectangle(resized, (left, top), (right - 1, bottom - 1), (0, 220, 80), 3)
    return np.hstack([resized, annotated]).astype(np.uint8)
