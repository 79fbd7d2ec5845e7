"""An input over a limit of docs/reference.md is refused before any model is loaded or image analysed."""

import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import vosk
from harness import SCENE, TABLE_IMAGE, run_cli_raising
from PIL import Image

import regctl
from appliance.core.errors import LimitError
from appliance.core.files import MAX_TEXT_BYTES
from appliance.storage.bundle_format import MAX_BYTES


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    for name in ("table", "labelled"):
        Image.fromarray(TABLE_IMAGE).save(directory / f"{name}.jpg")
    Image.new("1", (10000, 8001)).save(directory / "huge.png")
    Image.new("RGB", (31, 100)).save(directory / "tiny.png")
    for seconds in (121, 601):
        soundfile.write(directory / f"{seconds}.wav", np.zeros(seconds * 100), 100)
    for name, byte_count in (("huge.bundle", MAX_BYTES + 1), ("labelled.json", MAX_TEXT_BYTES + 1)):
        with (directory / name).open("wb") as file:
            file.truncate(byte_count)
    episode = {"image": "table.jpg", "text": "the red cross", "target_at": [95, 90]}
    json_files = {
        "table.json": [{"objects": []}],
        "huge.json": [{"objects": []}],
        "episodes.jsonl": [episode],
        "frame.jsonl": [{"frame": "table.jpg"}],
        "long-text.jsonl": [episode, episode | {"text": "red " * 201}],
        "huge-image.jsonl": [episode, episode | {"image": "huge.png"}],
        "long-clip.jsonl": [{"frame": "table.jpg"}, {"at": 60, "sound": "601.wav"}],
        "huge-frame.jsonl": [{"frame": "table.jpg"}, {"at": 60, "frame": "huge.png"}],
    }
    for name, records in json_files.items():
        (directory / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    (directory / "text.tsv").write_text("121.wav\tred\n601.wav\tblue\n")
    return directory


@pytest.fixture
def forbid_models(monkeypatch, input_directory):
    def fail_test(*args, **kwargs):
        pytest.fail("a model was loaded or run")

    monkeypatch.chdir(input_directory)
    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", fail_test)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", fail_test)
    monkeypatch.setattr(vosk.Model, "__init__", fail_test)
    monkeypatch.setattr("regctl.api.table.add_embeddings", fail_test)


@pytest.mark.parametrize(
    ("arguments", "expected_value"),
    [
        ("resolve table.jpg " + "x" * 5001, "5000"),
        ("resolve table.jpg --explain " + "red " * 201, "200"),
        ("resolve table.jpg --audio 121.wav", " 120 "),
        ("resolve --episodes long-text.jsonl --explain", "line 2: .*200"),
        ("resolve --episodes huge-image.jsonl", "line 2: .*80 megapixels"),
        ("replay frame.jsonl --model huge.bundle", "64 MB"),
        ("see huge.png", "80 megapixels"),
        ("see table.jpg --empty tiny.png", "tiny.png"),
        ("describe table.jpg --model huge.bundle", "64 MB"),
        ("replay long-clip.jsonl", " 600 "),
        ("replay huge-frame.jsonl", "80 megapixels"),
        ("eval table.jpg huge.png", "80 megapixels"),
        ("eval table.jpg labelled.jpg", "16 MB"),
        ("eval episodes.jsonl --voice rms --noise 601.wav", " 600 "),
        ("eval --recordings .", " 600 "),
    ],
    ids=lambda value: value[:40],
)
def test_cli_refuses_before_loading_a_model(forbid_models, arguments, expected_value):
    run_cli_raising(LimitError, *arguments.split(), match=expected_value)


@pytest.fixture(scope="module")
def table(bundle):
    return regctl.Table(bundle, SCENE, TABLE_IMAGE)


@pytest.mark.parametrize(
    ("call_api", "expected_value"),
    [
        (lambda table: table.resolve("the hammer " * 455), "5000"),
        (lambda table: table.resolve_audio("121.wav"), " 120 "),
        (lambda table: regctl.see("huge.png"), "80 megapixels"),
        (lambda table: regctl.see(TABLE_IMAGE, empty=TABLE_IMAGE[:31]), "640x31"),
    ],
)
def test_api_refuses_before_loading_a_model(table, forbid_models, call_api, expected_value):
    with pytest.raises(LimitError, match=expected_value):
        call_api(table)
