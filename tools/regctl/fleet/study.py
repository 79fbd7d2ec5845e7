"""Start, stop and inspect a study on a device."""

import json
from collections.abc import Sequence
from pathlib import Path

from appliance.control.study_plan import StudyStatus, check_name_unused, validate_design
from appliance.core.errors import InputError
from appliance.core.study import DEFAULT_ROUND_COUNT
from appliance.storage.state import StateDirectory
from regctl.data.study import DEFAULT_CONDITIONS, list_stored_study_names
from regctl.fleet.remote import call_agent


def start_study(
    device: str, name: str, game: str, conditions: Sequence[str] = (), rounds: int = DEFAULT_ROUND_COUNT
) -> StudyStatus:
    """Start or resume the study `name` on `device`. Each visitor plays `rounds` rounds in one of `conditions`."""
    effective_conditions = list(conditions) or DEFAULT_CONDITIONS.get(game, [])
    design = {"name": name.strip(), "game": game, "conditions": effective_conditions, "rounds": rounds}
    validate_design(design)  # report an invalid design before connecting
    return _request_study_status(device, "start", json.dumps(design).encode())


def check_name_against_rounds(name: str, devices: Sequence[str], rounds_directory: Path) -> None:
    """Refuse the name of a study in `rounds_directory`, unless it is the latest study on one of `devices`."""
    if not StateDirectory(rounds_directory).journal_path.is_file():
        return
    try:
        remedy = ". To add a device to that study, name a device that runs it in the same `regctl study start`"
        check_name_unused(name, list_stored_study_names(rounds_directory), f"in {rounds_directory}", remedy)
    except InputError:
        if not any(get_study_status(device).name == name.strip() for device in devices):
            raise


def stop_study(device: str) -> StudyStatus:
    """Stop the study on `device`. The current participant may finish."""
    return _request_study_status(device, "stop")


def get_study_status(device: str) -> StudyStatus:
    """Return the latest study on `device`."""
    return _request_study_status(device, "status")


def _request_study_status(device: str, action: str, content: bytes = b"") -> StudyStatus:
    return StudyStatus.model_validate(call_agent(device, "study", action, content=content))
