"""Measure reply latency with audio fed in real time, for our pipeline and for the stock one."""

import time

import numpy as np

from appliance.app import service
from appliance.core.arrays import AudioSamples
from appliance.core.events import Button
from appliance.core.ports import ASR_SAMPLE_RATE
from appliance.devices.recorded import RecordedMicrophone
from appliance.dialogue.find import Find
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.guide import Guide
from appliance.resolve.asr_grammar import build_grammar_phrases
from appliance.speech.recogniser import Recogniser
from appliance.speech.voice import Synthesiser
from appliance.vision.detector import find_object_at
from regctl.bench.compute import BenchmarkResults
from regctl.bench.frozen import Clips
from regctl.bench.harness import REPLY_TIMEOUT_SECONDS, RealTimeHarness
from regctl.simulation.pieces import Piece

PRESS_COUNT, PRESS_SECONDS = 8, 0.1


def measure_reply(harness: RealTimeHarness, samples: AudioSamples, target: Piece) -> dict[str, float]:
    """Play `samples`, a description of `target`, to a new round of Find. Return the reply's latency and outcome."""
    dialogue = harness.loop.dialogue
    harness.loop.playback.stop()
    dialogue.attach_game(game := Find(dialogue.table, harness.now))
    harness.run_for(0.2)
    harness.speaker.played.clear()
    harness.tick_durations.clear()
    harness.microphone.add_clip(samples, harness.now)
    end = harness.now + len(samples) / ASR_SAMPLE_RATE
    harness.wait_until(lambda: bool(harness.speaker.played))
    reply_time = harness.first_audio_time
    target_index = find_object_at(dialogue.table.scene, target.find_interior_point())
    is_correct = target_index is not None and game.guess == dialogue.table.ids[target_index]
    harness.wait_until(lambda: harness.microphone.is_finished)
    return {
        "seconds": max(0, reply_time - end),
        "early": reply_time < end,
        "cut_short": reply_time < end and not is_correct,
        "right": is_correct,
        "longest_turn": max(tick.wall_seconds for tick in harness.tick_durations),
    }


def measure_press(harness: RealTimeHarness, press_index: int) -> tuple[float, str]:
    """Return the seconds from releasing red after an installment to the next one's audio, and that one's text."""
    dialogue = harness.loop.dialogue
    game = Guide(dialogue.table, harness.now, press_index % len(dialogue.table.ids), dialogue.strategy, press_index)
    dialogue.attach_game(game)
    harness.loop.playback.speak(game.start()[0].text)
    harness.wait_until(lambda: harness.loop.playback.is_playing)
    harness.wait_until(lambda: not harness.loop.is_speaking)
    harness.speaker.played.clear()
    press_time = harness.now + 0.1 + service.TICK_SECONDS * press_index / PRESS_COUNT  # spread over the tick
    harness.pins.schedule_press(Button.RED, press_time, PRESS_SECONDS)
    harness.wait_until(lambda: bool(harness.speaker.played))
    return harness.first_audio_time - press_time - PRESS_SECONDS, game.record.utterances[-1].text


def measure_stock_replies(
    table: GroundedTable, recogniser: Recogniser, synthesiser: Synthesiser, clips: Clips
) -> list[float]:
    """Return the latency of each clip with the stock pipeline: Vosk's endpoint, then resolution, then synthesis.

    An endpoint inside a pause is not penalised. The pipeline is single-threaded, so its clock skips the waits
    for audio and counts only computation.
    """
    decoder = recogniser.create_grammar_decoder(build_grammar_phrases(table.bundle, table.scene))
    latencies = []
    for samples, _ in clips:
        microphone, words, now, end = RecordedMicrophone(), [], 0.0, len(samples) / ASR_SAMPLE_RATE
        microphone.read(now)
        microphone.add_clip(samples, now)
        read_time = 0.0
        while read_time < end + REPLY_TIMEOUT_SECONDS:
            read_time, started = max(now, read_time + service.TICK_SECONDS), time.monotonic()
            is_endpoint = decoder.accept_audio(microphone.read(read_time))
            words += decoder.finalise_utterance()[0].words if is_endpoint else []
            now = read_time + time.monotonic() - started
            if is_endpoint and read_time > end:
                break
        started = time.monotonic()
        synthesiser(table.render_guess(int(table.resolver.resolve(words).posterior.argmax())).text)
        latencies.append(now + time.monotonic() - started - end)
    return latencies


def summarise_latencies(seconds: list[float]) -> dict[str, float]:
    """Return the median and the 95th percentile of `seconds`, in milliseconds."""
    return {
        "median_ms": round(1000 * float(np.median(seconds))),
        "p95_ms": round(1000 * float(np.percentile(seconds, 95))),
    }


def summarise_replies(results: list[dict[str, float]]) -> dict[str, float]:
    """Aggregate the `results` of `measure_reply` into one row."""
    fractions = {
        name: round(float(np.mean([result[name] for result in results])), 2) for name in ("early", "cut_short", "right")
    }
    max_tick_ms = round(1000 * max(result["longest_turn"] for result in results))
    seconds = [result["seconds"] for result in results]
    return summarise_latencies(seconds) | fractions | {"longest_turn_ms": max_tick_ms, "clips": len(results)}


def benchmark_presses(harness: RealTimeHarness, synthesiser: Synthesiser, press_count: int) -> BenchmarkResults:
    """Time the replies to `press_count` rejections in Guide, and the synthesis of the same texts as the baseline."""
    latencies, texts = zip(*(measure_press(harness, index) for index in range(press_count)), strict=True)
    return {
        "press": summarise_latencies(list(latencies)),
        "press, on demand": summarise_latencies([_time_synthesis(synthesiser, text) for text in texts]),
    }


def _time_synthesis(synthesiser: Synthesiser, text: str) -> float:
    started = time.monotonic()
    synthesiser(text)
    return time.monotonic() - started
