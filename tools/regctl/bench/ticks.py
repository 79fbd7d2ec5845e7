"""Measure the loop's longest tick while both games are played, the table changes and speech arrives."""

import numpy as np

from appliance.core.arrays import AudioSamples
from appliance.core.events import Button
from regctl.bench.frozen import Clips, FrozenTable
from regctl.bench.harness import RealTimeHarness

MAX_CLIP_COUNT = 3  # for each table
PRESS_INTERVAL_SECONDS = 0.6  # longer than the double-press window


def benchmark_ticks(harness: RealTimeHarness, tables_with_clips: list[tuple[FrozenTable, Clips]]) -> dict[str, float]:
    """Play Find and Guide once for each clip, through the devices alone, and summarise the ticks' durations."""
    harness.tick_durations.clear()
    outcomes = []
    for table, clips in tables_with_clips:
        for (samples, _), (target_index, _) in zip(clips[:MAX_CLIP_COUNT], table.descriptions, strict=False):
            outcomes += [_play_find(harness, table, samples, target_index), _play_guide(harness, table)]
    wall_ms, cpu_ms = 1000 * np.array(harness.tick_durations).T
    return {
        "longest_turn_cpu_ms": round(float(cpu_ms.max()), 1),
        "median_turn_cpu_ms": round(float(np.median(cpu_ms)), 2),
        "longest_turn_ms": round(float(wall_ms.max())),
        "turns": len(cpu_ms),
        "rounds": len(outcomes),
        "rounds_won": sum(outcomes),
    }


def _play_find(harness: RealTimeHarness, table: FrozenTable, samples: AudioSamples, target_index: int) -> bool:
    """Start Find, put a distractor down during the description, and pick up the target. Return whether it was won."""
    complete_image = table.render_image()
    harness.show_image(table.render_image(absent_index=(target_index + 1) % len(table.pieces)))
    _press_buttons(harness, Button.GREEN)
    harness.wait_until(lambda: not harness.loop.is_speaking)
    harness.microphone.add_clip(samples, harness.now + PRESS_INTERVAL_SECONDS)
    harness.run_for(PRESS_INTERVAL_SECONDS)
    harness.show_image(complete_image)
    harness.wait_until(lambda: harness.microphone.is_finished)
    harness.run_for(1)
    return _pick_up(harness, table, target_index)


def _play_guide(harness: RealTimeHarness, table: FrozenTable) -> bool:
    """Start Guide, reject a step, and pick up the target. Return whether the round was won."""
    harness.show_image(table.render_image())
    _press_buttons(harness, Button.RED, Button.RED, Button.RED)
    game = harness.loop.dialogue.game
    if game is None:
        return False
    target = next(obj for obj in game.table.scene.objects if obj.id == game.record.target)
    distances = [np.hypot(piece.x - target.x, piece.y - target.y) for piece in table.pieces]
    return _pick_up(harness, table, int(np.argmin(distances)))


def _pick_up(harness: RealTimeHarness, table: FrozenTable, piece_index: int) -> bool:
    game = harness.loop.dialogue.game
    harness.show_image(table.render_image(absent_index=piece_index))
    harness.loop.dialogue.reset()  # in case the pick-up has not ended the round
    return game is not None and game.record.outcome == "won"


def _press_buttons(harness: RealTimeHarness, *buttons: Button) -> None:
    for button in buttons:
        harness.pins.schedule_press(button, harness.now)
        harness.run_for(PRESS_INTERVAL_SECONDS)
