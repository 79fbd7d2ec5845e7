"""Locate the speech models, and download them once from their publishers."""

import os
import shutil
import zipfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from appliance.core.downloads import RemoteFile, download_file
from appliance.core.errors import DeviceError
from appliance.core.model_store import Model, ensure_model
from appliance.language.resources import DEVICE_LANGUAGE, load_speech_config
from appliance.speech.recogniser import Recogniser


class SpeechModelFiles(NamedTuple):
    """The downloads for one language."""

    vosk_archive: RemoteFile
    piper_graph: RemoteFile
    piper_config: RemoteFile

    @property
    def vosk_name(self) -> str:
        """The name of the installed Vosk directory."""
        return Path(self.vosk_archive.url).stem

    @property
    def piper_path(self) -> Path:
        """The installed voice's ONNX file, relative to the models directory."""
        url_path = Path(self.piper_graph.url)
        return Path(url_path.stem, url_path.name)


def get_model_files(language: str) -> SpeechModelFiles:
    """Return the downloads that the speech.toml of `language` lists."""
    config = load_speech_config(language)
    return SpeechModelFiles(
        RemoteFile(config.recogniser_url, config.recogniser_sha256),
        RemoteFile(config.voice_url, config.voice_sha256),
        RemoteFile(f"{config.voice_url}.json", config.voice_config_sha256),
    )


def open_recogniser(
    directory: Path | None = None, download: bool = True, language: str = DEVICE_LANGUAGE
) -> Recogniser:
    """Load the model of `language` from `directory`, or the installed one. Only this selects an implementation."""
    from appliance.speech.vosk_recogniser import VoskRecogniser

    return VoskRecogniser(directory or ensure_vosk_model(download, language=language), language)


def ensure_vosk_model(download: bool = True, verify: bool = False, language: str = DEVICE_LANGUAGE) -> Path:
    """Return the Vosk directory. With `verify`, a damaged download is replaced, and a user's model must load."""
    load_model = partial(open_recogniser, language=language)
    if override := os.environ.get("REGCTL_VOSK_MODEL"):
        if verify:
            load_model(Path(override))
        return Path(override)
    files = get_model_files(language)
    remedy = f"unpack {files.vosk_archive.url} and set REGCTL_VOSK_MODEL to its directory"
    model = Model(files.vosk_name, partial(_create_vosk_model, files), load_model)
    return _get_directory(model, download, verify, remedy)


def ensure_piper_voice(download: bool = True, verify: bool = False, language: str = DEVICE_LANGUAGE) -> Path:
    """Return the voice's ONNX file. `verify` is as for `ensure_vosk_model`."""
    files = get_model_files(language)
    directory_name, file_name = files.piper_path.parts
    if override := os.environ.get("REGCTL_PIPER_VOICE"):
        path = Path(override)
        if path.is_dir():
            path = next(path.glob("*.onnx"), path / file_name)
        if verify:
            _load_voice(path)
        return path
    model = Model(directory_name, partial(_create_piper_voice, files), lambda path: _load_voice(path / file_name))
    remedy = f"save {files.piper_graph.url} and its .json in one directory, and set REGCTL_PIPER_VOICE to that"
    return _get_directory(model, download, verify, remedy) / file_name


def _get_directory(model: Model, download: bool, verify: bool, remedy: str) -> Path:
    if not download and not model.directory.is_dir():
        raise DeviceError(f"the speech model {model.name} is missing: run `regctl models`, or {remedy}")
    try:
        return ensure_model(model, verify)
    except DeviceError as error:
        problem = "is damaged, and cannot be downloaded again" if model.directory.is_dir() else "cannot be downloaded"
        raise DeviceError(f"{model.name} {problem} ({error}); {remedy}") from None


def _create_vosk_model(files: SpeechModelFiles, output_directory: Path, download_directory: Path) -> None:
    with zipfile.ZipFile(download_file(files.vosk_archive, download_directory, files.vosk_name)) as archive:
        archive.extractall(download_directory)
    (download_directory / files.vosk_name).replace(output_directory)


def _create_piper_voice(files: SpeechModelFiles, output_directory: Path, download_directory: Path) -> None:
    for remote in (files.piper_config, files.piper_graph):
        name = Path(remote.url).name
        shutil.copyfile(download_file(remote, download_directory, name), output_directory / name)


def _load_voice(path: Path) -> None:
    from appliance.speech.voice import Synthesiser

    Synthesiser(path)
