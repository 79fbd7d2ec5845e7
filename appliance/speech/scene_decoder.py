"""Create the decoder for a scene, and identify the scenes that can share one."""

from appliance.core.scene import Scene
from appliance.lexicon.bundle import Bundle
from appliance.resolve.asr_grammar import build_grammar_phrases
from appliance.speech.recogniser import Decoder, Recogniser

type GrammarKey = tuple[Bundle, frozenset[bytes], frozenset[tuple[bytes, bytes]]] | None


def build_scene_decoder(recogniser: Recogniser, bundle: Bundle, scene: Scene) -> Decoder:
    """Return a decoder for descriptions of `scene`; an open one if `recogniser` takes no grammar."""
    if not recogniser.capabilities.grammar:
        return recogniser.create_open_decoder()
    return recogniser.create_grammar_decoder(build_grammar_phrases(bundle, scene))


def compute_grammar_key(recogniser: Recogniser, bundle: Bundle, scene: Scene) -> GrammarKey:
    """Return all that `build_scene_decoder` depends on. The positions of the objects are no part of it."""
    if not recogniser.capabilities.grammar:
        return None
    embeddings = [b"" if obj.embedding is None else obj.embedding.tobytes() for obj in scene.objects]
    pairs = frozenset((embeddings[upper], embeddings[lower]) for upper, lower in scene.support_pairs)
    return bundle, frozenset(filter(None, embeddings)), pairs
