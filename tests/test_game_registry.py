"""A third game, from the dialogue manager through the journal to the training data."""

import pytest
from harness import GREEN, PIECES, RED, SCENE, LoopHarness
from journals import RECORD
from pydantic import ValidationError
from test_games import DialogueDriver

from appliance.app.asr_session import create_asr_context
from appliance.app.web.snapshot import create_snapshot
from appliance.control.configuration import configure_device
from appliance.core.errors import InputError, RegError
from appliance.core.events import ButtonLongPress, ButtonPress, TranscriptEvent
from appliance.core.games import FIND, GAME_SPECS, GUIDE, TEACH, AsrMode, GameSpec, list_visitor_games
from appliance.core.rounds import StepAnswer
from appliance.core.study import StudyPlan
from appliance.devices.recorded import RecordedSpeaker
from appliance.dialogue.context import ButtonGamesChanged
from appliance.dialogue.game import MAX_ROUND_SECONDS, Game
from appliance.dialogue.game_types import GAME_TYPES
from appliance.language.resources import DEVICE_LANGUAGE, load_language_tables
from appliance.resolve.resolver import Resolver
from appliance.speech.playback import Playback, PlaybackSettings
from appliance.storage.journal import Entry, open_journal
from appliance.storage.redaction import redact_round
from appliance.storage.state import StateDirectory
from regctl.data.rounds import load_dataset
from regctl.fleet.study import start_study
from regctl.training.jobs import load_inputs

DESCRIPTION, TARGET_ID = "the purple one", 4
STEP_ANSWER = StepAnswer(features={"bias": 1.0}, outcome="right")


class Bluff(Game):
    """Fills every field that training reads: a description, a target that was picked up, and a step answer."""

    spec = GameSpec("bluff")
    button_mode = "describe"

    def start(self):
        return self.say_prompt("find_start")

    def handle_event(self, event):
        if isinstance(event, TranscriptEvent):
            self.record.text = " ".join(event.words)
            self.record_entry("visitor", self.record.text)
        return []

    def handle_table_change(self, table, change):
        (self.record.target,), self.record.confirmation, self.record.answers = (
            change.picked_up,
            "pick-up",
            [STEP_ANSWER],
        )
        return self.end_round("won", self.render_prompt("find_found"))


@pytest.fixture(autouse=True)
def register_game_type(monkeypatch):
    monkeypatch.setitem(GAME_TYPES, "bluff", Bluff)


def create_driver(bundle, green="find", red="bluff", **options):
    driver = DialogueDriver(bundle, **options)
    driver.send_event(ButtonGamesChanged({GREEN: green, RED: red}))
    return driver


def start_bluff(bundle):
    driver = create_driver(bundle)
    driver.send_event(ButtonPress(RED))
    return driver


def play_bluff(bundle):
    driver = start_bluff(bundle)
    driver.send_speech(DESCRIPTION)
    driver.pick_up(TARGET_ID)
    assert driver.all_prompt_ids == ["find_start", "find_found"]
    return Entry(**dict(driver.rounds[0]), id="round")


def count_training_data(directory, entry):
    """Return the numbers of descriptions, lessons and step answers that a journal with `entry` yields."""
    with open_journal(StateDirectory(directory).journal_path) as journal:
        journal.add_rounds([(entry, None)])
    dataset = load_dataset(directory)
    assert dataset.round_ids == {entry.id}
    lesson_count = sum(episode.lesson for episode in dataset.episodes)
    return len(dataset.episodes) - lesson_count, lesson_count, len(dataset.answers)


def test_a_round_of_an_unregistered_game_stores_no_words_and_trains_nothing(bundle, tmp_path):
    entry = play_bluff(bundle)
    assert (entry.game, entry.text, entry.target) == ("bluff", DESCRIPTION, TARGET_ID)
    assert "purple" not in redact_round(entry, Resolver(bundle, SCENE), [DESCRIPTION.split()]).model_dump_json()
    assert count_training_data(tmp_path, entry) == (0, 0, 0)


@pytest.mark.parametrize(
    ("capabilities", "expected_counts"),
    [({}, (0, 0, 0)), ({"provides_descriptions": True}, (1, 0, 0)), ({"provides_step_answers": True}, (0, 0, 1))],
)
def test_a_registered_game_trains_only_what_it_declares(bundle, tmp_path, monkeypatch, capabilities, expected_counts):
    monkeypatch.setitem(GAME_SPECS, "bluff", GameSpec("bluff", **capabilities))
    assert count_training_data(tmp_path, play_bluff(bundle)) == expected_counts


@pytest.mark.parametrize(("spec", "expected_counts"), [(FIND, (1, 0, 0)), (TEACH, (0, 1, 0)), (GUIDE, (0, 0, 1))])
def test_each_shipped_game_trains_one_model(tmp_path, spec, expected_counts):
    fields = {"text": DESCRIPTION, "target": TARGET_ID, "confirmation": "pick-up", "answers": [STEP_ANSWER]}
    assert count_training_data(tmp_path, Entry(id="round", game=spec.name, scene=RECORD, **fields)) == expected_counts


@pytest.mark.parametrize(
    ("asr_mode", "expected"),
    [(AsrMode.OFF, (False, False)), (AsrMode.GRAMMAR, (True, False)), (AsrMode.OPEN, (True, True))],
)
def test_audio_is_decoded_only_as_the_game_declares(bundle, monkeypatch, asr_mode, expected):
    monkeypatch.setattr(Bluff, "spec", GameSpec("bluff", asr_mode))
    context = create_asr_context(
        start_bluff(bundle).dialogue, Playback(None, RecordedSpeaker(), PlaybackSettings((), 1.0))
    )
    assert (context.is_enabled, context.needs_open_vocabulary) == expected


