"""The owner's workstation, which reaches the appliance only through `regctl` and SSH."""

import contextlib
import json
import os
import pty
import shlex
import subprocess
import sys

from appliance.speech.models import ensure_piper_voice, ensure_vosk_model
from booted.image import ROOT

PASSWORD = b"raspberry\n"
FIRST_RELEASE = "549b3ec"


class Owner:
    def __init__(self, machine):
        # One emulated second can outlast the keep-alives that suit a real Pi.
        ssh = [*machine.ssh, "-o", "ConnectTimeout=600", "-o", "ServerAliveInterval=600"]
        self.directory = machine.directory
        self.env = os.environ | {
            "REGCTL_SSH": shlex.join(ssh),
            "REGCTL_VOSK_MODEL": str(ensure_vosk_model()),
            "REGCTL_PIPER_VOICE": str(ensure_piper_voice()),  # the first release sends only the models that are named
        }

    def build_command(self, *arguments):
        return [sys.executable, "-m", "regctl", *map(str, arguments)]

    def run_json(self, *arguments):
        (result,) = self.run_json_lines(*arguments)
        return result

    def run_json_lines(self, *arguments):
        """Run `regctl` with `arguments` and --json, and return the parsed lines, whatever the exit status."""
        result = subprocess.run(
            self.build_command(*arguments, "--json"), env=self.env, cwd=self.directory, capture_output=True, text=True
        )
        assert result.stdout, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def provision(self, *options):
        """Run `regctl provision` on a pseudo-terminal, and enter sudo's password. Return the status and the output."""
        master_fd, slave_fd = pty.openpty()
        streams = {"stdin": slave_fd, "stdout": slave_fd, "stderr": slave_fd}
        command, output = self.build_command("provision", "table", *options), b""
        env = self.env | {"REGCTL_REFINER": ""}  # the model is sent and verified, although the service does not run it
        with subprocess.Popen(command, env=env, cwd=self.directory, **streams) as process:
            os.close(slave_fd)
            with contextlib.suppress(OSError):  # EIO, once every process has closed the terminal
                while chunk := os.read(master_fd, 4096):
                    output += chunk
                    print(chunk.decode(errors="replace"), end="", flush=True)
                    if output.endswith(b"password for pi: "):
                        os.write(master_fd, PASSWORD)
        os.close(master_fd)
        assert b"password for pi" in output
        return process.returncode, output.decode(errors="replace")

    def switch_to_first_release(self):
        """Make later commands run FIRST_RELEASE's `regctl`, and return its wheel."""
        source, site = self.directory / "first-release", self.directory / "first-release-site"
        source.mkdir()
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "build", "--wheel", "--out-dir", source, source], check=True)
        (wheel,) = source.glob("*.whl")
        subprocess.run(
            [*uv, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, wheel], check=True
        )
        self.env["PYTHONPATH"] = str(site)
        return wheel
