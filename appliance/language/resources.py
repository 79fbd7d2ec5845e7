"""Load a language's files from its directory under models/languages."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from appliance.core.errors import InputError, NotFoundError
from appliance.core.files import read_text
from appliance.core.runtime import get_shipped_path

DEVICE_LANGUAGE = "en"  # of the shipped models; entry points pass it on, and other code takes a parameter


class SpeechConfig(BaseModel):
    """The contents of speech.toml, which explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    recogniser_url: str
    recogniser_sha256: str
    voice_url: str
    voice_sha256: str
    voice_config_sha256: str
    contractions: list[str]
    short_answers: list[str]
    name_frames: list[str]
    support_frames: list[str]
    support_noun: str
    everyday_frames: dict[str, list[str]]


def get_language_path(language: str, name: str) -> Path:
    """Return the path of the file `name` of `language`. Raise InputError if `language` is not installed."""
    directories = {path.name: path for path in get_shipped_path("languages").iterdir()}
    if language not in directories:  # it may come from a bundle, so it is never joined to a path unchecked
        raise NotFoundError(f"there is no language pack for {language!r}; installed: {', '.join(sorted(directories))}")
    return directories[language] / name


@cache
def load_language_tables(language: str, name: str) -> dict[str, Any]:
    """Return the parsed TOML file `name` of `language`. Raise InputError if it is invalid."""
    path = get_language_path(language, name)
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


@cache
def load_speech_config(language: str) -> SpeechConfig:
    """Return the validated contents of the speech.toml of `language`."""
    return SpeechConfig.model_validate(load_language_tables(language, "speech.toml"))
