"""Recent microphone level and button events, for the level meter and button indicators on the console."""

import math
from collections import deque

import numpy as np

from appliance.core.arrays import AudioSamples
from appliance.core.events import Button, ButtonEvent
from appliance.speech.levels import FULL_SCALE

METER_WINDOW_TICKS = 12  # the peak-hold window, which is longer than the console's polling interval
INDICATOR_SECONDS = 0.8


class InputActivity:
    """Tracks the microphone's peak level and the time of each button's last event."""

    def __init__(self) -> None:
        self._peaks: deque[float] = deque(maxlen=METER_WINDOW_TICKS)
        self._last_event_times: dict[Button, float] = {}

    def add_samples(self, samples: AudioSamples) -> None:
        """Record the peak amplitude of one tick's int16 `samples`."""
        # Half the peak-to-peak amplitude, since a microphone can have a large DC offset.
        self._peaks.append(float(np.ptp(samples.astype(int))) / 2 if len(samples) else 0.0)

    def add_button_event(self, event: ButtonEvent, now: float) -> None:
        """Record that `event` occurred at `now`."""
        self._last_event_times[event.button] = now

    @property
    def peak_dbfs(self) -> float:
        """The peak level over the last METER_WINDOW_TICKS ticks, in dB relative to full scale."""
        return round(20 * math.log10(max([1.0, *self._peaks]) / FULL_SCALE), 1)

    def get_recent_buttons(self, now: float) -> list[Button]:
        """Return the buttons with an event in the INDICATOR_SECONDS before `now`."""
        return [button for button, timestamp in self._last_event_times.items() if now - timestamp < INDICATOR_SECONDS]
