"""No entry point lets a library store an identifier or queue a usage report."""

import os
import subprocess
import sys

import pytest
from harness import REGCTL

from appliance.core.runtime import get_models_directory, get_shipped_path

OPEN_SESSION = f"import onnxruntime; onnxruntime.InferenceSession({str(get_shipped_path('shapes.onnx'))!r})"
ENTRY_POINTS = {
    "import regctl": [sys.executable, "-c", f"import regctl; {OPEN_SESSION}"],
    "api": [sys.executable, "-c", "import regctl; regctl.see('table.png').resolve('the red one')"],
    "command": [REGCTL, "see", "table.png"],
    "module": [sys.executable, "-m", "regctl", "resolve", "table.png", "the red one"],
    "trial": [sys.executable, "-m", "appliance.app.trial", get_shipped_path("english.bundle")],
}


def list_files_written_to_home(command, home, working_directory):
    # onnxruntime also obeys CI and its relatives, so the environment starts empty.
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "REGCTL_MODELS": str(get_models_directory())}
    env["REGCTL_REFINER"] = os.environ["REGCTL_REFINER"]
    subprocess.run(command, env=env, cwd=working_directory, check=True, capture_output=True)
    return [path.relative_to(home) for path in home.rglob("*")]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name == "import regctl" else pytest.mark.slow) for name in ENTRY_POINTS]
)
def test_an_entry_point_writes_nothing_to_an_empty_home(name, tmp_path, photo_path):
    assert list_files_written_to_home(ENTRY_POINTS[name], tmp_path, photo_path.parent) == []
