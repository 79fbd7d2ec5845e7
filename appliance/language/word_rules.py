"""The parser's rules for descriptive words, nouns and comparatives."""

from appliance.language.boundary_rules import begin_noun_phrase, remove_repaired_words
from appliance.language.parse import BETWEEN
from appliance.language.parser_state import ParserState
from appliance.language.relation_rules import choose_attachment
from appliance.language.words import NOUN_SUFFIX, PLAIN_PREFIX


def handle_word(state: ParserState, word: str) -> None:
    """Add `word` to the current phrase, with its bigram or plain form if it is a hue."""
    if state.pack.naming.taught:
        word = _resolve_taught_noun(state, word)
    kind = "shape" if word.endswith(NOUN_SUFFIX) else state.pack.word_classes.get(word)
    previous_item = state.peek(-1)
    if previous_item.kind == "is" and state.current.has_noun:
        choose_attachment(state)
    if kind and state.repaired_classes is not None and kind not in state.repaired_classes:
        state.repaired_classes.add(kind)
        remove_repaired_words(state, kind)
    words = state.current.phrase.words
    if state.current.clause_kind == "with" and word not in words:
        state.current.part_words.add(word)
    words.append(word)
    if kind == "hue":
        adjacent_classes = state.get_class_at(-1), state.get_class_at(1)
        if previous_item.kind in ("word", "than") and adjacent_classes[0] in (None, "hue", "shade"):
            words.append(f"{previous_item.value} {word}")
        if {"hue", "shade"}.isdisjoint(adjacent_classes):
            words.append(PLAIN_PREFIX + word)
    elif kind == "shape":
        handle_head(state, "")
    elif kind == "group":
        state.current.is_group = True


def _resolve_taught_noun(state: ParserState, word: str) -> str:
    """Return the taught noun for `word`, except where it is a modifier: "apple green", "the orange one"."""
    naming = state.pack.naming
    forms = (word + NOUN_SUFFIX, word.removesuffix(naming.plural_ending) + NOUN_SUFFIX)
    noun = next((form for form in forms if form in naming.taught), None)
    if noun is None or state.get_class_at(1) == "hue":
        return word
    if state.pack.word_classes.get(word) != "hue":
        return noun
    if state.peek(1).kind in ("head", "word") or state.peek(-1).kind not in ("det", "word", "place", "rank"):
        return word
    return noun if state.take_first_alternative() else word


def handle_head(state: ParserState, variant: str) -> None:
    """Mark the current phrase as having its noun. `variant` is "many" for a plural."""
    current = state.current
    if current is state.root and not current.has_noun:
        state.opening = tuple(current.phrase.words)
    current.has_noun = True
    current.is_plural |= variant == "many"


def handle_number(state: ParserState, word: str) -> None:
    """Mark the current phrase as a group of `word` objects."""
    if state.current.has_noun and state.peek(-1).kind != "det" and state.peek(1).kind in ("word", "than", "det"):
        begin_noun_phrase(state)
    state.current.is_group = True
    if not (state.current.relation and state.current.relation.relation == (BETWEEN,)):
        state.current.phrase.words.append(word)


def handle_than(state: ParserState, word: str) -> None:
    """In "with a smaller one below it", the comparison is between landmark and target only."""
    is_comparison = _add_comparison(state, word, state.pack.opposites.get(word, word))
    # "The darker blue one" is also darker than the other blue objects.
    if not is_comparison or state.get_class_at(1) == "hue":
        handle_word(state, word)


def handle_same(state: ParserState, measure: str) -> None:
    """Add the comparison "the same `measure`" to the open relation."""
    _add_comparison(state, measure, measure)


def _add_comparison(state: ParserState, landmark_word: str, target_word: str) -> bool:
    relation = state.current.relation
    if relation is None or relation.order or relation.relation == (BETWEEN,) or relation.is_support:
        return False
    relation.relation = (
        *relation.relation,
        landmark_word if relation.reverse else target_word,
    )
    return True


def handle_noun(state: ParserState, form: str) -> None:
    """Take the zero-shot noun `form` as the name, as an attribute or as an associated object."""
    current = state.current
    if current.clause_kind == "verb":
        current.phrase.mentions.append(form)
    elif current.clause_kind or (current.has_noun and state.repaired_classes is None and not _is_appositive(state)):
        current.phrase.hints.append(form)
    else:
        current.phrase.name = form
        handle_head(state, "")


def _is_appositive(state: ParserState) -> bool:
    """Return whether a noun names the generic head before it: "a piece of paper", "the long one, the pen"."""
    return not state.current.phrase.name and state.peek(-1).kind in ("of", "det", "word", "head")


def handle_hint(state: ParserState, form: str) -> None:
    """Add the zero-shot attribute `form`."""
    state.current.phrase.hints.append(form)


def handle_verb(state: ParserState, form: str) -> None:
    """Open a clause on the object's use. `form` is empty for a light verb or "for"."""
    current = state.current
    if form:
        current.phrase.hints.append(form)
    # In "bring the pen", the verb is a request and no use.
    is_request = state.peek(1).kind == "det" and not current and state.peek(-1).kind not in ("it", "letter")
    if current.has_noun or not is_request:
        current.clause_kind = "verb"


def handle_like(state: ParserState, _: str) -> None:
    """Open a clause on what the object resembles."""
    state.current.clause_kind = "like"


def handle_table(state: ParserState, _: str) -> None:
    """Ignore a word for the table, unless "of" makes it a depiction."""
    if state.peek(1).kind == "of":  # "the picture of a dog" is no dog
        handle_like(state, "")
