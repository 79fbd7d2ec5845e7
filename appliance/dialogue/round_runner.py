"""Run one round of any game: its introduction first, and then the game's own rules."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from appliance.core.events import (
    Button,
    ButtonLongPress,
    ButtonPress,
    Event,
    SpeakAction,
    StopPlayback,
    TickEvent,
    TranscriptEvent,
)
from appliance.core.scene import Scene
from appliance.dialogue.actions import Action
from appliance.dialogue.game import Game
from appliance.dialogue.grounded_table import GroundedTable
from appliance.resolve.dialogue_acts import DialogueAct, ExpectedInput, classify_transcript
from appliance.vision.tracking import TableChange


class RoundRunner:
    """Passes events to `game`, and holds back its first prompt during the introduction. Times are in seconds.

    It ends the round of any game on a long press of red, and after MAX_ROUND_SECONDS.
    """

    def __init__(self, game: Game) -> None:
        self.game = game
        self.is_introducing = False
        self.has_completed_rules = False  # the rules were spoken to the end
        self._is_speaking_rules = False
        self._has_seen_overdue_tick = False
        self._added_ids: set[int] = set()  # of the objects that arrived during this round

    def start(self, warning: SpeakAction | None = None, rules: SpeakAction | None = None) -> list[SpeakAction]:
        """Say `warning` and `rules` as the introduction. With neither, start the game at once."""
        self.is_introducing, self._is_speaking_rules = bool(warning or rules), rules is not None
        return self.game.say(warning, rules) if self.is_introducing else self.game.start()

    def handle_event(self, event: Event, now: float) -> list[Action]:
        """Return the response to `event`."""
        return self._run_step(partial(self._dispatch_event, event), now)

    def filter_change(self, change: TableChange) -> TableChange:
        """Drop from `change` the pick-up of an object that arrived in this round and was never referred to."""
        self._added_ids.update(change.appeared)
        ignored_ids = self._added_ids - self.game.get_relevant_ids()
        return replace(change, picked_up=tuple(id_ for id_ in change.picked_up if id_ not in ignored_ids))

    def handle_table_change(self, change: TableChange, table: GroundedTable, now: float) -> list[Action]:
        """Return the response to the filtered `change`, whose result is `table`."""
        if self.is_introducing and not change.picked_up:
            return self.handle_regrounding(table, now)
        self.game.set_time(now)
        if not self.is_introducing:
            return [*self.game.handle_table_change(table, change)]
        self.is_introducing = False
        first_prompt = self.game.start()
        verdict = self.game.handle_table_change(table, change)
        self.game.record.answers.clear()  # the pick-up preceded the first step, so it is no answer to it
        return [*(verdict or first_prompt)]

    def handle_regrounding(self, table: GroundedTable, now: float) -> list[Action]:
        """Offer `table` to the game, without interrupting the introduction."""
        if not self.is_introducing:
            return self._run_step(partial(self.game.handle_regrounding, table), now)
        self._added_ids.clear()
        return self._run_step(partial(self.game.replace_initial_table, table), now)

    def can_adopt_scene(self, scene: Scene) -> bool:
        """Return whether the round can go on with `scene`, a better segmentation in which some ids differ."""
        return bool(scene.objects) and (self.is_introducing or self.game.can_adopt_scene(scene))

    def inherit_ids(self, source_ids: Mapping[int, int | None]) -> None:
        """Count each key of `source_ids` as added in this round if its value, which it was part of, was."""
        self._added_ids |= {new_id for new_id, source_id in source_ids.items() if source_id in self._added_ids}

    def _run_step(self, step: Callable[[], list[SpeakAction]], now: float) -> list[Action]:
        """Run `step`. Any reply interrupts the rules, and a visitor's move also ends the introduction."""
        move_count = self.game.move_count
        self.game.set_time(now)
        replies = step()
        self._is_speaking_rules &= not replies
        if self.game.move_count == move_count:
            return [*replies]
        self.is_introducing = False
        return [StopPlayback(), *replies]

    def _dispatch_event(self, event: Event) -> list[SpeakAction]:
        if event == ButtonLongPress(Button.RED):
            return self.game.leave_round()
        replies = self._handle_introduction_event(event) if self.is_introducing else self.game.handle_event(event)
        if isinstance(event, TickEvent) and self.game.is_overdue and not self.game.is_over:
            # The game has two ticks to end the round itself, since a pending affirmation can consume the first.
            if self._has_seen_overdue_tick:
                return self.game.end_round("timed_out", self.game.render_prompt("timed_out"))
            self._has_seen_overdue_tick = True
        return replies

    def _handle_introduction_event(self, event: Event) -> list[SpeakAction]:
        """Start the game on a press, on addressed speech, or at the end of the introduction."""
        match event:
            case ButtonPress() | TranscriptEvent(typed=True):  # the loop stops playback
                self._is_speaking_rules = False
            case TickEvent(is_device_speaking=False):
                self.has_completed_rules |= self._is_speaking_rules
        if self._is_for_game(event):
            return self.game.handle_event(event)
        if isinstance(event, TranscriptEvent):
            if not event.final:
                return []
            act = classify_transcript(self.game.table.resolver, event, ExpectedInput.SEARCH).act
            if act is DialogueAct.QUIT:
                return self.game.leave_round()
            if act is DialogueAct.CHATTER and not event.typed:
                return []
        self.is_introducing = False
        return self.game.start()

    def _is_for_game(self, event: Event) -> bool:
        """Return whether the game handles `event` although it has not started."""
        if isinstance(event, TickEvent):
            return event.is_device_speaking or (self.game.accepts_early_speech and event.is_visitor_speaking)
        return isinstance(event, TranscriptEvent) and self.game.accepts_early_speech
