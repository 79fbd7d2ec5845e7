"""Simulated cameras for the demo, whose objects a pointer can drag and pick up."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from appliance.core.arrays import Array, LabelMap, RgbImage
from appliance.devices.recorded import RecordedCamera
from appliance.vision.detector import find_object_at
from regctl.data.perception import perceive_scene
from regctl.simulation.drawn_tables import lay_out_drawings, render_drawings
from regctl.simulation.heaps import SUPPORTED, lay_out_heap
from regctl.simulation.inpainting import EditablePhoto, extend_over_shadows
from regctl.simulation.layout import lay_out_pentominoes
from regctl.simulation.pieces import Piece
from regctl.simulation.renderer import RenderEnvironment, render_table
from regctl.simulation.surfaces import sample_grain

FRAME_SHAPE = (720, 960)
MAX_PHOTO_SIDE_PIXELS = 1280
MIN_WITHHOLDING_SECONDS = 1.5  # vision starts only once the image has been still
DRAWING_LAYOUTS = {"things": lay_out_drawings, "crowded": lay_out_heap}


def create_plain_environment(shape: tuple[int, int]) -> RenderEnvironment:
    """Return a deterministic environment of `shape` (height, width): a light cloth under even lighting."""
    texture = 1 + 0.007 * sample_grain(np.random.default_rng(0), shape, 0.02, 1.5)
    table = texture[..., None] * np.array([0.9, 0.895, 0.875], np.float32)
    return RenderEnvironment(
        table,
        np.ones((1, 1, 1), np.float32),
        np.array([-0.25, -0.35]),
        shadow_strength=0.25,
        shadow_softness=0.2,
        perspective=0.35,
    )


class RenderedTable(RecordedCamera):
    """A camera that renders `count` movable pieces."""

    kind = "rendered"

    def __init__(self, count: int, seed: int, shape: tuple[int, int] = FRAME_SHAPE, layout: str = "") -> None:
        """`layout` is a key of DRAWING_LAYOUTS, or anything else for pentominoes."""
        super().__init__()
        self._rng, self._count, self.environment = np.random.default_rng(seed), count, create_plain_environment(shape)
        self.pieces: list[Piece] = []  # bottom first
        self.lifted: list[tuple[int, Piece]] = []  # each with the index that it had in `pieces`
        self._grabbed_index = 0
        self._withheld_pieces: list[Piece] = []
        self._release_time: float | None = None
        self._drag: tuple[Piece, Array, Array] | None = None  # (piece, grab offset, background)
        self.apply_action("shuffle", 0, 0, layout)

    def read(self, now: float) -> RgbImage | None:
        """Return the current RGB frame, or None during a drag, since a real hand would prevent a stable frame."""
        return None if self._drag else super().read(now)

    def apply_action(self, action: str, x: float, y: float, text: str = "") -> None:
        """Apply grab, drag, drop, lift, put_back or shuffle at (`x`, `y`), given as fractions of the frame.

        For shuffle, `text` is the layout.
        """
        point = np.array([x, y]) * self.environment.shape[::-1]
        if action == "grab":
            self._start_drag(point)
            return
        if self._drag and action in ("drag", "drop"):
            piece, grab_offset, background = self._drag
            x, y = np.clip(
                point - grab_offset, 1.5 * piece.cell, np.array(self.environment.shape[::-1]) - 1.5 * piece.cell
            )
            self.pieces[-1] = replace(piece, x=x, y=y)
            if action == "drag":
                self.frame = self._render_frame(replace(self.environment, table=background), self.pieces[-1:])[0]
                return
        elif self._drag and action == "lift":
            self.lifted.append((self._grabbed_index, self.pieces.pop()))
        elif action == "put_back":
            while self.lifted:  # each returns to its layer, or a book would hide the key that lay on it
                self.pieces.insert(*self.lifted.pop())
        elif action == "shuffle":
            self._use_drawings = text in DRAWING_LAYOUTS
            lay_out = DRAWING_LAYOUTS[text] if self._use_drawings else lay_out_pentominoes
            self.pieces, self.lifted = lay_out(self._rng, self.environment.shape, self._count), []
            self._withheld_pieces = [piece for piece in self.pieces if text == "crowded" and piece.kind == SUPPORTED]
            self.pieces = [piece for piece in self.pieces if piece not in self._withheld_pieces]
            self._release_time = None
        else:
            return
        self._drag = None
        self.frame, self._label_map = self._render_frame(self.environment, self.pieces)

    def release_withheld_pieces(self, now: float, is_scene_final: bool) -> None:
        """Lay the heap's key on its book once the rest has been seen. In a single frame it would look like print.

        `now` is in seconds, and `is_scene_final` says that vision has no work pending.
        """
        if self._release_time is None:
            self._release_time = now + MIN_WITHHOLDING_SECONDS
        if self._withheld_pieces and is_scene_final and now >= self._release_time and not self._drag:
            self.pieces, self._withheld_pieces = self.pieces + self._withheld_pieces, []
            self.frame, self._label_map = self._render_frame(self.environment, self.pieces)

    def _render_frame(self, environment: RenderEnvironment, pieces: list[Piece]) -> tuple[RgbImage, LabelMap]:
        return render_drawings(environment, pieces) if self._use_drawings else render_table(environment, pieces)

    def _start_drag(self, point: Array) -> None:
        x, y = np.minimum(point.astype(int), np.array(self.environment.shape[::-1]) - 1)
        if self._drag is None and (label := int(self._label_map[y, x])):
            self._grabbed_index = label - 1
            piece = self.pieces.pop(self._grabbed_index)
            self._drag = (
                piece,
                point - (piece.x, piece.y),
                self._render_frame(self.environment, self.pieces)[0] / np.float32(255),
            )
            self.pieces.append(piece)


class PhotoTable(RecordedCamera):
    """A camera that shows `photo`. A lifted object is inpainted, so vision must detect the pick-up."""

    kind = "photo"

    def __init__(self, photo: RgbImage) -> None:
        super().__init__()
        scale = min(1, MAX_PHOTO_SIDE_PIXELS / max(photo.shape))
        self.frame = np.asarray(cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)
        self._scene = perceive_scene(self.frame, should_embed=False)
        label_map = np.zeros(self.frame.shape[:2], np.int32)
        outlines = [np.array(obj.outline, np.int32) for obj in self._scene.objects]
        for index in np.argsort([-cv2.contourArea(outline) for outline in outlines]).tolist():  # enclosed ones last
            cv2.fillPoly(label_map, [outlines[index]], (index + 1,))
        self._photo = EditablePhoto(self.frame, label_map, extend_over_shadows(label_map, len(self._scene)))
        self.lifted: list[int] = []
        self._original = photo if scale < 1 else None
        self._show_frame()

    def _show_frame(self) -> None:
        self.frame = self._photo.render_without(self.lifted)
        if self._original is not None:
            self.decode_original = partial(_copy_edits, self._photo.render_without([]), self.frame, self._original)

    def apply_action(self, action: str, x: float, y: float, text: str = "") -> None:
        """Apply lift or put_back at (`x`, `y`), given as fractions of the frame."""
        index = find_object_at(self._scene, (x * self._scene.width, y * self._scene.height))
        if action == "put_back":
            self.lifted = []
        elif action == "lift" and index is not None and index not in self.lifted:
            self.lifted.append(index)
        else:
            return
        self._show_frame()


def _copy_edits(frame: RgbImage, edited_frame: RgbImage, original: RgbImage) -> RgbImage:
    """Return `original`, which is `frame` at a higher resolution, with the pixels that differ in `edited_frame`."""
    if edited_frame is frame:
        return original
    size = original.shape[1::-1]
    mask = cv2.resize((frame != edited_frame).any(axis=2).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    return np.asarray(cv2.copyTo(cv2.resize(edited_frame, size), mask, original.copy()), np.uint8)
