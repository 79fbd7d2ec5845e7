"""Select the words of a turn that describe a confirmed target or its landmark.

A word is grounded if it is true of the target, or of a landmark that the turn relates to the target.
"""

from collections.abc import Sequence

from appliance.language.pack import Item, LanguagePack
from appliance.language.supports import expand_markers
from appliance.language.words import NOUN_SUFFIX, STOP, UNK_TOKEN
from appliance.resolve.new_words import DESCRIPTIVE_KINDS, find_new_word_indices, has_personal_word, redact_utterance
from appliance.resolve.resolver import Resolver
from appliance.resolve.vocabulary_extensions import get_sense_disambiguator

MIN_POSTERIOR_RATIO = 0.3  # of the target's posterior to the highest one
# About 1 random noun in 100 reaches MIN_TARGET_TRUTH. Any object may be a landmark, so its threshold is higher.
MIN_TARGET_TRUTH, MIN_LANDMARK_TRUTH = 0.3, 0.5
MAX_WORDS = 80  # of one turn; each of its prefixes is resolved
# After an item of one of these kinds, the words may be about another object than the target.
LANDMARK_OPENERS = frozenset({"rel", "with", "extreme", "not"})
CLOSING_KINDS = (DESCRIPTIVE_KINDS | {"head", "it", "table", "view", "everyday"}) - {"rel", "extreme"}
DANGLING_KINDS = frozenset("det rel with and or not is of like repair pick stop".split())
NOUN_PHRASE_KINDS = frozenset({"word", "than", "everyday", "head"})
PREPOSITIONS = (Item("to"), Item("from"))

Span = tuple[int, int, tuple[Item, ...]]


