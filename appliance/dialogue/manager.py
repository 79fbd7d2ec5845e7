"""Route each event to the active state: the owner's menu, a study's question, a round, or the idle table."""

import random
from collections.abc import Callable, Mapping

from appliance.core.events import Button, ButtonPress, Event, SpeakAction, TeachRequest, TickEvent, TranscriptEvent
from appliance.core.games import DEFAULT_BUTTON_GAMES
from appliance.core.scene import Scene
from appliance.core.strategy import Strategy
from appliance.dialogue.actions import Action, RoundFinished
from appliance.dialogue.context import ContextEvent, DialogueContext
from appliance.dialogue.find import Find
from appliance.dialogue.game import Game, RoundSetup
from appliance.dialogue.game_types import GAME_TYPES, validate_game_types
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.idle_input import IdleIntent, classify_idle_text
from appliance.dialogue.menu import Menu, MenuCommand
from appliance.dialogue.prompts import create_prompt, join_prompts
from appliance.dialogue.reminders import PutBackReminder, Reminders
from appliance.dialogue.round_runner import RoundRunner
from appliance.dialogue.study import Study, StudyQuestion
from appliance.dialogue.table_state import TableState
from appliance.dialogue.teach import Teach
from appliance.lexicon.bundle import Bundle
from appliance.vision.tracking import TableChange


