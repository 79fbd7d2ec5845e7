"""The dialogue of a study: the questions before, between and after a visitor's rounds.

No operator identifies the player, so a visit is one uninterrupted conversation: consent, the rounds, and the
rating. Any timeout ends it, and the next player is asked for consent again.

Invariants: only a press answers a question; only a count is stored about those who decline; every question
has a timeout.
"""

import uuid
from dataclasses import dataclass, field
from enum import StrEnum

from appliance.core.events import Button, ButtonPress, Event, SpeakAction, TickEvent, TranscriptEvent
from appliance.core.games import PAPER_CONDITION
from appliance.core.rounds import Outcome, Participation
from appliance.core.study import StudyPlan, StudyProgress
from appliance.dialogue.prompts import create_prompt
from appliance.language.pack import LanguagePack
from appliance.lexicon.bundle import Bundle

ANSWER_TIMEOUT_SECONDS = 15.0  # of silence after a question
MIN_ANSWER_DELAY_SECONDS = 0.7  # an earlier press was meant for the previous prompt
MIN_CONSENT_DELAY_SECONDS = 3.0  # the consent text cannot be heard or read in less
# After a refusal, consent is not requested again at once. The limits ensure that the next visitor is asked.
COOLDOWN_SECONDS, COOLDOWN_ROUNDS = 30.0, 3


class StudyQuestion(StrEnum):
    """A question of the study. Its value is also the page's button mode."""

    CONSENT = "consent"
    NEXT_ROUND = "next_round"
    RATING = "rating"


@dataclass(frozen=True)
class RatingSubmitted:
    """The visitor's answer to the rating question."""

    is_easy: bool


@dataclass(frozen=True)
class StudyResponse:
    """The result of one event during a study question."""

    actions: list[SpeakAction | StudyProgress | RatingSubmitted] = field(default_factory=list)
    should_start_round: bool = False  # of the plan's game


class Study:
    """The state of a running study, and of its current visit."""

    def __init__(
        self, plan: StudyPlan, progress: StudyProgress, pack: LanguagePack, paper_bundle: Bundle | None = None
    ) -> None:
        self.plan, self.progress, self._pack = plan, progress.match_plan(plan), pack
        self.paper_bundle = paper_bundle  # for Find's baseline condition
        self.question: StudyQuestion | None = None
        self.visit: Participation | None = None  # for the current or the next round
        self._question_time = self._last_activity_time = self._last_round_time = 0.0
        self._cooldown_rounds = 0  # the remaining rounds that start with no consent question

    @property
    def visit_bundle(self) -> Bundle | None:
        """The bundle that replaces the device's own in the current visit, if any."""
        return self.paper_bundle if self.visit and self.visit.condition == PAPER_CONDITION else None

    def should_ask_consent(self, game: str, now: float) -> bool:
        """Return whether a round of `game` that starts at `now` (seconds) needs the consent question."""
        is_in_cooldown = self._cooldown_rounds > 0 and now - self._last_round_time < COOLDOWN_SECONDS
        return game == self.plan.game and not is_in_cooldown

    def ask_question(self, question: StudyQuestion, now: float) -> SpeakAction:
        """Make `question` the open question, and return its prompt."""
        self.question, self._question_time, self._last_activity_time = question, now, now
        return self._render_prompt(f"study_{question}")

    def handle_event(self, event: Event, now: float) -> StudyResponse:
        """Process `event` for the open question at time `now` (seconds)."""
        if self.question is None:
            return StudyResponse()
        if isinstance(event, ButtonPress):
            return self._handle_answer(self.question, event.button is Button.GREEN, now)
        if isinstance(event, TranscriptEvent) and event.typed and event.final:
            return StudyResponse([self._render_prompt(f"study_{self.question}")])
        if isinstance(event, TickEvent) and event.is_device_speaking:
            self._last_activity_time = now
        if now - self._last_activity_time > ANSWER_TIMEOUT_SECONDS:
            self.end_visit()
            return StudyResponse([self._render_prompt("timed_out")])
        return StudyResponse()

    def handle_round_end(self, outcome: Outcome | None, now: float) -> SpeakAction | None:
        """Advance the visit after a round with `outcome`, and return the next question's prompt, if any."""
        visit, self._last_round_time = self.visit, now
        if visit is None:
            self._cooldown_rounds = max(0, self._cooldown_rounds - 1)
            return None
        if outcome == "timed_out":  # the visitor has left
            self.end_visit()
            return None
        if outcome != "table_changed":  # such a round is played again
            self.visit = visit = visit.model_copy(update={"round": visit.round + 1})
        is_visit_complete = outcome == "left" or visit.round > self.plan.rounds
        return self.ask_question(StudyQuestion.RATING if is_visit_complete else StudyQuestion.NEXT_ROUND, now)

    def end_visit(self) -> None:
        """Discard the current visit and any open question."""
        self.question = self.visit = None

    def _handle_answer(self, question: StudyQuestion, is_yes: bool, now: float) -> StudyResponse:
        is_consent = question is StudyQuestion.CONSENT and is_yes
        if now - self._question_time < (MIN_CONSENT_DELAY_SECONDS if is_consent else MIN_ANSWER_DELAY_SECONDS):
            return StudyResponse([self._render_prompt(f"study_{question}")])  # the press interrupted the prompt
        self.question = None
        match question:
            case StudyQuestion.CONSENT:
                return self._enrol_visitor() if is_yes else self._record_refusal(now)
            case StudyQuestion.NEXT_ROUND if is_yes:
                return StudyResponse(should_start_round=True)
            case StudyQuestion.NEXT_ROUND:
                return StudyResponse([self.ask_question(StudyQuestion.RATING, now)])
            case StudyQuestion.RATING:
                self.end_visit()
                return StudyResponse([RatingSubmitted(is_yes), self._render_prompt("study_thanks")])

    def _enrol_visitor(self) -> StudyResponse:
        plan, visitor_count, self._cooldown_rounds = self.plan, self.progress.visitors, 0
        self.visit = Participation(
            name=plan.name,
            device=plan.device,
            visitor=uuid.uuid4().hex[:12],
            condition=plan.get_condition(visitor_count),
        )
        self.progress = self.progress.model_copy(update={"visitors": visitor_count + 1})
        return StudyResponse([self.progress], should_start_round=True)

    def _record_refusal(self, now: float) -> StudyResponse:
        self._cooldown_rounds, self._last_round_time = COOLDOWN_ROUNDS, now
        self.progress = self.progress.model_copy(update={"declined": self.progress.declined + 1})
        return StudyResponse([self.progress], should_start_round=True)

    def _render_prompt(self, prompt_id: str) -> SpeakAction:
        return create_prompt(self._pack, prompt_id)
