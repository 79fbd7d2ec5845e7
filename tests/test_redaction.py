"""The outcome of a round decides which words are stored, in new records and in those of earlier releases."""

from collections import Counter
from itertools import cycle

import cv2
import numpy as np
import pytest
from bystanders import DRAWINGS, HELD_OUT_REMARKS, PENTOMINOES, POSITIONS, REMARKS, BystanderScenario, find_leaks
from conftest import skip_or_fail
from harness import GREEN, RED, SCENE, STAGE, TABLE_IMAGE, LoopHarness
from hypothesis import given
from hypothesis import strategies as st
from journals import RECORD, find_files_containing
from test_games import DialogueDriver
from test_zero_shot_words import everyday_scene  # noqa: F401

from appliance.app.service import load_speech_models
from appliance.core.errors import DeviceError
from appliance.core.events import ButtonPress, TranscriptEvent
from appliance.core.rounds import Utterance
from appliance.dialogue.find_rules import Phase
from appliance.language.words import tokenise
from appliance.resolve.new_words import redact_utterance
from appliance.resolve.resolver import Resolver
from appliance.resolve.target_words import FinalTurnFilter
from appliance.speech.voice import Voice
from appliance.storage.encoders import load_installed_encoder
from appliance.storage.journal import RECORD_FORMAT, Entry, open_journal
from appliance.storage.migrations.rounds import migrate_entry
from appliance.storage.redaction import redact_round
from appliance.storage.state import StateDirectory
from appliance.vision.detector import find_object_at
from appliance.vision.image_io import decode_jpeg, encode_jpeg
from regctl.data import rounds
from regctl.data.episodes import read_episodes
from regctl.fleet import scrubbing, transfer
from regctl.reports import commands
from regctl.simulation.drawn_tables import render_drawings

RED_CROSS_ID = 0
GREEN_PRESS, RED_PRESS = ("button", "green"), ("button", "red")


def create_format_2_entry(moves, round_id="0", **fields):
    """A move is a description, or the `speaker` and `text` of another line."""
    utterances = [("visitor", move) if isinstance(move, str) else move for move in moves]
    return Entry(
        format=2,
        id=round_id,
        game="find",
        scene=RECORD,
        text=" . ".join(move for move in moves if isinstance(move, str)),
        utterances=[
            Utterance(offset_seconds=index, speaker=speaker, text=text)
            for index, (speaker, text) in enumerate(utterances)
        ],
        **{"outcome": "won", "target": RED_CROSS_ID, "confirmation": "press"} | fields,
    )


@pytest.mark.parametrize(
    ("moves", "expected_text"),
    [
        (["the red cross next to the blue bar"], "the red cross next to the blue bar"),
        (["the zonky one"], "the zonky one"),
        (["the purple one", RED_PRESS, "the red zonky piece"], "the red zonky piece"),
        (["the one that looks like a zonk"], "the one that looks like a zonk"),
        (["the red wine"], "the red"),
        (["the vodka"], ""),
        (["the red cross that"], "the red cross"),
        (["the cross on the left with"], "the cross on the left"),
        (["the cross on the left with the tumour"], "the cross on the left"),
        (["the stolen red cross from the shop"], "the red cross"),
        (["the zonky one", "the red cross"], "the red cross"),
        (["the zonky one", RED_PRESS], ""),
        (["the red cross", "the password"], "the red cross"),
        (["the red cross at the top the password"], "the red cross at the top"),
        (["the red pills from the doctor"], "the red"),
        (["the spare key behind the garage"], ""),
        (["behind the garage"], ""),
        (["the red suitcase next to the blue bar"], "the red"),
        (["the zonky one next to the blue bar"], "the zonky one next to the blue bar"),
        (["the red one next to the safe"], "the red one"),
    ],
)
def test_a_confirmed_round_keeps_what_describes_its_target(moves, expected_text):
    entry = migrate_entry(create_format_2_entry([*moves, GREEN_PRESS]))
    spoken = [
        utterance.text
        for utterance in entry.utterances
        if utterance.speaker == "visitor" and utterance.text != "describe"
    ]
    assert (entry.text, " . ".join(spoken), entry.format) == (expected_text, expected_text, RECORD_FORMAT)
    assert migrate_entry(entry) == entry


@pytest.mark.parametrize(
    ("text", "unknown", "expected_text"),
    [("the red wine", "wine", "the red"), ("the vodka", "vodka", ""), ("the zonky one", "zonky", "the zonky one")],
)
def test_a_format_3_record_loses_a_noun_that_nothing_confirmed(text, unknown, expected_text):
    stored = create_format_2_entry([text, GREEN_PRESS], unknown_words=[unknown]).model_copy(update={"format": 3})
    entry = migrate_entry(stored)
    assert (entry.text, entry.utterances[0].text) == (expected_text, expected_text or "describe")
    assert (unknown in entry.to_record()) == (text == expected_text)


