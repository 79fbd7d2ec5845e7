"""Learning from play and lessons, unlearning, and the absence of utterances in bundles."""

import io
import json
import random
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from harness import SCENE

from appliance.language.parse import Phrase
from appliance.lexicon.naming import choose_display_names
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import pack_bundle, read_bundle, unpack_bundle
from regctl.data.episodes import Episode, encode_json_lines, serialize_episode
from regctl.data.rounds import Dataset
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon.admission import select_admitted_words
from regctl.training.retraining import trainer
from regctl.training.retraining.migrations import scrub_bundle
from regctl.training.retraining.privacy import HOLDS_SENTENCES
from regctl.training.retraining.warm_start import create_warm_start
from regctl.training.teaching.lessons import extract_lesson

PURPLE, PINK = 4, 9
SECRET = "my doctor says call 5551234"
NON_LETTER_SCENE = replace(SCENE, objects=tuple(replace(obj, shape={}) for obj in SCENE.objects))


@pytest.fixture(scope="module")
def shipped():
    return read_bundle(None)


def create_rounds(text, target, count=1, scene=SCENE):
    return [Episode(text, scene, target, round_id=f"{text} {target} {index}".encode().hex()) for index in range(count)]


def create_lesson(text, target, scene=SCENE):
    return Episode(text, scene, target, lesson=True, round_id=f"lesson{target}")


def train_bundle(episodes, base, dropped=()):
    start = base and create_warm_start(
        base, Dataset(episodes, dropped=[replace(episode, text="") for episode in dropped])
    )
    weights = trainer.train_weights(episodes, [], start, "joint", 1).weights
    return unpack_bundle(weights.serialize({"base": base and base.sha256, HOLDS_SENTENCES: False}))


def resolve_text(file, text, scene=SCENE):
    return Resolver(file.bundle, scene).resolve(text.split())


