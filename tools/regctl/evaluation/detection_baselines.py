"""The baselines that `regctl eval` scores beside the final scene of a labelled photo."""

from functools import partial

from appliance.core.arrays import Array, RgbImage
from regctl.data.perception import SlowPass, detect_objects, get_thread_count
from regctl.data.vision_models import find_or_install_model
from regctl.evaluation import threshold
from regctl.evaluation.detection import OutlineDetector
from regctl.evaluation.grid_baseline import GridRefiner
from regctl.evaluation.photos import get_outlines


def create_baselines(use_grid: bool) -> dict[str, OutlineDetector]:
    """Return the baselines by name. Without a refiner, the fast pass is the product itself and there is no grid."""
    baselines: dict[str, OutlineDetector] = {"threshold": threshold.detect_outlines}
    if directory := find_or_install_model("refiner"):
        baselines["fast"] = partial(_detect_outlines, None)
        if use_grid:
            baselines["grid"] = partial(
                _detect_outlines, GridRefiner(directory, get_thread_count()).refine_segmentation
            )
    return baselines


def _detect_outlines(slow_pass: SlowPass | None, image: RgbImage) -> list[Array]:
    return get_outlines(detect_objects(image, slow_pass))
