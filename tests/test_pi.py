"""A round on a real Pi's own devices. It runs only with --pi; docs/development.md has the wiring."""

import contextlib

import gpiozero
import numpy as np
import pytest
import soxr
from harness import TABLE_IMAGE
from test_sound_card import RealTimeLoopHarness

from appliance.devices.hardware import open_hardware_devices
from appliance.storage.settings import Settings
from regctl.simulation.voices import synthesise_speech

GREEN_DRIVER, RED_DRIVER, LIGHT_SENSE = 5, 6, 16


@pytest.mark.pi
def test_a_round_on_the_real_devices(tmp_path, recogniser, synthesiser):
    with contextlib.ExitStack() as stack:
        devices = stack.enter_context(open_hardware_devices(Settings(), None))
        green, red = (
            stack.enter_context(gpiozero.OutputDevice(pin, active_high=False)) for pin in (GREEN_DRIVER, RED_DRIVER)
        )
        light = stack.enter_context(gpiozero.InputDevice(LIGHT_SENSE))
        harness = stack.enter_context(RealTimeLoopHarness(tmp_path, recogniser, synthesiser, devices=devices))

        def press_button(output_pin):
            output_pin.on()
            harness.run_for(0.15)
            output_pin.off()
            harness.run_for(0.15)

        harness.run_until(lambda: harness.loop.dialogue.table.ids and not devices.get_faults())
        assert harness.loop.vision.frame.shape[1] == TABLE_IMAGE.shape[1]
        press_button(green)
        harness.run_until(lambda: not harness.loop.is_speaking and light.is_active)
        # The visitor's audio is played on the device's own speaker, bypassing the loop.
        devices.speaker.play(
            np.asarray(soxr.resample(synthesise_speech("the red one", "rms"), 16000, 22050)), harness.now
        )
        harness.run_until(lambda: harness.game.guess is not None)
        press_button(red)
        assert [text for speaker, text in harness.lines if speaker in ("button", "visitor")] == [
            "green",
            "the red one",
            "red",
        ]
