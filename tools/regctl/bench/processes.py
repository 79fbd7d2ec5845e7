"""The benchmarks that start regctl as a subprocess, as a user or systemd does. They read Linux's /proc."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from appliance.core.errors import DeviceError, get_last_stderr_line
from appliance.core.runtime import get_models_directory
from appliance.vision.image_io import write_image
from regctl.bench.compute import BenchmarkResults, measure_median_ms
from regctl.bench.frozen import load_frozen_tables

REGCTL_COMMAND = (sys.executable, "-m", "regctl")
THROTTLE_PERIOD_SECONDS = 0.02  # of the SIGSTOP and SIGCONT cycle that limits a process's CPU time
IDLE_SECONDS = 5.0


def run_realtime_benchmarks(rows: list[str], clip_count: int, cpu_fraction: float) -> BenchmarkResults:
    """Measure `rows` on `clip_count` clips in a child process that is limited to `cpu_fraction` of one core."""
    command = [sys.executable, "-m", "regctl.bench.realtime", str(clip_count), *rows]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert child.stdout
        try:
            child.stdout.readline()
            while cpu_fraction < 1 and child.poll() is None:
                child.send_signal(signal.SIGSTOP)
                stop_time = time.monotonic()
                time.sleep(THROTTLE_PERIOD_SECONDS * (1 - cpu_fraction))
                child.send_signal(signal.SIGCONT)
                time.sleep((time.monotonic() - stop_time) * cpu_fraction / (1 - cpu_fraction))
            output, stderr = child.communicate()
        finally:
            child.kill()
    if child.returncode:
        raise DeviceError(f"the real-time benchmarks failed: {get_last_stderr_line(stderr, child.returncode)}")
    return dict(json.loads(output))


def _write_table_image(directory: str) -> Path:
    path = Path(directory, "table.jpg")
    write_image(path, load_frozen_tables()[0].render_image())
    return path


def benchmark_commands() -> BenchmarkResults:
    """Time `--help`, `see`, `resolve` and `describe`, including the interpreter's start-up."""
    with tempfile.TemporaryDirectory() as directory:
        image_path = str(_write_table_image(directory))
        argument_lists = (
            ["--help"],
            ["see", image_path],
            ["resolve", image_path, "the red cross on the left"],
            ["describe", image_path],
        )
        runs = {
            arguments[0]: partial(subprocess.run, [*REGCTL_COMMAND, *arguments], capture_output=True, check=True)
            for arguments in argument_lists
        }
        return {f"regctl {name}": {"median_ms": measure_median_ms(run, 5)} for name, run in runs.items()}


@contextlib.contextmanager
def run_service(directory: Path, image_path: Path) -> Iterator[int]:
    """Run the service in the state `directory` on the frame `image_path` there. Yield its pid once it is ready."""
    (directory / "recording.jsonl").write_text(json.dumps({"frame": image_path.name}))
    command = [*REGCTL_COMMAND, "run", "--state", str(directory), "--recording", str(directory)]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{directory}/notify")
        systemd.settimeout(120)
        with subprocess.Popen(command, env=os.environ | {"NOTIFY_SOCKET": f"{directory}/notify"}) as service:
            try:
                systemd.recv(64)
                yield service.pid
            finally:
                service.terminate()


def benchmark_startup() -> BenchmarkResults:
    """Measure the time to READY=1, the peak memory, and the idle CPU use once speech prefetching has finished."""
    with tempfile.TemporaryDirectory() as directory:
        image_path = _write_table_image(directory)
        (get_models_directory() / "phrases").mkdir(parents=True, exist_ok=True)
        Path(directory, "phrases").symlink_to(get_models_directory() / "phrases")
        started = time.monotonic()
        with run_service(Path(directory), image_path) as pid:
            ready_seconds = time.monotonic() - started
            idle_fraction = next(fraction for _ in range(10**6) if (fraction := _measure_cpu_fraction(pid)) < 0.3)
            idle_fraction = min(idle_fraction, _measure_cpu_fraction(pid))
            peak = read_peak_mb(pid)
    return {
        "start to ready": {
            "median_ms": round(1000 * ready_seconds),
            "peak_mb": peak,
            "idle_percent": round(100 * idle_fraction, 1),
        }
    }


def read_peak_mb(pid: int) -> int:
    """Return the peak resident memory of process `pid` in MB, or 0 if it has exited."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) // 1024 for line in lines if line.startswith("VmHWM")), 0)


def _measure_cpu_fraction(pid: int) -> float:
    def read_cpu_ticks() -> int:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    before = read_cpu_ticks()
    time.sleep(IDLE_SECONDS)
    return (read_cpu_ticks() - before) / os.sysconf("SC_CLK_TCK") / IDLE_SECONDS
