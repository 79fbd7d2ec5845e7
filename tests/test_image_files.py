"""Colour profiles, AVIF and unsupported formats."""

import json
import struct

import cv2
import numpy as np
import pytest
from harness import PIECES, TABLE_IMAGE
from icc_profiles import build_cmyk_profile, build_grey_profile, build_rgb_profile, encode_image, linearize_srgb
from PIL import Image

import regctl
from appliance.core.errors import InputError, UnsupportedFormatError
from appliance.devices.recorded import RecordedCamera, Recording
from appliance.vision.image_io import read_image
from regctl.console.lessons import capture_photo
from regctl.data.episodes import read_episodes
from regctl.evaluation.scoring import list_labelled_photos

PATCH_COLOURS = np.array([[(205, 55, 50), (60, 160, 80), (40, 100, 205)], [(240, 205, 70), (128,) * 3, (250,) * 3]])
PATCHES = PATCH_COLOURS.repeat(32, axis=0).repeat(32, axis=1).astype(np.uint8)


def create_image(values):
    return Image.fromarray((values * 255).round().astype(np.uint8))


def measure_patch_error(path, expected=PATCH_COLOURS):
    return np.abs(read_image(path)[16::32, 16::32].astype(int) - expected).max()


def write_avif_with_nclx(path, image, primaries_code, transfer_code):
    image.save(path, quality=95)
    content = path.read_bytes()
    offset = content.index(b"colrnclx") + 8
    path.write_bytes(content[:offset] + struct.pack(">HH", primaries_code, transfer_code) + content[offset + 4 :])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif"])
@pytest.mark.parametrize("space_name", ["display-p3", "adobe-rgb", "prophoto"])
def test_rgb_profile_is_applied(tmp_path, space_name, suffix):
    image, path = create_image(encode_image(PATCHES, space_name)), tmp_path / f"photo.{suffix}"
    options = {} if suffix == "tif" else {"quality": 98}
    image.save(path, **options)
    assert measure_patch_error(path) > 15
    image.save(path, icc_profile=build_rgb_profile(space_name), **options)
    assert measure_patch_error(path) <= 6


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_profile_is_applied_with_transparency_or_a_palette(tmp_path, mode):
    image = create_image(encode_image(PATCHES, "prophoto")).quantize().convert(mode)
    expected = PATCH_COLOURS.copy()
    if mode == "RGBA":
        image.paste((0, 0, 0, 0), (0, 0, 32, 32))
        expected[0, 0] = 255
    image.save(tmp_path / "photo.png", icc_profile=build_rgb_profile("prophoto"))
    assert measure_patch_error(tmp_path / "photo.png", expected) <= 3


@pytest.mark.parametrize("mode", ["L", "LA", "I;16"])
def test_grey_profile_is_applied(tmp_path, mode):
    linear = linearize_srgb(PATCHES[..., 0])
    image = (
        Image.fromarray((linear * 65535).astype(np.uint16)) if mode == "I;16" else create_image(linear).convert(mode)
    )
    image.save(tmp_path / "grey.png", icc_profile=build_grey_profile(gamma=1))
    assert measure_patch_error(tmp_path / "grey.png", PATCH_COLOURS[..., :1]) <= 3


def test_cmyk_profile_is_applied(tmp_path):
    profile = build_cmyk_profile(cyan_ink_lab=(54, 81, 70))  # sRGB's red, so that only the profile can explain it
    Image.new("CMYK", (32, 32), (255, 0, 0, 0)).save(tmp_path / "print.jpg", icc_profile=profile)
    assert measure_patch_error(tmp_path / "print.jpg", (255, 0, 0)) <= 10


@pytest.mark.parametrize(
    "profile",
    [b"corrupt", build_rgb_profile("prophoto")[:150], build_grey_profile(1), build_cmyk_profile((50, 0, 0))],
    ids=["corrupt", "truncated", "grey", "cmyk"],
)
def test_unusable_profile_is_ignored(tmp_path, profile):
    Image.fromarray(PATCHES).save(tmp_path / "photo.png", icc_profile=profile)
    assert measure_patch_error(tmp_path / "photo.png") == 0


