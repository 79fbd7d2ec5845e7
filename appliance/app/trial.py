"""Smoke-test a bundle with both games, as `python -m appliance.app.trial BUNDLE`. Any failure is a non-zero exit.

With `--state DIRECTORY` it tests that device's active bundle and settings, as an upgrade does.
"""

import sys
from pathlib import Path

from appliance.core.errors import RegError
from appliance.core.events import Button, ButtonPress, TranscriptEvent
from appliance.core.strategy import Strategy
from appliance.dialogue.grounded_table import ground_table
from appliance.dialogue.manager import DialogueManager
from appliance.language.words import tokenise
from appliance.storage.bundle_store import BundleStore
from appliance.storage.bundles import SELF_TEST_SCENE, read_bundle
from appliance.storage.state import StateDirectory
from appliance.vision.tracking import TableChange


def run_trial(path: Path | None) -> None:
    """Play Find, and Guide with each strategy, using the bundle at `path` (None for the shipped one)."""
    bundle_file = read_bundle(path)
    table = ground_table(bundle_file.bundle, SELF_TEST_SCENE)
    for strategy in Strategy:
        dialogue = DialogueManager(bundle_file.bundle, strategy, seed=0)
        dialogue.handle_table_change(TableChange(SELF_TEST_SCENE), table, 0)
        dialogue.handle_event(TranscriptEvent(tuple(tokenise(bundle_file.manifest.self_test.text)), typed=True), 0)
        # This sequence ends Find, starts Guide and reaches its turn limit.
        for button in [Button.RED, Button.RED, Button.GREEN] * 4 + [Button.RED] * 30:
            dialogue.handle_event(ButtonPress(button), 0)


def run_active_trial(state: StateDirectory) -> None:
    """Validate the settings in `state`, and run the trial on its active bundle."""
    state.load_settings()
    store = BundleStore(state)
    active = store.read_selection().active
    run_trial(store.get_path(active) if active else None)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "--state":
            run_active_trial(StateDirectory(Path(sys.argv[2])))
        else:
            run_trial(Path(sys.argv[1]))
    except (RegError, OSError) as error:
        sys.exit(str(error))
