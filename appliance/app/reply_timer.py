"""Measure reply latency: from an input that a round acts on to the first audio of the reply."""

from dataclasses import dataclass

MAX_REPLIES = 30  # for each round


@dataclass
class _Measurement:
    latencies: list[float]  # of the round that took the input
    started: float
    is_answered: bool = False


class ReplyTimer:
    """Collects the reply latencies of the current round, in seconds."""

    def __init__(self) -> None:
        self._latencies: list[float] = []
        self._pending: _Measurement | None = None

    def start(self, now: float) -> None:
        """Start a measurement for an input handled at `now`, replacing any pending one."""
        self._pending = _Measurement(self._latencies, now)

    def mark_answered(self) -> None:
        """Record that the reply to the pending input has been queued for playback."""
        if self._pending:
            self._pending.is_answered = True

    def discard_unanswered(self) -> None:
        """Drop a pending measurement with no reply yet, since the next utterance may answer a later event."""
        if self._pending and not self._pending.is_answered:
            self._pending = None

    def update(self, now: float, is_sounding: bool, is_busy: bool) -> None:
        """Complete the pending measurement from the playback state. A reply that never plays is not measured."""
        pending = self._pending
        if pending and pending.is_answered and (is_sounding or not is_busy):
            if is_sounding and len(pending.latencies) < MAX_REPLIES:
                pending.latencies.append(round(now - pending.started, 2))
            self._pending = None

    def end_round(self) -> list[float]:
        """Return the round's latencies. The list still receives its last one while `is_measuring` is true of it."""
        self.discard_unanswered()
        latencies, self._latencies = self._latencies, []
        return latencies

    def is_measuring(self, latencies: list[float]) -> bool:
        """Return whether a pending measurement will be appended to `latencies`."""
        return self._pending is not None and self._pending.latencies is latencies
