"""The service's peak memory on a crowded table, with every model in use."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from appliance.control.socket_client import ServiceStatus, send_request
from appliance.core.errors import DeviceError
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import write_image
from regctl.bench.compute import BenchmarkResults
from regctl.bench.processes import read_peak_mb, run_service
from regctl.bench.scene import render_crowded_table

REQUIRED_STAGES = {"refinement", "embedding"}
PHRASE_COUNT = 20  # synthesised after those stages have run
TIMEOUT_SECONDS = 600


def benchmark_memory() -> BenchmarkResults:
    """Run the service with an empty phrase cache until it has refined and embedded the table, and then spoken."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_image(directory / "table.png", render_crowded_table(0).frame)
        with run_service(directory, directory / "table.png") as pid:
            _wait_until(lambda: _list_finished_stages(directory) >= REQUIRED_STAGES, "refine and embed the table")
            expected_count = _count_phrases(directory) + PHRASE_COUNT
            _wait_until(lambda: _count_phrases(directory) >= expected_count, "synthesise its phrases")
            return {"memory, speaking at a crowded table": {"peak_mb": read_peak_mb(pid)}}


def _list_finished_stages(directory: Path) -> set[str]:
    return set(ServiceStatus.model_validate(send_request(StateDirectory(directory), "status", True)).latency)


def _count_phrases(directory: Path) -> int:
    return len(list(directory.glob("phrases/*/*.pcm")))


def _wait_until(condition: Callable[[], bool], action: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise DeviceError(f"the service did not {action} within {TIMEOUT_SECONDS} s")
        time.sleep(0.5)
