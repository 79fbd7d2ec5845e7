"""A simulated speaker for scenes whose objects differ only in size, lightness and position."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array
from appliance.core.scene import Scene
from appliance.lexicon.colour import convert_rgb_to_lab
from appliance.lexicon.features import normalise_positions
from regctl.data.episodes import Episode
from regctl.simulation.directions import compute_direction_weights
from regctl.simulation.speaker import SpeakerLexicon, choose_weighted

# For each term: the mean and standard deviation of its use on a scale from 0 to 1, and its relative frequency.
SIZE_TERMS = {
    "tiny": (0.0, 0.11, 1.0),
    "small": (0.03, 0.17, 1.8),
    "smaller": (0.1, 0.2, 0.2),
    "medium": (0.5, 0.17, 1.3),
    "bigger": (0.9, 0.2, 0.2),
    "big": (0.98, 0.18, 2.4),
    "huge": (1.0, 0.09, 0.5),
}
SHADE_TERMS = {
    "darkest": (0.0, 0.06, 0.3),
    "very dark": (0.0, 0.12, 0.3),
    "dark": (0.08, 0.22, 1.2),
    "darker": (0.1, 0.22, 0.2),
    "midtone": (0.52, 0.2, 0.7),
    "lighter": (0.9, 0.22, 0.2),
    "light": (0.97, 0.15, 2.0),
    "very light": (1.0, 0.08, 0.5),
    "lightest": (1.0, 0.05, 0.2),
    "": (0.6, 0.35, 0.6),
}
MAX_BLACK_LIGHTNESS = 33  # Lab lightness below which the darkest grey is called black
MAX_NEUTRAL_CHROMA = 8


def _normalize_range(values: Array) -> Array:
    return np.asarray((values - values.min()) / (np.ptp(values) + 1e-6))


class ComparativeSpeaker:
    """Generate descriptions that compare the objects of `scene` by size and lightness."""

    def __init__(self, rng: Generator, lexicon: SpeakerLexicon, scene: Scene) -> None:
        self._rng, self._lexicon, self._scene = rng, lexicon, scene
        self._colours = convert_rgb_to_lab(np.array([obj.rgb for obj in scene.objects], float))
        self._sizes, self._shades = _normalize_range(np.log(scene.radii)), _normalize_range(self._colours[:, 0])

    def generate_episodes(self, count: int) -> Iterator[Episode]:
        """Yield `count` episodes. Targets with an extreme size or lightness are sampled more often."""
        isolation = self._scene.distance_matrix.min(axis=1) / self._scene.spacing
        salience = np.exp(2 * abs(self._sizes - 0.5) + 2 * abs(self._shades - 0.5))
        for _ in range(count):
            target = choose_weighted(self._rng, range(len(self._scene)), salience.tolist())
            styles = {
                self._describe_neighbour: 1.2 / isolation[target],
                self._describe_region: 0.25,
                self._omit_modifier: 0.6,
            }
            if isolation[target] > self._rng.uniform(1.1, 2):
                styles[self._describe_isolation] = 1.5
            modifier = choose_weighted(self._rng, list(styles), list(styles.values()))(target)
            yield Episode(f"a {self._sample_noun_phrase(target, 0.9, 0.95)} {modifier}", self._scene, target)

    def _sample_phrase(self, meaning: str) -> str:
        return self._lexicon.sample_phrase(self._rng, meaning)

    def _sample_scalar_term(self, scale: dict[str, tuple[float, float, float]], position: float) -> str:
        weights = [
            frequency * np.exp(-(((position - mean) / deviation) ** 2) / 2)
            for mean, deviation, frequency in scale.values()
        ]
        return choose_weighted(self._rng, list(scale), weights)

    def _sample_noun_phrase(self, index: int, size_probability: float, shade_probability: float) -> str:
        """Describe the object at `index`, including its size and its shade with the given probabilities."""
        words = []
        if self._rng.random() < size_probability:
            words.append(self._sample_scalar_term(SIZE_TERMS, self._sizes[index]))
        if self._rng.random() < shade_probability:
            words.append(self._sample_shade_term(index))
        return " ".join([*words, self._sample_phrase("head")])

    def _sample_shade_term(self, index: int) -> str:
        rng, colour = self._rng, self._colours[index]
        shade = self._sample_scalar_term(SHADE_TERMS, self._shades[index] + rng.normal(0, 0.04))
        if np.hypot(*colour[1:]) > MAX_NEUTRAL_CHROMA:
            hue = self._lexicon.colours.sample_basic_term(rng, colour)
        elif colour[0] + 25 * self._shades[index] < rng.normal(MAX_BLACK_LIGHTNESS, 7) and rng.random() < 0.7:
            return "black"
        else:
            hue = "grey"
        return f"{shade} {hue}" if not shade or rng.random() < 0.6 else shade

    def _omit_modifier(self, _: int) -> str:
        return ""

    def _describe_isolation(self, _: int) -> str:
        return self._sample_phrase("alone")

    def _describe_region(self, target: int) -> str:
        u, v = normalise_positions(self._scene)[target]
        scores = {"left": -u, "right": u, "top": -v, "bottom": v, "middle": 1.1 - np.hypot(u, v)}
        return self._sample_phrase(
            choose_weighted(self._rng, list(scores), np.exp(6 * np.array(list(scores.values()))).tolist())
        )

    def _describe_neighbour(self, target: int) -> str:
        rng, scene = self._rng, self._scene
        other = choose_weighted(rng, range(len(scene)), ((scene.spacing / scene.distance_matrix[target]) ** 3).tolist())
        log_size_ratio = np.log(scene.radii[other] / scene.radii[target]) + rng.normal(0, 0.03)
        lightness_difference = self._colours[other, 0] - self._colours[target, 0] + rng.normal(0, 2)
        size = "same size" if abs(log_size_ratio) < 0.05 else "bigger" if log_size_ratio > 0 else "smaller"
        shade = "same colour" if abs(lightness_difference) < 4 else "lighter" if lightness_difference > 0 else "darker"
        sizes = [size, self._sample_scalar_term(SIZE_TERMS, self._sizes[other]), ""]
        shades = [shade, self._sample_shade_term(other), ""]
        size, shade = choose_weighted(rng, sizes, [5, 4, 1]), choose_weighted(rng, shades, [4, 5, 1])
        noun = f"{size} {shade} {self._sample_phrase('head')}"
        if rng.random() < 0.15:
            return f"{self._sample_phrase('rel:near')} a {noun}"
        if rng.random() < 0.25:
            weights = compute_direction_weights(scene.centres[target] - scene.centres[other])
            return (
                f"{self._sample_phrase('rel:' + choose_weighted(rng, list(weights), list(weights.values())))} a {noun}"
            )
        weights = compute_direction_weights(scene.centres[other] - scene.centres[target])
        relation = self._sample_phrase("rel:" + choose_weighted(rng, list(weights), list(weights.values())))
        return self._sample_phrase("reversed").format(target="", landmark=noun, relation=relation)
