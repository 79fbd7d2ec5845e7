"""Studies: condition assignment, consent, export and statistical analysis."""

import csv
import io
import json
import re
from collections import Counter

import numpy as np
import pytest
from harness import (
    GREEN,
    OWNER,
    PIECES,
    RED,
    LoopHarness,
    raises_caused_by,
    run_cli_expecting_error,
    run_cli_json,
    run_cli_json_lines,
)
from hypothesis import given
from hypothesis import strategies as st
from journals import fill_journal
from pydantic import ValidationError
from scipy.special import expit, logit
from test_games import DialogueDriver

from appliance.app.study_store import StudyStore
from appliance.core.errors import ConflictError, InputError
from appliance.core.events import ButtonLongPress, ButtonPress, TickEvent
from appliance.core.games import FIND, GUIDE
from appliance.core.rounds import Participation
from appliance.core.study import StudyPlan, StudyProgress
from appliance.dialogue.context import StudyChanged
from appliance.dialogue.study import Study
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from regctl.console.actions import Console
from regctl.data.rounds import load_dataset
from regctl.evaluation.comparison import compute_differences, estimate_mean
from regctl.fleet import study, transfer
from regctl.reports import exports


def create_study_driver(bundle, conditions=("installment", "minimal"), rounds=2):
    driver = DialogueDriver(bundle)
    plan = StudyPlan(running=True, name="fair", conditions=list(conditions), rounds=rounds, seed="s")
    driver.send_event(StudyChanged(Study(plan, StudyProgress(), bundle.generation_pack)))
    return driver


def press_after_delay(driver, button):
    driver.advance_time(3.5)
    return driver.send_event(ButtonPress(button))


def give_consent(driver, game=RED):
    driver.send_event(ButtonPress(game))
    press_after_delay(driver, GREEN)
    driver.send_event(TickEvent())