@pytest.mark.parametrize(("outcome", "expected_text"), [("won", "the stapler"), ("lost", "")])
def test_a_format_2_record_keeps_the_everyday_noun_by_which_its_target_was_found(outcome, expected_text):
    entry = create_format_2_entry(["the stapler", GREEN_PRESS], outcome=outcome)
    entry.scene = RECORD.model_copy(
        update={"objects": [obj.model_copy(update={"shape": None}) for obj in RECORD.objects]}
    )
    assert migrate_entry(entry).text == expected_text


@pytest.mark.parametrize("is_requested", [False, True])
def test_a_new_noun_is_stored_only_if_the_device_asked_for_the_pick_up(bundle, is_requested):
    play = DialogueDriver(bundle, GREEN)
    game = play.game
    play.send_text("the zonk")
    for _ in range(20 * is_requested):
        if game.state.phase is not Phase.AWAITING_PICK_UP:
            play.send_event(ButtonPress(RED))
    play.pick_up(RED_CROSS_ID)
    entry = redact_round(Entry(**dict(game.record), id="0"), Resolver(bundle, SCENE), game.descriptions)
    assert (entry.target, entry.text) == (RED_CROSS_ID, "the zonk" if is_requested else "")
    assert migrate_entry(entry) == entry


@pytest.mark.parametrize(
    ("text", "target_index", "expected_text"),
    [
        ("the red wine", 2, "the red"),
        ("the red umbrella", 2, "the red"),
        ("the red umbrella one", 2, "the red one"),
        ("the yellow pills . the banana", 4, "the yellow"),
        ("the affair", 4, ""),
        ("the scissors that", 1, "the scissors"),
        ("the thing you cut paper with", 1, "the thing you cut paper with"),
        ("the stolen scissors", 1, "the scissors"),
        ("the yellow thing you owe me", 4, "the yellow thing"),
    ],
)
def test_the_final_turn_keeps_what_is_true_of_an_everyday_object(
    bundle,
    everyday_scene,  # noqa: F811
    text,
    target_index,
    expected_text,
):
    assert (
        " ".join(FinalTurnFilter(Resolver(bundle, everyday_scene), target_index).select_final(tokenise(text)))
        == expected_text
    )


PLAIN_REMARKS = [remark.replace("*", "") for remark in REMARKS]


@given(st.lists(st.sampled_from([*PLAIN_REMARKS, "the red cross", RED_PRESS]), max_size=4))
def test_a_round_with_no_confirmed_target_keeps_no_words(moves):
    entry = migrate_entry(
        create_format_2_entry(moves, outcome="left", target=None, confirmation=None, unknown_words=["spare"])
    )
    assert (entry.text, entry.unknown_words) == ("", [])
    assert {utterance.text for utterance in entry.utterances} <= {"describe", "red"}


@given(st.lists(st.sampled_from(REMARKS), max_size=3), st.integers(0, 3))
def test_no_remark_survives_beside_a_true_description(remarks, index):
    turns = [remark.replace("*", "") for remark in remarks]
    turns.insert(index, "the red cross at the top")
    entry = migrate_entry(create_format_2_entry([*turns, GREEN_PRESS]))
    assert "the red cross at the top" in entry.text
    assert not find_leaks(entry, " ".join(remarks))


@pytest.mark.parametrize(
    ("first", "second", "is_accepted"),
    [
        ("the red [unk] piece", "the red zonky piece", True),
        ("the red [unk]", "the red wine", False),
        ("the [unk] one", "the zonky one", True),
        ("the red [unk]", "the red pills from the doctor", False),
        ("the red [unk]", "the red pills on the left", False),
        ("the red [unk]", "the rabbit", False),
        ("the pass port", "the passport", False),
    ],
)
def test_the_second_decoding_only_supplies_one_name(bundle, first, second, is_accepted):
    word_filter = FinalTurnFilter(Resolver(bundle, SCENE), RED_CROSS_ID)
    assert word_filter.is_better_decoding(tokenise(first), tokenise(second)) == is_accepted


@pytest.mark.slow
@pytest.mark.parametrize("layout", [PENTOMINOES, DRAWINGS], ids=["pentominoes", "drawings"])
def test_spoken_remarks_are_not_stored(tmp_path, recogniser, layout, is_long_run):
    encoder = (load_installed_encoder() or skip_or_fail("the image encoder")) if layout is DRAWINGS else None
    with LoopHarness(tmp_path, recogniser, tick_seconds=0.1, encoder=encoder) as harness:
        scenario, described_count = BystanderScenario(harness, tmp_path, layout), 0
        for index, remark in enumerate(REMARKS if is_long_run else REMARKS[:5]):
            entry = scenario.play_round(remark, POSITIONS[index % len(POSITIONS)])
            assert not find_leaks(entry, remark), entry.utterances
            described_count += layout.description in entry.text
    assert described_count >= (10 if is_long_run else 3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "min_fraction"), [("blocks", 0.94), ("colours", 0.85), ("dots", 0.94)])
