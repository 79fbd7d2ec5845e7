"""Feed the webcam with the image in /srv/table.ppm, which the test replaces to move objects."""

import fcntl
import struct
import time
from pathlib import Path

IMAGE_PATH = Path("/srv/table.ppm")
FRAME_SECONDS = 0.2
VIDIOC_S_FMT, VIDEO_OUTPUT, PROGRESSIVE = 0xC0D05605, 2, 1


def read_image():
    _, size, _, pixels = IMAGE_PATH.read_bytes().split(b"\n", 3)
    width, height = map(int, size.split())
    return width, height, pixels


while not IMAGE_PATH.exists():
    time.sleep(FRAME_SECONDS)
with Path("/dev/video8").open("wb", buffering=0) as webcam:
    width, height, pixels = read_image()
    video_format = struct.pack("I4xII4sIII", VIDEO_OUTPUT, width, height, b"RGB3", PROGRESSIVE, 3 * width, len(pixels))
    fcntl.ioctl(webcam, VIDIOC_S_FMT, video_format.ljust(208, b"\0"))
    modified_time = None
    while True:
        if modified_time != (modified_time := IMAGE_PATH.stat().st_mtime_ns):
            pixels = read_image()[2]
        webcam.write(pixels)
        time.sleep(FRAME_SECONDS)
