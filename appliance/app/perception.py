"""The choice of an implementation for each perception stage."""

from dataclasses import dataclass, field

from appliance.speech.stages import SpeechStages
from appliance.vision.stages import VisionStages


@dataclass(frozen=True)
class PerceptionStages:
    """The stages that a `Loop` runs, by default the shipped ones. They hold state, so each loop needs its own."""

    vision: VisionStages = field(default_factory=VisionStages)
    speech: SpeechStages = field(default_factory=SpeechStages)
