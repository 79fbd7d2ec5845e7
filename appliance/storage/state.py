"""The layout of a device's state directory, its small JSON files and its locks."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Literal

from pydantic import Field

from appliance.core.errors import InputError, InUseError
from appliance.core.files import StateFile, lock_directory, read_json, write_atomically
from appliance.core.strategy import Strategy
from appliance.storage.calibration import Calibration, load_partial_calibration
from appliance.storage.settings import Settings
from appliance.storage.settings_file import read_settings

log = logging.getLogger(__name__)


class MenuOverrides(StateFile):
    """The settings that the owner changed in the spoken menu. A change of them in the settings file voids these."""

    file_name = "choices.json"

    format: Literal[1] = 1
    base_settings: Annotated[str, Field(alias="over")] = ""  # the file's volume and strategy at that time
    volume: int | None = Field(default=None, ge=1, le=10)
    strategy: Strategy | None = None

    def match_settings(self, settings: Settings) -> "MenuOverrides":
        """Return these overrides if they were made over `settings`, and otherwise empty ones."""
        base_settings = f"{settings.sound.volume} {settings.game.strategy}"
        return self if self.base_settings == base_settings else MenuOverrides(base_settings=base_settings)


class Erasure(StateFile):
    """A token that each `erase --force` changes, so that a running appliance discards its buffered rounds."""

    file_name = "erased.json"

    format: Literal[1] = 1
    token: str = ""


class StateDirectory:
    """The paths, JSON files and locks of the state directory `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.settings_path, self.journal_path = directory / "settings.toml", directory / "journal.sqlite"
        self.calibration_path = directory / Calibration.file_name
        self.calibration_fault = ""  # of the calibration that was last loaded, and so is in use
        self.empty_table_path = directory / "empty-table.png"  # the background image of the play area
        self.speech_cache_directory = directory / "phrases"
        self.socket_path = directory / "owner.sock"  # the control socket of the running service
        self._logged_errors: set[str] = set()

    def load_settings(self) -> Settings:
        """Return the settings, or raise InputError if their file has any error. The appliance loads them leniently."""
        return read_settings(self.settings_path)

    def load_calibration(self) -> Calibration:
        """Return the valid part of the calibration, and set `calibration_fault`."""
        calibration, self.calibration_fault = load_partial_calibration(self.calibration_path)
        return calibration

    def save_exposure(self, measured: Calibration) -> None:
        """Store `lock` and `brightness` of `measured`. The other keys stay, and an invalid file is left as is."""
        stored, fault = load_partial_calibration(self.calibration_path)
        if not fault:
            self.write(stored.model_copy(update={"lock": measured.lock, "brightness": measured.brightness}))

    def read[Model: StateFile](self, model: type[Model]) -> Model:
        """Return the file of `model`, which only the appliance writes, or the defaults if it is missing or corrupt."""
        try:
            return read_json(self._get_path(model), model)
        except (InputError, OSError) as error:
            # Some files are read every second, and the log is small.
            if not isinstance(error, FileNotFoundError) and str(error) not in self._logged_errors:
                self._logged_errors.add(str(error))
                log.warning("%s; using the defaults", error)
            return model()

    def write(self, record: StateFile, durable: bool = True) -> None:
        """Replace the file of `record` atomically. With `durable`, it is also synced to disk."""
        write_atomically(self._get_path(type(record)), record.model_dump_json(indent=1).encode(), durable)

    def _get_path(self, model: type[StateFile]) -> Path:
        return self.directory / model.file_name

    @contextlib.contextmanager
    def acquire_lock(self, name: str, wait: bool = True) -> Iterator[None]:
        """Hold the exclusive `flock` on `name`.lock. Without `wait`, raise DeviceError if another process holds it."""
        with self._open_lock_file(name) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise InUseError(f"{self.directory} is in use by a running appliance") from None
            yield

    def lock_journal(self, exclusive: bool = False, wait: bool = True) -> contextlib.AbstractContextManager[None]:
        """Hold the journal lock: shared while the journal is open, and `exclusive` to move or delete its file."""
        return lock_directory(self.directory, exclusive, wait)

    @contextlib.contextmanager
    def acquire_instance_lock(self) -> Iterator[None]:
        """Hold the lock that marks a running appliance, or raise DeviceError if another one holds it."""
        # `is_running` takes the "running" lock briefly, so the "starting" lock serialises the two.
        with contextlib.ExitStack() as stack:
            with self.acquire_lock("starting"):
                stack.enter_context(self.acquire_lock("running", wait=False))
            yield

    def is_running(self) -> bool:
        """Return whether an appliance holds the instance lock."""
        if not (self.directory / "running.lock").exists():
            return False
        with self.acquire_lock("starting"), self._open_lock_file("running") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _open_lock_file(self, name: str) -> IO[bytes]:
        self.directory.mkdir(parents=True, exist_ok=True)
        return os.fdopen(os.open(self.directory / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o664), "rb")
