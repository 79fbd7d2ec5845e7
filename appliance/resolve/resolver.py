"""Parse words and resolve them against a scene, at once or incrementally as they are added and revoked."""

from collections.abc import Sequence

import numpy as np

from appliance.core.scene import Scene
from appliance.language import grammar
from appliance.language.parse import Parse, Phrase
from appliance.language.senses import SenseDisambiguator, UtteranceForm
from appliance.language.words import STOP
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.zero_shot_grounding import ZeroShotGrounding, find_pending_embeddings
from appliance.resolve.belief import Belief
from appliance.resolve.paper import compute_paper_posterior
from appliance.resolve.parse_scoring import ParseScorer, count_known_words
from appliance.resolve.supports import create_support_marker
from appliance.resolve.vocabulary_extensions import (
    get_sense_disambiguator,
    get_typo_corrections,
    get_zero_shot_classifier,
)

MAX_WORDS = 400


def parse_description(bundle: Bundle, words: Sequence[str]) -> list[Parse]:
    """Return the parses of `words` from the grammar of `bundle`, or from its tagger if it has no pack."""
    if bundle.pack:
        return grammar.parse_words(bundle.pack, words)
    return bundle.tagger.parse_words([word for word in words if word != STOP])


class Resolver:
    """Resolves words against one scene. A belief depends on the words alone, not on the edits that led to them.

    With `literal`, typos are not corrected. Bundles store that belief as their self-test, so it must not change.
    """

    def __init__(self, bundle: Bundle, scene: Scene, literal: bool = False) -> None:
        self.bundle, self.scene = bundle, scene
        has_embeddings = any(obj.embedding is not None for obj in scene.objects)
        zero_shot = get_zero_shot_classifier(bundle) if has_embeddings else None
        self.grounding = Grounding(bundle.lexicon, scene, ZeroShotGrounding(zero_shot, scene) if zero_shot else None)
        self._disambiguator = get_sense_disambiguator(bundle) if zero_shot else None
        self._typo_corrections = {} if literal else get_typo_corrections(bundle, self._disambiguator)
        self._scorer = ParseScorer(self.grounding, has_pack=bundle.pack is not None, literal=literal)
        self._support_marker = None if literal else create_support_marker(bundle, self.grounding, self._disambiguator)
        self._words: list[str] = []

    def add_word(self, word: str) -> Belief:
        """Append `word` to the incremental input, and return the new belief."""
        self._words.append(word)
        return self.resolve(self._words)

    def revoke_word(self) -> Belief:
        """Remove the last word of the incremental input, and return the new belief."""
        self._words.pop()
        return self.resolve(self._words)

    def resolve(self, words: Sequence[str]) -> Belief:
        """Return the belief given the last MAX_WORDS of `words`. The incremental input is unaffected."""
        words = words[-MAX_WORDS:]
        if not len(self.scene):
            return Belief(np.zeros(0), Phrase(), max_likelihood=0)
        if self.bundle.lexicon.vocabulary.method == "paper":
            return self._resolve_with_paper_model([word for word in words if word != STOP])
        has_typo = not self._typo_corrections.keys().isdisjoint(words)
        if has_typo:
            words = [self._typo_corrections.get(word, word) for word in words]
        words = self.mark_supports(words)
        if self._disambiguator is None:
            form = UtteranceForm.DOUBTFUL if has_typo else UtteranceForm.DESCRIPTION
            return self._scorer.compute_belief(
                self._add_flat_parses(words, parse_description(self.bundle, words)), form
            )
        return self._resolve_with_zero_shot(self._disambiguator, words, has_typo)

    def mark_supports(self, words: Sequence[str]) -> list[str]:
        """Return `words` with a marker for each phrase, such as "on", that says what lies on or in what here."""
        return self._support_marker.mark_words(words) if self._support_marker else list(words)

    def is_known_word(self, word: str) -> bool:
        """Return whether `word` has a classifier, or is part of an everyday word and the scene has embeddings."""
        return self.bundle.lexicon.has_word(word) or (
            self._disambiguator is not None and word in self._disambiguator.pack.words
        )

    def needs_embeddings(self, words: Sequence[str]) -> bool:
        """Return whether `words` contain an everyday word while an object's embedding is pending."""
        if not find_pending_embeddings(self.scene):
            return False
        disambiguator = get_sense_disambiguator(self.bundle)
        return disambiguator is not None and disambiguator.has_zero_shot_word(words[-MAX_WORDS:])

    def _add_flat_parses(self, words: Sequence[str], parses: list[Parse]) -> list[Parse]:
        return self._support_marker.add_flat_parses(words, parses) if self._support_marker else parses

    def _resolve_with_zero_shot(
        self, disambiguator: SenseDisambiguator, words: Sequence[str], has_typo: bool
    ) -> Belief:
        zero_shot, pack = self.grounding.zero_shot, self.bundle.generation_pack
        assert zero_shot is not None
        items = disambiguator.to_items(words, zero_shot.is_present_as_non_piece)
        parses = grammar.parse_items(pack, items)
        form = UtteranceForm.DESCRIPTION
        if parses[0].phrase.get_zero_shot_words():
            form = disambiguator.classify_form(items)
        if has_typo and form is UtteranceForm.DESCRIPTION:
            form = UtteranceForm.DOUBTFUL
        belief = self._scorer.compute_belief(self._add_flat_parses(words, parses), form)
        head_noun = belief.phrase.name
        if not head_noun and not belief.has_match:  # "the cup" matches no U, so it has its everyday sense
            head_noun = grammar.parse_items(pack, disambiguator.to_items(words, lambda _: True))[0].phrase.name
        is_absent = head_noun and belief.is_description and not zero_shot.is_present(head_noun)
        return belief._replace(absent=head_noun) if is_absent else belief

    def _resolve_with_paper_model(self, words: list[str]) -> Belief:
        _, tags = self.bundle.tagger.decode_taggings(words)[0]
        known_count, _ = count_known_words(self.bundle.lexicon, words)
        return Belief(compute_paper_posterior(self.grounding, words, tags), Phrase(words), known_count > 0)
