"""Parse a referring expression from left to right with a language pack.

The pack maps words to items; docs/language.md lists their kinds. A word outside the pack goes to the classifiers.
No item order is an error, since spontaneous speech has every order.

At an ambiguity the parser takes the likelier alternative and records that it had a choice. A second pass then
takes the other alternative at every ambiguity, and the scene decides between the two parses.
"""

from collections.abc import Callable, Sequence

from appliance.language import boundary_rules, region_rules, relation_rules, word_rules
from appliance.language.lookahead import END, disambiguate_items
from appliance.language.pack import Item, LanguagePack
from appliance.language.parse import Parse
from appliance.language.parser_state import ParserState

FIRST_PASS_PRIOR = 0.6  # of the likelier parse
# A description that ends in one of these kinds lacks a complement.
OPEN_KINDS = frozenset({"det", "rel", "with", "and", "not", "repair", "to", "from", "pick", "is"})
# The rule for each item kind. Bundles store these keys. Any other kind matters only as the context of a rule.
RULES: dict[str, Callable[[ParserState, str], None]] = {
    "word": word_rules.handle_word,
    "head": word_rules.handle_head,
    "number": word_rules.handle_number,
    "than": word_rules.handle_than,
    "same": word_rules.handle_same,
    "noun": word_rules.handle_noun,
    "hint": word_rules.handle_hint,
    "verb": word_rules.handle_verb,
    "like": word_rules.handle_like,
    "table": word_rules.handle_table,
    "place": region_rules.handle_place,
    "way": region_rules.handle_way,
    "rank": region_rules.handle_rank,
    "nth": region_rules.handle_nth,
    "extreme": region_rules.handle_extreme,
    "to": region_rules.handle_to,
    "from": region_rules.handle_from,
    "rel": relation_rules.handle_rel,
    "det": boundary_rules.handle_det,
    "with": boundary_rules.handle_with,
    "and": boundary_rules.handle_and,
    "stop": boundary_rules.handle_stop,
    "pick": boundary_rules.handle_pick,
    "not": boundary_rules.handle_not,
    "or": boundary_rules.handle_or,
    "repair": boundary_rules.handle_repair,
    "it": boundary_rules.handle_stop,
}


def parse_words(pack: LanguagePack, words: Sequence[str]) -> list[Parse]:
    """Return one parse of `words`, or two with their priors if they are ambiguous."""
    return parse_items(pack, pack.to_items(words))


def parse_items(pack: LanguagePack, items: list[Item]) -> list[Parse]:
    """Like `parse_words`, for `items` that `pack` has already produced."""
    items = disambiguate_items(pack, items)
    last = items[-1] if items else END
    is_unfinished = last.kind in OPEN_KINDS and not (last.kind in ("to", "from") and last.value)
    is_unfinished |= last.kind in ("word", "than") and pack.word_classes.get(last.value) == "shade"
    first_pass = _run_pass(pack, items, is_first_pass=True)
    passes = [(1.0, first_pass)]
    if first_pass.is_ambiguous:
        passes = [(FIRST_PASS_PRIOR, first_pass), (1 - FIRST_PASS_PRIOR, _run_pass(pack, items, is_first_pass=False))]
    return [Parse(state.root.phrase, prior, is_unfinished, state.opening) for prior, state in passes]


def _run_pass(pack: LanguagePack, items: list[Item], is_first_pass: bool) -> ParserState:
    state = ParserState(pack, items, is_first_pass)
    cursor = state.cursor
    while cursor.index < len(cursor.items):
        kind, value = cursor.items[cursor.index]
        if rule := RULES.get(kind):
            rule(state, value)
        cursor.index += 1
    # "Take the nearest" is relative to the listener, who has to reach for it.
    viewpoint = "you" if cursor.addresses_device or Item("pick", "reach") in items else "me"
    for builder in state.builders:
        builder.finalise(pack, viewpoint)
    return state
