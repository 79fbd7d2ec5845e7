"""The console's read and write access to the directory of pulled rounds."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from appliance.storage.journal import Entry, open_journal
from appliance.storage.state import StateDirectory
from regctl.data.corrections import find_entry, get_correction
from regctl.data.rounds import confirm_lesson, find_journal, iterate_corrected_rounds
from regctl.data.study import list_study_names
from regctl.fleet import transfer
from regctl.reports import commands

PAGE_SIZE = 24  # rounds


class RoundArchive:
    """The journal in `directory`, opened for each call."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._journal_path = directory, StateDirectory(directory).journal_path

    def pull(self, device: str) -> int:
        """Copy new rounds from `device`, and return their count."""
        return transfer.pull_rounds(device, self.directory).pulled or 0

    def add_round(self, entry: Entry, jpeg_bytes: bytes) -> None:
        """Store `entry` with its image."""
        with open_journal(self._journal_path) as journal:
            journal.add_rounds([(entry, jpeg_bytes)])

    def correct_round(self, round_id: str, text: str | None, target: int | None, drop: bool) -> None:
        """Set the `text` or `target` of `round_id` unless None, or `drop` it. This never restores a round."""
        commands.correct_round(self.directory, round_id, text, target, drop or None)

    def read_entry(self, prefix: str) -> Entry:
        """Return the round whose id starts with `prefix`, with its correction applied."""
        with open_journal(find_journal(self.directory)) as journal:
            entry = find_entry(journal, prefix)
            return get_correction(journal, entry.id).apply_to(entry)

    def confirm_lesson(self, round_id: str) -> None:
        """Record that the owner accepts lesson `round_id` although it contradicts a known word."""
        with open_journal(find_journal(self.directory)) as journal:
            confirm_lesson(journal, find_entry(journal, round_id).id)

    def get_rounds(self, round_ids: Collection[str]) -> list[dict[str, Any]]:
        """Return those of `round_ids` that are not dropped, serialised as in `list_page`."""
        if not round_ids:
            return []
        with open_journal(self._journal_path) as journal:
            return [
                _serialize_round(entry, image_id)
                for entry, image_id in iterate_corrected_rounds(journal)
                if entry.id in round_ids
            ]

    def read_image(self, image_id: str) -> bytes | None:
        """Return the JPEG stored under `image_id`, or None."""
        with open_journal(self._journal_path) as journal:
            return journal.get_image(image_id)

    def list_study_names(self) -> list[str]:
        """Return the names of the studies that have rounds here."""
        return list_study_names(self.directory) if self._journal_path.exists() else []

    def list_page(self, game: str | None, outcome: str | None, start: int) -> dict[str, Any]:
        """Return the total count and PAGE_SIZE rounds from offset `start`, newest first. None matches all."""
        matches = []
        if self._journal_path.exists():
            with open_journal(self._journal_path) as journal:
                matches = [
                    (entry, image_id)
                    for entry, image_id in iterate_corrected_rounds(journal)
                    if game in (None, entry.game) and outcome in (None, entry.outcome)
                ]
        rounds = [_serialize_round(entry, image_id) for entry, image_id in matches[::-1][start : start + PAGE_SIZE]]
        return {"total": len(matches), "rounds": rounds}


def _serialize_round(entry: Entry, image_id: str | None) -> dict[str, Any]:
    fields = set("id time game outcome text target confirmation strategy seconds utterances outline".split())
    return entry.model_dump(include=fields) | {
        "image_id": image_id,
        "width": entry.scene.width,
        "height": entry.scene.height,
        "objects": [obj.model_dump(include={"id", "x", "y", "rgb"}) for obj in entry.scene.objects],
    }