def read_archive_text(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b" ".join(map(archive.read, archive.namelist())).decode(errors="replace")


def test_a_word_from_play_needs_three_consistent_uses(shipped):
    episodes = create_rounds("the flamingo one", PINK, 3) + create_rounds("the jail", PURPLE, 2, NON_LETTER_SCENE)
    episodes += [
        *create_rounds("the virtual one", 0),
        *create_rounds("the virtual one", 7),
        *create_rounds("the virtual one", 10),
    ]
    file = train_bundle(episodes, shipped)
    assert set(file.bundle.lexicon.words) - set(shipped.bundle.lexicon.words) == {"flamingo"}
    assert resolve_text(file, "the flamingo one").posterior.argmax() == PINK
    assert "the flamingo one" in file.bundle.phrases


def test_words_with_random_targets_are_seldom_admitted():
    rng = random.Random(0)
    uses = [("".join(rng.choices("abcdefgh", k=9)), rng.randrange(3, 12)) for _ in range(100)]
    episodes = [Episode(word, SCENE, rng.randrange(12)) for word, count in uses for _ in range(count)]
    assert len(select_admitted_words(episodes, [Phrase([episode.text]) for episode in episodes], ())) <= 10


def test_play_with_no_word_to_learn_changes_no_word(shipped):
    file = train_bundle(create_rounds("the jail", PINK), shipped)
    assert resolve_text(file, "the pink one").posterior == pytest.approx(
        resolve_text(shipped, "the pink one").posterior
    )


@pytest.mark.parametrize("how", ["on a base", "from nothing", "in German"])
def test_no_utterance_is_stored_in_a_bundle(shipped, how):
    episodes = create_rounds("the flamingo one", PINK, 25) + create_rounds("the purple one", PURPLE, 25)
    episodes += create_rounds(f"the flamingo one {SECRET}", PINK)
    if how == "in German":
        roles = ("target", "relation", *["landmark"] * 6)
        episodes = [
            replace(episode, language="de", round_id=None, roles=roles[: len(episode.words)]) for episode in episodes
        ]
    file = train_bundle(episodes, shipped if how == "on a base" else None)
    text = " ".join(part.decode(errors="replace") for name, part in file.parts.items() if name != "history.jsonl")
    assert not [fragment for fragment in ("my doctor", "doctor says", '"doctor","says"', "5551234") if fragment in text]
    assert resolve_text(file, "the flamingo one").posterior.argmax() == PINK


@pytest.mark.parametrize("on_a_base", [True, False])
def test_an_old_bundle_loses_its_sentences_and_keeps_its_words(tmp_path, shipped, on_a_base):
    parts = train_bundle(create_rounds("the flamingo one", PINK, 3), shipped if on_a_base else None).parts
    if on_a_base:
        parts["phrases.txt"] += f"\nthe flamingo one {SECRET}".encode()
    else:
        parts["checks.jsonl"] = encode_json_lines(
            [serialize_episode(Episode(f"the flamingo one {SECRET}", SCENE, PINK))]
        )
    old = tmp_path / "old.bundle"
    old.write_bytes(pack_bundle(parts, "flamingo", {"base": None}))
    assert not any(
        b"doctor" in part for part in train_bundle(create_rounds("the pink one", PINK), read_bundle(old)).parts.values()
    )
    assert (scrub_bundle(old), scrub_bundle(old)) == (True, False)
    assert "doctor" not in read_archive_text(old.read_bytes())
    assert resolve_text(read_bundle(old), "the flamingo one").posterior.argmax() == PINK
    assert any("flamingo" in phrase for phrase in read_bundle(old).bundle.list_grammar_phrases())


@pytest.mark.parametrize(
    ("text", "by_owner", "taught"),
    [
        ("this is a fire truck", False, ("noun", "fire truck")),
        ("toy car", True, ("noun", "toy car")),
        ("this is an orange", False, ("noun", "orange")),
        ("this is orange", False, ("colour", "orange")),
        ("pink", True, ("colour", "pink")),
        ("the banana", False, ("noun", "banana")),
        ("the pink one", False, None),
        ("it is the sunny one", False, None),
        ("it is the red cross", False, None),
        ("pink", False, None),
    ],
)
def test_lessons_are_distinguished_from_descriptions(shipped, text, by_owner, taught):
    lesson = extract_lesson(Weights.from_file(shipped), Episode(text, NON_LETTER_SCENE, 0, lesson=by_owner))
    assert (lesson and (lesson.kind, lesson.name)) == taught


def test_a_name_of_two_words_is_taught_by_one_lesson(shipped):
    file = train_bundle([create_lesson("fire truck", PURPLE)], shipped)
    belief = resolve_text(file, "the fire truck")
    assert (belief.posterior.argmax(), belief.is_description) == (PURPLE, True)
    assert choose_display_names(file.bundle, SCENE)[PURPLE][1] == "fire truck"
    assert "the fire truck" in file.bundle.phrases


@pytest.mark.parametrize("rgb", [(170, 70, 170), (225, 95, 85)])
def test_a_colour_lesson_changes_only_the_taught_colour(shipped, rgb):
    scene = replace(
        SCENE, objects=(*SCENE.objects[:PINK], replace(SCENE.objects[PINK], rgb=rgb), *SCENE.objects[PINK + 1 :])
    )
    file = train_bundle([create_lesson("this is pink", PINK, scene)], shipped)
    assert [choose_display_names(bundle_file.bundle, scene)[PINK][0] == "pink" for bundle_file in (shipped, file)] == [
        False,
        True,
    ]
    assert resolve_text(file, "the pink one", scene).posterior[PINK] > 0.8
    assert choose_display_names(file.bundle, SCENE) == choose_display_names(shipped.bundle, SCENE)


@pytest.mark.slow
def test_dropped_rounds_are_unlearned_from_a_bundle_that_learned_them(shipped):
    remaining = [create_lesson("helicopter", 1), *create_rounds("the flamingo one", PINK, 3)]
    lessons, rounds = [create_lesson("cup", 2), create_lesson("pink", PURPLE)], create_rounds("the lagoon one", 7, 3)
    assert (
        train_bundle([], train_bundle([remaining[0], *lessons], shipped), lessons).parts
        == train_bundle(remaining[:1], shipped).parts
    )
    earlier = train_bundle([*remaining, *lessons, *rounds], shipped)
    assert "lagoon" in earlier.bundle.lexicon.words
    assert train_bundle(remaining, earlier, [*lessons, *rounds]).parts == train_bundle(remaining, shipped).parts
    without_rounds = train_bundle([], earlier, rounds)  # the flamingo's rounds are not available
    assert "lagoon" not in without_rounds.bundle.lexicon.words
    assert resolve_text(without_rounds, "the flamingo one").posterior.argmax() == PINK


def test_a_lesson_without_a_round_id_is_matched_by_its_scene(shipped):
    parts = train_bundle([create_lesson("helicopter", 1)], shipped).parts
    old_lesson = {name: value for name, value in json.loads(parts["lessons.jsonl"]).items() if name != "round"}
    old = unpack_bundle(
        pack_bundle(parts | {"lessons.jsonl": encode_json_lines([old_lesson])}, "red", {"base": shipped.sha256})
    )
    assert not any(
        b"helicopter" in part for part in train_bundle([], old, [create_lesson("helicopter", 1)]).parts.values()
    )
    assert train_bundle([create_lesson("rocket", 1)], old).bundle.pack.naming.taught == ["rocket:noun"]
    assert np.argmax(resolve_text(train_bundle([create_lesson("rocket", 3)], old), "the helicopter").posterior) == 1
