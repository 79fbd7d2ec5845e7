"""Parse the text of a lesson and validate it against a bundle. The device, the console and the trainer share this."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from PIL import ImageColor

from appliance.core.arrays import sigmoid
from appliance.core.errors import InputError
from appliance.core.files import read_text
from appliance.core.scene import Scene, SceneObject
from appliance.language import grammar
from appliance.language.names import MAX_NAME_WORDS, is_valid_name, split_carrier_phrase
from appliance.language.pack import LanguagePack
from appliance.language.resources import get_language_path
from appliance.language.words import NOUN_SUFFIX, PLAIN_PREFIX, tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding, Lexicon
from appliance.lexicon.colour import convert_rgb_to_lab, create_colour_feature_matrix
from appliance.lexicon.naming import choose_colour_names
from appliance.lexicon.vocabulary import PartOfSpeech
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier

# The Lab distance from a word's colour region up to which a lesson only moves the boundary to an adjacent colour.
MAX_ADJACENT_DISTANCE = 22.0
# For error messages, by word class or item kind.
MEANINGS = {
    "hue": "for a colour",
    "shade": "for a colour",
    "shape": "for a shape",
    "form": "for a shape",
    "letter": "for a shape",
    "size": "for a size",
    "number": "for a number",
    "place": "for a position",
    "rel": "for a position",
    "way": "for a direction",
    "head": "for any object",
    "table": "for the table",
}


class LessonLabel(NamedTuple):
    """The word that a lesson teaches, and whether it is a noun or a colour."""

    kind: Literal["noun", "colour"]
    name: str


def parse_owner_lesson(pack: LanguagePack, lexicon: Lexicon, text: str, is_pentomino: bool) -> LessonLabel:
    """Return what the owner's `text` teaches, or raise InputError with the reason why it cannot be learned."""
    carrier_kinds, name = _parse_lesson_text(pack, text)
    if not is_valid_name(name):
        raise InputError(f"give a name of 1 to {MAX_NAME_WORDS} words, in letters, such as “fire truck”")
    name_text = " ".join(name)
    if "det" not in carrier_kinds and (colour := _get_colour_word(pack, lexicon, name)):
        may_be_noun = name_text in pack.naming.also_nouns and not is_pentomino
        if "is" in carrier_kinds or (pack.word_classes.get(colour) == "hue" and not may_be_noun):
            return LessonLabel("colour", colour)
    is_distinctive = _is_noun(pack, name_text) if len(name) == 1 else any(_is_open_class(pack, word) for word in name)
    if not (is_distinctive and _is_parsed_as_noun(pack, name_text)):
        conflicts = _describe_conflicts(pack, name)
        raise InputError(f"“{name_text}” cannot be a name, because descriptions use {conflicts}; choose another")
    return LessonLabel("noun", name_text)


def parse_implicit_lesson(pack: LanguagePack, lexicon: Lexicon, text: str, is_pentomino: bool) -> LessonLabel | None:
    """Return what an episode without the `lesson` flag teaches, or None if `text` is a description."""
    carrier_kinds, name = _parse_lesson_text(pack, text)
    if carrier_kinds == {"is"} and (colour := _get_colour_word(pack, lexicon, name)):
        return LessonLabel("colour", colour)
    if is_pentomino or not is_valid_name(name):
        return None
    if len(name) == 1:
        # "This is a cup" gives a name, but "the cup" may be a synonym of a shape.
        is_name = "is" in carrier_kinds or name[0] not in pack.phrases
    else:
        # "The red cross" and "the sunny one" are descriptions; "fire truck" and "toy car" are names.
        is_name = (
            "is" in carrier_kinds
            and any(word not in pack.word_classes and word not in pack.phrases for word in name)
            and {item.kind for item in pack.to_items(name)} <= {"word", "head"}
        )
    return LessonLabel("noun", " ".join(name)) if is_name and _is_noun(pack, name[-1]) else None


def find_name_error(bundle: Bundle, text: str) -> str | None:
    """Return the reason why training would not learn the owner's lesson `text`, or None if it would."""
    try:
        parse_owner_lesson(bundle.generation_pack, bundle.generation_bundle.lexicon, text, is_pentomino=True)
    except InputError as error:
        return str(error)
    return None


def find_contradiction(bundle: Bundle, text: str, obj: SceneObject) -> str | None:
    """Return how the owner's lesson `text` about `obj` contradicts a known colour word, or None if it does not."""
    pack, lexicon = bundle.generation_pack, bundle.generation_bundle.lexicon
    try:
        label = parse_owner_lesson(pack, lexicon, text, obj.is_pentomino)
    except InputError:
        return None
    colour = label.name if label.kind == "colour" else find_basic_colour(bundle, label.name)
    if colour is None or not is_colour_contradiction(lexicon, colour, obj):
        return None
    (current_name,) = choose_colour_names(pack, Grounding(lexicon, Scene(1, 1, (obj,))))
    return f"it looks {current_name}, and “{label.name}” means a very different colour"


