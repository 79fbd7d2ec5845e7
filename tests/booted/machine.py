"""A QEMU virtual machine with SSH on loopback, hot-pluggable sound cards and a power switch."""

import json
import socket
import subprocess
import time

import cv2

TIMEOUT_SECONDS = 1800  # emulation on a busy host is slow, and no test asserts a duration
BOARDS = {
    # A core without AVX: with it, the bundle's self-test gets wrong numbers from QEMU 7.2.
    "amd64": ["qemu-system-x86_64", "-machine", "q35", "-cpu", "Westmere", "-vga", "none"],
    "arm64": ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"],  # a Pi 4's core
}
CONSOLES = {"amd64": "ttyS0", "arm64": "ttyAMA0"}
# The second sound card has no driver until a test asks for it.
KERNEL_OPTIONS = "root=/dev/vda ro quiet mitigations=off modprobe.blacklist=snd_hda_intel"
DEVICES = ("qemu-xhci", "virtio-rng-pci", "virtio-gpu-pci", "intel-hda", "hda-duplex,audiodev=silence")
USB_SPEAKER = {"driver": "usb-audio", "id": "speaker", "audiodev": "speaker"}


def wait_until(condition, description):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(1)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Machine:
    """The virtual machine. Its SSH destinations are `table` for the owner and `fakes` for the test, as root."""

    def __init__(self, image, architecture, directory):
        self.directory, self._image, self._architecture = directory, image, architecture
        self.usb_audio_path = directory / "usb-speaker.wav"
        self.ssh = ["ssh", "-F", str(directory / "ssh_config")]
        self._qemu = None
        subprocess.run(
            ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", image / "disk", directory / "disk"],
            check=True,
        )

    def power_on(self):
        port = find_free_port()
        self._write_ssh_config(port)
        options = {
            # The guest's clock counts instructions, at about a Pi 4's rate. So audio has no dropouts under any host
            # load, and the watchdog and all other timeouts keep their shipped values.
            "-icount": "shift=0",
            "-accel": "tcg",
            "-m": "2G",
            "-display": "none",
            "-kernel": self._image / "kernel",
            "-initrd": self._image / "initrd",
            "-append": f"{KERNEL_OPTIONS} console={CONSOLES[self._architecture]}",
            "-drive": f"file={self.directory / 'disk'},if=virtio,cache=unsafe",
            "-nic": f"user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22",
            "-audiodev": f"wav,id=speaker,path={self.usb_audio_path},out.frequency=16000,out.channels=1",
            "-serial": f"file:{self.directory / 'console'}",
            "-qmp": f"unix:{self.directory / 'qmp'},server,nowait",
        }
        command = [*BOARDS[self._architecture], *(str(part) for option in options.items() for part in option)]
        command += ["-audiodev", "none,id=silence"]
        for device in DEVICES:
            command += ["-device", device]
        self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self._wait_for_boot(previous_boot_id=None)

    def cut_power(self):
        """Kill QEMU. Data that the guest has not written to its disk is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def is_off(self):
        return self._qemu.poll() is not None

    def reboot(self):
        boot_id = self._read_boot_id()
        self.run_command("systemctl reboot", check=False)
        self._wait_for_boot(previous_boot_id=boot_id)

    def run_command(self, command, login="fakes", check=True, input=b""):
        return self.read_output(command, login, check, input).decode(errors="replace").strip()

    def read_output(self, command, login="fakes", check=True, input=b""):
        result = subprocess.run([*self.ssh, login, command], capture_output=True, input=input, timeout=TIMEOUT_SECONDS)
        assert not (check and result.returncode), f"{command}: {result.stdout.decode()} {result.stderr.decode()}"
        return result.stdout

    def write_file(self, path, content):
        self.run_command(f"cat >{path}.part && mv {path}.part {path}", input=content)

    def plug_in_usb_speaker(self):
        self._send_qmp_command("device_add", USB_SPEAKER)

    def unplug_usb_speaker(self):
        self._send_qmp_command("device_del", {"id": USB_SPEAKER["id"]})

    def plug_in_second_card(self):
        self.run_command("modprobe snd_hda_intel")

    def unplug_second_card(self):
        self.run_command("cd /sys/bus/pci/drivers/snd_hda_intel && echo 0000:* >unbind")

    def capture_screen(self):
        self._send_qmp_command("screendump", {"filename": str(self.directory / "screen.ppm")})
        return cv2.imread(str(self.directory / "screen.ppm"))

    def _send_qmp_command(self, command, arguments):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
            connection.connect(str(self.directory / "qmp"))
            messages = map(json.loads, replies)
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}):
                connection.sendall(json.dumps(request).encode())
                reply = next(message for message in messages if "return" in message or "error" in message)
                assert "return" in reply, reply

    def _read_boot_id(self):
        """Return the kernel's boot id, or "" while the machine is unreachable."""
        assert not self.is_off(), "QEMU has stopped"
        return self.run_command("test -e /run/fake-audio/output && cat /proc/sys/kernel/random/boot_id", check=False)

    def _wait_for_boot(self, previous_boot_id):
        wait_until(lambda: self._read_boot_id() not in ("", previous_boot_id), "the machine to boot")

    def _write_ssh_config(self, port):
        (self.directory / "known_hosts").write_text(f"[127.0.0.1]:{port} {(self._image / 'host.pub').read_text()}")
        (self.directory / "ssh_config").write_text(
            f"""
            Host table
                User pi
            Host fakes
                User root
                # A login costs seconds under emulation, and the test asks often.
                ControlMaster auto
                ControlPath {self.directory}/%p
                ControlPersist yes
                ServerAliveInterval 60
            Host *
                HostName 127.0.0.1
                Port {port}
                IdentityFile {self._image}/key
                UserKnownHostsFile {self.directory}/known_hosts
                BatchMode yes
                ConnectTimeout 60
                KexAlgorithms curve25519-sha256
                LogLevel error
            """
        )
