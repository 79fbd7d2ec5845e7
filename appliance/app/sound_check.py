"""The beep and the microphone measurement of `regctl doctor`."""

import numpy as np
from pydantic import BaseModel

from appliance.core.ports import TTS_SAMPLE_RATE
from appliance.devices.sound_cards import CardMicrophone, CardSpeaker

LISTEN_SECONDS = 4
BEEP = (6000 * np.sin(np.arange(TTS_SAMPLE_RATE // 3) * 2 * np.pi * 660 / TTS_SAMPLE_RATE)).astype(np.int16)


class SoundReport(BaseModel):
    """The names of the sound cards, and the microphone's peak amplitude (int16 scale)."""

    microphone: str = ""  # the cards' names; empty for recorded devices
    speaker: str = ""
    peak: int = 0


def create_sound_report(microphone: CardMicrophone, speaker: CardSpeaker) -> SoundReport:
    """Return the report for the last LISTEN_SECONDS of `microphone`."""
    return SoundReport(
        microphone=microphone.card_name, speaker=speaker.card_name, peak=microphone.meter.get_peak(LISTEN_SECONDS)
    )
