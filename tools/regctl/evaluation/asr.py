"""Score dialogue-act classification on typed and synthetic speech, and recognition on recordings of real speakers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from appliance.core.errors import InputError
from appliance.core.events import TranscriptEvent
from appliance.core.files import read_text
from appliance.core.json_lines import read_json_lines
from appliance.core.scene import Scene, SceneObject
from appliance.dialogue.find_rules import POLICY_TABLE, Phase
from appliance.language.words import tokenise
from appliance.lexicon.bundle import Bundle
from appliance.resolve.dialogue_acts import RECORDED_ACTS, DialogueAct, ExpectedInput, classify_dialogue_act
from appliance.resolve.rescoring import marginalize_over_nbest
from appliance.resolve.resolver import Resolver
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.speech.clips import read_clip, validate_clip_file
from appliance.speech.models import open_recogniser
from regctl.progress import track_progress
from regctl.simulation import voices

EXPECTED_INPUTS = {
    "find_listening": ExpectedInput.DESCRIPTION,
    "find_guess": ExpectedInput.ANSWER,
    "guide": ExpectedInput.SEARCH,
}
PHASES = {"find_listening": Phase.LISTENING, "find_guess": Phase.GUESSING}
# With one object of each colour, any recognised colour word suffices to select, so every false recognition shows.
COLOUR_RGB = {
    "red": (200, 35, 35), "orange": (240, 130, 30), "yellow": (240, 220, 50), "green": (50, 160, 60),
    "blue": (40, 80, 200), "purple": (125, 55, 165), "pink": (245, 140, 185), "brown": (115, 70, 35),
    "grey": (130, 130, 130), "black": (20, 20, 20), "white": (245, 245, 245),
}  # fmt: skip
COLOUR_TABLE = Scene(
    640,
    480,
    tuple(
        SceneObject(at, 95 + 150 * (at % 4), 90 + 150 * (at // 4), rgb, {}, {"area": 3100})
        for at, rgb in enumerate(COLOUR_RGB.values())
    ),
)

Metrics = dict[str, Any]


class LabelledTurn(BaseModel):
    """One line of a turns file: a text, the dialogue state that it is said in, and its labelled act."""

    situation: Literal["find_listening", "find_guess", "guide"]
    act: DialogueAct
    text: str


def read_turns(path: Path) -> list[LabelledTurn]:
    """Read the JSON Lines file at `path`. Raise InputError for an invalid line or an empty file."""
    turns = read_json_lines(path, LabelledTurn)
    if not turns:
        raise InputError(f"{path}: there is no turn to score")
    return turns


def score_turns(bundle: Bundle, path: Path, voice_names: Sequence[str]) -> dict[str, Metrics]:
    """Return one row of metrics for the turns in `path` as typed, and one for each of `voice_names`."""
    resolver, turns = Resolver(bundle, COLOUR_TABLE), read_turns(path)
    rows = {"typed": _compute_turn_metrics(resolver, turns, [tokenise(turn.text) for turn in turns])}
    if voice_names:
        transcriber = ClipTranscriber(open_recogniser(language=bundle.generation_pack.language))
        for voice in voice_names:
            clips = (voices.synthesise_speech(turn.text, voice) for turn in track_progress(turns, "Speaking"))
            rows[voice] = _compute_turn_metrics(
                resolver, turns, [transcriber.transcribe_clip(resolver, clip).words for clip in clips]
            )
    return rows


def is_handled(turn: LabelledTurn, act: DialogueAct) -> bool:
    """Return whether `act` leads to the same system action as the label of `turn`. Chatter must match exactly."""
    if act is turn.act or DialogueAct.CHATTER in (act, turn.act):
        return act is turn.act
    if turn.situation == "guide":
        return {act, turn.act} == {DialogueAct.NO, DialogueAct.UNSURE}
    system_actions = POLICY_TABLE[PHASES[turn.situation]]
    return system_actions.get(act) is system_actions.get(turn.act)


def _compute_turn_metrics(
    resolver: Resolver, turns: Sequence[LabelledTurn], transcripts: Sequence[Sequence[str]]
) -> Metrics:
    predictions = [
        (turn, classify_dialogue_act(resolver, words, EXPECTED_INPUTS[turn.situation]).act)
        for turn, words in zip(turns, transcripts, strict=True)
    ]
    chatter = [act for turn, act in predictions if turn.act is DialogueAct.CHATTER]
    return {
        "turns": len(turns),
        "handled": _compute_fraction([is_handled(turn, act) for turn, act in predictions]),
        "exact": _compute_fraction([act is turn.act for turn, act in predictions]),
        "moves_ignored": sum(act is DialogueAct.CHATTER and turn.act is not act for turn, act in predictions),
        "chatter": len(chatter),
        "chatter_obeyed": sum(act in RECORDED_ACTS for act in chatter),
    }


def score_recordings(bundle: Bundle, clips: Sequence[tuple[Path, str]]) -> Metrics:
    """Return colour-word recall and false selections for `clips`, each an audio file's path and its transcript."""
    resolver, transcriber = (
        Resolver(bundle, COLOUR_TABLE),
        ClipTranscriber(open_recogniser(language=bundle.generation_pack.language)),
    )
    colour_hits, selections = [], []
    for path, text in track_progress(clips, "Listening"):
        hypothesis, spoken_colours = (
            transcriber.transcribe_clip(resolver, read_clip(path)),
            COLOUR_RGB.keys() & tokenise(text),
        )
        if spoken_colours:
            colour_hits.append(not spoken_colours.isdisjoint(_normalize_words(bundle, hypothesis)))
        if (belief := marginalize_over_nbest(resolver, hypothesis.words, hypothesis.alternatives)).is_confident:
            selections.append(list(COLOUR_RGB)[belief.posterior.argmax()] in spoken_colours)
    return {
        "recordings": len(clips),
        "with_a_colour": len(colour_hits),
        "colour_heard": _compute_fraction(colour_hits),
        "selections": len(selections),
        "on_words_not_said": selections.count(False),
    }


def _normalize_words(bundle: Bundle, hypothesis: TranscriptEvent) -> set[str]:
    """Map recognised spellings to the lexicon's, such as "gray" to "grey" and "read" to "red"."""
    return {item.value for item in bundle.generation_pack.to_items(hypothesis.words)}


def read_clip_index(directory: Path) -> list[tuple[Path, str]]:
    """Return the path and transcript of each audio file in `directory`/text.tsv, having validated its header."""
    path = directory / "text.tsv"
    rows = [line.split("\t") for line in read_text(path).splitlines() if line.strip()]
    if not rows or min(map(len, rows)) < 2:
        raise InputError(f"{path}: each line needs an audio file's name, a tab, and its transcript")
    clips = [(directory / row[0], row[1]) for row in rows]
    for clip_path, _ in clips:
        validate_clip_file(clip_path)
    return clips


def _compute_fraction(values: Sequence[bool]) -> float | None:
    return round(float(np.mean(values)), 3) if values else None
