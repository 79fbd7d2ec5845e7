"""`regctl inspect`: a bundle's provenance, and the objects that score highest and lowest for a word."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError
from appliance.language.words import tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.classifiers import Grounding
from appliance.resolve.resolver import parse_description
from appliance.resolve.scoring import compute_phrase_likelihood
from appliance.storage.bundles import BundleFile
from appliance.vision.detector import Detector
from appliance.vision.image_io import read_image
from regctl.reports.overlays import draw_gallery
from regctl.simulation.layout import lay_out_pentominoes, sample_layout
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment

MAX_TILES_PER_ROW = 8
SAMPLE_IMAGE_SHAPE = (480, 640)


def summarize_bundle(bundle_file: BundleFile) -> dict[str, Any]:
    """Return the checksum, format, provenance, vocabulary size and gate scores of `bundle_file`."""
    vocabulary, provenance = bundle_file.bundle.lexicon.vocabulary, dict(bundle_file.manifest.provenance)
    gate = provenance.pop("gate", None) or {}
    provenance.pop("learning_curves", None)
    return {
        "sha256": bundle_file.sha256,
        "format": bundle_file.manifest.format,
        "language": vocabulary.language,
        **provenance,
        "words": sum(not word.startswith("#") for word in vocabulary.words),
        "relations": len(vocabulary.relations),
        "taught": bundle_file.bundle.pack.naming.taught if bundle_file.bundle.pack else [],
        "gate": "passed" if gate.get("passed", True) else f"failed: {gate['reason']}",
        **gate.get("scores", {}),
    }


def draw_word_gallery(bundle: Bundle, word: str, photos: Sequence[Path]) -> RgbImage:
    """Return an RGB gallery of the best and worst matches for `word` in `photos`, or else on rendered tables."""
    return _draw_ranked_crops(bundle, word, [read_image(photo) for photo in photos] or _render_sample_images())


def _render_sample_images() -> list[RgbImage]:
    rng, environment = np.random.default_rng(0), create_plain_environment(SAMPLE_IMAGE_SHAPE)
    return [
        render_table(
            environment,
            lay_out_pentominoes(rng, SAMPLE_IMAGE_SHAPE, 20) if index % 2 else sample_layout(rng, SAMPLE_IMAGE_SHAPE),
        )[0]
        for index in range(12)
    ]


def _draw_ranked_crops(bundle: Bundle, word: str, images: list[RgbImage]) -> RgbImage:
    phrase = parse_description(bundle, tokenise(f"the {word}" if bundle.pack else word))[0].phrase
    if not any(map(bundle.lexicon.get_columns, phrase.get_lexicon_words())):
        raise InputError(f"the bundle has no classifier for {word!r}")
    detector, tiles = Detector(), []
    for image in images:
        scene = detector.detect_scene(image)
        likelihoods = compute_phrase_likelihood(Grounding(bundle.lexicon, scene), phrase) if len(scene) else np.zeros(0)
        for obj, likelihood in zip(scene.objects, likelihoods, strict=True):
            radius = int(np.abs(np.array(obj.outline) - (obj.x, obj.y)).max() * 1.15)
            crop = image[
                max(0, int(obj.y) - radius) : int(obj.y) + radius, max(0, int(obj.x) - radius) : int(obj.x) + radius
            ]
            tiles.append((float(likelihood), crop))
    if not tiles:
        raise InputError("no object was detected in the photos")
    tiles.sort(key=lambda tile: -tile[0])
    tile_count = min(MAX_TILES_PER_ROW, max(1, len(tiles) // 2))
    return draw_gallery(
        [
            [(crop, f"{label} {likelihood:.0%}") for likelihood, crop in row]
            for label, row in (("best", tiles[:tile_count]), ("worst", tiles[-tile_count:]))
        ]
    )
