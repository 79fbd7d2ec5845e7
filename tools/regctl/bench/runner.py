"""`regctl bench`: run the selected rows on one core, and compute the ratios to their baselines."""

import os
import platform
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import cv2

from appliance.core.errors import DeviceError, InputError, RegError
from appliance.storage.bundles import load_bundle
from appliance.storage.vision_models import list_enabled_roles
from regctl.bench import compute, processes
from regctl.data.vision_models import ensure_vision_model
from regctl.progress import print_notice
from regctl.training.vision.encoder import ensure_float_encoder

DEFAULT_ROWS = ("reply", "press", "loop", "word", "episodic", "embed", "scene", "vision", "start", "memory", "commands")
OPTIONAL_ROWS = ("cold", "scale", "page")  # these take minutes, and `scale` needs the training libraries
REALTIME_ROWS = ("reply", "press", "loop", "cold")
BASELINES = {
    "reply": "reply, stock",
    "embed": "embed, float32",
    "scene": "scene, grid and float32",
    "press": "press, on demand",
    "word": "word, scikit-learn",
    "episodic": "episodic, Algorithm 1",
}
REQUIRED_MODELS = {"embed": ("float32",), "scene": ("float32", "encoder", "refiner"), "memory": ("encoder", "refiner")}
CPUINFO_PATH = Path("/proc/cpuinfo")
MIN_LATENCY_MS = 1.0  # substituted for a reply that starts before the description ends


def _has_models(row: str) -> bool:
    """Install the models that `row` needs, or print why that fails. A Pi cannot convert the float32 encoder."""
    try:
        for role in REQUIRED_MODELS.get(row, ()):
            if role == "float32":
                ensure_float_encoder()
            elif role in list_enabled_roles():
                ensure_vision_model(role)
            else:
                raise DeviceError(f"the {role} is switched off")
    except RegError as error:
        print_notice(f"Skipping {row}: {error}")
        return False
    return True


def get_processor_name() -> str:
    """Return the processor's or the board's name, and whether it has VNNI, which speeds up 8-bit graphs."""
    cpuinfo = CPUINFO_PATH.read_text() if CPUINFO_PATH.exists() else ""
    names = re.findall(r"^(?:model name|Model)\s*: (.+)", cpuinfo, re.MULTILINE)
    return (names[-1] if names else platform.processor() or platform.machine()) + " with VNNI" * ("vnni" in cpuinfo)


def run_benchmarks(
    only: list[str], cpu_fraction: float, clip_count: int
) -> tuple[compute.BenchmarkResults, dict[str, float]]:
    """Run the rows in `only`, or DEFAULT_ROWS. Return each row's results, and each baseline's time over ours."""
    if unknown := set(only) - {*DEFAULT_ROWS, *OPTIONAL_ROWS}:
        raise InputError(f"there is no row {unknown.pop()!r}; choose from {', '.join(DEFAULT_ROWS + OPTIONAL_ROWS)}")
    rows = only or list(filter(_has_models, DEFAULT_ROWS))
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    bundle, realtime_rows = load_bundle(None), [row for row in rows if row in REALTIME_ROWS]
    jobs: dict[str, Callable[[], compute.BenchmarkResults]] = {
        "word": lambda: compute.benchmark_word(bundle),
        "episodic": lambda: compute.benchmark_episodic(bundle),
        "embed": lambda: import_module("regctl.bench.embed").benchmark_encoder(),
        "scene": lambda: import_module("regctl.bench.scene").benchmark_scene(bundle),
        "memory": lambda: import_module("regctl.bench.memory").benchmark_memory(),
        "vision": compute.benchmark_vision,
        "commands": processes.benchmark_commands,
        "start": processes.benchmark_startup,
        "scale": lambda: import_module("regctl.bench.scale").benchmark_scaling(),
        "page": lambda: import_module("regctl.bench.page").benchmark_page(),
    }
    results: compute.BenchmarkResults = {}
    for name in (name for name in jobs if name in rows):
        print_notice(f"Timing {name}")
        results |= jobs[name]()
    if realtime_rows:
        print_notice(f"Timing {', '.join(realtime_rows)} in real time, which takes some minutes")
        results |= processes.run_realtime_benchmarks(realtime_rows, clip_count, cpu_fraction)
    ratios = {
        name: round(results[baseline]["median_ms"] / (results[name]["median_ms"] or MIN_LATENCY_MS), 1)
        for name, baseline in BASELINES.items()
        if baseline in results
    }
    return results, ratios
