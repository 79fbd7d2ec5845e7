"""Camera drivers: a ribbon camera through picamera2, and a USB webcam through OpenCV."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from appliance.core.arrays import Array
from appliance.core.errors import DeviceError, InUseError
from appliance.core.ports import CameraLock
from appliance.devices.camera import CameraDriver
from appliance.devices.frames import CapturedFrame, FrameSize, decode_jpeg_frame, decode_yuv420, reduce_bgr_frame
from appliance.storage.settings import CameraSettings

FRAME_WIDTH_PIXELS = 640
DEFAULT_HEIGHT_PIXELS = 480  # for a webcam that does not report its frame size
# OpenCV cannot list a webcam's modes. Every frame is partly decoded, so a wider one would load a Pi 4 too much.
WEBCAM_WIDTHS_PIXELS = (1920, 1600, 1440, 1280, 1024, 960)
MAX_ASPECT_RATIO_ERROR = 0.01
MJPEG_FOURCC = cv2.VideoWriter.fourcc(*"MJPG")
MIN_FRAME_PERIOD_FRACTION = 0.8  # of 1 / fps; a compressed frame that arrives sooner is not decoded
CAPTURE_TIMEOUT_SECONDS = 2.0
CONVERGENCE_FRAME_COUNT = 12  # automatic exposure needs about a second, and controls act some frames late
AF_MODE_MANUAL, FLICKER_MODE_MANUAL = 0, 1  # libcamera's AfModeEnum.Manual and AeFlickerModeEnum.Manual
FOCUS_FRAME_MICROSECONDS = 33_333  # the frame duration during an autofocus scan
FOCUS_TIMEOUT_SECONDS = 8.0
DEFAULT_FOCUS_DIOPTRES = 2.0  # for a mast of 50 cm
NO_CAMERA_MESSAGE = "no camera found: plug in the webcam, or power off and reseat both ends of the ribbon cable"
NO_WEBCAM_MESSAGE = "no webcam found: plug it in"
V4L2_DIRECTORY = Path("/sys/class/video4linux")


def open_camera(settings: CameraSettings) -> CameraDriver:
    """Open a ribbon camera if there is one and `settings.kind` is not "usb", and otherwise a webcam."""
    error_message = NO_CAMERA_MESSAGE
    if settings.kind != "usb":
        try:
            import picamera2
        except ImportError:
            error_message = "no webcam found, and a ribbon camera needs picamera2: apt install python3-picamera2"
        except ValueError as error:
            error_message = f"picamera2 does not match this numpy ({error}); run regctl provision again"
        else:
            # libcamera lists webcams too, after the ribbon cameras, but gives them none of a sensor's controls.
            if any("/usb" not in camera["Id"] for camera in picamera2.Picamera2.global_camera_info()):
                return PiCamera(picamera2.Picamera2, settings)
    if settings.device != CameraSettings().device:
        return Webcam(settings.device, settings.fps)
    if webcam_paths := list_webcams():
        return Webcam(webcam_paths[0], settings.fps)
    raise DeviceError(NO_WEBCAM_MESSAGE if settings.kind == "usb" else error_message)


def list_webcams() -> list[str]:
    """Return the paths of the webcams' capture nodes. Most video nodes of a Pi belong to codecs or the CSI port."""
    paths = []
    for node in sorted(V4L2_DIRECTORY.glob("video*"), key=lambda node: int(node.name.removeprefix("video"))):
        is_external = any(part.startswith("usb") or part == "virtual" for part in node.resolve().parts)
        if is_external and (node / "index").read_text().strip() == "0":  # a webcam's second device gives only metadata
            paths.append(f"/dev/{node.name}")
    return paths


