"""Recover what earlier releases did not record in a state directory."""

import contextlib

from appliance.core.errors import InputError
from appliance.core.study import StudyPlan
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory


def recover_study_names(state: StateDirectory) -> set[str]:
    """Return the study names in the plan and the journal of `state`. Release 0.2.0 recorded them nowhere else."""
    names = {state.read(StudyPlan).name}
    # `status` reports a damaged journal.
    with contextlib.suppress(InputError, UnicodeDecodeError), state.lock_journal():
        if state.journal_path.exists():
            with open_journal(state.journal_path) as journal:
                names.update(entry.study.name for _, entry, _ in journal.iter_rounds() if entry.study)
    return names - {""}
