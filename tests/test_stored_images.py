"""Text of any size is illegible in a stored image, while colours and positions are kept."""

import subprocess
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from harness import PIECES, SCENE, STAGE, TABLE_IMAGE
from PIL import Image, ImageDraw, ImageFont

from appliance.core.scene import Scene
from appliance.vision.detector import find_object_at
from appliance.vision.image_io import read_image, write_image
from appliance.vision.redaction import redact_image
from regctl.simulation.outlines import create_pentomino
from regctl.simulation.renderer import render_table


def render_text(text, font_size, ink=(0, 0, 0), card_colour=None):
    image = Image.new("RGB", (640, 480), (220, 220, 215))
    draw = ImageDraw.Draw(image)
    if card_colour:
        draw.rectangle((70, 110, 570, 370), card_colour)
    draw.text((320, 240), text, ink, ImageFont.load_default(font_size), anchor="mm", stroke_width=font_size // 30)
    return np.asarray(image)


def normalize_contrast(image):
    return cv2.normalize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None, 0, 255, cv2.NORM_MINMAX)


def measure_min_solidity(image):
    """Return the least ratio of area to convex hull among the dark shapes. It is near 1 only if none is a glyph."""
    contours = cv2.findContours(np.uint8(normalize_contrast(image) < 128), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return min(cv2.contourArea(c) / cv2.contourArea(cv2.convexHull(c)) for c in contours if len(c) > 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    "style", [{}, {"ink": (250, 250, 250), "card_colour": (20, 20, 30)}], ids=["on the table", "on a card"]
)
@pytest.mark.parametrize(("text", "font_size"), [("SECRET", 110), ("HELP", 170), ("4729", 180), ("PAY", 230)])
def test_tesseract_cannot_read_large_text(tmp_path, find_program, detector, text, font_size, style):
    def run_ocr(image):
        write_image(tmp_path / "text.png", cv2.resize(normalize_contrast(image[120:360, 80:560]), None, fx=0.3, fy=0.3))
        command = [find_program("tesseract"), tmp_path / "text.png", "-", "--psm", "7"]
        return subprocess.run(command, capture_output=True, text=True).stdout

    image = render_text(text, font_size, **style)
    assert text in run_ocr(image)
    recognised = run_ocr(redact_image(image, detector.detect_scene(image)))
    assert not [pair for pair in map("".join, pairwise(text)) if pair in recognised]


@pytest.mark.parametrize(("ink", "noise"), [((0, 0, 0), 3), ((110, 70, 30), 8)])
def test_blurred_noisy_glyphs_lose_their_shape(detector, ink, noise):
    image = cv2.GaussianBlur(render_text("4F7K", 180, ink) * np.linspace(0.85, 1, 640)[:, None], None, 1.3)
    image = (image + np.random.default_rng(0).normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8)
    assert measure_min_solidity(image) < 0.7
    assert measure_min_solidity(redact_image(image, detector.detect_scene(image))) > 0.93


def test_dark_everyday_objects_keep_their_outlines(data_directory, detector):
    image = read_image(data_directory / "photos/everyday/a21l63-1.jpg")
    image = cv2.resize(image, None, fx=640 / image.shape[1], fy=640 / image.shape[1], interpolation=cv2.INTER_AREA)
    scene = detector.detect_scene(image)
    original, stored = (normalize_contrast(each) < 128 for each in (image, redact_image(image, scene)))
    assert (original & stored).sum() / (original | stored).sum() > 0.8


@pytest.mark.parametrize(("text", "font_size"), [("LIFT", 200), ("42", 420), ("7", 560)])
def test_undetected_text_is_erased(text, font_size):
    stored = redact_image(render_text(text, font_size), Scene(640, 480, ()))
    assert np.ptp(stored, axis=(0, 1)).max() <= 3


@pytest.mark.parametrize(("text", "font_size"), [("L T", 260), ("7", 420)])
def test_detected_glyphs_lose_their_shape(detector, text, font_size):
    image = render_text(text, font_size, ink=(200, 30, 30))
    assert measure_min_solidity(image) < 0.7
    assert measure_min_solidity(redact_image(image, detector.detect_scene(image))) > 0.93


def test_a_word_of_pentomino_shaped_glyphs_loses_their_shapes(detector):
    glyphs = [
        replace(PIECES[0], outline=create_pentomino(letter), angle=0, x=130 + 125 * index, y=240)
        for index, letter in enumerate("TUXZ")
    ]
    image = render_table(STAGE, glyphs)[0]
    scene = detector.detect_scene(image)
    assert [obj.is_pentomino for obj in scene.objects] == [True] * 4
    assert measure_min_solidity(redact_image(image, scene)) > 0.93


def test_pentominoes_keep_their_colours_positions_and_letters(detector):
    scene = detector.detect_scene(TABLE_IMAGE)
    stored_scene = detector.detect_scene(redact_image(TABLE_IMAGE, scene))
    for piece in PIECES:
        original, stored = (
            each.objects[find_object_at(each, piece.find_interior_point())] for each in (scene, stored_scene)
        )
        assert max(stored.shape, key=stored.shape.get) == piece.kind
        assert np.abs(np.subtract(stored.rgb, original.rgb)).max() < 12
        assert np.hypot(stored.x - original.x, stored.y - original.y) < 3


def test_only_the_taught_object_keeps_its_pixels(detector):
    image = TABLE_IMAGE + np.random.default_rng(0).integers(0, 12, TABLE_IMAGE.shape, np.uint8)
    scene = detector.detect_scene(image)
    stored = redact_image(
        image, scene, preserved_id=scene.objects[find_object_at(scene, PIECES[0].find_interior_point())].id
    )
    windows = [
        np.s_[y - 4 : y + 4, x - 4 : x + 4] for x, y in (map(int, piece.find_interior_point()) for piece in PIECES)
    ]
    assert [np.array_equal(stored[window], image[window]) for window in windows] == [True] + [False] * 11


def test_objects_of_a_stored_scene_are_drawn_without_outlines():
    assert np.abs(redact_image(TABLE_IMAGE, SCENE)[90, 95].astype(int) - TABLE_IMAGE[90, 95]).max() < 30
