"""The image encoder, its crops and zero-shot naming."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import skip_or_fail
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.errors import CorruptFileError, DeviceError, InputError
from appliance.core.scene import Scene, SceneObject
from appliance.lexicon.vocabulary import PartOfSpeech, get_vocabulary_directory, read_vocabulary
from appliance.lexicon.zero_shot import PRESENCE_THRESHOLD, ZeroShotClassifier
from appliance.vision.encoder import ENCODER_NAME, INPUT_SIZE, Encoder, crop_object, find_encoder
from appliance.vision.image_io import read_image
from regctl.evaluation.name_queries import NameQuery, score_name_queries
from regctl.evaluation.names import score_names
from regctl.simulation.drawings import render_single_drawing
from regctl.training.vision.encoder import ensure_encoder

OBJECT_NAMES = ("banana", "apple", "scissors", "hammer", "pencil", "mouse", "teddy bear")
GREY = (200, 200, 200)


@pytest.fixture(scope="module")
def encoder():
    try:
        return Encoder(ensure_encoder())
    except DeviceError as error:
        skip_or_fail(error)


@pytest.fixture(scope="module")
def everyday():
    return ZeroShotClassifier(read_vocabulary(get_vocabulary_directory("en")))


@pytest.fixture(scope="module")
def embeddings(encoder):
    return np.array([encoder.embed_crop(render_single_drawing(name)) for name in OBJECT_NAMES])


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("REGCTL_MODELS", str(tmp_path / "models"))
    monkeypatch.delenv("REGCTL_ENCODER", raising=False)
    return tmp_path / "models"


def create_box_object(object_id, left, top, right, bottom):
    return SceneObject(object_id, left, top, GREY, outline=((left, top), (right, top), (right, bottom), (left, bottom)))


def test_drawings_get_their_names(everyday, embeddings):
    assert np.allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-4)
    names = [everyday.predict_name(embedding).word for embedding in embeddings]
    assert [word.text for word in names[:-1]] == list(OBJECT_NAMES[:-1])
    assert [word.text for word in names if word.plural_only] == ["scissors"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["bananas"], "banana"),
        (["red", "fruit"], "apple"),
        (["cut", "paper"], "scissors"),
        (["writing"], "pencil"),
        (["computer mouse"], "mouse"),
        (["fluffy", "toy"], "teddy bear"),
    ],
)
def test_words_select_their_object(everyday, embeddings, words, expected):
    probabilities = everyday.compute_truths(embeddings)
    assert (
        OBJECT_NAMES[np.prod([everyday.get_truth(probabilities, word) for word in words], axis=0).argmax()] == expected
    )


def test_hypernyms_match_and_absent_objects_do_not(everyday, embeddings):
    probabilities = everyday.compute_truths(embeddings)
    assert list(everyday.get_truth(probabilities, "fruit") > 0.5) == [
        name in ("banana", "apple") for name in OBJECT_NAMES
    ]
    for word in ("wallet", "shoe", "bottle"):
        assert everyday.get_truth(probabilities, word).max() < PRESENCE_THRESHOLD
    assert np.array_equal(everyday.compute_truths(embeddings[2:3])[0], probabilities[2])
    assert everyday.get_truth(everyday.compute_truths(embeddings[:0]), "fruit").shape == (0,)


def test_pentominoes_get_no_name(encoder, everyday, detector, real_frame_path):
    image = read_image(real_frame_path)
    scene = detector.detect_scene(image)
    crops = [crop_object(image, scene, obj) for obj in scene.objects[:6]]
    assert [everyday.predict_name(encoder.embed_crop(crop)) for crop in crops] == [None] * 6


@pytest.mark.slow
def test_real_objects_are_named(encoder, bundle, data_directory):
    score = score_names([data_directory / "photos/everyday/a21l63-1.jpg"], bundle)
    assert score["labelled"] == 10
    assert score["named"] >= 0.5
    assert score["right"] >= 0.9
    assert score["queries"] >= 8
    assert score["detected"] >= score["by_name"] >= 0.8


def test_a_name_query_misses_on_a_tie_or_an_undetected_target(bundle, everyday):
    vectors = [everyday.vocabulary.vectors[everyday.vocabulary.rows[name][0]] for name in ("napkin", "block")]
    objects = [
        replace(create_box_object(index, 50 * index, 0, 50 * index + 40, 40), embedding=vector)
        for index, vector in enumerate(vectors)
    ]
    scene = Scene(100, 50, tuple(objects))
    hits, misses = [("napkin", 0), ("block", 1)], [("napkin", 1), ("napkin", None), ("zonk", 0)]
    score = score_name_queries([NameQuery(name, scene, target) for name, target in hits + misses], bundle)
    assert score == {"queries": 5, "detected": 0.8, "by_name": 0.4, "baseline_by_name": 0.4}


def test_the_vocabulary_is_complete_and_child_safe(everyday):
    vocabulary = everyday.vocabulary
    assert vocabulary.encoder == ENCODER_NAME
    assert np.allclose(np.linalg.norm(vocabulary.vectors, axis=1), 1, atol=0.03)
    assert {word.kind for word in vocabulary.find_words("brush")} == {PartOfSpeech.NOUN, PartOfSpeech.USE}
    assert {"memory stick", "shiny", "metal", "knives", "lighter"} <= set(vocabulary.rows)
    assert not {"penis", "condom", "cocaine", "bitch", "breast", "cannabis", "camel toe"} & set(vocabulary.rows)
    assert not any(word.sayable for form in ("gun", "vodka", "object") for word in vocabulary.find_words(form))


@given(st.integers(0, 399), st.integers(0, 299), st.integers(0, 399), st.integers(0, 299), st.floats(0.2, 4))
def test_any_outline_gives_a_square_crop(x1, y1, x2, y2, scale):
    obj = create_box_object(0, x1, y1, x2, y2)
    square = crop_object(
        np.full((round(300 * scale), round(400 * scale), 3), GREY, np.uint8), Scene(400, 300, (obj,)), obj
    )
    assert 0 < square.shape[0] == square.shape[1] <= INPUT_SIZE
    assert (square == GREY).all()


def test_a_supports_crop_does_not_show_what_lies_on_it():
    image = np.full((200, 200, 3), GREY, np.uint8)
    image[50:151, 50:151], image[90:111, 80:121] = (255, 0, 0), (0, 0, 255)
    book, key = (
        create_box_object(0, 50, 50, 150, 150),
        replace(create_box_object(1, 80, 90, 120, 110), support_ids=(0,)),
    )
    book_crop, key_crop = (crop_object(image, Scene(200, 200, (book, key)), obj) for obj in (book, key))
    assert (book_crop == (255, 0, 0)).all(axis=2).sum() == 101 * 101
    assert (key_crop == (0, 0, 255)).all(axis=2).sum() == 41 * 21


def test_a_crop_masks_neighbours_and_keeps_the_object():
    image = np.full((200, 200, 3), GREY, np.uint8)
    image[50:151, 50:71], image[90:111, 72:100] = (255, 0, 0), (0, 0, 255)
    objects = [create_box_object(0, 50, 50, 70, 150), create_box_object(1, 72, 90, 99, 110)]
    square = crop_object(image, Scene(200, 200, tuple(objects)), objects[0])
    assert (square == (255, 0, 0)).all(axis=2).sum() == 101 * 21
    assert not (square == (0, 0, 255)).all(axis=2).any()
    assert (image[100, 73] == (0, 0, 255)).all()


def build_unrelated_weights():
    header = json.dumps({"vision_model.head.probe": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


@pytest.mark.parametrize("content", [None, b"", b"<html>", b"\x02" + bytes(7) + b"[]", build_unrelated_weights()])
def test_wrong_weights_are_refused_by_name(models, tmp_path, monkeypatch, content):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    monkeypatch.setenv("REGCTL_ENCODER", str(tmp_path))
    with pytest.raises(InputError, match=r"model\.safetensors: "):
        ensure_encoder()
    assert find_encoder(models) is None


def test_a_truncated_model_is_rejected(encoder, tmp_path, monkeypatch):
    shutil.copy(ensure_encoder() / "encoder.json", tmp_path)
    (tmp_path / "image.onnx").write_bytes(b"\x08")
    monkeypatch.setenv("REGCTL_ENCODER", str(tmp_path))
    with pytest.raises(CorruptFileError, match=r"image\.onnx: "):
        Encoder(ensure_encoder())
