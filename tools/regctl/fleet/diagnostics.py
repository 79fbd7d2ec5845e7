"""Run `doctor` and `calibrate` on a device, through its agent."""

import base64
import json
from pathlib import Path
from typing import Any

from appliance.control.doctor import CheckResult
from appliance.core.overwriting import validate_output_path
from appliance.vision.image_io import decode_jpeg, encode_jpeg, read_image, write_image
from regctl.fleet.remote import call_agent

JPEG_QUALITY = 95


def run_remote_diagnostics(device: str) -> dict[str, CheckResult]:
    """Run the doctor on `device`, and return its results by component."""
    return {component: CheckResult(*result) for component, result in call_agent(device, "doctor").items()}


def request_calibration(device: str, **changes: str | bool | None) -> dict[str, Any]:
    """Calibrate `device` with the CalibrationRequest fields `changes`. The result's `picture` is a base64 JPEG."""
    return call_agent(device, "calibrate", content=json.dumps(changes).encode())


def calibrate_remote_device(
    device: str, area: str | None, visitor: str | None, image_path: Path | None, empty: bool, output_path: Path
) -> dict[str, Any]:
    """Call `calibrate_device` on `device`. `image_path` and `output_path` are files on this computer."""
    validate_output_path(output_path, [image_path] if image_path else [])
    encoded_image = base64.b64encode(encode_jpeg(read_image(image_path), JPEG_QUALITY)).decode() if image_path else None
    result = request_calibration(device, area=area, visitor=visitor, empty=empty, photo=encoded_image)
    write_image(output_path, decode_jpeg(base64.b64decode(result["picture"])))
    return result | {"picture": str(output_path)}
