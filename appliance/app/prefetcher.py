"""Request the synthesis of prompts before they are needed."""

from appliance.dialogue.manager import DialogueManager
from appliance.speech.playback import Playback
from appliance.speech.voice import PRIORITY_BACKGROUND, PRIORITY_PREFETCH


class SpeechPrefetcher:
    """Requests the round's likely next prompts, and with a lower priority, every prompt for the table."""

    def __init__(self, dialogue: DialogueManager, playback: Playback) -> None:
        self._dialogue, self._playback = dialogue, playback
        self._prefetched_table: object = None
        self._prefetched_state: object = None

    def update_requests(self, partial_transcript: tuple[str, ...], is_visitor_speaking: bool) -> None:
        """Replace the requests if the table, the round or `partial_transcript` has changed. Call it at every tick."""
        voice, game, table = self._playback.voice, self._dialogue.game, self._dialogue.table
        if voice is None:
            return
        voice.pause_background(game is not None and (is_visitor_speaking or not self._playback.is_busy))
        state = (table, game, game and len(game.record.utterances), partial_transcript)
        if state != self._prefetched_state:
            self._prefetched_state = state
            self._playback.prefetch(game.predict_prompts() if game else [], PRIORITY_PREFETCH)
        if table is not self._prefetched_table:
            self._prefetched_table = table
            self._playback.prefetch(table.predict_prompts(), PRIORITY_BACKGROUND)
