"""Minimum scores on real data, slightly below the figures in docs/figures.md."""

import json
import subprocess

import cv2
import numpy as np
import pytest
import soundfile
from harness import ROOT, SCENE, run_cli, run_cli_json, run_cli_json_lines, write_json_lines

from appliance.dialogue.belief_state import GUESS_THRESHOLD
from appliance.language.words import tokenise
from appliance.resolve.dialogue_acts import ExpectedInput, classify_dialogue_act
from appliance.resolve.resolver import Resolver
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.speech.clips import read_clip
from appliance.vision.detector import find_object_at
from appliance.vision.image_io import read_image
from regctl.evaluation.questions import SHAPES
from regctl.simulation.voices import synthesise_speech

pytestmark = pytest.mark.slow

POINTS_BY_DESCRIPTION = {
    "the red cross at the bottom right": (407, 395),
    "the purple piece below the orange L": (405, 100),
}


def contains_point(obj, point):
    return cv2.pointPolygonTest(np.array(obj["outline"], np.float32), point, False) >= 0


@pytest.mark.parametrize(("text", "point"), POINTS_BY_DESCRIPTION.items())
def test_resolving_on_the_real_frame_typed_and_spoken(real_frame_path, recogniser, tmp_path, text, point):
    stereo = np.repeat(np.repeat(synthesise_speech(text, "rms"), 3)[:, None], 2, axis=1)
    soundfile.write(tmp_path / "clip.wav", stereo, 48000, "PCM_24")
    for arguments in ([text], ["--audio", tmp_path / "clip.wav"]):
        assert contains_point(run_cli_json("resolve", real_frame_path, *arguments)["ranking"][0], point)


def test_every_piece_of_the_real_frame_is_described_correctly(real_frame_path, bundle):
    labels = json.loads(real_frame_path.with_suffix(".json").read_text())["objects"]
    objects = run_cli_json("see", real_frame_path)["objects"]
    descriptions = run_cli_json_lines("describe", real_frame_path)
    assert [description["target"] for description in descriptions] == [obj["id"] for obj in objects]
    is_correct = []
    for step in (step for description in descriptions for step in description["steps"]):
        assert len(step["text"].split()) <= 11  # the spoken prompt adds a prefix of three words
        for label in (
            label
            for label in labels
            for index in step["objects"]
            if contains_point(objects[index], (label["x"], label["y"]))
        ):
            is_correct += [
                word in label["colours"] for word in step["text"].split() if word in bundle.pack.naming.colours
            ]
            is_correct += [label["type"] in SHAPES[word] for word in step["text"].split() if word in SHAPES]
    assert len(is_correct) > 36
    assert np.mean(is_correct) >= 0.95


def test_the_shipped_bundle_on_written_descriptions(data_directory, real_frame_path, tmp_path):
    blocks = run_cli_json(
        "eval", data_directory / "episodes/blocks.jsonl", "--where", "board=10,11,13,14", "--html", tmp_path / "r.html"
    )
    assert blocks["accuracy"] >= 0.76 > 2 * blocks["baseline"]["accuracy"]
    assert "data:image/jpeg" in (tmp_path / "r.html").read_text()
    records = [
        json.loads(line) | {"image": str(real_frame_path)}
        for line in (ROOT / "tests/data/frame-descriptions.jsonl").read_text().splitlines()
    ]
    assert run_cli_json("eval", write_json_lines(tmp_path / "frame.jsonl", records))["accuracy"] >= 0.92


def test_the_shipped_bundle_on_dots(data_directory):
    assert run_cli_json("eval", data_directory / "episodes/dots.jsonl")["accuracy"] >= 0.86


@pytest.mark.parametrize(
    ("photo", "text", "point"),
    [("32.png", "the little blue one", (328, 169)), ("14.png", "the long red brick", (230, 90))],
    ids=["little", "long"],
)
def test_a_brick_is_found_by_its_colour_and_size(data_directory, bundle, detector, photo, text, point):
    scene = detector.detect_scene(read_image(data_directory / "photos/bricks" / photo))
    belief = Resolver(bundle, scene).resolve(tokenise(text))
    assert (belief.has_match, belief.posterior.argmax()) == (True, find_object_at(scene, point))
    assert belief.posterior.max() > GUESS_THRESHOLD


def test_spoken_descriptions_in_cafe_noise(data_directory, real_frame_path, recogniser, tmp_path):
    records = [
        json.loads(line) | {"image": str(real_frame_path)}
        for line in (ROOT / "tests/data/frame-descriptions.jsonl").read_text().splitlines()
    ]
    noise_options = ("--voice", "rms", "--noise", data_directory / "audio/noise/cafe.wav")
    scores = run_cli_json("eval", write_json_lines(tmp_path / "frame.jsonl", records), *noise_options)
    assert scores["accuracy"] >= 0.73
    assert scores["right_when_it_selects"] >= 0.95


def test_training_german_for_new_speakers(data_directory):
    scores = run_cli_json(
        "eval", data_directory / "episodes/take-cv.jsonl", "--by-speaker", "--folds", 3, "--questions"
    )
    assert scores["accuracy"] >= 0.7 > 1.7 * scores["baseline"]["accuracy"]
    assert scores["cut_short"] <= 0.05
    assert scores["wrong_guesses"] < scores["rank_order_wrong_guesses"]


