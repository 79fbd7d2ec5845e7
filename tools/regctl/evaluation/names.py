"""Score the everyday names on photos whose labels list the names that a listener would accept."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from appliance.core.errors import InputError
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.naming import choose_nouns
from regctl.data.episodes import detect_scene
from regctl.evaluation.name_queries import NameQuery, create_name_queries, score_name_queries
from regctl.evaluation.photos import match_boxes, read_labels
from regctl.progress import track_progress


def score_names(photos: Sequence[Path], bundle: Bundle) -> dict[str, float]:
    """Return how many labelled objects in `photos` get a name from `bundle`, and how many of those are correct.

    Objects come from the product's own detector, so a missed object counts as unnamed.
    The result also has the keys of `score_name_queries`.
    """
    counts: Counter[str] = Counter()
    queries: list[NameQuery] = []
    for photo in track_progress(photos, "Naming objects"):
        labels = [label for label in read_labels(photo) if label.box and label.names]
        if not labels:
            raise InputError(f"{photo.with_suffix('.json')}: no label has both a box and names")
        scene = detect_scene(photo)
        queries += create_name_queries(photo)
        names = choose_nouns(bundle, scene)
        outlines = [np.array(object_index.outline) for object_index in scene.objects]
        matches = match_boxes(outlines, np.array([label.box for label in labels]))
        named = [
            (names[object_index], labels[label].names) for label, object_index in matches.items() if names[object_index]
        ]
        correct_count = sum(name in accepted for name, accepted in named)
        counts.update(labelled=len(labels), found=len(matches), named=len(named), right=correct_count)
    return {
        "labelled": counts["labelled"],
        "found": counts["found"],
        "named": round(counts["named"] / counts["labelled"], 3),
        "right": round(counts["right"] / max(counts["named"], 1), 3),
    } | score_name_queries(queries, bundle)
