"""Merge equal proposals, and the fast pass's labels, into distinct candidate objects."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from appliance.core.arrays import Array, LabelMap, Mask
from appliance.vision.mask_proposals import Proposal

DUPLICATE_IOU = 0.85

type Features = dict[str, Array]  # by name, with one value for each candidate


@dataclass(frozen=True)
class Candidate:
    """A mask that may be one object: the equal `proposals`, best first, and the fast pass's equal `label`, or 0."""

    mask: Mask
    proposals: list[Proposal]
    label: int


class CandidateSet:
    """The K distinct candidates in one window, with their pairwise overlaps."""

    def __init__(self, proposals: list[Proposal], labels: LabelMap) -> None:
        """`labels` is the fast pass's label map, at the size of the masks of `proposals`."""
        self.proposals = sorted(proposals, key=lambda proposal: -proposal.quality)
        members = [Candidate(proposal.mask, [proposal], 0) for proposal in self.proposals]
        members += [Candidate(labels == label, [], label) for label in np.unique(labels[labels > 0]).tolist()]
        masks = np.array([member.mask for member in members], bool).reshape(len(members), labels.size)
        bits = np.packbits(masks, axis=1).view(np.uint64)
        areas, is_unassigned = np.bitwise_count(bits).sum(axis=1, dtype=int), np.ones(len(members), bool)
        self.candidates: list[Candidate] = []
        indices, intersections = [], []
        for index in range(len(members)):
            if is_unassigned[index]:
                shared = np.bitwise_count(bits & bits[index]).sum(axis=1, dtype=int)
                is_equal = is_unassigned & (shared > DUPLICATE_IOU * (areas + areas[index] - shared))
                is_unassigned &= ~is_equal
                self.candidates.append(_merge_candidates([members[other] for other in np.flatnonzero(is_equal)]))
                indices.append(index)
                intersections.append(shared)
        self.masks: Mask = masks[indices].reshape(len(indices), *labels.shape)
        self.areas: Array = areas[indices].astype(np.float32)
        self.intersections: Array = np.array(intersections, np.float32).reshape(len(indices), len(members))[:, indices]

    def __len__(self) -> int:
        return len(self.candidates)

    @cached_property
    def containment(self) -> Array:
        """The fraction of candidate i that lies within candidate j, shape (K, K), with a zero diagonal."""
        return np.asarray(self.intersections / self.areas[:, None] - np.eye(len(self), dtype=np.float32))

    @cached_property
    def ious(self) -> Array:
        """The intersection over union of each pair, shape (K, K), with a zero diagonal."""
        unions = self.areas[:, None] + self.areas - self.intersections
        return np.asarray(self.intersections / unions - np.eye(len(self), dtype=np.float32))


def _merge_candidates(members: list[Candidate]) -> Candidate:
    proposals = [proposal for member in members for proposal in member.proposals]
    return Candidate(members[0].mask, proposals, max(member.label for member in members))
