"""Simulated days at a venue, in simulated time. --long runs them at full length."""

import random
import resource

import numpy as np
import pytest
from harness import COLOURS, GREEN, OWNER, PIECES, RED, LoopHarness, run_cli, run_cli_json

from appliance.storage.state import StateDirectory
from regctl.simulation.layout import lay_out_pentominoes

pytestmark = pytest.mark.slow

RANDOM_UTTERANCES = [
    "the red one",
    "no",
    "yes",
    "what is this",
    "the one next to the",
    "blue",
    "again",
    "the pink one on the left",
]


def test_random_input_causes_no_stall_or_unbounded_growth(tmp_path, is_long_run, caplog):
    rng, round_count, peak_memory_kb = random.Random(0), 5000 if is_long_run else 120, []
    (tmp_path / "settings.toml").write_text("[journal]\nmegabytes = 1")
    with LoopHarness(tmp_path, tick_seconds=0.5) as harness:
        for round_index in range(round_count):
            harness.press_button(rng.choice([GREEN, RED]))
            assert harness.game
            start_time = harness.now
            while not harness.loop.dialogue.is_idle:
                action = rng.choices(["press", "type", "wait", "hold", "take", "owner"], [12, 5, 2, 0.5, 0.3, 0.05])[0]
                if action == "take":
                    harness.show_pieces(rng.sample(PIECES, 11))
                    harness.show_pieces(PIECES)
                elif action in ("type", "wait"):
                    harness.type_text(rng.choice(RANDOM_UTTERANCES)) if action == "type" else harness.run_for(10)
                else:
                    harness.press_button(
                        {"press": rng.choice([GREEN, RED]), "hold": RED, "owner": OWNER}[action],
                        2.1 if action == "hold" else 0.1,
                    )
                assert harness.now - start_time < 1000
            harness.run_for(0.6)
            harness.lines.clear()
            if round_index in (round_count // 3, round_count - 1):
                peak_memory_kb.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert "failed" not in caplog.text
    assert peak_memory_kb[1] - peak_memory_kb[0] < 30_000
    assert StateDirectory(tmp_path).journal_path.stat().st_size < 1.3 * 2**20


# Colour words that the shipped bundle lacks, or has with another meaning.
VENUE_COLOUR_WORDS = {"red": "cherry", "orange": "carrot", "yellow": "butter", "green": "emerald", "lime": "cabbage",
         "blue": "navy", "teal": "lagoon", "purple": "amethyst", "pink": "flamingo",
         "brown": "chocolate", "grey": "concrete", "wood": "biscuit"}  # fmt: skip
LAMP_RGB_GAINS = (1.1, 0.92, 0.62)


def simulate_venue_day(directory, recogniser, round_count, voices, seed, wrong_label_probability=0.0):
    """Play Find with synthetic voices, picking up the target after a wrong first guess. Return the error rate."""
    rng, error_count = np.random.default_rng(seed), 0
    with LoopHarness(directory, recogniser, tick_seconds=0.06) as harness:
        harness.illumination *= LAMP_RGB_GAINS
        for round_index in range(round_count):
            if round_index % 5 == 0:
                harness.show_pieces([])
                table = lay_out_pentominoes(rng, (480, 640), 10)
            harness.show_pieces(table)
            piece = table[rng.integers(len(table))]
            colour = next(name for name, rgb in COLOURS.items() if (rgb == piece.rgb).all())
            harness.press_button(GREEN)
            harness.run_for(0.3)
            template = rng.choice(["the {} one", "the {} piece", "i want the {} one", "it is the {} piece"])
            harness.speak_text(template.format(VENUE_COLOUR_WORDS[colour]), str(rng.choice(voices)))
            harness.run_for(1.6)
            is_correct = bool(harness.game) and harness.game.guess == harness.get_object_id(piece)
            error_count += not is_correct
            if rng.random() < wrong_label_probability:
                piece = table[rng.integers(len(table))]
                is_correct = bool(harness.game) and harness.game.guess is not None
            harness.press_button(GREEN) if is_correct else harness.pick_up(harness.get_object_id(piece))
            if harness.game:
                harness.press_button(RED, 2)
    return error_count / round_count


@pytest.mark.parametrize("wrong_label_probability", [0, pytest.param(0.2, marks=pytest.mark.long)])
def test_training_on_a_simulated_day_lowers_the_error_rate(tmp_path, recogniser, is_long_run, wrong_label_probability):
    state, new_visitors = tmp_path / "state", (60 if is_long_run else 20, ["awb"], 2)
    simulate_venue_day(state, recogniser, 200 if is_long_run else 70, ["slt", "rms"], 1, wrong_label_probability)
    run_cli("pull", state, "--into", tmp_path / "rounds")
    report = run_cli_json("train", tmp_path / "rounds", "--base", "shipped", "--out", tmp_path / "venue.bundle")
    assert report["gate"]["passed"]
    error_rate_before = simulate_venue_day(state, recogniser, *new_visitors)
    run_cli("deploy", tmp_path / "venue.bundle", state)
    error_rate_after = simulate_venue_day(state, recogniser, *new_visitors)
    print(f"error rate: {error_rate_before:.0%} before training, {error_rate_after:.0%} after")
    assert error_rate_after < error_rate_before * (0.5 if is_long_run and not wrong_label_probability else 1)
