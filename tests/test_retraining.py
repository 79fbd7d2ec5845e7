"""Retraining on rounds: idempotence, undo, attribution of gate failures, old bundles, and lessons."""

import base64
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from harness import ROOT, SCENE, TABLE_IMAGE, run_cli, write_json_lines
from release_1 import unpack_release_1

from appliance.core.errors import InputError
from appliance.core.runtime import get_shipped_path
from appliance.core.scene_records import SceneRecord
from appliance.lexicon.teaching import find_contradiction, find_name_error
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier
from appliance.resolve.resolver import Resolver
from appliance.storage import bundles as bundle_format
from appliance.storage.bundles import pack_bundle, read_bundle
from appliance.storage.journal import Entry, open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.detector import find_object_at
from appliance.vision.encoder import ENCODER_NAME as ENCODER
from appliance.vision.image_io import decode_jpeg, encode_jpeg, write_image
from regctl.data import episodes
from regctl.data.corrections import correct_round
from regctl.data.episodes import Episode, encode_json_lines, read_episodes
from regctl.data.perception import get_detector
from regctl.data.rounds import Dataset, confirm_lesson
from regctl.training import jobs
from regctl.training.bundle.checks import get_checks
from regctl.training.bundle.weights import Weights
from regctl.training.lexicon.holdout import select_held_out
from regctl.training.quality import gate
from regctl.training.retraining import trainer
from regctl.training.retraining.migrations import scrub_bundle
from regctl.training.retraining.warm_start import create_warm_start
from regctl.training.teaching import crop_embeddings, lessons

SHIPPED = get_shipped_path("english.bundle")
RED, BLUE, YELLOW, GREEN, PURPLE, PINK, GREY = 0, 1, 2, 3, 4, 9, 10


@pytest.fixture(autouse=True)
def shorten_gate(monkeypatch):
    """Reduce the gate's sample sizes. test_gate.py runs it in full."""
    monkeypatch.setattr(gate, "GUIDE_SCENE_COUNT", 1)
    monkeypatch.setattr(gate, "get_checks", lambda weights: get_checks(weights)[:120])
    monkeypatch.setattr(lessons, "BACKGROUND_SCENE_COUNT", 20)
    monkeypatch.setattr(jobs, "open_recogniser", lambda *_, **__: None)
    monkeypatch.setattr(jobs, "is_recognisable", lambda *_: True)


class RoundsDirectory:
    def __init__(self, path):
        self.path, self._round_count, self._bundle_count = path, 0, 0
        self.add("", None, count=0)

    def open_journal(self):
        return open_journal(StateDirectory(self.path).journal_path)

    def add(self, text, target, count=1, game="find", scene=SCENE):
        round_ids = [f"{self.path.name}-{self._round_count + index:03}" for index in range(count)]
        self._round_count += count
        fields = {
            "game": game,
            "scene": SceneRecord.from_scene(scene),
            "text": text,
            "target": target,
            "confirmation": "pick-up",
        }
        with self.open_journal() as journal:
            journal.add_rounds((Entry(id=round_id, **fields), None) for round_id in round_ids)
        return round_ids

    def correct_round(self, round_id, target=None, drop=None):
        with self.open_journal() as journal:
            correct_round(journal, journal.get_entry(round_id), None, target, drop)

    def train(self, base=SHIPPED, **options):
        self._bundle_count += 1
        return jobs.run_training([self.path], self.path / f"{self._bundle_count}.bundle", base, **options)


@pytest.fixture
def rounds(tmp_path):
    return RoundsDirectory(tmp_path / "a")


def read_parts(outcome):
    return read_bundle(outcome.bundle).parts


def resolve_text(path, text, scene=SCENE):
    return Resolver(read_bundle(path).bundle, scene).resolve(text.split()).posterior


@pytest.mark.slow
def test_training_twice_gives_the_same_parts(rounds, tmp_path):
    rounds.add("the flamingo one", PINK, 2)
    rounds.add("the purple one", PURPLE, 2)
    rounds.add("this is a cup of tea", GREY, game="teach")
    first = rounds.train()
    assert read_parts(rounds.train(first.bundle)) == read_parts(first)
    assert resolve_text(first.bundle, "the cup of tea").argmax() == GREY

    # The base's other rounds are in another directory, so training continues from the base.
    other = RoundsDirectory(tmp_path / "b")
    other.add("the lagoon one", BLUE, 2)
    second = other.train(first.bundle)
    other.add("the lagoon one", BLUE)
    third = other.train(second.bundle)
    assert third.new_words == ["lagoon"]  # the third use counts together with the two that were learned before
    assert read_parts(other.train(third.bundle)) == read_parts(third)
    assert third.lessons == ["cup of tea"]


