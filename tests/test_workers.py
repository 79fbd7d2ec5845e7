"""The loop's workers on their real threads: a slow stage delays only its own results."""

import contextlib
import os
import pkgutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import GREEN, OWNER, PIECES, RED, LoopHarness, wait_until

from appliance.app.workers.pool import MAX_QUEUED_RESULTS, JobFailed, WorkerEvent, WorkerPool
from appliance.core.errors import HangError
from appliance.core.files import write_atomically
from appliance.core.runtime import BACKGROUND_NICE_INCREMENT
from appliance.core.stages import StageTimer, get_failed_stage
from appliance.core.study import StudyPlan
from appliance.dialogue.grounded_table import GroundedTable
from appliance.storage.bundle_format import compute_sha256
from appliance.storage.bundle_store import BundleSelection, BundleStore
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from regctl.fleet import study

DETECTOR = "appliance.vision.detector.Detector.segment_image"
GROUNDING = "appliance.app.workers.table.ground_table"
RECOGNISER = "appliance.app.asr_session.AsrSession.process_audio"
DATABASE = "sqlite3.connect"


@dataclass(frozen=True)
class Computed(WorkerEvent):
    value: int


@contextlib.contextmanager
def block_function(harness, worker_name, target):
    """Make calls of `target` block until the end of the block. Yield an event that the first call sets."""
    original, entered, released = pkgutil.resolve_name(target), threading.Event(), threading.Event()

    def wait_and_call(*arguments, **options):
        assert threading.current_thread().name == worker_name
        entered.set()
        released.wait()
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, wait_and_call)
        harness.blocked_workers.add(worker_name)
        try:
            yield entered
        finally:
            released.set()
            harness.blocked_workers.clear()


def run_until_entered(harness, entered):
    wait_until(lambda: harness.run_for(0.2) or entered.is_set())


def read_entries(directory):
    with open_journal(StateDirectory(directory).journal_path) as journal:
        return [entry for _, entry, _ in journal.iter_rounds()]


def start_study_round(harness, directory):
    """Consent to a study of Find and describe PIECES[4], so that picking it up wins."""
    study.start_study(str(directory), "fair", "find")
    state = StateDirectory(directory)
    state.write(state.read(StudyPlan).model_copy(update={"seed": "a"}))  # the paper's model would not guess at once
    for _ in range(2):
        harness.run_for(3.5)
        harness.press_button(GREEN)
    harness.wait_for_silence()
    harness.type_text("the purple one")
    assert harness.game.record.study.condition == "ours"


@pytest.mark.parametrize(("worker_name", "target"), [("vision", DETECTOR), ("grounding", GROUNDING)])
def test_a_press_is_handled_while_a_table_change_is_blocked(tmp_path, worker_name, target):
    with LoopHarness(tmp_path, tick_seconds=0.1, threaded=True) as harness:
        with block_function(harness, worker_name, target) as entered:
            harness.show_pieces(PIECES[1:])
            run_until_entered(harness, entered)
            harness.press_button(GREEN)
            assert (harness.last_prompt_ids, len(harness.loop.dialogue.table.ids)) == (("find_start",), len(PIECES))
        harness.run_until(lambda: len(harness.loop.dialogue.table.ids) == len(PIECES) - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("worker_name", "target", "button"), [("vision", DETECTOR, GREEN), ("grounding", GROUNDING, RED)]
)
def test_a_pick_up_that_precedes_a_round_is_no_move_of_that_round(tmp_path, worker_name, target, button):
    with LoopHarness(tmp_path, tick_seconds=0.1, threaded=True) as harness:
        with block_function(harness, worker_name, target) as entered:
            harness.show_pieces(PIECES[1:])
            run_until_entered(harness, entered)
            harness.start_game(button)
            game = harness.game
        harness.run_for(0.5)
        assert (game.record.outcome, game.record.confirmation, game.record.answers) == (None, None, [])
        assert game.table.ids == harness.loop.dialogue.table.ids
        assert len(game.table.ids) == len(PIECES) - 1


