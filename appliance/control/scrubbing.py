"""`scrub` in a state directory: rewrite the rounds that hold bystanders' words, and delete the cached copies."""

from collections.abc import Callable
from typing import Any

from appliance.storage import journal_files
from appliance.storage.bundle_store import BundleStore
from appliance.storage.journal import Entry, Journal, open_journal
from appliance.storage.migrations.bundles import list_unscrubbed_bundles
from appliance.storage.migrations.images import redraw_stored_images
from appliance.storage.migrations.rounds import migrate_entry
from appliance.storage.state import StateDirectory

ROUNDS_PER_TRANSACTION = 500  # bounds the memory of `redact_journal`


def redact_journal(journal: Journal, redact_entry: Callable[[Entry], Entry] = migrate_entry) -> int:
    """Replace each entry of `journal` with `redact_entry(entry)`. Return the number of rounds that lost data."""
    changed_count, batch = journal.remove_unreadable(), []
    for _, entry, _ in journal.iter_rounds():
        redacted = redact_entry(entry)
        changed_count += redacted.model_dump(exclude={"format"}) != entry.model_dump(exclude={"format"})
        if redacted != entry:
            batch.append(redacted)
        if len(batch) >= ROUNDS_PER_TRANSACTION:
            journal.update_entries(batch)
            batch = []
    journal.update_entries(batch)
    redraw_stored_images(journal)
    journal.compact()
    return changed_count


def scrub_state(state: StateDirectory, scrub_journal: Callable[[Journal], int] = redact_journal) -> dict[str, Any]:
    """Apply `scrub_journal` in `state`. Return its count as `rounds`, and the `bundles` that still need scrubbing."""
    round_count = 0
    with state.lock_journal():
        journal_files.check_no_corrupt_journal(journal_files.get_journal_status(state))
        if state.journal_path.exists():
            with open_journal(state.journal_path) as journal:
                round_count = scrub_journal(journal)
        journal_files.remove_private_files(state)
    return {"rounds": round_count, "bundles": list_unscrubbed_bundles(BundleStore(state))}
