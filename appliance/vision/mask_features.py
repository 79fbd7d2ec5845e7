"""Measure the statistics of each candidate mask that the selector reads. None of them describes a kind of object."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from appliance.core.arrays import Array, Mask
from appliance.vision.mask_candidates import Candidate, CandidateSet, Features
from appliance.vision.mask_context import measure_context
from appliance.vision.mask_model import OUTPUT_COUNT
from appliance.vision.mask_proposals import Proposal
from appliance.vision.mask_regions import CandidateRegions
from appliance.vision.mask_window import Window
from appliance.vision.masks import count_pixels, dilate_mask, measure_inradius
from appliance.vision.segmentation import TABLE

FAST_PREFIX = "fast_"  # of the features that read the fast pass's output
MIN_SURFACE_FRACTION = 0.12  # of the window


def find_side_contacts(masks: Mask) -> Array:
    """Return the length in pixels of each of `masks` (K, H, W) along the top, bottom, left and right, shape (K, 4)."""
    strips = masks[:, :2], masks[:, -2:], masks[..., :2].swapaxes(1, 2), masks[..., -2:].swapaxes(1, 2)
    return np.stack([strip.any(axis=1).sum(axis=1) for strip in strips], axis=1)


def measure_candidates(candidates: CandidateSet, window: Window) -> Features:
    """Return the features of the K `candidates` in `window`, by name."""
    features = _measure_predictions(candidates) | _measure_votes(candidates) | _measure_geometry(candidates, window)
    regions = CandidateRegions(candidates, window)
    is_surface = (
        (candidates.areas > MIN_SURFACE_FRACTION * window.labels.size)
        & ((find_side_contacts(candidates.masks) > 0).sum(axis=1) >= 2)
        & (features["quality"] > 0.5)
        & (regions.inside @ window.foreground.ravel() < 0.6)
    )
    surface = (candidates.masks[is_surface] * features["quality"][is_surface, None, None]).max(axis=0, initial=0)
    fast_features = regions.measure_fast_pass() | _measure_label_overlaps(candidates, window, features["quality"])
    fast_features |= _stack_rows([_measure_table(window)] * len(candidates))
    scores = features["quality"] * features["stability"] * ~is_surface
    features |= regions.measure_surface(surface) | regions.measure_colours()
    features |= regions.measure_embeddings(surface, scores**4 * fast_features["foreground"])
    features |= measure_context(candidates, scores, regions.embeddings, regions.ring_overlaps)
    return features | {FAST_PREFIX + name: values for name, values in fast_features.items()}


def _stack_rows(rows: list[dict[str, float]]) -> Features:
    return {name: np.array([row[name] for row in rows], np.float32) for name in rows[0]}


def _measure_predictions(candidates: CandidateSet) -> Features:
    def measure_prediction(candidate: Candidate) -> dict[str, float]:
        qualities = [proposal.quality for proposal in candidate.proposals] or [0.0]
        logits = candidate.proposals[0].logits if candidate.proposals else np.zeros(candidate.mask.shape)
        return {
            "quality": qualities[0],
            "mean_quality": sum(qualities) / len(qualities),
            "box_quality": max((proposal.quality for proposal in candidate.proposals if not proposal.point), default=0),
            "stability": count_pixels(logits > 1) / count_pixels(logits > -1),
            "speckle_fraction": 1 - count_pixels(candidate.mask & (logits > 0)) / max(count_pixels(logits > 0), 1),
            "mean_logit": logits[candidate.mask].mean(),
        }

    return _stack_rows([measure_prediction(candidate) for candidate in candidates.candidates])


def _measure_votes(candidates: CandidateSet) -> Features:
    """Of the points in a candidate, the fractions that proposed it: at all, as each output, and as their best mask."""
    points = {proposal.point for proposal in candidates.proposals if proposal.point}
    point_counts = sum((candidates.masks[:, *point] for point in points), np.full(len(candidates), 0.5))
    best = {proposal.point: proposal for proposal in reversed(candidates.proposals) if proposal.output_index}

    def count_votes(is_vote: Callable[[Proposal], bool]) -> Array:
        voters = ({vote.point for vote in candidate.proposals if is_vote(vote)} for candidate in candidates.candidates)
        return np.array([len(points - {None}) for points in voters])

    def is_output(index: int, vote: Proposal) -> bool:
        return vote.output_index == index

    fractions = {
        f"output_{index}_votes": count_votes(partial(is_output, index)) / point_counts for index in range(OUTPUT_COUNT)
    }
    vote_counts = count_votes(lambda vote: True)
    best_counts = count_votes(lambda vote: best.get(vote.point) is vote)
    return fractions | {
        "vote_count": vote_counts,
        "votes": vote_counts / point_counts,
        "best_votes": best_counts / point_counts,
    }


def _measure_geometry(candidates: CandidateSet, window: Window) -> Features:
    contacts = find_side_contacts(candidates.masks)
    return _stack_rows([_measure_outline(mask) for mask in candidates.masks]) | {
        "log_area": np.log(candidates.areas * window.pixel_fraction),
        "side_count": (contacts > 0).sum(axis=1),
        "side_contact": contacts.sum(axis=1) / np.sqrt(candidates.areas),
    }


def _measure_outline(mask: Mask) -> dict[str, float]:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull, area = cv2.convexHull(np.vstack(contours)), count_pixels(mask)
    width, length = sorted(side + 1 for side in cv2.minAreaRect(hull)[1])
    perimeter, hull_perimeter = sum(cv2.arcLength(contour, True) for contour in contours), cv2.arcLength(hull, True)
    inradius = measure_inradius(mask)
    # A contour passes through the centres of the boundary pixels, so its area lacks half of each.
    return {
        "solidity": area / (cv2.contourArea(hull) + hull_perimeter / 2 + 1),
        "filled_fraction": area / (sum(map(cv2.contourArea, contours)) + perimeter / 2 + 1),
        "rectangularity": area / (width * length),
        "aspect": width / length,
        "roughness": (perimeter + 1) / (hull_perimeter + 1),
        "component_count": len(contours),
        "log_inradius": np.log(inradius),
        "log_thinness": np.log(area / inradius**2),
    }


def _measure_label_overlaps(candidates: CandidateSet, window: Window, qualities: Array) -> Features:
    """Compare each candidate with the fast pass's label that covers most of it."""
    labels, confidences = window.labels, np.r_[0, window.segmentation.confidences, 0]
    label_areas = np.bincount(labels.ravel(), minlength=len(confidences)) + 1e-3
    intersections = np.array([np.bincount(labels[mask], minlength=len(confidences)) for mask in candidates.masks])
    intersections[:, 0] = 0
    ious, best_labels = (
        intersections / (candidates.areas[:, None] + label_areas - intersections),
        intersections.argmax(axis=1),
    )
    is_confirmed = ious[qualities > 0.8].max(axis=0, initial=0) > 0.7
    rows = [
        _compare_masks(mask, (labels == label) & (label > 0))
        for mask, label in zip(candidates.masks, best_labels, strict=True)
    ]
    return _stack_rows(rows) | {
        "is_label": np.array([candidate.label > 0 for candidate in candidates.candidates]),
        "label_iou": ious.max(axis=1),
        "label_confidence": confidences[best_labels],
        "matched_label_confidence": confidences[ious.argmax(axis=1)] * (ious.max(axis=1) > 0.3),
        "label_count": (intersections > 0.7 * label_areas).sum(axis=1),
        "confirmed_label_fraction": np.full(len(candidates), label_areas[is_confirmed].sum() / label_areas[1:].sum()),
    }


