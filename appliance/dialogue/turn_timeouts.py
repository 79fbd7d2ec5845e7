"""The silence that ends a visitor's turn. Over half of all descriptions contain a pause, so uncertainty extends it."""

import numpy as np

from appliance.core.arrays import Array
from appliance.dialogue.belief_state import GUESS_THRESHOLD
from appliance.resolve.belief import SELECTION_THRESHOLD, Belief

CONFIDENT_TIMEOUT_SECONDS = 0.2
UNCERTAIN_TIMEOUT_SECONDS = 1.5
INCOMPLETE_TIMEOUT_SECONDS = 3.0
ANSWER_TIMEOUT_SECONDS = 0.5
MIN_TOP_TWO_RATIO = 2.0  # of the highest probability to the second highest


def get_end_of_turn_timeout(belief: Belief, posterior: Array) -> float:
    """Return the timeout in seconds, given the `belief` from the words and the overall `posterior` ([object])."""
    if belief.is_unfinished:
        return INCOMPLETE_TIMEOUT_SECONDS
    max_probability = posterior.max() if belief.is_description and belief.has_match else 0.0
    if max_probability >= SELECTION_THRESHOLD:
        return 0.0
    # A close second candidate predicts more speech. A flat distribution does not.
    is_confident = max_probability >= max(GUESS_THRESHOLD, MIN_TOP_TWO_RATIO * np.sort(posterior)[:-1].max(initial=0))
    # Speakers rarely continue after a landmark.
    is_complete = max_probability > 0 and bool(belief.phrase.links)
    return CONFIDENT_TIMEOUT_SECONDS if is_confident or is_complete else UNCERTAIN_TIMEOUT_SECONDS
