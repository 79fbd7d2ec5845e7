"""Generate the shipped English bundle's training episodes from rendered scenes and a simulated speaker."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from appliance.language.pack import LanguagePack
from appliance.language.words import expand_pattern
from regctl.data.episodes import Episode
from regctl.progress import track_progress
from regctl.simulation import tables
from regctl.simulation.comparative_speaker import ComparativeSpeaker
from regctl.simulation.speaker import SimulatedSpeaker, SpeakerLexicon
from regctl.training.lexicon.fitting import TrainingConfig

SCENE_COUNT = 1500
TEMPLATE_PHRASE_COUNT, EPISODE_PHRASE_COUNT = 5000, 1500  # ASR sentences, sampled from each source
LOCATION_WORDS = ("left", "right", "top", "bottom", "middle", "edge", "you", "me")
GROUPING_WORDS = ("alone", "together", "amid", "two", "three", "four", "five")


def create_training_config() -> TrainingConfig:
    """Return a config that restricts each word to the feature families of its word class."""
    word_classes = LanguagePack.load_shipped("en").word_classes

    def get_feature_families(word: str) -> tuple[str, ...]:
        word_class = word_classes.get(word.split()[-1])
        if word in LOCATION_WORDS:
            return "place", "across", "down"
        if word in GROUPING_WORDS:
            return ("company",)
        if word == "striped":
            return ("surface",)
        if word_class == "lie":
            return ("lie",)
        if word == "corner":
            return "shape", "place"
        if word_class in ("shape", "form") or word == "star":
            return ("shape",) if len(word) == 1 else ("shape", "form")
        return ("size",) if word_class == "size" else ("colour", "contrast") if word_class == "shade" else ("colour",)

    # No character n-grams: with them, a filler such as "there" would share weights with "three".
    return TrainingConfig(
        ridge=0.03,
        sparsity=0.2,
        max_iterations=250,
        min_uses=8,
        min_bigram_uses=30,
        ngram_weight=0,
        families=get_feature_families,
    )


def generate_episodes(seed: int, scene_count: int = SCENE_COUNT) -> list[Episode]:
    """Return simulated descriptions of scenes, similar objects and swatches, in proportion to `scene_count`."""
    rng, speaker_lexicon = np.random.default_rng(seed), SpeakerLexicon(LanguagePack.load_shipped("en"))
    palette = speaker_lexicon.colours.palette
    rendered = tables.sample_rendered_tables(rng, scene_count)
    scenes = [tables.recolour_table(rng, table, palette) if rng.random() < 0.7 else table for table in rendered]
    scenes += [
        tables.recolour_table(rng, tables.sample_featureless_table(rng, int(rng.integers(6, 20))), palette)
        for _ in range(scene_count)
    ]
    episodes = [
        episode
        for table in track_progress(scenes, "Describing tables")
        for episode in SimulatedSpeaker(rng, speaker_lexicon, table).generate_episodes(
            16 if table.scene.objects[0].traits else 10
        )
    ]
    for _ in track_progress(range(scene_count * 2), "Comparing similar objects"):
        episodes += ComparativeSpeaker(
            rng, speaker_lexicon, tables.sample_monochrome_scene(rng, palette)
        ).generate_episodes(6)
    for _ in track_progress(range(scene_count * 18), "Naming colours"):
        speaker = SimulatedSpeaker(rng, speaker_lexicon, tables.sample_swatches(rng, palette))
        episodes += [speaker.generate_swatch_episode(target) for target in range(3)]
    return episodes


def generate_asr_phrases(seed: int, episodes: Sequence[Episode], words: Sequence[str]) -> tuple[str, ...]:
    """Return the sentences from which the ASR bigram model is estimated. They cover all of `words`."""
    rng, pack = np.random.default_rng(seed), LanguagePack.load_shipped("en")
    speaker_lexicon = SpeakerLexicon(pack)
    spatial_episodes = [episode for episode in episodes if np.ptp(episode.scene.centres[:, 0]) > 0]
    phrases = [
        " ".join(spatial_episodes[index].words)
        for index in rng.permutation(len(spatial_episodes))[:EPISODE_PHRASE_COUNT]
    ]
    phrases += [_sample_pattern(rng, speaker_lexicon.expected, "sentence") for _ in range(TEMPLATE_PHRASE_COUNT)]
    for meaning, patterns in pack.grammar.items():
        for pattern in patterns:
            expansions = list(dict.fromkeys(expand_pattern(pattern)))
            if meaning.startswith(("word:", "letter:")):
                expansions = [f"the {expansion}" for expansion in expansions]
            phrases += [expansions[index] for index in rng.permutation(len(expansions))[:30]]
    phrases += [phrase for phrase, name in pack.replies.items() for _ in range(12 if name in ("yes", "no") else 3)]
    phrases += ["yes", "no"] * 100 + speaker_lexicon.decoys * 3
    return (*phrases, *(word for word in words if word.isalpha()))


def _sample_pattern(rng: Generator, patterns: dict[str, list[str]], name: str) -> str:
    expansion = str(rng.choice(list(expand_pattern(str(rng.choice(patterns[name]))))))
    return re.sub(r"<(\w+)>", lambda slot: _sample_pattern(rng, patterns, slot[1]), expansion)
