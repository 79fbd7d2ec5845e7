"""The far end of the speakerphone's ALSA loopback. Audio is mono, 16-bit and at 16 kHz.

The microphone receives low-level noise, and any samples that the test writes to /run/fake-audio/input.
The speaker's output is appended to /run/fake-audio/output.
"""

import random
import struct
import subprocess
from pathlib import Path

DIRECTORY = Path("/run/fake-audio")
ALSA_OPTIONS = ["-q", "-D", "plughw:Loopback,1", "-t", "raw", "-f", "S16_LE", "-r", "16000", "--buffer-time=500000"]
NOISE = struct.pack("1600h", *(random.randint(-8, 8) for _ in range(1600)))

recorder = subprocess.Popen(["arecord", *ALSA_OPTIONS, DIRECTORY / "output"])
microphone = subprocess.Popen(["aplay", *ALSA_OPTIONS], stdin=subprocess.PIPE, bufsize=0, pipesize=4096).stdin
while recorder.poll() is None:
    if (DIRECTORY / "input").exists():
        microphone.write((DIRECTORY / "input").read_bytes())
        (DIRECTORY / "input").unlink()
    microphone.write(NOISE)
