"""Fixture files written by release 0.1.0. data/release-1/README.md describes them."""

import shutil

from harness import ROOT


def unpack_release_1(directory):
    shutil.unpack_archive(ROOT / "tests/data/release-1/files.tar.xz", directory)
    return directory
