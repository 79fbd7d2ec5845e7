"""Training from episode files, the analytic gradient, and rebuilding the shipped models."""

import importlib.util
import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import skip_or_fail
from harness import (
    SCENE,
    TABLE_IMAGE,
    run_cli,
    run_cli_json,
    run_cli_json_lines,
    run_cli_raising,
    write_json_lines,
)

from appliance.core.errors import IncompatibleBundleError, InputError
from appliance.core.scene_records import SceneRecord
from appliance.language.pack import LanguagePack
from appliance.language.parse import Phrase, SpatialRelation
from appliance.lexicon.vocabulary import get_vocabulary_directory, read_vocabulary
from appliance.storage.bundles import read_bundle
from appliance.vision.segmentation import Segmenter
from appliance.vision.shapes import PentominoClassifier
from regctl.data.episodes import Episode
from regctl.evaluation.phrase_baseline import compare_hits, compute_phrase_hits
from regctl.training.lexicon.joint import Batch, Example

COLOURS = {"rot": (200, 40, 40), "blau": (30, 80, 200), "grün": (50, 160, 70), "gelb": (235, 210, 60)}


def generate_german_records(count, roles=True):
    """Yield records of which half name the target's unique colour, and half only that of its neighbour."""
    rng = random.Random(0)
    for _ in range(count):
        unique_colour, common_colour = rng.sample(list(COLOURS), 2)
        column = rng.choice([0, 1, 2, 3])
        objects = [
            {
                "id": 10 + object_index,
                "x": 80 + 150 * (object_index % 4),
                "y": 120 + 150 * (object_index // 4),
                "rgb": COLOURS[unique_colour if object_index == 4 + column else common_colour],
            }
            for object_index in range(8)
        ]
        scene = {"width": 640, "height": 480, "objects": objects}
        if rng.random() < 0.5:
            yield {
                "text": f"das {unique_colour}e teil",
                "language": "de",
                "scene": scene,
                "target": 14 + column,
                "roles": ["target"] * 3 if roles else None,
            }
        else:
            tags = ["target", "target", "relation", "landmark", "landmark", "landmark"]
            yield {
                "text": f"das teil über dem {unique_colour}en teil",
                "language": "de",
                "scene": scene,
                "target": 10 + column,
                "roles": tags if roles else None,
            }


@pytest.mark.parametrize(
    ("method", "roles", "min_accuracy"), [("joint", True, 0.98), ("joint", False, 0.95), ("paper", True, 0.45)]
)
@pytest.mark.slow
def test_a_new_language_is_learned_with_or_without_roles(tmp_path, method, roles, min_accuracy):
    records = list(generate_german_records(260, roles))
    run_cli(
        "train",
        write_json_lines(tmp_path / "train.jsonl", records[:200]),
        "--out",
        tmp_path / "de.bundle",
        "--method",
        method,
    )
    unlabelled = write_json_lines(
        tmp_path / "test.jsonl", [{**record, "target": "never read", "roles": 7} for record in records[200:]]
    )
    results = run_cli_json_lines("resolve", "--episodes", unlabelled, "--model", tmp_path / "de.bundle")
    assert (
        np.mean(
            [
                result["ranking"][0]["id"] == record["target"]
                for result, record in zip(results, records[200:], strict=True)
            ]
        )
        >= min_accuracy
    )
    assert "outline" not in results[0]["ranking"][0]
    run_cli_raising(IncompatibleBundleError, "deploy", tmp_path / "de.bundle", tmp_path / "state", match="'de'")


def test_the_analytic_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    relation = SpatialRelation(("r", "s"), [Phrase(["b"])], reverse=True)
    phrases = [
        Phrase(["a", "b"]),
        Phrase(["a"], links=[relation], negated=[Phrase(["b", "c"])]),
        Phrase(["c"], links=[relation]),
    ]
    examples = [
        Example(phrase, rng.normal(size=(4, 3)), rng.normal(size=(4, 4, 2)), 1, 2 if index == 2 else None, 0.5)
        for index, phrase in enumerate(phrases)
    ]
    batch = Batch(examples, {"a": 0, "b": 1, "c": 2}, {"r": 0, "s": 1})
    weights = [rng.normal(size=(3, 3)), rng.normal(size=(2, 2))]
    loss, *gradients = batch.compute_loss(*weights)
    perturbations = [1e-6 * rng.normal(size=part.shape) for part in weights]
    change = (
        batch.compute_loss(*(part + perturbation for part, perturbation in zip(weights, perturbations, strict=True)))[0]
        - loss
    )
    assert change == pytest.approx(
        sum((gradient * perturbation).sum() for gradient, perturbation in zip(gradients, perturbations, strict=True)),
        rel=1e-3,
    )


def create_english_records():
    descriptions = {0: "the crimson one on the left", 4: "the purple one", 9: "the pink piece", 1: "the blue bar"}
    scene = SceneRecord.from_scene(SCENE).model_dump()
    return [{"text": descriptions[target], "scene": scene, "target": target} for target in [*descriptions] * 30]


@pytest.mark.slow
def test_a_synonym_of_a_shape_can_be_taught_as_a_noun(tmp_path):
    scene = SceneRecord.from_scene(
        replace(SCENE, objects=(replace(SCENE.objects[0], shape={}), *SCENE.objects[1:]))
    ).model_dump()
    lesson = write_json_lines(tmp_path / "e.jsonl", [{"text": "this is a cup", "scene": scene, "target": 0}])
    assert run_cli_json("train", lesson, "--base", "shipped", "--out", tmp_path / "b")["new_words"] == ["cup"]
    results = [run_cli_json("resolve", "--episodes", lesson, "--model", model) for model in ("shipped", tmp_path / "b")]
    assert [result["ranking"][0]["id"] == 0 for result in results] == [False, True]


@pytest.mark.slow
def test_the_same_seed_gives_the_same_bundle(tmp_path):
    episodes = write_json_lines(tmp_path / "e.jsonl", create_english_records())
    for name in "ab":
        run_cli("train", episodes, "--out", tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_an_episode_file_may_have_a_bom_crlf_and_mixed_case(tmp_path):
    clean = write_json_lines(tmp_path / "clean.jsonl", create_english_records()[:4])
    messy = tmp_path / "messy.jsonl"
    messy.write_bytes(
        b"\xef\xbb\xbf\r\n"
        + clean.read_bytes().replace(b"\n", b" \r\n\r\n").replace(b"the pink", b"The PINK").replace(b'"X"', b'"x"')
    )
    assert [result["ranking"] for result in run_cli_json_lines("resolve", "--episodes", messy)] == [
        result["ranking"] for result in run_cli_json_lines("resolve", "--episodes", clean)
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"target": 99}, "target 99"),
        ({"scene": None}, "scene.*image"),
        ({"roles": ["target"]}, r"\b1 roles"),
        (
            {"scene": {"width": 9, "height": 9, "objects": [{"id": 0, "x": 1, "y": 1, "rgb": [300, 0, 0]}]}},
            "scene.objects.0.rgb.0",
        ),
        ({"scene": None, "image": "gone.png"}, "gone.png"),
        ({"text": "x" * 2**20}, "1 MB"),
        ("{" * 5000, "JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.slow
def test_an_invalid_line_is_reported_with_its_number_and_cause(tmp_path, change, cause):
    valid_record = create_english_records()[0]
    (tmp_path / "e.jsonl").write_text(
        f"{json.dumps(valid_record)}\n\n{change if isinstance(change, str) else json.dumps(valid_record | change)}\n"
    )
    run_cli_raising(
        InputError, "train", tmp_path / "e.jsonl", "--out", tmp_path / "b", match=f"e.jsonl, line 3.*{cause}"
    )


@pytest.mark.slow
def test_the_shipped_bundle_is_rebuilt_from_its_sources(tmp_path, bundle):
    assert bundle.pack == LanguagePack.load_shipped("en"), "grammar.toml has changed: run `regctl rebuild words`"
    run_cli("rebuild", "words", "--out", tmp_path, "--size", 0.04)
    episodes = write_json_lines(tmp_path / "e.jsonl", create_english_records()[1:4])
    assert run_cli_json("eval", episodes, "--model", tmp_path / "english.bundle")["accuracy"] == 1
    assert re.search(r"^interval +\[0\.\d+, 1\.0\] ", run_cli("eval", episodes).stdout, re.MULTILINE)
    run_cli("train-policy", "--out", tmp_path / "p.bundle", "--plot", tmp_path / "curve.png", "--scenes", 15)
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert read_bundle(tmp_path / "p.bundle").bundle.policy != bundle.policy


@pytest.mark.parametrize("part", ["shapes", "segment"])
@pytest.mark.slow
def test_the_vision_networks_are_rebuilt(tmp_path, part):
    if not importlib.util.find_spec("torch"):
        skip_or_fail("the vision extra")
    run_cli("rebuild", part, "--out", tmp_path, "--size", 0.05 if part == "shapes" else 0)
    graph = (tmp_path / f"{part}.onnx").read_bytes()
    if part == "shapes":
        assert PentominoClassifier(graph).classify_masks([np.ones((10, 50), np.uint8)])[0]["I"] > 0.3
    else:
        assert Segmenter(graph).segment_image(TABLE_IMAGE).labels.shape == (288, 384)


@pytest.mark.long
def test_the_everyday_words_are_rebuilt_from_wordnet():
    if not importlib.util.find_spec("nltk"):
        skip_or_fail("the words extra")
    from regctl.training.everyday.vocabulary import select_everyday_words

    rebuilt = {(word.text, word.kind): word for word in select_everyday_words()}
    shipped = {(word.text, word.kind): word for word in read_vocabulary(get_vocabulary_directory("en")).words}
    assert shipped.keys() <= rebuilt.keys()
    assert len(rebuilt) <= len(shipped) + 5
    assert np.mean([replace(rebuilt[key], hypernyms=word.hypernyms) == word for key, word in shipped.items()]) > 0.995
    assert all(set(rebuilt[key].hypernyms) == set(word.hypernyms) for key, word in shipped.items())
    plurals = [rebuilt[noun, "noun"].forms[0] for noun in ("snowman", "flamingo", "larva", "mine")]
    assert plurals == ["snowmen", "flamingos", "larvae", "mines"]


def test_the_phrase_baseline_ranks_only_embedded_objects():
    first, second = np.eye(2)
    objects = (
        SCENE.objects[0],
        replace(SCENE.objects[1], embedding=first),
        replace(SCENE.objects[2], embedding=second),
    )
    episodes = [Episode("", replace(SCENE, objects=objects), target) for target in (1, 2, 0, None)]
    hits = compute_phrase_hits(
        [*episodes, Episode("", SCENE, 0)], np.array([first, first, -first - second, first, first])
    )
    assert hits.tolist() == [True, False, False, False, False]
    assert compare_hits(np.ones(5, bool), hits) == {"episodes": 5, "bundle": 1, "whole_phrase": 0.2, "p_value": 0.125}
