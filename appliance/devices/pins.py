"""The buttons and the status LED, through gpiozero."""

from collections import deque
from functools import partial
from typing import Any

import gpiozero

from appliance.core.events import Button, ButtonEvent, ButtonLongPress, ButtonPress, ButtonRelease
from appliance.core.ports import LightSignal
from appliance.storage.settings import PinSettings

BOUNCE_SECONDS = 0.02  # lgpio drops any press shorter than this
LONG_PRESS_SECONDS = 1.5
STUCK_SECONDS = 12.0
RETRY_SECONDS = 5.0


class Pins:
    """Implements Buttons and Light. The default `factory` uses lgpio, the only backend that works on a Pi 5."""

    def __init__(self, settings: PinSettings, factory: Any = None) -> None:
        self.fault = ""
        self._settings, self._factory = settings, factory
        self._edges: deque[tuple[Button, bool]] = deque(maxlen=64)
        self._press_times: dict[Button, float] = {}  # of the buttons that are down
        self._long_pressed: set[Button] = set()
        self._gpio_devices: list[Any] = []
        self._signal, self._next_retry_time = LightSignal.OFF, 0.0
        self._open_pins()

    def _open_pins(self) -> None:
        try:
            if self._factory is None:
                # Chosen explicitly, since gpiozero's backend search hides the reason why lgpio failed.
                from appliance.devices.header import HeaderFactory

                self._factory = HeaderFactory()
            for name in Button:
                button = gpiozero.Button(
                    getattr(self._settings, name), bounce_time=BOUNCE_SECONDS, pin_factory=self._factory
                )
                self._gpio_devices.append(button)
                # One slow or failing callback would stall every button, so these only queue.
                button.when_pressed = partial(self._queue_edge, name, True)
                button.when_released = partial(self._queue_edge, name, False)
                if button.is_pressed:
                    self._press_times[name] = -float("inf")
                    self._long_pressed.add(name)
            self._gpio_devices.append(gpiozero.LED(self._settings.light, pin_factory=self._factory))
            self._signal, self.fault = LightSignal.OFF, ""
        except Exception as error:  # lgpio, gpiozero and the import raise unrelated types
            self.close()
            self.fault = f"the pins cannot be opened ({error}); install python3-lgpio and join the gpio group"

    def _queue_edge(self, button: Button, is_down: bool) -> None:
        self._edges.append((button, is_down))

    def read(self, now: float) -> list[ButtonEvent]:
        """Return the events since the last call, and set `fault` if a button is down for over STUCK_SECONDS."""
        if not self._gpio_devices:
            if now > self._next_retry_time:
                self._next_retry_time = now + RETRY_SECONDS
                self._open_pins()
            return []
        events: list[ButtonEvent] = []
        while self._edges:
            button, is_down = self._edges.popleft()
            if not is_down and button in self._press_times and button not in self._long_pressed:
                events.append(ButtonRelease(button))
            self._long_pressed.discard(button)
            self._press_times.pop(button, None)
            if is_down:
                self._press_times[button] = now
                events.append(ButtonPress(button))
        for button, press_time in self._press_times.items():
            if now - press_time >= LONG_PRESS_SECONDS and button not in self._long_pressed:
                self._long_pressed.add(button)
                events.append(ButtonLongPress(button))
        stuck = [button for button, press_time in self._press_times.items() if now - press_time > STUCK_SECONDS]
        self.fault = f"the {stuck[0]} button is stuck down; free it, or check its wires for a short" if stuck else ""
        return events

    def set_signal(self, signal: LightSignal) -> None:
        """Switch the LED off or on, or blink it, according to `signal`."""
        if signal is not self._signal and self._gpio_devices:
            self._signal, light = signal, self._gpio_devices[-1]
            {
                LightSignal.OFF: light.off,
                LightSignal.LISTENING: light.on,
                LightSignal.FAULT: partial(light.blink, 0.2, 0.2),
            }[signal]()

    def close(self) -> None:
        """Release the pins."""
        for device in self._gpio_devices:
            device.close()
        self._gpio_devices = []
