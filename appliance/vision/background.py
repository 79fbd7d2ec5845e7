"""Background subtraction against an image of the empty table, invariant to illumination and small displacements."""

from dataclasses import dataclass
from operator import attrgetter

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, Mask, RgbImage
from appliance.vision.surface import convert_to_log, fit_surface

# Differences are in log intensity, so 0.1 is about 10%.
CHANGE_THRESHOLD = 0.09
MAX_SHADOW_TINT = 0.16  # the range of the difference over the three channels
MAX_SHADOW_DEPTH = 0.55
MAX_GLARE_GAIN = 0.25
CONTRAST_TOLERANCE = 0.12  # the fraction by which the contrast of print may change
EDGE_THRESHOLD = 0.25  # a larger gradient is print or pattern, not noise
MIN_EDGE_FRACTION = 0.004  # of the image; the floor on the edge count, so that a few specks weigh less
MAX_DISPLACEMENT_FRACTION = 0.12  # of the image width
REALIGNMENT_THRESHOLD = 0.05  # the fraction of missing edges above which the images are registered
MAX_MISSING_EDGE_FRACTION = 0.3  # above this, the model is stale
MAX_CHANGED_TABLE_FRACTION = 0.15  # likewise

_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class BackgroundComparison:
    """The differences between an image and the background model. The masks have the working size."""

    changed_mask: Mask  # any change above CHANGE_THRESHOLD, and pixels outside the registered background
    foreground_mask: Mask  # changes that shadow and glare cannot explain
    print_mask: Mask  # classified as object, but also present in the background
    missing_edge_fraction: float  # of the background's edges
    changed_table_fraction: float  # of the pixels classified as table

    @property
    def is_stale(self) -> bool:
        """Whether the differences are too large for the background model to be used."""
        has_lost_edges = self.missing_edge_fraction > MAX_MISSING_EDGE_FRACTION
        return has_lost_edges or self.changed_table_fraction > MAX_CHANGED_TABLE_FRACTION


class BackgroundModel:
    """An image of the empty table, with the regions that the network misclassifies as objects."""

    def __init__(self, image: RgbImage, false_positive_mask: Mask) -> None:
        """`image` has the working size; `false_positive_mask` marks what the network detects in it."""
        self._image = _blur_image(image)
        self._false_positive_mask = cv2.dilate(false_positive_mask.astype(np.uint8), np.ones((7, 7), np.uint8))

    def compare_image(self, image: RgbImage, table_mask: Mask) -> BackgroundComparison | None:
        """Return the comparison with `image`, or None if stale. `table_mask` marks pixels classified as table."""
        if image.shape != self._image.shape:
            return None
        image = _blur_image(image)
        best = self._compare_warped(image, table_mask, np.eye(2, 3, dtype=np.float32))
        if best.missing_edge_fraction > REALIGNMENT_THRESHOLD:
            warp = _estimate_transform(convert_to_log(self._image), convert_to_log(image))
            if warp is not None:
                best = min(best, self._compare_warped(image, table_mask, warp), key=attrgetter("missing_edge_fraction"))
        return None if best.is_stale else best

    def _compare_warped(self, image: RgbImage, table_mask: Mask, warp: Array) -> BackgroundComparison:
        size = image.shape[1], image.shape[0]
        aligned: Array = cv2.warpAffine(self._image, warp, size, borderMode=cv2.BORDER_REPLICATE)
        log_background, log_image = convert_to_log(_match_illumination(aligned, image)), convert_to_log(image)
        false_positive_mask = cv2.warpAffine(self._false_positive_mask, warp, size, flags=cv2.INTER_NEAREST) > 0
        overlap_mask = cv2.warpAffine(np.ones_like(self._false_positive_mask), warp, size, flags=cv2.INTER_NEAREST) > 0
        red, green, blue = cv2.split(_compute_residual(log_image, log_background))
        max_residual, min_residual = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
        foreground_mask = overlap_mask & (
            (max_residual - min_residual > MAX_SHADOW_TINT)
            | (min_residual < -MAX_SHADOW_DEPTH)
            | (max_residual > MAX_GLARE_GAIN)
        )
        changed_mask = ~overlap_mask | (np.maximum(max_residual, -min_residual) > CHANGE_THRESHOLD)
        print_mask = false_positive_mask & overlap_mask & ~foreground_mask
        visible_mask = (overlap_mask & table_mask) | print_mask
        missing_fraction = _compute_missing_edge_fraction(log_background, log_image, foreground_mask, visible_mask)
        changed_fraction = int(np.count_nonzero(foreground_mask & table_mask)) / max(int(table_mask.sum()), 1)
        return BackgroundComparison(changed_mask, foreground_mask, print_mask, missing_fraction, changed_fraction)