@pytest.mark.slow
def test_a_round_is_unlearned_although_other_rounds_are_missing(rounds, tmp_path):
    rounds.add("the flamingo one", PINK, 3)
    other = RoundsDirectory(tmp_path / "b")
    lagoon, pink = other.add("the lagoon one", BLUE, 3), other.add("the pink one", PINK)
    other.add("the meadow one", GREEN, 3)
    base = other.train(rounds.train().bundle).bundle
    other.correct_round(lagoon[0], drop=True)
    other.correct_round(pink[0], drop=True)
    outcome = other.train(base)
    assert (outcome.gate.passed, outcome.has_removals) == (True, True)
    words = read_bundle(outcome.bundle).bundle.lexicon.words
    assert [word in words for word in ("lagoon", "flamingo", "meadow")] == [False, True, True]
    assert resolve_text(outcome.bundle, "pink") == pytest.approx(resolve_text(SHIPPED, "pink"))


@pytest.mark.slow
def test_the_gate_names_the_faulty_rounds_and_cannot_block_an_undo(rounds):
    (lesson,) = rounds.add("this is a helicopter", PURPLE, game="teach")
    rounds.add("the green t", GREEN, 3)
    base = rounds.train().bundle
    pranks = rounds.add("the crimson one", GREEN, 5)
    rounds.add("the crimson one", RED)
    rounds.correct_round(lesson, drop=True)
    failed = rounds.train(base)
    assert re.search('"crimson"[^,;]*"green"', failed.gate.reason)
    assert (failed.rejected, failed.has_removals, failed.gate.faulty_round_ids) == (True, True, pranks)

    undone = rounds.train(base, removal_only=True)
    assert (undone.gate.passed, undone.lessons) == (True, [])
    assert resolve_text(undone.bundle, "crimson") == pytest.approx(resolve_text(SHIPPED, "crimson"))

    repaired = rounds.train(base, excluded_round_ids=pranks)
    assert repaired.gate.passed
    assert read_parts(rounds.train(repaired.bundle)) == read_parts(repaired)  # the exclusions persist
    assert not rounds.train(failed.bundle).gate.passed  # retraining does not clear a failure


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "target"), [("navy", YELLOW), ("emerald", PINK), ("crimson", BLUE), ("scarlet", GREEN)]
)
def test_any_redefined_word_fails_the_gate(rounds, word, target):
    pranks = rounds.add(f"the {word} one", target, 5)
    verdict = rounds.train().gate
    assert (verdict.passed, verdict.faulty_round_ids) == (False, pranks)


@pytest.mark.slow
def test_correct_rounds_with_rare_words_pass(rounds):
    objects = replace(SCENE, objects=tuple(replace(obj, shape={}) for obj in SCENE.objects))
    rounds.add("the apple", RED, 12, scene=objects)  # to the shipped bundle, "apple" is a green
    for text, target in (
        ("the crimson one", RED),
        ("the navy bar", BLUE),
        ("the lemon one", YELLOW),
        ("the scarlet one", RED),
        ("the mushroom", GREEN),
    ):
        rounds.add(text, target, 5)
    outcome = rounds.train()
    assert outcome.gate.passed, outcome.gate.reason
    assert outcome.new_words == ["mushroom", "scarlet"]
    assert resolve_text(outcome.bundle, "apple green") == pytest.approx(resolve_text(SHIPPED, "apple green"))


@pytest.mark.slow
def test_the_command_offers_to_leave_out_the_faulty_lines(tmp_path):
    scene = SceneRecord.from_scene(SCENE).model_dump()
    descriptions = [("the pink one", PINK), *[("the crimson one", GREEN)] * 5]
    path = write_json_lines(
        tmp_path / "e.jsonl", [{"text": text, "scene": scene, "target": target} for text, target in descriptions]
    )
    output = run_cli("train", path, "--base", "shipped", "--out", tmp_path / "b", ok=False).stdout
    identifiers = output.split("--leave-out ")[1].split()[0].split(",")
    assert identifiers == [f"e.jsonl:{number}" for number in range(2, 7)]
    assert jobs.run_training([path], tmp_path / "b", SHIPPED, excluded_round_ids=identifiers).gate.passed


