"""The description graph: every possible step in a scene, with its scores for the referent and the distractors.

The nodes are the objects, then the groups. An arc leads to a node from a landmark, or from ROOT if it has none.
A step is an arc with a choice of descriptors, which is a bit mask over DESCRIPTORS.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from appliance.core.arrays import Array, compute_pairwise_distances, sigmoid
from appliance.core.scene import Scene
from appliance.describe.descriptors import DESCRIPTORS, TYPE, describe_nodes
from appliance.describe.nouns import Nouns, get_piece_words, recognise_nouns
from appliance.describe.supports import choose_support_relation, find_support_modifiers
from appliance.language.pack import LanguagePack
from appliance.language.words import NOUN_SUFFIX, RANK_PREFIX
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.supports import compute_support_truth, find_stacked_pairs
from appliance.vision.groups import Group, find_groups

ROOT = -1
NEIGHBOUR_COUNT = 5  # speakers choose only nearby objects as landmarks
CHOICE_COUNT = 2 ** len(DESCRIPTORS)
# [choice, descriptor]
USES_DESCRIPTOR = (np.arange(CHOICE_COUNT)[:, None] >> np.arange(len(DESCRIPTORS)) & 1).astype(bool)
# The kinds of arc. STACKED leads from ROOT and names its own landmark: "the key on the book".
DIRECT, EXTREME, BETWEEN, WITHIN, AROUND, STACKED = range(6)
NEAR_RELATION_WEIGHT = 0.5  # a direction is more informative than "next to", so it wins at a similar score
OTHER_MEMBER_SCORE = 0.15  # of one member's position in a group, for the other members
SIDE_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "top": (0, -1), "bottom": (0, 1)}
VISIBLE_MARGIN_RADII = 0.5  # in median radii
MIN_NAME_CONFIDENCE, MIN_LETTER_CONFIDENCE = 0.8, 0.9


class Step(NamedTuple):
    """An arc index and a bit mask of descriptors. It indexes any [arc, choice] array."""

    arc: int
    choice: int


@dataclass(frozen=True)
class Arcs:
    """Parallel arrays with one entry for each arc."""

    sources: Array
    nodes: Array
    kinds: Array
    words: list[str]  # the relation, the side, or the position in the group
    scores: Array  # [arc, node]: the score of the same relation for each node


class DescriptionGraph:
    """The nodes, arcs, words and scores of one scene."""

    def __init__(
        self, pack: LanguagePack, grounding: Grounding, with_groups: bool = True, nouns: Nouns | None = None
    ) -> None:
        """`nouns` overrides the nouns that the objects' embeddings give."""
        self.pack, self.grounding = pack, grounding
        self.scene: Scene = grounding.scene
        is_uncertain = np.array([obj.is_uncertain for obj in self.scene.objects])
        groups = find_groups(self.scene) if with_groups else []
        self._stacked_pairs = find_stacked_pairs(self.scene)
        is_ungroupable = is_uncertain | self._stacked_pairs.any(axis=1)
        self.groups: list[Group] = [group for group in groups if not is_ungroupable[list(group.members)].any()]
        self.members = [(index,) for index in range(len(self.scene))] + [group.members for group in self.groups]
        self.membership = np.zeros((len(self.members), len(self.scene)), bool)  # [node, object]
        for node, members in enumerate(self.members):
            self.membership[node, list(members)] = True
        self.is_group = np.arange(len(self.members)) >= len(self.scene)
        self._member_weights = self.membership / self.membership.sum(axis=1, keepdims=True)
        self.points = self._member_weights @ self.scene.centres
        self.is_uncertain = np.pad(is_uncertain, (0, len(self.groups)))
        self.nouns, self.piece_words = nouns or recognise_nouns(pack, self.scene), get_piece_words(pack, self.scene)
        pieces = np.array([bool(word) for word in self.piece_words])
        self.is_piece = np.pad(pieces, (0, len(self.groups)))
        self.words, self.word_scores = describe_nodes(
            pack, grounding, self.groups, self._member_weights, self.nouns, pieces
        )
        self.has_noun = np.array([words[TYPE].endswith(NOUN_SUFFIX) for words in self.words])
        self.confidence = np.einsum("ndn->nd", self.word_scores)  # [node, descriptor]
        modifiers = find_support_modifiers(pack.naming, self.scene, self.words, self.score_choices)
        self.support_modifiers = {modifier.node: modifier for modifier in modifiers}
        self.arcs = _concatenate_arcs(
            [
                self._build_direct_arcs(),
                self._build_superlative_arcs(),
                self._build_relation_arcs(),
                self._build_group_arcs(),
                self._build_support_arcs(),
            ]
        )
        self.arc_confidence = self.arcs.scores[np.arange(len(self.arcs.nodes)), self.arcs.nodes]
        self.referent_scores, self.distractor_sums, self.distractor_maxima = self.score_steps()

    @cached_property
    def is_expressible(self) -> Array:
        """[arc, choice]: whether the node has a word for each chosen descriptor."""
        missing = np.array([[not word for word in words] for words in self.words])
        return np.asarray(~(missing[:, None] & USES_DESCRIPTOR).any(axis=2)[self.arcs.nodes])

    @cached_property
    def has_vague_shape(self) -> Array:
        """[node]: whether the type is a general shape, such as round or long, on which speakers disagree."""
        return np.array([words[TYPE] in self.pack.naming.shapes for words in self.words])

    @cached_property
    def has_confident_name(self) -> Array:
        """[node]: whether the node has a noun or a pentomino letter with a high confidence."""
        letter_confidences = [max((obj.shape or {}).values(), default=0) for obj in self.scene.objects]
        has_letter = np.array([words[TYPE] in self.pack.naming.letters.values() for words in self.words])
        has_confident_letter = has_letter & (np.pad(letter_confidences, (0, len(self.groups))) > MIN_LETTER_CONFIDENCE)
        return np.asarray((self.has_noun | has_confident_letter) & (self.confidence[:, TYPE] > MIN_NAME_CONFIDENCE))

    @cached_property
    def margins(self) -> dict[str, Array]:
        """By side, [object, other]: the lesser of the centre and edge offsets, in units of the visible margin."""
        scene, margins = self.scene, {}
        for side, direction in SIDE_DIRECTIONS.items():
            centres = scene.centres @ direction
            edges = centres + scene.radii
            for index, obj in enumerate(scene.objects):
                if obj.outline:
                    edges[index] = (np.array(obj.outline) @ direction).max()
            margin = np.minimum(centres[:, None] - centres, edges[:, None] - edges)
            margins[side] = margin / (VISIBLE_MARGIN_RADII * np.median(scene.radii))
        return margins

    def score_choices(self, nodes: int | Array, floor: float = 0.0) -> Array:
        """Return the [choice, other node] scores of a node's words, each at least `floor`. An array adds an axis."""
        scores = np.maximum(self.word_scores[nodes], floor)
        choice_scores = np.empty((*scores.shape[:-2], CHOICE_COUNT, len(self.members)), np.float32)
        # With no descriptor, "the piece" matches every object and "the group" every group.
        choice_scores[..., 0, :] = self.is_group[nodes, None] == self.is_group
        for bit in range(len(DESCRIPTORS)):
            choice_scores[..., 2**bit : 2 ** (bit + 1), :] = choice_scores[..., : 2**bit, :] * scores[..., bit, None, :]
        return choice_scores

    def score_arc_relation(self, arc: int) -> Array:
        """Return the [node, landmark] scores of the relation of `arc`, whose kind is BETWEEN or WITHIN."""
        arcs, word = self.arcs, self.arcs.words[arc]
        if arcs.kinds[arc] == BETWEEN:
            return self._score_relation(word)
        scores = np.zeros((len(self.members), len(self.members)))
        same_relation = (arcs.kinds == WITHIN) & (np.array(arcs.words) == word)
        scores[:, arcs.sources[same_relation]] = arcs.scores[same_relation].T
        return scores

    @cached_property
    def _overlap(self) -> Array:
        """[node, node]: whether the two nodes have an object in common."""
        return np.asarray(self.membership.astype(np.float32) @ self.membership.T > 0)

    def _score_relation(self, word: str) -> Array:
        scores = self._member_weights @ self.grounding.compute_relation_truth([word]) @ self._member_weights.T
        return np.asarray(np.where(self._overlap, 0, scores))

    def score_steps(self, floor: float = 0.0) -> tuple[Array, Array, Array]:
        """Return three [arc, choice] arrays: the referent's score, and the sum and maximum of the distractors'.

        `floor` is the minimum score of any descriptor or relation.
        """
        node_count = len(self.members)
        choice_scores = self.score_choices(np.arange(node_count), floor)
        # A distractor of a STACKED step must be misperceived twice: in the relation and in the landmark.
        relations = np.maximum(
            self.arcs.scores, np.where(self.arcs.kinds == STACKED, floor**2, floor).astype(np.float32)[:, None]
        )
        referent_scores = (
            choice_scores[np.arange(node_count), :, np.arange(node_count)][self.arcs.nodes]
            * self.arc_confidence[:, None]
        )
        choice_scores[np.arange(node_count), :, np.arange(node_count)] = 0
        distractor_sums, distractor_maxima = np.empty_like(referent_scores), np.empty_like(referent_scores)
        for start in range(0, len(referent_scores), 256):  # in chunks, to bound the memory
            chunk = slice(start, start + 256)
            distractor_scores = choice_scores[self.arcs.nodes[chunk]] * relations[chunk, None]
            distractor_sums[chunk] = distractor_scores.sum(axis=2)
            distractor_maxima[chunk] = distractor_scores.max(axis=2)
        return referent_scores, distractor_sums, distractor_maxima

    def _build_direct_arcs(self) -> Arcs:
        node_count = len(self.members)
        return Arcs(
            np.full(node_count, ROOT),
            np.arange(node_count),
            np.full(node_count, DIRECT),
            [""] * node_count,
            np.ones((node_count, node_count)),
        )

    def _build_superlative_arcs(self) -> Arcs:
        """A step such as "furthest to the left" also matches any object at a similar or greater offset."""
        object_count, parts = len(self.scene), []
        for side in self.pack.naming.extremes:
            logits = self.grounding.get_logits(RANK_PREFIX + side)
            if logits is not None and object_count > 1:
                arc_scores = np.zeros((object_count, len(self.members)))
                tie_scores = np.exp(-(np.maximum(self.margins[side], 0) ** 2))
                arc_scores[:, :object_count] = np.maximum(
                    3 * sigmoid(0.5 * (logits - logits[:, None]) - 0.5), tie_scores
                )
                np.fill_diagonal(arc_scores, 1)
                parts.append(
                    Arcs(
                        np.full(object_count, ROOT),
                        np.arange(object_count),
                        np.full(object_count, EXTREME),
                        [side] * object_count,
                        arc_scores,
                    )
                )
        return _concatenate_arcs(parts, len(self.members))

    def _build_relation_arcs(self) -> Arcs:
        names = [name for name in self.pack.naming.relations if name in self.grounding.lexicon.relations]
        node_distances = np.where(self._overlap, np.inf, compute_pairwise_distances(self.points))
        is_near = (
            node_distances <= np.sort(node_distances, axis=1)[:, min(NEIGHBOUR_COUNT, len(node_distances)) - 1, None]
        )
        is_stacked = np.pad(self._stacked_pairs, (0, len(self.groups)))
        nodes, sources = np.nonzero((is_near | is_near.T) & ~self._overlap & ~self.is_uncertain & ~is_stacked)
        if not names or not len(nodes):
            return _concatenate_arcs([], len(self.members))
        truth = np.array([self._score_relation(name) for name in names])
        weights = np.array([NEAR_RELATION_WEIGHT if name == "near" else 1 for name in names])
        best = (truth[:, nodes, sources] * weights[:, None]).argmax(axis=0)
        return Arcs(
            sources, nodes, np.full(len(nodes), BETWEEN), [names[index] for index in best], truth[best, :, sources]
        )

    def _build_support_arcs(self) -> Arcs:
        """Objects of one stack have no other relation, so a key is never "next to" the book that it lies on."""
        scene, types, parts = self.scene, [words[TYPE] for words in self.words], []
        for node, source in np.argwhere(self._stacked_pairs & ~self.is_uncertain[: len(scene)]).tolist():
            relation = choose_support_relation(self.pack.naming, scene, types, node, source)
            scores = self._member_weights @ compute_support_truth(scene, relation)[:, source]
            parts.append(_create_arc(source, node, BETWEEN, relation, scores))
        for node, modifier in self.support_modifiers.items():
            parts.append(_create_arc(ROOT, node, STACKED, modifier.relation, self._member_weights @ modifier.scores))
        return _concatenate_arcs(parts, len(self.members))

    def _build_group_arcs(self) -> Arcs:
        parts, one_hot = [], np.eye(len(self.members))
        for node, group in enumerate(self.groups, len(self.scene)):
            members = OTHER_MEMBER_SCORE * one_hot[list(group.members)].sum(axis=0)
            for member, position in zip(group.members, group.positions, strict=True):
                parts.append(_create_arc(member, node, AROUND, "", one_hot[node]))
                if position:
                    parts.append(_create_arc(node, member, WITHIN, position, np.maximum(one_hot[member], members)))
        return _concatenate_arcs(parts, len(self.members))


def _create_arc(source: int, node: int, kind: int, word: str, scores: Array) -> Arcs:
    return Arcs(np.array([source]), np.array([node]), np.array([kind]), [word], scores[None])


def _concatenate_arcs(parts: list[Arcs], width: int = 0) -> Arcs:
    if not parts:
        return Arcs(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), [], np.zeros((0, width)))
    return Arcs(
        np.concatenate([part.sources for part in parts]),
        np.concatenate([part.nodes for part in parts]),
        np.concatenate([part.kinds for part in parts]),
        [word for part in parts for word in part.words],
        np.concatenate([part.scores for part in parts], dtype=np.float32),
    )
