"""Real servers that substitute for a Pi's network and sound card. Both listen only on this machine."""

import getpass
import os
import socket
import subprocess
from pathlib import Path

from harness import REGCTL, wait_until


class SshServer:
    """An sshd on loopback. `table` is a destination whose state directory is `self.state`."""

    def __init__(self, directory, sshd):
        self.directory, self.state, self._sshd = directory, directory / "state", sshd
        self.state.mkdir(parents=True)
        (directory / "bin").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
        (directory / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(directory / 'host.pub').read_text()}")
        (directory / "session").write_text(
            f"export PATH={directory}/bin:{Path(REGCTL).parent}:/usr/bin:/bin\n"
            f"export REGCTL_STATE={self.state} REGCTL_ROOT={directory}/root REGCTL_REFINER=off\n"
            'exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        (directory / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
            f"StrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none\nForceCommand sh {directory}/session\n"
        )
        (directory / "ssh_config").write_text(
            f"Host table\nHostName 127.0.0.1\nPort {self.port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {directory}/user\n"
            f"UserKnownHostsFile {directory}/known_hosts\nStrictHostKeyChecking yes\nBatchMode yes\n"
        )
        self.env = {"REGCTL_SSH": f"ssh -F {directory}/ssh_config"}

    def __enter__(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._process = subprocess.Popen(
            [self._sshd, "-D", "-f", self.directory / "sshd_config", "-E", self.directory / "log"]
        )
        wait_until(lambda: (self.directory / "log").exists() and "listening" in (self.directory / "log").read_text())
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()


class AudioLoopback:
    """A PulseAudio null sink, which routes the speaker's output to the microphone."""

    def __init__(self, directory):
        self._directory = directory

    def __enter__(self):
        modules = [
            f"module-native-protocol-unix socket={self._directory}/socket auth-anonymous=1",
            "module-null-sink sink_name=room norewinds=1",
        ]
        command = [
            "pulseaudio",
            "-n",
            "--daemonize=no",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            *(f"-L{module}" for module in modules),
        ]
        private_env = {"XDG_RUNTIME_DIR": str(self._directory), "HOME": str(self._directory)}
        self._process = subprocess.Popen(command, env=os.environ | private_env, stderr=subprocess.DEVNULL)
        wait_until(lambda: subprocess.run(["pactl", "info"], capture_output=True).returncode == 0)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def play_file(self, path):
        return subprocess.Popen(["paplay", "--latency-msec=30", path])
