"""Handle the workstation's requests. This runs on the device behind ssh, or in regctl for a local state directory.

A request is a verb, its arguments and a binary body. Its responses are JSON objects. A handler imports its heavy
dependencies when it runs, so that `status` loads neither OpenCV nor onnxruntime.
"""

import base64
import contextlib
import json
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel

from appliance.control import socket_client, study_plan
from appliance.control.status import DeviceStatus, read_device_status
from appliance.core.errors import CorruptBundleError, DeviceError, InputError
from appliance.storage import journal_files
from appliance.storage.bundle_format import MAX_BYTES, compute_sha256
from appliance.storage.bundle_store import BundleStore
from appliance.storage.journal import Entry, open_journal
from appliance.storage.recovery import recover_rounds
from appliance.storage.state import StateDirectory

# The first word of every request over ssh. Increment it when a verb, a response or the record format changes.
# Releases without it read it as an unknown verb, for which they also answer "run regctl provision".
PROTOCOL = "protocol-3"
LIVE_VIEW_INTERVAL_SECONDS = 0.25
NO_STATE_MESSAGE = "there is no such state directory"
Responses = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class Request:
    """The state directory, arguments and body of one request."""

    state: StateDirectory
    arguments: list[str]
    source: IO[bytes]

    def read_bundle(self) -> bytes:
        """Return the body, after checking it against the checksum in the first argument."""
        content = self.source.read(MAX_BYTES + 1)
        if [compute_sha256(content)] != self.arguments[:1]:
            raise CorruptBundleError("the bundle was truncated or corrupted in transfer")
        return content

    def get_option(self, name: str) -> str | None:
        """Return VALUE of the argument `name`=VALUE, if there is one."""
        return dict(argument.partition("=")[::2] for argument in self.arguments).get(name)


class CalibrationRequest(BaseModel):
    """The body of `calibrate`. `calibrate_device` documents the fields that it shares."""

    area: str | None = None
    visitor: str | None = None
    photo: str | None = None  # a base64 JPEG, which replaces the camera
    empty: bool = False
    forget_empty: bool = False


def parse_request(words: list[str]) -> tuple[str, list[str]]:
    """Return the verb and the arguments in `words`. Raise InputError unless the first word is PROTOCOL."""
    if words[0] != PROTOCOL or len(words) < 2:
        raise InputError(
            "the device and your computer run different releases; "
            "upgrade regctl on your computer if it is the older, and run `regctl provision`"
        )
    return words[1], words[2:]


def handle_request(state: StateDirectory, verb: str, arguments: list[str], source: IO[bytes]) -> Responses:
    """Run the handler of `verb` on `state`, with `arguments` and the body `source`, and return its responses."""
    if verb not in HANDLERS:
        raise InputError(f"the agent has no verb {verb!r}; run `regctl provision`")
    if state.directory.is_dir() or verb not in ("deploy", "config"):  # these two create the directory
        prepare_state_access(state)
    return HANDLERS[verb](Request(state, arguments, source))


def prepare_state_access(state: StateDirectory) -> None:
    """Raise InputError if `state` does not exist. If provisioning shared it with a group, set the umask to match."""
    if not state.directory.is_dir():
        raise InputError(NO_STATE_MESSAGE)
    if state.directory.stat().st_mode & stat.S_ISGID:
        os.umask(0o002)


def _report_status(request: Request, run_self_test: bool = False) -> Responses:
    yield _serialize_status(read_device_status(request.state, run_self_test))


def _serialize_status(status: DeviceStatus) -> dict[str, Any]:
    return status.model_dump(exclude={"device", "pulled"})


def _deploy_bundle(request: Request) -> Responses:
    expected_active = request.get_option("expected-active")
    BundleStore(request.state).install(request.read_bundle(), "force" in request.arguments, expected_active)
    return _report_status(request)


def _roll_back_bundle(request: Request) -> Responses:
    BundleStore(request.state).roll_back()
    return _report_status(request)


def _erase_rounds(request: Request) -> Responses:
    from appliance.storage.migrations.bundles import list_unscrubbed_bundles

    with study_plan.preserve_used_names(request.state):
        journal_files.erase_journal(request.state, force="force" in request.arguments)
    status = read_device_status(request.state)
    if list_unscrubbed_bundles(BundleStore(request.state)):
        message = "its bundles may hold visitors' sentences or pictures; `regctl scrub` removes them"
        status.add_warning("unscrubbed bundles", message)
    yield _serialize_status(status)


def _restore_backup(request: Request) -> Responses:
    from appliance.storage.restore import restore_backup

    with study_plan.preserve_used_names(request.state):
        restore_backup(request.state, request.source, force="force" in request.arguments)
    return _report_status(request, run_self_test=True)  # a restored bundle has had no trial on this device


def _export_rounds(request: Request) -> Responses:
    """Yield the rounds after a number, if the journal still has the given id."""
    start_number, journal_id = request.arguments
    with request.state.lock_journal(), open_journal(request.state.journal_path) as journal:
        if journal.get_metadata("journal") != journal_id:
            raise InputError("its journal was replaced during the pull; pull again")
        yield from _serialize_rounds(journal.iter_rounds(int(start_number)), journal.get_image)


def _serialize_rounds(rounds: Iterable[tuple[int, Entry, Any]], get_jpeg: Callable[[Any], bytes | None]) -> Responses:
    from appliance.storage.migrations.rounds import migrate_entry

    previous_image_key = None
    for number, entry, image_key in rounds:
        record = {"number": number, "round": json.loads(migrate_entry(entry).to_record())}
        if image_key != previous_image_key:  # consecutive rounds often share an image, which is sent once
            record["picture"] = base64.b64encode(get_jpeg(image_key) or b"").decode()
        yield record
        previous_image_key = image_key


