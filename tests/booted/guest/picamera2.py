"""A fake of picamera2 0.3.38, as it behaves on a Pi that has a webcam and no ribbon camera."""

import numpy  # noqa: F401  (the real one is built against the system's numpy)


class Picamera2:
    # libcamera drives webcams too, and their modes say nothing of a sensor's crop.
    sensor_modes = ({"format": "MJPEG"}, {"format": "YUYV"})

    def __init__(self, camera_num=0):
        pass

    @staticmethod
    def global_camera_info():
        return [{"Model": "Webcam", "Id": "/base/axi/pcie@120000/rp1/usb@200000-1:1.0-046d:0825", "Num": 0}]

    def close(self):
        pass
