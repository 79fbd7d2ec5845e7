"""The state that is sent to the page. It omits Guide's target and route, so the page cannot reveal them."""

from collections.abc import Sequence
from typing import Any

from appliance.app.loop import Loop
from appliance.app.transcript import TranscriptLine
from appliance.dialogue.manager import DialogueManager
from appliance.language.words import STOP, UNK_TOKEN

MAX_TRANSCRIPT_ENTRIES = 12


def create_snapshot(loop: Loop) -> dict[str, Any]:
    """Return the JSON-serialisable state of `loop`."""
    dialogue, lines = loop.dialogue, list(loop.transcript.lines)[-MAX_TRANSCRIPT_ENTRIES:]
    return {
        **_serialise_table(dialogue),
        **_serialise_controls(dialogue),
        **_serialise_conversation(lines, dialogue.is_awaiting_put_back),
        "partial": _format_words(loop.partial_transcript),
        "listening": loop.asr.is_enabled,
        "speaking": loop.is_speaking,
        "faults": list(loop.health.faults.values()),
        "has_recogniser": loop.asr.recogniser is not None,
    }


def _serialise_table(dialogue: DialogueManager) -> dict[str, Any]:
    scene, game = dialogue.table.scene, dialogue.game
    probabilities = {id_: round(value, 3) for id_, value in game.get_probabilities().items()} if game else {}
    objects = [
        {"id": obj.id, "x": obj.x, "y": obj.y, "outline": obj.outline, "probability": probabilities.get(obj.id)}
        for obj in scene.objects
    ]
    return {"width": scene.width, "height": scene.height, "objects": objects, "guess": game.guess if game else None}


def _serialise_controls(dialogue: DialogueManager) -> dict[str, Any]:
    game = dialogue.game
    return {
        "game": "menu" if dialogue.menu else game.spec.name if game else "idle",
        "is_in_round": game is not None,
        "expects_name": game is not None and game.spec.provides_lessons,
        "button_mode": dialogue.button_mode,
        "button_games": dict(dialogue.button_games),
        "button_context": dialogue.button_context,
        "repeatable_buttons": dialogue.repeatable_buttons,
    }


def _serialise_conversation(lines: Sequence[TranscriptLine], is_awaiting_put_back: bool) -> dict[str, Any]:
    """Send the request to put an object back apart from the transcript, so that the round's result stays in view."""
    entries = [line for line in lines if line.prompt_ids != ("put_back",)]
    has_request = is_awaiting_put_back and bool(lines) and lines[-1].prompt_ids == ("put_back",)
    return {
        "transcript": [_serialise_line(line) for line in entries if line.outcome is None],
        "outcome": entries[-1].outcome if entries else None,  # set until the next input or prompt
        "put_back_request": lines[-1].text if has_request else "",
    }


def _serialise_line(line: TranscriptLine) -> dict[str, Any]:
    text = _format_words(line.text.split())
    return {"number": line.number, "speaker": line.speaker, "text": text, "prompt_ids": line.prompt_ids}


def _format_words(words: Sequence[str]) -> str:
    return " ".join("\u2026" if word == UNK_TOKEN else word for word in words if word != STOP)
