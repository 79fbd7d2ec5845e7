"""Attach embeddings to the objects of a scene, with any feature extractor."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

from appliance.core.arrays import Array, RgbImage
from appliance.core.scene import Scene, SceneObject
from appliance.vision.encoder import crop_object

MIN_PENTOMINO_SET_SIZE = 3  # with fewer pentominoes, an L may be an Allen key


class FeatureExtractor(Protocol):
    """Maps the crop of one object to an embedding."""

    name: str  # stored in a bundle, to identify the extractor of its taught examples

    def embed_crop(self, crop: RgbImage) -> Array:
        """Return a unit vector for `crop`, a square RGB image of one object with its neighbours masked out."""


def select_objects_to_embed(scene: Scene) -> list[SceneObject]:
    """Return all objects but the pieces of a pentomino set, which have no everyday name and take a Pi a minute."""
    is_pentomino_set = (
        scene.has_pentominoes and sum(obj.is_pentomino for obj in scene.objects) >= MIN_PENTOMINO_SET_SIZE
    )
    return [obj for obj in scene.objects if not (is_pentomino_set and obj.is_pentomino)]


def attach_embeddings(scene: Scene, embeddings_by_id: dict[int, Array]) -> Scene:
    """Return a copy of `scene` whose objects have the vectors in `embeddings_by_id`.

    A value is one vector, or two rows: the `embedding` and the `frame_embedding`.
    """
    if not embeddings_by_id:
        return scene
    return replace(scene, objects=tuple(_attach_vectors(obj, embeddings_by_id.get(obj.id)) for obj in scene.objects))


def _attach_vectors(obj: SceneObject, vectors: Array | None) -> SceneObject:
    embedding, frame_embedding = (vectors, None) if vectors is None or vectors.ndim == 1 else vectors
    return replace(obj, embedding=embedding, frame_embedding=frame_embedding)


def embed_scene(scene: Scene, image: RgbImage, extractor: FeatureExtractor, thread_count: int = 1) -> Scene:
    """Return a copy of `scene` with embeddings, computed on `thread_count` threads from crops of the RGB `image`."""
    objects = select_objects_to_embed(scene)
    with ThreadPoolExecutor(thread_count) as pool:
        embeddings = pool.map(lambda obj: extractor.embed_crop(crop_object(image, scene, obj)), objects)
        return attach_embeddings(scene, {obj.id: vector for obj, vector in zip(objects, embeddings, strict=True)})
