"""A simulated speaker that generates true descriptions of a target from the templates in talk.toml."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.random import Generator

from appliance.core.arrays import Array, sigmoid
from appliance.core.scene import PENTOMINO_LETTERS
from appliance.language.pack import LanguagePack
from appliance.language.resources import load_language_tables
from appliance.lexicon.colour import compute_colour_similarity, convert_rgb_to_lab
from appliance.lexicon.features import compute_cluster_matrix, normalise_positions
from regctl.data.episodes import Episode
from regctl.simulation.colour_naming import ColourNamer
from regctl.simulation.directions import compute_direction_weights
from regctl.simulation.tables import SimulatedTable

ORDINALS = ("first", "second", "third", "fourth")
ORIENTATIONS = ("horizontal", "diagonal", "vertical")


def choose_weighted[T](rng: Generator, options: Sequence[T], weights: Sequence[float]) -> T:
    """Return one of `options`, with probability proportional to `weights`."""
    cumulative_weights = np.cumsum(weights)
    return options[int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))]


class SpeakerLexicon:
    """The colour terms, shape names and phrase templates of the simulated speakers, from talk.toml."""

    def __init__(self, pack: LanguagePack) -> None:
        data = load_language_tables(pack.language, "talk.toml")
        self.colours = ColourNamer(pack, data["colours"])
        self.shapes: dict[str, dict[str, float]] = data["shapes"]
        self.wording: dict[str, list[str]] = data["wording"]
        self.decoys: list[str] = data["decoys"]["words"].split()
        self.expected: dict[str, list[str]] = data["expected"]
        self.numbers = pack.naming.numbers

    def sample_phrase(self, rng: Generator, meaning: str) -> str:
        """Return a random phrase or template for `meaning`, a key of the table `wording`."""
        phrases = self.wording[meaning]
        return phrases[rng.integers(len(phrases))]


class SimulatedSpeaker:
    """Generate descriptions of the objects of one table."""

    def __init__(self, rng: Generator, lexicon: SpeakerLexicon, table: SimulatedTable) -> None:
        self._rng, self._lexicon, self._table, self._scene = rng, lexicon, table, table.scene
        self._colours = convert_rgb_to_lab(np.array([obj.rgb for obj in self._scene.objects], float))
        self._has_similar_colour = compute_colour_similarity(self._colours, 20) > 0.5
        self._normalized_positions = normalise_positions(self._scene)
        self._sizes = np.log(self._scene.radii / np.median(self._scene.radii))

    def generate_episodes(self, count: int) -> Iterator[Episode]:
        """Yield up to `count` episodes in random styles; a style that does not apply yields none."""
        styles: dict[Callable[[int], tuple[str, int] | None], float] = {
            self._describe_appearance: 2.5,
            self._describe_region: 3,
            self._describe_by_relation: 2.5,
            self._describe_by_rank: 2,
            self._describe_group_member: 0.8,
            self._describe_between: 0.4,
            self._describe_with_repair: 0.3,
        }
        for _ in range(count):
            description = self._choose_weighted(list(styles), list(styles.values()))(
                int(self._rng.integers(len(self._scene)))
            )
            if description:
                yield Episode(self._sample_phrase("frame").format(description[0]), self._scene, description[1])

    def generate_swatch_episode(self, target: int) -> Episode:
        """Return an episode whose text is only a colour term for the object at index `target`."""
        return Episode(self._lexicon.colours.sample_term(self._rng, self._colours, target, 0.8), self._scene, target)

    def _choose_weighted[T](self, options: Sequence[T], weights: Sequence[float]) -> T:
        return choose_weighted(self._rng, options, weights)

    def _sample_phrase(self, meaning: str) -> str:
        return self._lexicon.sample_phrase(self._rng, meaning)

    def _sample_basic_colour(self, index: int) -> str:
        return self._lexicon.colours.sample_basic_term(self._rng, self._colours[index])

    def _sample_noun_phrase(self, index: int, colour_probability: float = 0.8, shape_probability: float = 0.5) -> str:
        rng, words = self._rng, []
        if abs(self._sizes[index]) > rng.uniform(0.13, 0.35) and rng.random() < 0.4:
            words.append("big" if self._sizes[index] > 0 else "small")
        if self._table.grained[index] and rng.random() < 0.4:
            words.append("striped")
        traits = self._scene.objects[index].traits
        if traits.get("length", 0) > 0.42 and rng.random() < 0.25:
            words.append(ORIENTATIONS[int(np.digitize(abs(traits["slant"]) + rng.normal(0, 5), (20, 70)))])
        if rng.random() < colour_probability:
            words.append(self._lexicon.colours.sample_term(rng, self._colours, index, 0.3))
        names = self._get_shape_name_weights(index)
        if names and rng.random() < shape_probability:
            name = self._choose_weighted(list(names), list(names.values()))
            is_adjective = name in ("long", "straight", "chunky", "round", "curved")
            return " ".join([*words, self._sample_phrase("form" if is_adjective else "shape").format(name)])
        return " ".join([*words, self._sample_phrase("head")])

    def _get_shape_name_weights(self, index: int) -> dict[str, float]:
        kind, traits = self._table.kinds[index], self._scene.objects[index].traits
        if not kind or kind in PENTOMINO_LETTERS:
            return self._lexicon.shapes.get(kind, {})
        is_rectangular, elongation = traits["boxiness"] > 0.85 and kind in ("brick", "tile"), traits["length"]
        conditions = {
            "round": (kind in ("fruit", "sweet") and elongation < 0.35 and traits["solidity"] > 0.9)
            or traits["roundness"] > 0.8,
            "square": is_rectangular and elongation < 0.18,
            "rectangle": is_rectangular and elongation > 0.25,
            "triangle": traits["triangle"] > 0.8,
            "curved": kind == "fruit" and traits["solidity"] < 0.83,
            "long": elongation > 0.58,
        }
        return {name: 1 for name, applies in conditions.items() if applies}

    def _describe_appearance(self, target: int) -> tuple[str, int]:
        return f"the {self._sample_noun_phrase(target, shape_probability=0.9)}", target

    def _describe_region(self, target: int) -> tuple[str, int]:
        u, v = self._normalized_positions[target]
        isolation = self._scene.distance_matrix[target].min() / self._scene.spacing
        projections = {"left": -u, "right": u, "top": -v, "bottom": v, "you": -v - 0.3 * abs(u), "me": v - 0.3 * abs(u)}
        weights = {name: float(sigmoid(np.array(7 * (projection - 0.33)))) for name, projection in projections.items()}
        weights |= {"you": weights["you"] * 0.4, "me": weights["me"] * 0.4, "alone": 0.5 * (isolation > 1.5)}
        weights |= {"middle": 1.5 * np.exp(-((np.hypot(u, v) / 0.5) ** 2)) + 0.2 * np.exp(-((u / 0.25) ** 2))}
        weights |= {"edge": 0.15 * (max(abs(u), abs(v)) > 0.8), "quarter": 2.5 * float(min(abs(u), abs(v)) > 0.3)}
        region = self._choose_weighted(list(weights), list(weights.values()))
        noun = self._sample_noun_phrase(target, 0.7, 0.3)
        if region == "quarter":
            templates = self._lexicon.wording["quarter"][: None if min(abs(u), abs(v)) > 0.55 else -1]
            quarter = (
                f"{self._sample_phrase('before:top' if v < 0 else 'before:bottom')} {'left' if u < 0 else 'right'}"
            )
            return f"the {noun} {self._rng.choice(templates).format(quarter)}", target
        if f"before:{region}" in self._lexicon.wording and self._rng.random() < 0.25:
            # "The left blue one" compares it with the other blue ones.
            scores = np.where(self._has_similar_colour[target], self._score_superlative(region), -np.inf)
            modifier, colour = self._sample_phrase(f"before:{region}"), self._sample_basic_colour(target)
            return f"the {modifier} {colour} {self._sample_phrase('head')}", int(scores.argmax())
        return f"the {noun} {self._sample_phrase('joint')} {self._sample_phrase(region)}", target

    def _score_superlative(self, name: str) -> Array:
        (u, v), (x, y) = self._normalized_positions.T, (self._scene.centres - self._scene.centres.mean(axis=0)).T
        viewer_distance = self._rng.uniform(2.5, 8) * np.abs(y).max()  # at a large distance only depth matters
        scores = {"left": -x, "right": x, "top": -y, "bottom": y, "you": -np.hypot(x, y + viewer_distance)}
        scores |= {
            "me": -np.hypot(x, y - viewer_distance),
            "middle": -200 * np.hypot(u, v),
            "edge": 200 * np.hypot(u, v),
        }
        scores |= {"big": 200 * self._sizes, "small": -200 * self._sizes}
        scores["long"] = 200 * np.nan_to_num(self._scene.get_trait_values("length"))
        return np.asarray(scores[name] + self._rng.normal(0, 4, len(x)))

    def _describe_by_rank(self, reference: int) -> tuple[str, int] | None:
        meaning = str(self._rng.choice([key for key in self._lexicon.wording if key.startswith(("most:", "first:"))]))
        side, use_colour = meaning.split(":")[1], self._rng.random() < 0.5
        if side in ("big", "small", "long") and not self._scene.objects[reference].traits:
            return None
        noun = f"{self._sample_basic_colour(reference) if use_colour else ''} {self._sample_phrase('head')}"
        comparison_set = np.flatnonzero(self._has_similar_colour[reference] | (not use_colour))
        order = comparison_set[np.argsort(-self._score_superlative(side)[comparison_set])].tolist()
        if side in ("left", "right", "top", "bottom") and len(order) > 2 and self._rng.random() < 0.2:
            nth = int(self._rng.integers(1, 3))
            return self._sample_phrase("ordinal").format(
                target=f"the {noun}", noun=noun, nth=ORDINALS[nth], side=side
            ), order[nth]
        if meaning.startswith("first:"):
            return f"the {self._sample_phrase(meaning)} {noun}", order[0]
        return f"the {noun} {self._sample_phrase('joint')} {self._sample_phrase(meaning)}", order[0]

    def _describe_by_relation(self, target: int) -> tuple[str, int]:
        scene = self._scene
        landmark = self._choose_weighted(
            range(len(scene)), ((scene.spacing / scene.distance_matrix[target]) ** 3).tolist()
        )
        gap = scene.distance_matrix[target, landmark] / (scene.radii[target] + scene.radii[landmark])
        weights = compute_direction_weights(scene.centres[target] - scene.centres[landmark], diagonal_weight=0.2)
        weights |= {
            "near": 0.45 * (scene.distance_matrix[target, landmark] < 2.2 * scene.spacing),
            "touching": 0.3 * (gap < 1.4),
        }
        relation = self._choose_weighted(list(weights), list(weights.values()))
        target_phrase = f"the {self._sample_noun_phrase(target, 0.7, 0.3)}"
        landmark_phrase = self._sample_noun_phrase(landmark, 0.95, 0.6)
        if relation in ("above", "below") and self._rng.random() < 0.12:
            inverse_relation = self._sample_phrase("rel:below" if relation == "above" else "rel:above")
            return self._sample_phrase("reversed").format(
                target=target_phrase, landmark=landmark_phrase, relation=inverse_relation
            ), target
        connective, preposition = self._sample_phrase("joint"), self._sample_phrase(f"rel:{relation}")
        return f"{target_phrase} {connective} {preposition} the {landmark_phrase}", target

    def _describe_between(self, target: int) -> tuple[str, int] | None:
        neighbours = self._rng.permutation(
            np.argsort(self._scene.distance_matrix[target])[: min(6, len(self._scene) - 1)]
        )
        directions = (self._scene.centres[neighbours] - self._scene.centres[target]) / self._scene.distance_matrix[
            target, neighbours, None
        ]
        first, second = divmod(int((directions @ directions.T).argmin()), len(neighbours))
        if directions[first] @ directions[second] > -0.7:
            return None
        landmarks = " and ".join(f"the {self._sample_noun_phrase(neighbours[index], 1)}" for index in (first, second))
        return (
            f"the {self._sample_noun_phrase(target, 0.6, 0.2)} {self._sample_phrase('rel:between')} {landmarks}",
            target,
        )

    def _describe_group_member(self, _: int) -> tuple[str, int] | None:
        link_distance = self._rng.uniform(1.3, 2.8)  # the grouping threshold varies between speakers
        same_group = compute_cluster_matrix(
            self._scene, self._has_similar_colour & ~np.eye(len(self._scene), dtype=bool), link_distance
        )
        sizes = same_group.sum(axis=1)
        if not ((sizes > 1) & (sizes < 6)).any():
            return None
        density = (self._scene.spacing / self._scene.distance_matrix.min(axis=1)) ** 4
        target = self._choose_weighted(
            range(len(sizes)), ((sizes > 1) * (sizes < 6) * (1 + 2 * (sizes == 3)) * density).tolist()
        )
        members, style = np.flatnonzero(same_group[target]), "member"
        if len(members) > 2 and self._rng.random() < 0.6:
            points = self._scene.centres[members]
            target, style = int(members[np.hypot(*(points - points.mean(axis=0)).T).argmin()]), "amid"
        return self._sample_phrase(style).format(
            noun=self._sample_noun_phrase(target, 0.6, 0), count=self._lexicon.numbers[len(members)]
        ), target

    def _describe_with_repair(self, target: int) -> tuple[str, int] | None:
        others = np.flatnonzero(~self._has_similar_colour[target])
        if not len(others):
            return None
        other = self._sample_basic_colour(int(self._rng.choice(others)))
        noun = f"{self._sample_basic_colour(target)} {self._sample_phrase('head')}"
        style = self._sample_phrase("denial" if self._rng.random() < 0.5 else "repair")
        return style.format(target=f"the {self._sample_noun_phrase(target, 0, 1)}", noun=noun, other=other), target
