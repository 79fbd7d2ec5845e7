"""The likelihood of a parsed phrase, from 0 to 1, for each object of a scene."""

from dataclasses import replace

import numpy as np

from appliance.core.arrays import Array, sigmoid
from appliance.language.parse import BETWEEN, ON, UNDER, Phrase, SpatialRelation
from appliance.language.words import PLAIN_PREFIX, RANK_PREFIX
from appliance.lexicon.classifiers import Grounding
from appliance.lexicon.zero_shot_grounding import ZeroShotGrounding

RELATION_ERROR_FLOOR = 0.01
NEGATION_STRENGTH = 0.97
RANK_ERROR_FLOOR = 0.004
SUBJECTIVE_WORD_FLOOR = 0.25  # the minimum fraction of the objective words' best likelihood that remains
SUBJECTIVE_ERROR_PROBABILITY = 0.015  # that all subjective words are wrong; exceeds that of one objective word
EVERYDAY_OBJECT_EXPONENT = 0.55  # tempers colour, shape and position, which are more reliable on game pieces
EPSILON = 1e-200
RELATION_BY_STACK_END = {"top": ON, "bottom": UNDER}
MIN_STACK_MATCH_RATIO = 0.2  # of an object's likelihood to the maximum


def compute_phrase_likelihood(grounding: Grounding, phrase: Phrase) -> Array:
    """Return the likelihood of `phrase` for each object of `grounding`, with its negations, relations and ranks."""
    if (
        grounding.scene.support_pairs
        and (stack_likelihood := _compute_stack_end_likelihood(grounding, phrase)) is not None
    ):
        return stack_likelihood
    likelihood = _compute_word_likelihood(grounding, phrase)
    for negated in phrase.negated:
        if _has_constraint(grounding, negated):
            likelihood = likelihood * (1 - NEGATION_STRENGTH * compute_phrase_likelihood(grounding, negated))
    for relation in phrase.links:
        if not relation.order:
            relation_likelihood = _compute_relation_likelihood(grounding, relation)
            likelihood = likelihood * _apply_floor(relation_likelihood, RELATION_ERROR_FLOOR)
    # A superlative ranks the objects that match the rest of the phrase.
    rankings = [(grounding.get_logits(rank.word), rank.nth) for rank in phrase.ranks]
    rankings += [
        (_compute_proximity_scores(grounding, relation), relation.nth) for relation in phrase.links if relation.order
    ]
    ranked_likelihood = likelihood
    for scores, nth in rankings:
        if scores is not None:
            rank_probability = _compute_rank_probability(scores, _normalise_by_max(likelihood), nth)
            ranked_likelihood = ranked_likelihood * _apply_floor(rank_probability, RANK_ERROR_FLOOR)
    return ranked_likelihood + EPSILON


def _has_constraint(grounding: Grounding, phrase: Phrase) -> bool:
    return bool(
        phrase.name
        or phrase.hints
        or any(relation.is_support or relation.landmarks[0].name for relation in phrase.links)
        or any(map(grounding.lexicon.get_columns, phrase.get_lexicon_words()))
    )


def _compute_stack_end_likelihood(grounding: Grounding, phrase: Phrase) -> Array | None:
    """Score "the top book" by height if all that matches "book" is in one stack. Otherwise return None."""
    words = {*phrase.words, *(rank.word.removeprefix(RANK_PREFIX) for rank in phrase.ranks if rank.nth == 1)}
    if (end := next((word for word in RELATION_BY_STACK_END if word in words), None)) is None:
        return None
    ranks = [rank for rank in phrase.ranks if rank.word != RANK_PREFIX + end]
    remainder = replace(phrase, words=[word for word in phrase.words if word != end], ranks=ranks)
    likelihood = compute_phrase_likelihood(grounding, remainder)
    is_match = _normalise_by_max(likelihood) > MIN_STACK_MATCH_RATIO
    related_counts = (grounding.compute_relation_truth((RELATION_BY_STACK_END[end],))[:, is_match] > 0).sum(axis=1)
    is_end = is_match & (related_counts == max(1, is_match.sum() - 1))
    return likelihood * _apply_floor(is_end, RELATION_ERROR_FLOOR) if is_end.any() else None


def _apply_floor(probability: Array, floor: float) -> Array:
    """Map `probability` linearly from 0..1 to `floor`..1, so that one speaker error rejects no object."""
    return floor + (1 - floor) * probability


