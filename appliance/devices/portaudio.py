"""One PyAudio stream in a child process: `python -m appliance.devices.portaudio Input|Output NAME LEVEL`.

PortAudio can loop forever when a USB card is unplugged, and enumerates devices only at initialisation. A
process can be killed and restarted, which a thread cannot.

The child prints one line of JSON, with the stream format or an error. It then writes one status byte per
buffer as a heartbeat: STATUS_OK, STATUS_DROPPED after an overrun or underrun, or STATUS_IDLE if there was
nothing to play. An input stream follows that byte with the buffer's samples. An output stream reads
length-prefixed blocks of samples from stdin; a length of 0 stops playback.
"""

import contextlib
import fcntl
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from appliance.devices import alsa

Card = dict[str, Any]  # as PyAudio describes a device
Callback = Callable[[bytes, int, Any, int], tuple[bytes | None, int]]

BUFFER_SECONDS = 0.02
STATUS_OK, STATUS_DROPPED, STATUS_IDLE = b"+", b"!", b"."
PA_CONTINUE = 0  # PortAudio's paContinue
# These outputs are inaudible on a device with no display.
EXCLUDED_CARD_PATTERN = re.compile("hdmi|vc4|bcm2835|null", re.IGNORECASE)
ADDRESS_PATTERN = re.compile(r"\((?:plug)?hw:(\d+),(\d+)\)$")
SOUND_SERVERS = ("pulse", "pipewire")


def parse_alsa_address(card: Card) -> tuple[int, int] | None:
    """Return the ALSA card and device numbers of `card`, or None for a sound server or an alias."""
    match = ADDRESS_PATTERN.search(card["name"])
    return (int(match[1]), int(match[2])) if match else None


def select_card(cards: list[Card], name: str, direction: str) -> Card:
    """Return the card for `direction` whose name contains `name`; card numbers change between boots.

    With an empty `name`, a duplex card has priority, since only such a card can cancel its own echo.
    After that, USB has priority over built-in cards. Raise OSError if no card matches.
    """
    capable = [card for card in cards if card.get(f"max{direction}Channels")]
    if name:
        candidates = [card for card in capable if name.lower() in card["name"].lower()]
    else:
        physical = [card for card in capable if parse_alsa_address(card) or card["name"] in SOUND_SERVERS]
        candidates = [card for card in physical if not EXCLUDED_CARD_PATTERN.search(card["name"])]
    if not candidates:
        kind = "microphone" if direction == "Input" else "speaker"
        available = ", ".join(card["name"] for card in capable) or "none"
        raise OSError(f"no {kind}{f' named {name!r}' if name else ''}: plug it in (found: {available})")

    def get_priority(card: Card) -> tuple[bool, bool, bool]:
        is_duplex = bool(card.get("maxInputChannels") and card.get("maxOutputChannels"))
        return parse_alsa_address(card) is not None, is_duplex, "usb" in card["name"].lower()

    return max(candidates, key=get_priority)


def add_busy_cards(free_cards: list[Card], pcm_devices: list[alsa.Pcm]) -> list[Card]:
    """Return PortAudio's `free_cards`, completed from the kernel's `pcm_devices`.

    PortAudio lists a speakerphone with a busy output as input-only, and omits one that is busy in both
    directions. The selection of a card must not depend on that.
    """
    by_address = {parse_alsa_address(card): card for card in free_cards}
    hardware = []
    for pcm in pcm_devices:
        unlisted = {"name": f"{pcm.name} (plughw:{pcm.card},{pcm.device})"}
        card = by_address.get((pcm.card, pcm.device), unlisted)
        inputs, outputs = card.get("maxInputChannels") or pcm.can_capture, card.get("maxOutputChannels") or pcm.can_play
        hardware.append(card | {"maxInputChannels": int(inputs), "maxOutputChannels": int(outputs)})
    known = {parse_alsa_address(card) for card in hardware}
    return hardware + [card for card in free_cards if parse_alsa_address(card) not in known]


