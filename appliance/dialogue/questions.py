"""The clarification questions for a scene, and their expected information gain."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from appliance.core.arrays import Array
from appliance.core.events import SpeakAction
from appliance.describe.conventions import get_distinguishing_mask
from appliance.describe.descriptors import COLOUR, LOCATION, SIZE, TYPE
from appliance.describe.graph import DescriptionGraph
from appliance.describe.phrasing import is_plural, render_bare_phrase, render_noun_phrase, render_support_modifier
from appliance.dialogue.prompts import create_prompt
from appliance.language.words import NOUN_SUFFIX
from appliance.lexicon.naming import compute_isolated_truths

ANSWER_ERROR_PROBABILITY = 0.1
SIDES = ("left", "right", "top", "bottom", "middle")
# Choices of descriptors, as in "the scissors", "the red cross" and "the red piece".
TYPE_CHOICE, TYPE_AND_COLOUR_CHOICE, COLOUR_CHOICE = 2**TYPE, 2**TYPE + 2**COLOUR, 2**COLOUR
OPEN_QUESTION_DISCOUNT = 0.65  # unlike a press, a spoken answer can be misrecognised or paraphrased
MAX_LANDMARKS = 40
MAX_LANDMARK_PROBABILITY = 0.12  # a likelier object may be the target, which is not "next to" itself


@dataclass(frozen=True, eq=False)
class Question:
    """A clarification question, with the likelihood of each answer."""

    prompt: SpeakAction
    likelihoods: Array  # [answer, object]: P(answer | target); yes is the first answer
    is_open: bool = False
    landmark: int | None = None  # the index of the object that it mentions

    @property
    def text(self) -> str:
        """The text of `prompt`."""
        return self.prompt.text


def compute_information_gain(question: Question, posterior: Array) -> float:
    """Return the mutual information of the answer and the target in nats, discounted for an open question."""
    likelihoods = question.likelihoods
    marginal = likelihoods @ posterior
    information = float((likelihoods * np.log(likelihoods / marginal[:, None]) * posterior).sum())
    return information * (OPEN_QUESTION_DISCOUNT if question.is_open else 1)


def choose_question(
    options: Sequence[Question], posterior: Array, asked_texts: Collection[str], allow_open: bool
) -> Question | None:
    """Return the most informative of `options` that is not in `asked_texts`, or None if its gain is negligible."""
    candidates = [
        question for question in options if question.text not in asked_texts and (allow_open or not question.is_open)
    ]
    candidates = [
        question
        for question in candidates
        if question.landmark is None or posterior[question.landmark] < MAX_LANDMARK_PROBABILITY
    ]
    best = max(candidates, key=lambda question: compute_information_gain(question, posterior), default=None)
    return best if best and compute_information_gain(best, posterior) > 0.04 else None


def generate_questions(graph: DescriptionGraph) -> list[Question]:
    """Return every open and yes/no question about the scene of `graph`."""
    pack, count = graph.pack, len(graph.scene)

    def create_yes_no_question(phrase: str, truth: Array, landmark: int | None = None) -> Question:
        yes_probability = ANSWER_ERROR_PROBABILITY + (1 - 2 * ANSWER_ERROR_PROBABILITY) * np.clip(truth, 0, 1)
        return Question(
            create_prompt(pack, "ask_whether", phrase=phrase),
            np.array([yes_probability, 1 - yes_probability]),
            landmark=landmark,
        )

    results = []
    type_prompt_id = "ask_name" if graph.has_noun.sum() > count / 2 else "ask_shape"
    for descriptor, prompt_id in ((COLOUR, "ask_colour"), (TYPE, type_prompt_id), (LOCATION, "ask_place"), (SIZE, "")):
        scores: dict[str, Array] = {}
        for node in (node for node in range(count) if graph.words[node][descriptor]):
            phrase = _render_type_phrase(graph, node) if descriptor == TYPE else graph.words[node][descriptor]
            scores[phrase] = np.maximum(scores.get(phrase, 0), graph.word_scores[node, descriptor, :count])
        if len(scores) > 1 and prompt_id:
            score_matrix = np.array(list(scores.values())) + 0.01
            likelihoods = (1 - ANSWER_ERROR_PROBABILITY) * score_matrix / score_matrix.sum(axis=0)
            likelihoods += ANSWER_ERROR_PROBABILITY / len(scores)
            results.append(Question(create_prompt(pack, prompt_id), likelihoods, is_open=True))
        if descriptor != LOCATION:
            results += [create_yes_no_question(phrase, score / 0.6) for phrase, score in scores.items()]
    sides = [side for side in SIDES if side in pack.naming.places]
    results += [
        create_yes_no_question(pack.naming.places[side], score * 1.3)
        for side, score in zip(sides, compute_isolated_truths(graph.grounding, sides), strict=True)
    ]
    near = graph.grounding.compute_relation_truth(["near"])
    for landmark, name in list(_name_landmarks(graph).items())[:MAX_LANDMARKS]:
        phrase = pack.naming.relations["near"].format(landmark=name)
        results.append(
            create_yes_no_question(phrase, 1.3 * near[:, landmark] / (near[:, landmark].max() + 0.1), landmark)
        )
    modifiers = {render_support_modifier(graph, node): modifier for node, modifier in graph.support_modifiers.items()}
    return results + [
        create_yes_no_question(phrase, modifier.scores / modifier.scores.max(), modifier.landmark)
        for phrase, modifier in list(modifiers.items())[:MAX_LANDMARKS]
    ]


def _render_type_phrase(graph: DescriptionGraph, node: int) -> str:
    """Return the type of `node` with its article, such as "a cross", "an apple" or "the scissors"."""
    naming, word, phrase = graph.pack.naming, graph.words[node][TYPE], render_bare_phrase(graph, node, TYPE_CHOICE)
    if is_plural(graph, node, TYPE_CHOICE):
        return render_noun_phrase(graph, node, TYPE_CHOICE)
    takes_an = word in naming.vowels or (word.endswith(NOUN_SUFFIX) and word[0] in naming.vowel_letters)
    return graph.pack.render_prompt("an_type" if takes_an else "a_type", type=phrase)


def _name_landmarks(graph: DescriptionGraph) -> dict[int, str]:
    """Name the objects that type or colour distinguishes, by index. A node's index is also its direct arc's."""
    is_distinguishing, names = graph.is_expressible & get_distinguishing_mask(graph), {}
    for node in np.flatnonzero(~graph.is_group & ~graph.is_uncertain).tolist():
        choices = [COLOUR_CHOICE]
        if graph.has_confident_name[node]:
            choices = [TYPE_CHOICE, TYPE_AND_COLOUR_CHOICE] if graph.has_noun[node] else [TYPE_AND_COLOUR_CHOICE]
        if choice := next((choice for choice in choices if is_distinguishing[node, choice]), None):
            names[node] = render_noun_phrase(graph, node, choice)
    return names