def test_the_importer_gives_the_published_episodes(data_directory, tmp_path):
    subprocess.run(["tar", "-xf", data_directory / "raw/pentoref-r1-r2.tar.xz", "-C", tmp_path], check=True)
    imported = {
        record["id"]: record for record in map(json.loads, run_cli("import", "pentoref", tmp_path).stdout.splitlines())
    }
    expected = [
        record
        for record in map(json.loads, (data_directory / "episodes/take-cv.jsonl").read_text().splitlines())
        if record["speaker"] in ("r1", "r2")
    ]
    assert len(expected) > 100
    assert [imported[record["id"]]["target"] for record in expected] == [record["target"] for record in expected]
    assert np.mean([imported[record["id"]]["text"] == record["text"] for record in expected]) > 0.8
    assert not any(name.startswith("r2_p2") for name in imported)


def test_recorded_yes_and_no_are_classified(data_directory, bundle, recogniser):
    transcriber, resolver, correct_count, false_positives = ClipTranscriber(recogniser), Resolver(bundle, SCENE), 0, []
    for path in sorted(data_directory.glob("audio/words/*/*.wav")):
        act = classify_dialogue_act(
            resolver, transcriber.transcribe_clip(resolver, np.pad(read_clip(path), 8000)).words, ExpectedInput.ANSWER
        ).act
        if path.parent.name in ("yes", "no"):
            correct_count += act == path.parent.name
        elif act in ("yes", "no"):
            false_positives.append(path)
    assert (correct_count >= 19, false_positives) == (True, []), correct_count


def test_learners_colour_words_are_recognised_without_insertions(data_directory, recogniser):
    scores = run_cli_json("eval", "--recordings", data_directory / "audio/learners")["recorded"]
    assert scores["colour_heard"] >= 0.62
    assert scores["on_words_not_said"] == 0


def test_teaching_fruit_with_one_photo_left_out(data_directory, real_frame_path, detector, tmp_path, is_long_run):
    photos = sorted(data_directory.glob("photos/fruit/*.jpg"))
    labels = {photo: json.loads(photo.with_suffix(".json").read_text())["objects"] for photo in photos}
    errors, bundle_path = [], tmp_path / "fruit.bundle"
    for held_out_photo in photos if is_long_run else photos[-1:]:
        lessons = [
            {"text": f"this is a {label['type']}", "image": str(photo), "target_at": [label["x"], label["y"]]}
            for photo in photos if photo != held_out_photo for label in labels[photo]
        ]  # fmt: skip
        assert run_cli_json(
            "train", write_json_lines(tmp_path / "fruit.jsonl", lessons), "--base", "shipped", "--out", bundle_path
        )["gate"]["passed"]
        objects = run_cli_json("see", held_out_photo, "--model", bundle_path)["objects"]
        for label in labels[held_out_photo]:
            if [obj["type"] for obj in objects if contains_point(obj, (label["x"], label["y"]))] != [label["type"]]:
                errors.append((held_out_photo.name, label))
    assert len(errors) <= 1, errors
    output = run_cli("describe", photos[-1], "--model", bundle_path).stdout
    assert ("banana" in output, "apple" in output, "orange orange" in output) == (True, True, False)
    assert contains_point(
        run_cli_json("resolve", photos[-1], "the orange", "--model", bundle_path)["ranking"][0],
        next((label["x"], label["y"]) for label in labels[photos[-1]] if label["type"] == "orange"),
    )
    assert contains_point(
        run_cli_json("resolve", real_frame_path, "the orange T", "--model", bundle_path)["ranking"][0], (137, 215)
    )
    assert (
        run_cli_json("eval", real_frame_path, "--model", bundle_path)["as is"]["shapes"]
        >= run_cli_json("eval", real_frame_path)["as is"]["shapes"] - 1
    )


def test_real_hands_are_detected(data_directory, detector):
    images = [read_image(data_directory / f"photos/hands/0{number}.jpg") for number in (1, 2, 3, 4)]
    assert all(detector.detect_objects(image).segmentation.hand_mask.any() for image in images)


@pytest.mark.long
def test_adapting_to_a_new_speaker_improves_accuracy(data_directory, tmp_path):
    records = [json.loads(line) for line in (data_directory / "episodes/take-cv.jsonl").read_text().splitlines()]
    correct_counts = np.zeros(2)
    for speaker in sorted({record["speaker"] for record in records}):
        speaker_records = [
            record | {"roles": None, "landmark": None} for record in records if record["speaker"] == speaker
        ]
        others = write_json_lines(
            tmp_path / "others.jsonl", [record for record in records if record["speaker"] != speaker]
        )
        first, second = speaker_records[: len(speaker_records) // 2], speaker_records[len(speaker_records) // 2 :]
        base, adapted = tmp_path / "base.bundle", tmp_path / "adapted.bundle"
        run_cli("train", others, "--out", base)
        run_cli("train", write_json_lines(tmp_path / "first.jsonl", first), "--base", base, "--out", adapted)
        for index, model in enumerate((base, adapted)):
            results = run_cli_json_lines(
                "resolve", "--episodes", write_json_lines(tmp_path / "second.jsonl", second), "--model", model
            )
            correct_counts[index] += sum(
                result["ranking"][0]["id"] == record["target"] for result, record in zip(results, second, strict=True)
            )
    print(f"correct of about {len(records) // 2}, before and after adaptation: {correct_counts.astype(int)}")
    assert correct_counts[1] > correct_counts[0]
