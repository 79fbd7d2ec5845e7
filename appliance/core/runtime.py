"""Create ONNX Runtime sessions configured for a Pi, and locate packaged and downloaded models."""

import ctypes
import os
import platform
import sys
import threading
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import platformdirs

BACKGROUND_NICE_INCREMENT = 10  # about a tenth of a contended core; at 19, a holder of the GIL could starve
MAX_BACKGROUND_THREADS = 4
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
MALLOC_OPTIONS = {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 8 * 2**20, M_TRIM_THRESHOLD: 32 * 2**20}


def get_shipped_path(name: str) -> Path:
    """Return the path of the file `name` in the packaged `models` directory."""
    return Path(str(files("appliance.models") / name))


def get_models_directory() -> Path:
    """Return the directory for downloaded models: REGCTL_MODELS, or else the user's cache directory."""
    return Path(os.environ.get("REGCTL_MODELS") or platformdirs.user_cache_dir("regctl"))


def get_background_thread_count() -> int:
    """Return the number of threads for a background network: one for each usable core, less one for replies."""
    return min(max((os.process_cpu_count() or 1) - 1, 1), MAX_BACKGROUND_THREADS)


def lower_thread_priority() -> None:
    """Raise the nice value of the calling thread, which the threads that it creates inherit. It needs no privilege."""
    if sys.platform == "linux":  # elsewhere the nice value belongs to the whole process
        thread_id = threading.get_native_id()
        nice_value = os.getpriority(os.PRIO_PROCESS, thread_id) + BACKGROUND_NICE_INCREMENT
        os.setpriority(os.PRIO_PROCESS, thread_id, nice_value)


def configure_allocator() -> None:
    """Make all threads share one glibc heap. Call it before any thread starts.

    By default each worker keeps its own largest tensors' memory, which adds up to a quarter of the service's peak.
    """
    if glibc := _load_glibc():
        for option, value in MALLOC_OPTIONS.items():
            glibc.mallopt(option, value)


def release_free_memory() -> None:
    """Return the heap's free pages to the kernel, which glibc does unasked only for those at its end."""
    if glibc := _load_glibc():
        glibc.malloc_trim(0)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def create_inference_session(graph: bytes | Path, use_memory_arena: bool = True, thread_count: int = 1) -> Any:
    """Return a CPU session with `thread_count` threads for `graph`, a serialised ONNX model or its path.

    Without `use_memory_arena`, intermediate tensors are freed after each run.
    """
    import onnxruntime  # deferred, since `status` imports this module and runs no graph

    # The default is a spinning thread on every core, which would starve speech and heat the board.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.enable_cpu_mem_arena = use_memory_arena
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