@pytest.mark.parametrize(("blocked_seconds", "expected_prompt_id"), [(1, "find_start"), (11, "empty")])
def test_a_press_at_an_empty_table_waits_briefly_for_a_pending_detection(tmp_path, blocked_seconds, expected_prompt_id):
    with LoopHarness(tmp_path, tick_seconds=0.1, threaded=True) as harness:
        harness.show_pieces([])
        with block_function(harness, "vision", DETECTOR) as entered:
            harness.show_pieces(PIECES)
            run_until_entered(harness, entered)
            harness.press_button(GREEN)
            harness.run_for(blocked_seconds)
        harness.run_for(0.3)
        assert expected_prompt_id in [prompt_id for line in harness.transcript_lines for prompt_id in line.prompt_ids]


def test_rounds_are_played_while_the_database_is_blocked(tmp_path):
    with (
        LoopHarness(tmp_path, tick_seconds=0.1, threaded=True) as harness,
        block_function(harness, "journal", DATABASE) as entered,
    ):
        for _ in range(2):
            harness.type_text("the purple one")
            harness.press_button(GREEN)
            run_until_entered(harness, entered)
        assert harness.lines.count(("round", "find won")) == 2
    assert [entry.outcome for entry in read_entries(tmp_path)] == ["won", "won"]


@pytest.mark.slow
def test_a_blocked_recogniser_delays_no_press_and_its_late_words_answer_no_later_prompt(tmp_path, recogniser):
    with LoopHarness(tmp_path, recogniser, tick_seconds=0.1, threaded=True) as harness:
        harness.type_text("the purple one")
        with block_function(harness, "recogniser", RECOGNISER) as entered:
            harness.speak_text("the grey one", "rms")
            run_until_entered(harness, entered)
            assert harness.game.guess == harness.get_object_id(PIECES[4])
            harness.press_button(RED)
            assert harness.get_last_line("button") == RED
            assert harness.game.guess != harness.get_object_id(PIECES[4])
        harness.run_for(0.5)
        assert harness.get_last_line("visitor") == "the purple one"
        with block_function(harness, "recogniser", RECOGNISER):
            harness.speak_text("the grey one", "rms")
        harness.run_for(0.5)
        assert harness.get_last_line("visitor") == "the grey one"


@pytest.mark.slow
def test_a_study_result_is_withheld_while_the_database_is_blocked(tmp_path):
    with LoopHarness(tmp_path, tick_seconds=0.1, threaded=True) as harness:
        start_study_round(harness, tmp_path)
        with block_function(harness, "journal", DATABASE) as entered:
            line_count = len(harness.lines)
            harness.pick_up(harness.get_object_id(PIECES[4]))
            run_until_entered(harness, entered)
            assert (harness.game, len(harness.lines)) == (None, line_count)
        harness.run_for(0.2)
        assert (harness.last_prompt_ids[-1], harness.lines[-1]) == ("study_next_round", ("round", "find won"))


def kill_process_at_study_result(directory):
    with LoopHarness(directory, tick_seconds=0.1, threaded=True) as harness:
        start_study_round(harness, directory)
        harness.loop.transcript.subscribe(
            lambda line: line.speaker == "device" and os.kill(os.getpid(), signal.SIGKILL)
        )
        harness.blocked_workers.add("journal")  # so only the loop itself waits for the write
        harness.pick_up(harness.get_object_id(PIECES[4]))
        wait_until(lambda: harness.run_for(0.1))


@pytest.mark.slow
def test_a_study_round_survives_sigkill_at_the_prompt_that_reports_it(tmp_path):
    script = f"import test_workers as t; t.kill_process_at_study_result(t.Path({str(tmp_path)!r}))"
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent).returncode == -signal.SIGKILL
    assert [(entry.outcome, entry.study.round) for entry in read_entries(tmp_path)] == [("won", 1)]


