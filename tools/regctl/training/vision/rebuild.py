"""Rebuild the two shipped vision networks from a seed."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
from torch import nn

from appliance.core.files import write_atomically
from appliance.vision.shapes import INPUT_SIZE
from regctl.progress import track_progress
from regctl.training.vision import crop_pool, networks, silhouettes, table_examples
from regctl.training.vision.fitting import Batch, export_onnx, fit_network
from regctl.training.vision.parallel_rendering import render_chunks

DEFAULT_STEPS = {"shapes": 6000, "segment": 30000}


def train_network(name: str, output_directory: Path, seed: int, step_count: int) -> Path:
    """Train the network `name`, "shapes" or "segment", and return its ONNX file in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)  # an invalid path must fail before the training
    torch.manual_seed(seed)
    network: nn.Module
    batches: Iterator[Batch]
    if name == "shapes":
        network, input_shape = networks.create_pentomino_network(), (1, INPUT_SIZE, INPUT_SIZE)
        chunks = render_chunks(silhouettes.render_examples, seed, step_count)
        batches = (tuple(map(torch.from_numpy, chunk)) for chunk in chunks)
    else:
        network = networks.SegmentationNetwork()
        input_shape = (networks.INPUT_CHANNEL_COUNT, *table_examples.FRAME_SHAPE)
        chunks = render_chunks(table_examples.render_examples, seed, math.ceil(step_count / crop_pool.STEPS_PER_CHUNK))
        batches = crop_pool.sample_batches(chunks)
    with closing(chunks):
        losses = fit_network(network, batches, step_count)
        for _ in track_progress(range(step_count), f"Training {name}"):
            next(losses)
    path = output_directory / f"{name}.onnx"
    write_atomically(path, export_onnx(network, input_shape))
    return path
