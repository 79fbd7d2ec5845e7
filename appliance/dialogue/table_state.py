"""The current grounded table, for the device's bundle or for the bundle of a study's round."""

from appliance.core.scene import Scene
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.occlusion import Occlusion
from appliance.lexicon.bundle import Bundle
from appliance.vision.tracking import TableChange


class TableState:
    """Holds the latest scene's groundings."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._round_bundle: Bundle | None = None
        self._tables = [GroundedTable(bundle, Scene(640, 480, ()))]

    @property
    def current(self) -> GroundedTable:
        """The table for the bundle in use. It is grounded here only if no ready table was supplied for it."""
        bundle = self._round_bundle or self._bundle
        table = next((table for table in self._tables if table.bundle is bundle), None)
        if table is None:
            other = self._tables[-1]
            table = GroundedTable(
                bundle, other.scene, other.image, other.has_pending_embeddings, other.occlusion, other.unrefined_ids
            )
            self._tables = [other, table]
        return table

    def set_bundle(self, bundle: Bundle) -> None:
        """Make `bundle` the device's bundle."""
        self._bundle = bundle

    def set_round_bundle(self, bundle: Bundle | None) -> None:
        """Override the device's bundle with `bundle` for one round. None ends the override."""
        self._round_bundle = bundle

    def apply_change(self, change: TableChange, table: GroundedTable) -> None:
        """Switch to `table`, the result of `change`. While a hand is in view, keep the last hand-free image."""
        previous, occlusion = self._tables[0], None
        if change.has_hand:
            occlusion = previous.occlusion or Occlusion(previous.scene, previous.image)
            if any(map(occlusion.has_object, change.appeared)):  # a new tracker has reused the ids
                occlusion = Occlusion()
        self._set_table(table, occlusion)

    def apply_regrounding(self, table: GroundedTable) -> None:
        """Switch to `table`, a new grounding of the current scene."""
        self._set_table(table, self._tables[0].occlusion)

    def _set_table(self, table: GroundedTable, occlusion: Occlusion | None) -> None:
        self._tables = [variant.copy_with_occlusion(occlusion) for variant in (table, table.study_table) if variant]
