"""Everyday objects through the loop, the API and teaching, on drawings and with the real encoder."""

import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
from conftest import skip_or_fail
from harness import GREEN, RED, ROOT, STAGE, TABLE_IMAGE, LoopHarness, run_cli, run_cli_json

import regctl as api
from appliance.core.errors import RegError
from appliance.core.events import TeachRequest
from appliance.storage.bundles import read_bundle
from appliance.storage.encoders import load_installed_encoder
from appliance.vision.image_io import write_image
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings
from regctl.training.vision.encoder import ensure_encoder

OBJECTS = [
    create_drawing_piece(name, 30, x, y)
    for name, x, y in (("banana", 130, 130), ("apple", 480, 130), ("calculator", 150, 350), ("pineapple", 470, 350))
]


@pytest.fixture(scope="module")
def encoder():
    try:
        ensure_encoder()
    except RegError as error:
        skip_or_fail(error)
    return load_installed_encoder()


class EncoderSpy:
    """Wraps the real encoder, counts its calls, and blocks while `unblocked` is clear."""

    def __init__(self, encoder):
        self.name, self._encoder, self.call_count, self.unblocked = encoder.name, encoder, 0, threading.Event()
        self.unblocked.set()

    def embed_crop(self, square):
        self.unblocked.wait()
        self.call_count += 1
        return self._encoder.embed_crop(square)


def show_objects(harness, objects):
    harness.devices.camera.frame = render_drawings(STAGE, objects)[0]
    harness.run_for(0.8)


@pytest.mark.slow
def test_each_object_is_embedded_once_and_resolved_by_name_after_a_move(tmp_path, encoder):
    spy = EncoderSpy(encoder)
    with LoopHarness(tmp_path, encoder=spy) as harness:
        assert spy.call_count == 0  # pentominoes
        show_objects(harness, OBJECTS)
        calls, moved = spy.call_count, replace(OBJECTS[0], x=310, y=240)
        show_objects(harness, [moved, *OBJECTS[1:]])
        harness.type_text("the banana")
        assert (harness.game.guess, spy.call_count) == (harness.get_object_id(moved), calls)
        assert "banana" in harness.get_last_line("device")
        harness.press_button(RED, seconds=2)
        harness.type_text("the umbrella")
        assert harness.last_prompt_ids == ("find_absent",)
        assert "an umbrella" in harness.get_last_line("device")


def test_everyday_names_are_recognised_whether_or_not_the_object_is_present(tmp_path, recogniser, encoder):
    with LoopHarness(tmp_path, recogniser, encoder=encoder) as harness:
        show_objects(harness, OBJECTS)
        harness.start_game(GREEN)
        harness.speak_text("the stapler", "rms")
        harness.run_for(2)
        assert harness.last_prompt_ids == ("find_absent",)
        assert "a stapler" in harness.get_last_line("device")
        harness.speak_text("the calculator", "rms")
        assert harness.get_last_line("visitor") == "the calculator"


def test_only_a_reply_that_needs_the_encoder_waits_for_it(tmp_path, encoder):
    spy = EncoderSpy(encoder)
    spy.unblocked.clear()
    with LoopHarness(tmp_path, encoder=spy, threaded=True) as harness:
        harness.blocked_workers.add("embedder")
        try:
            show_objects(harness, OBJECTS)
            harness.type_text("the one at the top left")
            assert harness.game.guess == harness.get_object_id(OBJECTS[0])
            harness.press_button(GREEN)
            harness.type_text("the calculator")
            assert harness.last_prompt_ids == ("find_looking",)
        finally:
            spy.unblocked.set()
        harness.blocked_workers.clear()
        harness.run_for(0.1)
        assert harness.game.guess == harness.get_object_id(OBJECTS[2])


def test_games_run_without_an_encoder_and_a_warning_names_the_fix(tmp_path):
    with LoopHarness(tmp_path) as harness:
        show_objects(harness, OBJECTS)
        harness.type_text("the one at the top left")
        assert harness.game.guess == harness.get_object_id(OBJECTS[0])
        harness.run_for(1.2)
        assert "regctl models" in harness.loop.health.warnings["encoder"]


@pytest.fixture
def released_bundle_path(tmp_path):
    """A bundle of release 0.2.0, whose encoder embedded a drawn pineapple as "mascot"."""
    shutil.unpack_archive(ROOT / "tests/data/release-2/files.tar.xz", tmp_path / "release")
    return tmp_path / "release/bundles/taught.bundle"


def test_a_released_bundles_embeddings_match_the_same_object(encoder, released_bundle_path):
    table = api.see(render_drawings(STAGE, OBJECTS)[0], released_bundle_path)
    assert [obj.id for obj in table.objects if obj.name == "mascot"] == [table.object_at(470, 350).id]


def test_see_names_everyday_objects_but_not_pentominoes(encoder):
    table = api.see(render_drawings(STAGE, OBJECTS)[0])
    assert table.object_at(*OBJECTS[1].find_interior_point()).name == "apple"
    assert (
        table.resolve("the fruit left of the apple").ranking[0].id
        == table.object_at(*OBJECTS[0].find_interior_point()).id
    )
    assert {obj.name for obj in api.see(TABLE_IMAGE).objects} == {None}


@pytest.mark.slow
def test_one_example_teaches_a_name_and_the_bundle_holds_no_image(tmp_path, encoder):
    with LoopHarness(tmp_path / "state", encoder=encoder) as harness:
        show_objects(harness, OBJECTS)
        harness.loop.post_event(TeachRequest())
        show_objects(harness, OBJECTS[:3])
        harness.type_text("my mascot")
        harness.press_button(GREEN)
    run_cli("pull", tmp_path / "state", "--into", tmp_path / "rounds")
    run_cli("train", tmp_path / "rounds", "--base", "shipped", "--out", tmp_path / "mine.bundle")
    file = read_bundle(tmp_path / "mine.bundle")
    assert file.bundle.lexicon.vocabulary.encoder == encoder.name
    assert not any(b"/9j/" in part for part in file.parts.values())  # how a JPEG begins in base64

    turned = replace(OBJECTS[3], x=300, y=130, angle=np.pi / 2)
    write_image(
        tmp_path / "later.png",
        render_drawings(STAGE, [turned, create_drawing_piece("pear", 30, 130, 330), OBJECTS[1]])[0],
    )
    objects = run_cli_json("see", tmp_path / "later.png", "--model", tmp_path / "mine.bundle")["objects"]
    assert [round(obj["x"], -2) for obj in objects if obj["name"] == "mascot"] == [300]
