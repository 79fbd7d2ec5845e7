"""The bundles on a device, and atomic changes of the active and the previous one.

A bundle's file is named by its checksum and is immutable. `active.json` names the active and the previous
bundle, so replacing that file commits a change.

Any other bundle is retired. The device may hold its only copy, so it is deleted only when the workstation has
stored a copy, or has replaced it with a scrubbed one.
"""

import contextlib
import logging
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from appliance.core.errors import (
    BundleConflictError,
    BundleError,
    BundleLimitError,
    BundleTrialError,
    CorruptBundleError,
    IncompatibleBundleError,
    InputError,
    QualityGateError,
    format_validation_error,
    get_last_stderr_line,
)
from appliance.core.files import StateFile, fsync_directory, read_json, write_atomically
from appliance.core.study import StudyPlan
from appliance.language.resources import DEVICE_LANGUAGE
from appliance.storage.bundle_format import (
    MAX_BYTES,
    compute_sha256,
    open_bundle,
    verify_bundle,
)
from appliance.storage.state import StateDirectory

if TYPE_CHECKING:
    from appliance.storage.bundles import BundleFile

log = logging.getLogger(__name__)
TRIAL_TIMEOUT_SECONDS = 120
MAX_FAILED_LOADS = 2
MAX_STORE_BYTES = 4 * MAX_BYTES  # for all bundles, retired ones included
BUNDLE_PATTERN = "[0-9a-f]" * 64 + ".bundle"
SHIPPED = "shipped"  # stands for the checksum while no bundle is deployed
Checksum = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class BundleSelection(StateFile):
    """The checksums of the active and the previous bundle."""

    file_name = "active.json"

    format: Literal[1] = 1
    active: Checksum | None = None  # None is the shipped bundle
    previous: Checksum | None = None
    rollback_reason: Annotated[str, Field(alias="note")] = ""  # of the last automatic rollback


class LoadAttempts(StateFile):
    """The count of unfinished loads of one bundle. A bundle that crashes the process raises no exception."""

    file_name = "loading.json"

    format: Literal[1] = 1
    bundle: str = ""
    attempts: int = 0