def test_real_descriptions_keep_their_words(data_directory, bundle, name, min_fraction):
    episodes = read_episodes([data_directory / f"episodes/{name}.jsonl"])
    sample = episodes[:: len(episodes) // 150]
    selected_words = [
        FinalTurnFilter(Resolver(bundle, episode.scene), episode.target).select_final(episode.words)
        for episode in sample
    ]
    assert np.mean([bool(words) for words in selected_words]) > min_fraction


@pytest.mark.long
def test_sweep_typed_remarks_and_everyday_descriptions(data_directory, bundle):
    """Print how many descriptions of real photos keep words, and how many remarks leak at the same tables."""
    episodes = [
        episode for episode in read_episodes([data_directory / "episodes/everyday.jsonl"]) if episode.target is not None
    ]
    remarks, counts = cycle(HELD_OUT_REMARKS), Counter()
    for episode in episodes:
        resolver, remark = Resolver(bundle, episode.scene), next(remarks)
        remark_words = tokenise(remark.replace("*", ""))
        for name, turns in (("alone", [remark_words]), ("after a description", [episode.words, remark_words])):
            if leaks := find_leaks(redact_turns(resolver, episode.target, turns), remark):
                print(f"{name}: {leaks} stored for {' '.join(episode.words)!r}")
            counts[f"remarks stored {name}"] += bool(leaks)
        counts["descriptions with words"] += bool(redact_turns(resolver, episode.target, [episode.words]).text)
    print(f"\nof {len(episodes)} rounds each: {dict(counts)}")
    assert counts.pop("descriptions with words") > 0.87 * len(episodes)
    assert max(counts.values()) < 0.02 * len(episodes)


@pytest.mark.long
@pytest.mark.parametrize("layout", [PENTOMINOES, DRAWINGS], ids=["pentominoes", "drawings"])
def test_sweep_spoken_remarks(tmp_path, recogniser, layout):
    """Print how many remarks in synthetic voices leak, each being all that is said before the pick-up."""
    encoder = (load_installed_encoder() or skip_or_fail("the image encoder")) if layout is DRAWINGS else None
    remarks = HELD_OUT_REMARKS[layout is DRAWINGS :: 4]
    with LoopHarness(tmp_path, recogniser, tick_seconds=0.1, encoder=encoder) as harness:
        scenario = BystanderScenario(harness, tmp_path, layout)
        entries = {remark: scenario.play_round(remark, "alone") for remark in remarks}
    leaked = [entry.text for remark, entry in entries.items() if find_leaks(entry, remark)]
    print(f"\n{len(leaked)} of {len(remarks)} remarks stored; all texts: {[entry.text for entry in entries.values()]}")
    print(f"{(confirmed_count := sum(entry.target is not None for entry in entries.values()))} rounds were confirmed")
    assert confirmed_count > len(remarks) / 2  # a misheard remark may end its round
    assert not leaked


def redact_turns(resolver, target_index, turns):
    """Return the stored entry of a round in which a pick-up of the target followed `turns`."""
    utterances = [
        Utterance(offset_seconds=0, speaker="visitor", text=" ".join(redact_utterance(resolver, turn)) or "describe")
        for turn in turns
    ]
    target_id = resolver.scene.objects[target_index].id
    entry = Entry(id="0", game="find", scene=RECORD, target=target_id, confirmation="pick-up", utterances=utterances)
    return redact_round(entry, resolver, turns)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["round", "lesson", "lesson with no outline"])
