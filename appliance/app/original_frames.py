"""Find the full resolution of a frame that the dialogue still holds, for a lesson."""

import weakref

from appliance.core.arrays import LazyImage, RgbImage


class OriginalFrames:
    """Maps frames, by identity, to their originals. Each original is freed with its frame. Any thread may use it."""

    def __init__(self) -> None:
        self._decoders: dict[int, LazyImage] = {}

    def add_frame(self, frame: RgbImage, decode_original: LazyImage) -> None:
        """Register `decode_original`, which must hold no reference to `frame`."""
        self._decoders[id(frame)] = decode_original
        weakref.finalize(frame, self._decoders.pop, id(frame), None)

    def get_decoder(self, frame: RgbImage | None) -> LazyImage | None:
        """Return the function that decodes the original of `frame`, or None if it has none."""
        return self._decoders.get(id(frame))