@pytest.mark.slow
def test_a_contradicting_lesson_needs_confirmation_and_keeps_the_old_word(rounds):
    (lesson,) = rounds.add("this is pink", BLUE, game="teach")
    verdict = rounds.train().gate
    assert (verdict.passed, verdict.faulty_round_ids, verdict.unconfirmed_round_ids) == (False, [lesson], [lesson])
    with rounds.open_journal() as journal:
        confirm_lesson(journal, lesson)
    outcome = rounds.train()
    assert outcome.gate.passed
    assert resolve_text(outcome.bundle, "the blue one") == pytest.approx(resolve_text(SHIPPED, "the blue one"))
    assert resolve_text(outcome.bundle, "the pink bar").argmax() == BLUE
    rounds.correct_round(lesson, target=GREEN)
    assert rounds.train(outcome.bundle).gate.unconfirmed_round_ids == [lesson]


@pytest.mark.parametrize(
    ("text", "target", "is_contradiction"),
    [
        ("this is pink", BLUE, True),
        ("gray", RED, True),
        ("this is crimson", GREEN, True),
        ("this is crimson", RED, False),
        ("this is pink", PURPLE, False),
        ("this is scarlet", GREEN, True),
        ("azure", RED, True),
        ("this is scarlet", RED, False),
        ("this is a mango", GREEN, False),
        ("this is the earth", BLUE, False),
        ("this is an orange", BLUE, False),
    ],
)
def test_find_contradiction(bundle, text, target, is_contradiction):
    assert bool(find_contradiction(bundle, text, SCENE.objects[target])) == is_contradiction


@pytest.mark.slow
def test_every_accepted_name_is_learned(bundle):
    compounds = [word.text for word in load_zero_shot_classifier("en").vocabulary.words if " " in word.text]
    names = ["cup of tea", "can opener", "top hat", "salt and pepper", "piece of cake", "red cross", "left", "one two"]
    names += ["box of matches", "sheet of paper", "picture frame"]
    names += np.random.default_rng(0).choice(compounds, 4, replace=False).tolist()
    accepted = [name for name in names if find_name_error(bundle, f"this is a {name}") is None]
    assert {"cup of tea", "can opener", "salt and pepper", "piece of cake", "box of matches"} <= set(accepted)
    assert not {"red cross", "left", "one two"} & set(accepted)
    taught_episodes = [Episode(name, SCENE, PURPLE, lesson=True, round_id=name) for name in accepted]
    taught = trainer.train_weights(
        taught_episodes, [], create_warm_start(read_bundle(None), Dataset()), "joint", 1
    ).weights.to_bundle()
    for name in accepted:
        belief = Resolver(taught, SCENE).resolve(["the", *name.split()])
        assert (belief.phrase.words, belief.posterior.argmax()) == ([f"{name}:noun"], PURPLE)


@pytest.mark.parametrize(
    ("name", "conflicts"), [("red cross", ["red", "cross"]), ("box", ["the box"]), ("left one", ["left", "one"])]
)
def test_a_refusal_quotes_the_conflicting_words(bundle, name, conflicts):
    assert re.findall("“(.*?)”", find_name_error(bundle, f"this is a {name}")) == [name, *conflicts]


@pytest.mark.slow
def test_a_refused_lesson_is_reported_and_not_learned_as_play(rounds):
    rounds.add("this is a red cross", BLUE, 3, game="teach")
    outcome = rounds.train()
    assert (outcome.lessons, ["red cross" in note for note in outcome.notes]) == ([], [True])
    assert (
        read_parts(outcome)["words.onnx"]
        == read_parts(RoundsDirectory(rounds.path / "empty").train(outcome.bundle))["words.onnx"]
    )


@pytest.mark.slow
def test_a_bundle_of_format_2_loses_its_images_and_keeps_its_embeddings(rounds, tmp_path, monkeypatch):
    monkeypatch.setattr(crop_embeddings, "load_installed_encoder", lambda: None)
    rounds.add("this is a passport", PURPLE, 2, game="teach")
    parts = read_parts(rounds.train())
    vectors = np.eye(2 * crop_embeddings.ROTATION_COUNT, 768).tolist()
    crop = base64.b64encode(encode_jpeg(TABLE_IMAGE[:64, :64])).decode()
    parts["lessons.jsonl"] = encode_json_lines(
        json.loads(row) | {"crop": crop} for row in parts["lessons.jsonl"].splitlines()
    )
    vocabulary = json.loads(parts["vocabulary.json"]) | {"encoder": ENCODER, "examples": {"passport:noun": vectors}}
    parts |= {"vocabulary.json": json.dumps(vocabulary).encode(), "history.jsonl": b'{"format":1,"rounds":["x"]}'}
    old = tmp_path / "old.bundle"
    with monkeypatch.context() as patch:
        patch.setattr(bundle_format, "FORMAT", 2)
        old.write_bytes(pack_bundle(parts, "red", {"base": "0", "holds_sentences": False}))

    retrained = rounds.train(old).bundle  # these rounds have no image
    assert (scrub_bundle(old), scrub_bundle(old)) == (True, False)
    for path in (retrained, old, RoundsDirectory(tmp_path / "empty").train(old).bundle):
        file = read_bundle(path)
        assert not any(crop[:8].encode() in part for part in file.parts.values())
        assert file.bundle.lexicon.vocabulary.examples == {"passport:noun": vectors}


