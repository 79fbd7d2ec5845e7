"""Access to the image encoder in the models directory, which may not be installed."""

from functools import cache
from pathlib import Path

from appliance.core.arrays import RgbImage
from appliance.core.runtime import get_background_thread_count, get_models_directory
from appliance.core.scene import Scene
from appliance.vision.embedding import FeatureExtractor, embed_scene, select_objects_to_embed
from appliance.vision.encoder import Encoder, find_encoder

NO_ENCODER_MESSAGE = (
    "the image encoder is missing, so objects have no names; run `regctl models`, or provision a Pi again"
)


def load_installed_encoder(thread_count: int = 1) -> FeatureExtractor | None:
    """Return the installed encoder, loaded once for each process, or None if there is none."""
    directory = find_encoder(get_models_directory())
    return None if directory is None else _load_encoder(directory, thread_count)


def load_background_encoder() -> FeatureExtractor | None:
    """Return the installed encoder for the service, in which one embedding uses all idle cores."""
    return load_installed_encoder(get_background_thread_count())


@cache
def _load_encoder(directory: Path, thread_count: int) -> FeatureExtractor:
    return Encoder(directory, thread_count)


def embed_objects_if_possible(scene: Scene, image: RgbImage, thread_count: int = 1) -> Scene:
    """Return `scene` with embeddings from `image` if an encoder is installed. A pentomino set does not load it."""
    encoder = load_installed_encoder() if select_objects_to_embed(scene) else None
    return scene if encoder is None else embed_scene(scene, image, encoder, thread_count)
