"""Follow the owner's changes to the state directory, on a worker: the settings, the study and the deployed bundle."""

from dataclasses import dataclass

from appliance.app.active_bundle import ActiveBundle
from appliance.app.preferences import Preferences
from appliance.app.study_store import StudyStore
from appliance.app.workers.pool import WorkerEvent, WorkerPool
from appliance.dialogue.study import Study
from appliance.storage.bundles import BundleFile
from appliance.storage.state import StateDirectory


@dataclass(frozen=True)
class StateLoaded(WorkerEvent):
    """The deployed bundle and the running study. Each is the same instance for as long as its files are unchanged."""

    bundle_file: BundleFile
    study: Study | None

    @property
    def is_urgent(self) -> bool:
        """False, since it is posted periodically."""
        return False


class StateFileScheduler:
    """Reads the state files once at construction, and later only on `worker`, which alone mutates `preferences`."""

    def __init__(self, pool: WorkerPool, state: StateDirectory, fixed_bundle: BundleFile | None) -> None:
        self.worker = pool.create_worker("state files")
        self.preferences, self.studies = Preferences(state), StudyStore(state)
        self.bundle = ActiveBundle(state, fixed_bundle, self.worker)

    def submit_reload(self) -> None:
        """Reload `preferences` and post a StateLoaded, unless the worker is busy."""
        if not self.worker.pending_count:
            self.worker.submit("state files", self._load_files)

    def _load_files(self) -> StateLoaded:
        self.preferences.reload()
        bundle_file = self.bundle.load_deployed()
        return StateLoaded(bundle_file, self.studies.load_study(bundle_file.bundle.generation_pack))
