"""Rendered heaps of drawings, and a refiner that returns their true labels."""

from dataclasses import replace

import cv2
import numpy as np

from appliance.vision.detector import find_object_at
from appliance.vision.labelled_frame import Evidence, LabelCanvas, get_fast_evidence
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings
from regctl.simulation.hands import Hand
from regctl.simulation.heaps import compute_visible_masks, lay_out_heap
from regctl.simulation.renderer import render_table
from regctl.simulation.tabletop import create_plain_environment

SHAPE = (480, 640)
ENVIRONMENT = create_plain_environment(SHAPE)
NOISE = np.random.default_rng(0).normal(0, 2, (*SHAPE, 3)).round().astype(np.int16)

BOOK, KEY = 0, 1  # indices in a heap
APPLE = create_drawing_piece("apple", 20, 70, 70)  # clear of the heap
EVENTS = ("picked_up", "put_back", "moved", "appeared", "covered", "removed")


def get_events(change):
    return {name: getattr(change, name) for name in EVENTS if getattr(change, name)}


class TrueRefiner:
    """Returns the renderer's labels for each image of a CrowdedTable. `regions` records the region of each call."""

    def __init__(self):
        self.regions, self._masks = [], {}

    def add_image(self, image, masks):
        self._masks[image[::16, ::16].tobytes()] = masks

    def needs_refinement(self, segmentation, region=None):
        return True

    def find_uncertain_labels(self, segmentation):
        areas = np.bincount(segmentation.labels.ravel())[1:]
        return (get_fast_evidence(segmentation)[1:] == Evidence.FAST) | (areas > 0.06 * segmentation.labels.size)

    def refine_segmentation(self, image, segmentation, region=None):
        self.regions.append(region)
        canvas = LabelCanvas(np.zeros_like(segmentation.labels), np.zeros(0), np.zeros(1, int))
        for mask in self._masks[image[::16, ::16].tobytes()]:
            small_mask = cv2.resize(mask.astype(np.float32), canvas.labels.shape[::-1], interpolation=cv2.INTER_AREA)
            canvas.add_label(small_mask > 0.5, 0.9, Evidence.REFINED)
        return canvas.build_segmentation(segmentation)[0]


class CrowdedTable:
    """A heap of `count` drawings, bottom first, which starts with a book and a key on it."""

    def __init__(self, seed, count=6, environment=ENVIRONMENT):
        self.rng, self.refiner, self.environment = np.random.default_rng(seed), TrueRefiner(), environment
        self.pieces = lay_out_heap(self.rng, SHAPE, count)
        self.gain, self.shift = 1.0, (0, 0)

    def render_image(self, hand_over=None):
        """Return a frame with new noise, and with a hand that reaches for the piece `hand_over`."""
        image = render_drawings(self.environment, self.pieces)[0]
        if hand_over:
            hand = Hand(hand_over.x, hand_over.y - 30, np.pi / 2, 90, 5)
            image = render_table(replace(self.environment, table=image / np.float32(255)), [], [hand])[0]
        noise = np.roll(NOISE, self.rng.integers(1, 400), 0)
        image = self._translate(cv2.add(cv2.convertScaleAbs(image, alpha=self.gain), noise, dtype=cv2.CV_8U))
        if not hand_over:  # so the refiner raises KeyError for an image with a hand
            self.refiner.add_image(image, self.get_masks())
        return image

    def get_masks(self):
        return [self._translate(mask) for mask in compute_visible_masks(self.pieces, SHAPE)]

    def find_ids(self, scene):
        """Return the id in `scene` of each piece, or None where there is no object."""
        points = [
            cv2.minMaxLoc(cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3))[3] for mask in self.get_masks()
        ]
        indices = [find_object_at(scene, point) for point in points]
        return [None if index is None else scene.objects[index].id for index in indices]

    def is_scene_true(self, scene):
        """Return whether the objects of `scene` are the pieces, one to one."""
        return sorted(self.find_ids(scene), key=str) == sorted((obj.id for obj in scene.objects), key=str)

    def _translate(self, image):
        return np.roll(image, self.shift, (0, 1))