def _compare_masks(mask: Mask, label_mask: Mask) -> dict[str, float]:
    """Precision and recall tolerate one pixel, which is much of a thin object's width."""
    outer, area, label_area = dilate_mask(mask, 1), count_pixels(mask), count_pixels(label_mask)
    precision = count_pixels(mask & dilate_mask(label_mask, 1)) / area
    recall, ring = count_pixels(label_mask & outer) / max(label_area, 1), dilate_mask(mask, 2) & ~outer
    return {
        "label_precision": precision,
        "label_recall": recall,
        "label_agreement": min(precision, recall),
        "label_log_ratio": np.log(label_area / area) if label_area else 0,
        "ring_label_fraction": count_pixels(ring & label_mask) / (count_pixels(ring) + 1),
    }


def _measure_table(window: Window) -> dict[str, float]:
    """On a tidy table, labels that touch are usually parts of one object; in a heap they are not."""
    segmentation = window.segmentation
    labelled_mask, foreground = segmentation.labels > 0, 1 - segmentation.probabilities[TABLE]
    areas = cv2.connectedComponentsWithStats(labelled_mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return {
        "table_foreground": float(foreground.mean()),
        "unlabelled_foreground_fraction": float(foreground[~labelled_mask].sum() / (foreground.sum() + 1)),
        "groups_per_label": len(areas) / max(len(segmentation.confidences), 1),
        "largest_group_fraction": float(areas.max(initial=0) / (areas.sum() + 1)),
    }
