"""Run the real-time benchmarks: `python -m regctl.bench.realtime CLIP_COUNT ROW...`.

This is a child process on one core, so that its parent can limit it to a fraction of that core.
It prints "go" once it is set up, and then its results as JSON.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from appliance.core.runtime import get_models_directory
from appliance.speech.models import ensure_piper_voice, open_recogniser
from appliance.speech.recogniser import Recogniser
from appliance.speech.voice import Synthesiser
from appliance.storage.encoders import load_installed_encoder
from regctl.bench import reply
from regctl.bench.compute import BenchmarkResults
from regctl.bench.frozen import Clips, FrozenTable, load_frozen_tables, synthesise_clips
from regctl.bench.harness import RealTimeHarness
from regctl.bench.ticks import MAX_CLIP_COUNT, benchmark_ticks

EVERYDAY_FRACTION = 0.4  # of the frozen descriptions

type TablesWithClips = list[tuple[FrozenTable, Clips]]


def measure_rows(clip_count: int, rows: list[str]) -> BenchmarkResults:
    """Return the results of the real-time `rows`, measured on at most `clip_count` clips."""
    needs_all_clips = "reply" in rows or "cold" in rows
    tables = _load_tables(clip_count if needs_all_clips else min(clip_count, 2 * MAX_CLIP_COUNT) * ("loop" in rows))
    recogniser, synthesiser = open_recogniser(), Synthesiser(ensure_piper_voice())
    results: BenchmarkResults = {}
    with tempfile.TemporaryDirectory() as directory:
        harness = RealTimeHarness(Path(directory, "warm"), get_models_directory() / "phrases", recogniser, synthesiser)
        with contextlib.closing(harness.loop):
            for table, _ in reversed(tables):
                harness.show_table(table, wait_for_voice=rows != ["loop"])
            print("go", flush=True)
            if "reply" in rows:
                results |= _benchmark_replies(harness, tables, recogniser, synthesiser)
            if "press" in rows:
                harness.show_table(tables[-1][0])
                results |= reply.benchmark_presses(harness, synthesiser, min(clip_count, reply.PRESS_COUNT))
            if "loop" in rows:
                results["loop"] = benchmark_ticks(harness, tables)
        if "cold" in rows:
            harness = RealTimeHarness(Path(directory, "cold"), Path(directory, "phrases"), recogniser, synthesiser)
            with contextlib.closing(harness.loop):
                results["reply, cold cache"] = _benchmark_cold_replies(harness, tables)
    return results


def _load_tables(clip_count: int) -> TablesWithClips:
    """Split `clip_count` between the everyday table, if an encoder is installed, and the pentominoes."""
    pentominoes, everyday_objects = load_frozen_tables()
    everyday_count = round(EVERYDAY_FRACTION * clip_count) if clip_count and load_installed_encoder() else 0
    tables = [(everyday_objects, synthesise_clips(everyday_objects, everyday_count))] if everyday_count else []
    return [*tables, (pentominoes, synthesise_clips(pentominoes, clip_count - everyday_count))]


def _benchmark_replies(
    harness: RealTimeHarness, tables: TablesWithClips, recogniser: Recogniser, synthesiser: Synthesiser
) -> BenchmarkResults:
    ours, stock = [], []
    for table, clips in tables:
        harness.show_table(table)
        ours += [reply.measure_reply(harness, *clip) for clip in clips]
        stock += reply.measure_stock_replies(harness.loop.dialogue.table, recogniser, synthesiser, clips)
    return {"reply": reply.summarise_replies(ours), "reply, stock": reply.summarise_latencies(stock)}


def _benchmark_cold_replies(harness: RealTimeHarness, tables: TablesWithClips) -> dict[str, float]:
    results = []
    for table, clips in tables:
        harness.show_table(table, wait_for_voice=False)
        results += [reply.measure_reply(harness, *clip) for clip in clips]
    return reply.summarise_replies(results)


if __name__ == "__main__":
    print(json.dumps(measure_rows(int(sys.argv[1]), sys.argv[2:])))
