"""Embed each tracked object once, on a worker, and cache its vector by track id."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from appliance.app.workers.pool import WorkerEvent, WorkerPool
from appliance.core.arrays import Array, RgbImage
from appliance.core.errors import RegError
from appliance.core.logs import log_exception
from appliance.core.scene import MAX_OBJECTS, Scene, SceneObject
from appliance.storage.encoders import NO_ENCODER_MESSAGE
from appliance.vision.embedding import FeatureExtractor, attach_embeddings, select_objects_to_embed
from appliance.vision.encoder import crop_object
from appliance.vision.tracking import TableChange

log = logging.getLogger(__name__)
MAX_AREA_RATIO = 1.5  # a larger change of area means that the object was split or merged
# An example from a smaller crop than this often fails to match the same object at full resolution.
MIN_SHARP_CROP_PIXELS = 128


@dataclass(eq=False)
class _CacheEntry:
    area: float  # in pixels
    create_crops: Callable[[], list[RgbImage]] | None  # None once its job has been submitted
    is_done: bool = False
    vector: Array | None = None  # one row for each crop, if there are two


@dataclass(frozen=True)
class EncoderLoaded(WorkerEvent):
    """The loaded `extractor`, or None and the reason in `warning`."""

    extractor: FeatureExtractor | None
    warning: str = ""


@dataclass(frozen=True)
class ObjectEmbedded(WorkerEvent):
    """The `vector` for `entry`, or None and the reason in `warning`."""

    entry: _CacheEntry
    vector: Array | None
    warning: str


class Embedder:
    """Submits one object at a time, so that an object that has left the table before its turn is skipped."""

    def __init__(
        self,
        pool: WorkerPool,
        load_extractor: Callable[[], FeatureExtractor | None],
        on_scene: Callable[[Scene], None],
        has_examples: Callable[[], bool],
    ) -> None:
        """`load_extractor` runs on the worker. `on_scene` receives the latest scene once no vector is under way.

        `has_examples` tells whether the bundle in use has embeddings of taught objects.
        """
        self.warning = ""
        self._on_scene, self._has_examples = on_scene, has_examples
        self._extractor: FeatureExtractor | None = None
        self._cache: OrderedDict[int, _CacheEntry] = OrderedDict()  # by id, least recently used first
        self._scene = Scene(1, 1, ())
        self._selected_entries: dict[int, _CacheEntry] = {}  # of the objects in `_scene` that get a vector
        self._held_ids = frozenset[int]()
        self._worker = pool.create_worker("embedder", is_background=True)
        pool.set_handler(EncoderLoaded, self._set_extractor)
        pool.set_handler(ObjectEmbedded, self._store_vector)
        self._worker.submit("encoder loading", partial(_load_extractor, load_extractor))

    @property
    def is_pending(self) -> bool:
        """Whether an object of the latest scene awaits its vector."""
        return not all(entry.is_done for entry in self._selected_entries.values())

    @property
    def is_running(self) -> bool:
        """Whether a vector is under way, so that `on_scene` will be called."""
        return bool(self._get_queued_entries())

    def submit_change(self, change: TableChange, held_ids: frozenset[int] = frozenset()) -> TableChange:
        """Queue the new objects in `change` but `held_ids`, and return it with the vectors that are already cached."""
        # Ids restart after a calibration. An object that returns, or moves while others appear or move,
        # may be a similar object that has inherited the id.
        swapped = change.moved if change.appeared or len(change.moved) > 1 else ()
        for object_id in (*change.appeared, *change.put_back, *swapped):
            self._cache.pop(object_id, None)
        self._scene, selected = change.scene, select_objects_to_embed(change.scene)
        for obj in selected:
            if change.frame is not None and not self._is_cached(obj):
                create_crops = partial(_crop_from_change, change, obj, self._has_examples())
                self._cache[obj.id] = _CacheEntry(obj.traits["area"], create_crops)
        self._selected_entries = {obj.id: self._cache[obj.id] for obj in selected if obj.id in self._cache}
        self._evict_entries()
        self.set_held_ids(held_ids)
        return replace(change, scene=self._build_scene())

    def set_held_ids(self, held_ids: frozenset[int]) -> None:
        """Keep the objects with `held_ids` pending, since the slow pass may replace them, and embed the others."""
        self._held_ids = held_ids
        self._submit_next_object()

    def _get_queued_entries(self) -> list[_CacheEntry]:
        """Without an extractor, no work is saved by holding an object."""
        entries, held_ids = self._selected_entries.items(), self._held_ids if self._extractor else ()
        return [entry for object_id, entry in entries if not entry.is_done and object_id not in held_ids]

    def _is_cached(self, obj: SceneObject) -> bool:
        entry = self._cache.get(obj.id)
        if entry is None or entry.create_crops or (entry.is_done and entry.vector is None and self._extractor):
            return False  # it is new, its job can still take the latest outline, or the encoder failed on it
        area_ratio = obj.traits["area"] / entry.area
        is_partly_covered = any(obj.id in other.support_ids for other in self._scene.objects)
        return area_ratio < MAX_AREA_RATIO and (area_ratio > 1 / MAX_AREA_RATIO or is_partly_covered)

    def _evict_entries(self) -> None:
        """Drop the unsubmitted entries of absent objects, and the least recently used beyond MAX_OBJECTS."""
        for object_id, entry in list(self._cache.items()):
            if object_id in self._selected_entries:
                self._cache.move_to_end(object_id)
            elif entry.create_crops:
                del self._cache[object_id]
        while len(self._cache) > MAX_OBJECTS:
            self._cache.popitem(last=False)

    def _submit_next_object(self) -> None:
        for entry in self._get_queued_entries():
            if entry.create_crops and not self._worker.pending_count:
                create_crops, entry.create_crops = entry.create_crops, None
                self._worker.submit("embedding", partial(_embed_object, self._extractor, entry, create_crops))

    def _set_extractor(self, event: EncoderLoaded, now: float) -> None:
        self._extractor, self.warning = event.extractor, event.warning
        self._submit_next_object()

    def _store_vector(self, event: ObjectEmbedded, now: float) -> None:
        is_selected = event.entry in self._selected_entries.values()
        event.entry.vector, event.entry.is_done = event.vector, True
        if self._extractor:
            self.warning = event.warning
        self._submit_next_object()
        if is_selected and not self.is_running:
            self._on_scene(self._build_scene())

    def _build_scene(self) -> Scene:
        entries = self._selected_entries.items()
        return attach_embeddings(self._scene, {key: entry.vector for key, entry in entries if entry.vector is not None})


def _load_extractor(load_extractor: Callable[[], FeatureExtractor | None]) -> EncoderLoaded:
    try:
        extractor = load_extractor()
    except Exception as error:  # from I/O or onnxruntime; the games continue without embeddings
        return EncoderLoaded(None, str(error) if isinstance(error, RegError) else f"{NO_ENCODER_MESSAGE} ({error})")
    return EncoderLoaded(extractor, "" if extractor else NO_ENCODER_MESSAGE)


def _crop_from_change(change: TableChange, obj: SceneObject, has_examples: bool) -> list[RgbImage]:
    """Return the sharpest crop. With `has_examples`, which may be from small frames, add a small frame's crop."""
    crops = [crop_object(change.get_sharpest_frame(), change.scene, obj)]
    if has_examples and change.frame is not None and change.decode_original:
        frame_crop = crop_object(change.frame, change.scene, obj)
        crops += [frame_crop] if len(frame_crop) < MIN_SHARP_CROP_PIXELS else []
    return crops


def _embed_object(
    extractor: FeatureExtractor | None, entry: _CacheEntry, create_crops: Callable[[], list[RgbImage]]
) -> ObjectEmbedded:
    try:
        vectors = np.squeeze([extractor.embed_crop(crop) for crop in create_crops()]) if extractor else None
        return ObjectEmbedded(entry, vectors, "")
    except Exception as error:  # the object has no vector until the next table change retries it
        log_exception(log, "the embedding stage failed", error)
        warning = f"the image encoder failed with {type(error).__name__}, so some objects have no names"
        return ObjectEmbedded(entry, None, warning)
