"""Find's evidence about the target, and its choice between a question and a guess."""

from dataclasses import dataclass, field

import numpy as np

from appliance.core.arrays import Array
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.questions import Question, choose_question

GUESS_THRESHOLD = 0.5
MAX_QUESTIONS = 7
SPOKEN_ANSWER_LIKELIHOOD_FLOOR = 0.06  # for the objects that the answer does not match


@dataclass
class BeliefState:
    """The evidence from answers and rejected guesses. It is keyed by object id, so it survives a table change."""

    likelihoods: list[dict[int, float]] = field(default_factory=list)
    rejected_ids: set[int] = field(default_factory=set)
    asked_questions: set[str] = field(default_factory=set)

    def add_evidence(self, table: GroundedTable, likelihood: Array) -> None:
        """Store the `likelihood` of one answer, of shape [object] in the order of `table.ids`."""
        self.likelihoods.append(dict(zip(table.ids, likelihood.tolist(), strict=True)))

    def compute_posterior(self, table: GroundedTable, prior: Array) -> Array:
        """Multiply `prior` ([object]) by the evidence and normalise it. It is all zero if every object is rejected."""
        posterior = prior * np.array([object_id not in self.rejected_ids for object_id in table.ids])
        for likelihood in self.likelihoods:
            posterior = posterior * np.array([likelihood.get(object_id, 0.3) for object_id in table.ids])
        return np.asarray(posterior / (posterior.sum() or 1))

    def choose_question_or_guess(self, table: GroundedTable, posterior: Array, allow_open: bool) -> Question | int:
        """Return the next question, or the index of the object to guess. `allow_open` permits open questions."""
        question = None
        if posterior.max() < GUESS_THRESHOLD and len(self.asked_questions) < MAX_QUESTIONS:
            question = choose_question(table.questions, posterior, self.asked_questions, allow_open)
        if question is None:
            return int(posterior.argmax())
        self.asked_questions.add(question.text)
        return question


def compute_answer_likelihood(probabilities: Array) -> Array:
    """Convert the `probabilities` ([object]) of a spoken answer into a likelihood that excludes no object."""
    return np.asarray(SPOKEN_ANSWER_LIKELIHOOD_FLOOR + probabilities / probabilities.max())