def _match_illumination(background: RgbImage, image: RgbImage) -> RgbImage:
    """Return `background` under the illumination of `image`."""
    gains = cv2.exp(fit_surface(cv2.log((image + np.float32(1)) / (background + np.float32(1)))))
    return np.asarray(cv2.multiply(background, gains, dtype=cv2.CV_8U), np.uint8)


def _compute_residual(log_image: FloatImage, log_background: FloatImage) -> FloatImage:
    """Each pixel is compared with the range of its 3x3 background neighbourhood, since registration is inexact."""
    tolerance = CONTRAST_TOLERANCE * np.abs(log_background - np.median(log_background[::8, ::8], axis=(0, 1)))
    lower_bound = cv2.erode(log_background - tolerance, _KERNEL)
    upper_bound = cv2.dilate(log_background + tolerance, _KERNEL)
    return np.asarray(log_image - cv2.min(cv2.max(log_image, lower_bound), upper_bound))


def _compute_missing_edge_fraction(
    log_background: FloatImage, log_image: FloatImage, foreground_mask: Mask, visible_mask: Mask
) -> float:
    """Only the edges in `visible_mask`, which no object occludes, are counted."""
    background_gradient = _compute_gradient(log_background)
    edge_mask = visible_mask & (background_gradient > EDGE_THRESHOLD)
    missing_mask = edge_mask & (
        foreground_mask | (background_gradient > 2 * cv2.dilate(_compute_gradient(log_image), _KERNEL))
    )
    return float(np.count_nonzero(missing_mask) / max(float(edge_mask.sum()), MIN_EDGE_FRACTION * edge_mask.size))


def _blur_image(image: RgbImage) -> RgbImage:
    blurred: Array = cv2.GaussianBlur(image, (3, 3), 0)
    return blurred


def _compute_gradient(log_image: FloatImage) -> FloatImage:
    red, green, blue = cv2.split(cv2.morphologyEx(log_image, cv2.MORPH_GRADIENT, _KERNEL))
    return np.asarray(np.maximum(np.maximum(red, green), blue))


def _estimate_transform(log_background: FloatImage, log_image: FloatImage) -> Array | None:
    """Return the 2x3 similarity transform from the background to the image, or None with too few inliers."""
    reference, current = (_apply_high_pass(image) for image in (log_background, log_image))
    corners = cv2.goodFeaturesToTrack(reference, 150, 0.05, 6)
    if corners is None:
        return None
    translation = np.array(cv2.phaseCorrelate(reference.astype(np.float32), current.astype(np.float32))[0], np.float32)
    best_warp, best_inlier_count = None, 3
    # Objects can mislead the phase correlation, so optical flow also starts from zero translation.
    for initial_shift in (translation, np.zeros(2, np.float32)):
        tracked, status, _ = cv2.calcOpticalFlowPyrLK(
            reference,
            current,
            corners,
            corners + initial_shift,
            winSize=(15, 15),
            maxLevel=1,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        if status.sum() <= best_inlier_count:
            continue
        warp, inliers = cv2.estimateAffinePartial2D(corners[status > 0], tracked[status > 0], ransacReprojThreshold=1)
        if warp is not None and inliers.sum() > best_inlier_count and _is_small_transform(warp, log_image.shape[1]):
            best_warp, best_inlier_count = warp, int(inliers.sum())
    return best_warp


def _apply_high_pass(log_image: FloatImage) -> FloatImage:
    """Return a uint8 high-pass image, which is invariant to illumination."""
    grey = cv2.cvtColor(log_image, cv2.COLOR_RGB2GRAY)
    return np.asarray(np.clip(128 + 150 * (grey - cv2.blur(grey, (15, 15))), 0, 255), np.uint8)


def _is_small_transform(warp: Array, width: int) -> bool:
    return bool(
        np.abs(warp[:, :2] - np.eye(2)).max() < MAX_DISPLACEMENT_FRACTION
        and np.abs(warp[:, 2]).max() < MAX_DISPLACEMENT_FRACTION * width
    )
