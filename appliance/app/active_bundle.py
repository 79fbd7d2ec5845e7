"""The bundle in use: reloaded after a deploy, and rolled back when it causes exceptions."""

import logging
import traceback
from functools import partial

from appliance.app.workers.pool import Worker
from appliance.core.scene import Scene
from appliance.dialogue.grounded_table import ground_table
from appliance.lexicon.bundle import Bundle
from appliance.storage.bundle_store import BundleStore
from appliance.storage.bundles import BundleFile, read_bundle
from appliance.storage.state import StateDirectory

log = logging.getLogger(__name__)
MAX_DIALOGUE_FAILURES = 2
RESOURCE_ERRORS = (OSError, MemoryError)  # these say nothing about a bundle
# The name prefixes of the modules that evaluate a bundle, or compute with its probabilities.
BUNDLE_MODULE_PREFIXES = (
    *(f"appliance.{package}." for package in ("lexicon", "resolve", "describe")),
    *(
        f"appliance.dialogue.{name}"
        for name in ("belief_state", "find_inference", "grounded_table", "questions", "targets")
    ),
)


class ActiveBundle:
    """Holds the loaded bundle in `file`, and decides whether a failure rolls it back."""

    def __init__(self, state: StateDirectory, fixed: BundleFile | None, worker: Worker) -> None:
        """If `fixed` is given, it is used regardless of deploys. `worker` checks a bundle, and writes a rollback."""
        self._store, self._fixed, self._worker = BundleStore(state), fixed, worker
        self.file = self._deployed_file = fixed or self._store.load_active()
        self._deployed_sha256 = self._store.read_selection().active
        self._failure_count = 0
        self._checked_scene: Scene | None = None

    def load_deployed(self) -> BundleFile:
        """Return the deployed bundle, the same instance until the next deploy or rollback. Call it on the worker."""
        if not self._fixed and (sha256 := self._store.read_selection().active) != self._deployed_sha256:
            self._deployed_sha256 = sha256
            self._deployed_file = self._store.load_active()
        return self._deployed_file

    def activate(self, file: BundleFile) -> None:
        """Make `file`, a result of `load_deployed`, the bundle in use."""
        self.file, self._failure_count, self._checked_scene = file, 0, None

    def reset_failure_count(self) -> None:
        """Record that a round has finished without an exception."""
        self._failure_count = 0

    def record_dialogue_failure(self, error: Exception) -> None:
        """Count `error` if it involves the bundle. Roll back after MAX_DIALOGUE_FAILURES with no finished round."""
        if isinstance(error, RESOURCE_ERRORS) or not _has_bundle_frame(error):
            return
        self._failure_count += 1
        if self._failure_count >= MAX_DIALOGUE_FAILURES and not self._fixed:
            self._worker.submit("state files", partial(self._roll_back, self.file.sha256, "dialogue", error))

    def record_grounding_failure(self, scene: Scene) -> None:
        """Roll back if this bundle fails to ground `scene` again and the shipped one succeeds. Once for each scene."""
        if scene is not self._checked_scene and not self._fixed:
            self._checked_scene = scene
            self._worker.submit("bundle check", partial(self._check_grounding, self.file, scene))

    def _check_grounding(self, file: BundleFile, scene: Scene) -> None:
        if self._store.read_selection().active != file.sha256:  # it is the shipped bundle, or has been replaced
            return
        error = _find_grounding_error(file.bundle, scene)
        if error is None or isinstance(error, RESOURCE_ERRORS):
            return
        if _find_grounding_error(read_bundle(None).bundle, scene) is None:
            self._roll_back(file.sha256, "grounding", error)

    def _roll_back(self, sha256: str, stage: str, error: Exception) -> None:
        # Only the error's type is stored, since its message could quote a visitor.
        reason = f"the {stage} stage failed repeatedly with {type(error).__name__}"
        try:
            self._store.roll_back_after_failure(sha256, reason)
        except OSError as write_error:
            log.error("cannot record the rollback, which is retried at the next failure: %s", write_error)


def _has_bundle_frame(error: Exception) -> bool:
    """Return whether the traceback of `error` has a frame of a module in BUNDLE_MODULE_PREFIXES."""
    module_names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.startswith(BUNDLE_MODULE_PREFIXES) for name in module_names)


def _find_grounding_error(bundle: Bundle, scene: Scene) -> Exception | None:
    try:
        ground_table(bundle, scene)
    except Exception as error:
        return error
    return None
