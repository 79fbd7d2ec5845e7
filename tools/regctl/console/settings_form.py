"""The settings form. Types and limits come from the settings schema, and labels from this module."""

from typing import Any

from appliance.control.configuration import Configuration
from appliance.core.games import list_visitor_games
from appliance.storage.settings import Settings
from regctl.data.study import CONDITIONS

CHOICES: dict[str, dict[Any, str]] = {
    "game.strategy": CONDITIONS["guide"],
    **{f"game.{button}": {name: name.capitalize() for name in list_visitor_games()} for button in ("green", "red")},
    "camera.kind": {"auto": "Whichever is found", "pi": "A ribbon camera", "usb": "A USB webcam"},
    "camera.mains_hz": {50: "50 Hz", 60: "60 Hz, as in the Americas"},
}
SECTIONS = {
    "game": "Games",
    "sound": "Sound",
    "journal": "What is kept",
    "camera": "Camera",
    "pins": "Pins (BCM numbers)",
    "display": "Display",
}
LABELS = {
    "game.strategy": "How Guide describes",
    "game.green": "The game that green starts",
    "game.red": "The game that red starts",
    "sound.volume": "Volume",
    "sound.microphone_level": "Microphone level, in percent",
    "sound.microphone": "Microphone: part of its name, or empty for any USB card",
    "sound.speaker": "Speaker: part of its name, or empty for any USB card",
    "journal.pictures": "Keep a smoothed picture of the play area with each round",
    "journal.megabytes": "Room for rounds, in megabytes",
    "camera.kind": "Kind",
    "camera.device": "The webcam's device file",
    "camera.mains_hz": "Mains frequency",
    "camera.fps": "Frames a second",
    "pins.green": "Green button",
    "pins.red": "Red button",
    "pins.owner": "Owner's button",
    "pins.light": "Light",
    "display.enabled": "Show the game page on the device's own screen",
    "display.port": "Its port",
}


def build_form(configuration: Configuration) -> dict[str, Any]:
    """Return the sections, fields and notes for `configuration`. A setting with no label is shown under its key."""
    sections = dict.fromkeys([*SECTIONS, *configuration.settings])
    return {
        "sections": [
            {
                "title": SECTIONS.get(section, section),
                "fields": [_build_field(section, key, value) for key, value in configuration.settings[section].items()],
            }
            for section in sections
        ],
        "notes": [note for note in (configuration.fault, *configuration.notes) if note],
    }


def _build_field(section: str, key: str, value: object) -> dict[str, Any]:
    name = f"{section}.{key}"
    model = getattr(Settings(), section, None)
    schema = model.model_json_schema()["properties"].get(key, {}) if model else {}
    return {
        "name": name,
        "label": LABELS.get(name, key),
        "value": value,
        "choices": list(CHOICES.get(name, {}).items()),
        "min": schema.get("minimum"),
        "max": schema.get("maximum"),
    }