def _compute_word_likelihood(grounding: Grounding, phrase: Phrase) -> Array:
    """Score the phrase's own words. Subjective ones, such as "little", reorder matches but cannot reject them all."""
    if grounding.zero_shot and (phrase.name or phrase.hints or phrase.mentions):
        return _compute_zero_shot_likelihood(grounding, grounding.zero_shot, phrase)
    likelihood = grounding.compute_likelihood(phrase.words)
    if not phrase.clear or likelihood[likelihood.argmax()] >= SUBJECTIVE_WORD_FLOOR:
        return likelihood
    objective_likelihood = grounding.compute_likelihood(phrase.clear)
    # "Purple" in a compound also covers "pinkish purple". If the shade is wrong, the unmodified hue applies.
    plain_words = [PLAIN_PREFIX + word for word in phrase.clear if PLAIN_PREFIX + word not in phrase.clear]
    fallback = SUBJECTIVE_ERROR_PROBABILITY * objective_likelihood * grounding.compute_likelihood(plain_words)
    return _rescale_to_floor(likelihood + fallback, objective_likelihood)


def _compute_zero_shot_likelihood(grounding: Grounding, zero_shot: ZeroShotGrounding, phrase: Phrase) -> Array:
    objective_likelihood = grounding.compute_likelihood(phrase.clear) ** EVERYDAY_OBJECT_EXPONENT
    likelihood = grounding.compute_likelihood(phrase.words) ** EVERYDAY_OBJECT_EXPONENT
    if phrase.name:
        name_likelihood = zero_shot.compute_name_likelihood(phrase.name)
        objective_likelihood, likelihood = objective_likelihood * name_likelihood, likelihood * name_likelihood
    for form in phrase.hints:
        likelihood = likelihood * zero_shot.compute_hint_likelihood(form)
    for form in phrase.mentions:
        likelihood = likelihood * zero_shot.compute_mention_likelihood(form)
    return _rescale_to_floor(likelihood, objective_likelihood)


def _rescale_to_floor(likelihood: Array, objective_likelihood: Array) -> Array:
    """Scale `likelihood` up to SUBJECTIVE_WORD_FLOOR, capped for each object by `objective_likelihood`."""
    scale = max(1, SUBJECTIVE_WORD_FLOOR * objective_likelihood.max() / (likelihood.max() + EPSILON))
    return np.asarray(np.minimum(objective_likelihood, likelihood * scale))


def _normalise_by_max(likelihood: Array) -> Array:
    return np.asarray(likelihood / (likelihood.max() + EPSILON))


def _compute_relation_likelihood(grounding: Grounding, relation: SpatialRelation) -> Array:
    landmarks = [compute_phrase_likelihood(grounding, landmark) for landmark in relation.landmarks]
    if relation.relation == (BETWEEN,):
        support = _compute_between_likelihood(
            grounding, _normalise_by_max(landmarks[0]), _normalise_by_max(landmarks[-1])
        )
    else:
        truths = grounding.compute_relation_truth(relation.relation)
        support = (truths.T if relation.reverse else truths) @ _normalise_by_max(landmarks[0])
    # A landmark phrase that matches no object gives no support.
    landmark_presence = min(1.0, 5 * min(float(landmark.max()) for landmark in landmarks))
    return np.asarray(support / max(support.max(), 1) * landmark_presence)


def _compute_between_likelihood(grounding: Grounding, first: Array, second: Array) -> Array:
    """Score proximity to one landmark from `first` and one from `second` that lie on opposite sides."""
    neighbours, opposite = grounding.scene.neighbourhoods
    proximity = np.take_along_axis(grounding.compute_relation_truth((BETWEEN,)), neighbours, axis=1)
    first_support, second_support = proximity * first[neighbours], proximity * second[neighbours]
    return np.asarray((first_support[:, :, None] * opposite * second_support[:, None]).max(axis=(1, 2)))


def _compute_proximity_scores(grounding: Grounding, relation: SpatialRelation) -> Array | None:
    scene = grounding.scene
    if len(scene) < 2:
        return None
    landmark = _normalise_by_max(compute_phrase_likelihood(grounding, relation.landmarks[0])) ** 2
    is_candidate = landmark > 0.02
    closeness = (scene.spacing / np.maximum(scene.distance_matrix[:, is_candidate], 0.1 * scene.spacing)) ** 4
    scores = 3 * relation.order * np.log(closeness @ landmark[is_candidate] + 1e-12)
    # A unique landmark is excluded from the ranking by distance to itself.
    return np.asarray(np.where(landmark > 0.8 * landmark.sum(), -1e3, scores))


def _compute_rank_probability(scores: Array, likelihood: Array, nth: int) -> Array:
    """Return each object's probability that exactly `nth` - 1 matching objects have higher `scores`."""
    distractors = np.flatnonzero(likelihood >= 0.02)
    match_probability = np.minimum(1.3 * likelihood[distractors, None] ** 1.5, 0.995)
    precedence = sigmoid(scores[distractors, None] - scores) * match_probability
    precedence[np.arange(len(distractors)), distractors] = 0
    if nth == 1:
        return np.asarray(np.prod(1 - precedence, axis=0))
    counts = np.zeros((nth, len(scores)))
    counts[0] = 1
    for probability in precedence:
        counts[1:] = counts[1:] * (1 - probability) + counts[:-1] * probability
        counts[0] *= 1 - probability
    return np.asarray(counts[-1])
