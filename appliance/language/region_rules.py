"""The parser's rules for regions, superlatives and ordinals."""

from appliance.language.lookahead import HORIZONTAL
from appliance.language.parse import Rank, SpatialRelation
from appliance.language.parser_state import ParserState
from appliance.language.phrase_builder import FAR, NEAR
from appliance.language.relation_rules import choose_attachment, open_relation, try_parse_relation
from appliance.language.words import RANK_PREFIX


def handle_place(state: ParserState, region: str) -> None:
    """Add `region`, unless it begins a relation."""
    if not try_parse_relation(state):
        _add_region(state, region, before_noun=state.peek(-1).kind != "to")


def handle_way(state: ParserState, _: str) -> None:
    """Parse a bare direction if it begins a relation."""
    try_parse_relation(state)


def _add_region(state: ParserState, region: str, before_noun: bool) -> None:
    if state.current.has_noun and state.peek(-1).kind not in ("place", "to"):
        choose_attachment(state)
    current, region = state.current, state.cursor.to_visitor_frame(region)
    if state.repaired_classes is not None:
        conflicting = (state.pack.opposites.get(region), "middle")
        current.regions = [entry for entry in current.regions if entry[0] not in conflicting]
        current.phrase.ranks[:] = [
            rank for rank in current.phrase.ranks if rank.word.removeprefix(RANK_PREFIX) not in (region, *conflicting)
        ]
    current.regions.append((region, current.is_selecting or before_noun))


def handle_rank(state: ParserState, word: str) -> None:
    """Add the superlative in the direction `word`."""
    if state.current.has_noun:
        choose_attachment(state)
    if state.repaired_classes is not None:
        state.current.phrase.ranks.clear()
    _add_rank(state, state.cursor.to_visitor_frame(word))


def _add_rank(state: ParserState, direction: str) -> None:
    current = state.current
    current.phrase.ranks.append(Rank(RANK_PREFIX + direction, current.nth or 1))
    current.extreme, current.nth = "", 0


def handle_nth(state: ParserState, number: str) -> None:
    """Store the ordinal `number` for the next rank."""
    state.current.nth = int(number)


def handle_extreme(state: ParserState, extreme: str) -> None:
    """Store `extreme`, NEAR or FAR, until its origin follows."""
    if state.current.has_noun:
        choose_attachment(state)
    state.current.extreme = extreme
    if state.current.has_noun and state.peek(1).kind == "det":  # "the one nearest the cross"
        _rank_by_landmark(state)


def handle_to(state: ParserState, direction: str) -> None:
    """Parse "to `direction`" as a rank, a relation or a region. An empty `direction` precedes a landmark."""
    extreme = state.current.extreme
    if not direction:
        _rank_by_landmark(state)
    elif extreme == FAR and direction in ("you", "me"):
        handle_from(state, direction)
    elif extreme == NEAR or (extreme and (state.peek(-1).kind == "extreme" or direction in HORIZONTAL)):
        _add_rank(state, state.cursor.to_visitor_frame(direction))
    elif not try_parse_relation(state):
        _add_region(state, direction, before_noun=False)


def handle_from(state: ParserState, direction: str) -> None:
    """Parse "from `direction`" as the origin of a rank. An empty `direction` precedes a landmark."""
    current = state.current
    if not direction:
        _rank_by_landmark(state)
    elif current.extreme or current.nth:
        direction = state.cursor.to_visitor_frame(direction)
        _add_rank(state, state.pack.opposites.get(direction, "edge") if current.extreme == FAR else direction)


def _rank_by_landmark(state: ParserState) -> None:
    current = state.current
    if state.peek(1).kind == "word" and state.peek(2).kind not in ("word", "head", "noun", "hint"):
        current.extreme = ""  # "closest to purple" compares colours, not locations
    elif current.extreme and state.peek(1).kind in ("det", "word", "number", "noun"):
        relation = SpatialRelation((NEAR,), [], order=1 if current.extreme == NEAR else -1, nth=current.nth or 1)
        current.extreme, current.nth = "", 0
        open_relation(state, relation)
