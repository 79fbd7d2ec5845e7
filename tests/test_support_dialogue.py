"""Both games on tables where one object lies on or in another."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import skip_or_fail
from harness import GREEN, RED, ROOT, SCENE
from hypothesis import given
from hypothesis import strategies as st
from label_maps import draw_box, draw_disc, measure_shapes, paint_shapes
from test_games import DialogueDriver

from appliance.core.errors import DeviceError
from appliance.core.events import ButtonPress
from appliance.core.strategy import Strategy
from appliance.describe.graph import BETWEEN
from appliance.describe.phrasing import render_support_modifier
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.questions import choose_question
from appliance.dialogue.targets import choose_target
from appliance.language.parse import HOLDING, IN, ON, UNDER
from appliance.language.words import tokenise
from appliance.resolve.resolver import Resolver
from appliance.resolve.target_words import FinalTurnFilter, TargetWordFilter
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.storage.bundles import load_bundle
from appliance.vision.embedding import attach_embeddings
from appliance.vision.encoder import Encoder
from appliance.vision.tracking import Tracker
from regctl.data.episodes import Episode
from regctl.simulation.drawings import render_single_drawing
from regctl.simulation.voices import synthesise_speech
from regctl.training.lexicon.supports import parse_trainable_phrase
from regctl.training.vision.encoder import ensure_encoder

GREY, BLUE, CRIMSON, WHITE = (130, 130, 135), (30, 90, 200), (205, 45, 45), (250, 250, 245)
OBJECTS = [
    ("book", CRIMSON, draw_box(80, 70, 100, 80)),
    ("key", GREY, draw_box(90, 75, 36, 12, 20)),
    ("mug", WHITE, draw_disc(290, 80, 32)),
    ("pen", BLUE, draw_box(318, 55, 84, 7, -42)),
    ("book", CRIMSON, draw_box(300, 215, 100, 80)),
    ("key", GREY, draw_box(80, 150, 36, 12, 60)),
    ("mug", WHITE, draw_disc(60, 235, 32)),
    ("pen", BLUE, draw_box(175, 225, 84, 7, 70)),
]
BOOK, KEY, MUG, PEN, BARE_BOOK, LOOSE_KEY, EMPTY_MUG, LOOSE_PEN = range(8)
EXPECTED_TARGETS = {
    "the key on the book": KEY,
    "the key on top of the book": KEY,
    "the key lying on a book": KEY,
    "the key thats on the red one": KEY,
    "the key on the left book": KEY,
    "the one on the book": KEY,
    "key on book": KEY,
    "the pen in the mug": PEN,
    "the pen inside the mug": PEN,
    "the pen sticking out of the mug": PEN,
    "the book under the key": BOOK,
    "the thing underneath the key": BOOK,
    "the one with a key on it": BOOK,
    "the book with a key on top": BOOK,
    "the book with keys on it": BOOK,
    "the book with something on it": BOOK,
    "the book that the key is on": BOOK,
    "the mug with the pen in it": MUG,
    "the mug with the pen": MUG,
    "the mug holding the pen": MUG,
    "the key that is not on the book": LOOSE_KEY,
    "the pen not in the mug": LOOSE_PEN,
    "the book with nothing on it": BARE_BOOK,
    "the book without a key on it": BARE_BOOK,
    "the key thats not on anything": LOOSE_KEY,
    "the key next to the book": LOOSE_KEY,
    "the key under the book": LOOSE_KEY,
    "the mug on the left": EMPTY_MUG,
    "the book in the bottom right corner": BARE_BOOK,
    "the pen in the middle": LOOSE_PEN,
}


@pytest.fixture(scope="module")
def desk(detector):
    try:
        encoder = Encoder(ensure_encoder())
    except DeviceError as error:
        skip_or_fail(error)
    names, colours, masks = zip(*OBJECTS, strict=True)
    embeddings = {name: encoder.embed_crop(render_single_drawing(name)) for name in set(names)}
    return attach_embeddings(measure_shapes(detector, masks, colours), dict(enumerate(map(embeddings.get, names))))


@pytest.fixture(scope="module")
def desk_table(bundle, desk):
    return GroundedTable(bundle, desk)


def stack_piece(upper, lower, scene=SCENE):
    """Return `scene` with the piece at index `upper` laid on the one at `lower`."""
    objects = list(scene.objects)
    objects[upper] = replace(objects[upper], x=objects[lower].x + 9, y=objects[lower].y + 9, support_ids=(lower,))
    return replace(scene, objects=tuple(objects))


@pytest.mark.parametrize(("text", "target"), EXPECTED_TARGETS.items())
def test_a_description_selects_its_object(desk_table, text, target):
    belief = desk_table.resolver.resolve(tokenise(text))
    assert (belief.posterior.argmax(), belief.posterior.max() > 0.75, belief.has_match) == (target, True, True)


@pytest.mark.parametrize("text", ["the key on the book", "the pen in the mug", "the mug with the pen in it"])
@pytest.mark.parametrize("send", [DialogueDriver.send_speech, DialogueDriver.send_text])
def test_find_guesses_at_once(bundle, desk, send, text):
    driver = DialogueDriver(bundle, GREEN, scene=desk)
    send(driver, text)
    assert (driver.prompt_ids, driver.game.guess) == (("find_guess",), EXPECTED_TARGETS[text])
    driver.send_event(ButtonPress(GREEN))
    assert (driver.rounds[0].outcome, driver.rounds[0].scene.objects[KEY].on) == ("won", [BOOK])


def test_find_takes_the_relation_as_an_answer(bundle, desk):
    driver = DialogueDriver(bundle, GREEN, scene=desk)
    driver.send_text("the key")
    driver.send_text("it's on the book")
    assert (driver.prompt_ids, driver.game.guess) == (("find_guess",), KEY)


def test_words_are_added_and_revoked_one_by_one(bundle, desk):
    resolver = Resolver(bundle, desk)
    *_, unfinished, finished = map(resolver.add_word, tokenise("the pen in the mug"))
    assert (unfinished.is_unfinished, unfinished.is_confident, finished.is_confident) == (True, False, True)
    assert resolver.revoke_word().posterior == pytest.approx(unfinished.posterior)


@given(st.lists(st.sampled_from(sorted({*tokenise(" ".join(EXPECTED_TARGETS)), "no", "and", "."})), max_size=14))
def test_any_words_give_a_distribution_and_no_marker_is_stored(desk_table, words):
    assert desk_table.resolver.resolve(words).posterior.sum() == pytest.approx(1)
    assert set(FinalTurnFilter(desk_table.resolver, KEY).select_final(words)) <= set(words)


def test_a_relation_that_vision_missed_is_understood_by_proximity(bundle, desk):
    scene = replace(desk, objects=tuple(replace(obj, support_ids=()) for obj in desk.objects))
    assert Resolver(bundle, scene).resolve(tokenise("the one on the book")).posterior.argmax() == KEY


@pytest.mark.parametrize(
    "text",
    [
        "the red cross on the left",
        "the red cross on the table",
        "the yellow one in the corner",
        "the green one in the middle",
        "the one on top of the orange L",
        "the one under the green T",
        "the top one",
        "on the right, the green one",
    ],
)
def test_other_senses_are_unaffected_by_a_stack(bundle, text):
    stacked = stack_piece(9, 0)
    flat = replace(stacked, objects=tuple(replace(obj, support_ids=()) for obj in stacked.objects))
    actual, expected = (Resolver(bundle, scene).resolve(tokenise(text)).posterior for scene in (stacked, flat))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "target"),
    [("the top cross", 6), ("the bottom cross", 0), ("the one on top of the cross", 6), ("the cross underneath", 0)],
)
def test_top_and_bottom_mean_height_within_one_stack(bundle, text, target):
    assert Resolver(bundle, stack_piece(6, 0)).resolve(tokenise(text)).posterior.argmax() == target


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        ("um the key on the book", KEY, "the key on the book"),
        ("the mug with the pen in it", MUG, "the mug with the pen in it"),
        ("the key on the book from the clinic", KEY, "the key on the book"),
        ("the key in the safe", KEY, "the key"),
        ("the pen in the hospital", PEN, "the pen"),
        ("the key in the mug", KEY, "the key"),
    ],
)
def test_only_a_true_relation_is_stored(desk_table, text, target, expected):
    resolver, words = desk_table.resolver, tokenise(text)
    assert TargetWordFilter(resolver, target).select_grounded(words) == tokenise(expected)
    assert FinalTurnFilter(resolver, target).select_final(words) == tokenise(expected)


@pytest.mark.parametrize("text", ["the pink one on the cross", "the pink one under the cross"])
def test_training_ignores_the_relation_and_its_landmark(bundle, text):
    phrase = parse_trainable_phrase(bundle.pack, Episode(text, stack_piece(9, 0), 9))
    assert (phrase.words[0], "cross" in phrase.get_lexicon_words(), phrase.links) == ("pink", False, [])


def test_find_may_ask_about_the_relation(desk_table):
    posterior = np.isin(range(len(OBJECTS)), [KEY, LOOSE_KEY]) / 2
    assert choose_question(desk_table.questions, posterior, (), allow_open=False).landmark == BOOK


@pytest.mark.parametrize("strategy", [Strategy.MINIMAL, Strategy.EPISODIC, Strategy.INSTALLMENT])
@pytest.mark.parametrize(("target", "relation"), [(KEY, ON), (PEN, IN), (BOOK, UNDER), (MUG, HOLDING)])
def test_a_description_has_the_relation_and_resolves_to_its_target(desk_table, strategy, target, relation):
    describer = desk_table.describer
    assert describer.graph.arcs.words[describer.plan_steps(target, strategy)[-1].arc] == relation
    assert desk_table.resolver.resolve(tokenise(describer.describe(target, strategy).text)).posterior.argmax() == target


def test_objects_of_one_stack_have_no_other_relation(desk_table):
    arcs = desk_table.describer.graph.arcs
    relations = {
        (node, source, word)
        for node, source, kind, word in zip(arcs.nodes, arcs.sources, arcs.kinds, arcs.words, strict=True)
        if kind == BETWEEN and {node, source} in ({KEY, BOOK}, {PEN, MUG})
    }
    assert relations == {(KEY, BOOK, ON), (BOOK, KEY, UNDER), (PEN, MUG, IN), (MUG, PEN, HOLDING)}


@pytest.mark.parametrize(("target", "support"), [(KEY, BOOK), (PEN, MUG)])
def test_guide_is_won_by_lifting_the_target_off_its_support(bundle, detector, desk, target, support):
    def track_objects(indices, now):
        _, colours, masks = zip(*(OBJECTS[index] for index in indices), strict=True)
        image, segmentation = paint_shapes(masks, colours)
        change = tracker.update_tracks(image, detector.measure_objects(segmentation, image), now)
        return replace(change, scene=attach_embeddings(change.scene, embeddings))

    # Only the target can be chosen: its support bears it, and the others are uncertain.
    tracker, embeddings = Tracker(), {obj.id: obj.embedding for obj in desk.objects}
    objects = [
        obj if obj.id in (target, support) else replace(obj, traits={**obj.traits, "whole": 0})
        for obj in track_objects(range(len(OBJECTS)), now=0).scene.objects
    ]
    driver = DialogueDriver(bundle, RED, scene=replace(desk, objects=tuple(objects)))
    assert driver.game.record.target == target
    assert render_support_modifier(driver.game.table.describer.graph, target) in driver.utterances[-1]
    driver.send_change(track_objects(np.delete(range(len(OBJECTS)), target), now=5))
    assert [(entry.outcome, entry.confirmation) for entry in driver.rounds] == [("won", "pick-up")]


def test_guide_chooses_no_target_with_something_on_it(desk):
    targets = {choose_target(desk, random.Random(seed), preferred_id=BOOK) for seed in range(60)}
    assert targets == set(range(len(OBJECTS))) - {BOOK, MUG}


@pytest.mark.slow
@pytest.mark.parametrize("text", ["the key on the book", "the mug with the pen in it"])
def test_a_spoken_relation_is_recognised(desk_table, recogniser, text):
    words = ClipTranscriber(recogniser).transcribe_clip(desk_table.resolver, synthesise_speech(text, "rms")).words
    belief = desk_table.resolver.resolve(words)
    assert (belief.posterior.argmax(), belief.is_confident) == (EXPECTED_TARGETS[text], True)


@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_a_released_bundle_understands_and_says_the_relation(tmp_path, desk, release):
    shutil.unpack_archive(ROOT / "tests/data" / release / "files.tar.xz", tmp_path)
    table = GroundedTable(load_bundle(tmp_path / "bundles/taught.bundle"), desk)
    for text in ("the key on the book", "the pen in the mug", "the book under the key", table.names[KEY]):
        assert table.resolver.resolve(tokenise(text)).posterior.argmax() == EXPECTED_TARGETS[text]
