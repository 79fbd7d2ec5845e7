"""Load the study that the owner has started, and save its progress."""

import logging

from appliance.core.games import PAPER_CONDITION
from appliance.core.runtime import get_shipped_path
from appliance.core.study import StudyPlan, StudyProgress
from appliance.dialogue.study import Study
from appliance.language.pack import LanguagePack
from appliance.storage.bundles import load_bundle
from appliance.storage.state import StateDirectory

log = logging.getLogger(__name__)


class StudyStore:
    """Reads a study's plan from the state directory, and writes its progress there."""

    def __init__(self, state: StateDirectory) -> None:
        self._state = state
        self._study: Study | None = None

    def load_study(self, pack: LanguagePack) -> Study | None:
        """Return the running study, the same instance while its plan is unchanged. An invalid plan gives None."""
        plan = self._state.read(StudyPlan)
        if not plan.running:
            self._study = None
        elif self._study is None or self._study.plan != plan:
            paper = load_bundle(get_shipped_path("paper.bundle")) if PAPER_CONDITION in plan.conditions else None
            self._study = Study(plan, self._state.read(StudyProgress), pack, paper)
        return self._study

    def save_progress(self, progress: StudyProgress) -> None:
        """Write `progress`. On OSError, log a warning and continue."""
        try:
            self._state.write(progress)
        except OSError as error:
            log.warning("cannot store the study's progress, which lasts until the next start: %s", error)
