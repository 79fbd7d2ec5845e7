"""Identify the bundles in which earlier releases stored visitors' sentences or lessons' images."""

from appliance.core.errors import BundleError
from appliance.storage.bundle_format import LESSONS_FILE, Manifest, verify_bundle
from appliance.storage.bundle_store import BundleStore


def may_hold_sentences(manifest: Manifest) -> bool:
    """Return whether a bundle may contain visitors' sentences. Release 0.1.0 copied them if it recorded a base."""
    return bool(manifest.provenance.get("holds_sentences", "base" in manifest.provenance))


def may_hold_images(manifest: Manifest) -> bool:
    """Return whether a bundle has lessons in format 2, which stored a JPEG of each taught object."""
    return manifest.format == 2 and LESSONS_FILE in manifest.checksums


def list_unscrubbed_bundles(store: BundleStore) -> list[str]:
    """Return the checksums of the bundles in `store` that may contain visitors' sentences or lessons' images."""
    checksums = []
    for checksum, path in store.list_bundles().items():
        try:
            manifest, _ = verify_bundle(path.read_bytes())
        except (BundleError, OSError):
            continue  # a corrupt bundle cannot be scrubbed
        if may_hold_sentences(manifest) or may_hold_images(manifest):
            checksums.append(checksum)
    return checksums
