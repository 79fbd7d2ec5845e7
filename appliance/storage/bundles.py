"""Load and self-test a bundle file, and pack one. bundle_format.py defines the container."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from appliance.core.errors import (
    BundleTrialError,
    CorruptBundleError,
    IncompatibleBundleError,
    format_validation_error,
)
from appliance.core.scene import Scene, SceneObject
from appliance.language.migrations import migrate_stored_pack
from appliance.language.pack import LanguagePack
from appliance.language.tagger import Tagger
from appliance.language.words import tokenise
from appliance.lexicon.bundle import Bundle, Policy
from appliance.lexicon.classifiers import FEATURE_EXTRACTORS, Lexicon, Vocabulary
from appliance.resolve.resolver import Resolver
from appliance.storage.bundle_format import (
    FORMAT,
    MANIFEST_FILE,
    Manifest,
    SelfTest,
    compute_sha256,
    open_bundle,
    verify_bundle,
)

# The self-test resolves a text on this scene, and must reproduce the belief that training computed.
SELF_TEST_SCENE = Scene(
    640,
    480,
    (
        SceneObject(0, 120, 90, (200, 50, 45), {"X": 0.9}),
        SceneObject(1, 210, 110, (30, 90, 200), {"I": 0.8}),
        SceneObject(2, 500, 380, (70, 160, 80), {"T": 0.7}),
    ),
)


@dataclass(frozen=True)
class BundleFile:
    """A verified bundle, with the manifest, the parts and the SHA-256 of its file."""

    manifest: Manifest
    parts: dict[str, bytes]
    bundle: Bundle
    sha256: str


def load_bundle(path: Path | None) -> Bundle:
    """Return the verified bundle at `path`, or the shipped one if `path` is None."""
    return read_bundle(path).bundle


def read_bundle(path: Path | None) -> BundleFile:
    """Read, verify and self-test the bundle at `path`, or the shipped one if `path` is None."""
    with open_bundle(path) as content:
        return unpack_bundle(content)


def unpack_bundle(content: bytes) -> BundleFile:
    """Verify, assemble and self-test the bundle file `content`, or raise BundleError."""
    manifest, parts = verify_bundle(content)
    try:
        bundle = assemble_bundle(parts)
    except ValidationError as error:
        raise CorruptBundleError(f"damaged bundle: {format_validation_error(error)}") from None
    posterior = _compute_self_test_posterior(bundle, manifest.self_test.text)
    if len(posterior) != len(manifest.self_test.belief) or not np.allclose(
        posterior, manifest.self_test.belief, atol=0.02
    ):
        raise BundleTrialError("the bundle fails its self-test on this machine")
    return BundleFile(manifest, parts, bundle, compute_sha256(content))


def assemble_bundle(parts: Mapping[str, bytes]) -> Bundle:
    """Build a Bundle from `parts`, which maps file names to contents, or raise BundleError."""
    vocabulary = Vocabulary.model_validate_json(parts["vocabulary.json"])
    required_features = (vocabulary.object_features, vocabulary.pair_features)
    for names, extract_features in zip(required_features, FEATURE_EXTRACTORS[vocabulary.method], strict=True):
        unknown = sorted(set(names) - set(extract_features(SELF_TEST_SCENE)))
        if unknown:
            raise IncompatibleBundleError(
                f"the bundle needs the feature {unknown[0]!r}, which this release lacks; upgrade regctl"
            )
    try:
        lexicon = Lexicon(vocabulary, parts["words.onnx"], parts["relations.onnx"])
        sizes = len(lexicon.compute_word_logits(SELF_TEST_SCENE)), len(lexicon.compute_relation_logits(SELF_TEST_SCENE))
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise BundleTrialError(f"onnxruntime cannot run the bundle: {str(error).splitlines()[0]}") from None
    if sizes != (len(vocabulary.words), len(vocabulary.relations)):
        raise CorruptBundleError("damaged bundle: its graphs do not match its vocabulary")
    return Bundle(
        lexicon,
        _parse_pack(parts["pack.json"]) if "pack.json" in parts else None,
        Tagger.model_validate_json(parts.get("tagger.json", b"{}")),
        Policy.model_validate_json(parts.get("policy.json", b"{}")),
        tuple(parts.get("phrases.txt", b"").decode(errors="replace").splitlines()),
        fallback=load_shipped_bundle,
    )


def _parse_pack(part: bytes) -> LanguagePack:
    return LanguagePack.from_stored(migrate_stored_pack(part))


@cache
def load_shipped_bundle() -> Bundle:
    """Return the shipped bundle, loaded once for each process."""
    return load_bundle(None)


def _compute_self_test_posterior(bundle: Bundle, text: str) -> list[float]:
    return [
        round(probability, 4)
        for probability in Resolver(bundle, SELF_TEST_SCENE, literal=True).resolve(tokenise(text)).posterior.tolist()
    ]


def pack_bundle(parts: Mapping[str, bytes], test_text: str, provenance: dict[str, Any]) -> bytes:
    """Return the bundle file of `parts`, with a self-test on `test_text`. The bytes are reproducible."""
    manifest = Manifest(
        format=FORMAT,
        checksums={name: compute_sha256(parts[name]) for name in sorted(parts)},
        self_test=SelfTest(text=test_text, belief=_compute_self_test_posterior(assemble_bundle(parts), test_text)),
        provenance=provenance,
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in [(MANIFEST_FILE, manifest.model_dump_json(indent=1).encode()), *sorted(parts.items())]:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()
