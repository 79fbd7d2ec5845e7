"""The example in docs/development.md that runs the service with a custom stage."""

import re
import sys
from pathlib import Path

import pytest
from harness import PIECES, STAGE, render_table

from appliance.app import service
from appliance.control import runner
from appliance.devices.recorded import Recorder

DOCUMENT_PATH = Path(__file__).parents[1] / "docs" / "development.md"


@pytest.mark.slow
def test_the_documented_stage_runs_in_the_service(tmp_path, monkeypatch):
    recorder = Recorder(tmp_path / "recording", seed=0)
    recorder.add_frame(render_table(STAGE, PIECES)[0], 0.0)
    recorder.close()
    object_counts, namespace = [], {}

    def run_until_table_is_grounded(loop, should_stop, after_tick):
        run_loop(loop, lambda: bool(loop.dialogue.table.ids), after_tick)
        object_counts.append(len(loop.dialogue.table.ids))

    run_loop = service.run_loop
    monkeypatch.setattr(service, "run_loop", run_until_table_is_grounded)
    monkeypatch.setattr(service, "load_speech_models", lambda *arguments, **options: (None, None, []))
    # These three would change the state of pytest's process.
    monkeypatch.setattr(service, "install_stop_handlers", lambda: None)
    monkeypatch.setattr(runner, "configure_allocator", lambda: None)
    monkeypatch.setattr("os.umask", lambda mask: mask)
    monkeypatch.setattr(sys, "argv", ["program.py", str(tmp_path / "state"), str(tmp_path / "recording")])
    exec(re.search(r"### Replace a stage.*?```python\n(.*?)```", DOCUMENT_PATH.read_text(), re.DOTALL)[1], namespace)
    assert object_counts == [len(PIECES)]
    assert namespace["stages"].vision.motion.next_time > 0
