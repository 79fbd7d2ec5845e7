"""The appliance's faults: announced once, logged, and kept for the control socket."""

import logging
import math
from collections.abc import Collection

from appliance.core.stages import StageLatencies, StageTimer

log = logging.getLogger(__name__)

SILENT_RECOVERY_FAULTS = {"clock"}  # no effect on a visitor, so the recovery is not announced
RECOVERY_PROMPTS = {
    **dict.fromkeys(("camera", "dark", "vision"), "can_see"),
    **dict.fromkeys(("microphone", "recogniser"), "can_hear"),
    "speaker": "can_speak",
}
FLAPPING_WINDOW_SECONDS, STABLE_SECONDS = 60.0, 10.0


class FaultAnnouncer:
    """Debounces announcements: a flapping component counts as recovered only after STABLE_SECONDS without a fault."""

    def __init__(self) -> None:
        self._last_fault_times: dict[str, float] = {}  # of each component with an announced fault
        self._recovery_times: dict[str, float] = {}  # of each component's last announced recovery
        self._flapping: set[str] = set()

    def get_prompt_ids(self, faulty: Collection[str], now: float) -> list[str]:
        """Update the state with the components that are `faulty` at `now`, and return the prompts to speak."""
        newly_faulty = [component for component in faulty if component not in self._last_fault_times]
        self._flapping |= {
            component
            for component in newly_faulty
            if now - self._recovery_times.get(component, -math.inf) < FLAPPING_WINDOW_SECONDS
        }
        self._last_fault_times |= dict.fromkeys(faulty, now)
        recovered = [
            component
            for component in self._last_fault_times
            if component not in faulty and self._is_stable(component, now)
        ]
        for component in recovered:
            del self._last_fault_times[component]
            self._recovery_times[component] = now
            self._flapping.discard(component)
        recovery_prompts = dict.fromkeys(
            RECOVERY_PROMPTS.get(component, "mended")
            for component in recovered
            if component not in SILENT_RECOVERY_FAULTS
        )
        return [*(f"fault_{component}" for component in newly_faulty), *recovery_prompts]

    def _is_stable(self, component: str, now: float) -> bool:
        return component not in self._flapping or now - self._last_fault_times[component] >= STABLE_SECONDS


class Health:
    """The current faults and warnings by component, and the latencies that `timer` has measured."""

    def __init__(self, timer: StageTimer) -> None:
        self.faults: dict[str, str] = {}  # replaced, never mutated, since other threads read it
        self.warnings: dict[str, str] = {}
        self._startup_faults: dict[str, str] = {}
        self._timer, self._announcer = timer, FaultAnnouncer()

    @property
    def latency(self) -> StageLatencies:
        """The recent latency of each stage that has run."""
        return self._timer.get_latencies()

    def add_startup_fault(self, component: str, message: str) -> None:
        """Report `message`, unless it is empty, as a fault of `component` from the next update until a restart."""
        self._startup_faults[component] = message

    def update(self, faults: dict[str, str], warnings: dict[str, str], now: float) -> list[str]:
        """Store the non-empty `faults` and `warnings`, and return the prompt ids that announce the changes."""
        faults = {component: fault for component, fault in (faults | self._startup_faults).items() if fault}
        # A worker's repeated failure arrives as both, with one message.
        warnings = {component: text for component, text in warnings.items() if text and text not in faults.values()}
        for component in faults.keys() - self.faults.keys():
            log.warning("%s: %s", component, faults[component])
        for component in warnings.keys() - self.warnings.keys():
            log.warning("%s: %s", component, warnings[component])
        self.faults, self.warnings = faults, warnings
        return self._announcer.get_prompt_ids(faults, now)
