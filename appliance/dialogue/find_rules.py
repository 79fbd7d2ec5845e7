"""Find's policy as data: its phases, its state, and the system action for each input in each phase.

Invariants: a rejected object is never guessed again; chatter never causes a guess and is never recorded;
every phase has a timeout.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from appliance.core.events import Button, SpeakAction, TranscriptEvent
from appliance.dialogue.belief_state import BeliefState
from appliance.dialogue.description import DescriptionBuffer
from appliance.dialogue.questions import Question
from appliance.resolve.dialogue_acts import DialogueAct


class Phase(Enum):
    """The input that Find expects next."""

    LISTENING = auto()  # for a description
    OPEN_QUESTION = auto()  # "What colour is it?"
    YES_NO_QUESTION = auto()
    GUESSING = auto()
    AWAITING_PICK_UP = auto()  # entered when no guess is left


class SystemAction(Enum):
    """A response of Find to one input."""

    APPEND_WORDS = auto()  # add the words to the visitor's turn
    APPLY_ANSWER = auto()
    CONFIRM_GUESS = auto()
    SKIP_QUESTION = auto()  # the visitor cannot answer this question
    END_TURN = auto()  # with no words in the turn, switch to yes/no questions
    START_TURN_TIMEOUT = auto()
    REPEAT_PROMPT = auto()
    DEFINE_WORD = auto()
    HELP = auto()
    GREET = auto()
    WAIT = auto()
    RESTART = auto()
    LEAVE = auto()
    FORFEIT = auto()


@dataclass
class FindState:
    """All mutable state of one round of Find."""

    phase: Phase = Phase.LISTENING
    guess: int | None = None  # an object id
    question: Question | None = None
    open_prompt: SpeakAction | None = None  # the question or guess that awaits an answer
    description: DescriptionBuffer = field(default_factory=DescriptionBuffer)
    belief_state: BeliefState = field(default_factory=BeliefState)
    turn_timeout: float | None = None  # seconds of silence that end the visitor's turn
    no_input_count: int = 0
    affirmation: tuple[str, ...] = ()  # the words of the last spoken yes
    deferred_transcripts: list[TranscriptEvent] = field(default_factory=list)  # waiting for perception
    is_buttons_only: bool = False  # only yes/no questions are asked

    @property
    def is_awaiting_answer(self) -> bool:
        """Whether a yes or a no is expected."""
        return self.phase in (Phase.YES_NO_QUESTION, Phase.GUESSING)


UserInput = DialogueAct | Button

_COMMON_ACTIONS: dict[UserInput, SystemAction] = {
    DialogueAct.QUIT: SystemAction.LEAVE,
    DialogueAct.REPEAT: SystemAction.REPEAT_PROMPT,
    DialogueAct.WAIT: SystemAction.WAIT,
}
_SEARCH_ACTIONS = _COMMON_ACTIONS | {
    DialogueAct.DESCRIBE: SystemAction.APPEND_WORDS,
    DialogueAct.WHICH: SystemAction.REPEAT_PROMPT,
    DialogueAct.CHECK: SystemAction.REPEAT_PROMPT,
    DialogueAct.DEFINE: SystemAction.DEFINE_WORD,
    DialogueAct.HELP: SystemAction.HELP,
    DialogueAct.GREET: SystemAction.GREET,
    DialogueAct.RESTART: SystemAction.RESTART,
    DialogueAct.UNSURE: SystemAction.SKIP_QUESTION,
}
_PRESSES = Button.GREEN, Button.RED
ANSWER_ACTS = DialogueAct.YES, DialogueAct.NO


def _map_inputs(action: SystemAction, *inputs: UserInput) -> dict[UserInput, SystemAction]:
    return dict.fromkeys(inputs, action)


# An input that a phase does not list is ignored.
POLICY_TABLE: dict[Phase, dict[UserInput, SystemAction]] = {
    Phase.LISTENING: _SEARCH_ACTIONS
    | _map_inputs(SystemAction.END_TURN, *_PRESSES)
    | _map_inputs(SystemAction.START_TURN_TIMEOUT, *ANSWER_ACTS, DialogueAct.CHATTER),
    Phase.OPEN_QUESTION: _SEARCH_ACTIONS
    | _map_inputs(SystemAction.END_TURN, *_PRESSES)
    | _map_inputs(SystemAction.SKIP_QUESTION, *ANSWER_ACTS)
    | {DialogueAct.CHATTER: SystemAction.START_TURN_TIMEOUT},
    Phase.YES_NO_QUESTION: _SEARCH_ACTIONS | _map_inputs(SystemAction.APPLY_ANSWER, *_PRESSES, *ANSWER_ACTS),
    Phase.GUESSING: _SEARCH_ACTIONS
    | _map_inputs(SystemAction.CONFIRM_GUESS, Button.GREEN, DialogueAct.YES)
    | _map_inputs(SystemAction.APPLY_ANSWER, Button.RED, DialogueAct.NO),
    Phase.AWAITING_PICK_UP: _COMMON_ACTIONS
    | _map_inputs(SystemAction.FORFEIT, *_PRESSES)
    | {DialogueAct.HELP: SystemAction.REPEAT_PROMPT},
}
