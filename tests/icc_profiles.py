"""Minimal ICC version 2 profiles, built from published primaries, and the encoding of sRGB images for them."""

import struct

import numpy as np

D65, D50 = (0.3127, 0.329), (0.3457, 0.3585)
SRGB = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)), D65
# The chromaticities of the primaries and of white, and the gamma.
COLOUR_SPACES = {
    "display-p3": (((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)), D65, 2.2),
    "adobe-rgb": (((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)), D65, 563 / 256),
    "prophoto": (((0.7347, 0.2653), (0.1596, 0.8404), (0.0366, 0.0001)), D50, 1.8),
    "bt2020": (((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)), D65, 2.2),
}
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def convert_to_xyz(x, y):
    return np.array([x / y, 1, (1 - x - y) / y])


def compute_rgb_to_xyz(primaries, white):
    """Return the matrix from linear RGB to XYZ, adapted to D50."""
    matrix = np.column_stack([convert_to_xyz(*primary) for primary in primaries])
    matrix *= np.linalg.solve(matrix, convert_to_xyz(*white))
    gains = BRADFORD @ convert_to_xyz(*D50) / (BRADFORD @ convert_to_xyz(*white))
    return np.linalg.inv(BRADFORD) @ np.diag(gains) @ BRADFORD @ matrix


def linearize_srgb(image):
    return np.where(image <= 10, image / 255 / 12.92, ((image / 255 + 0.055) / 1.055) ** 2.4)


def encode_image(srgb_image, space_name):
    """Return the same colours in that colour space, from 0 to 1."""
    primaries, white, gamma = COLOUR_SPACES[space_name]
    matrix = np.linalg.solve(compute_rgb_to_xyz(primaries, white), compute_rgb_to_xyz(*SRGB))
    return np.clip(linearize_srgb(srgb_image) @ matrix.T, 0, 1) ** (1 / gamma)


def pack_fixed_point(values):
    return b"".join(struct.pack(">i", round(value * 65536)) for value in values)


def pack_gamma(gamma):
    return b"curv" + struct.pack(">IIHH", 0, 1, round(gamma * 256), 0)


def pack_profile(signature, tags, connection_space=b"XYZ "):
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(content))
        body += content
    header = struct.pack(">III", 128 + len(table) + len(body), 0, 0x02100000) + b"scnr" + signature + connection_space
    header = (header.ljust(36, b"\0") + b"acsp").ljust(68, b"\0") + pack_fixed_point(convert_to_xyz(*D50))
    return header.ljust(128, b"\0") + table + body


def build_rgb_profile(space_name):
    primaries, white, gamma = COLOUR_SPACES[space_name]
    tags = {}
    for channel, column in zip((b"r", b"g", b"b"), compute_rgb_to_xyz(primaries, white).T, strict=True):
        tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + pack_fixed_point(column), channel + b"TRC": pack_gamma(gamma)}
    return pack_profile(b"RGB ", tags)


def build_grey_profile(gamma):
    return pack_profile(b"GRAY", {b"kTRC": pack_gamma(gamma)})


def build_cmyk_profile(cyan_ink_lab):
    """Return a profile in which pure cyan has the CIELAB colour `cyan_ink_lab` and any other ink prints black."""
    corners = np.tile([0.0, 0, 0], (16, 1))
    corners[0], corners[8] = (100, 0, 0), cyan_ink_lab
    lookup_table = (corners * [2.55, 1, 1] + [0, 128, 128]).round().astype(np.uint8).tobytes()
    ramp = bytes(range(256))
    tag = (
        b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + pack_fixed_point(np.eye(3).ravel()) + ramp * 4 + lookup_table + ramp * 3
    )
    return pack_profile(b"CMYK", {b"A2B0": tag}, b"Lab ")
