"""Supply what pulled rounds and corrections of earlier releases lack."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from appliance.core.rounds import Participation
from appliance.language.words import tokenise
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import load_shipped_bundle
from appliance.storage.journal import Entry

if TYPE_CHECKING:
    from regctl.data.corrections import Correction

FORMAT_1_GUESS_PATTERN = re.compile(r"\bThe [^.?!]+(?=\?)")


def infer_guesses(entry: Entry) -> list[int]:
    """Return the guessed object ids by resolving the device's prompts. Journal format 1 stores no guesses."""
    prompts = [line.text for line in entry.utterances if line.speaker == "device"]
    phrases = [tokenise(phrase) for line in prompts for phrase in FORMAT_1_GUESS_PATTERN.findall(line)]
    guesses = []
    if phrases and entry.scene.objects:
        resolver = Resolver(load_shipped_bundle(), entry.scene.to_scene())
        guesses = [entry.scene.objects[resolver.resolve(phrase).posterior.argmax()].id for phrase in phrases]
    confirmed = [entry.target] if entry.outcome == "won" and entry.target is not None else []
    return list(dict.fromkeys([*guesses, *confirmed]))


def is_withdrawn(correction: "Correction", entry: Entry) -> bool:
    """Return whether `correction` withdrew the device's `entry` from a study. Release 0.2.0 did not set `withdrawn`."""
    return correction.withdrawn or (correction.dropped and entry.study is not None)


def is_drop_incomplete(correction: "Correction") -> bool:
    """Return whether a dropped round still has its text and image. Release 0.1.0 stored only the mark."""
    return correction.dropped and not correction.emptied


def separate_study_names(rounds: Sequence[tuple[Entry, Participation]]) -> None:
    """Append the game, in place, to a name that studies of both games share. Release 0.2.0 allowed that."""
    game_counts = Counter(name for name, _ in {(visit.name, entry.game) for entry, visit in rounds})
    for entry, visit in rounds:
        if game_counts[visit.name] > 1:
            visit.name += f" ({entry.game})"
