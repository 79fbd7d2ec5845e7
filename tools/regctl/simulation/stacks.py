"""Render heaps, and small objects that lie wholly on a large flat one, for the slow pass's selector."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import LabelMap, RgbImage
from regctl.simulation import renderer
from regctl.simulation.clutter import sample_varied_environment
from regctl.simulation.compositing import Arrangement, composite_sprites
from regctl.simulation.materials import Sprite
from regctl.simulation.sprite_generators import sample_sprite
from regctl.simulation.surfaces import ImageShape

SUPPORT_PROBABILITY = 0.3
MIN_SUPPORT_FILL = 0.6  # of the square on the sprite's longer side
LABELS_PER_LAYER = 100


def render_stacked_table(rng: Generator, shape: ImageShape) -> tuple[RgbImage, LabelMap]:
    """Return a simulated photo of `shape` (height, width), and the label of the top object at each pixel."""
    environment, shadow_length = sample_varied_environment(rng, shape), rng.uniform(2, 14)
    occupancy = np.zeros(shape, np.uint8) if environment.floor_mask is None else environment.floor_mask.astype(np.uint8)
    labels, width = np.zeros(shape, np.uint16), shape[1]

    def add_layer(sprites: list[Sprite], obstacles: LabelMap, arrangement: Arrangement) -> None:
        nonlocal environment
        table, layer_labels = composite_sprites(rng, environment, sprites, obstacles, arrangement)
        environment = replace(environment, table=table)
        np.copyto(labels, layer_labels + labels.max() + LABELS_PER_LAYER, where=layer_labels > 0)

    if rng.random() < SUPPORT_PROBABILITY:
        add_layer([_sample_support(rng)], occupancy, Arrangement(rng.uniform(0.55, 0.8) * width, shadow_length))
        sprites = [sample_sprite(rng) for _ in range(rng.integers(1, 4))]
        add_layer(sprites, (labels == 0).astype(np.uint8), Arrangement(rng.uniform(0.1, 0.2) * width, shadow_length))
    max_overlap, max_thickness = rng.choice([0, 0, 0, 0.02, 0.05, 0.1, 0.2]), int(rng.choice([0, 4, 9]))
    sprites = [sample_sprite(rng) for _ in range(rng.integers(3, 13))]
    add_layer(
        sprites, occupancy, Arrangement(rng.uniform(0.16, 0.36) * width, shadow_length, max_overlap, max_thickness)
    )
    return renderer.add_camera_artefacts(
        rng, renderer.render_table(environment, [], [])[0], rng.uniform(0.2, 1)
    ), labels


def _sample_support(rng: Generator) -> Sprite:
    sprite = sample_sprite(rng)
    is_compact = np.count_nonzero(sprite.mask) > MIN_SUPPORT_FILL * max(sprite.mask.shape) ** 2
    return sprite if is_compact else _sample_support(rng)