class DialogueManager:
    """The top-level state machine. It maps events to actions, and `now` is the loop's time in seconds.

    `seed` determines Guide's targets. `is_in_vocabulary` tells whether the recogniser knows a taught word.
    """

    def __init__(
        self,
        bundle: Bundle,
        strategy: Strategy,
        seed: int,
        *,
        study: Study | None = None,
        is_in_vocabulary: Callable[[str], bool] = lambda word: True,
    ) -> None:
        validate_game_types()
        self._context, self._tables = DialogueContext(strategy, study), TableState(bundle)
        self._is_in_vocabulary = is_in_vocabulary
        self._reminders, self._put_back = Reminders(), PutBackReminder()
        self._rng = random.Random(seed)
        self._round_count = 0
        self._runner: RoundRunner | None = None
        self._menu: Menu | None = None

    @property
    def table(self) -> GroundedTable:
        """The current table."""
        return self._tables.current

    @property
    def game(self) -> Game | None:
        """The round in progress."""
        return self._runner.game if self._runner else None

    @property
    def menu(self) -> Menu | None:
        """The owner's menu, if it is open."""
        return self._menu

    @property
    def study(self) -> Study | None:
        """The running study."""
        return self._context.study

    @property
    def study_bundle(self) -> Bundle | None:
        """The second bundle that the running study plays with, to be passed to `ground_table`."""
        return self.study.paper_bundle if self.study else None

    @property
    def study_question(self) -> StudyQuestion | None:
        """The study's open question."""
        return self.study.question if self.study else None

    @property
    def strategy(self) -> Strategy:
        """Guide's strategy outside a study."""
        return self._context.strategy

    @property
    def button_games(self) -> Mapping[Button, str]:
        """The name of the game that each button starts. A study's game that has no button takes red."""
        games = self._context.button_games
        if self.study and self.study.plan.game not in games.values():
            return {**games, Button.RED: self.study.plan.game}
        return games

    @property
    def can_hear(self) -> bool:
        """The value of the latest MicrophoneStatus."""
        return self._context.can_hear

    @property
    def is_idle(self) -> bool:
        """Whether no round, menu or study question is active."""
        return not (self._runner or self._menu or self.study_question)

    @property
    def is_awaiting_put_back(self) -> bool:
        """Whether the request to put an object back was spoken, and no object has arrived since."""
        return self._put_back.is_open

    @property
    def button_mode(self) -> str:
        """The key in page.toml of the current labels of the green and red buttons."""
        if self._menu:
            return "menu"
        if self._runner:
            return "skip" if self._runner.is_introducing else self._runner.game.button_mode
        return self.study_question or "idle"

    @property
    def button_context(self) -> str:
        """An opaque token that changes whenever a press would answer another prompt."""
        active = self._menu or self.game
        return f"{self.button_mode} {self._round_count} {active.prompt_key if active else ''}"

    @property
    def repeatable_buttons(self) -> list[Button]:
        """The buttons for which every press of a fast series counts."""
        return self._menu.repeatable_buttons if self._menu else []

    def set_bundle(self, bundle: Bundle) -> None:
        """Use `bundle` from now on. Pass a table that was grounded with it to `handle_regrounding`."""
        self._tables.set_bundle(bundle)

    def attach_game(self, game: Game) -> None:
        """Make `game`, which the caller has built and started, the round in progress."""
        self._runner = RoundRunner(game)

    def reset(self) -> None:
        """Return to idle with no prompt and no record."""
        self._menu = None
        self._clear_round()
        if self.study:
            self.study.end_visit()

    def handle_event(self, event: Event | ContextEvent, now: float) -> list[Action]:
        """Return the response to `event`. A ContextEvent has none."""
        if isinstance(event, ContextEvent):
            self._context.apply_event(event)
            return []
        if isinstance(event, TeachRequest):
            return self._start_lesson(now)
        if self._menu:
            return self._handle_menu_event(self._menu, event, now)
        if event == ButtonPress(Button.OWNER):
            actions = self._abort_round(now)
            self._menu = Menu(self.table.pack, now)
            return [*actions, *self._menu.start()]
        if self._runner:
            return self._finish_if_over(self._runner.handle_event(event, now), now)
        if self.study and self.study_question:
            return self._handle_study_event(self.study, event, now)
        return self._handle_idle_event(event, now)

    def handle_table_change(self, change: TableChange, table: GroundedTable, now: float) -> list[Action]:
        """Return the response to `change`. `table` is the grounding of `change.scene`."""
        was_empty = not self.table.ids
        self._tables.apply_change(change, table)
        self._put_back.handle_table_change(change)
        if self._runner is None:
            can_invite = self.is_idle and not was_empty
            return [self._create_invitation()] if can_invite and self._reminders.should_invite(change, now) else []
        change = self._runner.filter_change(change)
        if self._runner.is_introducing and not (table.ids or change.picked_up):
            return self._report_empty_table()
        self._put_back.add_objects(change.picked_up)
        return self._finish_if_over(self._runner.handle_table_change(change, self.table, now), now)

    def handle_regrounding(self, table: GroundedTable, now: float) -> list[Action]:
        """Return the response to `table`: the current scene with its embeddings, or with a new bundle."""
        self._tables.apply_regrounding(table)
        return self._finish_if_over(self._runner.handle_regrounding(self.table, now), now) if self._runner else []

    def can_adopt_scene(self, scene: Scene) -> bool:
        """Return whether `scene`, a better segmentation of the current table, can replace it in this state."""
        return self._runner is None or self._runner.can_adopt_scene(scene)

    def handle_refinement(self, table: GroundedTable, source_ids: Mapping[int, int | None], now: float) -> list[Action]:
        """Adopt `table`, whose scene `can_adopt_scene` allows. `source_ids` maps its new ids to their old ones."""
        if self._runner:
            self._runner.inherit_ids(source_ids)
        return self.handle_regrounding(table, now)

    def _handle_menu_event(self, menu: Menu, event: Event, now: float) -> list[Action]:
        actions: list[Action] = [*menu.handle_event(event, now)]
        self._menu = None if menu.is_closed else menu
        return self._start_lesson(now) if MenuCommand("teach") in actions else actions

    def _handle_study_event(self, study: Study, event: Event, now: float) -> list[Action]:
        is_consent, response = study.question is StudyQuestion.CONSENT, study.handle_event(event, now)
        if not response.should_start_round:
            return [*response.actions]
        if is_consent and study.visit:
            self._reminders.reset_introductions()  # every participant hears the rules
        return [*response.actions, *self._start_round(GAME_TYPES[study.plan.game], now)]

    def _handle_idle_event(self, event: Event, now: float) -> list[Action]:
        match event:
            case ButtonPress(button):
                return self._select_game(button, now)
            case TranscriptEvent(typed=True):
                return self._handle_idle_text(event, now)
            case TickEvent(is_device_speaking=False) if self._put_back.is_due(now):
                request = self._put_back.pop_request(self.table.pack)
                return [request] if request else []
        return []

    def _handle_idle_text(self, transcript: TranscriptEvent, now: float) -> list[Action]:
        match classify_idle_text(self.table, transcript):
            case IdleIntent.DESCRIBE if Find.spec.name in self.button_games.values():
                actions = self._start_round(Find, now, should_introduce=False)
                return self.handle_event(transcript, now) if self._runner else actions
            case IdleIntent() if transcript.final:
                return [self._create_invitation()]
            case Button() as button:
                return self._select_game(button, now)
        return []

    def _create_invitation(self) -> SpeakAction:
        """The prompt "invite" explains the default games, so other games get one that names none."""
        return create_prompt(self.table.pack, "invite" if self.button_games == DEFAULT_BUTTON_GAMES else "invite_any")

    def _select_game(self, button: Button, now: float) -> list[Action]:
        game_type = GAME_TYPES[self.button_games[button]]
        if self.study and self.table.ids and self.study.should_ask_consent(game_type.spec.name, now):
            return [self.study.ask_question(StudyQuestion.CONSENT, now)]
        return self._start_round(game_type, now)

    def _start_round(self, game_type: type[Game], now: float, should_introduce: bool = True) -> list[Action]:
        if not self.table.ids:
            return self._report_empty_table()
        self._tables.set_round_bundle(self.study.visit_bundle if self.study else None)
        self._round_count += 1
        runner = self._create_runner(game_type, now)
        warning, rules = self._reminders.get_pile_warning(self.table, now), None
        if self._reminders.should_introduce(game_type.spec.name, now) and game_type.rules_prompt_id:
            rules = create_prompt(self.table.pack, game_type.rules_prompt_id)
        return [*(runner.start(warning, rules) if should_introduce else runner.start())]

    def _start_lesson(self, now: float) -> list[Action]:
        actions, self._menu = self._abort_round(now), None
        return [*actions, *self._create_runner(Teach, now).start()]

    def _create_runner(self, game_type: type[Game], now: float) -> RoundRunner:
        setup = RoundSetup(
            table=self.table,
            now=now,
            round_number=self._round_count,
            rng=self._rng,
            strategy=self.strategy,
            can_hear=self.can_hear,
            is_in_vocabulary=self._is_in_vocabulary,
            visit=self.study.visit if self.study else None,
        )
        self._runner = RoundRunner(game_type.create(setup))
        return self._runner

    def _report_empty_table(self) -> list[Action]:
        self.reset()
        fault = self._context.camera_fault
        return [create_prompt(self.table.pack, f"fault_{fault}" if fault else "empty")]

    def _abort_round(self, now: float) -> list[Action]:
        """End any visit and any round with no prompt, and return the round's record."""
        if self.study:
            self.study.end_visit()
        if game := self.game:
            game.set_time(now)
            game.leave_round()
        return self._finish_if_over([], now)

    def _finish_if_over(self, actions: list[Action], now: float) -> list[Action]:
        """Return `actions`. If the round is over, add its record and the study's next question."""
        game = self.game
        if game is None or not game.is_over:
            return actions
        self._clear_round()
        self._reminders.mark_round_end(now)
        self._put_back.start_timer(now)
        if self.study and (question := self.study.handle_round_end(game.record.outcome, now)):
            # One utterance, since the page shows only the latest.
            replies = [action for action in actions if isinstance(action, SpeakAction)]
            utterance = join_prompts(*replies, self._put_back.pop_request(self.table.pack), question)
            actions = [*(action for action in actions if action not in replies), utterance]
        return [*actions, RoundFinished.from_game(game)]

    def _clear_round(self) -> None:
        if self._runner and self._runner.has_completed_rules:
            self._reminders.mark_introduced(self._runner.game.spec.name)
        self._runner = None
        self._tables.set_round_bundle(None)
