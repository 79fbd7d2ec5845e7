"""Compare the shipped bundle with SigLIP's score for the whole phrase, on the same detected objects.

Run `python -m regctl.evaluation.phrase_baseline PATH`. It needs the `words` extra, and downloads the text encoder.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from scipy.stats import binomtest

from appliance.core.arrays import Array
from appliance.core.errors import InputError
from appliance.storage.bundles import load_bundle
from regctl.data.episodes import Episode, read_episodes
from regctl.evaluation.name_queries import create_name_queries
from regctl.training.lexicon.holdout import compute_hits
from regctl.training.vision.encoder import ensure_encoder


def compute_phrase_hits(episodes: Sequence[Episode], text_embeddings: Array) -> Array:
    """Return [episode]: whether the target's embedding is the nearest to the row of `text_embeddings`."""
    hits = []
    for episode, text_embedding in zip(episodes, text_embeddings, strict=True):
        scores = [-np.inf if obj.embedding is None else obj.embedding @ text_embedding for obj in episode.scene.objects]
        hits.append(max(scores, default=-np.inf) > -np.inf and np.argmax(scores) == episode.target)
    return np.array(hits, bool)


def compare_hits(bundle_hits: Array, phrase_hits: Array) -> dict[str, Any]:
    """Return both accuracies, and the p-value of a two-sided sign test on the episodes where they differ."""
    win_count, difference_count = int((bundle_hits & ~phrase_hits).sum()), int((bundle_hits != phrase_hits).sum())
    return {
        "episodes": len(bundle_hits),
        "bundle": round(float(bundle_hits.mean()), 3),
        "whole_phrase": round(float(phrase_hits.mean()), 3),
        "p_value": round(binomtest(win_count, difference_count).pvalue, 3) if difference_count else 1.0,
    }


def compare_name_queries(directory: Path) -> dict[str, Any]:
    """Return the comparison for "the NAME" on the labelled JPEG photos in `directory`."""
    from regctl.training.everyday.word_vectors import embed_texts  # imports torch

    queries = [query for photo in sorted(directory.glob("*.jpg")) for query in create_name_queries(photo)]
    if not queries:
        raise InputError(f"{directory}: no JPEG photo has a label with a box and a unique type")
    bundle, embeddings = load_bundle(None), embed_texts([f"the {query.name}" for query in queries])
    phrase_hits = [query.is_hit(query.compute_cosines(text)) for query, text in zip(queries, embeddings, strict=True)]
    return compare_hits(np.array([query.is_resolved(bundle) for query in queries]), np.array(phrase_hits))


def print_comparison(
    file: Annotated[Path, typer.Argument(exists=True)],
    where: Annotated[str | None, typer.Option(metavar="FIELD=VALUE,...")] = None,
) -> None:
    """Print the comparison on the episode FILE: on all its episodes, and on each half of its speakers.

    The development half is every second speaker in sorted order, starting with the first.
    If FILE is a directory of labelled photos, the phrases are "the NAME".
    """
    from regctl.training.everyday.word_vectors import embed_texts  # imports torch

    ensure_encoder()
    if file.is_dir():
        print(json.dumps(compare_name_queries(file)))
        return
    episodes = read_episodes([file], where)
    if not episodes or any(episode.image is None for episode in episodes):
        raise InputError(f"{file}: the comparison needs at least one episode, and an image for each")
    bundle_hits = compute_hits(load_bundle(None), episodes)
    phrase_hits = compute_phrase_hits(episodes, embed_texts([episode.text.lower() for episode in episodes]))
    speakers = [episode.speaker or "" for episode in episodes]
    is_development = np.isin(speakers, sorted(set(speakers))[::2])
    masks = {"all": np.ones(len(episodes), bool), "development": is_development, "test": ~is_development}
    for split, mask in masks.items():
        if mask.any():
            print(json.dumps({"split": split, **compare_hits(bundle_hits[mask], phrase_hits[mask])}))


if __name__ == "__main__":
    try:
        typer.run(print_comparison)
    except InputError as error:
        sys.exit(f"error: {error}")