def test_scrub_redraws_an_image_that_an_earlier_release_stored(tmp_path, detector, kind):
    image = TABLE_IMAGE.copy()
    cv2.rectangle(image, (140, 150), (500, 330), (250, 250, 250), cv2.FILLED)
    cv2.putText(image, "SECRET", (170, 260), cv2.FONT_HERSHEY_SIMPLEX, 2.4, (0, 0, 0), 5)
    taught, text_region = SCENE.objects[RED_CROSS_ID], np.s_[200:270, 165:460]
    cross_region = np.s_[round(taught.y) - 6 : round(taught.y) + 6, round(taught.x) - 6 : round(taught.x) + 6]
    image[cross_region][::2] //= 2  # a texture that only copied pixels can show
    entry = create_format_2_entry(["the red cross"])
    if kind != "round":
        detected = detector.detect_scene(TABLE_IMAGE)
        outline = list(detected.objects[find_object_at(detected, (taught.x, taught.y))].outline)
        entry = entry.model_copy(update={"game": "teach", "outcome": "taught", "outline": outline * (kind == "lesson")})
    with open_journal(StateDirectory(tmp_path).journal_path) as journal:
        journal.add_rounds([(entry, encode_jpeg(image))])

    def scrub_and_load_image():
        scrubbing.scrub_location(str(tmp_path))
        with open_journal(StateDirectory(tmp_path).journal_path) as journal:
            ((_, _, image_id),) = journal.iter_rounds()
            return decode_jpeg(journal.get_image(image_id))

    redrawn = scrub_and_load_image()
    assert abs(np.corrcoef(image[text_region].ravel(), redrawn[text_region].ravel())[0, 1]) < 0.3
    assert (redrawn[cross_region][..., 0].std() > 10) == (kind != "round")
    assert not find_files_containing(tmp_path, encode_jpeg(image)[2000:2100])
    assert np.array_equal(scrub_and_load_image(), redrawn)


SECRETS = (b"garage", b"pills", b"baby", b"spare")


def store_format_2_rounds(state_directory):
    echo = ("device", "I don't see a baby.")
    entries = [
        create_format_2_entry(["the spare key behind the garage"], "1", outcome="left", target=None, confirmation=None),
        create_format_2_entry(["the baby", echo, "the red cross", GREEN_PRESS], "2", outcome="lost"),
        create_format_2_entry(["the red pills from the doctor", GREEN_PRESS], "3", unknown_words=["pills"]),
    ]
    with open_journal(StateDirectory(state_directory).journal_path) as journal:
        journal.add_rounds((entry, None) for entry in entries)


def test_format_2_rounds_get_the_rule_when_pulled_reported_trained_on_or_scrubbed(tmp_path):
    state, output_directory = tmp_path / "state", tmp_path / "output"
    store_format_2_rounds(state)
    transfer.pull_rounds(str(state), output_directory)
    commands.report_rounds(state, html=output_directory / "day.html", csv=output_directory / "day.csv")
    assert not find_files_containing(output_directory, *SECRETS)
    assert [episode.text for episode in rounds.load_dataset(state).episodes] == ["the red cross", "the red"]
    assert find_files_containing(state, *SECRETS)
    assert [scrubbing.scrub_location(str(state)).rounds for _ in range(2)] == [3, 0]
    assert not find_files_containing(state, *SECRETS)


@pytest.mark.slow
def test_rounds_of_format_2_are_redacted_when_pulled_over_ssh(sshd, tmp_path, monkeypatch):
    monkeypatch.setenv("REGCTL_SSH", sshd.env["REGCTL_SSH"])
    store_format_2_rounds(sshd.state)
    assert transfer.pull_rounds("table", tmp_path / "pulled").pulled == 3
    assert not find_files_containing(tmp_path / "pulled", *SECRETS)


@pytest.mark.parametrize("command", ["start", "scrub"])
def test_phrases_cached_by_earlier_releases_are_deleted(tmp_path, monkeypatch, command):
    def refuse_download(*_, **__):
        raise DeviceError("no model")

    paths = [tmp_path / "phrases" / directory / "0.pcm" for directory in ("voice", "voice.format-2")]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    if command == "scrub":
        monkeypatch.setenv("REGCTL_MODELS", str(tmp_path))
        store_format_2_rounds(tmp_path / "state")
        scrubbing.scrub_location(str(tmp_path / "state"))
    else:
        for name in ("open_recogniser", "ensure_piper_voice"):
            monkeypatch.setattr(f"appliance.speech.models.{name}", refuse_download)
        load_speech_models(tmp_path / "phrases", download=False)
    assert [path.exists() for path in paths] == [False, True]


@pytest.mark.slow
def test_an_echo_is_not_cached_and_leaves_the_transcript_with_its_round(tmp_path):
    def synthesise(text):
        return np.frombuffer(text.encode() * 2, np.int16)

    synthesise.name = "spelling"
    with LoopHarness(
        tmp_path, tick_seconds=0.1, encoder=load_installed_encoder() or skip_or_fail("the image encoder")
    ) as harness:
        harness.loop.playback.voice = Voice(synthesise, tmp_path / "phrases", synchronous=True)
        harness.devices.camera.frame = render_drawings(STAGE, DRAWINGS.objects)[0]
        harness.run_for(1)
        harness.start_game(GREEN)
        harness.loop.post_event(TranscriptEvent(("the", "baby")))
        harness.run_until(lambda: "baby" in harness.get_last_line("device"))
        harness.press_button(RED, seconds=2)
        assert not [utterance for utterance in harness.loop.transcript.lines if "baby" in utterance.text]
    assert find_files_containing(tmp_path / "phrases", b"e") and not find_files_containing(tmp_path, b"baby")
