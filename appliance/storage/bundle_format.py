"""The bundle file: a zip of ONNX graphs and JSON, with a manifest of their checksums. Nothing here runs a graph."""

import contextlib
import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from appliance.core.errors import (
    BundleError,
    BundleLimitError,
    CorruptBundleError,
    IncompatibleBundleError,
    format_validation_error,
)
from appliance.core.runtime import get_shipped_path

FORMAT = 3
MAX_BYTES = 64 * 2**20  # both packed and unpacked
MANIFEST_FILE = "manifest.json"
LESSONS_FILE = "lessons.jsonl"
REQUIRED_FILES = {"words.onnx", "relations.onnx", "vocabulary.json"}


class SelfTest(BaseModel):
    """A text, and the posterior that it must give on SELF_TEST_SCENE."""

    text: str
    belief: list[float]


class Manifest(BaseModel):
    """The contents of `manifest.json`. `checksums` maps each part's name to its SHA-256."""

    format: int
    checksums: dict[str, str]
    self_test: SelfTest
    provenance: dict[str, Any]


def compute_sha256(content: bytes) -> str:
    """Return the SHA-256 of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def open_bundle(path: Path | None) -> Iterator[bytes]:
    """Yield the content of the bundle at `path` (None: the shipped one). A BundleError in the block names `path`."""
    path = path or get_shipped_path("english.bundle")
    try:
        with path.open("rb") as file:
            yield file.read(MAX_BYTES + 1)
    except BundleError as error:
        raise error.with_prefix(path) from None
    except OSError as error:
        raise BundleError(f"{path}: {error.strerror}") from None


def verify_bundle(content: bytes) -> tuple[Manifest, dict[str, bytes]]:
    """Return the manifest and the parts of the bundle file `content`, checksums verified. No graph is run."""
    try:
        return _verify_parts(_read_members(content))
    except ValidationError as error:
        raise CorruptBundleError(f"damaged manifest: {format_validation_error(error)}") from None


def _read_members(content: bytes) -> dict[str, bytes]:
    if len(content) > MAX_BYTES:
        raise BundleLimitError(f"larger than the limit of {MAX_BYTES // 2**20} MB")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise BundleLimitError(f"unpacks to more than the limit of {MAX_BYTES // 2**20} MB")
            for name in archive.namelist():
                if "/" in name or "\\" in name:
                    raise CorruptBundleError(f"holds {name!r}, which is a path and not a part of a bundle")
            return {name: archive.read(name) for name in archive.namelist()}
    except BundleError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise CorruptBundleError(f"not a bundle, or damaged or cut short ({error})") from None


class _FormatField(BaseModel):
    format: int


def _verify_parts(parts: dict[str, bytes]) -> tuple[Manifest, dict[str, bytes]]:
    if MANIFEST_FILE not in parts:
        raise CorruptBundleError("not a bundle: it has no manifest")
    manifest_json = parts.pop(MANIFEST_FILE)
    version = _FormatField.model_validate_json(manifest_json).format
    if not 1 <= version <= FORMAT:
        raise IncompatibleBundleError(
            f"bundle format {version} is not for this release, which reads 1 to {FORMAT}; upgrade regctl"
        )
    manifest = Manifest.model_validate_json(manifest_json)
    for name in sorted({*parts, *manifest.checksums, *REQUIRED_FILES}):
        if name not in parts or manifest.checksums.get(name) != compute_sha256(parts[name]):
            raise CorruptBundleError(f"damaged bundle: {name!r} is missing or does not match its checksum")
    return manifest, parts
