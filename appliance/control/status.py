"""A device's status. `status` and the console request it often, so this imports neither OpenCV nor onnxruntime."""

from collections.abc import Iterator

from pydantic import BaseModel

from appliance.control.socket_client import NotListeningError, ServiceStatus, send_request
from appliance.core.errors import DeviceError, InputError
from appliance.storage.bundle_store import BundleStore
from appliance.storage.calibration import load_partial_calibration
from appliance.storage.crashes import count_crashes
from appliance.storage.journal_files import JournalStatus, get_journal_status, list_quarantined_journals
from appliance.storage.settings_file import load_settings_leniently
from appliance.storage.state import StateDirectory

UNPULLED_WARNING_FRACTION = 0.6  # of the journal's size limit
NON_CRITICAL_FAULTS = {"clock"}


class DeviceStatus(BaseModel):
    """The result of `status`, and of every command that changes a device."""

    device: str = ""
    active: str | None  # the bundle's checksum; None is the shipped bundle
    previous: str | None
    retired: list[str]  # checksums, newest first
    healthy: bool
    running: bool
    in_use: str | None  # the checksum of the bundle that the service has loaded
    faults: dict[str, str]
    warnings: list[str]
    warning_codes: list[str] = []  # a fixed identifier for each of `warnings`, in the same order
    journal: JournalStatus
    latency: dict[str, dict[str, int | float]]  # as in ServiceStatus
    pulled: int | None = None  # the number of new rounds, after a pull

    def add_warning(self, code: str, message: str) -> None:
        """Append the warning `message`, identified by `code`."""
        self.warnings.append(message)
        self.warning_codes.append(code)


def read_device_status(state: StateDirectory, run_self_test: bool = False) -> DeviceStatus:
    """Check the files in `state`, and add what the service reports about the hardware, if it is running.

    The active bundle's checksums, format and language are always checked. `run_self_test` also runs its graphs.
    """
    store_status, service = BundleStore(state).get_status(run_self_test), _request_service_status(state)
    parsed = load_settings_leniently(state.settings_path)
    journal, journal_fault = _inspect_journal(state)
    file_faults = {
        "bundle": store_status["fault"],
        "settings": parsed.fault,
        "calibration": load_partial_calibration(state.calibration_path)[1],
        "journal": journal_fault,
    }
    faults = {component: fault for component, fault in file_faults.items() if fault}
    # The service reloads the settings only between rounds, so its fault for them may be stale.
    faults |= {component: fault for component, fault in service.faults.items() if component != "settings"}
    messages = [
        ("rollback", store_status["note"]),
        ("crash", _format_crash_warning(count_crashes(state))),
        *service.warnings.items(),
        *_iterate_journal_warnings(state, journal, parsed.settings.journal.megabytes),
    ]
    warnings = [(code, message) for code, message in messages if message]
    return DeviceStatus(
        active=store_status["active"],
        previous=store_status["previous"],
        retired=store_status["retired"],
        healthy=not faults.keys() - NON_CRITICAL_FAULTS,
        running=state.is_running(),
        in_use=service.bundle or None,
        faults=faults,
        warnings=[message for _, message in warnings],
        warning_codes=[code for code, _ in warnings],
        journal=journal,
        latency=service.latency,
    )


def _format_crash_warning(crash_count: int) -> str:
    if not crash_count:
        return ""
    return f"the appliance crashed or was killed {crash_count} time(s); see: journalctl -u regctl"


def _request_service_status(state: StateDirectory) -> ServiceStatus:
    try:
        return ServiceStatus.model_validate(send_request(state, "status"))
    except DeviceError as error:
        component = "starting" if isinstance(error, NotListeningError) else "appliance"
        return ServiceStatus(faults={component: str(error)} if state.is_running() else {})


def _inspect_journal(state: StateDirectory) -> tuple[JournalStatus, str]:
    try:
        with state.lock_journal():
            journal = get_journal_status(state)
    except (InputError, OSError) as error:
        return JournalStatus(), str(error)
    if journal.damaged:
        return journal, f"damaged: {', '.join(journal.damaged)}; `regctl pull` recovers the rounds that can be read"
    return journal, ""


def _iterate_journal_warnings(
    state: StateDirectory, journal: JournalStatus, max_megabytes: int
) -> Iterator[tuple[str, str]]:
    if (fraction := journal.unpulled_bytes / (max_megabytes * 2**20)) > UNPULLED_WARNING_FRACTION:
        yield "unpulled rounds", f"rounds that were never pulled fill {fraction:.0%} of the journal; pull them"
    if journal.lost:
        yield (
            "lost rounds",
            f"{journal.lost} round(s) were dropped for lack of space before they were pulled; "
            "pull more often, or raise journal.megabytes",
        )
    for path in list_quarantined_journals(state, is_pulled=True):
        yield "recovered journal", f"the rounds in {path.name} were recovered; `regctl erase` deletes it"