def parse_csv(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


@given(st.text(max_size=8), st.integers(2, 7), st.integers(0, 60))
def test_conditions_are_balanced_after_any_number_of_visitors(seed, count, visitors):
    plan = StudyPlan(running=True, conditions=GUIDE.study_conditions[:count], seed=seed)
    counts = Counter(map(plan.get_condition, range(visitors)))
    assert {counts[condition] for condition in plan.conditions} <= {visitors // count, visitors // count + 1}


def test_the_order_of_conditions_differs_from_block_to_block():
    plan = StudyPlan(running=True, game="find", conditions=FIND.study_conditions, seed="s")
    assert 30 < [plan.get_condition(visitor) for visitor in range(0, 200, 2)].count("ours") < 70


def test_only_a_press_after_the_consent_delay_is_consent(bundle):
    driver = create_study_driver(bundle)
    question = driver.send_event(ButtonPress(RED))
    assert driver.send_event(ButtonPress(GREEN)) == question
    driver.advance_time(4)
    driver.send_speech("yes")
    assert driver.send_text("yes") == question
    assert (driver.dialogue.button_mode, driver.dialogue.game) == ("consent", None)
    driver.advance_time(20)
    assert driver.dialogue.is_idle and driver.dialogue.study.progress.visitors == 0


def test_declining_starts_ordinary_rounds_and_consent_is_requested_again_after_three(bundle):
    driver = create_study_driver(bundle, ("episodic", "minimal"))
    driver.send_event(ButtonPress(RED))
    press_after_delay(driver, RED)
    for _ in range(3):
        driver.send_event(ButtonLongPress(RED))
        driver.send_event(ButtonPress(RED))
    assert [(record.strategy, record.study) for record in driver.rounds] == [("installment", None)] * 3
    assert (driver.dialogue.button_mode, driver.dialogue.study.progress.declined) == ("consent", 1)


@pytest.mark.parametrize("exit_point", ["after a round", "in a round", "owner"])
def test_the_next_person_does_not_inherit_consent(bundle, exit_point):
    driver = create_study_driver(bundle)
    give_consent(driver)
    if exit_point == "after a round":
        driver.pick_up(driver.dialogue.game.record.target)
    if exit_point == "owner":
        driver.send_event(ButtonPress(OWNER))
    while not driver.dialogue.is_idle:
        driver.advance_time(1)
    driver.send_event(ButtonPress(GREEN))
    driver.send_event(ButtonLongPress(RED))
    give_consent(driver)
    driver.send_event(ButtonLongPress(RED))
    first, other_game, second = (record.study for record in driver.rounds)
    assert other_game is None and first.visitor != second.visitor and first.condition != second.condition
    assert driver.dialogue.button_mode == "rating"


def test_a_wrong_pick_up_fails_the_first_try_and_study_rounds_store_no_policy_answers(bundle):
    driver = create_study_driver(bundle, ("installment", "paper-installment"))
    give_consent(driver)
    game = driver.dialogue.game
    driver.send_event(ButtonPress(RED))
    assert game.record.answers
    while not {"guide_pick_up", "guide_show_me"} & set(driver.prompt_ids):
        driver.send_event(ButtonPress(GREEN))
    driver.pick_up((game.record.target + 1) % 12)
    driver.pick_up(game.record.target)
    (record,) = driver.rounds
    assert (record.outcome, record.first_try, record.answers) == ("won", False, [])


def test_a_find_study_uses_each_condition_s_bundle_and_then_restores_the_active_one(bundle, tmp_path):
    study.start_study(f"{tmp_path}/", "words", "find", rounds=1)
    driver, methods = DialogueDriver(bundle), {}
    driver.send_event(StudyChanged(StudyStore(StateDirectory(tmp_path)).load_study(bundle.generation_pack)))
    for _ in range(2):
        give_consent(driver, GREEN)
        game = driver.dialogue.game
        methods[game.record.study.condition] = game.table.resolver.bundle.lexicon.vocabulary.method
        driver.send_text("the purple one")
        assert game.posterior.argmax() == 4
        while game.guess is None:
            driver.send_event(ButtonPress(GREEN))
        driver.send_event(ButtonPress(GREEN))
        press_after_delay(driver, GREEN)
        assert "study_thanks" in driver.prompt_ids
        assert driver.dialogue.table.bundle is bundle
    assert methods == {"ours": "joint", "paper": "paper"}


@pytest.mark.slow
def test_a_study_through_the_loop_survives_a_restart_and_is_exported(tmp_path):
    device, rounds_directory = f"{tmp_path}/state", tmp_path / "pulled"
    (tmp_path / "state").mkdir()

    def press_button(harness, button):
        harness.run_for(3.5)
        harness.press_button(button)

    def win_round(harness):
        harness.wait_for_silence()
        harness.pick_up(harness.game.record.target)
        harness.run_until(lambda: harness.game is None)
        harness.show_pieces(PIECES)

    with LoopHarness(tmp_path / "state", tick_seconds=0.1) as harness:
        assert run_cli_json("study", "start", "fair", device, "--each", 2)["running"]
        for button in (RED, GREEN):
            press_button(harness, button)
        win_round(harness)
        press_button(harness, GREEN)
        win_round(harness)
        press_button(harness, RED)
        assert "study_thanks" in harness.last_prompt_ids
    with LoopHarness(tmp_path / "state", tick_seconds=0.1) as harness:
        for button in (RED, GREEN):
            press_button(harness, button)
        win_round(harness)  # the loop stops while it awaits the answer
    assert study.stop_study(device).visitors == {"installment": 1, "minimal": 1}
    assert transfer.pull_rounds(device, rounds_directory).pulled == 3
    rounds = parse_csv(exports.export_study_rounds(rounds_directory))
    turns = parse_csv(exports.export_study_turns(rounds_directory))
    assert [(row["round"], row["first_try"], row["easy"]) for row in rounds] == [
        ("1", "1", ""),
        ("2", "1", "0"),
        ("1", "1", ""),
    ]
    assert rounds[0]["visitor"] == rounds[1]["visitor"] != rounds[2]["visitor"]
    assert all(
        row["condition"] == row["strategy"] and row["device"] == study.get_study_status(device).device for row in rounds
    )
    assert {row["who"] for row in turns} == {"device", "camera"}
    assert all(row["time"] and row["visitor"] and row["condition"] for row in turns)
    assert not load_dataset(rounds_directory).answers
    with open_journal(StateDirectory(rounds_directory).journal_path) as journal:
        assert [bool(image_id) for _, _, image_id in journal.iter_rounds()] == [True] * 3


def test_a_study_keeps_its_design_and_resumes_its_counts(tmp_path):
    device, state = f"{tmp_path}/", StateDirectory(tmp_path)
    assert study.get_study_status(device).name == ""
    study.start_study(device, "fair", "guide")
    state.write(StudyProgress(seed=state.read(StudyPlan).seed, visitors=4))
    for design, error_type, value in (
        (("other", "guide"), ConflictError, "'fair'"),
        (("fair", "find"), ConflictError, "guide.*installment, minimal"),
        (("fair", "guide", ["minimal"]), ValidationError, None),
        (("fair", "guide", ["minimal", "minimal"]), ValidationError, None),
        (("fair", "find", ["ours", "minimal"]), ValidationError, "ours, paper"),
        (("fair", "guide", [], 0), ValidationError, "rounds"),
        ((" ", "guide"), InputError, "name"),
    ):
        with raises_caused_by(error_type, match=value):
            study.start_study(device, *design)
    study.stop_study(device)
    assert study.start_study(device, "fair", "guide").visitors == {"installment": 2, "minimal": 2}
    study.stop_study(device)
    assert study.start_study(device, "other", "find").visitors == {"ours": 0, "paper": 0}


@pytest.mark.parametrize("name", ["Open Day", "open day", " OPEN  DAY ", "\uff2fpen Day", "LATEST"])
def test_the_name_of_an_earlier_study_is_refused_even_after_erase(tmp_path, name):
    device = f"{tmp_path}/"
    for earlier_name in ("Open Day", "latest"):
        study.start_study(device, earlier_name, "guide")
        study.stop_study(device)
    transfer.erase_rounds(device)
    with raises_caused_by(ConflictError, match="'Open Day'|'latest'"):
        study.start_study(device, name, "guide")
    assert (study.get_study_status(device).name, study.get_study_status(device).running) == ("latest", False)


@pytest.mark.parametrize("is_erased", [False, True])
def test_a_name_that_only_the_journal_holds_is_refused(tmp_path, is_erased):
    fill_journal(tmp_path, [0], study=Participation(name="fair", device="table", visitor="v", condition="ours"))
    if is_erased:
        transfer.erase_rounds(f"{tmp_path}/", force=True)
    with raises_caused_by(ConflictError, match="'fair'"):
        study.start_study(f"{tmp_path}/", "fair", "find")


@pytest.mark.slow
def test_a_name_in_the_pulled_rounds_is_refused_except_to_resume_or_join_that_study(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for directory in (first, second):
        directory.mkdir()
    fill_journal(
        tmp_path / "rounds", [0], study=Participation(name="fair", device="table", visitor="v", condition="minimal")
    )
    assert re.search("'fair'.* rounds", run_cli_expecting_error("study", "start", "Fair", second, cwd=tmp_path))
    with pytest.raises(ConflictError, match="'fair'"):
        Console(str(second), tmp_path / "rounds").start_study("fair", "guide", [], 3)
    study.start_study(str(first), "fair", "guide")
    assert [
        status["running"] for status in run_cli_json_lines("study", "start", "fair", first, second, cwd=tmp_path)
    ] == [True] * 2


def test_a_plan_with_a_newer_format_is_ignored_and_reported(bundle, tmp_path):
    study.start_study(f"{tmp_path}/", "fair", "guide")
    path = tmp_path / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    assert StudyStore(StateDirectory(tmp_path)).load_study(bundle.generation_pack) is None
    assert "study.json: format" in run_cli_expecting_error("study", "status", f"{tmp_path}/")


def simulate_visitors(rng, count, median_success, max_rounds=3, log_odds_sd=1.5):
    """Return each visitor's outcomes. Skill varies by `log_odds_sd`, and a failure raises the dropout rate."""
    group = []
    for probability in expit(logit(median_success) + rng.normal(0, log_odds_sd, count)):
        rounds = [rng.random() < probability]
        while len(rounds) < max_rounds and rng.random() < (0.9 if rounds[-1] else 0.7):
            rounds.append(rng.random() < probability)
        group.append(list(map(float, rounds)))
    return group


def estimate_rejection_rate(study_count, visitor_count, median_successes, max_rounds=3, pooled=False):
    rng, rejection_count = np.random.default_rng(1), 0
    for _ in range(study_count):
        groups = [
            simulate_visitors(rng, visitor_count, median_success, max_rounds) for median_success in median_successes
        ]
        if pooled:  # pseudoreplication: each round is treated as a visitor
            groups = [[[value] for rounds in group for value in rounds] for group in groups]
        rejection_count += any(
            difference.significant
            for difference in compute_differences(dict(zip("abc", groups, strict=False)), is_proportion=True)
        )
    return rejection_count / study_count


def test_the_analysis_has_power_and_controls_the_false_positive_rate():
    assert estimate_rejection_rate(300, 15, (0.6, 0.6), max_rounds=10) < 0.08
    assert estimate_rejection_rate(300, 15, (0.6, 0.6), max_rounds=10, pooled=True) > 0.15
    assert estimate_rejection_rate(100, 40, (0.45, 0.85)) > 0.85


def test_zero_variance_groups_get_a_nondegenerate_interval():
    always, never = [[1.0] * 3] * 10, [[0.0] * 3] * 10
    assert estimate_mean(always, is_proportion=True).interval[0] < 0.75
    assert compute_differences({"a": always, "b": never}, is_proportion=True)[0].significant
    assert not compute_differences({"a": always, "b": always}, is_proportion=True)[0].significant
    assert compute_differences({"a": always, "b": never}, is_proportion=False) == []
    assert compute_differences({"a": always, "b": never[:9]}, is_proportion=True) == []


@pytest.mark.long
def test_power_and_coverage_of_the_analysis():
    """Print the power and coverage figures that the docs report."""
    rng = np.random.default_rng(2)
    cases = [(0.6, 0.6), (0.95, 0.95), (0.6, 0.6, 0.6), (0.46, 0.76), (0.55, 0.76)]
    median_successes = sorted({median_success for case in cases for median_success in case})
    true_rates = {
        median: estimate_mean(simulate_visitors(rng, 20_000, median), is_proportion=True).value
        for median in median_successes
    }
    print("\nright first time:", {median: round(value, 3) for median, value in true_rates.items()})
    for case in cases:
        rejection_rates = {
            visitor_count: estimate_rejection_rate(1000, visitor_count, case) for visitor_count in (10, 30, 60, 120)
        }
        print(case, rejection_rates)
        assert max(rejection_rates.values()) < 0.07 if len(set(case)) == 1 else rejection_rates[120] > 0.7
    print("rounds pooled:", estimate_rejection_rate(1000, 30, (0.6, 0.6), pooled=True))
    for visitor_count in (10, 30):
        intervals = [
            estimate_mean(simulate_visitors(rng, visitor_count, 0.76), is_proportion=True).interval for _ in range(1000)
        ]
        coverage = np.mean([low <= true_rates[0.76] <= high for low, high in intervals])
        print("intervals that hold the truth:", visitor_count, coverage)
        assert coverage > 0.92
