"""Run the slow pass on a background worker, and keep its result until the dialogue can adopt it.

One result is outstanding at a time. It goes from the refiner's worker to the vision worker, which turns it into a
proposal for the latest scene. Each later table change invalidates the proposal, and it is made again.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from appliance.app.workers.pool import Worker, WorkerEvent, WorkerPool
from appliance.core.errors import RegError
from appliance.core.logs import log_exception
from appliance.core.runtime import release_free_memory
from appliance.vision.slow_pass import RefinementStage
from appliance.vision.stages import VisionStages
from appliance.vision.table_memory import Refinement, RefinementRequest, RefinementResult
from appliance.vision.tracking import TableChange

log = logging.getLogger(__name__)

type RefinerLoader = Callable[[], RefinementStage | None]


@dataclass(frozen=True)
class RefinerLoaded(WorkerEvent):
    """The loaded `refiner`, or None and any reason in `warning`."""

    refiner: RefinementStage | None
    warning: str = ""


@dataclass(frozen=True)
class RefinementRequested(WorkerEvent):
    """The `request` for the latest scene, or None if it needs none, or with a `warning`, if the refiner has failed."""

    request: RefinementRequest | None = None
    warning: str = ""


@dataclass(frozen=True)
class FrameRefined(WorkerEvent):
    """The slow pass's `result`, or None and the reason in `warning`."""

    result: RefinementResult | None
    warning: str = ""


@dataclass(frozen=True)
class RefinementProposed(WorkerEvent):
    """The outstanding result as a `refinement` of the latest scene, or None if it no longer applies."""

    refinement: Refinement | None


class RefinementScheduler:
    """Schedules the slow pass for the scenes of `stages`, which only `vision_worker` may call."""

    def __init__(
        self,
        pool: WorkerPool,
        stages: VisionStages,
        vision_worker: Worker,
        load_refiner: RefinerLoader,
        on_unrefined_ids: Callable[[], None],
    ) -> None:
        """`on_unrefined_ids` is called when `unrefined_ids` changes, other than in `submit_change` and `adopt`."""
        self.warning = ""
        self.unrefined_ids = frozenset[int]()  # of the objects that a result may replace soon
        self._stages, self._vision_worker, self._on_unrefined_ids = stages, vision_worker, on_unrefined_ids
        self._refiner: RefinementStage | None = None
        self._request: RefinementRequest | None = None  # not yet submitted
        self._result: RefinementResult | None = None
        self._proposal: Refinement | None = None
        self._clear_change: TableChange | None = None  # the last one with no occluder
        self._is_occluded = self._is_deferred = False
        self._worker = pool.create_worker("refiner", is_background=True)
        pool.set_handler(RefinerLoaded, self._set_refiner)
        pool.set_handler(RefinementRequested, self._handle_request)
        pool.set_handler(FrameRefined, self._store_result)
        pool.set_handler(RefinementProposed, self._store_proposal)
        self._worker.submit("refiner loading", partial(_load_refiner, load_refiner))

    @property
    def is_pending(self) -> bool:
        """Whether the refiner is loading or running, or a result that is not deferred awaits adoption."""
        return bool(self._worker.pending_count or (self._result and not self._is_deferred))

    def create_request(self) -> RefinementRequested:
        """Return the request for the latest scene. Call it on the vision worker."""
        try:
            return RefinementRequested(self._stages.request_refinement(self._refiner) if self._refiner else None)
        except Exception as error:
            return RefinementRequested(None, _report_failure(error))

    def submit_change(self, change: TableChange, requested: RefinementRequested) -> None:
        """Take the latest `change`, and what `create_request` returned for it."""
        self._proposal, self._is_occluded = None, change.has_occluder
        if not change.has_occluder:
            self._clear_change, self.warning = change, requested.warning or self.warning
            self._queue_request(requested.request)

    def get_proposal(self) -> Refinement | None:
        """Return the refinement of the latest scene, or start to make one. Call it while the vision worker is idle."""
        if self._result and self._is_occluded:
            self.defer_result()
        elif self._result and self._refiner and not self._proposal:
            propose = partial(self._stages.propose_refinement, self._result, self._refiner)
            self._vision_worker.submit("proposal", lambda: RefinementProposed(propose()), RefinementProposed(None))
        return self._proposal

    def defer_result(self) -> None:
        """Keep the result for later. Meanwhile nothing waits for it."""
        if not self._is_deferred:
            self._is_deferred = True
            self._update_request(self._request)

    def drop_result(self) -> None:
        """Discard the result. Its region stays pending, so the next table change requests it again."""
        self._result, self._proposal, self._is_deferred = None, None, False
        self._update_request(self._request)

    def adopt(self, refinement: Refinement) -> TableChange:
        """Have the tracker continue from `refinement`, and return it as a change in which its new objects appear."""
        assert self._clear_change is not None
        self._vision_worker.submit("adoption", partial(self._stages.adopt_refinement, refinement))
        self._result, self._proposal, self._is_deferred = None, None, False
        self._queue_request(refinement.next_request)
        frame, decode_original = self._clear_change.frame, self._clear_change.decode_original
        return TableChange(refinement.scene, frame=frame, appeared=refinement.new_ids, decode_original=decode_original)

    def _queue_request(self, request: RefinementRequest | None) -> None:
        self._request = request
        self.unrefined_ids = request.unrefined_ids if request and not self._is_deferred else frozenset()
        if request and self._refiner and self._clear_change and not (self._result or self._worker.pending_count):
            self._request = None
            self._worker.submit("refinement", partial(_refine_frame, self._refiner, request, self._clear_change))

    def _update_request(self, request: RefinementRequest | None) -> None:
        previous_ids = self.unrefined_ids
        self._queue_request(request)
        if self.unrefined_ids != previous_ids:
            self._on_unrefined_ids()

    def _set_refiner(self, event: RefinerLoaded, now: float) -> None:
        self._refiner, self.warning = event.refiner, event.warning
        if event.refiner:  # a scene may have been detected meanwhile
            self._vision_worker.submit("proposal", self.create_request)

    def _handle_request(self, event: RefinementRequested, now: float) -> None:
        self.warning = event.warning or self.warning
        if event.request:
            self._update_request(event.request)

    def _store_result(self, event: FrameRefined, now: float) -> None:
        self._result, self.warning = event.result, event.warning
        if event.result is None:
            self.drop_result()

    def _store_proposal(self, event: RefinementProposed, now: float) -> None:
        self._proposal = event.refinement
        if event.refinement is None:
            self.drop_result()


def _load_refiner(load_refiner: RefinerLoader) -> RefinerLoaded:
    try:
        return RefinerLoaded(load_refiner())
    except Exception as error:  # from I/O or onnxruntime; the games continue on the fast scene
        return RefinerLoaded(None, str(error) if isinstance(error, RegError) else _report_failure(error))


def _refine_frame(refiner: RefinementStage, request: RefinementRequest, change: TableChange) -> FrameRefined:
    release_free_memory()  # the network's largest tensors get new pages, and would add to these
    try:
        return FrameRefined(request.run(refiner, None if change.frame is None else change.get_sharpest_frame()))
    except Exception as error:
        return FrameRefined(None, _report_failure(error))
    finally:
        release_free_memory()


def _report_failure(error: Exception) -> str:
    log_exception(log, "the refinement stage failed", error)
    return f"the refiner failed with {type(error).__name__}, so objects that touch may be seen as one"
