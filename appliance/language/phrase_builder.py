"""The mutable state of a phrase during parsing, and its conversion to the final phrase."""

from dataclasses import dataclass, field

from appliance.language.pack import LanguagePack
from appliance.language.parse import BETWEEN, Phrase, Rank, SpatialRelation
from appliance.language.words import NOUN_SUFFIX, PLAIN_PREFIX, RANK_PREFIX

NEAR, FAR = "near", "far"
OBJECTIVE_CLASSES = ("hue", "shape")  # the word classes that speakers agree on
SIDES = frozenset({"left", "right", "top", "bottom"})


@dataclass(eq=False, slots=True)
class PhraseBuilder:
    """A phrase under construction, linked to the phrase that it modifies."""

    parent: "PhraseBuilder | None" = None
    relation: SpatialRelation | None = None  # the relation of which this phrase is a landmark
    phrase: Phrase = field(default_factory=Phrase)
    has_noun: bool = False
    regions: list[tuple[str, bool]] = field(default_factory=list)  # with whether each selects within a group
    extreme: str = ""  # NEAR or FAR, waiting for "to you" or "from the left"
    nth: int = 0
    is_group: bool = False
    is_plural: bool = False
    clause_kind: str = ""  # "with", "like" or "verb" within a clause on parts, appearance or use
    part_words: set[str] = field(default_factory=set)  # the words for its parts, which vision may overlook
    is_selecting: bool = False  # past the verb in "there are two on the left; take the top one"

    def __bool__(self) -> bool:
        return bool(self.phrase or self.has_noun or self.regions or self.extreme)

    @property
    def depth(self) -> int:
        """The number of ancestors."""
        return 0 if self.parent is None else self.parent.depth + 1

    def get_hues(self, pack: LanguagePack) -> set[str]:
        """Return the phrase's words that are hues in `pack`."""
        return {word for word in self.phrase.words if pack.word_classes.get(word) == "hue"}

    def attach_to(self, owner: "PhraseBuilder", relation: SpatialRelation) -> None:
        """Become a landmark of `owner` through `relation`."""
        self.detach()
        self.parent, self.relation = owner, relation
        relation.landmarks.append(self.phrase)
        owner.phrase.links.append(relation)

    def detach(self) -> None:
        """Remove this phrase's relation from its parent."""
        if self.parent is not None:
            self.parent.phrase.links[:] = [
                relation for relation in self.parent.phrase.links if relation is not self.relation
            ]
        self.parent = self.relation = None

    def swap_with_parent(self) -> None:
        """Turn "the orange one with a yellow one above it" into a phrase about the yellow one."""
        owner, relation = self.parent, self.relation
        assert owner is not None
        assert relation is not None
        self.detach()
        if relation.order or relation.relation == (BETWEEN,):
            owner.attach_to(self, SpatialRelation((NEAR,), []))
        else:
            owner.attach_to(self, SpatialRelation(relation.relation, [], reverse=not relation.reverse))

    def begin_selection(self) -> None:
        """If the phrase denotes several objects, treat its ranks as regions and what follows as a selection."""
        self.is_selecting = self.is_group or self.is_plural
        if self.is_selecting:
            self._convert_ranks_to_regions()

    def _convert_ranks_to_regions(self) -> None:
        ranks = self.phrase.ranks
        side_ranks = [rank for rank in ranks if rank.nth == 1 and rank.word.removeprefix(RANK_PREFIX) in SIDES]
        self.phrase.words += [rank.word.removeprefix(RANK_PREFIX) for rank in side_ranks]
        ranks[:] = [rank for rank in ranks if rank not in side_ranks]

    def finalise(self, pack: LanguagePack, viewpoint: str) -> None:
        """Complete `phrase`. `viewpoint`, "you" or "me", is the origin of a bare "nearest"."""
        phrase = self.phrase
        if self.extreme:
            phrase.ranks.append(Rank(RANK_PREFIX + (viewpoint if self.extreme == NEAR else pack.opposites[viewpoint])))
        for region, is_within_group in self.regions:
            if region == "middle" and self.is_group:
                phrase.words.append("amid")
            elif ((self.is_group or self.is_selecting) and is_within_group) or (self.nth and not phrase.ranks):
                phrase.ranks.append(Rank(RANK_PREFIX + region))
            else:
                phrase.words.append(region)
        if self.nth > 1 and phrase.ranks:
            phrase.ranks[-1].nth = self.nth
        if len(phrase.ranks) > 1 and any(rank.nth > 1 for rank in phrase.ranks):
            self._convert_ranks_to_regions()  # "on the far right, the second from the top"
        if self.is_group and phrase.name:  # "a pair of scissors", "the bunch of keys"
            groups = {word for word in phrase.words if pack.word_classes.get(word) == "group"}
            phrase.words[:] = [word for word in phrase.words if word not in (*pack.naming.numbers, *groups)]
        elif self.is_group:
            kinds = {pack.word_classes.get(word) for word in phrase.words}
            if "shape" in kinds and "group" not in kinds:  # "the two red crosses" need not lie together
                phrase.words[:] = [word for word in phrase.words if word not in pack.naming.numbers]
        phrase.words[:] = dict.fromkeys(phrase.words)
        phrase.clear = [word for word in phrase.words if self._is_objective(pack, word.removeprefix(PLAIN_PREFIX))]

    def _is_objective(self, pack: LanguagePack, word: str) -> bool:
        return word not in self.part_words and (
            pack.word_classes.get(word) in OBJECTIVE_CLASSES or word.endswith(NOUN_SUFFIX)
        )
