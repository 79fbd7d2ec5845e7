"""Operations on a device from the workstation. Each function returns its result, or raises a RegError.

`corrections` imports OpenCV and onnxruntime, which `status` must not load, so only a pull imports it.
"""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from appliance.control.configuration import Configuration
from appliance.control.status import DeviceStatus
from appliance.core.errors import BundleError, DeviceError, InputError, RegError, format_validation_error
from appliance.core.overwriting import is_same_file
from appliance.storage.bundle_format import MAX_BYTES, compute_sha256, verify_bundle
from appliance.storage.journal import Entry, Journal, MetadataValue, open_journal
from appliance.storage.state import StateDirectory
from regctl.fleet.remote import call_agent, find_state_directory, is_local, stream_responses

PULL_BATCH_SIZE = 200


def map_devices[Result](
    devices: Sequence[str], operation: Callable[[str], Result], max_workers: int = 8
) -> Iterator[Result]:
    """Yield `operation(device)` for each of `devices`. Failures are raised together, after the last result."""
    failures = []
    with ThreadPoolExecutor(max_workers) as pool:
        for future in [pool.submit(operation, device) for device in devices]:
            try:
                yield future.result()
            except RegError as error:
                failures.append(error)
    if failures:
        raise DeviceError("; ".join(map(str, failures))) from failures[0]


def get_status(device: str) -> DeviceStatus:
    """Return the status of `device`."""
    return _request_status(device, "status")


def _request_status(device: str, verb: str, *arguments: str, content: bytes = b"") -> DeviceStatus:
    return _parse_status(device, call_agent(device, verb, *arguments, content=content))


def _parse_status(device: str, response: dict[str, Any]) -> DeviceStatus:
    return DeviceStatus.model_validate(response | {"device": device})


def read_verified_bundle(path: Path) -> bytes:
    """Return the content of the bundle at `path`. A damaged file is reported once here, not by every device."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        verify_bundle(content)
    except BundleError as error:
        raise error.with_prefix(path) from None
    return content


def deploy_bundle(device: str, content: bytes, force: bool = False, expected_active: str | None = None) -> DeviceStatus:
    """Activate the bundle `content` on `device`. `force` skips the quality gate.

    With `expected_active`, a checksum or SHIPPED, the device refuses if another bundle is active.
    """
    options = _format_force_option(force) + ([f"expected-active={expected_active}"] if expected_active else [])
    return _request_status(device, "deploy", compute_sha256(content), *options, content=content)


def roll_back_bundle(device: str) -> DeviceStatus:
    """Activate the previous bundle on `device`, or the shipped one if there is none."""
    return _request_status(device, "rollback")


def erase_rounds(device: str, force: bool = False) -> DeviceStatus:
    """Delete the journal on `device`. Without `force`, it refuses while any round has not been pulled."""
    return _request_status(device, "erase", *_format_force_option(force))


def _format_force_option(force: bool) -> list[str]:
    return ["force"] if force else []


def pull_rounds(device: str, output_directory: Path) -> DeviceStatus:
    """Copy the new rounds of `device` to `output_directory`. Each batch commits with its cursor, so it can resume."""
    from regctl.data.corrections import lock_rounds

    if is_local(device) and is_same_file(find_state_directory(device), output_directory):
        raise InputError(f"{output_directory}: --into must be a directory other than the device's own")
    device_status = get_status(device)
    with lock_rounds(output_directory), open_journal(StateDirectory(output_directory).journal_path) as archive:
        importer = _RoundImporter(device, archive)
        if device_status.journal.damaged:
            damaged_names = _request_status(device, "quarantine").journal.damaged
            importer.store_records(stream_responses(device, "recover", *damaged_names))
            device_status = _request_status(device, "recovered", *damaged_names)
        if device_status.journal.id:
            device_status = _pull_new_rounds(device_status, importer)
        elif "journal" in device_status.faults:
            raise DeviceError(f"{device}: {device_status.faults['journal']}")
        return device_status.model_copy(update={"pulled": importer.new_round_count})


def _pull_new_rounds(device_status: DeviceStatus, importer: "_RoundImporter") -> DeviceStatus:
    from regctl.data.corrections import CURSOR_MARK_PREFIX

    device, journal_id = device_status.device, str(device_status.journal.id)
    cursor = CURSOR_MARK_PREFIX + journal_id
    # A card that was copied or restored may be behind our cursor, so its own mark counts too.
    start_number = min(importer.archive.get_metadata(cursor) or 0, device_status.journal.pulled_to)
    numbers = importer.store_records(stream_responses(device, "export", str(start_number), journal_id), cursor)
    # Unreadable rounds are not exported. They are marked as pulled, or `erase` would always refuse.
    after = _request_status(
        device, "pulled", str(max([start_number, device_status.journal.last, *numbers])), journal_id
    )
    missing_count = device_status.journal.unpulled - sum(number > device_status.journal.pulled_to for number in numbers)
    if missing_count > 0:
        after.add_warning("damaged rounds", f"{missing_count} round(s) are damaged, and could not be pulled")
    return after


@dataclass
class _RoundImporter:
    device: str
    archive: Journal
    new_round_count: int = 0

    def store_records(self, records: Iterator[dict[str, Any]], cursor: str | None = None) -> list[int]:
        """Store the exported rounds in `records`, subject to the owner's corrections. Return their numbers."""
        from regctl.data.corrections import prepare_pulled_round

        numbers: list[int] = []
        image = None
        while batch := list(islice(records, PULL_BATCH_SIZE)):
            rounds = {}  # by id, since damaged copies of one journal can hold the same round
            for record in batch:
                if "picture" in record:
                    image = base64.b64decode(record["picture"]) or None
                if pulled := prepare_pulled_round(self.archive, _parse_entry(self.device, record), image):
                    rounds[pulled.entry.id] = pulled
            numbers += [record["number"] for record in batch]
            marks: dict[str, MetadataValue] = {cursor: numbers[-1]} if cursor else {}
            for pulled in rounds.values():
                marks |= pulled.marks
                self.new_round_count += pulled.is_new
            self.archive.add_rounds([(pulled.entry, pulled.image) for pulled in rounds.values()], marks)
        return numbers


def _parse_entry(device: str, record: dict[str, Any]) -> Entry:
    try:
        return Entry.from_record(json.dumps(record["round"]))
    except ValidationError as error:
        raise DeviceError(f"{device}: a round cannot be read ({format_validation_error(error)})") from None


def configure_device(device: str, changes: Mapping[str, str] | None = None) -> Configuration:
    """Apply `changes` (SECTION.KEY to text) on `device`, or none if one is invalid. Return its settings."""
    return Configuration.model_validate(call_agent(device, "config", content=json.dumps(changes or {}).encode()))


def watch_transcript(device: str, on_line: Callable[[dict[str, str]], None]) -> DeviceStatus:
    """Call `on_line` with each transcript line's `who` and `text` until the service stops. Return the status."""
    for line in stream_responses(device, "watch"):
        if "who" not in line:
            return _parse_status(device, line)
        on_line(line)
    raise DeviceError(f"{device}: the connection was lost")
