"""The parser's rules for phrase boundaries, negation and self-repair."""

from appliance.language.lookahead import DirectionSpan, NounPhrase
from appliance.language.parse import BETWEEN, SUPPORT_RELATIONS, SpatialRelation
from appliance.language.parser_state import INDEFINITE, MAX_LANDMARK_DEPTH, THERE_IS, ParserState
from appliance.language.phrase_builder import NEAR, PhraseBuilder
from appliance.language.relation_rules import add_landmark, open_relation


def handle_det(state: ParserState, _: str) -> None:
    """Start another noun phrase, unless the determiner opens the current one."""
    current = state.current
    if (
        current
        and not (current.relation and not current.phrase)
        and state.peek(-1).kind not in ("like", "repair", "nth", "number")
    ):
        begin_noun_phrase(state)


def handle_with(state: ParserState, _: str) -> None:
    """Open a clause on the object's parts, or a reverse landmark."""
    current = state.current
    if current.has_noun:
        current.clause_kind = "with"
    next_phrase = state.cursor.scan_noun_phrase(1)
    has_support = state.peek(next_phrase.end).kind == "rel" and state.peek(next_phrase.end).value in SUPPORT_RELATIONS
    if current and (state.peek(1).kind in ("word", "than", "head") or (has_support and next_phrase.kinds)):
        _try_parse_reverse_landmark(state, next_phrase, is_introduced=True)


def begin_noun_phrase(state: ParserState) -> None:
    """Start a later noun phrase as a landmark, as the actual target, or as an apposition."""
    current, previous_item, next_phrase = state.current, state.peek(-1), state.cursor.scan_noun_phrase(1)
    is_indefinite = state.peek(0) == INDEFINITE and previous_item.kind not in ("is", "or", "of") and state.root.has_noun
    if _try_parse_reverse_landmark(
        state, next_phrase, is_introduced=previous_item.kind == "with" or previous_item == THERE_IS or is_indefinite
    ):
        return
    if previous_item.kind in ("and", "or") and current.relation:
        _add_coordinated_landmark(state)
    elif previous_item.kind == "pick" and _is_different_object(state, next_phrase):
        _begin_target(state, next_phrase)
    elif previous_item.kind not in ("or", "with") and (
        _is_different_object(state, next_phrase) or (is_indefinite and "than" in next_phrase.kinds)
    ):
        state.current = state.root
        open_relation(state, SpatialRelation((NEAR,), []))
    elif previous_item.kind not in ("is", "or", "of", "with"):
        state.current = state.root


def _try_parse_reverse_landmark(state: ParserState, next_phrase: NounPhrase, is_introduced: bool) -> bool:
    """Parse a landmark located relative to the target: "with a blue bar above it". Return whether it was one."""
    span = state.cursor.scan_direction(next_phrase.end)
    if not span.is_anaphoric:
        if not is_introduced or not (state.root.has_noun or state.root.phrase.words):
            return False
        if span.has_object:
            span = DirectionSpan()
        if not span.is_relational and not _may_be_landmark(state, next_phrase, span):
            return False
        # "With a black dot" may describe the target itself.
        if not span.is_relational and not state.take_first_alternative():
            return False
    state.cursor.remove_items(next_phrase.end, span.item_count)
    if state.peek(-1).kind == "pick" and len(state.builders) < MAX_LANDMARK_DEPTH:
        # "See the cross? Take the one above it."
        landmark, state.root = state.root, PhraseBuilder()
        landmark.attach_to(state.root, SpatialRelation(span.relation_words, []))
        state.builders.append(state.root)
        state.current, state.antecedent = state.root, None
    else:
        state.current = state.root
        open_relation(state, SpatialRelation(span.relation_words or (NEAR,), [], reverse=True))
    return True


def _may_be_landmark(state: ParserState, next_phrase: NounPhrase, span: DirectionSpan) -> bool:
    """Return False for a part of the target, as in "with a notch at the top" and "with white dots"."""
    is_object = not next_phrase.kinds.isdisjoint(("head", "shape", "than"))
    if span.directions:
        return is_object or next_phrase.kinds <= {"hue", "shade", "size", "plural"}
    follows_with = "with" in (state.peek(0).kind, state.peek(-1).kind)
    return follows_with and is_object and not next_phrase.kinds.isdisjoint(("hue", "shade", "than"))