class TargetWordFilter:
    """The privacy filter for any turn of a round whose target is the object at `target_index`."""

    def __init__(self, resolver: Resolver, target_index: int) -> None:
        self._resolver, self._target_index = resolver, target_index
        self._pack = resolver.bundle.generation_pack
        disambiguator = get_sense_disambiguator(resolver.bundle) if resolver.grounding.zero_shot else None
        self._extended_pack = disambiguator.pack if disambiguator else self._pack
        self._disambiguator = disambiguator

    def select_grounded(self, turn: Sequence[str]) -> list[str]:
        """Return the longest grounded prefix of the description in `turn`, less ungrounded modifiers of its noun."""
        words = self._remove_ungrounded_modifiers(self._extract_description(turn))
        limit = min((start for start, _, _ in self._find_ungrounded(words)), default=len(words))
        for _, end, _ in reversed(self._extended_pack.match_spans(words[:limit])):
            is_complete = _is_complete(self._extended_pack.to_items(words[:end]), is_truncated=end < len(words))
            if is_complete and self._is_true(words[:end]):
                return expand_markers(words[:end])
        return []

    def is_grounded(self, turn: Sequence[str]) -> bool:
        """Return whether every word of `turn` is grounded, and the whole is true of the target."""
        return not self._find_ungrounded(self._resolver.mark_supports(turn)) and self._is_true(turn)

    def _extract_description(self, turn: Sequence[str]) -> list[str]:
        return self._resolver.mark_supports(redact_utterance(self._resolver, turn[:MAX_WORDS]))

    def _is_true(self, words: Sequence[str]) -> bool:
        belief = self._resolver.resolve(words)
        is_likely = belief.posterior[self._target_index] > MIN_POSTERIOR_RATIO * belief.posterior.max()
        return bool(belief.is_description and belief.has_match and is_likely)

    def _can_ground(self, form: str) -> bool:
        """Return whether the encoder scores `form` on the target. If so, it is no new name, whatever the outcome."""
        is_embedded = self._resolver.scene.objects[self._target_index].embedding is not None
        return is_embedded and self._disambiguator is not None and form in self._disambiguator.forms

    def _remove_ungrounded_modifiers(self, words: list[str]) -> list[str]:
        """Return `words` without the ungrounded ones before the last grounded content word of their first phrase."""
        ungrounded_starts = {start for start, _, _ in self._find_ungrounded(words)}
        selected_words: list[str] = []
        length = 0  # of the prefix that `kept` replaces
        for start, end, items in self._extended_pack.match_spans(words):
            kind = items[0].kind if items else ""
            if kind not in NOUN_PHRASE_KINDS and (start > 0 or kind != "det"):
                break
            if start not in ungrounded_starts:
                selected_words, length = [*selected_words, *words[start:end]], end
            if kind == "head":
                break
        return [*selected_words, *words[length:]]

    def _find_ungrounded(self, words: Sequence[str]) -> list[Span]:
        """Return the open-class spans that are true of no possible referent. `_is_true` judges the others."""
        return [
            (start, end, items)
            for start, end, items in self._extended_pack.match_spans(words)
            if not self._is_closed_class(form := " ".join(words[start:end]), items)
            and not self._is_true_of_referent(form, self._has_landmark(words[:start]))
            and not (self._can_ground(form) and self._ends_with_true_verb(words[:start]))
        ]

    def _ends_with_true_verb(self, words: Sequence[str]) -> bool:
        """Return whether `words` end in a use of the target, whose object need not be true of it: "cut paper"."""
        assert self._disambiguator is not None
        items = [item for item in self._disambiguator.to_items(words, lambda _: True) if item.kind != "det"]
        return any(kind == "verb" and value and self._is_true_of_referent(value, False) for kind, value in items[-1:])

    def _is_closed_class(self, form: str, items: tuple[Item, ...]) -> bool:
        if form == STOP or form in self._pack.word_classes or form in self._pack.phrases:
            return True
        return form != UNK_TOKEN and not any(item.kind in ("word", "everyday") for item in items)

    def _has_landmark(self, words: Sequence[str]) -> bool:
        return any(item.kind in LANDMARK_OPENERS or item in PREPOSITIONS for item in self._pack.to_items(words))

    def _is_true_of_referent(self, form: str, may_be_landmark: bool) -> bool:
        grounding = self._resolver.grounding
        variants = (form, form + NOUN_SUFFIX, form.removesuffix(self._pack.naming.plural_ending) + NOUN_SUFFIX)
        truths = [grounding.compute_joint_truth([word]) for word in variants if word in grounding.lexicon.words]
        if grounding.zero_shot and self._disambiguator and form in self._disambiguator.forms:
            truths.append(grounding.zero_shot.get_truth(form))
        return any(
            truth[self._target_index] >= MIN_TARGET_TRUTH or (may_be_landmark and truth.max() >= MIN_LANDMARK_TRUTH)
            for truth in truths
        )


