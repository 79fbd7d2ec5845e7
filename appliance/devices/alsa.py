"""List the kernel's ALSA devices, and set their mixer controls."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

PROC_DIRECTORY = Path("/proc/asound")
CARD_PATTERN = re.compile(r"^ *(\d+) \[.*\]: .*? - (.*)$", re.MULTILINE)
PCM_PATTERN = re.compile(r"^(\d+)-(\d+): .*? : (.*?)((?: : (?:playback|capture) \d+)+)$", re.MULTILINE)
CONTROL_PATTERN = re.compile(r"^Simple mixer control ('.*',\d+)\n +Capabilities:(.*)$", re.MULTILINE)
# Raising these for playback would route an input to the speaker and cause acoustic feedback.
EXCLUDED_PLAYBACK_CONTROLS = re.compile(
    r"(?i)mic|line(?! ?out)|aux|\bcd\b|beep|side ?tone|loopback|capture|input|bypass"
)
EXCLUDED_CAPTURE_CONTROLS = re.compile("(?i)boost|digital")  # a second gain stage
MIXER_TIMEOUT_SECONDS = 3


class Pcm(NamedTuple):
    """One ALSA PCM device, and the directions that it supports."""

    card: int
    device: int
    name: str
    can_capture: bool
    can_play: bool


def list_pcm_devices() -> list[Pcm]:
    """Return every PCM device, including the busy ones, which PortAudio does not list."""
    try:
        cards, pcms = ((PROC_DIRECTORY / name).read_text(errors="replace") for name in ("cards", "pcm"))
    except FileNotFoundError:  # no card has ever been plugged in, or this is not Linux
        return []
    names = {int(number): name for number, name in CARD_PATTERN.findall(cards)}
    return [
        Pcm(
            int(card),
            int(device),
            f"{names.get(int(card), '')}: {name}",
            "capture" in directions,
            "playback" in directions,
        )
        for card, device, name, directions in PCM_PATTERN.findall(pcms)
    ]


def build_mixer_commands(controls: str, direction: str, percent: int) -> list[str]:
    """Return the amixer commands that unmute `direction` ("playback" or "capture") and set it to `percent`.

    `controls` is the output of `amixer scontents`.
    """
    if direction == "playback":
        excluded, volume, switch, unmute = EXCLUDED_PLAYBACK_CONTROLS, "pvolume", "pswitch", "unmute"
    else:
        excluded, volume, switch, unmute = EXCLUDED_CAPTURE_CONTROLS, "cvolume", "cswitch", "cap"
    commands = []
    for name, capability_text in CONTROL_PATTERN.findall(controls):
        capabilities = capability_text.split()
        if excluded.search(name):
            continue
        if volume in capabilities:
            commands.append(f"sset {name} {direction} {percent}%")
        # An exclusive switch selects the input source, so it keeps the card's default.
        if switch in capabilities and "cswitch-exclusive" not in capabilities:
            commands.append(f"sset {name} {direction} {unmute}")
    return commands


def set_mixer_level(card: int, direction: str, percent: int) -> None:
    """Unmute `direction` of `card` and set it to `percent`. ALSA starts a new card at -20 dB, or muted."""
    _run_amixer(
        card, "--stdin", "\n".join(build_mixer_commands(_run_amixer(card, "scontents"), direction, percent)) + "\n"
    )


def _run_amixer(card: int, argument: str, commands: str = "") -> str:
    command = ["amixer", "-c", str(card), argument]
    result = subprocess.run(
        command, input=commands, capture_output=True, errors="replace", timeout=MIXER_TIMEOUT_SECONDS, check=True
    )
    return result.stdout