def open_stream(direction: str, name: str, callback: Callback) -> tuple[Any, dict[str, Any]]:
    """Open a stream on the card that `select_card` gives, without starting it. Return it and its format."""
    os.environ["PA_ALSA_PLUGHW"] = "1"  # ALSA then converts for cards that take only one rate or sample format
    import pyaudio

    audio = pyaudio.PyAudio()
    free_cards = [audio.get_device_info_by_index(index) for index in range(audio.get_device_count())]
    selected = select_card(add_busy_cards(free_cards, alsa.list_pcm_devices()), name, direction)
    # On a desktop, a sound server holds the cards open and is the only route to them.
    servers = [] if name else [card for card in free_cards if card["name"] in SOUND_SERVERS]
    direction_key = direction.lower()
    for card in (card for card in [selected, *servers] if "index" in card):
        # ALSA's own resampling is crude, so the rate that nearly every card has comes first.
        for rate in (48000, int(card["defaultSampleRate"]), 16000):
            for channels in (1, 2, card[f"max{direction}Channels"]):
                frame_count = int(rate * BUFFER_SECONDS)
                options = {
                    direction_key: True,
                    f"{direction_key}_device_index": card["index"],
                    "frames_per_buffer": frame_count,
                }
                with contextlib.suppress(OSError):
                    stream = audio.open(
                        rate, channels, pyaudio.paInt16, start=False, stream_callback=callback, **options
                    )
                    return stream, {"name": card["name"], "rate": rate, "channels": channels, "frames": frame_count}
    raise OSError(f"{selected['name']} is in use by another program, or supports no standard sample rate")


def try_set_level(card: Card, direction: str, percent: int) -> str:
    """Set the mixer level of `card` to `percent`. Return a warning on failure, since the card is still usable."""
    if address := parse_alsa_address(card):
        try:
            alsa.set_mixer_level(address[0], "capture" if direction == "Input" else "playback", percent)
        except (OSError, subprocess.SubprocessError):
            return "its level could not be set: apt install alsa-utils, or set it with alsamixer"
    return ""


def write_captured_buffer(samples: bytes, frame_count: int, time_info: Any, status_flags: int) -> tuple[None, int]:
    """PortAudio input callback: write the status byte and `samples` to stdout."""
    sys.stdout.buffer.write((STATUS_DROPPED if status_flags else STATUS_OK) + samples)
    sys.stdout.buffer.flush()
    return None, PA_CONTINUE


class Player:
    """The thread-safe playback buffer of an output stream."""

    def __init__(self) -> None:
        self.channels = 1
        self._buffer, self._lock = bytearray(), threading.Lock()
        self._is_playing = False

    def add_block(self, block: bytes) -> None:
        """Append the int16 PCM `block` to the buffer, or clear the buffer if `block` is empty."""
        with self._lock:
            if block:
                self._buffer += block
            else:
                self._buffer.clear()

    def fill_buffer(self, _: bytes, frame_count: int, time_info: Any, status_flags: int) -> tuple[bytes, int]:
        """PortAudio output callback: return `frame_count` frames, padded with silence, and write the status byte."""
        size = frame_count * self.channels * 2
        with self._lock:
            block = bytes(self._buffer[:size])
            del self._buffer[:size]
        if block:
            os.write(1, STATUS_DROPPED if status_flags and self._is_playing else STATUS_OK)  # ignore an idle underrun
        else:
            os.write(1, STATUS_IDLE)
        self._is_playing = bool(block)
        return block.ljust(size, b"\0"), PA_CONTINUE


def main(direction: str, name: str, level: str) -> None:
    """Open the stream, print its format, and run until stdin closes. `level` is the mixer level in percent."""
    player = Player()
    try:
        # PortAudio opens every card briefly to list it, so a file lock serialises the two processes.
        with Path(__file__).open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            callback = write_captured_buffer if direction == "Input" else player.fill_buffer
            stream, stream_format = open_stream(direction, name, callback)
    except ImportError:
        print(json.dumps({"error": "PyAudio is missing: apt install python3-pyaudio"}))
        return
    except OSError as error:
        print(json.dumps({"error": str(error)}))
        return
    player.channels = stream_format["channels"]
    latency = stream.get_output_latency() if direction == "Output" else 0
    warning = try_set_level(stream_format, direction, int(level))
    print(json.dumps(stream_format | {"latency": latency, "warning": warning}), flush=True)
    stream.start_stream()
    while header := sys.stdin.buffer.read(4):
        player.add_block(sys.stdin.buffer.read(int.from_bytes(header, "little")))
    os._exit(0)  # the parent has exited, and closing an unplugged card can block forever


if __name__ == "__main__":
    main(*sys.argv[1:])
