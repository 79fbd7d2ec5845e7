"""Guide: the device describes a route to a target, and the visitor picks the target up.

Invariants: the round ends within its strategy's turn limit; only a pick-up wins it; every state has a timeout.
"""

import random
from dataclasses import replace
from typing import Self

from appliance.core.events import Button, ButtonPress, Event, SpeakAction, TickEvent, TranscriptEvent
from appliance.core.games import GUIDE
from appliance.core.rounds import Outcome, Participation, StepAnswer
from appliance.core.strategy import Strategy
from appliance.describe.guidance import Guidance
from appliance.describe.phrasing import is_plural
from appliance.dialogue.game import Game, RoundSetup
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.prompts import join_prompts
from appliance.dialogue.targets import choose_target
from appliance.resolve.dialogue_acts import DialogueAct, ExpectedInput, classify_transcript
from appliance.vision.tracking import TableChange

NO_INPUT_TIMEOUT_SECONDS = 14.0  # searching takes longer than describing
MAX_REMINDERS = 2
MAX_WRONG_PICKS = 3
MIN_MATCH_PROBABILITY_RATIO = 0.3  # to the maximum; below it, the words describe another object
OBJECTION_ACTS = (DialogueAct.NO, DialogueAct.UNSURE, DialogueAct.WAIT, DialogueAct.RESTART, DialogueAct.QUIT)
REPEAT_PREFIX_PROMPT_IDS = {DialogueAct.HELP: "guide_help", DialogueAct.GREET: "greeting"}