def find_basic_colour(bundle: Bundle, word: str) -> str | None:
    """Return the basic colour word for a colour name that `bundle` has no classifier for: "red" for "scarlet".

    Return None for any other `word`, and for one that also names an object, such as "mango".
    """
    pack, lexicon = bundle.generation_pack, bundle.generation_bundle.lexicon
    rgb = read_colour_survey(pack.language).get(word)
    if rgb is None or not word.isalpha() or word in lexicon.words:
        return None
    nouns = [
        entry
        for entry in load_zero_shot_classifier(pack.language).vocabulary.find_words(word)
        if entry.kind == PartOfSpeech.NOUN
    ]
    if any(entry.sayable or pack.naming.colours.keys().isdisjoint(entry.hypernyms) for entry in nouns):
        return None
    return choose_colour_names(pack, Grounding(lexicon, Scene(1, 1, (SceneObject(0, 0, 0, rgb, {}, {}),))))[0]


@cache
def read_colour_survey(language: str) -> dict[str, tuple[float, float, float]]:
    """Return the RGB value (0 to 255) of each name in the colour survey of `language`."""
    rows = (line.split("\t") for line in read_text(get_language_path(language, "xkcd-colours.txt")).splitlines()[1:])
    return {name: ImageColor.getrgb(code)[:3] for name, code, *_ in rows}


def is_colour_contradiction(
    lexicon: Lexicon, word: str, obj: SceneObject, max_distance: float = MAX_ADJACENT_DISTANCE
) -> bool:
    """Return whether `obj.rgb` is beyond `max_distance` from every colour that fits `word`."""
    grid = convert_rgb_to_lab(np.array(list(product(range(0, 256, 17), repeat=3)), float))
    features = create_colour_feature_matrix(lexicon.vocabulary.object_features, grid)
    columns = [lexicon.words[name] for name in (word, PLAIN_PREFIX + word) if name in lexicon.words]
    truths = sigmoid(features @ lexicon.word_weights[columns].T).prod(axis=1)
    region = grid[truths > truths.max() / 2]
    return bool(np.linalg.norm(region - convert_rgb_to_lab(np.array([obj.rgb], float)), axis=1).min() > max_distance)


def _describe_conflicts(pack: LanguagePack, name: list[str]) -> str:
    """Return each phrase of `name` that the grammar reserves, with its meaning."""
    words, conflicts = ["the", *name], []
    for start, end, items in pack.match_spans(words):
        phrase = " ".join(words[start:end])
        if end > 1 and not (end - start == 1 and _is_open_class(pack, phrase)):
            kinds = [pack.word_classes.get(item.value, item.kind) for item in items]
            meaning = next((MEANINGS[kind] for kind in kinds if kind in MEANINGS), "as a function word")
            conflicts.append(f"“{phrase}” {meaning}")
    return " and ".join(conflicts) or "it as a function word"


def _parse_lesson_text(pack: LanguagePack, text: str) -> tuple[set[str], list[str]]:
    """Return the item kinds of the carrier phrase of `text`, and the remaining words."""
    carrier, name = split_carrier_phrase(pack, tokenise(text))
    return {item.kind for item in pack.to_items(carrier)}, name


def _get_colour_word(pack: LanguagePack, lexicon: Lexicon, name: Sequence[str]) -> str | None:
    """Return the lexicon's word for `name` ("grey" for "gray") if its classifier reads only colour features."""
    if len(name) != 1:
        return None
    word = next(
        (word for word in (*(item.value for item in pack.to_items(name)), *name) if word in lexicon.words), None
    )
    if word is None:
        return None
    used = np.array(lexicon.vocabulary.object_features)[lexicon.word_weights[lexicon.words[word]] != 0]
    return word if all(feature.startswith(("bias", "colour.", "contrast.")) for feature in used) else None


def _is_noun(pack: LanguagePack, word: str) -> bool:
    return word in pack.naming.also_nouns or _is_open_class(pack, word)


def _is_open_class(pack: LanguagePack, word: str) -> bool:
    """Return whether the grammar gives `word` no meaning, or only that of a shape's synonym, as "cup" for the U."""
    items = pack.to_items([word])
    if [item.kind for item in items] != ["word"] or word in pack.word_classes:
        return False
    return pack.word_classes.get(items[0].value) in (None, "shape", "form")


def _is_parsed_as_noun(pack: LanguagePack, name: str) -> bool:
    """Return whether the parser would find `name` once taught. A grammar phrase can consume its first word."""
    taught_pack = LanguagePack.from_stored(pack.to_stored() | {"taught": [name + NOUN_SUFFIX]})
    readings = grammar.parse_words(taught_pack, ["the", *name.split()])
    return any(name + NOUN_SUFFIX in reading.phrase.words for reading in readings)