def test_only_a_game_with_conditions_can_be_in_a_study(monkeypatch):
    for name in ("teach", "bluff"):
        with pytest.raises(ValidationError, match=name):
            StudyPlan(game=name)
    monkeypatch.setitem(GAME_SPECS, "bluff", GameSpec("bluff", study_conditions=("slow", "fast")))
    assert StudyPlan(running=True, game="bluff", conditions=["slow", "fast"]).get_condition(0) in ("slow", "fast")


def test_the_other_button_still_starts_its_game(bundle):
    driver = create_driver(bundle)
    driver.send_event(ButtonPress(GREEN))
    assert (driver.dialogue.game.spec, driver.prompt_ids) == (FIND, ("find_intro",))


def test_each_shipped_game_has_a_class_and_its_labels():
    page = load_language_tables(DEVICE_LANGUAGE, "page.toml")
    assert set(list_visitor_games()) == GAME_TYPES.keys() - {"bluff"} == page["games"].keys() <= page["titles"].keys()


def test_a_game_that_was_added_by_the_documented_steps_is_played_and_stored(tmp_path, monkeypatch):
    monkeypatch.setitem(GAME_SPECS, "bluff", Bluff.spec)
    state = StateDirectory(tmp_path)
    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        configure_device(state, {"game.red": "Bluff"})
        harness.run_for(1.2)
        assert create_snapshot(harness.loop)["button_games"] == {"green": "find", "red": "bluff"}
        harness.start_game(RED)
        harness.type_text(DESCRIPTION)
        harness.pick_up(harness.get_object_id(PIECES[4]))
    with open_journal(state.journal_path) as journal:
        assert [(entry.game, entry.outcome, entry.text) for _, entry, _ in journal.iter_rounds()] == [
            ("bluff", "won", "")
        ]


@pytest.mark.parametrize("is_introducing", [False, True])
def test_a_long_press_of_red_ends_a_game_that_ignores_it(bundle, monkeypatch, is_introducing):
    monkeypatch.setattr(Bluff, "rules_prompt_id", "find_intro" if is_introducing else None)
    driver = start_bluff(bundle)
    driver.send_event(ButtonLongPress(RED))
    assert ([record.outcome for record in driver.rounds], driver.all_prompt_ids[-1]) == (["left"], "left_round")


@pytest.mark.parametrize("replies_to_ticks", [False, True])
def test_a_game_with_no_timeout_ends_after_the_maximum_duration(bundle, monkeypatch, replies_to_ticks):
    if replies_to_ticks:
        monkeypatch.setattr(Bluff, "handle_event", lambda game, event: game.start())
    driver = start_bluff(bundle)
    driver.advance_time(MAX_ROUND_SECONDS)
    assert not driver.rounds
    driver.advance_time(1)
    assert ([record.outcome for record in driver.rounds], driver.prompt_ids[-1]) == (["timed_out"], "timed_out")


def test_a_game_with_no_class_is_an_error_at_start(tmp_path, monkeypatch):
    monkeypatch.setitem(GAME_SPECS, "grab", GameSpec("grab"))
    with pytest.raises(RegError, match=r"GAME_TYPES.*'grab'"):
        LoopHarness(tmp_path)


@pytest.mark.parametrize("records_utterance", [False, True])
def test_a_game_that_sets_only_the_text_and_the_target_yields_an_episode(tmp_path, monkeypatch, records_utterance):
    monkeypatch.setitem(GAME_SPECS, "bluff", GameSpec("bluff", provides_descriptions=True))
    if not records_utterance:
        monkeypatch.setattr(Bluff, "record_entry", lambda *_: None)
    configure_device(StateDirectory(tmp_path), {"game.red": "bluff"})
    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        harness.start_game(RED)
        harness.type_text(DESCRIPTION)
        harness.pick_up(harness.get_object_id(PIECES[4]))
    assert [episode.text for episode in load_dataset(tmp_path).episodes] == [DESCRIPTION]


@pytest.mark.parametrize(
    ("fields", "expected_cause"),
    [
        ({"game": "bluff", "target": TARGET_ID}, "1 round of the game 'bluff'"),
        ({"game": "find", "target": TARGET_ID}, "no stored description"),
        ({"game": "find"}, "no known target"),
    ],
)
def test_training_with_no_episodes_names_the_cause(tmp_path, fields, expected_cause):
    assert count_training_data(tmp_path, Entry(id="round", scene=RECORD, **fields)) == (0, 0, 0)
    with pytest.raises(InputError, match=expected_cause):
        load_inputs([tmp_path])


@pytest.mark.parametrize("name", ["teach", "unregistered"])
def test_only_a_visitors_game_can_have_a_button(tmp_path, name):
    with pytest.raises(InputError, match=rf"game\.green.*'{name}'"):
        configure_device(StateDirectory(tmp_path), {"game.green": name})


def test_neither_a_description_nor_the_invitation_offers_a_game_with_no_button(bundle):
    driver = create_driver(bundle, green="guide")
    driver.send_text(DESCRIPTION)
    assert (driver.dialogue.game, driver.prompt_ids) == (None, ("invite_any",))


def test_a_studys_game_with_no_button_takes_red(tmp_path):
    configure_device(StateDirectory(tmp_path), {"game.red": "find"})
    start_study(str(tmp_path), "fair", "guide")
    with LoopHarness(tmp_path, tick_seconds=0.1) as harness:
        harness.press_button(RED)
        assert harness.last_prompt_ids == ("study_consent",)
        harness.run_for(3.5)
        harness.press_button(GREEN)
        assert (harness.game.spec, harness.game.record.study.name) == (GUIDE, "fair")
