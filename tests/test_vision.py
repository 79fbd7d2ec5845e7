"""Detection, naming, grouping and image quality on rendered tables."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import LAYOUT, PIECES, STAGE, TABLE_IMAGE, run_cli_expecting_error, run_cli_json, run_cli_raising
from PIL import Image

from appliance.core.errors import CorruptFileError, InputError, LimitError, NotFoundError, UnsupportedFormatError
from appliance.core.scene import Scene, SceneObject
from appliance.lexicon.naming import choose_display_names
from appliance.vision.detector import find_object_at
from appliance.vision.groups import find_groups
from appliance.vision.image_io import read_image
from appliance.vision.overlay import draw_detections, find_visible_points
from appliance.vision.quality import diagnose_image_quality
from regctl.simulation.outlines import PENTOMINOES, create_pentomino, create_rectangle
from regctl.simulation.renderer import render_table, sample_environment


def name_pieces(bundle, scene):
    object_names = choose_display_names(bundle, scene)
    return [" ".join(object_names[find_object_at(scene, piece.find_interior_point())]) for piece in PIECES]


@pytest.mark.parametrize("gains", [(1, 1, 1), (1.1, 0.95, 0.72), (0.8, 0.92, 1.1), (0.4, 0.4, 0.4)])
def test_names_are_invariant_to_the_illuminant(bundle, detector, gains):
    scene = detector.detect_scene(np.clip(TABLE_IMAGE * gains, 0, 255).astype(np.uint8))
    assert (len(scene), name_pieces(bundle, scene)) == (12, LAYOUT)


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080)])
@pytest.mark.parametrize("table", [(207, 207, 202), (255, 255, 255), (190, 160, 120)])
def test_flat_pieces_in_a_noise_free_image(detector, size, table):
    image, cell = np.full((*size[::-1], 3), table, np.uint8), size[1] // 20
    shapes = {(20, 90, 190): (5, 1), (40, 160, 50): (1, 4), (200, 40, 40): (2, 2), (130, 50, 170): (3, 2)}
    for index, (colour, (width, height)) in enumerate(shapes.items()):
        left, top = size[0] * (1 + 3 * (index % 2)) // 6, size[1] * (1 + 2 * (index // 2)) // 5
        image[top : top + height * cell, left : left + width * cell] = colour
    assert len(detector.detect_scene(image)) == len(shapes)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("angle", [0, 0.8, 2.1, 4.4])
def test_all_twelve_letters_at_any_rotation(bundle, detector, angle, mirrored):
    pieces = [
        replace(piece, outline=create_pentomino(letter, mirrored), angle=angle)
        for piece, letter in zip(PIECES, PENTOMINOES, strict=True)
    ]
    scene = detector.detect_scene(render_table(STAGE, pieces)[0])
    assert [
        choose_display_names(bundle, scene)[find_object_at(scene, piece.find_interior_point())][1] for piece in pieces
    ] == list(PENTOMINOES)


def test_other_objects_get_general_shapes(bundle, detector):
    angles = np.linspace(0, 2 * np.pi, 40)
    outlines = [1.6 * np.column_stack([np.cos(angles), np.sin(angles)]), create_rectangle(3, 3), create_rectangle(4, 2)]
    pieces = [replace(piece, outline=outline) for piece, outline in zip(PIECES, outlines, strict=False)]
    scene = detector.detect_scene(render_table(STAGE, pieces)[0])
    assert [choose_display_names(bundle, scene)[find_object_at(scene, (piece.x, piece.y))][1] for piece in pieces] == [
        "round",
        "square",
        "rectangle",
    ]


def test_labels_do_not_occlude_small_objects(bundle, detector):
    image = render_table(STAGE, [replace(piece, outline=create_rectangle(2, 2), cell=11) for piece in PIECES])[0]
    scene = detector.detect_scene(image)
    drawn, (x, y) = draw_detections(image, scene, choose_display_names(bundle, scene)), scene.centres.astype(int).T
    assert (len(scene), (drawn[y, x] == image[y, x]).all()) == (12, True)


def test_the_label_of_an_object_avoids_the_one_that_lies_on_it():
    def create_square(object_id, radius):
        corners = tuple((100 + x * radius, 100 + y * radius) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
        return SceneObject(object_id, 100, 100, (9, 9, 9), outline=corners)

    points = find_visible_points(Scene(200, 200, (create_square(0, 30), create_square(1, 90))))
    upper_offset, lower_offset = np.abs(points - 100).max(axis=1)
    assert upper_offset < 30 < lower_offset < 90


def test_empty_tables_have_no_detections(detector):
    rng = np.random.default_rng(41)
    assert (
        sum(len(detector.detect_scene(render_table(sample_environment(rng, (288, 384)), [])[0])) > 0 for _ in range(30))
        <= 1
    )


def test_groups_have_kinds_and_positions():
    centres = [(50, 50), (90, 50), (130, 50), (500, 300), (500, 340), (250, 420)]
    scene = Scene(
        640,
        480,
        tuple(SceneObject(index, x, y, (0, 0, 0), None, {"area": 900}) for index, (x, y) in enumerate(centres)),
    )
    assert [(group.members, group.kind, group.positions) for group in find_groups(scene)] == [
        ((0, 1, 2), "row", ("left", "middle", "right")),
        ((3, 4), "pair", ("top", "bottom")),
    ]


def test_camera_and_phone_image_formats(tmp_path, bundle, detector):
    image, exif = Image.fromarray(TABLE_IMAGE), Image.Exif()
    exif[0x0112] = 6
    image.resize((4000, 3000)).rotate(90, expand=True).save(tmp_path / "phone.JPG", exif=exif)
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.convert("CMYK").save(tmp_path / "print.jpg", quality=95)
    cv2.imwrite(str(tmp_path / "deep.png"), TABLE_IMAGE[..., ::-1].astype(np.uint16) * 257)
    for name in ("phone.JPG", "alpha.png", "print.jpg", "deep.png"):
        assert name_pieces(bundle, detector.detect_scene(cv2.resize(read_image(tmp_path / name), (640, 480)))) == LAYOUT
    grey = np.asarray(image.convert("L"))
    cv2.imwrite(str(tmp_path / "grey.png"), grey.astype(np.uint16) * 257)
    assert (read_image(tmp_path / "grey.png")[..., 0] == grey).all()


def test_invalid_images_are_rejected_by_name(tmp_path, photo_path):
    (tmp_path / "cut.png").write_bytes(photo_path.read_bytes()[:3000])
    (tmp_path / "text.jpg").write_text("no image")
    Image.fromarray(TABLE_IMAGE).save(tmp_path / "program.jpg", "EPS")
    Image.new("1", (10000, 9000)).save(tmp_path / "huge.png")
    for name, error_type in (
        ("cut.png", CorruptFileError),
        ("text.jpg", UnsupportedFormatError),
        ("program.jpg", UnsupportedFormatError),
        ("huge.png", LimitError),
        ("no.png", NotFoundError),
    ):
        with pytest.raises(error_type, match=name):
            read_image(tmp_path / name)
    assert "cut.png" in run_cli_expecting_error("see", tmp_path / "cut.png")


def test_quality_diagnosis_names_the_problem():
    glaring = cv2.circle(TABLE_IMAGE.copy(), (320, 170), 70, (255, 255, 255), -1)
    views = [TABLE_IMAGE, TABLE_IMAGE // 6, cv2.GaussianBlur(TABLE_IMAGE, (0, 0), 5), glaring]
    assert [[message.split(":")[0] for message in diagnose_image_quality(view, 12)] for view in views] == [
        [],
        ["Too dark"],
        ["Blurred"],
        ["Glare"],
    ]


def test_calibration_crops_and_rotates_to_the_visitor(tmp_path, photo_path):
    options = ("--image", photo_path, "--state", tmp_path / "state", "--out", tmp_path / "view.png")
    result = run_cli_json("calibrate", "--area", "0,0,50,100", "--visitor", "Top", *options)
    assert (result["objects"], result["visitor"], result["advice"]) == (6, "top", [])
    run_cli_raising(InputError, "calibrate", "--area", "0,0,5,5", *options, match="--area")


@pytest.mark.slow
def test_labels_in_any_case(tmp_path, photo_path):
    (tmp_path / "a.png").write_bytes(photo_path.read_bytes())
    label = {"x": PIECES[10].x, "y": PIECES[10].y, "type": "z", "colours": [" Gray."]}
    (tmp_path / "a.json").write_text(json.dumps({"objects": [label]}))
    scores = run_cli_json("eval", tmp_path)["as is"]
    assert (scores["shapes"], scores["colours"]) == (1, 1)
    (tmp_path / "a.json").write_text(json.dumps({"objects": [label | {"x": float("nan")}]}))
    assert "objects.0.x" in run_cli_expecting_error("eval", tmp_path)
