"""A simulated visitor, who uses only the microphone, speaker, camera, buttons and light."""

import cv2
import numpy as np

from appliance.core.ports import ASR_SAMPLE_RATE
from booted.machine import wait_until
from regctl.simulation.tabletop import PhotoTable
from regctl.simulation.voices import synthesise_speech

PINS = {"green": 22, "red": 23, "owner": 24, "light": 27}
SPEAKERPHONE = "/sys/bus/platform/drivers/snd_aloop"
WAV_HEADER_BYTES = 44
MIN_AUDIBLE_AMPLITUDE = 300
END_OF_SPEECH_SAMPLES = 2 * ASR_SAMPLE_RATE  # longer than any pause within an utterance


class Visitor:
    def __init__(self, machine):
        self._machine = machine

    def show_image(self, image):
        height, width = image.shape[:2]
        self._machine.write_file("/srv/table.ppm", f"P6\n{width} {height}\n255\n".encode() + image.tobytes())

    def press_button(self, button):
        pull = f"/run/header/sim_gpio{PINS[button]}/pull"
        self._machine.run_command(
            f"echo pull-down >{pull}; sleep 0.15; echo pull-up >{pull}; sleep 0.5"
        )  # no double press

    def is_light_on(self):
        return self._machine.run_command(f"cat /run/header/sim_gpio{PINS['light']}/value") == "1"

    def speak_text(self, text):
        self._machine.write_file("/run/fake-audio/input", synthesise_speech(text, "rms").tobytes())

    def get_playback_offset(self):
        """Return the number of bytes that the speakerphone has played."""
        return int(self._machine.run_command("stat -c %s /run/fake-audio/output")) // 2 * 2

    def capture_speech(self, offset):
        """Wait for a complete utterance after the byte `offset`, and return its samples (16 kHz int16)."""
        pcm = bytearray()

        def poll_speech():
            pcm.extend(self._machine.read_output(f"tail -c +{offset + len(pcm) + 1} /run/fake-audio/output"))
            return _extract_speech(pcm)

        return wait_until(poll_speech, "the speakerphone to speak")[0]

    def capture_usb_speech(self):
        """Return the USB speaker's utterance. QEMU truncates its WAV at each hot-plug, and writes the header last."""
        return wait_until(
            lambda: _extract_speech(self._machine.usb_audio_path.read_bytes()[WAV_HEADER_BYTES:]),
            "the USB speaker to speak",
        )[0]

    def unplug_speakerphone(self):
        self._machine.run_command(f"systemctl stop fake-audio && echo snd_aloop.0 >{SPEAKERPHONE}/unbind")

    def plug_in_speakerphone(self):
        self._machine.run_command(
            f"echo snd_aloop.0 >{SPEAKERPHONE}/bind && udevadm settle && systemctl start fake-audio"
        )

    def wait_for_audio_loopback(self):
        wait_until(lambda: self._machine.run_command("find /run/fake-audio/output -size +64k", check=False), "the room")


def _extract_speech(pcm):
    """Return [samples] of the speech in `pcm` once END_OF_SPEECH_SAMPLES of silence follow it, and else []."""
    samples = np.frombuffer(bytes(pcm[: len(pcm) // 2 * 2]), np.int16)
    audible_indices = np.flatnonzero(np.abs(samples.astype(int)) > MIN_AUDIBLE_AMPLITUDE)
    if not len(audible_indices) or len(samples) - audible_indices[-1] < END_OF_SPEECH_SAMPLES:
        return []
    return [
        samples[
            max(0, audible_indices[0] - END_OF_SPEECH_SAMPLES // 4) : audible_indices[-1] + END_OF_SPEECH_SAMPLES // 4
        ]
    ]


def remove_object(image, obj):
    """Return `image` without `obj`, which is an object from `regctl see --json`."""
    mask = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [np.array(obj["outline"], np.int32)], 1)
    *_, centre = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, 3))
    table = PhotoTable(image)
    table.apply_action("lift", *(np.array(centre) / image.shape[1::-1]))
    return table.frame
