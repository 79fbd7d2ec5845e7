"""Generate the ASR grammar's phrases for new words from fixed templates, so that no utterance is stored."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from appliance.language.resources import DEVICE_LANGUAGE, load_speech_config
from appliance.language.words import NOUN_SUFFIX
from regctl.training.bundle.weights import Weights

# A word from play may be an adjective or a noun.
WORD_TEMPLATES = (
    "{}",
    "the {}",
    "the {} one",
    "the {} one",
    "the {} piece",
    "next to the {} one",
    "the {} on the left",
)
REPEAT_COUNT = 6  # the ASR model counts bigrams, and one occurrence among thousands has no effect


def select_spoken_words(words: Iterable[str]) -> list[str]:
    """Return the `words` that are single words or taught names, omitting bigrams, superlatives and n-grams."""
    return [word for word in words if word.isalpha() or word.endswith(NOUN_SUFFIX)]


def generate_phrases(words: Iterable[str]) -> list[str]:
    """Return REPEAT_COUNT copies of each template, filled with each of `words`."""
    return [
        template.format(word.removesuffix(NOUN_SUFFIX))
        for word in sorted(select_spoken_words(words))
        for template in (
            load_speech_config(DEVICE_LANGUAGE).name_frames if word.endswith(NOUN_SUFFIX) else WORD_TEMPLATES
        )
        for _ in range(REPEAT_COUNT)
    ]


def add_asr_phrases(weights: Weights, words: Iterable[str]) -> Weights:
    """Add the phrases for `words`. A bundle without phrases gets none, since its grammar lists all its words."""
    if not weights.phrases:
        return weights
    return replace(weights, phrases=(*weights.phrases, *generate_phrases(words)))


def remove_asr_phrases(weights: Weights, words: Iterable[str]) -> Weights:
    """Remove the phrases that `add_asr_phrases` added for `words`."""
    removal_counts, remaining = Counter(generate_phrases(words)), []
    for phrase in reversed(weights.phrases):
        if removal_counts[phrase]:
            removal_counts[phrase] -= 1
        else:
            remaining.append(phrase)
    return replace(weights, phrases=tuple(reversed(remaining)))