def play_rounds_and_menu(harness):
    harness.type_text("the purple one")
    harness.pick_up(harness.get_object_id(PIECES[4]))
    for button in (OWNER, GREEN, RED, RED, GREEN, OWNER, RED, RED):
        harness.press_button(button)
    harness.pick_up(harness.game.record.target)
    return harness.lines


@pytest.mark.slow
def test_threads_give_the_lines_of_simulated_time_and_the_loop_writes_no_file(tmp_path, monkeypatch):
    with LoopHarness(tmp_path / "simulated", tick_seconds=0.1) as harness:
        expected_lines = play_rounds_and_menu(harness)
    assert [text for speaker, text in expected_lines if speaker == "round"] == ["find won", "guide won"]
    thread_names = set()

    def record_thread(function):
        return lambda *arguments, **options: (
            thread_names.add(threading.current_thread().name) or function(*arguments, **options)
        )

    with LoopHarness(tmp_path / "threaded", tick_seconds=0.1, threaded=True) as harness:
        monkeypatch.setattr(sqlite3, "connect", record_thread(sqlite3.connect))
        monkeypatch.setattr(os, "replace", record_thread(os.replace))
        assert play_rounds_and_menu(harness) == expected_lines
        latency = harness.loop.health.latency
    assert thread_names == {"journal", "state files"}
    assert {"loop", "motion", "detection", "tracking", "grounding", "journal"} <= set(latency)
    assert 0 < latency["detection"]["median_ms"] <= latency["detection"]["max_ms"]


@pytest.mark.worker_failure
def test_a_failed_grounding_names_its_stage_and_is_retried(tmp_path, monkeypatch):
    def exhaust_memory(*_):
        raise MemoryError

    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        with monkeypatch.context() as patch:
            patch.setattr(GROUNDING, exhaust_memory)
            harness.show_pieces(PIECES[1:])
            harness.run_for(1)
        assert all(name in harness.loop.health.warnings["grounding"] for name in ("grounding", "MemoryError"))
        assert len(harness.loop.dialogue.table.ids) == len(PIECES)
        harness.run_for(1.1)
        assert len(harness.loop.dialogue.table.ids) == len(PIECES) - 1


def break_grounding(monkeypatch, is_broken, error_type=ZeroDivisionError):
    """Make grounding raise `error_type` for each table with objects for which `is_broken(table)`."""
    predict_prompts = GroundedTable.predict_prompts

    def predict_or_raise(table):
        if table.ids and is_broken(table):
            raise error_type
        return predict_prompts(table)

    monkeypatch.setattr(GroundedTable, "predict_prompts", predict_or_raise)


def select_bundle(directory, path):
    """Make the bundle at `path` the active one, without the trial of a deploy. Return its checksum."""
    state, checksum = StateDirectory(directory), compute_sha256(path.read_bytes())
    write_atomically(BundleStore(state).get_path(checksum), path.read_bytes())
    state.write(BundleSelection(active=checksum))
    return checksum


@pytest.mark.slow
@pytest.mark.worker_failure
@pytest.mark.parametrize("is_deployed_while_running", [False, True])
def test_a_bundle_that_cannot_ground_the_table_is_rolled_back(
    tmp_path, create_bundle_variant, monkeypatch, is_deployed_while_running
):
    path = create_bundle_variant("taught")
    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        shipped_checksum, checksum = harness.loop.bundle.file.sha256, select_bundle(tmp_path, path)
        if not is_deployed_while_running:
            harness.run_until(lambda: harness.loop.bundle.file.sha256 == checksum)
        broken_bundle = harness.loop.bundle.load_deployed().bundle
        break_grounding(monkeypatch, lambda table: table.bundle is broken_bundle)
        if not is_deployed_while_running:
            harness.show_pieces(PIECES[1:])
        harness.run_for(3)
        assert harness.loop.bundle.file.sha256 == shipped_checksum
        assert len(harness.loop.dialogue.table.ids) == len(harness.pieces)
    reason = BundleStore(StateDirectory(tmp_path)).read_selection().rollback_reason
    assert all(name in reason for name in (checksum[:12], "grounding", "ZeroDivisionError"))


