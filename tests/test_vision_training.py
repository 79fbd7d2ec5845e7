"""The vision networks' training data is reproducible, and crops keep inputs and targets aligned."""

import importlib.util
import os

import numpy as np
import pytest
from conftest import skip_or_fail

from regctl.training.vision import silhouettes
from regctl.training.vision.parallel_rendering import render_chunks


@pytest.mark.slow
def test_chunks_depend_on_the_seed_and_index_but_not_on_the_worker(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    chunks = list(render_chunks(silhouettes.render_examples, seed=7, chunk_count=6))
    assert len(chunks) == 6
    for index, chunk in enumerate(chunks):
        np.testing.assert_equal(chunk, silhouettes.render_examples(np.random.default_rng([7, index])))


@pytest.mark.slow
def test_crops_keep_inputs_and_targets_aligned_and_come_from_loaded_chunks(monkeypatch):
    if not importlib.util.find_spec("torch"):
        skip_or_fail("the vision extra")
    from regctl.training.vision import crop_pool

    monkeypatch.setattr(crop_pool, "POOL_CHUNK_COUNT", 2)
    monkeypatch.setattr(crop_pool, "STEPS_PER_CHUNK", 1)
    classes = np.random.default_rng(0).integers(5, size=(2, 288, 384), dtype=np.uint8)
    chunks = ((classes[..., None].astype(np.float16), classes, np.full_like(classes, weight)) for weight in (1, 2, 3))
    batches = list(crop_pool.sample_batches(chunks))
    assert all((inputs[:, 0] == targets).all() for inputs, targets, _ in batches)
    assert [weights.unique().tolist() for _, _, weights in batches] == [[1], [1, 2], [2, 3]]
