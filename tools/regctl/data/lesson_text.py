"""Validate the text that the owner types for a lesson, whether it is new or corrected."""

import contextlib

from appliance.core.errors import DeviceError, InputError
from appliance.language.names import split_name
from appliance.language.words import tokenise
from appliance.lexicon.teaching import find_contradiction, find_name_error
from appliance.speech.models import open_recogniser
from appliance.speech.recogniser import is_recognisable
from appliance.storage.bundles import load_shipped_bundle
from appliance.storage.journal import Entry


class UnrecognisableNameError(InputError):
    """A name has a word outside the speech recogniser's vocabulary."""


def validate_lesson_text(typed_text: str) -> str:
    """Return `typed_text` as it is stored. Raise InputError if the name cannot be learned or recognised in speech."""
    bundle, words = load_shipped_bundle(), tokenise(typed_text)
    frame, name = split_name(bundle.generation_pack, words)
    reply, remaining_words = bundle.generation_pack.split_reply(words)
    if not name or (reply and not bundle.generation_pack.to_items(remaining_words)):
        raise InputError("give a name of one to three words, in letters, such as “fire truck”")
    text = f"{frame} {name}".strip()
    if error := find_name_error(bundle, text):
        raise InputError(error)
    with contextlib.suppress(DeviceError):  # without an ASR model, training warns that the name was not checked
        recogniser = open_recogniser(download=False)
        if unknown_words := [word for word in name.split() if not is_recognisable(recogniser, word)]:
            raise UnrecognisableNameError(
                f"the speech recogniser does not know “{unknown_words[0]}”; choose another name"
            )
    return text


def get_confirmation_question(entry: Entry) -> str | None:
    """Return the question for the owner if `entry` is a lesson that contradicts a shipped colour word."""
    scene = entry.scene.to_scene()
    if (
        not entry.game_spec.provides_lessons
        or entry.target is None
        or (index := scene.find_index(entry.target)) is None
    ):
        return None
    contradiction = find_contradiction(load_shipped_bundle(), entry.text, scene.objects[index])
    return contradiction and f"{contradiction}. Is that really what you want to teach?"
