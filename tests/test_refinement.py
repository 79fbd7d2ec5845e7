"""The slow pass in the running loop: games adopt a refined scene, and no round is harmed by it."""

import contextlib
import threading
from dataclasses import replace

import numpy as np
import pytest
from crowded_tables import APPLE, BOOK, ENVIRONMENT, KEY, CrowdedTable
from harness import GREEN, RED, LoopHarness

from appliance.app.loop import Loop
from appliance.core.events import Button, TeachRequest
from appliance.devices.recorded import create_recorded_devices
from appliance.storage.refiners import NO_REFINER_MESSAGE, load_installed_refiner
from appliance.storage.state import StateDirectory
from appliance.vision.detector import Detector, find_object_at
from regctl.evaluation.pickups import TrackerHarness
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings

pytestmark = pytest.mark.slow
PRINT_POSITION = (560, 400)


class CrowdedLoop(LoopHarness):
    """The loop on its threads in front of `table`. The refiner waits while `is_released` is clear."""

    def __init__(self, directory, table, refiner=None, **options):
        self.table, self.is_released, self._refiner = table, threading.Event(), refiner or table.refiner
        self.needs_refinement = self._refiner.needs_refinement
        self.find_uncertain_labels = self._refiner.find_uncertain_labels
        self.is_released.set()
        super().__init__(directory, tick_seconds=0.1, threaded=True, refiner=self, **options)

    def __exit__(self, *_):
        self.is_released.set()
        super().__exit__()

    @property
    def scene(self):
        return self.loop.dialogue.table.scene

    @property
    def outcomes(self):
        return [line.outcome for line in self.transcript_lines if line.speaker == "round"]

    def refine_segmentation(self, *arguments):
        self.is_released.wait()
        return self._refiner.refine_segmentation(*arguments)

    def show_pieces(self, pieces):
        """The base class's table of pentominoes is not shown."""

    def show_table(self, **options):
        self.devices.camera.frame = self.table.render_image(**options)
        self.run_for(1)

    def block_refiner(self):
        self.is_released.clear()
        self.blocked_workers.add("refiner")

    def release_refiner(self):
        self.is_released.set()
        self.blocked_workers.clear()
        for _ in range(10):  # no time passes, so no timeout speaks
            self._wait_for_workers()
            self.loop.tick(self.now)
        self._wait_for_workers()

    def lift_piece(self, index):
        self.show_table(hand_over=self.table.pieces[index])
        piece = self.table.pieces.pop(index)
        self.show_table()
        return piece

    def is_scene_true(self):
        return self.table.is_scene_true(self.scene)


def print_on_cloth(name):
    cloth = render_drawings(ENVIRONMENT, [create_drawing_piece(name, 20, *PRINT_POSITION)])[0]
    return replace(ENVIRONMENT, table=cloth / np.float32(255))


@pytest.fixture
def table():
    """A heap that the fast pass merges, and an apple that lies alone."""
    table = CrowdedTable(2, count=3)
    table.pieces.append(APPLE)
    return table


@pytest.fixture
def unrefined(tmp_path, table):
    """The loop with the fast scene of `table`, while its slow pass is under way."""
    with CrowdedLoop(tmp_path, table) as harness:
        harness.run_for(0.1)
        harness.block_refiner()
        harness.show_table()
        assert not harness.is_scene_true()
        yield harness


def test_an_idle_table_adopts_the_refined_scene_silently_and_a_sure_object_keeps_its_id(unrefined, table):
    apple_id = table.find_ids(unrefined.scene)[-1]
    unrefined.release_refiner()
    assert (unrefined.is_scene_true(), table.find_ids(unrefined.scene)[-1], unrefined.lines) == (True, apple_id, [])
    assert unrefined.loop.tables.is_settled
    assert unrefined.loop.health.latency["refinement"]["count"] == 1


def test_find_waits_for_the_refined_scene_and_is_won_by_lifting_the_key_off_the_book(unrefined, table):
    unrefined.start_game(GREEN)
    unrefined.type_text("the yellow one")
    assert unrefined.last_prompt_ids == ("find_looking",)
    unrefined.release_refiner()
    key_id = table.find_ids(unrefined.scene)[KEY]
    while unrefined.game.guess != key_id:
        unrefined.press_button(RED)
    unrefined.lift_piece(KEY)
    assert unrefined.outcomes == ["won"]


