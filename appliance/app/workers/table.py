"""Turn camera frames into grounded tables, on four workers: vision, refinement, embedding and grounding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from appliance.app.active_bundle import ActiveBundle
from appliance.app.vision_pipeline import VisionPipeline
from appliance.app.workers.embedder import Embedder
from appliance.app.workers.pool import WorkerEvent, WorkerPool
from appliance.app.workers.refiner import RefinementRequested, RefinementScheduler, RefinerLoader
from appliance.core.arrays import LazyImage, RgbImage
from appliance.core.scene import Scene
from appliance.dialogue.grounded_table import GroundedTable, ground_table
from appliance.dialogue.manager import DialogueManager
from appliance.storage.bundles import BundleFile
from appliance.vision.embedding import FeatureExtractor, attach_embeddings
from appliance.vision.table_memory import Refinement
from appliance.vision.tracking import TableChange

TIMEOUT_SECONDS = 60.0
MAX_PENDING_GROUNDINGS = 2  # no frame is processed while this many are pending


@dataclass(frozen=True)
class FrameProcessed(WorkerEvent):
    """The play area `frame` that was captured at `timestamp` seconds, and any change that it shows."""

    frame: RgbImage | None
    timestamp: float
    change: TableChange | None
    requested: RefinementRequested  # the slow pass that `change` needs

    @property
    def is_urgent(self) -> bool:
        """Whether the table has changed."""
        return self.change is not None


@dataclass(frozen=True)
class TableGrounded(WorkerEvent):
    """The table after `change`, or with `change` None, the same objects grounded again."""

    table: GroundedTable
    change: TableChange | None
    timestamp: float  # in seconds, of the frame that showed the latest change

    def get_change_since(self, start_time: float) -> TableChange | None:
        """Return `change` for a round that began at `start_time`. An earlier pick-up only alters the layout."""
        if self.change is None or self.timestamp >= start_time:
            return self.change
        moved_ids = (*self.change.moved, *self.change.picked_up, *self.change.removed)
        return replace(self.change, picked_up=(), removed=(), moved=moved_ids)


@dataclass(frozen=True)
class BundleGrounded(WorkerEvent):
    """The latest scene, grounded with the newly deployed `bundle_file`. `table` is None if that has failed."""

    bundle_file: BundleFile
    table: GroundedTable | None


@dataclass(frozen=True)
class RefinementGrounded(WorkerEvent):
    """The scene of `refinement`, grounded before its adoption. `table` is None if that has failed."""

    refinement: Refinement
    table: GroundedTable | None


@dataclass(frozen=True)
class RefinedTable:
    """A `table` that the dialogue must adopt at once. `source_ids` gives the old id that each new one was part of."""

    table: GroundedTable
    source_ids: Mapping[int, int | None]


class TableScheduler:
    """Submits each stage's result to the next stage. The caller handles the grounded tables, which arrive in order."""

    def __init__(
        self,
        pool: WorkerPool,
        vision: VisionPipeline,
        dialogue: DialogueManager,
        bundle: ActiveBundle,
        load_encoder: Callable[[], FeatureExtractor | None],
        load_refiner: RefinerLoader,
        on_frame: Callable[[RgbImage, float], None],
    ) -> None:
        """`on_frame` receives each processed play area and its timestamp."""
        self._vision, self._dialogue, self._bundle, self._on_frame = vision, dialogue, bundle, on_frame
        self.vision_worker = pool.create_worker("vision", TIMEOUT_SECONDS)
        self._grounding_worker = pool.create_worker("grounding", TIMEOUT_SECONDS)
        self.embedder = Embedder(pool, load_encoder, self._ground_embedded_scene, self._has_examples)
        self.refinement = RefinementScheduler(pool, vision.stages, self.vision_worker, load_refiner, self._update_holds)
        self._grounded_refinement: RefinementGrounded | None = None
        self._unprocessed_frame: tuple[RgbImage, float, LazyImage | None] | None = None
        self._scene, self._image = dialogue.table.scene, dialogue.table.image
        self._change_timestamp = 0.0  # of the latest change
        pool.set_handler(FrameProcessed, self._handle_processed_frame)
        pool.set_handler(RefinementGrounded, self._store_grounded_refinement)

    @property
    def is_current(self) -> bool:
        """Whether the dialogue has the latest scene. It has not while that is being grounded, or if that failed."""
        return self._dialogue.table.scene is self._scene

    @property
    def is_grounding(self) -> bool:
        """Whether a grounded table is pending."""
        return self._grounding_worker.pending_count > 0

    @property
    def is_busy(self) -> bool:
        """Whether a frame is being processed or a table is being grounded."""
        return self.vision_worker.pending_count > 0 or self.is_grounding

    @property
    def is_settled(self) -> bool:
        """Whether the dialogue has the latest scene with its embeddings, and any refinement that it can adopt."""
        return not (self.is_busy or self.embedder.is_pending or self.refinement.is_pending)

    def poll_refinement(self) -> RefinedTable | None:
        """Advance the slow pass's result by one step, and return its table once the dialogue can adopt it.

        The tracker and the dialogue switch together, while no table change is on a worker, so their ids always agree.
        """
        refinement = None if self.is_busy else self.refinement.get_proposal()
        if refinement is None:
            return None
        if not refinement.changes_ids:
            self._adopt_refinement(refinement)
        elif not self._dialogue.can_adopt_scene(refinement.scene):
            self.refinement.defer_result()
        elif table := self._get_refined_table(refinement):
            self._adopt_refinement(refinement)
            return RefinedTable(table, refinement.find_source_ids())
        return None

    def submit_frame(self, full_frame: RgbImage | None, now: float, decode_original: LazyImage | None = None) -> None:
        """Take the camera's result at `now`. While the workers are busy, only the newest frame is kept."""
        if full_frame is not None:
            self._unprocessed_frame = full_frame, now, decode_original
        is_full = self.vision_worker.pending_count or self._grounding_worker.pending_count >= MAX_PENDING_GROUNDINGS
        if self._unprocessed_frame and not is_full:
            job = partial(self._process_frame, *self._unprocessed_frame, self._dialogue.is_idle)
            self._unprocessed_frame = None
            self.vision_worker.submit("vision", job)

    def submit_grounding(self, change: TableChange | None = None) -> None:
        """Ground the latest scene with the bundle in use, and post it as a TableGrounded with `change`."""
        ground, timestamp = self._bind_grounding(self._bundle.file), self._change_timestamp
        self._grounding_worker.submit("grounding", lambda: TableGrounded(ground(), change, timestamp))

    def submit_bundle(self, bundle_file: BundleFile) -> None:
        """Ground the latest scene with `bundle_file`, which is not in use yet, and post it as a BundleGrounded."""
        ground, fallback = self._bind_grounding(bundle_file), BundleGrounded(bundle_file, None)
        self._grounding_worker.submit("bundle grounding", lambda: BundleGrounded(bundle_file, ground()), fallback)

    def record_grounding_failure(self) -> None:
        """Have the bundle in use checked on the latest scene, and rolled back if it is at fault."""
        self._bundle.record_grounding_failure(self._scene)

    def _bind_grounding(self, bundle_file: BundleFile) -> Callable[[], GroundedTable]:
        is_pending, study_bundle = self.embedder.is_pending, self._dialogue.study_bundle
        unrefined_ids = self.refinement.unrefined_ids
        return partial(
            ground_table, bundle_file.bundle, self._scene, self._image, is_pending, study_bundle, unrefined_ids
        )

    def _get_refined_table(self, refinement: Refinement) -> GroundedTable | None:
        """Return the table for `refinement` if it has been grounded, and otherwise submit that."""
        grounded, bundle, study_bundle = (
            self._grounded_refinement,
            self._bundle.file.bundle,
            self._dialogue.study_bundle,
        )
        if grounded and grounded.refinement is refinement and grounded.table and grounded.table.bundle is bundle:
            return grounded.table
        vectors = {obj.id: obj.embedding for obj in self._scene.objects if obj.embedding is not None}
        scene, request = attach_embeddings(refinement.scene, vectors), refinement.next_request
        unrefined_ids = request.unrefined_ids if request else frozenset()
        ground = partial(ground_table, bundle, scene, self._image, True, study_bundle, unrefined_ids)
        fallback = RefinementGrounded(refinement, None)
        self._grounding_worker.submit("refined grounding", lambda: RefinementGrounded(refinement, ground()), fallback)
        return None

    def _store_grounded_refinement(self, event: RefinementGrounded, now: float) -> None:
        self._grounded_refinement = event
        if event.table is None:
            self.refinement.drop_result()

    def _adopt_refinement(self, refinement: Refinement) -> None:
        change, self._grounded_refinement = self.refinement.adopt(refinement), None
        self._scene = self.embedder.submit_change(change, self.refinement.unrefined_ids).scene
        if not (self._dialogue.is_idle and self.embedder.is_running):  # else the last vector causes a grounding
            self.submit_grounding()

    def _update_holds(self) -> None:
        self.embedder.set_held_ids(self.refinement.unrefined_ids)
        self.submit_grounding()

    def _process_frame(
        self, full_frame: RgbImage, timestamp: float, decode_original: LazyImage | None, is_idle: bool
    ) -> FrameProcessed:
        """Runs on the vision worker."""
        change = self._vision.process_frame(full_frame, timestamp, is_idle, decode_original)
        requested = self.refinement.create_request() if change else RefinementRequested()
        return FrameProcessed(self._vision.frame, timestamp, change, requested)

    def _handle_processed_frame(self, event: FrameProcessed, now: float) -> None:
        if event.frame is not None:
            self._on_frame(event.frame, event.timestamp)
        if event.change:
            self.refinement.submit_change(event.change, event.requested)
            change = self.embedder.submit_change(event.change, self.refinement.unrefined_ids)
            self._scene, self._image = change.scene, change.frame
            self._change_timestamp = event.timestamp
            self.submit_grounding(change)

    def _has_examples(self) -> bool:
        bundles = self._bundle.file.bundle, self._dialogue.study_bundle
        return any(bundle.lexicon.vocabulary.examples for bundle in bundles if bundle)

    def _ground_embedded_scene(self, scene: Scene) -> None:
        self._scene = scene
        self.submit_grounding()
