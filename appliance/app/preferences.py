"""The effective settings: the owner's settings file, overridden by the choices from the spoken menu."""

import logging

from appliance.core.strategy import Strategy
from appliance.storage.settings_file import load_settings_leniently
from appliance.storage.state import MenuOverrides, StateDirectory

log = logging.getLogger(__name__)
MAX_VOLUME = 10
DECIBELS_PER_VOLUME_STEP = 2.5


class Preferences:
    """The validated `settings`, any `fault` in their file, and the menu's overrides.

    One thread calls the methods. They replace the immutable records, so any thread may read the properties.
    """

    def __init__(self, state: StateDirectory) -> None:
        self._state = state
        self._stored_overrides = self._overrides = MenuOverrides()
        self.reload()

    def reload(self) -> None:
        """Read both files again. An invalid setting sets `fault` and does not raise, as there is no operator."""
        loaded = load_settings_leniently(self._state.settings_path)
        self.settings, self.fault = loaded.settings, loaded.fault
        stored = self._state.read(MenuOverrides)
        if stored != self._stored_overrides:
            self._stored_overrides = self._overrides = stored

    @property
    def volume(self) -> int:
        """The volume level, from 1 to MAX_VOLUME."""
        return self._effective_overrides.volume or self.settings.sound.volume

    @property
    def gain(self) -> float:
        """The linear amplitude factor for `volume`; 1.0 at MAX_VOLUME."""
        return float(10 ** ((self.volume - MAX_VOLUME) * DECIBELS_PER_VOLUME_STEP / 20))

    @property
    def strategy(self) -> Strategy:
        """Guide's description strategy."""
        return self._effective_overrides.strategy or self.settings.game.strategy

    def set_overrides(self, **changes: int | Strategy) -> None:
        """Apply `changes`, by field of MenuOverrides, and store them."""
        self._overrides = self._effective_overrides.model_copy(update=changes)
        try:
            self._state.write(self._overrides)
            self._stored_overrides = self._overrides
        except OSError as error:
            log.warning("cannot store the menu's override, which lasts until the next start: %s", error)

    @property
    def _effective_overrides(self) -> MenuOverrides:
        return self._overrides.match_settings(self.settings)
