"""A cursor over a description's items, with the lookahead that the parser needs."""

from typing import NamedTuple

from appliance.language.pack import Item, LanguagePack
from appliance.language.parse import DIAGONAL

END = Item("stop")
REGION_BY_DIRECTION = {"above": "top", "below": "bottom", "left": "left", "right": "right"}
DIRECTION_BY_REGION = {region: direction for direction, region in REGION_BY_DIRECTION.items()}
HORIZONTAL, VERTICAL = frozenset({"left", "right"}), frozenset({"above", "below"})
DESCRIPTIVE_KINDS = frozenset({"word", "than", "same", "noun", "hint"})
NOUN_PHRASE_STARTS = DESCRIPTIVE_KINDS | {"det", "number", "head"}
NOUN_PHRASE_KINDS = DESCRIPTIVE_KINDS | {"head", "number", "is"}
PRENOMINAL_KINDS = frozenset({"place", "rank", "nth", "extreme", "and"})


class DirectionSpan(NamedTuple):
    """A run of items that expresses a direction, such as "below and to the right of it"."""

    directions: tuple[str, ...] = ()  # one relation, or the two that make a diagonal
    item_count: int = 0
    is_relational: bool = False  # "above" is, and "at the top" is not
    is_anaphoric: bool = False  # it ends in "it"
    has_object: bool = False  # a landmark follows

    @property
    def relation_words(self) -> tuple[str, ...]:
        """The words of the relation's classifiers."""
        return (*sorted(self.directions), DIAGONAL) if len(self.directions) > 1 else self.directions


class NounPhrase(NamedTuple):
    """The extent and contents of an upcoming noun phrase."""

    end: int  # the offset of the first item after it
    hues: frozenset[str]
    kinds: frozenset[str]  # of its items, with a word's class for a word, and "plural" for a plural head


class ItemCursor:
    """A position in `items`. Every offset is relative to the current item."""

    def __init__(self, pack: LanguagePack, items: list[Item]) -> None:
        self._pack, self.items, self.index = pack, items, 0
        self._is_device_viewpoint = Item("view", "you") in items
        self.addresses_device = any(value == "you" or kind == "yours" for kind, value in items)

    def peek(self, offset: int) -> Item:
        """Return the item at `offset`, or END beyond either end."""
        index = self.index + offset
        return self.items[index] if 0 <= index < len(self.items) else END

    def remove_items(self, offset: int, count: int) -> None:
        """Remove `count` items from `offset` on."""
        start = self.index + offset
        self.items = self.items[:start] + self.items[start + count :]

    def to_visitor_frame(self, direction: str, offset: int = 0) -> str:
        """Return `direction` in the visitor's frame: mirrored if the description takes the device's viewpoint."""
        if self._is_device_viewpoint and direction in HORIZONTAL and self.peek(offset + 1).kind != "yours":
            return self._pack.opposites[direction]
        return direction

    def scan_noun_phrase(self, offset: int) -> NounPhrase:
        """Return the noun phrase that starts at `offset`."""
        hues: set[str] = set()
        kinds: set[str] = set()
        while True:
            kind, value = self.peek(offset)
            if kind not in NOUN_PHRASE_KINDS and not self._continues_noun_phrase(
                offset, not kinds.isdisjoint(("head", "plural"))
            ):
                return NounPhrase(offset, frozenset(hues), frozenset(kinds))
            if kind == "word":
                kind = self._pack.word_classes.get(value, kind)
            elif value == "many":
                kind = "plural"
            if kind == "hue":
                hues.add(value)
            kinds.add(kind)
            offset += 1

    def _continues_noun_phrase(self, offset: int, is_after_head: bool) -> bool:
        kind, next_kind = self.peek(offset).kind, self.peek(offset + 1).kind
        if is_after_head:
            return kind == "and" and next_kind in ("than", "same")
        return kind in PRENOMINAL_KINDS and (next_kind in DESCRIPTIVE_KINDS or next_kind == "head")

    def scan_direction(self, offset: int) -> DirectionSpan:
        """Return the direction that starts at `offset`, or an empty span."""
        first = self._get_direction(offset)
        if not first:
            return DirectionSpan()
        directions, is_relational = [first], self.peek(offset).kind == "rel"
        end, is_anaphoric = self._skip_complement(offset)
        second_offset = end + (self.peek(end).kind == "and")
        second = self._get_direction(second_offset)
        if {first, second} & HORIZONTAL and {first, second} & VERTICAL:
            second_end, is_second_anaphoric = self._skip_complement(second_offset)
            # In "above it and left of the cross", each has a landmark of its own.
            if not (is_anaphoric and self._has_object(second_end)):
                directions.append(second)
                is_relational |= self.peek(second_offset).kind == "rel"
                end, is_anaphoric = second_end, is_anaphoric or is_second_anaphoric
        return DirectionSpan(tuple(directions), end - offset, is_relational, is_anaphoric, self._has_object(end))

    def _get_direction(self, offset: int) -> str:
        kind, value = self.peek(offset)
        if kind == "rel" and value in ("front", "behind"):
            # A speaker who says "your left" also means the device's front.
            return "above" if (value == "front") == self.addresses_device else "below"
        if kind == "rel":
            return self.to_visitor_frame(value, offset)
        return (
            self.to_visitor_frame(DIRECTION_BY_REGION.get(value, ""), offset) if kind in ("to", "place", "way") else ""
        )

    def _skip_complement(self, offset: int) -> tuple[int, bool]:
        """Return the offset after the direction at `offset` and its "of" or "it", and whether it had an "it"."""
        takes_object = self.peek(offset).kind == "rel"
        offset += 1
        if self.peek(offset).kind == "yours":
            offset += 1
        if self.peek(offset) in (Item("of"), Item("from")) and not takes_object:
            offset, takes_object = offset + 1, True
        if takes_object and self.peek(offset).kind == "it":
            return offset + 1, True
        return offset, False

    def _has_object(self, end: int) -> bool:
        takes_object = self.peek(end - 1).kind in ("rel", "of", "from", "yours")
        return takes_object and self.peek(end).kind in NOUN_PHRASE_STARTS


def disambiguate_items(pack: LanguagePack, items: list[Item]) -> list[Item]:
    """Return `items` with each context-dependent kind ("letter" and "is") resolved."""
    resolved: list[Item] = []
    for item, next_item in zip(items, [*items[1:], END], strict=False):
        if item.kind not in ("letter", "is"):
            resolved.append(item)
            continue
        previous_item = resolved[-1] if resolved else END
        if item.kind == "is":  # the "that" of "take that orange one"
            is_demonstrative = previous_item.kind in ("pick", "rel") and next_item.kind in DESCRIPTIVE_KINDS
            resolved.append(Item("det") if is_demonstrative else item)
        elif next_item.kind == "verb" and previous_item.kind != "det":
            resolved.append(item)  # as the subject of "you cut paper with it"
        elif (
            previous_item.kind == "det"
            or next_item == Item("head", "shape")
            or pack.word_classes.get(previous_item.value) == "hue"
        ):
            resolved.append(Item("word", item.value))  # "I", "you" and "why" name shapes only where a noun can stand
    return resolved
