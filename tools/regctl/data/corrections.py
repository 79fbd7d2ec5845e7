"""Store and apply the owner's corrections of pulled rounds.

A correction rewrites its round, so that the old text leaves the journal. It is also stored as a mark and applied on
each read, because a later pull may fetch the round again, and the round of an old mark may never have been rewritten.

Only an explicit request restores a dropped round. Dropping a round of a study withdraws its visitor permanently.
"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from appliance.control.scrubbing import redact_journal
from appliance.core.errors import ConflictError, CorruptFileError, InputError, LimitError, NotFoundError
from appliance.core.rounds import Utterance
from appliance.language.words import tokenise
from appliance.storage.journal import Entry, Journal, MetadataValue
from appliance.storage.migrations.rounds import migrate_entry
from appliance.storage.state import StateDirectory
from regctl.data import migrations

MAX_TEXT_LENGTH = 1000  # characters, the same limit as on the game page
CURSOR_MARK_PREFIX = "cursor "  # of the mark that stores the pull offset for one device's journal


class Correction(BaseModel):
    """The accumulated changes to one round, stored as JSON in a journal mark."""

    dropped: bool = False
    text: str | None = None
    target: int | None = None
    emptied: bool = False  # dropped, and its text and image are deleted from the journal
    withdrawn: bool = False  # dropped from a study
    restore_requested: bool = False  # it stays dropped until a pull fetches it again

    def apply_to(self, entry: Entry) -> Entry:
        """Return `entry` with this correction applied and bystanders' speech removed."""
        if self.target is not None:
            entry = _replace_target(entry, self.target)
        entry = migrate_entry(entry)
        if self.dropped:
            # The scene and target identify the lesson to unlearn in a bundle that stores no round ids.
            return Entry(id=entry.id, game=entry.game, scene=entry.scene, target=entry.target)
        return entry if self.text in (None, entry.text) else _replace_text(entry, str(self.text))


def _replace_target(entry: Entry, target: int) -> Entry:
    """Set the target id. A round of Find counts as won if any guess was `target`, whatever was confirmed."""
    changes: dict[str, object] = {"target": target, "confirmation": "owner"}
    if entry.game_spec.device_guesses and entry.outcome in ("won", "lost"):
        guesses = entry.guesses or migrations.infer_guesses(entry)
        changes |= {"guesses": guesses, "outcome": "won" if target in guesses else "lost"}
    return entry.model_copy(update=changes)


def _replace_text(entry: Entry, text: str) -> Entry:
    """Replace all the visitor's utterances with `text`, and remove the prompts that repeat a removed word."""
    removed_words = set(tokenise(" ".join(entry.unknown_words))) - set(tokenise(text))
    timestamps = [line.offset_seconds for line in entry.utterances if line.speaker == "visitor"]
    lines = [
        line for line in entry.utterances if line.speaker != "visitor" and removed_words.isdisjoint(tokenise(line.text))
    ]
    if entry.game_spec.provides_lessons:
        lines = []
    if timestamps and text:
        lines = sorted(
            [Utterance(offset_seconds=timestamps[0], speaker="visitor", text=text), *lines],
            key=lambda line: line.offset_seconds,
        )
    unknown = [word for word in entry.unknown_words if removed_words.isdisjoint(tokenise(word))]
    return entry.model_copy(update={"text": text, "unknown_words": unknown, "utterances": lines})


def get_correction(journal: Journal, round_id: str) -> Correction:
    """Return the stored correction of `round_id`, or an empty one. Raise InputError if it is invalid."""
    try:
        return Correction.model_validate_json(journal.get_metadata(_get_correction_mark(round_id)) or "{}")
    except ValidationError:
        raise CorruptFileError(f"{journal.path}: the correction of round {round_id} is damaged") from None


def lock_rounds(rounds_directory: Path) -> AbstractContextManager[None]:
    """Serialize pulls and corrections across processes, since each reads a round's state and then writes it."""
    return StateDirectory(rounds_directory).acquire_lock("rounds")


