"""The parse tree of a referring expression, from either the grammar or the tagger."""

from dataclasses import dataclass, field

BETWEEN = "between"
DIAGONAL = "diagonal"  # marks a relation with two directions, as in "below and to the right"
# The support relations. No word has an underscore, so no learned relation has one of these names.
ON, IN, UNDER, HOLDING = "lies_on", "lies_in", "lies_under", "is_holding"
POSSIBLY_ON = "possibly_on"  # close enough to lie on the landmark, although vision has not recorded that
UPPER_RELATIONS = frozenset({ON, IN})
SUPPORT_RELATIONS = UPPER_RELATIONS | {UNDER, HOLDING, POSSIBLY_ON}


@dataclass
class Rank:
    """The `nth` matching object, ordered by the classifier of `word`."""

    word: str
    nth: int = 1


@dataclass
class SpatialRelation:
    """A relation to one landmark, or to two for "between"."""

    relation: tuple[str, ...]  # the classifiers whose scores add up to the relation's
    landmarks: list["Phrase"]
    reverse: bool = False  # the landmark stands in the relation: "with a T above it"
    order: int = 0  # 1 for "nearest to", -1 for "furthest from", else 0
    nth: int = 1

    @property
    def is_support(self) -> bool:
        """Whether it says that one object lies on or in the other."""
        return not SUPPORT_RELATIONS.isdisjoint(self.relation)


@dataclass
class Phrase:
    """The constraints on one object."""

    words: list[str] = field(default_factory=list)
    ranks: list[Rank] = field(default_factory=list)
    links: list[SpatialRelation] = field(default_factory=list)
    negated: list["Phrase"] = field(default_factory=list)
    clear: list[str] = field(default_factory=list)  # the words that are objective, such as "blue"
    # Zero-shot words, which are scored on the encoder's embeddings.
    name: str = ""  # the head noun
    hints: list[str] = field(default_factory=list)  # its materials, parts, likenesses and uses
    mentions: list[str] = field(default_factory=list)  # other objects that it is associated with

    def __bool__(self) -> bool:
        return bool(
            self.words or self.ranks or self.links or self.name or self.hints or self.mentions or any(self.negated)
        )

    def get_lexicon_words(self) -> list[str]:
        """Return the words for the bundle's classifiers, including those of nested phrases."""
        own_words = [*self.words, *(rank.word for rank in self.ranks)]
        return own_words + [word for phrase in self._get_nested_phrases() for word in phrase.get_lexicon_words()]

    def get_zero_shot_words(self) -> list[str]:
        """Return the words for the zero-shot classifier, including those of nested phrases."""
        own_words = [word for word in (self.name, *self.hints, *self.mentions) if word]
        return own_words + [word for phrase in self._get_nested_phrases() for word in phrase.get_zero_shot_words()]

    def find_support_relations(self) -> list[tuple["Phrase", SpatialRelation]]:
        """Return each support relation with the phrase that has it, including those of nested phrases."""
        own_pairs = [(self, relation) for relation in self.links if relation.is_support]
        return own_pairs + [pair for phrase in self._get_nested_phrases() for pair in phrase.find_support_relations()]

    def _get_nested_phrases(self) -> list["Phrase"]:
        return [*self.negated, *(landmark for relation in self.links for landmark in relation.landmarks)]


@dataclass
class Parse:
    """One interpretation of a description, with its prior probability."""

    phrase: Phrase
    prior: float = 1.0
    is_unfinished: bool = False  # a complement is missing, as after "next to the"
    opening: tuple[str, ...] = ()  # the target's words up to its noun, if it has one
