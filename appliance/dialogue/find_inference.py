"""Interpret the visitor's words in Find's current state, and compute the posterior. Nothing here selects a prompt."""

from collections.abc import Sequence

from appliance.core.arrays import Array
from appliance.dialogue.belief_state import BeliefState, compute_answer_likelihood
from appliance.dialogue.find_rules import ANSWER_ACTS, FindState, Phase
from appliance.dialogue.grounded_table import GroundedTable
from appliance.language.words import STOP
from appliance.resolve import turns
from appliance.resolve.belief import Belief
from appliance.resolve.dialogue_acts import ClassifiedTurn, DialogueAct, is_correction
from appliance.resolve.new_words import find_unknown_indices
from appliance.resolve.resolver import Resolver

MIN_GUESS_PROBABILITY_RATIO = 0.5  # to the maximum; below it, the words describe another object
MAX_UNREFINED_PROBABILITY = 0.2  # that the words mean an object which the slow pass may replace


def classify_in_context(
    table: GroundedTable, state: FindState, turn: ClassifiedTurn, words: Sequence[str]
) -> DialogueAct:
    """Return the act of `turn`, or DESCRIBE if its speech segment, `words`, continues a description."""
    turn_words = state.description.turn_words
    is_mid_turn = bool(turn_words)
    if turn.description and (is_mid_turn or not state.is_awaiting_answer):
        return DialogueAct.DESCRIBE
    if turn.act is DialogueAct.YES and describes_other_object(table, state.guess, [*turn_words, *words]):
        return DialogueAct.DESCRIBE
    is_filler = turn.act in (*ANSWER_ACTS, DialogueAct.CHATTER)
    is_hesitation = is_filler and not find_unknown_indices(table.resolver, words)
    return DialogueAct.DESCRIBE if is_mid_turn and is_hesitation and not state.is_awaiting_answer else turn.act


def describes_other_object(table: GroundedTable, guess_id: int | None, words: Sequence[str]) -> bool:
    """Return whether `words`, without any affirmation, describe an object other than `guess_id`, or none."""
    index = None if guess_id is None else table.scene.find_index(guess_id)
    affirmation = table.pack.affirmations.parse(words)
    if index is None or " ".join(word for word in words if word != STOP) in table.pack.standalone_answers:
        return False
    belief = table.resolver.resolve(affirmation.remainder if affirmation else words)
    return belief.is_description and not (
        belief.has_match and belief.posterior[index] >= MIN_GUESS_PROBABILITY_RATIO * belief.posterior.max()
    )


def should_defer_words(table: GroundedTable, state: FindState, words: Sequence[str]) -> bool:
    """Return whether `words` need an embedding that is pending, or may describe an object that is being refined."""
    if table.has_pending_embeddings and table.resolver.needs_embeddings(words):
        return True
    if not table.unrefined_ids or state.phase is not Phase.LISTENING:
        return False
    belief, is_unrefined = table.resolver.resolve(words), [object_id in table.unrefined_ids for object_id in table.ids]
    is_doubtful = not belief.has_match or belief.posterior[is_unrefined].sum() > MAX_UNREFINED_PROBABILITY
    return belief.is_description and bool(is_doubtful)


def is_guess_correction(resolver: Resolver, turn: list[str], turn_belief: Belief) -> bool:
    """Return whether `turn`, whose own belief is `turn_belief`, is a correction and not an unrelated remark."""
    words = [word for word in turn if word != STOP]
    return turn_belief.has_match and (not turn_belief.is_description or is_correction(resolver, words))


def integrate_turn(table: GroundedTable, state: FindState, turn: list[str], turn_belief: Belief) -> None:
    """Add `turn` to `state` as the answer to an open question, as a new description, or as a continuation."""
    resolver, description = table.resolver, state.description
    is_contradiction = turns.is_contradiction(resolver, description.previous_words, turn)
    if is_contradiction:  # earlier answers may refer to another object
        state.belief_state = BeliefState(rejected_ids=state.belief_state.rejected_ids)
    if state.phase is Phase.OPEN_QUESTION and not is_contradiction and not turns.introduces_landmark(resolver, turn):
        state.belief_state.add_evidence(table, compute_answer_likelihood(turn_belief.posterior))
        description.turns.append(turn)
    elif description.previous_words and turns.is_new_description(resolver, description.previous_words, turn):
        description.replace_turns(turn)
    else:
        description.append_turn(turn)


def compute_beliefs(table: GroundedTable, state: FindState) -> tuple[Belief, Array]:
    """Return the belief from the description alone, and the posterior, shape (N,), from all evidence in `state`."""
    description, resolver = state.description, table.resolver
    if state.phase is Phase.OPEN_QUESTION:
        belief = description.compute_belief(resolver, description.current_words)
        prior = description.compute_belief(resolver, description.previous_words).posterior
        likelihood = prior * compute_answer_likelihood(belief.posterior)
    else:
        belief = description.compute_belief(resolver, [*description.previous_words, *description.current_words])
        likelihood = belief.posterior
    return belief, state.belief_state.compute_posterior(table, likelihood)
