"""Edit the settings file, preserving the owner's comments and commenting out invalid entries."""

import contextlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from appliance.core.errors import InputError
from appliance.core.files import read_text
from appliance.storage.settings_file import (
    SAFE_VALUES,
    SECTIONS,
    SettingsError,
    comment_out_invalid_lines,
    format_as_comment,
    validate_document,
)

NEW_FILE_TEXT = "format = 1\n"


def apply_settings_changes(path: Path, changes: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the text of `path` with `changes` (SECTION.KEY to raw value), and a note for each repair."""
    values = {_parse_key_path(name): raw_value for name, raw_value in changes.items()}
    text, errors = comment_out_invalid_lines(_read_text_leniently(path))
    document = tomlkit.parse(text)
    if errors and _find_key(document.get(_find_key(document, "journal") or "journal"), "pictures") is None:
        errors.append(SettingsError((), "journal.pictures was missing from an invalid file", frozenset({"pictures"})))
    errors += _comment_out_unknown_keys(document)
    for (section, key), raw_value in values.items():
        _set_value(document, section, key, _parse_value(section, key, raw_value))
    settings, value_errors = validate_document(document.unwrap())
    for error in value_errors:
        key_path = tuple(name.lower() for name in error.key_path)
        if any(changed_path[: len(key_path)] == key_path for changed_path in values):
            raise InputError(f"{error}; nothing was changed")
        _comment_out_entry(document, error.key_path)
    errors += value_errors
    notes = [f"repaired: {error}" for error in errors]
    for key in sorted({key for error in errors for key in error.uncertain_keys}):
        if ("journal", key) not in values:
            _set_value(document, "journal", key, SAFE_VALUES[key])
            notes.append(f"journal.{key} was ambiguous, and is now {tomlkit.item(SAFE_VALUES[key]).as_string()}")
    for section, key in values:  # normalises each value, such as "yes" to true
        _set_value(document, section, key, settings.model_dump(mode="json")[section][key])
    return tomlkit.dumps(document), notes


def _read_text_leniently(path: Path) -> str:
    try:
        return read_text(path)
    except FileNotFoundError:
        return NEW_FILE_TEXT
    except InputError:  # not UTF-8: ASCII lines still parse, and the others are commented out
        return path.read_bytes()[: 2**16].decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _parse_key_path(name: str) -> tuple[str, str]:
    section, _, key = name.strip().lower().partition(".")
    if section not in SECTIONS:
        raise InputError(f"{name}: write SECTION.KEY=VALUE, with one of the sections {', '.join(SECTIONS)}")
    if key not in SECTIONS[section].model_fields:
        raise InputError(f"{name}: [{section}] has the keys {', '.join(SECTIONS[section].model_fields)}")
    return section, key


def _parse_value(section: str, key: str, raw_value: str) -> object:
    """Parse `raw_value` as TOML. A string setting needs no quotes, since the shell removes them."""
    with contextlib.suppress(ValueError, RecursionError):
        document = tomllib.loads(f"value = {raw_value}")
        if isinstance(document["value"], str) or SECTIONS[section].model_fields[key].annotation is not str:
            return document["value"]
    return raw_value


def _find_key(table: Any, name: str) -> str | None:
    return next((key for key in table if key.lower() == name), None) if isinstance(table, dict) else None


def _set_value(document: Any, section: str, key: str, value: object) -> None:
    table = document.setdefault(_find_key(document, section) or section, tomlkit.table())
    table[_find_key(table, key) or key] = value


def _comment_out_unknown_keys(document: Any) -> list[SettingsError]:
    """Comment out and return every error but the invalid values of known keys, which a change may still replace."""
    _, errors = validate_document(document.unwrap())
    key_errors = [error for error in errors if not error.is_value_error]
    for error in key_errors:
        _comment_out_entry(document, error.key_path)
    return key_errors


def _comment_out_entry(document: Any, key_path: tuple[str, ...]) -> None:
    """Move the key or section at `key_path` into comments at the end of `document`."""
    *sections, name = key_path
    table = document[sections[0]] if sections else document
    removed = tomlkit.dumps({name: table[name]})
    del table[name]
    for line in filter(str.strip, removed.splitlines()):
        document.add(tomlkit.comment(format_as_comment(line).removeprefix("# ")))
