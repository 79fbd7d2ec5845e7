"""Embed the crops of taught objects. A bundle stores the embeddings; the crops stay in the owner's journal."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from appliance.storage.encoders import load_installed_encoder
from appliance.vision.encoder import ENCODER_NAME
from appliance.vision.image_io import decode_jpeg
from regctl.training.bundle.weights import Weights

ROTATION_COUNT = 4  # an object can have any orientation
MAX_EXAMPLES_PER_WORD = 12  # the newest are kept


class Embeddings(BaseModel):
    """The embeddings of one crop, and the name of the encoder that produced them."""

    encoder: str
    vectors: list[list[float]]  # [rotation, dimension]


def embed_rotations(crop: bytes) -> Embeddings | None:
    """Return the embeddings of the JPEG `crop`, or None if no encoder is installed."""
    encoder = load_installed_encoder()
    if encoder is None:
        return None
    rotations = (
        np.ascontiguousarray(np.rot90(decode_jpeg(crop), quarter_turns)) for quarter_turns in range(ROTATION_COUNT)
    )
    vectors = [encoder.embed_crop(rotation).astype(float).round(4).tolist() for rotation in rotations]
    return Embeddings(encoder=encoder.name, vectors=vectors)


def replace_embeddings(weights: Weights, embeddings_by_word: Iterable[tuple[str, Embeddings]]) -> Weights:
    """Store the newest embeddings of each word. A noun with none from the current encoder uses only colour and form."""
    examples: dict[str, list[list[float]]] = {}
    for word, embeddings in embeddings_by_word:
        if embeddings.encoder == ENCODER_NAME:
            examples[word] = [*examples.get(word, []), *embeddings.vectors][-MAX_EXAMPLES_PER_WORD * ROTATION_COUNT :]
    update = {"encoder": ENCODER_NAME if examples else "", "examples": examples}
    return replace(weights, vocabulary=weights.vocabulary.model_copy(update=update))
