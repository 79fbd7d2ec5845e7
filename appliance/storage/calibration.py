"""The play area, the visitor's side of the table, and the camera's locked controls."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, ValidationError, field_validator

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError, format_validation_error
from appliance.core.files import StateFile, read_text
from appliance.storage.settings import CaseInsensitive

Side = Literal["bottom", "left", "top", "right"]
Fraction = Annotated[float, Field(ge=0, le=1)]
QUARTER_TURNS = {"bottom": 0, "left": 1, "top": 2, "right": 3}


class Calibration(StateFile):
    """The contents of `calibration.json`."""

    file_name = "calibration.json"
    model_config = ConfigDict(extra="forbid")  # a misspelt "area" must not default to the whole frame

    format: Literal[1] = 1
    area: tuple[Fraction, Fraction, Fraction, Fraction] = (0, 0, 1, 1)  # left, top, right, bottom of the camera frame
    visitor: Annotated[Side, CaseInsensitive] = "bottom"
    lock: dict[str, float | list[float]] | None = None
    brightness: float | None = None  # of the play area when the lock was measured

    @field_validator("area")
    @classmethod
    def _validate_area_size(cls, area: tuple[float, ...]) -> tuple[float, ...]:
        if min(area[2] - area[0], area[3] - area[1]) < 0.1:
            raise ValueError("the play area must be at least a tenth of the frame's width and height")
        return area

    def crop_play_area(self, frame: RgbImage) -> RgbImage:
        """Return `area` of `frame` (height, width, 3), rotated so that the visitor is at the bottom."""
        left, top, right, bottom = np.round(np.array(self.area) * (frame.shape[1::-1] * 2)).astype(int)
        return np.ascontiguousarray(np.rot90(frame[top:bottom, left:right], QUARTER_TURNS[self.visitor]))

    def to_frame_coordinates(self, x: float, y: float) -> tuple[float, float]:
        """Map (`x`, `y`) from the rotated play area to the camera frame. Both are fractions of their image's size."""
        for _ in range(QUARTER_TURNS[self.visitor]):
            x, y = 1 - y, x
        left, top, right, bottom = self.area
        return round(left + x * (right - left), 4), round(top + y * (bottom - top), 4)


def load_partial_calibration(path: Path) -> tuple[Calibration, str]:
    """Return the calibration from the valid keys at `path`, and an error message that is "" if all are valid."""
    try:
        values = _read_values(path)
    except (InputError, OSError) as error:
        return Calibration(), str(error)
    try:
        return Calibration.model_validate(values), ""
    except ValidationError as error:
        return Calibration.model_validate(
            _remove_invalid_keys(values, error)
        ), f"{path}: {format_validation_error(error)}"


def apply_calibration_changes(path: Path, changes: Mapping[str, Any]) -> Calibration:
    """Return the calibration at `path` with `changes`. Raise InputError if a corrupt file leaves a key unknown."""
    calibration, fault = load_partial_calibration(path)
    missing_keys = [key for key in ("area", "visitor") if key not in {*calibration.model_fields_set, *changes}]
    if fault and missing_keys:
        raise InputError(f"{fault}; give {' and '.join(f'--{key}' for key in missing_keys)} to set it again")
    return Calibration.model_validate(calibration.model_dump() | dict(changes))


def _read_values(path: Path) -> dict[str, Any]:
    try:
        pairs = json.loads(read_text(path), object_pairs_hook=_reject_duplicate_keys)
    except FileNotFoundError:
        return {}
    except (json.JSONDecodeError, RecursionError, KeyError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(pairs, dict):
        raise InputError(f"{path}: not a JSON object")
    values = {key.strip().lower(): value for key, value in pairs.items()}
    if {"area", "visitor"} <= values.keys():  # then an unknown key is no typo of these
        return {key: value for key, value in values.items() if key in Calibration.model_fields}
    return values


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len({key.strip().lower() for key, _ in pairs}) < len(pairs):
        raise KeyError("duplicate key")
    return dict(pairs)


def _remove_invalid_keys(values: dict[str, Any], error: ValidationError) -> dict[str, Any]:
    invalid_keys = {detail["loc"][0] for detail in error.errors()}
    return {key: value for key, value in values.items() if key not in invalid_keys}
