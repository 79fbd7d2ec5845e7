"""Summarize the bundles in a state directory, so that the owner can identify them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from appliance.core.errors import BundleError, format_validation_error
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.classifiers import Vocabulary
from appliance.storage.bundle_format import verify_bundle
from appliance.storage.bundle_store import BundleStore
from appliance.storage.state import StateDirectory

Role = Literal["active", "previous", "retired"]


class BundleSummary(BaseModel):
    """The checksum, role, deployment time, size and taught nouns of one stored bundle."""

    sha256: str
    role: Role
    deployed_at: str  # ISO 8601, by the device's clock
    size_bytes: int
    taught: list[str] = []
    fault: str = ""


def summarize_bundles(state: StateDirectory) -> list[BundleSummary]:
    """Return one summary for each bundle in `state`, the newest first."""
    store = BundleStore(state)
    with state.acquire_lock("bundles"):
        selection = store.read_selection()
        roles: dict[str | None, Role] = {selection.previous: "previous", selection.active: "active"}
        return [_summarize_bundle(path, roles.get(sha, "retired")) for sha, path in store.list_bundles().items()]


def _summarize_bundle(path: Path, role: Role) -> BundleSummary:
    stat = path.stat()
    deployed_at = datetime.fromtimestamp(stat.st_mtime, UTC).isoformat(timespec="seconds")
    summary = BundleSummary(sha256=path.stem, role=role, deployed_at=deployed_at, size_bytes=stat.st_size)
    try:
        # No graph is run, since the bundle may have been retired for crashing the runtime.
        _, parts = verify_bundle(path.read_bytes())
        words = Vocabulary.model_validate_json(parts["vocabulary.json"]).words
        summary.taught = [word.removesuffix(NOUN_SUFFIX) for word in words if word.endswith(NOUN_SUFFIX)]
    except BundleError as error:
        summary.fault = str(error)
    except ValidationError as error:
        summary.fault = f"damaged bundle: {format_validation_error(error)}"
    return summary
