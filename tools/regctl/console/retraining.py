"""The console's training job: pull, train on top of the device's bundle, and deploy what passes the gate."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from appliance.core.errors import InputError, RegError
from appliance.core.runtime import get_shipped_path
from appliance.storage.bundle_store import SHIPPED, format_study_refusal
from regctl.console.archive import RoundArchive
from regctl.console.training_process import Report, train_in_subprocess
from regctl.fleet import study, transfer
from regctl.fleet.bundle_copies import copy_bundle

MAX_TRAINING_ATTEMPTS = 5


class RetrainingJob:
    """Runs one training at a time. `report` has a `step` while it runs, and then a `verdict`, an `error` or both.

    It has `deployed` only after a deploy. With a failed verdict, that bundle has only unlearned the dropped rounds.
    """

    def __init__(self, device: str, archive: RoundArchive) -> None:
        self.report: Report = {}
        self._device, self._archive = device, archive
        self._run_lock = threading.Lock()

    def start(self, excluded_round_ids: Sequence[str] = ()) -> None:
        """Start training on a thread, without `excluded_round_ids`. Raise InputError if one is running."""
        if not self._run_lock.acquire(blocking=False):
            raise InputError("it is training already")
        self.report = {"step": "Fetching new rounds"}
        threading.Thread(target=self._run, args=[excluded_round_ids], name="retraining", daemon=True).start()

    def clear_report(self) -> None:
        """Discard the last result, unless training is running."""
        if not self._run_lock.locked():
            self.report = {}

    def _run(self, excluded_round_ids: Sequence[str]) -> None:
        result: Report = {"error": "training failed; the terminal that runs the console has the cause"}
        try:
            with tempfile.TemporaryDirectory() as directory:
                result = self._train_and_deploy(Path(directory), excluded_round_ids)
        except (RegError, OSError) as error:
            result = {"error": str(error)}
        finally:
            self.report = result
            self._run_lock.release()

    def _train_and_deploy(self, directory: Path, excluded_round_ids: Sequence[str]) -> Report:
        """Deploy by compare-and-swap, and train again on any bundle that was deployed in the meantime."""
        if (current_study := study.get_study_status(self._device)).running:
            raise InputError(format_study_refusal(current_study.name))
        self._archive.pull(self._device)
        step = "Training, and judging the result"
        for _ in range(MAX_TRAINING_ATTEMPTS):
            self.report = {"step": step}
            base_sha = transfer.get_status(self._device).active
            base_path = self._fetch_base(base_sha, directory)
            result, content = train_in_subprocess(self._archive.directory, base_path, excluded_round_ids)
            if verdict := result.get("verdict"):
                verdict["excluded_round_ids"] = list(excluded_round_ids)
                verdict["faulty_rounds"] = self._archive.get_rounds(set(verdict["faulty_round_ids"]))
            if content is None:
                return result
            self.report = {"step": "Deploying"}
            try:
                # A bundle that only unlearns inherits the failed gate of a base that was deployed with --force.
                force = not result["verdict"]["passed"]
                status = transfer.deploy_bundle(self._device, content, force, expected_active=base_sha or SHIPPED)
            except RegError as error:
                if transfer.get_status(self._device).active == base_sha:
                    return result | {"error": str(error)}
            else:
                return result | {"deployed": status.active}
            step = "Another bundle was deployed meanwhile. Training again on top of it"
        raise InputError("the device's bundle kept changing during training, so nothing was deployed; train again")

    def _fetch_base(self, sha: str | None, directory: Path) -> Path:
        return copy_bundle(self._device, sha, directory) if sha else get_shipped_path("english.bundle")
