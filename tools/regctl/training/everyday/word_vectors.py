"""Rebuild the shipped everyday vocabulary: `python -m regctl.training.everyday.word_vectors`. It takes minutes."""

from collections.abc import Sequence

import numpy as np
import torch
import typer
from transformers import AutoTokenizer, SiglipTextModel

from appliance.core.arrays import Array
from appliance.lexicon.vocabulary import Vocabulary, get_vocabulary_directory, read_vocabulary, write_vocabulary
from appliance.vision.encoder import ENCODER_NAME
from regctl.progress import track_progress
from regctl.training.everyday.vocabulary import format_prompt, select_everyday_words

PADDED_TOKEN_COUNT = 64  # SigLIP was trained with this padding, and pools the last token
BATCH_SIZE = 16


def embed_texts(texts: Sequence[str]) -> Array:
    """Return the unit-length SigLIP embeddings [text, dimension] of `texts`."""
    model = SiglipTextModel.from_pretrained(ENCODER_NAME, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(ENCODER_NAME)
    batches = []
    for start in track_progress(range(0, len(texts), BATCH_SIZE), "Embedding texts"):
        tokens = tokenizer(
            list(texts[start : start + BATCH_SIZE]),
            padding="max_length",
            max_length=PADDED_TOKEN_COUNT,
            return_tensors="pt",
        )
        with torch.inference_mode():
            batches.append(torch.nn.functional.normalize(model(tokens.input_ids).pooler_output).numpy())
    return np.concatenate(batches)


def embed_new_prompts(prompts: Sequence[str], shipped: Vocabulary) -> Array:
    """Return the embeddings of `prompts`, computing only those that `shipped` lacks.

    They are clipped to the range of its vectors, so that those are quantised as before.
    """
    vectors = dict(zip(map(format_prompt, shipped.words), shipped.vectors, strict=True))
    if new_prompts := [prompt for prompt in prompts if prompt not in vectors]:
        clipped = embed_texts(new_prompts).clip(shipped.vectors.min(axis=0), shipped.vectors.max(axis=0))
        vectors.update(zip(new_prompts, clipped, strict=True))
    return np.array([vectors[prompt] for prompt in prompts])


def rebuild_vocabulary(new_only: bool = False) -> None:
    """Select and embed the everyday words, and overwrite the shipped English vocabulary files.

    With `new_only`, shipped words keep their vectors, which saves about 20 minutes of one core.
    """
    words, directory = select_everyday_words(), get_vocabulary_directory("en")
    prompts = [format_prompt(word) for word in words]
    vectors = embed_new_prompts(prompts, read_vocabulary(directory)) if new_only else embed_texts(prompts)
    write_vocabulary(directory, Vocabulary(ENCODER_NAME, tuple(words), vectors))


if __name__ == "__main__":
    typer.run(rebuild_vocabulary)
