"""Score Find's questions, with answers simulated from the target's own features."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from appliance.core.scene import Scene
from appliance.dialogue.belief_state import BeliefState, compute_answer_likelihood
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.questions import Question
from appliance.language.words import tokenise
from appliance.lexicon.bundle import Bundle
from appliance.lexicon.colour import convert_rgb_to_lab
from regctl.evaluation.resolution import Result
from regctl.progress import track_progress
from regctl.simulation.listener import VOCABULARY

COLOURS = VOCABULARY["colours"]
SHAPES = {word: kinds.partition("/")[0].split() for word, kinds in VOCABULARY["shapes"].items()}
MAX_TURN_COUNT = 5  # questions and guesses together
WRONG_ANSWER_PROBABILITY = 0.1
LOCATION_WORDS = ("left", "right", "top", "bottom", "middle")


class SimulatedAnswerer:
    """Answers from the target's colour, letter and location by its own rules, independently of the lexicon."""

    def __init__(self, scene: Scene, target: int, rng: Generator) -> None:
        self._scene, self._target, self._rng = scene, target, rng
        lab_colours = convert_rgb_to_lab(np.array([obj.rgb for obj in scene.objects], float))
        colour_distances = np.array(
            [
                np.linalg.norm(lab_colours[:, None] - convert_rgb_to_lab(np.array(rgb, float)), axis=2).min(axis=1)
                for rgb in COLOURS.values()
            ]
        )
        self._colours = [list(COLOURS)[best] for best in colour_distances.argmin(axis=0)]
        self._letters = [max(shape, key=shape.__getitem__) if (shape := obj.shape) else "" for obj in scene.objects]
        low, high = scene.centres.min(axis=0), scene.centres.max(axis=0)
        self._positions = (2 * scene.centres - low - high) / np.maximum(high - low, 1)

    def _get_location_words(self, index: int) -> list[str]:
        u, v = self._positions[index]
        sides = [side for side, offset in zip(LOCATION_WORDS, (-u, u, -v, v), strict=False) if offset > 0.25]
        return [*sides, "middle"] if np.hypot(u, v) < 0.5 else sides

    def _matches_words(self, index: int, words: list[str]) -> bool:
        shapes = [word for word, kinds in SHAPES.items() if self._letters[index] in kinds]
        true_words = {self._colours[index], *shapes, *self._get_location_words(index)}
        attribute_words = [word for word in words if word in (*COLOURS, *SHAPES, *LOCATION_WORDS)]
        return bool(attribute_words) and true_words.issuperset(attribute_words)

    def answer_yes_no(self, question: str) -> bool:
        """Return the answer to the polar `question`, inverted with WRONG_ANSWER_PROBABILITY."""
        words, scene = question.rstrip("?").split()[2:], self._scene
        candidates = (
            np.flatnonzero(scene.distance_matrix[self._target] < 1.7 * scene.spacing).tolist()
            if "next" in words
            else [self._target]
        )
        return any(self._matches_words(index, words) for index in candidates) != (
            self._rng.random() < WRONG_ANSWER_PROBABILITY
        )

    def answer_open(self, question: str) -> str:
        """Answer an open `question` about colour, shape or location, sometimes for a random object."""
        index = (
            int(self._rng.integers(len(self._scene))) if self._rng.random() < WRONG_ANSWER_PROBABILITY else self._target
        )
        if "colour" in question:
            return str(self._colours[index])
        return f"the {self._letters[index]} shape" if "shape" in question else " ".join(self._get_location_words(index))


def score_questions(talker: Bundle, results: Sequence[Result], seed: int) -> dict[str, float]:
    """Continue each of `results` with Find's questions. The baseline guesses in rank order."""
    rng, outcomes = np.random.default_rng(seed), []
    for result in track_progress([r for r in results if r.episode.target is not None], "Asking"):
        table, target, belief_state = GroundedTable(talker, result.episode.scene), result.episode.target, BeliefState()
        assert target is not None
        answerer, is_found = SimulatedAnswerer(table.scene, target, rng), False
        for _ in range(MAX_TURN_COUNT):
            action = belief_state.choose_question_or_guess(
                table, belief_state.compute_posterior(table, result.belief.posterior), allow_open=True
            )
            if isinstance(action, Question) and action.is_open:
                belief_state.add_evidence(
                    table,
                    compute_answer_likelihood(
                        table.resolver.resolve(tokenise(answerer.answer_open(action.text))).posterior
                    ),
                )
            elif isinstance(action, Question):
                belief_state.add_evidence(table, action.likelihoods[0 if answerer.answer_yes_no(action.text) else 1])
            elif is_found := action == target:
                break
            else:
                belief_state.rejected_ids.add(table.ids[action])
        outcomes.append(
            (
                is_found,
                len(belief_state.rejected_ids),
                result.rank <= MAX_TURN_COUNT,
                min(result.rank - 1, MAX_TURN_COUNT),
            )
        )
    names = ("found_within_5", "wrong_guesses", "rank_order_found_within_5", "rank_order_wrong_guesses")
    return dict(zip(names, np.mean(outcomes, axis=0).round(3).tolist(), strict=True))
