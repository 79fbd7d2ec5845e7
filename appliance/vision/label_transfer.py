"""Transfer the labels of an earlier frame to a new one, so that only the changed region is segmented again."""

from dataclasses import replace

import cv2
import numpy as np

from appliance.core.arrays import Array, FloatImage, LabelMap, Mask
from appliance.vision.changed_region import CONTACT_PIXELS, TransferMasks, label_changed_region
from appliance.vision.departures import MAX_DEPARTURES, Departure
from appliance.vision.frame_difference import FrameDifference, compare_frames, compute_label_fractions
from appliance.vision.labelled_frame import Evidence, LabelCanvas, LabelledFrame, create_labelled_frame, find_window
from appliance.vision.masks import dilate_mask
from appliance.vision.reconciliation import reconcile_with_blobs
from appliance.vision.segmentation import Segmentation
from appliance.vision.snapshot import convert_to_opponent, find_changed_pixels, open_mask, translate_image
from appliance.vision.vacancy import find_vacated_labels

MAX_PARTIAL_PASSES = 8  # each may leave a fragment, so then the slow pass gets the whole frame again
MAX_HISTORY_FRAMES = 3
MAX_MISMATCH_FRACTION = 0.2  # of the changed pixels; an earlier frame that differs in more is not compared in full
SAMPLE_STRIDE = 7  # of the changed pixels in that test


def transfer_labels(previous: LabelledFrame | None, fast: Segmentation) -> LabelledFrame:
    """Return the segmentation `fast` of a new frame, corrected by `previous` where the pixels have not changed."""
    if previous is None or previous.fast.labels.shape != fast.labels.shape:
        return create_labelled_frame(fast)
    transfer = _LabelTransfer(previous, fast, convert_to_opponent(fast.image))
    return (transfer.find_reversal() or transfer).build_frame()


