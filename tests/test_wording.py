"""Generated descriptions are natural. Each rule is checked on simulated scenes, or on a minimal case."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from harness import SCENE

from appliance.core.scene import PENTOMINO_LETTERS, Scene, SceneObject
from appliance.core.strategy import Strategy
from appliance.describe.describer import Describer
from appliance.describe.nouns import Nouns
from appliance.describe.phrasing import render_current_step, render_step
from appliance.dialogue.questions import generate_questions
from appliance.language.words import tokenise
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.zero_shot_grounding import load_zero_shot_classifier
from appliance.resolve.resolver import Resolver
from regctl.evaluation.blind import score_replies
from regctl.simulation.guide_rollouts import create_describer
from regctl.simulation.mismatch import sample_everyday_trial, sample_pentomino_trial

RED, BLUE, GREEN, BLACK = (205, 55, 50), (30, 100, 205), (60, 160, 80), (22, 22, 24)
SUPERLATIVE = re.compile("furthest|closest|very|far ")


def create_object(index, x, y, rgb, letter="", **fields):
    return SceneObject(index, x, y, rgb, {letter: 1.0} if letter else {}, {"area": 2600}, **fields)


def build_describer(bundle, objects, nouns=None):
    return Describer(bundle, Grounding(bundle.lexicon, Scene(640, 480, tuple(objects))), nouns=nouns)


def get_initial_phrases(describer, target):
    return [text for _, text in describer.describe(target, Strategy.INSTALLMENT).steps] + [
        describer.render_name(target)
    ]


def iterate_routes(describer, target, answers):
    route = describer.create_route(target)
    for answer in answers:
        yield route
        route = route.apply_answer(answer and not route.is_final_step)


@pytest.fixture(scope="module")
def pentominoes(bundle):
    rng = np.random.default_rng(5)
    return [
        create_describer(bundle, sample_pentomino_trial(rng, count, level)) for count in (5, 13, 20) for level in (0, 1)
    ]


def test_unrecognisable_letter_names_are_never_used(pentominoes):
    scene_letters, used_letters = set(), set()
    for describer in pentominoes:
        texts = [
            text for target in range(len(describer.graph.scene)) for text in get_initial_phrases(describer, target)
        ]
        texts += [question.text for question in generate_questions(describer.graph)]
        scene_letters |= {max(obj.shape, key=obj.shape.get) for obj in describer.graph.scene.objects if obj.shape}
        used_letters |= set(re.findall(r"\b[A-Z]\b", " ".join(texts)))
    assert scene_letters >= set("FNPY")
    assert used_letters >= set("TU")
    assert used_letters.isdisjoint("FNPY")


def test_a_plain_piece_is_called_by_its_colour_and_shape_and_find_understands(bundle):
    for letter in PENTOMINO_LETTERS:
        others = [other for other in "XTUI" if other != letter][:2]
        objects = [
            create_object(index, 120 + 200 * index, 240, RED, kind)
            for index, kind in enumerate([others[0], letter, others[1]])
        ]
        describer = build_describer(bundle, objects)
        phrase = describer.render_name(1).removesuffix(" in the middle")
        assert (phrase == "the red piece") == (letter in "FY")
        if letter not in "FY":
            assert all(text.startswith(phrase) for text in get_initial_phrases(describer, 1))
            assert Resolver(bundle, describer.graph.scene).resolve(tokenise(phrase)).posterior[1] > 0.8


def test_a_uniquely_coloured_object_gets_no_landmark_and_no_superlative(bundle, pentominoes):
    for describer in pentominoes[::2]:
        objects = [replace(obj, rgb=RED) for obj in describer.graph.scene.objects]
        for target in range(5):
            green = build_describer(
                bundle, [*objects[:target], replace(objects[target], rgb=GREEN), *objects[target + 1 :]]
            )
            step, name = get_initial_phrases(green, target)
            assert all("green" in text and text.count("the") <= 2 for text in (step, name))
            assert not SUPERLATIVE.search(step + name)


def test_a_superlative_denotes_the_outermost_object(pentominoes):
    directions = {"very top": (0, -1), "very bottom": (0, 1), "far left": (-1, 0), "far right": (1, 0)}
    checked_count = 0
    for describer in pentominoes:
        graph = describer.graph
        for step in (
            route.step for index in range(len(graph.scene)) for route in iterate_routes(describer, index, [False] * 3)
        ):
            for words, direction in directions.items():
                if words in render_step(graph, step):
                    checked_count += 1
                    assert (graph.scene.centres @ direction).argmax() == graph.arcs.nodes[step.arc]
    assert checked_count


def test_after_a_no_the_landmark_is_named_again(pentominoes):
    named_count = 0
    for describer in pentominoes[2:4]:
        for target in range(len(describer.graph.scene)):
            for route in iterate_routes(describer, target, [False, True, False, True, False, False]):
                if route.history and not route.history[-1][1]:
                    assert not re.search(r"\b(it|them)\b", render_current_step(route))
                    named_count += bool(re.search(r"\b(that|those) (?!group)", render_current_step(route)))
    assert named_count


def test_two_colours_that_look_alike_are_no_contrast(bundle):
    objects = [
        create_object(0, 150, 70, (215, 160, 75), "U"),
        create_object(1, 90, 130, (212, 180, 80), "U"),
        create_object(2, 230, 70, BLUE, "I"),
        create_object(3, 520, 400, RED, "X"),
        create_object(4, 330, 380, GREEN, "T"),
    ]
    distinct_objects = [objects[0], replace(objects[1], rgb=BLACK), *objects[2:]]
    colour_only = re.compile(r"the (yellow|orange|beige) U( at the top left)?")
    assert colour_only.fullmatch(build_describer(bundle, distinct_objects).render_name(0))
    describer = build_describer(bundle, objects)
    for target in (0, 1):
        *_, last_step, name = get_initial_phrases(describer, target)
        assert not colour_only.fullmatch(last_step)
        assert not colour_only.fullmatch(name)
        assert Resolver(bundle, describer.graph.scene).resolve(tokenise(name)).posterior.argmax() == target


@pytest.mark.parametrize("strategy", Strategy)
def test_an_uncertain_object_is_no_landmark(bundle, strategy):
    objects = [replace(obj, rgb=RED, shape={"X": 1.0}) for obj in SCENE.objects]
    objects[5] = replace(objects[5], rgb=BLUE, traits={**objects[5].traits, "whole": 0.1})
    describer = build_describer(bundle, objects)
    for target in (1, 4, 6, 9):
        assert "blue" not in describer.describe(target, strategy).text + describer.render_name(target)
    assert not any("next to" in question.text for question in generate_questions(describer.graph))


@pytest.mark.parametrize(
    ("colours", "expected_phrase"),
    [
        (((RED, 0.55), (BLACK, 0.45)), "the red and black thing"),
        (((RED, 0.9), (BLACK, 0.1)), "the red thing"),
        (((RED, 0.3), (BLACK, 0.25), (GREEN, 0.25), (BLUE, 0.2)), "the thing"),
    ],
)
def test_a_multicoloured_object_is_named_by_both_colours_or_by_none(bundle, colours, expected_phrase):
    describer = build_describer(
        bundle, [create_object(0, 100, 240, RED, colours=colours), create_object(1, 540, 240, BLUE)]
    )
    assert describer.render_full_name(0) == f"{expected_phrase} on the left"


def test_a_confident_noun_is_used_and_no_household_object_is_a_piece(bundle):
    confident_count = 0
    for trial in (sample_everyday_trial(np.random.default_rng(seed), 9, 0.7) for seed in range(3)):
        describer = create_describer(bundle, trial)
        for target, noun in enumerate(trial.nouns.labels):
            texts = get_initial_phrases(describer, target)
            assert "piece" not in " ".join(texts)
            if trial.nouns.scores[noun][target] >= 0.85:
                confident_count += 1
                assert all(noun in text for text in texts[-2:])
    assert confident_count


def test_a_rejected_uncertain_noun_is_not_repeated(bundle):
    objects = [create_object(0, 100, 240, RED), create_object(1, 320, 240, BLUE), create_object(2, 540, 240, GREEN)]
    route = build_describer(bundle, objects, Nouns(["cup", "", ""], {"cup": np.array([0.72, 0, 0])})).create_route(0)
    assert render_current_step(route).startswith("the red cup")
    assert "cup" not in render_current_step(route.apply_answer(False))


def test_embeddings_give_names_with_their_grammar(bundle):
    """A word's text embedding substitutes for the object's image embedding."""
    vocabulary = load_zero_shot_classifier("en").vocabulary
    objects = [
        create_object(index, 100 + 150 * index, 240, RED, embedding=vocabulary.vectors[vocabulary.rows[noun][0]])
        for index, noun in enumerate(["scissors", "apple", "banana", "apple"])
    ]
    describer = build_describer(bundle, objects)
    assert describer.render_name(0) == "the scissors"
    assert re.fullmatch("the apple .+", describer.render_name(3))
    assert {"Is it the scissors?", "Is it an apple?", "Is it a banana?"} <= {
        question.text for question in generate_questions(describer.graph)
    }
    beside = describer.create_route(1).apply_step(describer.create_route(0).step, accepted=True)
    assert not render_current_step(beside).endswith(" it")


def test_a_blind_listener_is_scored_by_where_they_point(tmp_path):
    corner = [[0, 0], [100, 0], [100, 30], [30, 30], [30, 100], [0, 100]]
    files = {
        "tasks": [{"n": n, "kind": "bricks", "photo": "a.png", "text": "Find it."} for n in range(4)],
        "answers": [{"n": n, "outline": corner} for n in range(4)],
        "replies": [
            {"n": 0, "x": 45, "y": 45, "natural": True},
            {"n": 1, "x": 200, "y": 45, "natural": True},
            {"n": 2, "x": None, "y": None, "natural": False},
        ],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
    assert score_replies(*(tmp_path / name for name in files)) == {
        "bricks": {"targets": 4, "found": 0.25, "natural": 0.5}
    }
