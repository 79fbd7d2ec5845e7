"""The PyAudio drivers in real time, on a null sink that feeds the speaker back to the microphone."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import GREEN, LoopHarness

from appliance.core.ports import Devices
from appliance.devices import alsa
from appliance.devices.portaudio import add_busy_cards, select_card
from appliance.devices.recorded import RecordedCamera, RecordedPins
from appliance.devices.sound_cards import CardMicrophone, CardSpeaker
from appliance.speech.levels import CLIPPING_WARNING, LOW_LEVEL_WARNING, SILENCE_WARNING, InputMeter
from regctl.simulation.voices import synthesise_speech

pytestmark = pytest.mark.real_time

CONFIRMATION = "correct"  # through a sound card, a synthetic "yes" is sometimes recognised as "us"


class RealTimeLoopHarness(LoopHarness):
    def __init__(self, *arguments, **options):
        self._start_time = time.monotonic()
        super().__init__(*arguments, **options, threaded=True)

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.now = time.monotonic() - self._start_time
            self.loop.tick(self.now)
            time.sleep(0.02)


@pytest.fixture
def live_harness(tmp_path, audio_loopback, recogniser, synthesiser):
    pins = RecordedPins()
    with (
        contextlib.closing(CardMicrophone("pulse")) as microphone,
        contextlib.closing(CardSpeaker("pulse")) as speaker,
        RealTimeLoopHarness(
            tmp_path, recogniser, synthesiser, devices=Devices(RecordedCamera(), microphone, speaker, pins, pins)
        ) as harness,
    ):
        harness.run_until(lambda: microphone.is_open and speaker.is_open and harness.loop.dialogue.table.ids)
        yield harness


def find_child_pid(command_fragment):
    child_pids = Path("/proc/thread-self/children").read_text().split()
    (pid,) = [pid for pid in child_pids if command_fragment in Path(f"/proc/{pid}/cmdline").read_bytes()]
    return int(pid)


def play_visitor_speech(harness, loopback, directory, text):
    harness.run_until(lambda: harness.loop.asr.is_enabled and not harness.loop.is_speaking)
    harness.run_for(0.8)
    soundfile.write(directory / "visitor.wav", synthesise_speech(text, "rms"), 16000)
    with loopback.play_file(directory / "visitor.wav") as player:
        harness.run_until(lambda: player.poll() is not None)


def test_the_visitor_is_transcribed_and_the_echo_is_not(live_harness, audio_loopback, tmp_path):
    live_harness.press_button(GREEN)
    live_harness.press_button(GREEN)
    play_visitor_speech(live_harness, audio_loopback, tmp_path, "the green one on the left")
    live_harness.run_until(lambda: live_harness.game.guess is not None)
    play_visitor_speech(live_harness, audio_loopback, tmp_path, CONFIRMATION)
    live_harness.run_until(lambda: live_harness.get_last_line("round"))
    assert [text for speaker, text in live_harness.lines if speaker in ("visitor", "round")] == [
        "the green one on the left",
        CONFIRMATION,
        "find won",
    ]


@pytest.mark.parametrize("fault", ["unplugged", "hung"])
def test_a_failed_card_is_reported_and_reopened_during_a_round(live_harness, audio_loopback, tmp_path, fault):
    live_harness.type_text("the purple one")
    if fault == "unplugged":
        audio_loopback.__exit__()
    else:
        os.kill(find_child_pid(b"devices.portaudio\0Input"), signal.SIGSTOP)
    live_harness.run_until(lambda: live_harness.devices.microphone.fault)
    if fault == "unplugged":
        live_harness.run_until(lambda: {"microphone", "speaker"} <= set(live_harness.loop.health.faults))
        audio_loopback.__enter__()
    live_harness.run_until(
        lambda: not live_harness.devices.get_faults() and not live_harness.loop.health.faults, timeout_seconds=10
    )
    play_visitor_speech(live_harness, audio_loopback, tmp_path, CONFIRMATION)
    live_harness.run_until(lambda: live_harness.get_last_line("round") == "find won")


def test_a_card_is_chosen_by_name_and_never_hdmi():
    names = [
        "vc4-hdmi-0: MAI PCM (hw:0,0)",
        "sysdefault",
        "seeed-2mic (hw:2,0)",
        "Jabra 410: USB Audio (plughw:3,0)",
    ]
    cards = [{"name": name, "maxOutputChannels": 2} for name in names]
    assert [select_card(cards, name, "Output")["name"] for name in ("", "SEEED")] == [names[3], names[2]]
    with pytest.raises(OSError, match=re.escape(names[0])):
        select_card(cards[:2], "", "Output")


def fake_proc_asound(directory, monkeypatch, *cards):
    """Write a /proc/asound with `cards`, each a (name, directions) pair, and return its PCM devices."""
    card_lines = [
        f" {index} [Card{index:<11}]: USB-Audio - {name}\n   {name} at usb-1\n" for index, (name, _) in enumerate(cards)
    ]
    (directory / "cards").write_text("".join(card_lines))
    pcms = [f"{index:02}-00: USB Audio : USB Audio : {directions}\n" for index, (_, directions) in enumerate(cards)]
    (directory / "pcm").write_text("".join(pcms))
    monkeypatch.setattr(alsa, "PROC_DIRECTORY", directory)
    return alsa.list_pcm_devices()


@pytest.mark.parametrize("sides_free", [(1, 2), (1, 0), (0, 2), None])
def test_a_duplex_card_is_selected_for_both_directions_even_if_busy(tmp_path, monkeypatch, sides_free):
    cards = ("Webcam C270", "capture 1"), ("Soundbar", "playback 1"), ("Jabra 410", "playback 1 : capture 1")
    free_cards = [
        {"name": "Webcam C270: USB Audio (plughw:0,0)", "maxInputChannels": 1, "maxOutputChannels": 0},
        {"name": "Soundbar: USB Audio (plughw:1,0)", "maxInputChannels": 0, "maxOutputChannels": 2},
    ]
    jabra = "Jabra 410: USB Audio (plughw:2,0)"
    if sides_free:
        inputs, outputs = sides_free
        free_cards.append({"name": jabra, "maxInputChannels": inputs, "maxOutputChannels": outputs})
    all_cards = add_busy_cards(free_cards, fake_proc_asound(tmp_path, monkeypatch, *cards))
    assert {select_card(all_cards, "", direction)["name"] for direction in ("Input", "Output")} == {jabra}
    assert select_card(all_cards, "webcam", "Input")["name"] == free_cards[0]["name"]


def test_the_mixer_is_unmuted_without_routing_the_microphone_to_the_speaker():
    controls = {
        "Speaker": "pvolume pswitch pswitch-joined",
        "Mic": "pvolume pvolume-joined cvolume cvolume-joined pswitch cswitch",
        "Mic Boost": "cvolume",
        "Line": "cswitch cswitch-exclusive",
        "Auto Gain Control": "enum",
    }
    amixer_output = "".join(
        f"Simple mixer control '{name}',0\n  Capabilities: {capabilities}\n" for name, capabilities in controls.items()
    )
    assert alsa.build_mixer_commands(amixer_output, "playback", 100) == [
        "sset 'Speaker',0 playback 100%",
        "sset 'Speaker',0 playback unmute",
    ]
    assert alsa.build_mixer_commands(amixer_output, "capture", 80) == [
        "sset 'Mic',0 capture 80%",
        "sset 'Mic',0 capture cap",
    ]


@pytest.mark.parametrize(
    ("hiss", "voice", "advice"),
    [(0, 0, SILENCE_WARNING), (5, 0, ""), (5, 100, LOW_LEVEL_WARNING), (5, 5000, ""), (5, 90000, CLIPPING_WARNING)],
)
def test_a_wrong_input_level_gives_a_warning(hiss, voice, advice):
    samples = np.random.default_rng(0).normal(0, hiss, 70 * 16000)
    samples[:48000] += voice * np.sin(np.arange(48000) / 10)
    meter = InputMeter()
    for block in np.array_split(samples.clip(-32768, 32767).astype(np.int16), 300):
        meter.add_samples(block)
    assert meter.warning == advice
