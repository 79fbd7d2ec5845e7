"""`scrub`: apply the privacy rule to the words and images that earlier releases stored."""

import base64
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from appliance.control.agent import prepare_state_access
from appliance.control.scrubbing import scrub_state
from appliance.core.errors import InputError
from appliance.core.runtime import get_models_directory
from appliance.speech.migrations import remove_legacy_phrases
from appliance.storage.bundle_format import compute_sha256
from appliance.storage.state import StateDirectory
from regctl.data.corrections import scrub_journal
from regctl.fleet.remote import call_agent, find_state_directory, is_local, prefix_errors


class ScrubResult(NamedTuple):
    """The number of rounds and of bundles that `scrub_location` changed at one location."""

    location: str
    rounds: int  # how many lost words
    bundles: int


def scrub_location(location: str) -> ScrubResult:
    """Scrub `location`, which is a bundle file, a directory of pulled rounds or a device."""
    path = Path(location)
    remove_legacy_phrases(get_models_directory() / "phrases")  # where `demo` and `replay` cache speech on this computer
    if path.is_file():
        return ScrubResult(location, 0, int(_scrub_bundle(path)))
    if path.suffix == ".bundle":
        raise InputError(f"{location}: there is no such file")
    device = f"{location}/" if path.is_dir() else location
    response = _scrub_local_state(device) if is_local(device) else call_agent(device, "scrub")
    bundles = [checksum for checksum in response["bundles"] if _scrub_deployed(device, checksum)]
    return ScrubResult(location, response["rounds"], len(bundles))


def _scrub_local_state(device: str) -> dict[str, Any]:
    """Scrub as the agent does, and also apply the owner's corrections, which only pulled rounds have."""
    with prefix_errors(device):
        state = StateDirectory(find_state_directory(device))
        prepare_state_access(state)
        return scrub_state(state, scrub_journal)


def _scrub_deployed(device: str, checksum: str) -> bool:
    """Fetch, scrub and replace the bundle with `checksum`, since `device` has no training libraries."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"{checksum}.bundle")
        path.write_bytes(base64.b64decode(call_agent(device, "bundle", checksum)["bundle"]))
        if not _scrub_bundle(path):
            return False
        content = path.read_bytes()
    call_agent(device, "replace", compute_sha256(content), checksum, content=content)
    return True


def _scrub_bundle(path: Path) -> bool:
    from regctl.training.retraining.migrations import scrub_bundle  # only this part needs the training libraries

    return scrub_bundle(path)
