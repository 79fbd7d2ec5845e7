"""The objects on the table, in image coordinates: y = 0 is the side opposite the visitor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from appliance.core.arrays import Array, compute_pairwise_distances, sigmoid

PENTOMINO_LETTERS = "FILNPTUVWXYZ"
MAX_OBJECTS = 500
MAX_NEIGHBOURS = 14  # "between" is evaluated only on pairs of this many nearest neighbours
MIN_COMPLETENESS = 0.5  # of the trait `whole`; below it, a detection is uncertain
MAX_COLOURS = 4
MAX_STACK_LEVEL = 8
INDIRECT_SUPPORT_TRUTH = 0.5  # of "on the book" for a coin on a card on the book

RGB = tuple[float, float, float]  # from 0 to 255; white-balanced if vision measured it


@dataclass(frozen=True)
class SceneObject:
    """One object: its id, its centre in pixels, and its measured features."""

    id: int
    x: float
    y: float
    rgb: RGB  # the main colour
    shape: Mapping[str, float] | None = None  # the probability of each letter; None if not classified
    traits: Mapping[str, float] = field(default_factory=dict)  # further features, by name
    outline: tuple[tuple[int, int], ...] = ()
    colours: tuple[tuple[RGB, float], ...] = ()  # (colour, area fraction), largest first; () if unknown
    embedding: Array | None = field(default=None, compare=False, repr=False)  # from the image encoder; never stored
    support_ids: tuple[int, ...] = ()  # the objects that it lies directly on or in
    # Of its crop from the small frame, if `embedding` is from a much sharper one and taught examples may not be.
    frame_embedding: Array | None = field(default=None, compare=False, repr=False)

    @property
    def is_pentomino(self) -> bool:
        """Whether the letter probabilities in `shape` sum to over 0.5."""
        return sum((self.shape or {}).values()) > 0.5

    @property
    def is_uncertain(self) -> bool:
        """Whether this detection may be a fragment, several merged objects or a false positive."""
        return self.traits.get("whole", 1.0) < MIN_COMPLETENESS

    def map_ids(self, new_ids: Mapping[int, int]) -> "SceneObject":
        """Return a copy with `id` and `support_ids` mapped by `new_ids`, less the supports that it lacks."""
        support_ids = tuple(new_ids[support_id] for support_id in self.support_ids if support_id in new_ids)
        return replace(self, id=new_ids[self.id], support_ids=support_ids)


@dataclass(frozen=True, eq=False)
class Scene:
    """The objects in an image of `width` by `height` pixels."""

    width: float
    height: float
    objects: tuple[SceneObject, ...]

    def __len__(self) -> int:
        return len(self.objects)

    def find_index(self, object_id: int) -> int | None:
        """Return the index in `objects` of the object with `object_id`, or None if it is absent."""
        return next((index for index, obj in enumerate(self.objects) if obj.id == object_id), None)

    def get_trait_values(self, name: str) -> Array:
        """Return the trait `name` of every object, shape (N,), with NaN where it is missing."""
        return np.array([obj.traits.get(name, np.nan) for obj in self.objects], float)

    @cached_property
    def support_pairs(self) -> tuple[tuple[int, int], ...]:
        """The (upper, lower) indices of each object and its support. A support that is not in the scene is omitted."""
        indices = {obj.id: index for index, obj in enumerate(self.objects)}
        return tuple(
            (index, indices[support_id])
            for index, obj in enumerate(self.objects)
            for support_id in obj.support_ids
            if support_id in indices
        )

    @cached_property
    def support_matrix(self) -> Array:
        """[upper, lower]: 1 for a support, INDIRECT_SUPPORT_TRUTH for an object further down its stack, else 0."""
        matrix = np.zeros((len(self), len(self)))
        for upper, lower in sorted(self.support_pairs, key=lambda pair: self.stack_levels[pair[0]]):
            matrix[upper] = np.maximum(matrix[upper], INDIRECT_SUPPORT_TRUTH * (matrix[lower] > 0))
            matrix[upper, lower] = 1
        np.fill_diagonal(matrix, 0)
        return matrix

    @cached_property
    def stack_levels(self) -> Array:
        """The length of the longest chain of supports under each object, shape (N,): 0 on the bare table."""
        levels = np.zeros(len(self), int)
        for _ in range(MAX_STACK_LEVEL):
            for upper, lower in self.support_pairs:
                levels[upper] = max(levels[upper], min(levels[lower] + 1, MAX_STACK_LEVEL))
        return levels

    @cached_property
    def has_pentominoes(self) -> bool:
        """Whether most objects are pentominoes."""
        return is_pentomino_set([obj.shape or {} for obj in self.objects])

    @cached_property
    def centres(self) -> Array:
        """The (x, y) centre of each object in pixels, shape (N, 2)."""
        return np.array([(obj.x, obj.y) for obj in self.objects], float).reshape(-1, 2)

    @cached_property
    def distance_matrix(self) -> Array:
        """The (N, N) distances between centres in pixels, with infinity on the diagonal."""
        return np.asarray(compute_pairwise_distances(self.centres) + np.diag(np.full(len(self), np.inf)))

    @cached_property
    def spacing(self) -> float:
        """The median nearest-neighbour distance in pixels, which is the unit of the relation "near"."""
        median_distance = float(np.median(self.distance_matrix.min(axis=1))) if len(self) > 1 else 0.0
        return max(median_distance, self.width / 50)

    @cached_property
    def neighbourhoods(self) -> tuple[Array, Array]:
        """Each object's K nearest neighbours (N, K), and how opposite each pair's directions are (N, K, K)."""
        # Ties are broken by position, so that the result is independent of object order.
        neighbours = np.argsort(self.distance_matrix + self.centres @ [1e-6, 1e-9], axis=1)[:, :MAX_NEIGHBOURS]
        offsets = self.centres[neighbours] - self.centres[:, None]
        directions = offsets / (np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-9)
        return neighbours, sigmoid(-7 * (directions @ directions.transpose(0, 2, 1) + 0.5))

    @cached_property
    def radii(self) -> Array:
        """The approximate radius of each object in pixels, shape (N,)."""
        return np.asarray(
            np.nan_to_num(0.62 * np.sqrt(np.maximum(self.get_trait_values("area"), 1)), nan=0.4 * self.spacing)
        )


def is_pentomino_set(shapes: Sequence[Mapping[str, float]]) -> bool:
    """Return whether most of `shapes`, each object's letter probabilities, are pentominoes.

    Pens are also classified as letters, but nearly all as I.
    """
    letters = [max(shape, key=shape.__getitem__) for shape in shapes if sum(shape.values()) > 0.5]
    return 2 * len(letters) >= len(shapes) and 2 * letters.count("I") < len(letters)