@pytest.mark.slow
@pytest.mark.worker_failure
@pytest.mark.parametrize("cause", ["every bundle", "memory", "transient"])
def test_a_grounding_failure_with_another_cause_retires_no_bundle(tmp_path, create_bundle_variant, monkeypatch, cause):
    checksum = select_bundle(tmp_path, create_bundle_variant("taught"))
    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        scene = harness.loop.dialogue.table.scene
        if cause == "transient":  # the second attempt, by ActiveBundle, succeeds
            monkeypatch.setattr(GROUNDING, lambda *_: 1 / 0)
        elif cause == "memory":
            bundle = harness.loop.bundle.file.bundle
            break_grounding(monkeypatch, lambda table: table.bundle is bundle and table.scene is not scene, MemoryError)
        else:
            break_grounding(monkeypatch, lambda table: len(table.ids) < len(PIECES))
        for start in (1, 2):
            harness.show_pieces(PIECES[start:])
            harness.run_for(1.1)
        assert (harness.loop.bundle.file.sha256, list(harness.loop.health.faults)) == (checksum, ["grounding"])
        assert harness.last_prompt_ids == ("fault_grounding",)
        assert "grounding" not in harness.loop.health.warnings


@pytest.fixture
def pool():
    with contextlib.closing(WorkerPool(StageTimer(), is_synchronous=False)) as pool:
        yield pool


def test_results_beyond_the_queue_limit_arrive_in_order_and_a_failure_names_the_innermost_stage(pool):
    def fail_in_inner_stage():
        with pool.timer.measure("inner"):
            raise KeyError

    events, worker, job_count = [], pool.create_worker("worker"), 2 * MAX_QUEUED_RESULTS
    pool.set_handler(Computed, lambda event, now: events.append(event.value))
    pool.set_handler(JobFailed, lambda event, now: events.append(get_failed_stage(event.error)))
    worker.submit("outer", fail_in_inner_stage, fallback=Computed(-1))
    for value in range(job_count):
        worker.submit("outer", lambda value=value: Computed(value))
    pool.wait_until_idle(worker)
    assert events == ["inner", -1, *range(job_count)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a nice value for each thread")
def test_only_a_background_worker_and_its_threads_have_a_low_priority(pool):
    def get_nice_value():
        return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())

    def get_child_nice_value():
        with ThreadPoolExecutor() as executor:
            return Computed(executor.submit(get_nice_value).result())

    values, initial_value = [], get_nice_value()
    pool.set_handler(Computed, lambda event, now: values.append(event.value))
    for worker in (pool.create_worker("background", is_background=True), pool.create_worker("foreground")):
        worker.submit("priority", get_child_nice_value)
        pool.wait_until_idle(worker)
    assert values == [min(initial_value + BACKGROUND_NICE_INCREMENT, 19), initial_value]
    assert get_nice_value() == initial_value


def test_a_hung_job_raises_an_error_that_names_its_stage_and_does_not_block_closing(pool):
    released, worker = threading.Event(), pool.create_worker("worker", timeout_seconds=0)
    pool.raise_if_hung()
    worker.submit("detection", lambda: released.wait() and None)
    try:
        wait_until(lambda: worker.hung_stage)
        with pytest.raises(HangError, match="detection"):
            pool.raise_if_hung()
        pool.wait_until_idle(worker)
        pool.close()
    finally:
        released.set()


def test_closing_does_not_wait_for_a_worker_that_is_blocked_on_the_full_result_queue(pool):
    worker, entered = pool.create_worker("worker"), threading.Event()
    for _ in range(MAX_QUEUED_RESULTS):
        worker.submit("filling", lambda: None)
    worker.submit("overflowing", entered.set)
    wait_until(entered.is_set)
    closer = threading.Thread(target=pool.close, daemon=True)
    closer.start()
    try:
        wait_until(lambda: not closer.is_alive(), timeout_seconds=10)
    finally:
        pool.dispatch_events(0)
