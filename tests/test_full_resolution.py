"""Objects are embedded and taught from the camera's full resolution, while vision and storage use the small frame."""

import shutil
import weakref

import cv2
import numpy as np
import pytest
from conftest import skip_or_fail
from harness import GREEN, ROOT, LoopHarness, run_cli

from appliance.app.original_frames import OriginalFrames
from appliance.core.events import TeachRequest
from appliance.core.scene import Scene, SceneObject
from appliance.lexicon.examples import COSINE_THRESHOLD, SLOPE, ExemplarClassifier
from appliance.storage.encoders import load_installed_encoder
from appliance.vision.detector import Detector, find_object_at
from appliance.vision.encoder import ENCODER_NAME, crop_object
from appliance.vision.image_io import decode_jpeg, encode_jpeg, encode_png
from appliance.vision.round_images import encode_round_image, extract_lesson_crop
from regctl.console import lessons
from regctl.data import rounds
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings
from regctl.simulation.tabletop import PhotoTable, create_plain_environment

SCALE = 3
OBJECTS = [
    create_drawing_piece(name, 12 * SCALE, x * SCALE, y * SCALE)
    for name, x, y in (("banana", 130, 130), ("apple", 480, 130), ("pineapple", 470, 350))
]
MIN_SHARP_CROP_PIXELS = 100  # the objects measure 48 pixels in the small frame


class CropRecorder:
    """A feature extractor that records each crop, and embeds it as its mean colour."""

    name = ENCODER_NAME

    def __init__(self):
        self.crops = []

    def embed_crop(self, crop):
        self.crops.append(crop)
        vector = np.resize(crop.mean(axis=(0, 1)), 768)
        return vector / np.linalg.norm(vector)


def render_original(objects):
    return render_drawings(create_plain_environment((480 * SCALE, 640 * SCALE)), objects)[0]


def show_objects(harness, objects):
    camera, original = harness.devices.camera, render_original(objects)
    camera.frame = cv2.resize(original, (640, 480), interpolation=cv2.INTER_AREA)
    camera.decode_original = lambda: original
    harness.run_for(0.8)


@pytest.mark.slow
def test_the_table_embeds_and_teaches_from_the_original(tmp_path):
    recorder = CropRecorder()
    with LoopHarness(tmp_path / "state", encoder=recorder) as harness:
        show_objects(harness, OBJECTS)
        assert len(recorder.crops) == len(OBJECTS)
        assert min(map(len, recorder.crops)) > MIN_SHARP_CROP_PIXELS
        harness.devices.camera.decode_original = lambda: pytest.fail("an unchanged frame was decoded")
        harness.run_for(1)
        harness.loop.post_event(TeachRequest())
        show_objects(harness, OBJECTS[:2])
        harness.type_text("my mascot")
        harness.press_button(GREEN)
    run_cli("pull", tmp_path / "state", "--into", tmp_path / "rounds")
    (lesson,) = rounds.load_dataset(tmp_path / "rounds").episodes
    crop = decode_jpeg(lesson.crop)
    live = min((live for live in recorder.crops if live.shape == crop.shape), key=lambda live: cv2.norm(live, crop))
    blurred = cv2.resize(
        cv2.resize(live, None, fx=1 / SCALE, fy=1 / SCALE, interpolation=cv2.INTER_AREA), live.shape[:2]
    )
    assert cv2.absdiff(crop, live).mean() < 0.75 * cv2.absdiff(blurred, live).mean()


@pytest.mark.slow
def test_an_example_from_a_small_frame_still_matches(tmp_path):
    encoder = load_installed_encoder() or skip_or_fail("the image encoder")
    frame = cv2.resize(render_original(OBJECTS), (640, 480), interpolation=cv2.INTER_AREA)
    scene = Detector().detect_scene(frame)
    example = encoder.embed_crop(crop_object(frame, scene, scene.objects[find_object_at(scene, (470, 350))]))
    shutil.unpack_archive(ROOT / "tests/data/release-2/files.tar.xz", tmp_path)  # its bundle has examples
    (tmp_path / "state/calibration.json").unlink()
    (tmp_path / "state/empty-table.png").unlink()
    with LoopHarness(tmp_path / "state", encoder=encoder) as harness:
        show_objects(harness, OBJECTS)
        scene = harness.loop.dialogue.table.scene
    logits = np.zeros((1, len(scene)))
    ExemplarClassifier({"mascot": [example]}).overwrite_logits(logits, {"mascot": 0}, scene)
    index = find_object_at(scene, (470, 350))
    assert np.flatnonzero(logits > 0).tolist() == [index]
    matched_cosine = COSINE_THRESHOLD + logits[0, index] / SLOPE
    assert matched_cosine > 0.98 > example @ scene.objects[index].embedding


def test_a_lessons_crop_shows_no_print_beside_the_object():
    original = np.full((1440, 1920, 3), 200, np.uint8)
    original[300:330, 570:600] = 0  # within the object's bounding box
    cv2.fillPoly(original, [np.array([(300, 300), (300, 600), (600, 600)])], (255, 0, 0))
    image = cv2.resize(original, (640, 480), interpolation=cv2.INTER_AREA)
    obj = SceneObject(7, 130, 170, (255, 0, 0), traits={"area": 5000}, outline=((100, 100), (100, 200), (200, 200)))
    scene = Scene(640, 480, (obj,))
    content = encode_round_image(image, scene, obj.id, original)
    assert decode_jpeg(content).shape == image.shape
    assert decode_jpeg(extract_lesson_crop(content))[..., 0].min() > 100
    assert extract_lesson_crop(encode_round_image(image, scene, None, original)) is None
    assert extract_lesson_crop(encode_jpeg(image, comment=b"from another program")) is None


@pytest.mark.slow
def test_a_lesson_from_a_photo_has_a_sharp_crop():
    capture = lessons.capture_photo("photo.png", encode_png(render_original(OBJECTS)))
    _, content = lessons.create_lesson(capture, capture.scene.objects[0].id, "mascot")
    assert decode_jpeg(content).shape == (480, 640, 3)
    assert len(decode_jpeg(extract_lesson_crop(content))) > MIN_SHARP_CROP_PIXELS


def test_the_demos_original_lacks_a_lifted_object():
    photo = render_original(OBJECTS)
    table = PhotoTable(photo)
    assert np.array_equal(table.decode_original(), photo)
    table.apply_action("lift", 480 / 640, 130 / 480)
    original, expected = table.decode_original(), render_original(OBJECTS[::2])
    assert np.array_equal(original[:, :1000], photo[:, :1000])
    assert cv2.absdiff(original, expected).max() < 40


def test_an_original_is_freed_with_its_frame():
    originals, frame = OriginalFrames(), np.zeros((4, 4, 3), np.uint8)
    originals.add_frame(frame, lambda: np.zeros((8, 8, 3), np.uint8))
    reference = weakref.ref(originals.get_decoder(frame))
    assert reference()().shape == (8, 8, 3)
    del frame
    assert reference() is None
