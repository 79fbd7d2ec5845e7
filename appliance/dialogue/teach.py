"""Teach: the owner picks up an object and names it, in either order."""

from collections.abc import Callable
from typing import Self

from appliance.core.events import Button, ButtonPress, Event, SpeakAction, TickEvent, TranscriptEvent
from appliance.core.games import TEACH
from appliance.core.scene import Scene
from appliance.dialogue.game import Game, RoundSetup
from appliance.dialogue.grounded_table import GroundedTable
from appliance.language.names import split_name
from appliance.lexicon.teaching import find_name_error
from appliance.resolve.dialogue_acts import DialogueAct
from appliance.vision.tracking import TableChange

NO_INPUT_TIMEOUT_SECONDS = 25.0


class Teach(Game):
    """One lesson. The name is new, so ASR runs with no grammar, and nothing is recorded before confirmation."""

    spec = TEACH

    def __init__(
        self, table: GroundedTable, now: float, is_in_vocabulary: Callable[[str], bool] = lambda word: True
    ) -> None:
        super().__init__(table, now)
        self._is_in_vocabulary = is_in_vocabulary
        self._latest_table = table  # `self.table` stays as it was just before the pick-up
        self._carrier_phrase = self._name = ""
        self._has_asked_for_view = False

    @classmethod
    def create(cls, setup: RoundSetup) -> Self:
        """Return a new lesson, which checks names with `setup.is_in_vocabulary`."""
        return cls(setup.table, setup.now, setup.is_in_vocabulary)

    @property
    def button_mode(self) -> str:
        """The mode "confirm_name" once the lesson has an object and a name, and "teach" before that."""
        return "confirm_name" if self._is_complete else "teach"

    @property
    def prompt_key(self) -> str:
        """A token that changes with the target or the name."""
        return f"{self.record.target} {self._name}"

    @property
    def _is_complete(self) -> bool:
        return bool(self._name) and self.record.target is not None

    def start(self) -> list[SpeakAction]:
        """Ask for the object or its name."""
        return self._prompt_next_step()

    def get_relevant_ids(self) -> set[int]:
        """Return the ids of all objects in the latest table."""
        return set(self._latest_table.ids)  # the owner may teach an object that has just arrived

    def handle_event(self, event: Event) -> list[SpeakAction]:
        """Take a name or a confirmation from `event`, or check the timeouts on a tick."""
        match event:
            case ButtonPress(Button.GREEN) if self._is_complete:
                return self._store_lesson()
            case ButtonPress(Button.GREEN):
                return self._prompt_next_step()
            case ButtonPress(Button.RED) if self._is_complete:
                self._name = ""
                return self.say_prompt("teach_again")
            case ButtonPress(Button.RED):
                return self.leave_round()
            case TranscriptEvent(final=True):
                return self._handle_transcript(event)
            case TranscriptEvent(typed=True):
                self.reset_idle_timer()
            case TickEvent() if self.is_affirmation_final(event):
                return self.handle_event(ButtonPress(Button.GREEN))
            case TickEvent() if self.is_overdue or self.get_idle_seconds(event) > NO_INPUT_TIMEOUT_SECONDS:
                return self.leave_round()
        return []

    def handle_table_change(self, table: GroundedTable, change: TableChange) -> list[SpeakAction]:
        """Select the object that `change` reports as picked up, if there is exactly one."""
        previous_table, self._latest_table = self._latest_table, table
        picked_ids = [object_id for object_id in change.picked_up if object_id in previous_table.ids]
        if len(picked_ids) != 1:
            return []
        if (occlusion := previous_table.occlusion) and occlusion.has_object(picked_ids[0]):
            previous_table = GroundedTable(previous_table.bundle, occlusion.last_scene, occlusion.last_image)
        elif occlusion and not self._has_asked_for_view:  # once only: wood can be classified as skin
            self._has_asked_for_view, self.record.target = True, None
            return self.say_prompt("teach_unseen")
        self.set_table(previous_table)
        self.record.target = picked_ids[0]  # the latest pick-up is the target
        self.record.outline = list(previous_table.scene.objects[previous_table.ids.index(picked_ids[0])].outline)
        return self._prompt_next_step()

    def can_adopt_scene(self, scene: Scene) -> bool:
        """Return True: a lesson keeps the table from before its pick-up, whatever follows."""
        return True

    def handle_regrounding(self, table: GroundedTable) -> list[SpeakAction]:
        """Take the next pick-up from `table`."""
        self._latest_table = table
        return []

    def _handle_transcript(self, transcript: TranscriptEvent) -> list[SpeakAction]:
        if self.affirmation_time is not None and not (
            transcript.typed or self.table.pack.affirmations.has_retraction(transcript.words)
        ):
            return []
        if self._is_complete and self._is_confirmation(transcript):
            self.defer_affirmation()
            return self._store_lesson() if transcript.typed else []
        reply, remainder = self.table.pack.split_reply(transcript.words)
        if reply == DialogueAct.YES or (reply and not self.table.pack.to_items(remainder)):
            return self._handle_reply(reply)
        carrier_phrase, name = split_name(self.table.pack, remainder if reply == DialogueAct.NO else transcript.words)
        if not name:
            return self.say_prompt("teach_no_name") if transcript.typed else []
        if not all(map(self._is_in_vocabulary, name.split())):
            return self.say_prompt("teach_unhearable")
        if find_name_error(self.table.bundle, f"{carrier_phrase} {name}".strip()):
            return self.say_prompt("teach_unlearnable")
        self._carrier_phrase, self._name = carrier_phrase, name
        return self._store_lesson() if transcript.is_confirmed_name and self._is_complete else self._prompt_next_step()

    def _is_confirmation(self, transcript: TranscriptEvent) -> bool:
        """Return whether `transcript` is an unambiguous yes, with at most the proposed name beside it."""
        affirmation = self.table.pack.affirmations.parse(transcript.words)
        if affirmation is None or transcript.is_uncertain:
            return False
        remainder, pack = affirmation.remainder, self.table.pack
        is_filler = " ".join(remainder) in ("", *pack.get_answer_phrases("naming"))  # "yes it is"
        return is_filler or split_name(pack, remainder)[1] == self._name

    def _handle_reply(self, reply: str) -> list[SpeakAction]:
        if reply in (DialogueAct.QUIT, DialogueAct.RESTART):
            return self.leave_round()
        if reply == DialogueAct.HELP:
            return self.say_prompt("teach_help")
        if reply == DialogueAct.NO and self._is_complete:
            return self.handle_event(ButtonPress(Button.RED))
        return self._prompt_next_step()

    def _store_lesson(self) -> list[SpeakAction]:
        # The carrier phrase distinguishes "this is an orange" from "this is orange".
        self.record.text, self.record.confirmation = f"{self._carrier_phrase} {self._name}".strip(), "owner"
        return self.end_round("taught", self.render_prompt("teach_kept"))

    def _prompt_next_step(self) -> list[SpeakAction]:
        if self.record.target is None:
            return self.say_prompt("teach_pick_up" if self._name else "teach_intro")
        if not self._name:
            return self.say_prompt("teach_ask")
        return self.echo_words("teach_confirm", word=self._name)
