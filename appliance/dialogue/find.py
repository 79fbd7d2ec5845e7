"""Find: the visitor describes an object and the device identifies it. This executes the policy of find_rules.py."""

from dataclasses import replace
from typing import Self

import numpy as np

from appliance.core.events import Button, ButtonPress, Event, SpeakAction, TickEvent, TranscriptEvent
from appliance.core.games import FIND
from appliance.core.rounds import Outcome, Participation
from appliance.core.scene import Scene
from appliance.dialogue.find_inference import (
    classify_in_context,
    compute_beliefs,
    describes_other_object,
    integrate_turn,
    is_guess_correction,
    should_defer_words,
)
from appliance.dialogue.find_rules import ANSWER_ACTS, POLICY_TABLE, FindState, Phase, SystemAction, UserInput
from appliance.dialogue.game import Game, RoundSetup
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.prompts import join_prompts
from appliance.dialogue.questions import Question
from appliance.dialogue.turn_timeouts import ANSWER_TIMEOUT_SECONDS, UNCERTAIN_TIMEOUT_SECONDS, get_end_of_turn_timeout
from appliance.language.words import UNK_TOKEN
from appliance.lexicon.articles import add_indefinite_article
from appliance.resolve import turns
from appliance.resolve.belief import Belief
from appliance.resolve.dialogue_acts import (
    ClassifiedTurn,
    DialogueAct,
    ExpectedInput,
    classify_transcript,
)
from appliance.resolve.new_words import find_unknown_indices, join_descriptions, redact_utterance
from appliance.vision.tracking import TableChange

MAX_WRONG_GUESSES = 3
MAX_NO_INPUT_COUNT = 3
NO_INPUT_TIMEOUT_SECONDS = 8.0
PICK_UP_TIMEOUT_SECONDS = 20.0
MIN_CANDIDATE_PROBABILITY = 0.2  # above it, the guess is synthesised in advance
OBJECTION_ACTS = (DialogueAct.NO, DialogueAct.UNSURE, DialogueAct.WAIT, DialogueAct.RESTART)


