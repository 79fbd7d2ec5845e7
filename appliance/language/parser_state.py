"""The mutable state of one pass of the parser, on which its rules operate."""

from appliance.language.lookahead import ItemCursor
from appliance.language.pack import Item, LanguagePack
from appliance.language.phrase_builder import PhraseBuilder

MAX_LANDMARK_DEPTH = 4  # a deeper landmark attaches to the target
INDEFINITE, THERE_IS = Item("det", "new"), Item("is", "there")


class ParserState:
    """A position in `items` and the phrases built so far. The first pass takes the likelier of two alternatives."""

    def __init__(self, pack: LanguagePack, items: list[Item], is_first_pass: bool) -> None:
        self.pack, self._is_first_pass = pack, is_first_pass
        self.cursor = ItemCursor(pack, items)
        self.peek = self.cursor.peek
        self.root = self.current = PhraseBuilder()  # the target, and the phrase that the next word joins
        self.builders = [self.root]
        self.antecedent: PhraseBuilder | None = None  # the phrase that preceded a "take" which began another target
        self.repaired_classes: set[str] | None = None  # those replaced in this self-repair; None outside one
        self.opening: tuple[str, ...] = ()  # the target's words up to its noun
        self.is_ambiguous = False

    def take_first_alternative(self) -> bool:
        """Record an ambiguity, and return whether this pass takes the likelier alternative."""
        self.is_ambiguous = True
        return self._is_first_pass

    def get_class_at(self, offset: int) -> str | None:
        """Return the word class, such as "hue", of the item at `offset` from the current one."""
        return self.pack.word_classes.get(self.peek(offset).value)
