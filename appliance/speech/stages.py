"""The choice of an implementation for the speech stages on either side of recognition."""

from collections.abc import Callable
from dataclasses import dataclass

from appliance.speech.energy_vad import EnergyVad
from appliance.speech.rescorer import RescorerFactory, SceneRescorer
from appliance.speech.vad import VoiceActivityDetector


@dataclass(frozen=True)
class SpeechStages:
    """A factory for each stage, by default the shipped one."""

    create_vad: Callable[[], VoiceActivityDetector] = EnergyVad
    create_rescorer: RescorerFactory = SceneRescorer
