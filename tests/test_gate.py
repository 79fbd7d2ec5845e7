"""The quality gate rejects regressions, and training overwrites no input."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from harness import SCENE, run_cli, run_cli_expecting_error, run_cli_raising, write_json_lines

from appliance.core.errors import OverwriteError, QualityGateError
from appliance.core.runtime import get_shipped_path
from appliance.core.scene_records import SceneRecord
from appliance.describe.describer import Describer
from appliance.lexicon.classifiers import Grounding
from appliance.resolve.resolver import Resolver
from appliance.storage.bundles import read_bundle
from regctl.data.episodes import Episode
from regctl.data.rounds import Dataset
from regctl.simulation.trials import sample_pentomino_trials
from regctl.training import jobs
from regctl.training.quality import gate
from regctl.training.quality.lexicon_drift import find_drifts
from regctl.training.retraining import trainer
from regctl.training.retraining.warm_start import create_warm_start

SHIPPED = get_shipped_path("english.bundle")
PURPLE, PINK = 4, 9


def create_records(*descriptions):
    return [
        {"text": text, "scene": SceneRecord.from_scene(SCENE).model_dump(), "target": target}
        for text, target in descriptions
    ]


@pytest.fixture(scope="module")
def start():
    return create_warm_start(read_bundle(None), Dataset())


@pytest.mark.slow
def test_pranks_fail_the_gate_and_overwrite_no_passing_bundle(tmp_path):
    pranks = write_json_lines(tmp_path / "e.jsonl", create_records(("the purple one", PINK)) * 39)
    output_path = tmp_path / "venue.bundle"
    output_path.write_bytes(SHIPPED.read_bytes())
    result = run_cli("train", pranks, "--base", "shipped", "--out", output_path, ok=False)
    assert re.search('"purple".*"pink"', result.stdout)
    assert output_path.read_bytes() == SHIPPED.read_bytes()
    run_cli_raising(QualityGateError, "deploy", tmp_path / "venue.failed.bundle", tmp_path / "state")
    run_cli("deploy", tmp_path / "venue.failed.bundle", tmp_path / "state", "--force")


@pytest.mark.parametrize(
    ("text", "target", "word"),
    [("the cross", 1, "cross"), ("the pink one", 4, "pink"), ("the red one", 3, "red")],
)
def test_a_redefined_word_is_detected_as_drift(start, text, target, word):
    result = trainer.train_weights([Episode(text, SCENE, target)] * 39, [], start, "joint", 1)
    assert word in [drift.word for drift in find_drifts(start.file.bundle, result.weights.to_bundle(), [SCENE] * 39)]


def test_two_outliers_do_not_change_a_word(start):
    result = trainer.train_weights([Episode("the purple one", SCENE, PINK) for _ in range(2)], [], start, "joint", 1)
    assert Resolver(result.weights.to_bundle(), SCENE).resolve(["purple"]).posterior[PURPLE] > 0.9


@pytest.mark.slow
def test_a_policy_trained_only_on_rejects_fails(start, bundle):
    answers = []
    describer = Describer(
        bundle, Grounding(bundle.lexicon, sample_pentomino_trials(np.random.default_rng(0), 1)[0].view)
    )
    for target in list(range(8)) * 3:
        route = describer.create_route(target)
        while not route.is_exhausted:
            answers.append((describer.listener_model.get_step_features(route.step, route.rejected), "reject"))
            route = route.apply_answer(False)
    verdict = gate.run_gate(trainer.train_weights([], answers, start, "joint", 1), start)
    assert verdict.failed_checks == [gate.GUIDE_CHECK], verdict


def test_a_bundle_inherits_the_failure_of_its_base(tmp_path):
    rng = random.Random(0)
    shuffled = [
        record | {"language": "de", "target": rng.randrange(12)} for record in create_records(("das rote", 0)) * 60
    ]
    first = jobs.run_training([write_json_lines(tmp_path / "e.jsonl", shuffled)], tmp_path / "first")
    assert "chance" in first.gate.failed_checks
    assert (first.bundle, first.rejected) == (tmp_path / "first", False)  # it replaces no other bundle
    valid_records = [
        record | {"language": "de"} for record in create_records(("das lila teil", PURPLE), ("das rosa teil", PINK)) * 5
    ]
    second = jobs.run_training(
        [write_json_lines(tmp_path / "e.jsonl", valid_records)], tmp_path / "second", first.bundle
    )
    assert "base" in second.gate.failed_checks
    assert second.rejected


@pytest.mark.slow
def test_english_from_scratch_is_compared_with_the_shipped_bundle():
    episodes = [Episode("the purple one", SCENE, PURPLE, round_id=str(index)) for index in range(5)]
    verdict = gate.run_gate(trainer.train_weights(episodes, [], None, "joint", 1), None)
    assert "checks" in verdict.failed_checks
    assert verdict.scores["checks"] < verdict.scores["checks_shipped"]


def test_no_command_overwrites_its_input(tmp_path, photo_path):
    base = tmp_path / "base"
    episodes = write_json_lines(tmp_path / "e.jsonl", create_records(("the purple one", PURPLE)))
    base.write_bytes(SHIPPED.read_bytes())
    (tmp_path / "link").hardlink_to(base)
    image_episodes = write_json_lines(
        tmp_path / "p.jsonl", [{"text": "red", "image": str(photo_path), "target_at": [95, 90]}]
    )
    for files, output_path in (
        ([episodes], base),
        ([episodes], tmp_path / "link"),
        ([episodes], episodes),
        ([image_episodes], photo_path),
    ):
        with pytest.raises(OverwriteError):
            jobs.run_training(files, output_path, base)
    with pytest.raises(OverwriteError):
        jobs.run_policy_training(base, base, 1, 10)
    assert str(photo_path) in run_cli_expecting_error(
        "inspect", base, "--word", "red", "--photo", photo_path, "--out", photo_path
    )
    assert base.read_bytes() == SHIPPED.read_bytes()


@pytest.mark.slow
def test_correct_words_under_warm_light_pass(start):
    warm_scene = replace(
        SCENE,
        objects=tuple(replace(obj, rgb=(obj.rgb[0], obj.rgb[1] * 0.9, obj.rgb[2] * 0.65)) for obj in SCENE.objects),
    )
    descriptions = {
        "the purple one": PURPLE,
        "the pink one": PINK,
        "the blue bar": 1,
        "the grey one": 10,
        "the green t": 3,
    }
    episodes = [Episode(text, warm_scene, target) for text, target in descriptions.items()] * 7
    verdict = gate.run_gate(trainer.train_weights(episodes, [], start, "joint", 1), start)
    assert verdict.passed, verdict


@pytest.mark.long
@pytest.mark.parametrize("corpus", ["dots", "blocks"])
def test_real_descriptions_pass_the_gate(data_directory, tmp_path, corpus):
    verdict = jobs.run_training([data_directory / f"episodes/{corpus}.jsonl"], tmp_path / "out.bundle", SHIPPED).gate
    assert verdict.passed, verdict.reason
