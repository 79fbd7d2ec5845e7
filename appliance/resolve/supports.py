"""Decide where words such as "on" and "under" say that one object lies on or in another.

A phrase has that sense only where it is true of two objects in the scene. Otherwise the words parse as if the
table were flat, so "on top of" means above in the image.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from appliance.language import grammar
from appliance.language.lookahead import ItemCursor, disambiguate_items
from appliance.language.pack import Item, LanguagePack
from appliance.language.parse import POSSIBLY_ON, Parse, Phrase, SpatialRelation
from appliance.language.resources import load_language_tables
from appliance.language.senses import SenseDisambiguator
from appliance.language.supports import SupportPhrase, expand_markers, load_support_phrases
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.resolve.parse_scoring import count_known_words
from appliance.resolve.scoring import compute_phrase_likelihood

MAX_CANDIDATES = 6  # of one description; each costs a parse
MAX_LOOKAHEAD_WORDS = 12
MIN_RECORDED_LIKELIHOOD = 0.04  # of both phrases together, on a pair that vision has recorded
MIN_POSSIBLE_LIKELIHOOD = 0.3  # the same, on a pair that is only close
MIN_LANDMARK_LIKELIHOOD = 0.2  # a landmark's likelihoods are scaled up to 1 from no less than this
FLAT_PRIOR, FLAT_PRIOR_WITHOUT_LANDMARK = 0.015, 0.5  # of the other sense: "under the key"; "the one on top"
NOUN_KINDS = frozenset({"head", "plural", "noun", "shape"})
ELLIPTICAL_KINDS = frozenset({"hue", "word"})  # after a determiner, these need no noun: "on the blue"
CLOSING_KINDS = frozenset({"stop", "and", "repair"})


class SupportMarker:
    """Marks the support phrases in words about the scene of `grounding`. `to_items` gives the parser's items."""

    def __init__(
        self, pack: LanguagePack, grounding: Grounding, to_items: Callable[[Sequence[str]], list[Item]]
    ) -> None:
        self._pack, self._grounding, self._to_items = pack, grounding, to_items
        self._phrases = load_support_phrases(pack.language)
        self._regions = frozenset(load_language_tables(pack.language, "grammar.toml")["supports"]["regions"].split())

    def mark_words(self, words: Sequence[str]) -> list[str]:
        """Return `words` with a marker in place of each phrase whose support sense is true in the scene."""
        marked = list(words)
        if self._phrases.keys().isdisjoint(words):
            return marked
        starts = [start for start, _, _ in self._pack.match_spans(words) if words[start] in self._phrases]
        # From the right, so that the "in it" of "with a pen in it" is known before its "with".
        for start in reversed(starts[-MAX_CANDIDATES:]):
            marked = next(self._generate_true_markings(marked, start), marked)
        return marked

    def add_flat_parses(self, words: Sequence[str], parses: list[Parse]) -> list[Parse]:
        """Return `parses`, which are of the marked `words`, and then those of the other sense, with new priors."""
        if not parses[0].phrase.find_support_relations():
            return parses
        flat_parses = grammar.parse_items(self._pack, self._to_items(expand_markers(words)))
        relations = [relation for relation in parses[0].phrase.links if relation.is_support and not relation.reverse]
        flat_prior = FLAT_PRIOR if all(relation.landmarks[0] for relation in relations) else FLAT_PRIOR_WITHOUT_LANDMARK
        is_unfinished = parses[0].is_unfinished or flat_parses[0].is_unfinished
        return [
            replace(parse, prior=parse.prior * prior, is_unfinished=is_unfinished)
            for sense_parses, prior in ((parses, 1 - flat_prior), (flat_parses, flat_prior))
            for parse in sense_parses
        ]

    def _generate_true_markings(self, words: list[str], start: int) -> Iterator[list[str]]:
        for phrase in self._phrases[words[start]]:
            end = start + len(phrase.words)
            may_be_true = self._grounding.scene.support_pairs or POSSIBLY_ON in phrase.meaning
            if may_be_true and tuple(words[start:end]) == phrase.words and self._has_complement(phrase, words[end:]):
                marked = [*words[:start], phrase.marker, *words[end:]]
                if self._count_true_relations(marked) > self._count_true_relations(words):
                    yield marked

    def _has_complement(self, phrase: SupportPhrase, following_words: Sequence[str]) -> bool:
        """Return whether an object follows `phrase`, and no region; or nothing, if `phrase` takes no landmark."""
        items = self._to_items([phrase.marker, *following_words[:MAX_LOOKAHEAD_WORDS]])
        cursor, length = ItemCursor(self._pack, disambiguate_items(self._pack, items)), len(phrase.meaning.split())
        next_kind = cursor.peek(length).kind
        if cursor.peek(length - 1).kind != "rel":
            return next_kind in CLOSING_KINDS
        noun_phrase = cursor.scan_noun_phrase(length + (next_kind == "det"))
        has_noun = not noun_phrase.kinds.isdisjoint(NOUN_KINDS | ELLIPTICAL_KINDS if next_kind == "det" else NOUN_KINDS)
        is_region = any(item.value in self._regions for item in cursor.items[: noun_phrase.end])
        # In "with a key next to it", the noun phrase belongs to the later relation.
        return next_kind == "it" or (
            has_noun and not is_region and not cursor.scan_direction(noun_phrase.end).is_anaphoric
        )

    def _count_true_relations(self, words: Sequence[str]) -> int:
        return max(
            sum(self._is_true(*pair) for pair in parse.phrase.find_support_relations())
            for parse in grammar.parse_items(self._pack, self._to_items(words))
        )

    def _is_true(self, subject: Phrase, relation: SpatialRelation) -> bool:
        grounding, (landmark, *_) = self._grounding, relation.landmarks
        known_count, unknown_count = count_known_words(grounding.lexicon, landmark.words)
        is_recorded = POSSIBLY_ON not in relation.relation
        if not landmark.name and (unknown_count > known_count or not is_recorded):
            return False
        subjects = compute_phrase_likelihood(grounding, replace(subject, links=[], negated=[], ranks=[]))
        landmarks = compute_phrase_likelihood(grounding, landmark)
        truths = grounding.compute_relation_truth(relation.relation)
        likelihoods = subjects[:, None] * (truths.T if relation.reverse else truths) * landmarks
        likelihood = likelihoods.max() / subjects.max() / max(landmarks.max(), MIN_LANDMARK_LIKELIHOOD)
        return bool(likelihood > (MIN_RECORDED_LIKELIHOOD if is_recorded else MIN_POSSIBLE_LIKELIHOOD))


def create_support_marker(
    bundle: Bundle, grounding: Grounding, disambiguator: SenseDisambiguator | None
) -> SupportMarker | None:
    """Return the marker for the scene of `grounding`, or None if no support phrase can be true of it."""
    if bundle.pack is None:
        return None
    if disambiguator and grounding.zero_shot:
        to_items = partial(disambiguator.to_items, is_present=grounding.zero_shot.is_present_as_non_piece)
        return SupportMarker(bundle.pack, grounding, to_items)
    return SupportMarker(bundle.pack, grounding, bundle.pack.to_items) if grounding.scene.support_pairs else None
