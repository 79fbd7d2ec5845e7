"""List a device's bundles, and copy or move them to the workstation."""

import base64
from pathlib import Path

from appliance.control.bundle_summary import BundleSummary
from appliance.core.errors import OverwriteError
from appliance.core.files import write_atomically
from appliance.storage.bundle_format import compute_sha256
from regctl.fleet.remote import call_agent, is_local


def list_bundles(device: str) -> list[BundleSummary]:
    """Return a summary of each bundle on `device`, the newest first."""
    return [BundleSummary.model_validate(summary) for summary in call_agent(device, "list-bundles")["bundles"]]


def fetch_bundle(device: str, sha: str) -> bytes:
    """Return the content of the bundle on `device` whose checksum is `sha`."""
    return base64.b64decode(call_agent(device, "bundle", sha)["bundle"])


def copy_bundle(device: str, sha: str, output_directory: Path) -> Path:
    """Write the bundle `sha` durably. It is named by its actual checksum, so a damaged one replaces no good copy."""
    content = fetch_bundle(device, sha)
    path = output_directory / f"{compute_sha256(content)[:12]}.bundle"
    write_atomically(path, content)
    return path


def export_bundles(device: str, output_directory: Path, delete_retired: bool) -> list[tuple[BundleSummary, Path]]:
    """Copy every bundle. With `delete_retired`, the device deletes each retired one once its copy is on disk."""
    if is_local(device) and output_directory.resolve().is_relative_to(Path(device).resolve()):
        raise OverwriteError(f"{output_directory}: this is inside the state directory {device}; name another directory")
    copies = []
    for summary in list_bundles(device):
        copies.append((summary, copy_bundle(device, summary.sha256, output_directory)))
        if delete_retired and summary.role == "retired":
            call_agent(device, "delete-bundle", summary.sha256)
    return copies