class BundleStore:
    """The bundle files and the selection in one state directory."""

    def __init__(self, state: StateDirectory) -> None:
        self._state, self._directory = state, state.directory / "bundles"
        self._retired_directory = state.directory / "retired-bundles"

    def read_selection(self) -> BundleSelection:
        """Return the stored selection, or the default one if its file is missing or corrupt."""
        return self._state.read(BundleSelection)

    def get_path(self, checksum: str) -> Path:
        """Return the path that the bundle with `checksum` has while it is active or previous."""
        return self._directory / f"{checksum}.bundle"

    def list_bundles(self) -> dict[str, Path]:
        """Map the checksum of every stored bundle, retired ones included, to its file. The newest comes first."""
        modified_times = {}
        for directory in (self._retired_directory, self._directory):
            for path in directory.glob(BUNDLE_PATTERN):
                with contextlib.suppress(FileNotFoundError):  # moved by a concurrent deploy
                    modified_times[path] = path.stat().st_mtime_ns
        return {path.stem: path for path in sorted(modified_times, key=modified_times.__getitem__, reverse=True)}

    def read_content(self, checksum: str) -> bytes:
        """Return the bytes of the stored bundle with `checksum`, or raise BundleError."""
        with self._state.acquire_lock("bundles"):
            if not (path := self.list_bundles().get(checksum)):
                raise BundleError(f"it has no bundle {checksum[:12]}")
            return path.read_bytes()

    def install(self, content: bytes, force: bool, expected_active: str | None = None) -> None:
        """Verify, test and activate the bundle `content`. `force` accepts one that failed its quality gate.

        With `expected_active`, a checksum or SHIPPED, this is a compare-and-swap on the active bundle.
        """
        manifest, parts = verify_bundle(content)
        check_language(parts)
        gate = manifest.provenance.get("gate")
        if isinstance(gate, dict) and not gate.get("passed", True) and not force:
            raise QualityGateError(f"it failed its quality gate ({gate.get('reason')}); --force deploys it anyway")
        checksum = compute_sha256(content)
        with self._lock_for_change():
            selection = self.read_selection()
            if expected_active not in (None, selection.active or SHIPPED):
                raise BundleConflictError("the active bundle has changed since training began")
            if checksum != selection.active:
                self._check_no_study()
            self._check_capacity(checksum, len(content))
            self._store_after_trial(content)
            if checksum != selection.active:
                # A corrupt bundle must not become the rollback target.
                previous = selection.previous if self.find_fault(selection.active) else selection.active
                self._state.write(BundleSelection(active=checksum, previous=None if previous == checksum else previous))

    @contextlib.contextmanager
    def _lock_for_change(self) -> Iterator[None]:
        """Exclude other changes and the start of a study. On exit, retire the bundles that are no longer selected."""
        with self._state.acquire_lock("study"), self._state.acquire_lock("bundles"):
            try:
                yield
            finally:
                self._retire_unselected()

    def _check_no_study(self) -> None:
        if (plan := self._state.read(StudyPlan)).running:
            raise BundleConflictError(format_study_refusal(plan.name))

    def _check_capacity(self, checksum: str, size_bytes: int) -> None:
        stored = self.list_bundles()
        if (
            checksum not in stored
            and size_bytes + sum(path.stat().st_size for path in stored.values()) > MAX_STORE_BYTES
        ):
            raise BundleLimitError(
                f"its bundles would exceed the limit of {MAX_STORE_BYTES // 2**20} MB, and it deletes none by itself; "
                "`regctl bundles DEVICE --move-to DIRECTORY` moves the retired ones to your computer"
            )

    def _store_after_trial(self, content: bytes) -> None:
        """A file gets its checksum as its name only after the trial, so a rejected one is never retired."""
        staged_path = self._directory / "incoming.part"
        write_atomically(staged_path, content)
        try:
            try_in_subprocess(staged_path)
            staged_path.replace(self.get_path(compute_sha256(content)))
        finally:
            staged_path.unlink(missing_ok=True)
        fsync_directory(self._directory)

    def roll_back(self) -> None:
        """Select the previous bundle, and from there the shipped one. The active bundle is retired."""
        with self._lock_for_change():
            selection = self.read_selection()
            if selection.active is None:
                raise BundleConflictError(
                    "the shipped bundle is in use, and there is no earlier bundle to roll back to"
                )
            self._check_no_study()
            if selection.previous:
                if fault := self.find_fault(selection.previous):
                    raise BundleError(f"{fault}; `regctl deploy shipped` restores the original bundle")
                try_in_subprocess(self.get_path(selection.previous))
            self._state.write(BundleSelection(active=selection.previous))

    def replace_bundle(self, checksum: str, content: bytes) -> None:
        """Replace the stored bundle with `checksum` by its scrubbed copy `content`, and delete the original."""
        new_checksum = compute_sha256(content)
        with self._lock_for_change():
            selection = self.read_selection()
            if updates := {key: new_checksum for key in ("active", "previous") if getattr(selection, key) == checksum}:
                self._store_after_trial(content)
                self._state.write(selection.model_copy(update=updates))
            else:
                verify_bundle(content)
                write_atomically(self._retired_directory / self.get_path(new_checksum).name, content)
            if new_checksum != checksum:
                self._delete_files(checksum)

    def delete_retired(self, checksum: str) -> None:
        """Delete the retired bundle with `checksum`, of which the caller has stored a copy elsewhere."""
        with self._state.acquire_lock("bundles"):
            if fault := self._find_selection_fault():
                raise BundleError(fault)
            if checksum in (self.read_selection().active, self.read_selection().previous):
                raise BundleConflictError(f"bundle {checksum[:12]} is the active or the previous one, so it stays")
            self._delete_files(checksum)

    def _delete_files(self, checksum: str) -> None:
        while path := self.list_bundles().get(checksum):  # an interrupted deploy can leave one in each directory
            path.unlink()
            fsync_directory(path.parent)

    def clear_rollback_reason(self) -> None:
        """Clear the reason for the last rollback. In release 0.1.0, it could quote a visitor."""
        if self.read_selection().rollback_reason:
            with self._state.acquire_lock("bundles"):
                self._state.write(self.read_selection().model_copy(update={"rollback_reason": ""}))

    def roll_back_after_failure(self, checksum: str, reason: str) -> None:
        """Select the previous bundle if `checksum` is active, and record `reason`. The next change retires its file."""
        with self._state.acquire_lock("bundles"):
            selection = self.read_selection()
            if selection.active == checksum:
                log.error("rolling back from bundle %s: %s", checksum[:12], reason)
                message = f"went back from {checksum[:12]}: {reason}"
                self._state.write(BundleSelection(active=selection.previous, rollback_reason=message))

    def load_active(self) -> "BundleFile":
        """Load the active bundle. On failure, roll back to the previous one, and then to the shipped one."""
        selection = self.read_selection()
        for checksum in filter(None, (selection.active, selection.previous)):
            try:
                return self._load_counting_attempts(checksum)
            except (BundleError, OSError) as error:
                try:
                    self.roll_back_after_failure(checksum, str(error))
                except OSError:
                    log.exception("cannot record the rollback")
        return _load_bundle_file(None)

    def _load_counting_attempts(self, checksum: str) -> "BundleFile":
        stored = self._state.read(LoadAttempts)
        attempt_count = stored.attempts if stored.bundle == checksum else 0
        if attempt_count >= MAX_FAILED_LOADS:
            self._save_attempts(LoadAttempts())
            raise BundleTrialError("the appliance crashed on each attempt to load this bundle")
        self._save_attempts(LoadAttempts(bundle=checksum, attempts=attempt_count + 1))
        try:
            return self._read_verified(checksum)
        finally:
            self._save_attempts(LoadAttempts())

    def _save_attempts(self, attempts: LoadAttempts) -> None:
        try:
            self._state.write(attempts, durable=False)
        except OSError as error:  # a full disk must not cause a rollback
            log.warning("%s", error)

    def _read_verified(self, checksum: str) -> "BundleFile":
        bundle_file = _load_bundle_file(self.get_path(checksum))
        if bundle_file.sha256 != checksum:
            raise CorruptBundleError(f"{self.get_path(checksum)}: does not match its checksum")
        return bundle_file

    def _verify_parts(self, checksum: str | None) -> dict[str, bytes]:
        """Return the parts of the bundle with `checksum`, after every check that needs no onnxruntime."""
        with open_bundle(self.get_path(checksum) if checksum else None) as content:
            _, parts = verify_bundle(content)
            if checksum and compute_sha256(content) != checksum:
                raise CorruptBundleError("does not match its checksum")
        return parts

    def find_fault(self, checksum: str | None, run_self_test: bool = True) -> str:
        """Return why the bundle with `checksum` (None: the shipped one) is unusable, or "" if it is usable.

        Its checksums, format and language are always checked. `run_self_test` also loads and runs its graphs.
        """
        try:
            check_language(self._verify_parts(checksum))
            if run_self_test:
                _load_bundle_file(self.get_path(checksum) if checksum else None)
        except BundleError as error:
            return str(error)
        return ""

    def get_status(self, run_self_test: bool = True) -> dict[str, Any]:
        """Return the selection, the retired checksums and the fault, as `regctl status` reports them."""
        selection = self.read_selection()
        fault = self._find_selection_fault() or self.find_fault(selection.active, run_self_test)
        retired = [
            checksum for checksum in self.list_bundles() if checksum not in (selection.active, selection.previous)
        ]
        return selection.model_dump(exclude={"format"}) | {"retired": retired, "fault": fault}

    def _find_selection_fault(self) -> str:
        try:
            read_json(self._state.directory / BundleSelection.file_name, BundleSelection)
        except FileNotFoundError:
            return ""  # nothing has been deployed
        except (InputError, OSError) as error:
            return f"{error}; deploy again"
        return ""

    def _retire_unselected(self) -> None:
        """Move bundles that are neither active nor previous to the retired directory, and delete temporary files."""
        if self._find_selection_fault():  # any of the files may be the selected one
            return
        selection = self.read_selection()
        try:
            for path in list(self._directory.glob(BUNDLE_PATTERN)):
                retired_path = self._retired_directory / path.name
                if path.stem not in (selection.active, selection.previous):
                    self._retired_directory.mkdir(exist_ok=True)
                    fsync_directory(self._state.directory)
                    path.replace(retired_path)
                    fsync_directory(self._retired_directory)
                elif retired_path.exists() and compute_sha256(path.read_bytes()) == path.stem:
                    retired_path.unlink()  # a duplicate, since it was deployed again
            for path in [*self._directory.glob("*.part"), *self._state.directory.glob(".active.json.*")]:
                path.unlink()
        except OSError as error:  # the change itself is complete, and `list_bundles` reads both directories
            log.warning("cannot move the retired bundles: %s", error)


