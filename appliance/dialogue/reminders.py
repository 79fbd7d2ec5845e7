"""The prompts that are outside any game's rules, and when each is due. Times are in seconds."""

import math
from collections.abc import Collection

from appliance.core.events import SpeakAction
from appliance.dialogue.grounded_table import GroundedTable
from appliance.dialogue.prompts import create_prompt
from appliance.dialogue.targets import find_piles
from appliance.language.pack import LanguagePack
from appliance.vision.tracking import TableChange

MIN_REMINDER_INTERVAL_SECONDS = 180.0
VISITOR_TIMEOUT_SECONDS = 60.0  # with no round for this long, the next player counts as a new visitor
PUT_BACK_DELAY_SECONDS = 6.0


class Reminders:
    """Rate-limits the invitation, the request to spread a pile, and each game's rules."""

    def __init__(self) -> None:
        self._last_round_time = self._last_invitation_time = self._last_pile_time = -math.inf
        self._introduced_games: set[str] = set()

    def should_invite(self, change: TableChange, now: float) -> bool:
        """Return whether `change` shows a new visitor at the idle table. True starts a new reminder interval."""
        is_due = now - self._last_invitation_time > MIN_REMINDER_INTERVAL_SECONDS and self._is_new_visitor(now)
        if not (is_due and (change.has_hand or change.moved or change.picked_up)):
            return False
        self._last_invitation_time = now
        return True

    def get_pile_warning(self, table: GroundedTable, now: float) -> SpeakAction | None:
        """Return the request to spread the pieces if `table` has a pile."""
        if now - self._last_pile_time <= MIN_REMINDER_INTERVAL_SECONDS or not find_piles(table.scene).any():
            return None
        self._last_pile_time = now
        return create_prompt(table.pack, "spread")

    def should_introduce(self, game_name: str, now: float) -> bool:
        """Return whether the current visitor has yet to hear the rules of `game_name`."""
        if self._is_new_visitor(now):
            self.reset_introductions()
        return game_name not in self._introduced_games

    def mark_introduced(self, game_name: str) -> None:
        """Record that the rules of `game_name` were spoken to the end."""
        self._introduced_games.add(game_name)

    def reset_introductions(self) -> None:
        """Make the rules of every game due again."""
        self._introduced_games.clear()

    def mark_round_end(self, now: float) -> None:
        """Record that a round ended at `now`."""
        self._last_round_time = now

    def _is_new_visitor(self, now: float) -> bool:
        return now - self._last_round_time > VISITOR_TIMEOUT_SECONDS


class PutBackReminder:
    """Tracks the objects that were picked up in a round and are still off the table."""

    def __init__(self) -> None:
        self.is_open = False  # the request was spoken, and no object has arrived since
        self._missing_ids: set[int] = set()
        self._due_time = math.inf

    def handle_table_change(self, change: TableChange) -> None:
        """Stop tracking the objects that are on the table after `change`."""
        self._missing_ids -= {obj.id for obj in change.scene.objects}
        self.is_open &= not (change.put_back or change.appeared)

    def add_objects(self, object_ids: Collection[int]) -> None:
        """Track `object_ids`, which were picked up in a round."""
        self._missing_ids.update(object_ids)

    def start_timer(self, now: float) -> None:
        """Start the delay, at the end of a round."""
        self._due_time = now + PUT_BACK_DELAY_SECONDS

    def is_due(self, now: float) -> bool:
        """Return whether the delay has elapsed at `now`."""
        return now > self._due_time

    def pop_request(self, pack: LanguagePack) -> SpeakAction | None:
        """Return the request if any object is missing, and stop tracking them all."""
        if not self._missing_ids:
            return None
        self._missing_ids, self.is_open = set(), True
        return create_prompt(pack, "put_back")