def _is_different_object(state: ParserState, next_phrase: NounPhrase) -> bool:
    """Return whether `next_phrase` and the target both have hues, and share none."""
    target_hues = state.root.get_hues(state.pack)
    return bool(
        target_hues
        and next_phrase.hues
        and not target_hues & next_phrase.hues
        and state.root.has_noun
        and state.repaired_classes is None
    )


def _begin_target(state: ParserState, next_phrase: NounPhrase) -> None:
    """Make the phrase after "take" the target. It may have been a landmark until now."""
    previous_root = state.root
    for builder in reversed(state.builders):
        if builder.parent is previous_root and builder.relation and builder.get_hues(state.pack) & next_phrase.hues:
            builder.swap_with_parent()
            builder.begin_selection()
            state.root = state.current = builder
            state.antecedent = None
            return
    state.root = state.current = PhraseBuilder()
    state.builders.append(state.root)
    state.antecedent = previous_root if len(state.builders) <= MAX_LANDMARK_DEPTH else None
    # In the other alternative, the visitor has changed to another target.
    if state.antecedent is not None and state.take_first_alternative():
        previous_root.attach_to(state.root, SpatialRelation((NEAR,), []))


def _add_coordinated_landmark(state: ParserState) -> None:
    relation, owner = state.current.relation, state.current.parent
    assert relation is not None
    assert owner is not None
    if relation.relation != (BETWEEN,) or len(relation.landmarks) > 1:
        relation = SpatialRelation(relation.relation, [], relation.reverse)
        owner.phrase.links.append(relation)
    add_landmark(state, owner, relation)


def handle_and(state: ParserState, _: str) -> None:
    """Start a coordinated landmark, or return to the target."""
    current, next_kind = state.current, state.peek(1).kind
    if current.relation and next_kind in ("word", "than", "same"):
        if current.relation.relation == (BETWEEN,) and len(current.relation.landmarks) == 1:
            _add_coordinated_landmark(state)
        elif current.has_noun and next_kind == "word":
            state.current = state.root
        elif state.get_class_at(-1) == state.get_class_at(1) == "hue" and not state.take_first_alternative():
            _add_coordinated_landmark(state)  # "a blue and orange block" is one object or two
    elif current.relation and next_kind == "head" and state.peek(2).kind == "word":  # "and one blue block"
        _add_coordinated_landmark(state)
    elif next_kind not in ("det", "number"):
        state.current = state.root


def handle_stop(state: ParserState, _: str) -> None:
    """Return to the target at a pause or at "it"."""
    # A pause after "next to the" leaves the landmark open.
    if state.current:
        state.current, state.repaired_classes = state.root, None


def handle_pick(state: ParserState, _: str) -> None:
    """Return to the target at a verb of selection, such as "take"."""
    state.current, state.repaired_classes, state.root.clause_kind = state.root, None, ""
    state.root.begin_selection()


def handle_not(state: ParserState, _: str) -> None:
    """Start a negated phrase."""
    owner = state.current if state.current.relation and not state.current.has_noun else state.root
    state.current = PhraseBuilder(owner)
    state.builders.append(state.current)
    owner.phrase.negated.append(state.current.phrase)


def handle_or(state: ParserState, _: str) -> None:
    """Extend a negation, as in "not red or blue"."""
    if state.current.parent is not None and not state.current.relation:
        handle_not(state, "")


def handle_repair(state: ParserState, variant: str) -> None:
    """Start a self-repair. `variant` "all" discards the whole description."""
    current = state.current
    state.repaired_classes, current.clause_kind = set(), ""
    if variant == "all":
        state.root = state.current = PhraseBuilder()
        state.builders, state.antecedent = [state.root], None
    elif current.relation and not current and current.parent is not None:
        state.current = current.parent
        current.detach()


def remove_repaired_words(state: ParserState, kind: str) -> None:
    """Remove the words that a new word of the class `kind` replaces."""
    kinds = {"hue", "shade"} if kind == "hue" and state.peek(-1).kind not in ("word", "than") else {kind}
    for builder in (state.current, state.root):
        remaining_words = [
            word for word in builder.phrase.words if state.pack.word_classes.get(word.split()[-1]) not in kinds
        ]
        if remaining_words != builder.phrase.words:
            builder.phrase.words[:], state.current = remaining_words, builder
            return