def test_a_description_of_a_sure_object_does_not_wait_and_its_guess_survives_the_adoption(unrefined, table):
    unrefined.start_game(GREEN)
    unrefined.type_text("the red one at the top left")
    guess, line_count = unrefined.game.guess, len(unrefined.lines)
    assert guess == table.find_ids(unrefined.scene)[-1]
    unrefined.release_refiner()
    assert (unrefined.is_scene_true(), unrefined.game.guess, len(unrefined.lines)) == (True, guess, line_count)
    unrefined.press_button(GREEN)
    assert unrefined.outcomes == ["won"]


def test_find_keeps_the_fast_scene_once_it_has_guessed_an_object_that_would_be_dropped(tmp_path, table):
    table.environment = print_on_cloth("lemon")
    with CrowdedLoop(tmp_path, table) as harness:
        harness.run_for(0.1)
        harness.block_refiner()
        harness.show_table()
        harness.start_game(GREEN)
        harness.type_text("the one at the bottom right")
        guess = harness.game.guess
        assert guess not in (None, *table.find_ids(harness.scene))
        harness.release_refiner()
        assert (harness.game.guess, guess in harness.game.table.ids) == (guess, True)
        harness.press_button(RED, seconds=2)
        harness.run_for(0.5)
        assert (harness.outcomes, harness.is_scene_true()) == (["left"], True)


def test_guide_finishes_its_round_on_the_fast_scene(unrefined, table):
    unrefined.start_game(RED)
    ids, line_count = unrefined.loop.dialogue.table.ids, len(unrefined.lines)
    unrefined.release_refiner()
    assert (unrefined.loop.dialogue.table.ids, len(unrefined.lines)) == (ids, line_count)
    unrefined.lift_piece(-1 if unrefined.game.record.target == table.find_ids(unrefined.scene)[-1] else BOOK)
    assert (unrefined.outcomes, unrefined.is_scene_true()) == (["won"], True)
    assert len(table.refiner.regions) <= 2


def test_a_lesson_takes_its_object_from_the_refined_scene(unrefined, table):
    unrefined.loop.post_event(TeachRequest())
    unrefined.run_for(0.2)
    unrefined.release_refiner()
    key_id = table.find_ids(unrefined.scene)[KEY]
    unrefined.lift_piece(KEY)
    assert (unrefined.game.record.target, unrefined.last_prompt_ids) == (key_id, ("teach_ask",))


def test_a_stale_result_applies_only_where_the_pixels_are_unchanged(unrefined, table):
    table.pieces[-1] = replace(APPLE, x=560, y=400)
    unrefined.show_table()
    apple_id = table.find_ids(unrefined.scene)[-1]
    unrefined.show_table(hand_over=table.pieces[-1])
    scene = unrefined.scene
    unrefined.release_refiner()
    assert unrefined.scene.objects == scene.objects
    unrefined.show_table()
    assert (unrefined.is_scene_true(), table.find_ids(unrefined.scene)[-1]) == (True, apple_id)
    first_region, second_region = table.refiner.regions
    assert first_region is None
    assert 0 < second_region.mean() < 0.1


def test_a_result_from_before_a_calibration_is_dropped(unrefined, table):
    unrefined.loop.vision.stages.reset()
    unrefined.run_for(1)
    unrefined.release_refiner()
    assert (unrefined.is_scene_true(), table.refiner.regions) == (True, [None, None])


class CountingEncoder:
    name, count = "counting", 0

    def embed_crop(self, crop):
        self.count += 1
        return np.eye(768, dtype=np.float32)[self.count]


def test_each_object_is_embedded_once_and_a_sure_one_at_once(tmp_path, table):
    encoder = CountingEncoder()
    with CrowdedLoop(tmp_path, table, encoder=encoder) as harness:
        harness.run_for(0.1)
        harness.block_refiner()
        harness.show_table()
        embedded_ids = [obj.id for obj in harness.scene.objects if obj.embedding is not None]
        assert (embedded_ids, encoder.count) == (table.find_ids(harness.scene)[-1:], 1)
        harness.release_refiner()
        assert encoder.count == 4
        table.pieces.append(create_drawing_piece("lemon", 17, APPLE.x + 45, APPLE.y + 20))
        harness.show_table()
        assert (harness.is_scene_true(), encoder.count) == (True, 5)
        assert all(obj.embedding is not None for obj in harness.scene.objects)