class _LabelTransfer:
    """One transfer. All masks are in the new frame's coordinates."""

    def __init__(self, previous: LabelledFrame, fast: Segmentation, colours: FloatImage) -> None:
        self._previous, self._fast, old = previous, fast, previous.segmentation
        table_mask = old.table_mask & fast.table_mask
        self._difference: FrameDifference = compare_frames(previous.reference, colours, table_mask, old.labels)
        self._old_labels: LabelMap = translate_image(old.labels.astype(np.uint16), self._difference.shift)
        self._canvas = LabelCanvas(self._old_labels, old.confidences, previous.evidence)
        self._solid_changed_mask = open_mask(self._difference.changed_mask, 3)  # without noise and thin edges

    def find_reversal(self) -> "_LabelTransfer | None":
        """Return the transfer from the latest frame of the history whose pixels the new frame shows again, if any."""
        history, difference = self._previous.history, self._difference
        if difference.is_unstable or not self._solid_changed_mask.any():
            return None
        for index, earlier in reversed(list(enumerate(history))):
            if self._is_reversal_candidate(earlier):
                departures = (*self._previous.departures, *self._create_departures(self._find_vacated_labels()))
                base = replace(earlier, departures=departures, history=history[:index])
                transfer = _LabelTransfer(base, self._fast, difference.colours)
                if not (transfer._difference.is_unstable or transfer._solid_changed_mask.any()):
                    return transfer
        return None

    def build_frame(self) -> LabelledFrame:
        is_vacated, difference = self._find_vacated_labels(), self._difference
        vacated_mask = np.take(is_vacated, self._old_labels)
        self._canvas.labels[vacated_mask | self._fast.hand_mask] = 0
        earlier_departures, restored_mask = self._restore_departures()
        departures = (*earlier_departures, *self._create_departures(is_vacated))[-MAX_DEPARTURES:]
        masks = self._build_masks(vacated_mask & ~restored_mask, restored_mask)
        remains_mask = label_changed_region(self._canvas, self._fast, difference, masks, departures)
        relabelled_mask = masks.vacated_mask | (self._canvas.labels != masks.kept_labels)
        segmentation, evidence = reconcile_with_blobs(self._canvas, self._fast, masks.rejected_mask, remains_mask)
        stale_mask = relabelled_mask | open_mask(masks.changed_mask, 3) | difference.is_unstable
        # Unchanged pixels keep their old colours, so that a slow drift adds up to a change.
        update_mask = dilate_mask(stale_mask | restored_mask | difference.changed_mask, 2)
        reference = cv2.copyTo(difference.colours, update_mask.view(np.uint8), difference.reference.copy())
        pending_mask = self._translate_mask(self._previous.pending_mask) & ~restored_mask | stale_mask
        verified_mask, pass_count = masks.verified_mask & ~relabelled_mask, self._previous.partial_pass_count
        pending_mask |= pass_count >= MAX_PARTIAL_PASSES
        return LabelledFrame(
            self._fast,
            segmentation,
            evidence,
            reference,
            pending_mask,
            verified_mask,
            departures,
            pass_count,
            remains_mask,
            self._extend_history(),
        )

    def _is_reversal_candidate(self, earlier: LabelledFrame) -> bool:
        """Return whether the changed pixels match `earlier`, and no slow pass has since done what it has pending."""
        samples = np.flatnonzero(self._solid_changed_mask)[::SAMPLE_STRIDE]
        old, new = (image.reshape(-1, 3)[samples] for image in (earlier.reference, self._difference.colours))
        is_superseded = (earlier.pending_mask & self._previous.verified_mask).any()
        return bool(find_changed_pixels(old, new).mean() < MAX_MISMATCH_FRACTION and not is_superseded)

    def _extend_history(self) -> tuple[LabelledFrame, ...]:
        previous = self._previous
        if self._difference.is_unstable:
            return ()
        if not self._solid_changed_mask.any():
            return previous.history
        return (*previous.history, replace(previous, departures=(), history=()))[-MAX_HISTORY_FRAMES:]

    def _translate_mask(self, mask: Mask) -> Mask:
        return np.asarray(translate_image(mask.view(np.uint8), self._difference.shift) > 0)

    def _find_vacated_labels(self) -> Array:
        """After a bump or a change of illumination, only the slow pass's labels are kept, until it has run again."""
        old_table_mask = self._translate_mask(self._previous.fast.table_mask)
        vacated_labels = find_vacated_labels(self._old_labels, self._difference, self._fast.table_mask, old_table_mask)
        is_vacated = (self._previous.evidence < Evidence.REFINED) & self._difference.is_unstable
        if self._previous.remains_mask is not None:  # the fast pass decides again what they belong to
            is_remains = compute_label_fractions(self._previous.segmentation.labels, self._previous.remains_mask) > 0.5
            is_vacated |= is_remains & (self._previous.evidence == Evidence.FAST)
        is_vacated[vacated_labels], is_vacated[0] = True, False
        return np.asarray(is_vacated)

    def _restore_departures(self) -> tuple[list[Departure], Mask]:
        """Label the objects that are back in their old poses. Return the other departures, and the restored pixels."""
        difference, remaining = self._difference, []
        restored_mask, kept_mask = np.zeros_like(difference.changed_mask), self._canvas.labels > 0
        for departure in () if difference.is_unstable else reversed(self._previous.departures):
            if departure.has_returned(difference.colours, difference.changed_mask & ~restored_mask, kept_mask):
                mask = np.zeros_like(restored_mask)
                mask[departure.window] = departure.mask
                self._canvas.add_label(mask, departure.confidence, departure.evidence)
                restored_mask |= mask
            else:
                remaining.append(departure)
        return remaining[::-1], restored_mask

    def _create_departures(self, is_vacated: Array) -> list[Departure]:
        is_departure = is_vacated & (self._previous.evidence != Evidence.FAST)
        labels = [] if self._difference.is_unstable else np.flatnonzero(is_departure).tolist()
        return [self._create_departure(label) for label in labels[-MAX_DEPARTURES:]]

    def _create_departure(self, label: int) -> Departure:
        window = find_window(self._old_labels == label, 0)
        mask, canvas = self._old_labels[window] == label, self._canvas
        colours = self._difference.reference[window][mask]
        return Departure(window, mask, colours, canvas.confidences[label], canvas.evidence[label])

    def _build_masks(self, vacated_mask: Mask, restored_mask: Mask) -> TransferMasks:
        previous, changed_mask = self._previous, self._difference.changed_mask
        old_blob_mask = self._translate_mask(previous.fast.labels > 0)
        verified_mask = self._translate_mask(previous.verified_mask)
        return TransferMasks(
            kept_labels=self._canvas.labels.copy(),
            vacated_mask=vacated_mask,
            displaced_labels=np.where(restored_mask, self._canvas.labels, self._old_labels * vacated_mask),
            changed_mask=changed_mask & ~dilate_mask(restored_mask, CONTACT_PIXELS),
            lost_blob_mask=old_blob_mask & (self._fast.labels == 0),
            old_blob_mask=old_blob_mask,
            verified_mask=verified_mask,
            rejected_mask=old_blob_mask & verified_mask & (self._old_labels == 0) & ~changed_mask,
        )
