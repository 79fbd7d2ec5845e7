"""Run an earlier release's own code, taken from the git history."""

import subprocess
import sys

from conftest import skip_or_fail
from harness import ROOT


def create_release_script(git, commit, directory):
    """Unpack `commit` into `directory`, and return a script that runs its command line."""
    command = [git, "-C", ROOT, "archive", commit, "appliance", "tools", "models"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        skip_or_fail(f"commit {commit} in the history")
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    (directory / "models").rename(directory / "appliance/models")
    script = directory / "run-regctl"
    script.write_text(f'#!/bin/sh\nPYTHONPATH={directory}:{directory}/tools exec {sys.executable} -P -m regctl "$@"\n')
    script.chmod(0o755)
    return script