class Find(Game):
    """One round of Find. `posterior` holds the probability of each object of `table`, by index."""

    spec = FIND
    rules_prompt_id = "find_intro"
    accepts_early_speech = True

    def __init__(
        self,
        table: GroundedTable,
        now: float,
        variant_offset: int = 0,
        can_hear: bool = True,
        visit: Participation | None = None,
    ) -> None:
        super().__init__(table, now, variant_offset, visit)
        self.state = FindState(is_buttons_only=not can_hear)
        self._update_posterior()

    @classmethod
    def create(cls, setup: RoundSetup) -> Self:
        """Return a new round, which asks only yes/no questions unless `setup.can_hear`."""
        return cls(setup.table, setup.now, setup.round_number, setup.can_hear, setup.visit)

    @property
    def guess(self) -> int | None:
        """The id of the object whose guess awaits an answer, or None."""
        return self.state.guess

    @property
    def has_evidence(self) -> bool:
        """Whether the visitor has described, answered or rejected anything."""
        evidence = self.state.belief_state
        return bool(
            self.belief.is_description
            or self.state.description.previous_words
            or evidence.likelihoods
            or evidence.rejected_ids
        )

    @property
    def is_awaiting_answer(self) -> bool:
        """Whether a yes or a no is expected."""
        return self.state.is_awaiting_answer

    @property
    def button_mode(self) -> str:
        """Either "answer", "give_up" or "describe", according to the phase."""
        if self.is_awaiting_answer:
            return "answer"
        return "give_up" if self.state.phase is Phase.AWAITING_PICK_UP else "describe"

    @property
    def accepts_description(self) -> bool:
        """True unless a yes or a no is expected."""
        return not self.is_awaiting_answer

    def get_probabilities(self) -> dict[int, float]:
        """Return the posterior by object id, or an empty dict before any evidence."""
        return dict(zip(self.table.ids, self.posterior.tolist(), strict=True)) if self.has_evidence else {}

    def start(self) -> list[SpeakAction]:
        """Ask for a description, or ask the first yes/no question if only the buttons are used."""
        if self.state.is_buttons_only:
            return self._ask_next_question(self.render_prompt("find_by_buttons"))
        return self.say_prompt("find_start")

    def predict_prompts(self) -> list[str]:
        """Return the guess texts of up to three objects above MIN_CANDIDATE_PROBABILITY."""
        top_indices = np.argsort(-self.posterior)[:3]
        return [
            self.table.render_guess(int(index)).text
            for index in top_indices
            if self.posterior[index] > MIN_CANDIDATE_PROBABILITY
        ]

    def handle_event(self, event: Event) -> list[SpeakAction]:
        """Execute the action of POLICY_TABLE for `event`, or check the timeouts on a tick."""
        match event:
            case ButtonPress(button):
                self.record_entry("button", button)
                return self._execute_action(POLICY_TABLE[self.state.phase][button], button, None)
            case TranscriptEvent():
                return self._handle_transcript(event)
            case TickEvent():
                return self._handle_tick(event)
        return []

    def handle_table_change(self, table: GroundedTable, change: TableChange) -> list[SpeakAction]:
        """End the round if `change` is a pick-up or a new layout; otherwise continue on `table`."""
        picked_ids = [object_id for object_id in change.picked_up if object_id in self.table.ids]
        if len(picked_ids) == 1:
            return self._handle_pick_up(picked_ids[0])
        is_exhausted = (
            not set(table.ids) - self.state.belief_state.rejected_ids and self.state.phase is not Phase.AWAITING_PICK_UP
        )
        if is_exhausted or self.is_table_replaced(table, change):
            return self.end_round("table_changed", self.render_prompt("table_changed"))
        is_stale = table.ids != self.table.ids or change.moved
        if actions := self.handle_regrounding(table):
            return actions
        has_open_prompt = self.state.phase not in (Phase.LISTENING, Phase.AWAITING_PICK_UP)
        return self._ask_next_question(self.render_prompt("moved")) if is_stale and has_open_prompt else []

    def replace_initial_table(self, table: GroundedTable) -> list[SpeakAction]:
        """Switch to `table` as after a regrounding."""
        return self.handle_regrounding(table)

    def handle_regrounding(self, table: GroundedTable) -> list[SpeakAction]:
        """Switch to `table`, and process the deferred transcripts once it has what they need."""
        self.set_table(table)
        self._update_posterior()
        if any(should_defer_words(table, self.state, turn.words) for turn in self.state.deferred_transcripts):
            return []
        deferred, self.state.deferred_transcripts = self.state.deferred_transcripts, []
        actions, prompt_key = list[SpeakAction](), self.prompt_key
        for transcript in deferred:
            # A deferred yes or no must not answer a prompt that an earlier deferred turn caused.
            is_stale = prompt_key != self.prompt_key and self._classify_turn(transcript).act in ANSWER_ACTS
            if not (self.is_over or is_stale):
                actions += self._handle_transcript(transcript)
        return actions

    def can_adopt_scene(self, scene: Scene) -> bool:
        """Return whether no question is open, and `scene` has every guessed object and one that is not rejected."""
        ids, state = {obj.id for obj in scene.objects}, self.state
        guessed_ids = set(self.record.guesses) & set(self.table.ids)
        return state.question is None and guessed_ids <= ids and bool(ids - state.belief_state.rejected_ids)

    def get_relevant_ids(self) -> set[int]:
        """Return the ids of the objects above MIN_CANDIDATE_PROBABILITY."""
        probabilities = self.get_probabilities()
        return {object_id for object_id in probabilities if probabilities[object_id] > MIN_CANDIDATE_PROBABILITY}

    # From inputs to system actions

    def _handle_transcript(self, transcript: TranscriptEvent) -> list[SpeakAction]:
        state = self.state
        state.description.partial_words = (
            () if transcript.final or state.phase is Phase.AWAITING_PICK_UP else transcript.words
        )
        if transcript.typed:
            self.reset_idle_timer()
        if transcript.final and (state.deferred_transcripts or should_defer_words(self.table, state, transcript.words)):
            state.deferred_transcripts.append(transcript)
            return self.say_prompt("find_looking") if len(state.deferred_transcripts) == 1 else []
        actions: list[SpeakAction] = []
        if transcript.final and (transcript.typed or set(transcript.words) - {UNK_TOKEN}):
            handle_turn = self._handle_turn if self.affirmation_time is None else self._handle_after_affirmation
            actions = handle_turn(self._classify_turn(transcript), transcript)
        if not self.is_over:
            self._update_posterior()
        return actions

    def _classify_turn(self, transcript: TranscriptEvent) -> ClassifiedTurn:
        expected = ExpectedInput.ANSWER if self.is_awaiting_answer else ExpectedInput.DESCRIPTION
        return classify_transcript(self.table.resolver, transcript, expected)

    def _handle_after_affirmation(self, turn: ClassifiedTurn, transcript: TranscriptEvent) -> list[SpeakAction]:
        """Handle speech that follows a spoken yes which is not final yet. Only a retraction changes anything."""
        is_ironic = self.table.pack.affirmations.has_retraction(
            [*self.state.affirmation[-1:], *transcript.words]
        )  # a pause can split "yeah, right"
        is_objection = self.table.pack.affirmations.has_retraction(transcript.words) or turn.act in OBJECTION_ACTS
        if is_ironic and not is_objection:
            return self._repeat_prompt()
        if not (is_objection or describes_other_object(self.table, self.guess, transcript.words)):
            return self._confirm_guess() if transcript.typed else []
        self.affirmation_time = None
        return self._repeat_prompt() if turn.act is DialogueAct.CHATTER else self._handle_turn(turn, transcript)

    def _handle_turn(self, turn: ClassifiedTurn, transcript: TranscriptEvent) -> list[SpeakAction]:
        act = classify_in_context(self.table, self.state, turn, transcript.words)
        system_action = POLICY_TABLE[self.state.phase].get(act)
        if system_action is None:  # speech may be a bystander's, but typed text addresses the device
            return self._repeat_prompt(self.render_prompt("find_pardon")) if transcript.typed else []
        if act is not DialogueAct.CHATTER:
            self.record_move(None if act is DialogueAct.DESCRIBE else act)
        if turn.act is DialogueAct.YES and act is DialogueAct.DESCRIBE and turn.description:
            transcript = replace(transcript, words=turn.description)
        actions = self._execute_action(system_action, act, transcript)
        if system_action is SystemAction.APPLY_ANSWER and turn.description:
            actions = self._append_words(transcript)
        return actions or (self._handle_turn_timeout() if transcript.typed else [])

    def _confirm_guess(self) -> list[SpeakAction]:
        self.record.target, self.record.confirmation = self.guess, "press"
        return self.end_round("won", self.render_prompt("find_found"))

    def _execute_action(
        self, action: SystemAction, user_input: UserInput, transcript: TranscriptEvent | None
    ) -> list[SpeakAction]:
        match action:
            case SystemAction.APPEND_WORDS if transcript:
                return self._append_words(transcript)
            case SystemAction.APPLY_ANSWER:
                self._apply_answer(user_input in (Button.GREEN, DialogueAct.YES))
                return [] if transcript else self._handle_turn_timeout()
            case SystemAction.CONFIRM_GUESS if transcript and not transcript.typed:
                self.state.affirmation = transcript.words
                self.defer_affirmation()
            case SystemAction.CONFIRM_GUESS:
                return self._confirm_guess()
            case SystemAction.SKIP_QUESTION:
                return self._ask_next_question(allow_open=False)
            case SystemAction.END_TURN:
                return self._end_turn() if self.state.description.current_words else self._switch_to_buttons()
            case SystemAction.START_TURN_TIMEOUT:  # a description may follow
                self.state.turn_timeout = self.state.turn_timeout or UNCERTAIN_TIMEOUT_SECONDS
                self.reset_idle_timer()
            case SystemAction.REPEAT_PROMPT:
                return self._repeat_prompt()
            case SystemAction.DEFINE_WORD if transcript:
                self.state.turn_timeout = None
                return self.define_word(transcript.words, self.state.open_prompt or self.render_prompt("find_prompt"))
            case SystemAction.HELP if self.is_awaiting_answer:
                return self._repeat_prompt(self.render_prompt("find_remind"))
            case SystemAction.HELP:
                return self.say_prompt("find_help")
            case SystemAction.GREET if (
                self.is_awaiting_answer
                and transcript
                and self.table.pack.split_reply(transcript.words)[0] != DialogueAct.GREET
            ):
                return self._repeat_prompt()  # "are you sure" is classified like "are you there"
            case SystemAction.GREET:
                return self._repeat_prompt(self.render_prompt("greeting"))
            case SystemAction.WAIT:
                return self.say_prompt("take_your_time")
            case SystemAction.RESTART:
                self.state = FindState()
                return self.say_prompt("find_restart")
            case SystemAction.LEAVE:
                return self.leave_round()
            case SystemAction.FORFEIT:
                return self.end_round("lost", self.render_prompt("left_round"))
        return []

    def _handle_tick(self, tick: TickEvent) -> list[SpeakAction]:
        if self.is_affirmation_final(tick):
            return self._confirm_guess()
        idle_seconds, state = self.get_idle_seconds(tick), self.state
        if state.phase is Phase.AWAITING_PICK_UP:
            has_timed_out = self.is_overdue or idle_seconds > PICK_UP_TIMEOUT_SECONDS
            return self.end_round("lost", self.render_prompt("timed_out")) if has_timed_out else []
        if self.is_overdue:
            return self.end_round("timed_out", self.render_prompt("timed_out"))
        if state.deferred_transcripts or self.affirmation_time is not None:
            return []
        if state.turn_timeout is not None and idle_seconds >= state.turn_timeout:
            return self._handle_turn_timeout()
        return self._handle_no_input() if idle_seconds > NO_INPUT_TIMEOUT_SECONDS else []

    # The visitor's turn

    def _append_words(self, transcript: TranscriptEvent) -> list[SpeakAction]:
        state = self.state
        state.description.add_segment(transcript)
        self._update_posterior()
        state.turn_timeout = get_end_of_turn_timeout(self.belief, self.posterior)
        if state.phase is Phase.OPEN_QUESTION and self.belief.is_description and not self.belief.is_unfinished:
            state.turn_timeout = min(state.turn_timeout, ANSWER_TIMEOUT_SECONDS)
        return self._end_turn() if state.turn_timeout == 0 else []

    def _apply_answer(self, is_yes: bool) -> None:
        state = self.state
        if state.guess is not None:
            state.belief_state.rejected_ids.add(state.guess)
        elif state.question is not None:
            state.belief_state.add_evidence(self.table, state.question.likelihoods[0 if is_yes else 1])
        self._enter_listening_phase()
        # "No" is often followed by a better description, so the next question is delayed.
        state.turn_timeout, state.no_input_count = ANSWER_TIMEOUT_SECONDS, 0

    def _handle_turn_timeout(self) -> list[SpeakAction]:
        return self._end_turn() if self.state.description.current_words else self._handle_empty_turn()

    def _end_turn(self) -> list[SpeakAction]:
        state, resolver, description = self.state, self.table.resolver, self.state.description
        turn, state.turn_timeout = description.pop_turn(), None
        turn_belief = description.compute_belief(resolver, turn)
        is_understood = turn_belief.is_description or turns.is_self_repair(resolver, description.previous_words, turn)
        if state.phase is Phase.GUESSING and not (is_understood and is_guess_correction(resolver, turn, turn_belief)):
            return self._repeat_guess(turn_belief)
        if not is_understood:
            return self._handle_ungrounded_turn(turn, turn_belief)
        self._record_description(turn)
        if not turn_belief.has_match:
            description.turns.append(turn)  # a later pick-up can still label these words
            self._enter_listening_phase()
            return self._report_no_match(turn_belief)
        integrate_turn(self.table, state, turn, turn_belief)
        state.is_buttons_only, state.no_input_count = False, 0
        return self._ask_next_question()

    def _repeat_guess(self, belief: Belief) -> list[SpeakAction]:
        """Ask the guess again after a remark, which stays out of the description that a yes would confirm."""
        if not belief.absent:
            return self._repeat_prompt()
        return [join_prompts(*self._report_no_match(belief), *self._repeat_prompt())]

    def _report_no_match(self, belief: Belief) -> list[SpeakAction]:
        if not belief.absent:
            return self.say_prompt("find_nothing")
        return self.echo_words("find_absent", phrase=add_indefinite_article(self.table.pack, belief.absent))

    def _handle_ungrounded_turn(self, turn: list[str], turn_belief: Belief) -> list[SpeakAction]:
        description = self.state.description
        if find_unknown_indices(self.table.resolver, turn):  # an unknown word, which the round may teach
            self._record_description(turn)
            description.turns.append(turn)
            self._enter_listening_phase()
            return self.say_prompt("find_unknown")
        lacks_landmark = turn_belief.is_unfinished and turn_belief.phrase.links  # "the one next to the"
        if lacks_landmark and self.state.phase is Phase.LISTENING:
            description.previous_words += turn
            description.turns.append(turn)
        return self._handle_empty_turn()

    def _record_description(self, turn: list[str]) -> None:
        self.record_entry("visitor", " ".join(redact_utterance(self.table.resolver, turn)) or DialogueAct.DESCRIBE)

    # The device's turn

    def _handle_empty_turn(self) -> list[SpeakAction]:
        """Respond to a turn that ended with no new evidence."""
        self.state.turn_timeout = None
        if self.state.phase is Phase.OPEN_QUESTION:
            return self._ask_next_question(self.render_prompt("find_pardon"), allow_open=False)
        evidence = self.state.belief_state
        if self.state.phase is Phase.LISTENING and (evidence.likelihoods or evidence.rejected_ids):
            return self._ask_next_question()
        return self._handle_no_input()

    def _ask_next_question(self, prefix: SpeakAction | None = None, *, allow_open: bool = True) -> list[SpeakAction]:
        """Say `prefix`, then a guess, the most informative question, or the request for a pick-up."""
        state = self.state
        state.description.pop_turn()
        self._enter_listening_phase()
        if len(state.belief_state.rejected_ids) >= MAX_WRONG_GUESSES or not self.posterior.any():
            state.phase, state.open_prompt = Phase.AWAITING_PICK_UP, self.render_prompt("find_show_me")
            return self.say(state.open_prompt)
        choice = state.belief_state.choose_question_or_guess(
            self.table, self.posterior, allow_open and not state.is_buttons_only
        )
        if isinstance(choice, Question):
            state.phase = Phase.OPEN_QUESTION if choice.is_open else Phase.YES_NO_QUESTION
            state.question, state.open_prompt = choice, choice.prompt
        else:
            state.phase, state.guess = Phase.GUESSING, self.table.ids[choice]
            state.open_prompt = self.table.render_guess(choice)
            self.record.guesses.append(self.table.ids[choice])
        self.record.turns += 1
        return self.say(prefix, state.open_prompt)

    def _enter_listening_phase(self) -> None:
        state = self.state
        state.phase = Phase.LISTENING
        state.guess = state.question = state.open_prompt = state.turn_timeout = None
        self.affirmation_time = None
        self._update_posterior()

    def _repeat_prompt(self, prefix: SpeakAction | None = None) -> list[SpeakAction]:
        self.state.turn_timeout = None
        request = self.render_prompt("find_yes_or_no") if self.is_awaiting_answer and not prefix else None
        return self.say(prefix, self.state.open_prompt or self.render_prompt("find_prompt"), request)

    def _switch_to_buttons(self) -> list[SpeakAction]:
        """Ask only yes/no questions from now on, since the room may be too noisy for ASR."""
        should_announce, self.state.is_buttons_only = not self.state.is_buttons_only, True
        return self._ask_next_question(self.render_prompt("find_by_buttons") if should_announce else None)

    def _handle_no_input(self) -> list[SpeakAction]:
        """Escalate on each call: prompt again, switch to the buttons, and finally end the round."""
        state = self.state
        state.no_input_count += 1
        if state.no_input_count > MAX_NO_INPUT_COUNT:
            return self.end_round("timed_out", self.render_prompt("timed_out"))
        if self.is_awaiting_answer:
            return self.say(state.open_prompt, self.render_prompt("find_remind"))
        if state.no_input_count == 1:
            return self.say_prompt("find_more" if state.description.previous_words else "find_prompt")
        return self._switch_to_buttons()

    def _update_posterior(self) -> None:
        self.belief, self.posterior = compute_beliefs(self.table, self.state)

    # The end of the round

    def _handle_pick_up(self, object_id: int) -> list[SpeakAction]:
        description = self.state.description
        if description.turn_words:  # the visitor did not wait for a reply
            self._record_description(description.turn_words)
            description.turns.append(description.turn_words)
        self.record_entry("camera", f"picked up {object_id}")
        self.record.target, self.record.confirmation = object_id, "pick-up"
        if object_id == self.guess:
            return self.end_round("won", self.render_prompt("find_found"))
        outcome: Outcome = "lost" if description.turns or self.record.turns else "left"
        return self.end_round(
            outcome, self.render_prompt("find_thanks", phrase=self.table.names[self.table.ids.index(object_id)])
        )

    def end_round(self, outcome: Outcome, prompt: SpeakAction) -> list[SpeakAction]:
        """Record the description and `outcome`, and say `prompt`."""
        self.descriptions = self.state.description.turns
        self.record.text = join_descriptions(self.table.resolver, self.descriptions)
        return super().end_round(outcome, prompt)