def _load_bundle_file(path: Path | None) -> "BundleFile":
    from appliance.storage.bundles import read_bundle  # imports OpenCV and onnxruntime, which `status` must not

    return read_bundle(path)


def format_study_refusal(study_name: str) -> str:
    """Return the error message for a change of bundle during the study `study_name`."""
    return f"the study {study_name!r} is running, and a change of bundle would mix two in its results; stop it first"


class _LanguageField(BaseModel):
    language: str


def check_language(parts: Mapping[str, bytes]) -> None:
    """Raise BundleError unless the bundle `parts` are for DEVICE_LANGUAGE. Otherwise Find could ground no word."""
    try:
        language = _LanguageField.model_validate_json(parts["vocabulary.json"]).language
    except ValidationError as error:
        raise CorruptBundleError(f"damaged bundle: {format_validation_error(error)}") from None
    if re.split("[-_]", language)[0] != DEVICE_LANGUAGE:  # en-gb is English
        raise IncompatibleBundleError(
            f"the bundle's language is {language!r}, and the device hears only {DEVICE_LANGUAGE!r}; "
            "use it with --model instead"
        )


def try_in_subprocess(path: Path) -> None:
    """Test the bundle at `path` in a subprocess, since a graph can crash onnxruntime. Raise BundleError on failure."""
    command = [sys.executable, "-m", "appliance.app.trial", str(path)]
    try:
        trial = subprocess.run(command, capture_output=True, text=True, timeout=TRIAL_TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise BundleTrialError(f"its trial on the device took more than {TRIAL_TIMEOUT_SECONDS} s") from None
    if trial.returncode:
        cause = get_last_stderr_line(trial.stderr, trial.returncode)
        raise BundleTrialError(f"it failed its trial on the device: {cause.removeprefix(f'{path}: ')}")