class FinalTurnFilter(TargetWordFilter):
    """The privacy filter for the turn that led straight to the confirmation, which may teach a word.

    `accepts_new_noun` is set if the outcome shows that a noun which cannot be grounded was the target's name.
    """

    def __init__(self, resolver: Resolver, target_index: int, accepts_new_noun: bool = False) -> None:
        super().__init__(resolver, target_index)
        self._accepts_new_noun = accepts_new_noun

    def select_final(self, turn: Sequence[str]) -> list[str]:
        """Return the words to store of `turn`.

        It is kept whole if it has only the pack's own words, or one new name in an otherwise true description.
        """
        if self._find_ungrounded(self._resolver.mark_supports(turn)) and not self.has_new_name(turn):
            return self.select_grounded(turn)
        words = self._extract_description(turn)
        return expand_markers(trim_incomplete_end(self._extended_pack, words, is_truncated=False))

    def has_new_name(self, turn: Sequence[str]) -> bool:
        """Return whether `turn` is a true description but for one word, which the outcome shows to name the target."""
        turn = self._resolver.mark_supports(turn)
        spans = self._find_ungrounded(turn)
        if len(spans) != 1 or has_personal_word(self._pack, turn):
            return False
        start, end, _ = spans[0]
        kinds = [item.kind for item in self._pack.to_items(turn[:start])]
        if self._has_landmark(turn[:start]) or (kinds.count("det") > 1 and "like" not in kinds):
            return False
        if self._can_ground(" ".join(turn[start:end])):
            return False
        # "The zonk under the stairs" may be about any location, unlike "the zonky one under the stairs".
        if not is_modifier(self._pack, turn, start, end) and (self._has_landmark(turn) or not self._accepts_new_noun):
            return False
        if not self._resolver.is_known_word(turn[start]) and start not in find_new_word_indices(self._resolver, turn):
            return False
        rest = [*turn[:start], *turn[end:]]
        return self._is_true(rest) or not any(item.kind in DESCRIPTIVE_KINDS for item in self._pack.to_items(rest))

    def is_better_decoding(self, first: Sequence[str], second: Sequence[str]) -> bool:
        """Return whether `second`, decoded with no grammar, is `first` with a new name in place of misheard words.

        `first` must already refer to the target, by a true word or as "the ... one". `second` must lose no true word,
        and add no other content word.
        """
        if not self.has_new_name(second):
            return False
        true_words = {word for word in first if self.is_grounded([word])}
        if not true_words and Item("head") not in self._pack.to_items(first):
            return False
        added = [word for word in second if word not in first]
        added_count = sum(item.kind in DESCRIPTIVE_KINDS | {"everyday"} for item in self._extended_pack.to_items(added))
        return true_words <= set(second) and added_count == 1

    def _is_true_of_referent(self, form: str, may_be_landmark: bool) -> bool:
        """Also accept a weakly true everyday word if it ranks the target first, which the confirmation supports."""
        if super()._is_true_of_referent(form, may_be_landmark):
            return True
        zero_shot = self._resolver.grounding.zero_shot
        if zero_shot is None or not self._can_ground(form):
            return False
        return zero_shot.is_present(form) and int(zero_shot.get_truth(form).argmax()) == self._target_index


def is_modifier(pack: LanguagePack, words: Sequence[str], start: int, end: int) -> bool:
    """Return whether `words[start:end]` qualify a placeholder noun: "the zonky one", "the one like a zonk".

    Such a phrase picks among the objects in view. In "the red wine" the word is the noun, which may name anything.
    """
    before = [item.kind for item in pack.to_items(words[:start]) if item.kind != "det"]
    if "like" in before[-1:] and "head" in before:
        return True
    after = (item.kind for item in pack.to_items(words[end:]) if item.kind not in ("word", "than"))
    return next(after, "") == "head"


def trim_incomplete_end(pack: LanguagePack, words: Sequence[str], is_truncated: bool) -> list[str]:
    """Return the longest prefix of `words` that is a complete description. `is_truncated` if the turn continued."""
    for _, end, _ in reversed(pack.match_spans(words)):
        if _is_complete(pack.to_items(words[:end]), is_truncated or end < len(words)):
            return list(words[:end])
    return []


def _is_complete(items: Sequence[Item], is_truncated: bool) -> bool:
    """Return whether a description can end with `items`, unlike "next to the" or "the stapler that"."""
    if not items or items[-1] in PREPOSITIONS:
        return False
    kinds = [item.kind for item in items]
    if kinds[-1] == "letter" and kinds[-2:-1] in (["head"], ["everyday"], ["is"]):  # the pronoun in "the thing you"
        return not is_truncated and items[-1].value not in ("u", "i")
    if is_truncated:
        return kinds[-1] in CLOSING_KINDS
    # A relative clause may strand its preposition: "the thing you cut paper with".
    is_stranded = kinds[-1] == "with" and kinds[-2:-1] == ["everyday"] and not {"letter", "verb"}.isdisjoint(kinds)
    return is_stranded or kinds[-1] not in DANGLING_KINDS
