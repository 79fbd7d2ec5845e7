"""Migrations of the speech data that earlier releases stored."""

import contextlib
from pathlib import Path

from appliance.speech.voice import CACHE_SUFFIX


def remove_legacy_phrases(cache_directory: Path) -> None:
    """Delete unversioned caches under `cache_directory`: a hashed file name does not reveal a private phrase."""
    for pattern in ("*/*.pcm", "*/.*.part"):
        for path in cache_directory.glob(pattern):
            if not path.parent.name.endswith(CACHE_SUFFIX):
                with contextlib.suppress(OSError):  # a read-only card must not stop the games
                    path.unlink()
