"""Measure how each candidate mask compares with those that contain it, lie within it or overlap it."""

import numpy as np

from appliance.core.arrays import Array
from appliance.vision.mask_candidates import CandidateSet, Features

MIN_CONTAINMENT = 0.8  # of a child within its parent
MIN_ENCLOSING_SCORE = 0.6
MAX_CHILD_COUNT = 12
NO_PARENT_LOG_RATIO = -8


def measure_context(candidates: CandidateSet, scores: Array, embeddings: Array, ring_overlaps: Array) -> Features:
    """Return features (K,) by name, from each candidate's preliminary score from 0 to 1 and its unit embedding.

    `ring_overlaps` (K, K) is the fraction of candidate i's surroundings that lies within candidate j.
    """
    areas, containment, cosines = candidates.areas, candidates.containment, embeddings @ embeddings.T
    overlaps, area_ratios = np.maximum(containment, containment.T), areas / areas[:, None]
    is_parent = (containment > MIN_CONTAINMENT) & (area_ratios > 1)
    parent_scores, child_scores = is_parent * scores, is_parent.T * scores
    best_parents, has_parent = (np.arange(len(areas)), parent_scores.argmax(axis=1)), parent_scores.any(axis=1)
    partitions = [
        _choose_disjoint(row * (ratios < 0.8), overlaps) for row, ratios in zip(child_scores, area_ratios, strict=True)
    ]
    return {
        "score": scores,
        "parent_score": parent_scores.max(axis=1),
        "parent_margin": scores - parent_scores.max(axis=1),
        "close_parent_score": (parent_scores * (area_ratios < 3)).max(axis=1),
        "parent_log_ratio": np.where(has_parent, -np.log(area_ratios[best_parents]), NO_PARENT_LOG_RATIO),
        "parent_cosine": np.where(has_parent, cosines[best_parents], -1),
        "parent_ring_overlap": ring_overlaps[best_parents] * has_parent,
        "enclosing_score": (np.clip(2 * ring_overlaps - 0.8, 0, 1) * scores * (area_ratios < 30)).max(axis=1),
        "enclosure": (ring_overlaps * is_parent * (scores > MIN_ENCLOSING_SCORE)).max(axis=1),
        "child_score": child_scores.max(axis=1),
        "largest_child": (child_scores * area_ratios).max(axis=1),
        "child_margin": scores - (child_scores * (area_ratios > 0.25)).max(axis=1),
        "child_coverage": np.array([scores[children] @ areas[children] for children in partitions]) / areas,
        "child_count": np.array([scores[children].sum() for children in partitions]),
        "child_cosine": np.array([cosines[*children[:2]] if children[1:] else 1 for children in partitions]),
        "rival_margin": scores - ((candidates.ious > 0.5) * scores).max(axis=1),
        "crossing_score": (((overlaps > 0.25) & ~is_parent & ~is_parent.T) * scores).max(axis=1),
        "relative_log_area": np.log(areas) - np.average(np.log(areas), weights=scores**3 + 1e-6),
        "twin_score": (((overlaps < 0.1) & ~np.eye(len(areas), dtype=bool)) * scores * cosines).max(axis=1),
    }


def _choose_disjoint(scores: Array, overlaps: Array) -> list[int]:
    """Return the indices of the best candidates that have positive `scores` and hardly overlap each other."""
    chosen: list[int] = []
    for index in np.argsort(-scores)[: min(np.count_nonzero(scores), MAX_CHILD_COUNT)].tolist():
        if (overlaps[index, chosen] < 0.3).all():
            chosen.append(index)
    return chosen
