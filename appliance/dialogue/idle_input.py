"""Interpret text that is typed while no round is in progress."""

from enum import Enum, auto

from appliance.core.events import Button, TranscriptEvent
from appliance.dialogue.grounded_table import GroundedTable
from appliance.resolve.dialogue_acts import DialogueAct, ExpectedInput, classify_transcript


class IdleIntent(Enum):
    """What typed text asks for, other than a button's game."""

    DESCRIBE = auto()  # it starts Find, and is its first turn
    HELP = auto()


def classify_idle_text(table: GroundedTable, transcript: TranscriptEvent) -> IdleIntent | Button | None:
    """Return the intent of `transcript`, the button that it stands for, or None to ignore it."""
    words = transcript.words
    if not transcript.final and not (len(words) > 1 and table.resolver.resolve(words).is_description):
        return None
    turn = classify_transcript(table.resolver, transcript, ExpectedInput.ANSWER)
    if turn.description:
        return IdleIntent.DESCRIBE
    # No question is open, so "thanks" is not a yes. Only a literal yes or no starts a game.
    is_literal = table.pack.split_reply(words)[0] == turn.act or " ".join(words) in table.pack.standalone_answers
    if is_literal and turn.act in (DialogueAct.YES, DialogueAct.NO):
        return Button.GREEN if turn.act is DialogueAct.YES else Button.RED
    return IdleIntent.HELP if transcript.final else None