class Guide(Game):
    """One round of Guide. `target` is an index into `table.ids`. `rng` replaces a target lost before `start`."""

    spec = GUIDE
    rules_prompt_id = "guide_intro"

    def __init__(
        self,
        table: GroundedTable,
        now: float,
        target: int,
        strategy: Strategy,
        variant_offset: int = 0,
        rng: random.Random | None = None,
        visit: Participation | None = None,
    ) -> None:
        super().__init__(table, now, variant_offset, visit)
        self._strategy = self.record.strategy = strategy
        self._rng = rng or random.Random(target)
        self._set_target(target)
        self._successors: dict[bool, Guidance] = {}  # by answer; each caches its planned step
        self._unverified_answers: list[StepAnswer] = []  # accepts that only the final pick-up verifies
        self._instruction: SpeakAction | None = None
        self._reminder_count = 0
        self._has_claimed_target = False  # the last step was accepted, but no pick-up was seen

    @classmethod
    def create(cls, setup: RoundSetup) -> Self:
        """Return a new round with a random target. The condition of `setup.visit` overrides `setup.strategy`."""
        strategy = Strategy(setup.visit.condition) if setup.visit else setup.strategy
        target = choose_target(setup.table.scene, setup.rng)
        return cls(setup.table, setup.now, target, strategy, setup.round_number, setup.rng, setup.visit)

    @property
    def button_mode(self) -> str:
        """Always "search": green accepts a step and red rejects it."""
        return "search"

    @property
    def prompt_key(self) -> str:
        """A token that changes with each instruction, and when the last step is accepted."""
        return f"{self.record.turns} {self._has_claimed_target}"

    def start(self) -> list[SpeakAction]:
        """Say the first instruction."""
        return self._give_instruction(self._guidance, "guide_first")

    def replace_initial_table(self, table: GroundedTable) -> list[SpeakAction]:
        """Plan a new route on `table`, to the same target if possible."""
        self.set_table(table)
        self._set_target(choose_target(table.scene, self._rng, preferred_id=self.record.target))
        self._successors = {}
        return []

    def predict_prompts(self) -> list[str]:
        """Return the texts of the instructions that would follow an accept and a reject."""
        if self._guidance.is_done:
            return []
        successors = {"guide_next": self._get_successor(True), "guide_other": self._get_successor(False)}
        return [
            self._render_instruction(guidance, prompt_id).text
            for prompt_id, guidance in successors.items()
            if not guidance.is_done
        ]

    def handle_event(self, event: Event) -> list[SpeakAction]:
        """Apply a press or a transcript in `event` to the current step, or check the timeouts on a tick."""
        match event:
            case ButtonPress(button):
                self.record_entry("button", button)
                return self._handle_answer(button is Button.GREEN)
            case TranscriptEvent(final=True, typed=False) if self.affirmation_time is not None:
                return self._handle_after_affirmation(event)
            case TranscriptEvent(final=True):
                return self._handle_transcript(event) or (self._repeat_with_reminder() if event.typed else [])
            case TranscriptEvent(typed=True):
                self.reset_idle_timer()
            case TickEvent() if self.is_affirmation_final(event):
                return self._handle_answer(True)
            case TickEvent() if self.is_overdue or self.get_idle_seconds(event) > NO_INPUT_TIMEOUT_SECONDS:
                return self._handle_no_input()
        return []

    def handle_table_change(self, table: GroundedTable, change: TableChange) -> list[SpeakAction]:
        """Handle a pick-up in `change`, or replan on `table`. End the round if the target is gone."""
        old_ids, has_new_objects = self.table.ids, bool(set(table.ids) - set(self.table.ids))
        picked_indices = [old_ids.index(object_id) for object_id in change.picked_up if object_id in old_ids]
        if change.removed == (self.record.target,) and has_new_objects:
            picked_indices.append(self._guidance.target)  # it was on another object, so no background was uncovered
        if len(picked_indices) == 1 or self._guidance.target in picked_indices:
            return self._handle_pick_up(picked_indices)
        target = None if self.record.target is None else table.scene.find_index(self.record.target)
        if self.record.target in change.covered and not self.is_table_replaced(table, change):
            return self.say_prompt("guide_covered")
        if target is None or self.is_table_replaced(table, change):
            return self.end_round("table_changed", self.render_prompt("table_changed"))
        if not (change.moved or picked_indices or has_new_objects or self._is_put_back_displaced(table, change)):
            return []
        self.set_table(table)
        return self._replan_route(target, "moved")

    def _set_target(self, target: int) -> None:
        self.record.target = self.table.ids[target]
        self._guidance = Guidance.start(self.table.describer, target, self._strategy)

    def _replan_route(self, target: int, reason_prompt_id: str) -> list[SpeakAction]:
        """Start again from no landmark. The turns that were used still count."""
        old_route, guidance = self._guidance.route, Guidance.start(self.table.describer, target, self._strategy)
        if old_route and guidance.route:
            guidance = guidance.replace_route(replace(guidance.route, turn_count=old_route.turn_count))
        self._unverified_answers.clear()
        return self._give_instruction(guidance, "guide_first", self.render_prompt(reason_prompt_id))

    def _is_put_back_displaced(self, table: GroundedTable, change: TableChange) -> bool:
        old_centres = self.table.scene.centres[[self.table.ids.index(object_id) for object_id in change.put_back]]
        new_centres = table.scene.centres[[table.ids.index(object_id) for object_id in change.put_back]]
        return bool((abs(old_centres - new_centres) > self.table.scene.spacing / 2).any())

    def _get_successor(self, accepted: bool) -> Guidance:
        if accepted not in self._successors:
            self._successors[accepted] = self._guidance.apply_answer(accepted)
        return self._successors[accepted]

    def _render_instruction(self, guidance: Guidance, prompt_id: str) -> SpeakAction:
        """Render the installment of `guidance` with `prompt_id`, or with its counterpart for the final step."""
        if guidance.route is None:
            describer = self.table.describer
            choice = describer.plan_steps(guidance.target, self._strategy)[-1].choice
            ending = "guide_pick_them_up" if is_plural(describer.graph, guidance.target, choice) else "guide_pick_up"
            return join_prompts(SpeakAction(guidance.text, prompt_ids=("guide_whole",)), self.render_prompt(ending))
        if guidance.is_final_step:
            prompt_id = "guide_other_last" if prompt_id == "guide_other" else "guide_last"
        return self.render_prompt(prompt_id, phrase=guidance.text)

    def _give_instruction(
        self, guidance: Guidance, prompt_id: str, prefix: SpeakAction | None = None
    ) -> list[SpeakAction]:
        """Advance to `guidance`, and say `prefix` and its installment. With no turn left, reveal the target."""
        self._guidance = guidance
        if guidance.is_done:
            return self._reveal_target()
        self._instruction = self._render_instruction(guidance, prompt_id)
        self._successors, self._reminder_count, self._has_claimed_target = {}, 0, False
        self.record.turns += 1
        return self.say(prefix, self._instruction)

    def _handle_answer(self, accepted: bool) -> list[SpeakAction]:
        successor = self._get_successor(accepted)
        if successor.is_found:
            if self._has_claimed_target:  # a second accept with no pick-up seen
                return self._reveal_target("left")
            self._has_claimed_target = True
            return self.say_prompt("guide_show_me")
        if successor.route is None:  # a whole description is repeated once
            return self._give_instruction(successor if self.record.turns > 1 else self._guidance, "guide_first")
        answers = self._unverified_answers if accepted else self.record.answers
        answers.append(self._create_step_answer("right" if accepted else "reject"))
        return self._give_instruction(successor, "guide_next" if accepted else "guide_other")

    def _create_step_answer(self, outcome: str) -> StepAnswer:
        route = self._guidance.route
        assert route is not None
        features = self.table.describer.listener_model.get_step_features(route.step, route.rejected)
        return StepAnswer.model_validate({"features": features, "outcome": outcome})

    def _handle_after_affirmation(self, transcript: TranscriptEvent) -> list[SpeakAction]:
        """Handle speech that follows a spoken yes which is not final yet. Only a retraction changes anything."""
        act = classify_transcript(self.table.resolver, transcript, ExpectedInput.SEARCH).act
        if not (
            act in OBJECTION_ACTS
            or self.table.pack.affirmations.has_retraction(transcript.words, accepts_acknowledgement=True)
        ):
            return []
        self.affirmation_time = None
        actions = self._handle_transcript(transcript)
        return actions if actions or self.affirmation_time is not None else self._repeat_with_reminder()

    def _handle_transcript(self, transcript: TranscriptEvent) -> list[SpeakAction]:
        act, description = classify_transcript(self.table.resolver, transcript, ExpectedInput.SEARCH)
        belief = self.table.resolver.resolve(description)
        is_description = belief.is_description and belief.has_match
        if act is DialogueAct.CHATTER or (act is DialogueAct.DESCRIBE and not is_description):
            return []
        self.record_move(act)
        graph, node = self.table.describer.graph, self._guidance.node
        name = self.table.describer.render_full_name(node)
        is_match = (
            not is_description
            or belief.posterior[list(graph.members[node])].max() > MIN_MATCH_PROBABILITY_RATIO * belief.posterior.max()
        )
        match act:
            case DialogueAct.YES if is_match and not transcript.typed:
                self.defer_affirmation()
                return []
            case DialogueAct.YES if is_match:
                return self._handle_answer(True)
            case DialogueAct.NO | DialogueAct.UNSURE:
                return self._handle_answer(False)
            case DialogueAct.YES | DialogueAct.DESCRIBE | DialogueAct.CHECK if is_description:
                return self.say_prompt("guide_yes" if is_match else "guide_no", phrase=name)
            case DialogueAct.CHECK if self._guidance.is_final_step:
                return self.say_prompt("guide_check")
            case DialogueAct.CHECK:
                return self.say_prompt("guide_check_landmark", phrase=name)
            case DialogueAct.WHICH:
                return self.say_prompt("guide_which", phrase=name)
            case DialogueAct.DEFINE:
                return self.define_word(transcript.words, self.render_prompt("guide_which", phrase=name))
            case DialogueAct.RESTART:
                return self._replan_route(self._guidance.target, "guide_restart")
            case DialogueAct.WAIT:
                return self.say_prompt("take_your_time")
            case DialogueAct.QUIT:
                return self.leave_round()
        prefix_id = REPEAT_PREFIX_PROMPT_IDS.get(act)
        return self.say(self.render_prompt(prefix_id) if prefix_id else None, self._instruction)

    def _handle_pick_up(self, picked_indices: list[int]) -> list[SpeakAction]:
        """Judge `picked_indices`. One change can hold both a wrong object and the target."""
        guidance, route = self._guidance, self._guidance.route
        for index in sorted(picked_indices, key=lambda index: index == guidance.target):
            self.record_entry("camera", f"picked up {self.table.ids[index]}")
        self.record.confirmation = "pick-up"
        if index == guidance.target:
            self.record.wrong_pick_count += len(picked_indices) - 1
            if route and guidance.is_final_step and len(picked_indices) == 1:
                self.record.answers += [*self._unverified_answers, self._create_step_answer("right")]
            return self.end_round("won", self.render_prompt("guide_won"))
        if route and index in route.graph.members[route.node]:
            # Picking up a landmark counts as a verified accept.
            guidance = guidance.replace_route(replace(route.apply_answer(True), is_landmark_verified=True))
            return self._give_instruction(guidance, "guide_next", self.render_prompt("guide_landmark"))
        return self._handle_wrong_pick(index)

    def _handle_wrong_pick(self, index: int) -> list[SpeakAction]:
        self.record.wrong_pick_count += 1
        route = self._guidance.route
        if route is None or self.record.wrong_pick_count >= MAX_WRONG_PICKS:
            return self._reveal_target()
        if not self._unverified_answers:  # after a landmark, the faulty step is unknown
            self.record.answers.append(self._create_step_answer("wrong"))
        self._unverified_answers.clear()
        guidance = self._guidance.replace_route(route.apply_wrong_pick(index))
        return self._give_instruction(guidance, "guide_first", self.render_prompt("guide_repair"))

    def _handle_no_input(self) -> list[SpeakAction]:
        self._reminder_count += 1
        if self.is_overdue or self._reminder_count > MAX_REMINDERS or self._has_claimed_target:
            return self._reveal_target("timed_out")
        return self._repeat_with_reminder()

    def _repeat_with_reminder(self) -> list[SpeakAction]:
        return self.say(self._instruction, self.render_prompt("guide_remind"))

    def _reveal_target(self, outcome: Outcome = "lost") -> list[SpeakAction]:
        name = self.table.names[self._guidance.target]
        return self.end_round(outcome, self.render_prompt("guide_lost", phrase=name))