@pytest.mark.parametrize("method", ["refine_segmentation", "needs_refinement"])
def test_a_failing_refiner_leaves_the_fast_scene_and_is_tried_again(tmp_path, table, method):
    with CrowdedLoop(tmp_path, table) as harness:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(harness, method, lambda *_: 1 / 0)
            harness.show_table()
            harness.run_for(1)
        assert (len(harness.scene) > 0, harness.loop.dialogue.table.unrefined_ids) == (True, set())
        assert ("refiner" in harness.loop.health.warnings, harness.loop.health.faults) == (True, {})
        harness.lift_piece(-1)
        harness.run_for(1)
        assert (harness.is_scene_true(), "refiner" in harness.loop.health.warnings) == (True, False)


def test_a_missing_refiner_is_a_warning_that_gives_the_remedy(tmp_path, monkeypatch):
    monkeypatch.delenv("REGCTL_REFINER")
    monkeypatch.setenv("REGCTL_MODELS", str(tmp_path))
    with contextlib.closing(
        Loop(create_recorded_devices(), StateDirectory(tmp_path), None, None, 0, simulated_time=True)
    ) as loop:
        loop.tick(0)
        assert loop.health.warnings["refiner"] == NO_REFINER_MESSAGE


@pytest.mark.parametrize("seed", range(2))
def test_whenever_a_refinement_arrives_it_says_nothing_and_the_scene_ends_true(tmp_path, seed, is_long_run):
    table, rng = CrowdedTable(seed, count=4), np.random.default_rng(seed)
    lifted, actions = [], ["lift", "put", "hand", "bump", "light", "green", "red"]
    with CrowdedLoop(tmp_path, table) as harness:
        harness.run_for(0.1)
        harness.block_refiner()
        harness.show_table()
        for action in rng.choice(actions, 60 if is_long_run else 8):
            if action in ("green", "red"):
                harness.start_game(Button(action))
            elif action == "lift" and len(table.pieces) > 2:
                lifted.append(table.pieces.pop())
            elif action == "put" and lifted:
                table.pieces.append(replace(piece := lifted.pop(), x=piece.x + 6))
            elif action == "hand":
                harness.show_table(hand_over=table.pieces[-1])
            elif action == "bump":
                table.shift = tuple(rng.integers(-8, 9, 2))
            elif action == "light":
                table.gain = 1.7 - table.gain
            harness.show_table()
            if rng.random() < 0.5:
                game, line_count = harness.game, len(harness.lines)
                expected = game and (game.guess, game.record.target)
                harness.release_refiner()
                harness.block_refiner()
                assert (harness.game, game and (game.guess, game.record.target)) == (game, expected)
                assert len(harness.lines) == line_count
        harness.loop.dialogue.reset()
        harness.release_refiner()
        assert harness.is_scene_true()


def test_both_games_are_won_on_a_heap_with_the_real_refiner(tmp_path, refiner_directory):
    table = CrowdedTable(5, count=4)
    key = table.pieces.pop(KEY)
    with CrowdedLoop(tmp_path, table, load_installed_refiner()) as harness:
        harness.show_table()
        table.pieces.insert(KEY, key)
        harness.show_table()
        assert (harness.is_scene_true(), harness.loop.health.latency["refinement"]["count"]) == (True, 2)
        harness.start_game(GREEN)
        harness.type_text("the yellow one")
        while harness.game.guess != table.find_ids(harness.scene)[KEY]:
            harness.press_button(RED)
        harness.lift_piece(KEY)
        table.pieces.insert(KEY, replace(key, x=key.x - 8, angle=key.angle + 0.4))
        harness.show_table()
        assert harness.is_scene_true()
        harness.start_game(RED)
        harness.lift_piece(table.find_ids(harness.scene).index(harness.game.record.target))
        assert harness.outcomes == ["won", "won"]


def test_the_real_refiner_finds_no_object_in_the_image_of_the_empty_table(refiner_directory):
    table, detector = CrowdedTable(2, count=2, environment=print_on_cloth("pineapple")), Detector()
    detector.set_background(render_drawings(table.environment, [])[0])
    harness = TrackerHarness(detector, load_installed_refiner())
    harness.show_image(table.render_image())
    assert (table.find_ids(harness.scene)[BOOK] is None, find_object_at(harness.scene, PRINT_POSITION)) == (False, None)
