"""Write a new bundle without overwriting an input, or a bundle that passed the gate with one that failed."""

from collections.abc import Sequence
from pathlib import Path

from appliance.core.errors import BundleError
from appliance.core.files import write_atomically
from appliance.core.overwriting import validate_output_path
from appliance.storage.bundle_format import MAX_BYTES, verify_bundle
from regctl.training.quality.gate import GateResult, get_gate_result


def get_failed_path(output_path: Path) -> Path:
    """Return `output_path` with ".failed" before its suffix."""
    return output_path.with_name(f"{output_path.stem}.failed{output_path.suffix}")


def save_bundle(content: bytes, gate: GateResult, output_path: Path, inputs: Sequence[Path]) -> Path:
    """Write `content` and return its path: `output_path`, unless it failed `gate` and a passing bundle is there."""
    while not gate.passed and _is_passing_bundle(output_path):
        output_path = get_failed_path(output_path)
    validate_output_path(output_path, inputs)
    write_atomically(output_path, content)
    return output_path


def _is_passing_bundle(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        manifest, _ = verify_bundle(content)
    except BundleError:
        # A bundle that this release cannot read may be valid for another release.
        return bool(content)
    return get_gate_result(manifest.provenance).passed
