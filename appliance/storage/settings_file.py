"""Parse the settings file so that an error affects only its own key.

An invalid key takes its default, except for the two in SAFE_VALUES, whose defaults could do irreversible harm:
storing images that the owner forbade, and trimming a journal whose limit the owner raised.
"""

import difflib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from appliance.core.errors import InputError
from appliance.core.files import read_text
from appliance.storage.settings import MAX_JOURNAL_MEGABYTES, Settings

SECTIONS: dict[str, type[BaseModel]] = {name: type(value) for name, value in Settings() if isinstance(value, BaseModel)}
SAFE_VALUES = {"pictures": False, "megabytes": MAX_JOURNAL_MEGABYTES}  # fail-safe values of [journal] keys
KEYS = [key for section in SECTIONS.values() for key in section.model_fields]
MIN_KEY_SIMILARITY = 0.7  # difflib's ratio; at its default of 0.6, "photos" would be a typo of "port"
MAX_REPARSED_LINES = 200  # of an invalid file; parsing line by line takes quadratic time


@dataclass(frozen=True)
class SettingsError:
    """One invalid line, section, key or value of the settings file."""

    key_path: tuple[str, ...]  # the section and key as they are written; empty for a line that is not TOML
    message: str
    uncertain_keys: frozenset[str] = frozenset()  # which of SAFE_VALUES the owner may have meant to set
    is_value_error: bool = False  # the key itself is valid

    def __str__(self) -> str:
        return f"{'.'.join(self.key_path)}: {self.message}" if self.key_path else self.message


@dataclass(frozen=True)
class ParsedSettings:
    """The settings in effect, and a message that lists the file's errors or is empty."""

    settings: Settings
    fault: str = ""


def read_settings(path: Path) -> Settings:
    """Return the settings at `path`, or raise InputError if the file has any error."""
    parsed = load_settings_leniently(path)
    if parsed.fault:
        raise InputError(parsed.fault)
    return parsed.settings


def load_settings_leniently(path: Path) -> ParsedSettings:
    """Return the settings at `path`, with a default or a fail-safe value for each invalid key. It never raises."""
    try:
        text, syntax_errors = comment_out_invalid_lines(read_text(path))
    except FileNotFoundError:
        return ParsedSettings(Settings())
    except (InputError, OSError) as error:
        return ParsedSettings(
            apply_safe_values(Settings(), set(SAFE_VALUES)), f"{error}; no images are stored until it is corrected"
        )
    settings, key_errors = validate_document(tomllib.loads(text))
    errors = [*syntax_errors, *key_errors]
    if not errors:
        return ParsedSettings(settings)
    uncertain_keys = {key for settings_error in errors for key in settings_error.uncertain_keys}
    if syntax_errors:  # a partial parse is too unreliable to enable storing images
        uncertain_keys.add("pictures")
    fault = f"{path}: {'; '.join(map(str, errors[:5]))}"
    if "pictures" in uncertain_keys:
        fault += "; no images are stored until it is corrected"
    return ParsedSettings(apply_safe_values(settings, uncertain_keys), fault)


def apply_safe_values(settings: Settings, uncertain_keys: set[str]) -> Settings:
    """Return `settings` with SAFE_VALUES for the `[journal]` keys in `uncertain_keys`."""
    journal = settings.journal.model_copy(update={key: SAFE_VALUES[key] for key in uncertain_keys})
    return settings.model_copy(update={"journal": journal})


def comment_out_invalid_lines(text: str) -> tuple[str, list[SettingsError]]:
    """Return `text` with each line that is not valid TOML commented out, and an error for each such line."""
    if _is_toml(text):
        return text, []
    lines, accepted, errors = [], "", []
    parsed_count, section, is_section_invalid = 0, "", False
    for line_number, line in enumerate(text.split("\n"), 1):
        statement = line.strip()
        if not statement or (statement.startswith("#") and statement.isprintable()):
            lines.append(line)
            continue
        parsed_count += 1
        if parsed_count > MAX_REPARSED_LINES:
            errors.append(SettingsError((), f"not parsed from line {line_number} on", frozenset(SAFE_VALUES)))
            lines += map(format_as_comment, text.split("\n")[line_number - 1 :])
            break
        is_valid = _is_toml(f"{accepted}{line}\n")
        if statement.startswith("[") or statement.endswith("]"):
            # The keys under an invalid header must not be assigned to the previous section.
            section, is_section_invalid = statement.strip("[]"), not is_valid
        if is_valid and not is_section_invalid:
            accepted += f"{line}\n"
            lines.append(line)
            continue
        lines.append(format_as_comment(line))
        words = re.findall(r"\w+", statement.partition("#")[0].partition("=")[0])
        uncertain_keys = frozenset(key for word in words for key in _match_safe_keys(word))
        errors.append(
            SettingsError(
                (), f"line {line_number} is not valid TOML{f' for [{section}]' if is_valid else ''}", uncertain_keys
            )
        )
    return "\n".join(lines), errors


