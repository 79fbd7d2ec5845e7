import contextlib
import io
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

import platformdirs
import pytest

from appliance.app import service
from appliance.app.loop import Loop
from appliance.devices.recorded import create_recorded_devices
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import read_image
from booted.image import build_image
from booted.machine import BOARDS, Machine
from booted.owner import Owner
from booted.visitor import Visitor

EXTRAS = ("upgrade", "repair", "demo", "display")
# Emulation would stretch the slow pass to minutes. systemd gives every unit this variable, also after a power cut.
DISABLE_REFINER_SCRIPT = """
mkdir -p /etc/systemd/system.conf.d
printf '[Manager]\\nDefaultEnvironment=REGCTL_REFINER=off\\n' >/etc/systemd/system.conf.d/refiner.conf
sync
systemctl set-environment REGCTL_REFINER=off
"""


class BootOptions(NamedTuple):
    architecture: str
    extras: list[str]


def parse_boot(text):
    names = text.split(",")
    if not set(names) <= {*BOARDS, *EXTRAS}:
        raise ValueError(text)
    return BootOptions("arm64" if "arm64" in names else "amd64", [name for name in names if name in EXTRAS])


def pytest_addoption(parser):
    parser.addoption("--boot", type=parse_boot, metavar="amd64|arm64[,upgrade][,repair][,demo][,display]")


def pytest_ignore_collect(config):
    return None if config.getoption("--boot") else True


def pytest_collection_modifyitems(config, items):
    """Deselect each test that uses the fixture of an extra, unless --boot names that extra."""
    if boot := config.getoption("--boot"):
        excluded_fixtures = {f"with_{extra}" for extra in EXTRAS if extra not in boot.extras}
        deselected = [item for item in items if excluded_fixtures & set(item.fixturenames)]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


@pytest.fixture
def with_upgrade():
    pass


@pytest.fixture
def with_repair():
    pass


@pytest.fixture
def with_demo():
    pass


@pytest.fixture
def with_display():
    pass


@pytest.fixture(scope="session")
def table_image(real_frame_path):
    return read_image(real_frame_path)


@pytest.fixture(scope="session")
def phrase_cache_archive(table_image, tmp_path_factory):
    """A tar of the voice's phrase cache for `table_image`. Synthesizing it under emulation would take hours."""
    cache_directory = Path(platformdirs.user_cache_dir("regctl-test")) / "booted/phrases"
    _, voice, _ = service.load_speech_models(cache_directory, download=True)
    devices = create_recorded_devices()
    devices.camera.frame = table_image
    with contextlib.closing(Loop(devices, StateDirectory(tmp_path_factory.mktemp("state")), None, voice, 0)) as loop:
        now, table = 0.0, None
        # A worker can deliver the table at the end of a tick, and its phrases are requested only in the next.
        while not (table is loop.dialogue.table and table.ids and voice.is_idle):
            table = loop.dialogue.table
            loop.tick(now := now + 0.2)
            time.sleep(0.2)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(cache_directory, "phrases")
    return buffer.getvalue()


@pytest.fixture(scope="session")
def machine(request, tmp_path_factory, find_program, table_image, phrase_cache_archive):
    boot = request.config.getoption("--boot")
    for name in ("mmdebstrap", "qemu-img", BOARDS[boot.architecture][0]):
        find_program(name)
    machine = Machine(build_image(boot.architecture), boot.architecture, tmp_path_factory.mktemp("machine"))
    try:
        machine.power_on()
        machine.run_command(DISABLE_REFINER_SCRIPT)
        Visitor(machine).show_image(table_image)
        machine.run_command(
            "mkdir -p /var/lib/regctl && cd /var/lib/regctl && tar -xm && chmod -R a+w phrases",
            input=phrase_cache_archive,
        )
        yield machine
    finally:
        with contextlib.suppress(Exception):  # the test's own failure is the one to report
            print(machine.run_command("journalctl -n 60 -u regctl -u regctl-display", check=False))
        machine.cut_power()


@pytest.fixture
def owner(machine):
    return Owner(machine)


@pytest.fixture
def visitor(machine):
    return Visitor(machine)
