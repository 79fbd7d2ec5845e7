"""Render training data in worker processes. The data depends on the seed, and not on the number of workers."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from appliance.core.arrays import Array

Examples = tuple[Array, Array, Array]  # inputs, target classes and loss weights, each with one row for each example
RenderFunction = Callable[[np.random.Generator], Examples]


def render_chunks(render_examples: RenderFunction, seed: int, chunk_count: int) -> Generator[Examples]:
    """Yield `chunk_count` results of `render_examples`, whose generator is seeded by `seed` and the chunk's index."""
    worker_count = max(1, (os.cpu_count() or 1) - 1)
    with (
        TemporaryDirectory(prefix="regctl-") as directory,
        ProcessPoolExecutor(worker_count, get_context("spawn"), cv2.setNumThreads, (1,)) as executor,
    ):
        pending: deque[Future[Path]] = deque()
        for index in range(chunk_count):
            pending.append(executor.submit(_write_chunk, render_examples, seed, index, Path(directory)))
            if len(pending) > 2 * worker_count:
                yield _consume_chunk(pending.popleft().result())
        for future in pending:
            yield _consume_chunk(future.result())


def _write_chunk(render_examples: RenderFunction, seed: int, index: int, directory: Path) -> Path:
    """Return a file and not the arrays, since the executor's single pipe is slower than a GPU consumes them."""
    path = directory / f"{index}.npy"
    with path.open("wb") as file:
        for array in render_examples(np.random.default_rng([seed, index])):
            np.save(file, array)
    return path


def _consume_chunk(path: Path) -> Examples:
    with path.open("rb") as file:
        examples = np.load(file), np.load(file), np.load(file)
    path.unlink()
    return examples
