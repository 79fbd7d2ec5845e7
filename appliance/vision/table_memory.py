"""The last unoccluded frame's labels, and the steps by which a slow pass's result replaces them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from appliance.core.arrays import RgbImage
from appliance.core.scene import Scene
from appliance.vision.detector import Detection
from appliance.vision.labelled_frame import LabelledFrame, count_overlaps
from appliance.vision.slow_pass import RefinementStage, find_pending_labels, get_slow_pass_input, refine_frame


@dataclass(frozen=True, eq=False)
class TableView:
    """One unoccluded frame. `scene` holds the objects of `detection` under their track ids."""

    image: RgbImage
    labels: LabelledFrame
    detection: Detection
    scene: Scene
    generation: int  # the number of resets before it

    def get_track_ids(self) -> dict[int, int]:
        """Return the track id of each label."""
        ids_by_outline = {obj.outline: obj.id for obj in self.scene.objects}
        objects = enumerate(self.detection.scene.objects, 1)
        return {label: ids_by_outline[obj.outline] for label, obj in objects if obj.outline in ids_by_outline}


@dataclass(frozen=True, eq=False)
class RefinementRequest:
    """The input of one slow pass. It may replace the objects with `unrefined_ids`."""

    view: TableView
    unrefined_ids: frozenset[int]

    def run(self, refiner: RefinementStage, image: RgbImage | None = None) -> "RefinementResult":
        """Run `refiner`, on any thread. `image` is the view's image at a higher resolution."""
        labels = refine_frame(self.view.labels, self.view.image if image is None else image, refiner)
        return RefinementResult(self.view, labels)


@dataclass(frozen=True, eq=False)
class RefinementResult:
    """The refined `labels` of `view`, which may no longer be the latest."""

    view: TableView
    labels: LabelledFrame


@dataclass(frozen=True, eq=False)
class Refinement:
    """A proposal to replace `base`, the latest view, by `view`. Nothing changes until it is adopted."""

    base: TableView
    view: TableView
    next_request: RefinementRequest | None  # for what has changed since the slow pass began

    @property
    def scene(self) -> Scene:
        """The refined scene. An object that has stayed the same has kept its id."""
        return self.view.scene

    @property
    def new_ids(self) -> tuple[int, ...]:
        """The ids that `base` does not have."""
        return tuple(obj.id for obj in self.scene.objects if self.base.scene.find_index(obj.id) is None)

    @property
    def changes_ids(self) -> bool:
        """Whether any object is added, dropped, split or merged."""
        return bool(self.new_ids) or len(self.scene) != len(self.base.scene)

    def find_source_ids(self) -> Mapping[int, int | None]:
        """Return, for each new id, the id of the object that had most of its pixels, or None for the background."""
        overlaps = count_overlaps(self.view.labels.segmentation.labels, self.base.labels.segmentation.labels)
        old_ids = self.base.get_track_ids()
        return {
            track_id: old_ids.get(int(overlaps[label].argmax()))
            for label, track_id in self.view.get_track_ids().items()
            if track_id not in old_ids.values()
        }


class TableMemory:
    """Holds the last unoccluded view."""

    def __init__(self) -> None:
        self.view: TableView | None = None
        self.is_current = False  # nothing has reached into the frame since `view`
        self.generation = 0

    def reset(self) -> None:
        """Discard the view, and invalidate every slow pass that is under way."""
        self.view, self.is_current, self.generation = None, False, self.generation + 1


def plan_refinement(view: TableView, refiner: RefinementStage) -> tuple[TableView, RefinementRequest | None]:
    """Return `view` and a request for it, or else, if the fast pass is sure, `view` with nothing pending and None."""
    labels = view.labels
    segmentation, region = get_slow_pass_input(labels)
    if not (labels.pending_mask.any() and refiner.needs_refinement(segmentation, region)):
        return replace(view, labels=replace(labels, pending_mask=np.zeros_like(labels.pending_mask))), None
    is_unrefined = find_pending_labels(labels) & np.append(False, refiner.find_uncertain_labels(labels.segmentation))
    ids = frozenset(track_id for label, track_id in view.get_track_ids().items() if is_unrefined[label])
    return view, RefinementRequest(view, ids)