def _mark_rounds_pulled(request: Request) -> Responses:
    number, journal_id = request.arguments
    if request.state.journal_path.exists():
        with request.state.lock_journal(), open_journal(request.state.journal_path) as journal:
            if journal.get_metadata("journal") == journal_id:
                journal.mark_pulled(int(number))
    return _report_status(request)


def _quarantine_journal(request: Request) -> Responses:
    journal_files.quarantine_journal_if_corrupt(request.state)
    return _report_status(request)


def _export_recovered_rounds(request: Request) -> Responses:
    """Yield the readable rounds of the quarantined journals that the arguments name."""
    with request.state.lock_journal():
        quarantined = journal_files.list_quarantined_journals(request.state, is_pulled=False)
        paths = [path for path in quarantined if path.name in request.arguments]
        rounds = ((0, entry, jpeg) for path in paths for entry, jpeg in recover_rounds(path))
        yield from _serialize_rounds(rounds, lambda jpeg: jpeg)


def _mark_recovered_rounds_pulled(request: Request) -> Responses:
    journal_files.mark_quarantined_journals_pulled(request.state, request.arguments)
    return _report_status(request)


def _scrub_state(request: Request) -> Responses:
    from appliance.control.scrubbing import scrub_state

    yield scrub_state(request.state)


def _export_bundle(request: Request) -> Responses:
    yield {"bundle": base64.b64encode(BundleStore(request.state).read_content(request.arguments[0])).decode()}


def _list_bundles(request: Request) -> Responses:
    from appliance.control.bundle_summary import summarize_bundles

    yield {"bundles": [summary.model_dump() for summary in summarize_bundles(request.state)]}


def _delete_bundle(request: Request) -> Responses:
    BundleStore(request.state).delete_retired(request.arguments[0])
    yield {"deleted": request.arguments[0]}


def _replace_bundle(request: Request) -> Responses:
    BundleStore(request.state).replace_bundle(request.arguments[1], request.read_bundle())
    return _report_status(request)


def _configure_device(request: Request) -> Responses:
    from appliance.control.configuration import configure_device

    changes, is_new = json.load(request.source), not request.state.directory.is_dir()
    if is_new and not changes:
        raise InputError(NO_STATE_MESSAGE)
    configuration = configure_device(request.state, changes)
    if is_new:
        configuration.notes.append(f"there was no state directory {request.state.directory}, so a new one was made")
    yield configuration.model_dump()


def _control_study(request: Request) -> Responses:
    if "start" in request.arguments:
        study_plan.start_study(request.state, json.load(request.source))
    elif "stop" in request.arguments:
        study_plan.stop_study(request.state)
    yield study_plan.read_study_status(request.state).model_dump()


def _watch_transcript(request: Request) -> Responses:
    """Yield transcript lines and faults until the service stops, and then the status."""
    if not request.state.is_running():
        raise InputError(socket_client.NOT_RUNNING_MESSAGE)
    while request.state.is_running():
        with contextlib.suppress(socket_client.NotListeningError):
            yield from socket_client.stream_from_service(request.state, "watch")
        time.sleep(socket_client.RETRY_INTERVAL_SECONDS)
    yield from _report_status(request)


def _run_doctor(request: Request) -> Responses:
    from appliance.control.doctor import run_diagnostics

    yield run_diagnostics(request.state.directory)


def _calibrate_device(request: Request) -> Responses:
    from appliance.control.calibration import calibrate_device

    body = CalibrationRequest.model_validate_json(request.source.read())
    if body.forget_empty:
        request.state.empty_table_path.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        image_path, output_path = None, Path(directory, "result.jpg")
        if body.photo:
            image_path = Path(directory, "photo.jpg")
            image_path.write_bytes(base64.b64decode(body.photo))
        result = calibrate_device(request.state.directory, body.area, body.visitor, image_path, body.empty, output_path)
        yield result | {"picture": base64.b64encode(output_path.read_bytes()).decode()}


def _stream_live_view(request: Request) -> Responses:
    """Yield the console's live view until the client disconnects, across restarts of the service."""
    while True:
        try:
            yield socket_client.send_request(request.state, "look") | {"empty": request.state.empty_table_path.exists()}
        except DeviceError as error:
            yield {"trouble": str(error)}
        time.sleep(LIVE_VIEW_INTERVAL_SECONDS)


def _forward_to_service(verb: str, request: Request) -> Responses:
    yield {"done": verb} | socket_client.send_request(request.state, verb)


HANDLERS: dict[str, Callable[[Request], Responses]] = {
    "status": _report_status,
    "deploy": _deploy_bundle,
    "rollback": _roll_back_bundle,
    "erase": _erase_rounds,
    "restore": _restore_backup,
    "export": _export_rounds,
    "pulled": _mark_rounds_pulled,
    "quarantine": _quarantine_journal,
    "recover": _export_recovered_rounds,
    "recovered": _mark_recovered_rounds_pulled,
    "scrub": _scrub_state,
    "bundle": _export_bundle,
    "list-bundles": _list_bundles,
    "delete-bundle": _delete_bundle,
    "replace": _replace_bundle,
    "config": _configure_device,
    "study": _control_study,
    "watch": _watch_transcript,
    "doctor": _run_doctor,
    "calibrate": _calibrate_device,
    "live": _stream_live_view,
    "table": partial(_forward_to_service, "table"),
    "speak": partial(_forward_to_service, "speak"),
}