def format_as_comment(line: str) -> str:
    """Return `line` as a TOML comment, with unprintable characters replaced by spaces."""
    return "# not understood: " + "".join(character if character.isprintable() else " " for character in line)


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def validate_document(document: dict[str, Any]) -> tuple[Settings, list[SettingsError]]:
    """Return the settings in the TOML `document`, and its errors. Names are case-insensitive."""
    sections: dict[str, Any] = {}
    errors = []
    for name, value in document.items():
        if name.lower() == "format":
            if value != 1:
                errors.append(SettingsError((name,), "this release reads only format 1", frozenset(SAFE_VALUES)))
        elif name.lower() not in SECTIONS or not isinstance(value, dict):
            errors.append(
                SettingsError(
                    (name,), f"not one of the sections {', '.join(SECTIONS)}", _find_uncertain_keys(name, value)
                )
            )
        elif name.lower() in sections:
            errors.append(SettingsError((name,), "duplicate section", _find_uncertain_keys(name, value)))
        else:
            sections[name.lower()], section_errors = _validate_section(name, value)
            errors += section_errors
    return Settings(**sections), errors


def _validate_section(name: str, table: dict[str, Any]) -> tuple[BaseModel, list[SettingsError]]:
    model = SECTIONS[name.lower()]
    spellings: dict[str, str] = {}  # from each usable key to its spelling in the file
    errors = []
    for key, value in table.items():
        if key.lower() not in model.model_fields:
            uncertain_keys = _find_uncertain_keys(key, value, in_journal=name.lower() == "journal")
            errors.append(
                SettingsError((name, key), f"not one of the keys {', '.join(model.model_fields)}", uncertain_keys)
            )
        elif spellings.setdefault(key.lower(), key) != key:
            errors.append(SettingsError((name, key), "duplicate key", _match_safe_keys(key)))
    while True:
        try:
            return model.model_validate({key: table[spelling] for key, spelling in spellings.items()}), errors
        except ValidationError as error:
            detail = error.errors()[0]
        message = detail["msg"].removeprefix("Value error, ")
        if not detail["loc"]:  # a conflict between keys, so the whole section takes its defaults
            return model(), [*errors, SettingsError((name,), message, is_value_error=True)]
        key = spellings.pop(str(detail["loc"][0]))
        errors.append(SettingsError((name, key), message, _match_safe_keys(key), is_value_error=True))


def _find_uncertain_keys(key: str, value: object, in_journal: bool = False) -> frozenset[str]:
    """Return the keys of SAFE_VALUES that the unknown key or section `key` may have been meant to set."""
    if isinstance(value, dict):
        in_journal = _find_closest_key(key, list(SECTIONS)) == "journal"
        return _match_safe_keys(key).union(
            *(_find_uncertain_keys(inner, item, in_journal) for inner, item in value.items())
        )
    if _find_closest_key(key, KEYS):
        return _match_safe_keys(key)
    # `photos = false` resembles no key, but its intent is clear. A list could contain any key.
    may_forbid_images = in_journal or value is False or isinstance(value, list)
    return frozenset({"pictures"}) if may_forbid_images else frozenset()


def _match_safe_keys(word: str) -> frozenset[str]:
    return frozenset(SAFE_VALUES.keys() & {_find_closest_key(word, KEYS)})


def _find_closest_key(word: str, candidates: list[str]) -> str:
    return next(iter(difflib.get_close_matches(word.lower()[:100], candidates, n=1, cutoff=MIN_KEY_SIMILARITY)), "")
