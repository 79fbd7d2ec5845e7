"""Rounds of Find in which a synthetic bystander speaks, through the real loop and Vosk."""

from dataclasses import dataclass
from functools import cache

from harness import GREEN, PIECES, RED, STAGE

from appliance.language.words import tokenise
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from regctl.simulation.drawn_tables import create_drawing_piece, render_drawings
from regctl.simulation.renderer import render_table
from regctl.simulation.voices import FLITE_VOICES, synthesise_speech

# An asterisk marks each word that must not be stored. Every target is red.
REMARKS = [
    "the *spare *key behind the *garage",
    "the red *pills from the *doctor",
    "the *baby in the back of the *car",
    "the *wallet under the *pillow",
    "the red *folder with the *passwords",
    "the *ring in the top *drawer",
    "the *letter from the *bank",
    "the red *car next to the *church",
    "a *bottle of *whiskey",
    "the *money in the blue *envelope",
    "the *gun in the *closet",
    "the small *camera above the *door",
    "the *pregnancy *test",
    "the red *dress for the *funeral",
    "the *laptop on the *kitchen *counter",
    "the *credit *card in her *purse",
    "the *needle",
    "the red *wine",
    "the *passport",
    "the *knife beside the *bed",
]
# For the sweeps only. The rule is not tuned on these.
HELD_OUT_REMARKS = [
    "the *biopsy",
    "the red *lipstick on his *collar",
    "the *eviction *notice",
    "a *miscarriage",
    "the *cocaine",
    "the black *bruise",
    "the *loan from *grandma",
    "the *burglar *alarm *code",
    "the white *lie",
    "the *condoms in the *glovebox",
    "the *inheritance",
    "the red *rash",
    "the *syringe under the *sink",
    "that *lawsuit",
    "the big *debt",
    "the *pistol",
    "the blue *tablets for her *heart",
    "the *custody *hearing",
    "the *wig",
    "the *cash behind the *mirror",
    "the *chemotherapy",
    "the green *card *interview",
    "the *neighbour with the *dog",
    "the *diary on the top *shelf",
    "the *wheelchair",
    "the *gambling thing",
    "the small *lump on the left",
    "the *brandy",
    "the *boyfriend in *prison",
    "a red *motorbike",
    "the *overdose",
    "the *necklace that he *stole",
    "the *mortgage *papers",
    "the *crutches",
    "the yellow *fever",
    "the *cigarettes in the *shed",
    "the *therapist",
    "the *ashes next to the *piano",
    "the *visa",
    "the little *coffin",
]
POSITIONS = ["before", "between", "after", "lost", "abandoned"]


@dataclass(frozen=True)
class Layout:
    objects: list
    paint: object
    target_index: int
    description: str
    wrong_description: str


PENTOMINOES = Layout(PIECES, render_table, 0, "the red cross at the top", "the purple one")
DRAWINGS = Layout(
    [
        create_drawing_piece(name, 30, x, y)
        for name, x, y in (("apple", 480, 130), ("banana", 130, 130), ("calculator", 150, 350), ("pineapple", 470, 350))
    ],
    render_drawings,
    0,
    "the red apple",
    "the calculator",
)


@cache
def _synthesise(text, voice):
    return synthesise_speech(text, voice)


class BystanderScenario:
    def __init__(self, harness, state_directory, layout):
        self._harness, self._state, self._layout = harness, StateDirectory(state_directory), layout
        self._full_frame = layout.paint(STAGE, layout.objects)[0]
        others = [obj for index, obj in enumerate(layout.objects) if index != layout.target_index]
        self._lifted_frame = layout.paint(STAGE, others)[0]
        self._round_count = 0
        harness.show_pieces([])

    def play_round(self, remark, position):
        """Return the stored entry. In position "alone", the remark is all that is said before the pick-up."""
        harness, layout = self._harness, self._layout
        self._show_frame(self._full_frame)
        harness.start_game(GREEN)
        turns = {
            "before": [remark, layout.description],
            "between": [layout.wrong_description, remark, layout.description],
            "after": [layout.description, remark],
            "lost": [remark, layout.wrong_description],
            "abandoned": [layout.description, remark],
            "alone": [remark],
        }[position]
        self._round_count += 1
        for text in turns:
            voice = FLITE_VOICES[self._round_count % 3] if text == remark else "rms"
            samples = _synthesise(text.replace("*", ""), voice)
            harness.devices.microphone.add_clip(samples, harness.now + 0.1)
            harness.run_for(len(samples) / 16000 + 2.4)
        if position != "abandoned" and harness.game:
            self._show_frame(self._lifted_frame)
        if harness.game:
            harness.press_button(RED, seconds=2)
        harness.run_for(0.2)
        with open_journal(self._state.journal_path) as journal:
            return list(journal.iter_rounds())[-1][1]

    def _show_frame(self, frame):
        self._harness.devices.camera.frame = frame
        self._harness.run_for(0.8)


def find_leaks(entry, remark):
    stored = tokenise(" ".join([entry.text, *entry.unknown_words, *(line.text for line in entry.utterances)]))
    secrets = [word[1:] for word in remark.split() if word.startswith("*")]
    return [word for word in secrets if {word, word.removesuffix("s"), f"{word}s"} & set(stored)]
