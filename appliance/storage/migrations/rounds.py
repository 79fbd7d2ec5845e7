"""Migrations of the rounds that earlier releases stored."""

import re
from itertools import groupby

from appliance.core.rounds import Utterance
from appliance.language.pack import LanguagePack
from appliance.language.words import STOP, tokenise
from appliance.resolve.new_words import find_new_words
from appliance.resolve.resolver import Resolver
from appliance.resolve.target_words import is_modifier, trim_incomplete_end
from appliance.resolve.vocabulary_extensions import get_sense_disambiguator
from appliance.storage.bundles import load_shipped_bundle
from appliance.storage.journal import RECORD_FORMAT, Entry
from appliance.storage.redaction import (
    ACT_NAMES,
    is_description,
    join_turns,
    normalise_text,
    redact_round,
    remove_words,
    replace_words,
    was_pick_up_requested,
)
from appliance.vision.embedding import select_objects_to_embed

# Matches the only prompt that quotes a visitor in a record of format 2.
ECHO_PATTERN = re.compile(r"(?<=^I don't see )(a|an|any) [^.]*")


def migrate_entry(entry: Entry) -> Entry:
    """Return `entry` in RECORD_FORMAT, with only the words that the privacy rule keeps."""
    if entry.format >= RECORD_FORMAT and not entry.open_transcript:
        return _remove_new_nouns(entry)
    utterances = _convert_format_1_utterances(entry) if entry.format == 1 else list(map(_remove_echo, entry.utterances))
    redacted = entry.model_copy(update={"format": RECORD_FORMAT, "open_transcript": "", "utterances": utterances})
    if not entry.scene.objects and not entry.game_spec.provides_lessons:
        return remove_words(redacted)
    resolver = Resolver(load_shipped_bundle(), entry.scene.to_scene())
    has_noun = _was_found_by_everyday_noun(entry, resolver)
    redacted = redact_round(redacted, resolver, _split_turns(entry.text), has_noun=has_noun)
    # The round's own bundle may have known words that the shipped one does not.
    return redacted.model_copy(update={"unknown_words": _filter_unknown_words(entry, redacted.text)})


def _convert_format_1_utterances(entry: Entry) -> list[Utterance]:
    """Drop the turns that were not acted on, which format 1 stored verbatim, and all utterances of a lesson."""
    if entry.game_spec.provides_lessons:
        return []
    acts_by_reply, description = load_shipped_bundle().generation_pack.replies, f" {normalise_text(entry.text)} "
    converted = []
    for utterance in entry.utterances:
        text = normalise_text(utterance.text)
        if utterance.speaker != "visitor" or f" {text} " in description:
            converted.append(utterance)
        elif acts_by_reply.get(text) in ACT_NAMES:
            converted.append(utterance.model_copy(update={"text": acts_by_reply[text]}))
    return converted


def _remove_echo(utterance: Utterance) -> Utterance:
    if utterance.speaker != "device":
        return utterance
    return utterance.model_copy(update={"text": ECHO_PATTERN.sub("\u2026", utterance.text)})


def _was_found_by_everyday_noun(entry: Entry, resolver: Resolver) -> bool:
    """Return whether the noun of `entry`, which cannot be grounded again without embeddings, led to a correct guess."""
    disambiguator, turns = get_sense_disambiguator(resolver.bundle), _split_turns(entry.text)
    was_embedded = entry.target in {obj.id for obj in select_objects_to_embed(resolver.scene)}
    if not (entry.format == 2 and entry.outcome == "won" and was_embedded and disambiguator and turns):
        return False
    words = find_new_words(resolver, turns[-1])
    return all(word in disambiguator.forms and word not in entry.unknown_words for word in words)


def _remove_new_nouns(entry: Entry) -> Entry:
    """Truncate each turn at a new noun that the outcome does not justify, which a record of format 3 may contain."""
    if not entry.game_spec.provides_descriptions or not entry.unknown_words:
        return entry
    pack = load_shipped_bundle().generation_pack
    if was_pick_up_requested(entry, pack):
        return entry
    utterances = list(entry.utterances)
    for index, utterance in enumerate(utterances):
        words = tokenise(utterance.text)
        if is_description(utterance) and (truncated := _truncate_at_noun(pack, words, entry.unknown_words)) != words:
            utterances[index] = replace_words(utterance, truncated)
    turns = _split_turns(entry.text)
    truncated_turns = [_truncate_at_noun(pack, turn, entry.unknown_words) for turn in turns]
    text = entry.text if truncated_turns == turns else join_turns(truncated_turns)
    return entry.model_copy(
        update={"text": text, "unknown_words": _filter_unknown_words(entry, text), "utterances": utterances}
    )


def _truncate_at_noun(pack: LanguagePack, words: list[str], unknown_words: list[str]) -> list[str]:
    for index, word in enumerate(words):
        if word in unknown_words and not is_modifier(pack, words, index, index + 1):
            return trim_incomplete_end(pack, words[:index], is_truncated=True)
    return words


def _filter_unknown_words(entry: Entry, text: str) -> list[str]:
    return [word for word in entry.unknown_words if word in tokenise(text)]


def _split_turns(text: str) -> list[list[str]]:
    return [list(words) for is_stop, words in groupby(tokenise(text), STOP.__eq__) if not is_stop]