@pytest.mark.parametrize(("space_name", "primaries_code"), [("display-p3", 12), ("bt2020", 9)])
def test_avif_primaries_are_applied_without_a_profile(tmp_path, space_name, primaries_code):
    write_avif_with_nclx(tmp_path / "a.avif", create_image(encode_image(PATCHES, space_name)), primaries_code, 13)
    assert measure_patch_error(tmp_path / "a.avif") <= 6


@pytest.mark.slow
def test_48_megapixel_avif_is_read(tmp_path):
    Image.new("L", (8064, 6048), 99).save(tmp_path / "a.avif", speed=10)
    assert read_image(tmp_path / "a.avif").shape == (6048, 8064, 3)


def test_hdr_avif_is_refused_by_name(tmp_path):
    write_avif_with_nclx(tmp_path / "a.avif", Image.fromarray(PATCHES), 9, 16)
    with pytest.raises(UnsupportedFormatError, match=r"a.avif: .*PQ"):
        read_image(tmp_path / "a.avif")


@pytest.mark.parametrize(
    ("header", "format_name"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heix", "HEIC"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        (b"GIF89a", "GIF"),
        (b"%PDF-1.7", "PDF"),
    ],
)
def test_unsupported_format_is_named_whatever_its_suffix(tmp_path, header, format_name):
    (tmp_path / "photo.jpg").write_bytes(header + bytes(99))
    with pytest.raises(UnsupportedFormatError, match=f"photo.jpg: .*{format_name}"):
        read_image(tmp_path / "photo.jpg")


@pytest.mark.parametrize("suffix", ["avif", "jpg", "png", "webp"])
def test_corrupt_files_raise_only_input_error(tmp_path, suffix):
    path, rng = tmp_path / f"photo.{suffix}", np.random.default_rng(0)
    Image.fromarray(PATCHES).save(path, icc_profile=build_rgb_profile("prophoto"))
    content = np.frombuffer(path.read_bytes(), np.uint8)
    rejected_count = 0
    for _ in range(60):
        corrupted = content.copy()
        corrupted[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        path.write_bytes(corrupted[: rng.choice([len(content), rng.integers(len(content))])].tobytes())
        try:
            assert read_image(path).shape[2] == 3
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 60


@pytest.mark.slow
def test_rotated_avif_with_a_profile_through_every_entry_point(tmp_path, detector):
    path, exif = tmp_path / "phone.avif", Image.Exif()
    exif[0x0112] = 6
    image = create_image(encode_image(TABLE_IMAGE, "prophoto")).rotate(90, expand=True)
    image.save(path, exif=exif, icc_profile=build_rgb_profile("prophoto"), quality=90, speed=10)
    episode = {"text": "the red cross", "image": path.name, "target_at": PIECES[0].find_interior_point()}
    (tmp_path / "episodes.jsonl").write_text(json.dumps(episode))
    (tmp_path / "recording.jsonl").write_text(json.dumps({"frame": path.name}))
    (tmp_path / "phone.json").write_text(json.dumps({"objects": []}))
    scenes = [
        regctl.see(path).scene,
        read_episodes([tmp_path / "episodes.jsonl"])[0].scene,
        detector.detect_scene(RecordedCamera(Recording(tmp_path)).read(0)),
        capture_photo(path.name, path.read_bytes()).scene,
    ]
    expected_objects = detector.detect_scene(TABLE_IMAGE).objects
    assert expected_objects
    for scene in scenes:
        for expected in expected_objects:
            nearest = min(scene.objects, key=lambda obj: np.hypot(obj.x - expected.x, obj.y - expected.y))
            assert cv2.norm(np.subtract(nearest.rgb, expected.rgb)) < 10
    assert list_labelled_photos([tmp_path]) == [path]