def find_entry(journal: Journal, prefix: str) -> Entry:
    """Return the round whose id starts with `prefix`. Raise InputError unless exactly one does."""
    round_ids = journal.find_round_ids(prefix.strip().lower()) if prefix.strip() else []
    if len(round_ids) != 1:
        raise InputError(f"{len(round_ids)} rounds have an id that begins with {prefix!r}; give more of one id")
    return journal.get_entry(round_ids[0])


def correct_round(
    journal: Journal, entry: Entry, text: str | None, target: int | None, drop: bool | None
) -> Correction:
    """Change the given fields of `entry`. `drop` is True to drop it, False to restore it, and None for neither."""
    if (text, target, drop) == (None, None, None):
        raise InputError("nothing to correct: give --text, --target, --drop or --keep")
    if target is not None and entry.scene.to_scene().find_index(target) is None:
        raise NotFoundError(f"round {entry.id} has no object {target}")
    if len(text or "") > MAX_TEXT_LENGTH:
        raise LimitError(f"a description has at most {MAX_TEXT_LENGTH} characters")
    correction = get_correction(journal, entry.id)
    if correction.withdrawn and not drop:
        raise ConflictError(f"round {entry.id} was withdrawn from a study, so it cannot be corrected or restored")
    if correction.dropped and drop is None:
        raise ConflictError(f"round {entry.id} was dropped; --keep and a pull restore it, and it can then be corrected")
    if text is not None:
        correction.text = text
    if target is not None:
        correction.target = target
    if drop is not None:
        correction.restore_requested = correction.emptied and not drop
        correction.dropped = drop or correction.emptied
    if correction.restore_requested:
        journal.remove_metadata(CURSOR_MARK_PREFIX)
    _store_correction(journal, entry, correction)
    journal.compact()
    return correction


class PulledRound(NamedTuple):
    """A round from a device, with its correction applied, ready to be stored."""

    entry: Entry
    image: bytes | None
    marks: dict[str, MetadataValue]  # to be stored in the same transaction
    is_new: bool  # False for a later version of a round that the owner already has


def prepare_pulled_round(journal: Journal, entry: Entry, image: bytes | None) -> PulledRound | None:
    """Return what a pull stores of `entry`, or None if `journal` keeps the version that it has."""
    correction = get_correction(journal, entry.id)
    if correction.restore_requested and not migrations.is_withdrawn(correction, entry):
        correction = Correction(text=correction.text, target=correction.target)
        marks: dict[str, MetadataValue] = {_get_correction_mark(entry.id): correction.model_dump_json()}
        return PulledRound(correction.apply_to(entry), image, marks, is_new=True)
    is_new = not journal.has_round(entry.id)
    if is_new or (not correction.dropped and _may_be_later_version(journal, entry)):
        return PulledRound(correction.apply_to(entry), None if correction.dropped else image, {}, is_new)
    return None


def _may_be_later_version(journal: Journal, entry: Entry) -> bool:
    """Return whether `entry` may supersede the stored version: a study round is saved again with its rating."""
    stored = journal.get_entry(entry.id).study if entry.study else None
    return stored is not None and stored.is_rated_easy is None


def scrub_journal(journal: Journal) -> int:
    """Rewrite `journal` with all corrections and redactions applied. Return the number of rounds changed."""

    def apply_correction(entry: Entry) -> Entry:
        correction = get_correction(journal, entry.id)
        if migrations.is_drop_incomplete(correction):
            _store_correction(journal, entry, correction)
        return correction.apply_to(entry)

    return redact_journal(journal, apply_correction)


def _store_correction(journal: Journal, entry: Entry, correction: Correction) -> None:
    if correction.dropped:
        correction.emptied = True
        if not correction.restore_requested:
            correction.text = None
        correction.withdrawn |= entry.study is not None
        journal.remove_image(entry.id)
    journal.update_entries([correction.apply_to(entry)], {_get_correction_mark(entry.id): correction.model_dump_json()})


def _get_correction_mark(round_id: str) -> str:
    return f"correction {round_id}"
