"""The image encoder's benchmark: one object on one core, against the same network in float32."""

from functools import partial

import numpy as np

from appliance.vision.encoder import INPUT_SIZE, Encoder
from regctl.bench.compute import BenchmarkResults, measure_median_ms
from regctl.simulation.drawings import list_drawing_names, render_single_drawing
from regctl.training.vision.encoder import ensure_encoder, ensure_float_encoder

OBJECT_COUNT = 12


def benchmark_encoder() -> BenchmarkResults:
    """Time both graphs in alternation, so that they run under the same load. The baseline has fused operators too."""
    ours, baseline = Encoder(ensure_encoder()), Encoder(ensure_float_encoder())
    crops = [render_single_drawing(name) for name in list_drawing_names()[:OBJECT_COUNT]]
    noise = np.random.default_rng(0).integers(0, 256, (INPUT_SIZE, INPUT_SIZE, 3), np.uint8)  # no patch is bare table
    similarities = [float(ours.embed_crop(crop) @ baseline.embed_crop(crop)) for crop in crops]
    durations = [
        [measure_median_ms(partial(encoder.embed_crop, crop), 1) for encoder in (ours, baseline)]
        for crop in [*crops, *[noise] * 3]
    ]
    ours_ms, baseline_ms = np.median(durations[:OBJECT_COUNT], axis=0).round(1).tolist()
    textured_ms = round(float(np.median(durations[OBJECT_COUNT:], axis=0)[0]), 1)
    return {
        "embed": {"median_ms": ours_ms, "cosine_to_float32": round(float(np.mean(similarities)), 4)},
        "embed, no bare table": {"median_ms": textured_ms},
        "embed, float32": {"median_ms": baseline_ms},
    }
