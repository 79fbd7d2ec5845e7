import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest
from fakes import AudioLoopback, SshServer
from harness import ROOT, TABLE_IMAGE
from hypothesis import settings

from appliance.core.errors import DeviceError
from appliance.speech import models
from appliance.speech.voice import Synthesiser
from appliance.storage.bundles import load_bundle, pack_bundle, read_bundle
from appliance.vision.detector import Detector
from appliance.vision.image_io import write_image
from regctl.data.vision_models import ensure_vision_model

# The slow pass takes a second for each image, so it runs only for a test that takes `refiner_directory`.
os.environ["REGCTL_REFINER"] = "off"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="the directory of real photos, sounds and episodes")
    parser.addoption("--long", action="store_true", help="run the trials at full length, and the arm64 one")
    parser.addoption("--pi", action="store_true", help="use this Pi's own devices, wired as docs/development.md says")


def skip_or_fail(requirement):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {requirement}")


@pytest.fixture(autouse=True)
def fail_on_contained_exceptions(request, caplog):
    """The loop logs a worker's exception and continues, which would otherwise hide it from a test."""
    yield
    if not request.node.get_closest_marker("worker_failure"):
        assert not [record.message for record in caplog.get_records("call") if record.name == "appliance.app.failures"]


@pytest.fixture(scope="session")
def find_program():
    return lambda name: shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or skip_or_fail(name)


@pytest.fixture(scope="session")
def is_long_run(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def data_directory(request):
    directory = request.config.getoption("--data") or ROOT.parent / "shared/data"
    return directory.resolve() if directory.is_dir() else skip_or_fail("the real data: --data=DIRECTORY")


@pytest.fixture(scope="session")
def real_frame_path(data_directory):
    return data_directory / "photos/pentomino/take-cv.png"


@pytest.fixture(scope="session")
def bundle():
    return load_bundle(None)


@pytest.fixture(scope="session")
def detector():
    return Detector()


@pytest.fixture
def refiner_directory(monkeypatch):
    """Switch the slow pass on, also for the test's subprocesses."""
    monkeypatch.delenv("REGCTL_REFINER")
    try:
        directory = ensure_vision_model("refiner")
    except DeviceError as error:
        skip_or_fail(error)
    monkeypatch.setenv("REGCTL_REFINER", str(directory))
    return directory


@pytest.fixture(scope="session")
def photo_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("photo") / "table.png"
    write_image(path, TABLE_IMAGE)
    return path


@pytest.fixture(scope="session")
def recogniser(find_program):
    find_program("flite")
    try:
        return models.open_recogniser()
    except DeviceError as error:
        skip_or_fail(error)


@pytest.fixture(scope="session")
def synthesiser():
    try:
        return Synthesiser(models.ensure_piper_voice())
    except DeviceError as error:
        skip_or_fail(error)


@pytest.fixture(scope="session")
def create_bundle_variant(tmp_path_factory):
    """A factory for bundles that differ from the shipped one in their name, and in any `edit` to its pack."""
    shipped_file = read_bundle(None)

    def create_variant(name, edit=lambda pack: None):
        pack = json.loads(shipped_file.parts["pack.json"])
        edit(pack)
        path = tmp_path_factory.mktemp("bundle") / f"{name}.bundle"
        path.write_bytes(
            pack_bundle({**shipped_file.parts, "pack.json": json.dumps(pack).encode()}, "red", {"name": name})
        )
        return path

    return create_variant


@pytest.fixture
def sshd(tmp_path, find_program):
    with SshServer(tmp_path / "sshd", find_program("sshd")) as server:
        yield server


@pytest.fixture
def audio_loopback(tmp_path_factory, find_program, monkeypatch):
    find_program("pulseaudio")
    if not importlib.util.find_spec("pyaudio"):
        skip_or_fail("PyAudio")
    directory = tmp_path_factory.mktemp("room")
    monkeypatch.setenv("PULSE_SERVER", f"unix:{directory}/socket")
    with AudioLoopback(directory) as loopback:
        yield loopback


def pytest_collection_modifyitems(config, items):
    deselected = [
        item
        for item in items
        for mark in ("pi", "long")
        if item.get_closest_marker(mark) and not config.getoption(f"--{mark}")
    ]
    config.hook.pytest_deselected(items=deselected)
    items[:] = [item for item in items if item not in deselected]
