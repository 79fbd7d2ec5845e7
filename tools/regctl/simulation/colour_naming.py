"""Sample colour terms for a simulated speaker, from the nearest names in the xkcd colour survey."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from appliance.language.pack import LanguagePack
from appliance.language.words import tokenise
from appliance.lexicon.colour import compute_colour_similarity, convert_rgb_to_lab
from appliance.lexicon.teaching import read_colour_survey

BASIC_COLOUR_TERMS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "grey", "black", "white")
# Vulgar words in the survey's names, which a public device should not have in its vocabulary.
BLOCKED_WORDS = frozenset(
    """shit poo poop puke vomit barf piss snot booger diarrhea bile ugly nasty icky gross sick sickly
    pea""".split()
)
HEDGES = {"red": "reddish", "blue": "bluish", "purple": "purplish", "orange": "orangish"}


class ColourNamer:
    """Sample colour terms from the survey and from `extra`, which maps more names to sRGB examples."""

    def __init__(self, pack: LanguagePack, extra: Mapping[str, Sequence[Sequence[float]]]) -> None:
        survey = [(" ".join(tokenise(name)), list(rgb)) for name, rgb in read_colour_survey(pack.language).items()]
        # Skip names with a token that the grammar does not parse as a content word, such as "off white".
        survey = [
            (name, rgb)
            for name, rgb in survey
            if not BLOCKED_WORDS & set(name.split())
            and [item.kind for item in pack.to_items(name.split())] == ["word"] * len(name.split())
        ]
        extra_entries = [(name, list(rgb)) for name, colours in extra.items() for rgb in colours]
        self._names = [name for name, _ in survey + extra_entries]
        self.palette = np.array([rgb for _, rgb in survey + extra_entries * 6], float)
        self._prototypes = self._compress_chroma(convert_rgb_to_lab(self.palette[: len(self._names)]))
        word_counts = Counter(word for name in self._names for word in name.split())
        known_words = {*pack.word_classes}
        self._weights = np.array(
            [
                (8 if name in BASIC_COLOUR_TERMS or name in extra else 3 if set(name.split()) <= known_words else 1)
                * min(1.0, 0.3 + 0.15 * min(word_counts[word] for word in name.split()))
                for name in self._names
            ]
        )
        self._is_basic = np.array([name.split()[-1] in BASIC_COLOUR_TERMS for name in self._names])

    @staticmethod
    def _compress_chroma(colours: Array) -> Array:
        """Return Lab `colours` (N, 3) with chroma compressed, since names vary slowly among saturated colours."""
        chroma = np.hypot(colours[:, 1], colours[:, 2])[:, None]
        return np.column_stack([colours[:, 0] * 0.8, colours[:, 1:] * 105 / (chroma + 55)])

    def _sample_nearby_name(self, rng: Generator, colour: Array, allowed: Array | float = 1.0) -> str:
        squared_distances = np.square(self._prototypes - self._compress_chroma(colour[None])).sum(axis=1)
        cumulative_weights = np.cumsum(
            np.exp(-(squared_distances - squared_distances.min()) / (2 * 6.5**2)) * self._weights * allowed
        )
        return self._names[int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))]

    def sample_basic_term(self, rng: Generator, colour: Array) -> str:
        """Return one of `BASIC_COLOUR_TERMS` for the Lab `colour`."""
        return self._sample_nearby_name(rng, colour, self._is_basic).split()[-1]

    def sample_term(self, rng: Generator, colours: Array, index: int, non_basic_probability: float) -> str:
        """Return a term for `colours[index]`, of a scene's Lab `colours` (N, 3): basic, specific or modified."""
        colour, variant = colours[index], rng.random() / non_basic_probability
        basic = self.sample_basic_term(rng, colour)
        if variant > 1:
            return basic
        if variant < 0.45:
            name = self._sample_nearby_name(rng, colour)
            return name if rng.random() < 0.75 else name.split()[-1 if rng.random() < 0.7 else 0]
        if variant < 0.55:
            other = self.sample_basic_term(rng, colour + rng.normal(0, 9, 3))
            hedge = HEDGES.get(other, f"{other}ish") if other not in ("black", "white") else ""
            return hedge or basic if other == basic else f"{hedge} {basic}"
        shade = _sample_shade_modifier(rng, colour) if variant < 0.75 else _sample_comparative(rng, colours, index)
        return f"{shade} {basic}" if rng.random() < 0.75 or not shade else shade


def _sample_shade_modifier(rng: Generator, colour: Array) -> str:
    lightness, chroma = colour[0] + rng.normal(0, 6), np.hypot(colour[1], colour[2]) + rng.normal(0, 7)
    conditions = {"dark": lightness < 44, "light": lightness > 66, "bright": chroma > 62, "dull": 8 < chroma < 30}
    conditions |= {
        "pale": lightness > 68 and chroma < 38,
        "neon": chroma > 88,
        "midtone": 48 < lightness < 60 and rng.random() < 0.3,
    }
    return str(rng.choice([word for word, applies in conditions.items() if applies] or [""]))


def _sample_comparative(rng: Generator, colours: Array, index: int) -> str:
    similarity = compute_colour_similarity(colours, 32)[index]
    similarity[index] = 0
    distractors = colours[similarity >= min(0.3, similarity.max())]
    lightness = colours[index, 0] - distractors[:, 0]
    chroma = np.hypot(*colours[index, 1:]) - np.hypot(*distractors[:, 1:].T)
    vividness = 0.6 * chroma + 0.5 * lightness
    margins = {
        "darker": -lightness,
        "lighter": lightness - 0.1 * chroma,
        "brighter": vividness,
        "duller": -0.7 * chroma,
    }
    margins |= {"darkest": -lightness - 2, "lightest": lightness - 2}
    return str(rng.choice([word for word, margin in margins.items() if margin.min() > rng.uniform(1, 7)] or [""]))