def select_full_view_mode(modes: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the smallest of the sensor `modes` that covers the whole sensor. Smaller modes are crops."""
    max_area = max(mode["crop_limits"][2] * mode["crop_limits"][3] for mode in modes)
    uncropped_modes = [mode for mode in modes if mode["crop_limits"][2] * mode["crop_limits"][3] >= 0.97 * max_area]
    return min(uncropped_modes, key=lambda mode: (mode["size"][0], -mode["bit_depth"]))


def scale_height(width: float, height: float) -> int:
    """Return the even height that keeps the aspect ratio of `width` by `height` at FRAME_WIDTH_PIXELS."""
    return round(FRAME_WIDTH_PIXELS * height / width / 2) * 2


def round_exposure_to_mains(exposure: float, gain: float, period: int) -> tuple[int, float]:
    """Round `exposure` down to a multiple of `period` (both in microseconds), and raise `gain` to compensate.

    An exposure shorter than one period is unchanged. Return the new exposure and gain.
    """
    rounded_exposure = int(exposure // period * period) or int(exposure)
    return rounded_exposure, gain * exposure / rounded_exposure


class PiCamera:
    """A CameraDriver for a ribbon camera. `picamera2` is the Picamera2 class."""

    def __init__(self, picamera2: Any, settings: CameraSettings) -> None:
        try:
            self._camera = picamera2()
        except RuntimeError as error:
            raise InUseError(f"the camera is in use by another program ({error.__cause__ or error})") from None
        self._period = round(1e6 / (2 * settings.mains_hz))
        self._frame_duration = round(1e6 / settings.fps)
        try:
            self._start_camera()
        except Exception:
            self._camera.close()
            raise

    def _start_camera(self) -> None:
        mode = select_full_view_mode(self._camera.sensor_modes)
        # The sensor's own aspect ratio, since any other crops the view again.
        self._size, self._original_size = (FRAME_WIDTH_PIXELS, scale_height(*mode["size"])), mode["size"]
        configuration = self._camera.create_preview_configuration(
            main={"size": self._original_size, "format": "YUV420"},
            lores={"size": self._size, "format": "YUV420"},  # scaled in hardware; a Pi 4 offers no RGB here
            sensor={"output_size": mode["size"], "bit_depth": mode["bit_depth"]},
            controls={"FrameDurationLimits": (self._frame_duration, self._frame_duration)},
            queue=False,
        )
        self._camera.configure(configuration)
        self._camera.start()

    def _set_controls(self, **controls: Any) -> None:
        # A control that this camera lacks, such as focus on a Module 2, would raise.
        self._camera.set_controls(
            {name: value for name, value in controls.items() if name in self._camera.camera_controls}
        )

    def capture_frame(self) -> CapturedFrame:
        """Return the next frame. Its original has the size of the sensor's mode."""
        (planes, original), _ = self._camera.capture_arrays(["lores", "main"], wait=CAPTURE_TIMEOUT_SECONDS)
        return CapturedFrame(decode_yuv420(planes, self._size), partial(decode_yuv420, original, self._original_size))

    def measure_lock(self) -> CameraLock:
        """Run the automatic controls, and return their values with a flicker-free exposure."""
        self._set_controls(ExposureTime=0, AnalogueGain=0, AeEnable=True, AwbEnable=True)
        self._set_controls(AeFlickerMode=FLICKER_MODE_MANUAL, AeFlickerPeriod=self._period)
        if "AfMode" in self._camera.camera_controls:
            self._run_autofocus()
        metadata = [
            self._camera.capture_metadata(wait=CAPTURE_TIMEOUT_SECONDS) for _ in range(CONVERGENCE_FRAME_COUNT)
        ][-1]
        exposure, gain = round_exposure_to_mains(metadata["ExposureTime"], metadata["AnalogueGain"], self._period)
        lock: CameraLock = {
            "ExposureTime": exposure,
            "AnalogueGain": gain,
            "ColourGains": list(metadata["ColourGains"]),
        }
        return lock | {name: metadata[name] for name in ["LensPosition"] if name in metadata}

    def _run_autofocus(self) -> None:
        """Scan for focus. An empty or dim table has no contrast, so a failed scan sets DEFAULT_FOCUS_DIOPTRES."""
        # A full scan takes over a hundred frames, so the frame rate is raised during it.
        self._set_controls(FrameDurationLimits=(FOCUS_FRAME_MICROSECONDS, FOCUS_FRAME_MICROSECONDS))
        try:
            is_focused = self._camera.autofocus_cycle(wait=FOCUS_TIMEOUT_SECONDS)
        except (TimeoutError, KeyError):  # a lens whose tuning file has no focus algorithm reports no AfState
            self._camera.cancel_all_and_flush()  # or every capture would queue up behind the scan
            is_focused = False
        if not is_focused:
            self._set_controls(AfMode=AF_MODE_MANUAL, LensPosition=DEFAULT_FOCUS_DIOPTRES)
        self._set_controls(FrameDurationLimits=(self._frame_duration, self._frame_duration))

    def apply_lock(self, lock: CameraLock) -> None:
        """Fix the controls at the values in `lock`, and discard the frames captured before they take effect."""
        controls: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in lock.items()
        }
        if "ExposureTime" in controls:
            controls["ExposureTime"] = int(controls["ExposureTime"])
            self._set_controls(AeEnable=False, AwbEnable=False, AfMode=AF_MODE_MANUAL, **controls)
        for _ in range(CONVERGENCE_FRAME_COUNT // 2):
            self.capture_frame()

    def close(self) -> None:
        """Cancel pending captures and release the camera."""
        # Without this, stopping would queue up behind a capture that never ends.
        self._camera.cancel_all_and_flush()
        self._camera.close()


class Webcam:
    """A CameraDriver for a USB webcam."""

    # Each setting, its automatic switch, and that switch's V4L2 values for on and off.
    CONTROLS = (
        ("exposure", cv2.CAP_PROP_EXPOSURE, cv2.CAP_PROP_AUTO_EXPOSURE, 3, 1),
        ("white", cv2.CAP_PROP_WB_TEMPERATURE, cv2.CAP_PROP_AUTO_WB, 1, 0),
        ("focus", cv2.CAP_PROP_FOCUS, cv2.CAP_PROP_AUTOFOCUS, 1, 0),
    )

    def __init__(self, device: str, fps: int) -> None:
        """`device` is a path, or a camera's number, which is the only way to name one on a Mac."""
        self._capture = cv2.VideoCapture(int(device)) if device.isdecimal() else cv2.VideoCapture(device)
        if not self._capture.isOpened():
            raise DeviceError(f"no webcam at {device}: plug it in, close any program that uses it, or name another")
        self._fps, self._next_frame_time = fps, 0.0
        # Another aspect ratio than the default mode's would change the view, and with it the play area.
        width, height = self._get_size()
        height = scale_height(width, height) if min(width, height) > 0 else DEFAULT_HEIGHT_PIXELS
        self._set_mode((FRAME_WIDTH_PIXELS, height))
        is_size_known = min(self._get_size()) > 0
        self._size = self._get_size() if is_size_known else (FRAME_WIDTH_PIXELS, height)
        if is_size_known:
            self._select_largest_mode()
        self._original_width = self._get_size()[0]
        self._capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)

    def _get_size(self) -> FrameSize:
        return int(self._capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT))

    def _set_mode(self, size: FrameSize) -> None:
        # OpenCV applies a new frame size only once both sides are set. The driver chooses its nearest mode.
        self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        self._capture.set(cv2.CAP_PROP_FPS, self._fps)

    def _select_largest_mode(self) -> None:
        """Switch to the widest mode with the aspect ratio of `_size` and the full frame rate, if there is one."""
        default_fourcc = self._capture.get(cv2.CAP_PROP_FOURCC)
        self._capture.set(cv2.CAP_PROP_FOURCC, MJPEG_FOURCC)  # USB 2 is too slow for large uncompressed frames
        if not any(map(self._try_width, WEBCAM_WIDTHS_PIXELS)):
            self._capture.set(cv2.CAP_PROP_FOURCC, default_fourcc)
            self._set_mode(self._size)
        elif self._capture.getBackendName() == "V4L2" and self._capture.get(cv2.CAP_PROP_FOURCC) == MJPEG_FOURCC:
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # `read` then returns one row of JPEG bytes

    def _try_width(self, requested_width: int) -> bool:
        aspect_ratio = self._size[0] / self._size[1]
        self._set_mode((requested_width, round(requested_width / aspect_ratio)))
        width, height = self._get_size()
        return (
            self._size[0] < width <= max(WEBCAM_WIDTHS_PIXELS)
            and abs(height * aspect_ratio / width - 1) < MAX_ASPECT_RATIO_ERROR
            and not 0 < self._capture.get(cv2.CAP_PROP_FPS) < self._fps - 0.5
        )

    def capture_frame(self) -> CapturedFrame:
        """Return the next frame, skipping corrupt ones. Raise DeviceError if the capture fails."""
        deadline = time.monotonic() + CAPTURE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            has_frame, content = self._capture.read()
            if not has_frame:
                break
            if frame := reduce_bgr_frame(content, self._size) if content.ndim == 3 else self._decode_if_due(content):
                return frame
        raise DeviceError("the webcam sends no frames; check its cable")

    def _decode_if_due(self, content: Array) -> CapturedFrame | None:
        """Many webcams compress only at 30 frames a second."""
        if time.monotonic() < self._next_frame_time:
            return None
        self._next_frame_time = time.monotonic() + MIN_FRAME_PERIOD_FRACTION / self._fps
        return decode_jpeg_frame(content, self._original_width, self._size)

    def _measure_brightness(self, frame_count: int) -> float:
        """Return the mean value of the last of `frame_count` frames."""
        return [float(self.capture_frame().image.mean()) for _ in range(frame_count)][-1]

    def measure_lock(self) -> CameraLock:
        """Return the automatic controls' values, or {} if fixing them changes the brightness by 20% or more."""
        self._enable_auto_controls()
        auto_brightness = self._measure_brightness(CONVERGENCE_FRAME_COUNT)
        lock: CameraLock = {
            name: value for name, control, *_ in self.CONTROLS if (value := self._capture.get(control)) > 0
        }
        self.apply_lock(lock)
        # Many webcams report a stale exposure while automatic. Those are better left automatic.
        if abs(self._measure_brightness(CONVERGENCE_FRAME_COUNT // 2) - auto_brightness) < 0.2 * auto_brightness:
            return lock
        self._enable_auto_controls()
        return {}

    def apply_lock(self, lock: CameraLock) -> None:
        """Switch each control in `lock` to manual, and set its value."""
        for name, control, switch, _, off in self.CONTROLS:
            if isinstance(value := lock.get(name), float):
                self._capture.set(switch, off)
                self._capture.set(control, value)

    def close(self) -> None:
        """Restore the automatic controls and release the device."""
        self._enable_auto_controls()  # the controls persist, and other programs use the webcam
        self._capture.release()

    def _enable_auto_controls(self) -> None:
        for _, _, switch, on, _ in self.CONTROLS:
            self._capture.set(switch, on)
