"""Model downloads, from a local HTTP server that truncates or corrupts its responses on request."""

import hashlib
import io
import json
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import STAGE, run_cli

from appliance.core.downloads import HUB_URL, RETRY_COUNT, RemoteFile, download_file
from appliance.core.errors import DeviceError
from appliance.core.model_store import CHECKSUMS_FILE, Model, ensure_model
from appliance.speech import models
from appliance.vision.image_io import write_image
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings
from regctl.training.vision import encoder

CONTENT = bytes(range(256)) * 400


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        content, byte_range = self.server.content, self.headers["Range"]
        self.server.ranges.append(byte_range)
        if is_partial := byte_range and fault != "ignore range":
            first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
            content = content[first : last + 1]
        self.send_response(503 if fault == "unavailable" else 206 if is_partial else 200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write({"truncate": content[:-9], "corrupt": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.faults, server.ranges = CONTENT, [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("REGCTL_MODELS", str(tmp_path / "models"))
        monkeypatch.delenv("REGCTL_ENCODER", raising=False)
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        yield server
        server.shutdown()


def describe_remote_file(content):
    return RemoteFile(f"{HUB_URL}/model", hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize(("fault", "cause"), [("truncate", "Error"), ("corrupt", "SHA-256"), ("unavailable", "503")])
def test_a_failed_download_is_retried_and_never_cached(server, tmp_path, fault, cause):
    server.faults = [fault] * (2 * RETRY_COUNT + 1)
    with pytest.raises(DeviceError, match=cause):
        download_file(describe_remote_file(CONTENT), tmp_path, "model")
    assert not list(tmp_path.iterdir())
    assert download_file(describe_remote_file(CONTENT), tmp_path, "model").read_bytes() == CONTENT
    assert not server.faults


def test_without_a_terminal_a_download_prints_one_line_and_a_cache_hit_none(server, tmp_path, capsys):
    server.faults = ["truncate"]
    for expected_stderr in ("Downloading the model\n", ""):
        download_file(describe_remote_file(CONTENT), tmp_path, "the model")
        assert capsys.readouterr() == ("", expected_stderr)


def test_the_encoder_resumes_at_the_part_that_failed(server, monkeypatch):
    server.content = content = b"{}".ljust(100) + CONTENT  # the first part is a JSON header
    byte_ranges = [range(start, start + 100) for start in (0, 101, 202)]
    checksums = {part: hashlib.sha256(content[part.start : part.stop]).hexdigest() for part in byte_ranges}
    monkeypatch.setattr(encoder, "SHA256_BY_BYTE_RANGE", checksums)
    server.faults = [None, None, "ignore range", "ignore range"]
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"range.*REGCTL_ENCODER"):
            encoder.ensure_encoder()
    assert server.ranges == ["bytes=0-99", "bytes=101-200", "bytes=202-301", "bytes=202-301"]


def test_an_unreachable_hub_gives_the_remedy_and_no_model(server, monkeypatch):
    monkeypatch.delenv("REGCTL_PIPER_VOICE", raising=False)
    server.faults = ["unavailable"] * 99
    for get_model, variable in (
        (encoder.ensure_encoder, "REGCTL_ENCODER"),
        (models.ensure_piper_voice, "REGCTL_PIPER_VOICE"),
    ):
        with pytest.raises(DeviceError, match=f"503.*{variable}"):
            get_model()
    assert not list(encoder.get_models_directory().glob("[!.]*"))


@pytest.mark.slow
def test_see_tries_the_hub_once_says_how_to_add_a_model_and_still_finds_objects(server, tmp_path, monkeypatch):
    server.content = b"not the weights"
    server.faults = ["ignore range"] * 99
    monkeypatch.delenv("REGCTL_REFINER")
    pieces = [create_drawing_piece("apple", 30, 300, 200), create_drawing_piece("pear", 30, 370, 200)]
    write_image(path := tmp_path / "touching.png", render_drawings(STAGE, pieces)[0])
    first_run, second_run = (run_cli("see", path, "--json") for _ in range(2))
    assert "set REGCTL_ENCODER" in first_run.stderr
    assert "set REGCTL_REFINER" in first_run.stderr
    assert len(server.ranges) == 1 + RETRY_COUNT + 1  # only a bad checksum is retried
    assert second_run.stderr.count("`regctl models`") == 2
    assert {obj["name"] for obj in json.loads(first_run.stdout)["objects"]} == {None}


def create_model(load=lambda directory: None):
    def download_weights(output_directory, download_directory):
        shutil.copy(download_file(describe_remote_file(CONTENT), download_directory, "m"), output_directory / "weights")

    return Model("model", download_weights, load)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(CONTENT[::-1]), lambda path: path.unlink()])
def test_verification_replaces_only_a_damaged_model(server, damage):
    with ThreadPoolExecutor() as pool:
        (directory,) = set(pool.map(ensure_model, [create_model()] * 3))
    assert ensure_model(create_model(), verify=True) == directory
    assert len(server.ranges) == 1
    damage(directory / "weights")
    assert (ensure_model(create_model(), verify=True) / "weights").read_bytes() == CONTENT
    assert list(directory.parent.iterdir()) == [directory]


def test_a_model_without_checksums_is_kept_if_it_loads(server):
    def load_weights(directory):
        if not (directory / "weights").exists():
            raise DeviceError("no weights")

    model = create_model(load_weights)
    model.directory.mkdir(parents=True)
    (model.directory / "weights").write_text("the owner's")
    assert (ensure_model(model, verify=True) / "weights").read_text() == "the owner's"
    for name in ("weights", CHECKSUMS_FILE):
        (model.directory / name).unlink()
    assert (ensure_model(model, verify=True) / "weights").read_bytes() == CONTENT


@pytest.mark.slow
def test_vosk_is_installed_only_when_it_loads(recogniser, request, monkeypatch):
    files = models.get_model_files("en")
    real_directory = models.ensure_vosk_model()
    server = request.getfixturevalue("server")
    monkeypatch.delenv("REGCTL_VOSK_MODEL", raising=False)

    def serve_files(pattern):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path in real_directory.rglob(pattern):
                archive.write(path, f"{files.vosk_name}/{path.relative_to(real_directory)}")
        server.content = buffer.getvalue()
        archive_file = describe_remote_file(server.content)
        served_files = files._replace(
            vosk_archive=RemoteFile(f"{archive_file.url}/{files.vosk_name}.zip", archive_file.sha256)
        )
        monkeypatch.setattr(models, "get_model_files", lambda language: served_files)

    serve_files("README")
    with pytest.raises(DeviceError, match="REGCTL_VOSK_MODEL"):
        models.ensure_vosk_model()
    with pytest.raises(DeviceError, match="regctl models"):
        models.ensure_vosk_model(download=False)
    serve_files("*")
    assert (models.ensure_vosk_model() / "am/final.mdl").exists()
