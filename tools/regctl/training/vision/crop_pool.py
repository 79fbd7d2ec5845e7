"""Sample training crops from recently rendered images, since rendering is slower than training."""

from collections.abc import Iterator

import torch
from torch import Tensor

from regctl.training.vision.fitting import Batch, select_device
from regctl.training.vision.parallel_rendering import Examples

CROP_SIZE = 256  # pixels
BATCH_SIZE = 32
STEPS_PER_CHUNK = 16
POOL_CHUNK_COUNT = 64  # 3.2 GB
BORDER_BIAS_PIXELS = 30  # crops are sampled this far outside the image and clamped, so that borders are frequent


def sample_batches(chunks: Iterator[Examples]) -> Iterator[Batch]:
    """Yield STEPS_PER_CHUNK batches after adding each of `chunks` to a ring buffer on the training device."""
    pool: list[Tensor] = []
    for index, chunk in enumerate(chunks):
        parts = [torch.from_numpy(array) for array in chunk]
        pool = pool or [part.new_empty((POOL_CHUNK_COUNT, *part.shape), device=select_device()) for part in parts]
        for buffer, part in zip(pool, parts, strict=True):
            buffer[index % POOL_CHUNK_COUNT].copy_(part)
        for _ in range(STEPS_PER_CHUNK):
            yield _sample_crops(*(buffer[: index + 1].flatten(0, 1) for buffer in pool))


def _sample_crops(inputs: Tensor, classes: Tensor, weights: Tensor) -> Batch:
    """Return BATCH_SIZE crops, each randomly flipped and transposed, from `inputs` (N, H, W, C) and their targets."""
    image_count, height, width = classes.shape
    device, shape = classes.device, (BATCH_SIZE, 1, 1)
    offsets = _sample_coordinates(height, device)[:, :, None] * width + _sample_coordinates(width, device)[:, None, :]
    offsets = torch.where(torch.rand(shape, device=device) < 0.5, offsets, offsets.mT)
    indices = offsets + torch.randint(image_count, shape, device=device) * height * width
    return inputs.flatten(0, 2)[indices].permute(0, 3, 1, 2), classes.take(indices), weights.take(indices)


def _sample_coordinates(length: int, device: torch.device) -> Tensor:
    """Return (BATCH_SIZE, CROP_SIZE) ascending or descending coordinates along an axis of `length` pixels."""
    starts = torch.randint(-BORDER_BIAS_PIXELS, length - CROP_SIZE + BORDER_BIAS_PIXELS, (BATCH_SIZE, 1), device=device)
    coordinates = starts.clamp(0, length - CROP_SIZE) + torch.arange(CROP_SIZE, device=device)
    return torch.where(torch.rand(BATCH_SIZE, 1, device=device) < 0.5, coordinates, coordinates.flip(1))
