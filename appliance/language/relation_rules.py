"""The parser's rules for spatial relations and their landmarks."""

from appliance.language.lookahead import REGION_BY_DIRECTION, DirectionSpan
from appliance.language.parse import SpatialRelation
from appliance.language.parser_state import INDEFINITE, MAX_LANDMARK_DEPTH, ParserState
from appliance.language.phrase_builder import PhraseBuilder


def try_parse_relation(state: ParserState) -> bool:
    """Parse a region word as a relation, as in "to the left and above the cross". Return whether it was one."""
    if not state.root.has_noun and not state.root.phrase.words:
        return False
    span = state.cursor.scan_direction(0)
    introduces_landmark = state.peek(span.item_count).kind == "is" and state.peek(span.item_count + 1) == INDEFINITE
    # "At the top, left of the cross" may well be a region and then a relation.
    is_diagonal = len(span.directions) > 1 and span.has_object and state.take_first_alternative()
    if not (span.directions and (span.is_anaphoric or is_diagonal or (introduces_landmark and state.root.has_noun))):
        return False
    _parse_relation(state, span)
    return True


def handle_rel(state: ParserState, _: str) -> None:
    """Parse the relation that starts at the current item."""
    _parse_relation(state, state.cursor.scan_direction(0))


def _parse_relation(state: ParserState, span: DirectionSpan) -> None:
    state.cursor.index += span.item_count - 1
    relation_words, next_item = span.relation_words, state.peek(1)
    relation = state.current.relation
    if next_item.kind == "table":  # "left of the table" is a region
        state.current.regions += [
            (REGION_BY_DIRECTION[direction], False) for direction in span.directions if direction in REGION_BY_DIRECTION
        ]
    elif span.is_anaphoric and state.antecedent is not None:
        state.antecedent.attach_to(state.root, SpatialRelation(relation_words, []))
    elif (span.is_anaphoric and next_item.kind == "det") or (next_item.kind == "is" and state.peek(2).kind == "det"):
        state.current = state.root  # "below it is a purple one"
        open_relation(state, SpatialRelation(relation_words, [], reverse=True))
    elif span.is_anaphoric:
        return
    elif state.repaired_classes is not None and relation and not state.repaired_classes:
        relation.relation, state.repaired_classes = relation_words, None
    else:
        if state.current and relation:
            choose_attachment(state)
        open_relation(state, SpatialRelation(relation_words, []))


def open_relation(state: ParserState, relation: SpatialRelation) -> None:
    """Attach `relation` to the current phrase, and continue in its landmark."""
    owner, antecedent = state.current if state.current.depth < MAX_LANDMARK_DEPTH else state.root, state.antecedent
    if (
        antecedent is not None
        and owner is state.root
        and state.cursor.scan_noun_phrase(2).hues & antecedent.get_hues(state.pack)
    ):
        # "There is a blue one; take the yellow one behind that blue one."
        antecedent.attach_to(owner, relation)
        state.current, state.antecedent = antecedent, None
        state.cursor.index += state.peek(1).kind == "det"
    else:
        owner.phrase.links.append(relation)
        add_landmark(state, owner, relation)


def add_landmark(state: ParserState, owner: PhraseBuilder, relation: SpatialRelation) -> None:
    """Start a new landmark phrase of `relation`, which belongs to `owner`."""
    state.current = PhraseBuilder(owner, relation)
    state.builders.append(state.current)
    relation.landmarks.append(state.current.phrase)
    state.repaired_classes = None


def choose_attachment(state: ParserState) -> None:
    """Resolve an attachment ambiguity: in "the one beside the cross on the left", either may be on the left."""
    current = state.current
    if (
        current.relation
        and current.parent is not None
        and state.repaired_classes is None
        and not state.take_first_alternative()
    ):
        state.current = current.parent
