"""`config`: parse SECTION.KEY=VALUE assignments, and apply them to a state directory."""

import tomllib
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from appliance.core.errors import ConflictError, InputError
from appliance.core.files import write_atomically
from appliance.storage.journal_files import get_journal_status
from appliance.storage.settings_editing import apply_settings_changes
from appliance.storage.settings_file import load_settings_leniently, validate_document
from appliance.storage.state import MenuOverrides, StateDirectory

MENU_CHOICES = {"sound.volume": "volume", "game.strategy": "strategy"}
RELOADABLE_PREFIXES = ("sound.volume", "game.", "journal.")  # the other settings are read only at the start


class Configuration(BaseModel):
    """A device's effective settings, with any fault in the settings file and notes for the owner."""

    settings: dict[str, dict[str, bool | int | float | str | None]]  # by section, as the appliance would use them
    fault: str = ""
    notes: list[str] = []


def parse_changes(assignments: Sequence[str]) -> dict[str, str]:
    """Map each SECTION.KEY in `assignments` to its value as text."""
    changes = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment}: write SECTION.KEY=VALUE, such as sound.volume=5")
        changes[name] = value.strip()
    return changes


def configure_device(state: StateDirectory, changes: Mapping[str, str]) -> Configuration:
    """Apply all of `changes` (SECTION.KEY to text) to `state`, or none if one is invalid. Return the result."""
    changes = {name.strip().lower(): value for name, value in changes.items()}
    notes = _apply_changes(state, changes) if changes else []
    loaded = load_settings_leniently(state.settings_path)
    menu_choices = state.read(MenuOverrides).match_settings(loaded.settings)
    for name, field_name in MENU_CHOICES.items():
        if value := getattr(menu_choices, field_name):
            notes.append(f"the spoken menu has set {name} to {value}, which holds until that is changed here")
    sections = loaded.settings.model_dump(mode="json", exclude={"format"})
    return Configuration(settings=sections, fault=loaded.fault, notes=notes)


def _apply_changes(state: StateDirectory, changes: Mapping[str, str]) -> list[str]:
    with state.acquire_lock("settings"):
        text, notes = apply_settings_changes(state.settings_path, changes)
        if "journal.megabytes" in changes:
            _check_journal_capacity(state, validate_document(tomllib.loads(text))[0].journal.megabytes)
        write_atomically(state.settings_path, text.encode())
    if overridden := [field_name for name, field_name in MENU_CHOICES.items() if name in changes]:
        state.write(state.read(MenuOverrides).model_copy(update=dict.fromkeys(overridden)))
    if state.is_running() and (deferred := [name for name in changes if not name.startswith(RELOADABLE_PREFIXES)]):
        notes.append(f"{', '.join(deferred)} will take effect when the appliance next starts")
    return notes


def _check_journal_capacity(state: StateDirectory, megabytes: int) -> None:
    if megabytes >= load_settings_leniently(state.settings_path).settings.journal.megabytes:
        return
    with state.lock_journal():
        unpulled_count = get_journal_status(state).unpulled
    if unpulled_count and state.journal_path.exists() and state.journal_path.stat().st_size > megabytes * 2**20:
        raise ConflictError(f"journal.megabytes: {megabytes} could drop rounds that were never pulled; pull them first")