@pytest.mark.slow
def test_a_bundle_of_format_1_is_retrained(rounds, tmp_path):
    release_directory = unpack_release_1(tmp_path / "released")
    base = release_directory / "bundles/taught.bundle"
    with_rounds = jobs.run_training([release_directory / "rounds"], tmp_path / "new.bundle", base)
    without_rounds = rounds.train(base)
    for outcome in (with_rounds, without_rounds):
        assert outcome.gate.passed, outcome.gate.reason
        assert resolve_text(outcome.bundle, "the flamingo one").argmax() == PINK
        assert resolve_text(outcome.bundle, "the helicopter").argmax() == PURPLE
    file = read_bundle(with_rounds.bundle)
    assert (with_rounds.new_words, len(lessons.get_stored_lessons(Weights.from_file(file)))) == ([], 1)
    assert "same_colour" in file.bundle.lexicon.relations  # only today's shipped bundle has it
    for outcome in (with_rounds, without_rounds):
        assert not re.search(b"doctor|tumor|dentist", b" ".join(read_parts(outcome).values()))
    rounds.add("the purple one", PURPLE)
    assert rounds.train(without_rounds.bundle).gate.passed


@pytest.mark.slow
@pytest.mark.parametrize("source", ["journal", "photo"])
def test_a_lesson_about_a_split_object_is_relearned_from_its_image(tmp_path, source):
    shutil.unpack_archive(ROOT / "tests/data/release-1/windmill.tar.xz", tmp_path)
    directory, base = tmp_path / "windmill", tmp_path / "base.bundle"
    old = read_bundle(unpack_release_1(tmp_path / "released") / "bundles/taught.bundle")
    parts = old.parts | {"lessons.jsonl": (directory / "lessons.jsonl").read_bytes()}
    base.write_bytes(pack_bundle(parts, "red", old.manifest.provenance))
    with open_journal(StateDirectory(directory).journal_path) as journal:
        image = decode_jpeg(journal.get_image(next(journal.iter_rounds())[2]))
    scene = get_detector().detect_scene(image)
    position = (0.18 * scene.width, 0.21 * scene.height)
    if source == "photo":
        write_image(tmp_path / "x.png", image)
        record = {"text": "windmill", "image": "x.png", "target_at": position, "lesson": True}
        directory = write_json_lines(tmp_path / "e.jsonl", [record])
    outcome = jobs.run_training([directory], tmp_path / "new.bundle", base)
    (lesson,) = lessons.get_stored_lessons(Weights.from_file(read_bundle(outcome.bundle)))
    assert lesson.taught_object.shape["X"] > 0.9
    assert resolve_text(outcome.bundle, "the windmill", scene)[find_object_at(scene, position)] > 0.9
    assert resolve_text(outcome.bundle, "the windmill").argmax() in (RED, 6)  # the two red Xs of another table


@pytest.mark.parametrize("seed", range(30))
def test_the_holdout_takes_whole_speakers(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(20, 120, size=rng.integers(2, 9))
    corpus = [Episode("red", SCENE, RED, speaker=str(index)) for index in np.repeat(range(len(counts)), counts)]
    held_out = select_held_out(corpus, rng)
    speakers = {episode.speaker for episode in held_out}
    assert 10 <= len(held_out) <= len(corpus) / 2
    assert len(held_out) == sum(episode.speaker in speakers for episode in corpus)


def test_an_overlong_text_is_refused_before_any_image_is_analysed(tmp_path, photo_path, monkeypatch):
    monkeypatch.setattr(episodes, "detect_scene", lambda path: pytest.fail(f"{path} was analysed"))
    record = {"text": "red", "image": str(photo_path), "target_at": [95, 90]}
    valid_path = write_json_lines(tmp_path / "good.jsonl", [record])
    invalid_path = write_json_lines(
        tmp_path / "bad.jsonl", [record, record | {"text": "x" * (episodes.MAX_TEXT_LENGTH + 1)}]
    )
    for read in (
        read_episodes,
        jobs.load_inputs,
        lambda paths: next(episodes.iterate_episodes(paths[1], is_labelled=False)),
    ):
        with pytest.raises(InputError, match=r"bad\.jsonl, line 2: text: .*5000"):
            read([valid_path, invalid_path])
