"""The console's request handlers. Each `Console` method named in ACTIONS takes and returns JSON values."""

import base64
import uuid
from collections import deque
from pathlib import Path
from typing import Any

from appliance.core.errors import InputError
from appliance.core.study import DEFAULT_ROUND_COUNT
from appliance.vision.image_io import encode_jpeg
from regctl.console import lessons, settings_form
from regctl.console.archive import RoundArchive
from regctl.console.live import LiveView
from regctl.console.retraining import RetrainingJob
from regctl.data.corrections import Correction
from regctl.data.lesson_text import get_confirmation_question
from regctl.data.study import CONDITIONS, DEFAULT_CONDITIONS
from regctl.fleet import bundle_copies, diagnostics, study, transfer
from regctl.fleet.remote import call_agent

MAX_CAPTURE_COUNT = 4
Json = dict[str, Any]
ACTIONS = """
    get_info get_status get_live_view calibrate speak run_doctor update_settings
    capture_image render_preview teach train get_training_report roll_back list_bundles restore_bundle
    pull list_rounds correct get_study_status start_study stop_study list_studies
""".split()


class Console:
    """The state behind one console: `device` is a DEVICE argument, and `rounds` the directory of pulled rounds."""

    def __init__(self, device: str, rounds: Path) -> None:
        self.device, self.archive = device, RoundArchive(rounds)
        self._live_view, self._retraining = LiveView(device), RetrainingJob(device, self.archive)
        self._captures: deque[tuple[str, lessons.Capture]] = deque(maxlen=MAX_CAPTURE_COUNT)

    def get_info(self) -> Json:
        """Return the values that the page needs once: the device, the rounds directory and the study conditions."""
        return {
            "device": self.device,
            "rounds": str(self.archive.directory.resolve()),
            "conditions": CONDITIONS,
            "defaults": DEFAULT_CONDITIONS,
            "usual_rounds": DEFAULT_ROUND_COUNT,
        }

    def get_status(self) -> Json:
        """Return the device's status, as `regctl status --json` does."""
        return transfer.get_status(self.device).model_dump()

    # Set up

    def get_live_view(self) -> Json:
        """Return the most recent live view, and keep its connection open."""
        return self._live_view.get_latest()

    def calibrate(
        self, area: str | None = None, visitor: str | None = None, empty: bool = False, forget_empty: bool = False
    ) -> Json:
        """Calibrate as `regctl calibrate` does, with `area` as "L,T,R,B" in percent, and return the advice."""
        result = diagnostics.request_calibration(
            self.device, area=area, visitor=visitor, empty=empty, forget_empty=forget_empty
        )
        return {"objects": result["objects"], "advice": result["advice"]}

    def speak(self) -> Json:
        """Make the device announce its volume."""
        return call_agent(self.device, "speak")

    def run_doctor(self) -> Json:
        """Run the device's diagnostics, and return one finding for each component."""
        return {part: finding._asdict() for part, finding in diagnostics.run_remote_diagnostics(self.device).items()}

    def update_settings(self, changes: dict[str, str] | None = None) -> Json:
        """Apply `changes` ("section.key" to value), if any, and return the settings form."""
        return settings_form.build_form(transfer.configure_device(self.device, changes))

    # Teach

    def capture_image(self, photo: str | None = None, name: str = "the photo") -> Json:
        """Detect the objects on the table, or in `photo` (base64) if given. `name` identifies that file in errors."""
        if photo is None:
            capture = lessons.capture_table(self.device)
        else:
            capture = lessons.capture_photo(name, base64.b64decode(photo))
        capture_id = uuid.uuid4().hex
        self._captures.append((capture_id, capture))
        return {
            "capture_id": capture_id,
            "image": base64.b64encode(encode_jpeg(capture.image)).decode(),
            "width": capture.scene.width,
            "height": capture.scene.height,
            "objects": [{"id": obj.id, "outline": obj.outline} for obj in capture.scene.objects],
        }

    def render_preview(self, capture_id: str, object_id: int) -> Json:
        """Return the crop of `object_id` in `capture_id` as it would be stored, as a base64 JPEG."""
        return {"image": base64.b64encode(lessons.render_preview(self._get_capture(capture_id), object_id)).decode()}

    def teach(self, capture_id: str, object_id: int, text: str, confirmed: bool = False) -> Json:
        """Store `text` as a lesson about `object_id` in `capture_id`.

        If it contradicts a colour word and is not `confirmed`, store nothing and return a `question`.
        """
        entry, image = lessons.create_lesson(self._get_capture(capture_id), object_id, text)
        question = get_confirmation_question(entry)
        if question and not confirmed:
            return {"question": question}
        self.archive.add_round(entry, image)
        if question:
            self.archive.confirm_lesson(entry.id)
        return {"text": entry.text}

    def _get_capture(self, capture_id: str) -> lessons.Capture:
        captures = dict(self._captures)
        if capture_id not in captures:
            raise InputError("that picture is no longer held; take it again")
        return captures[capture_id]

    def train(self, excluded_round_ids: tuple[str, ...] = (), confirmed_round_ids: tuple[str, ...] = ()) -> Json:
        """Start training without `excluded_round_ids`, accepting the contradictions in `confirmed_round_ids`."""
        for round_id in confirmed_round_ids:
            self.archive.confirm_lesson(round_id)
        self._retraining.start(excluded_round_ids)
        return self.get_training_report()

    def get_training_report(self) -> Json:
        """Return the progress or the result of the latest training."""
        return self._retraining.report

    def roll_back(self) -> Json:
        """Activate the previous bundle, and return the device's status."""
        status = transfer.roll_back_bundle(self.device)
        self._retraining.clear_report()
        return status.model_dump()

    def list_bundles(self) -> Json:
        """Return a summary of each bundle that the device holds."""
        return {"bundles": [summary.model_dump() for summary in bundle_copies.list_bundles(self.device)]}

    def restore_bundle(self, sha256: str) -> Json:
        """Activate the device's stored bundle with the digest `sha256`."""
        # The bundle has been active on this device, so its gate was passed or overridden before.
        status = transfer.deploy_bundle(self.device, bundle_copies.fetch_bundle(self.device, sha256), force=True)
        self._retraining.clear_report()
        return status.model_dump()

    # Review

    def pull(self) -> Json:
        """Copy new rounds from the device, and return their count."""
        return {"pulled": self.archive.pull(self.device)}

    def list_rounds(self, game: str | None = None, outcome: str | None = None, start: int = 0) -> Json:
        """Return one page of rounds from offset `start`, filtered by `game` and `outcome` unless None."""
        return self.archive.list_page(game, outcome, start)

    def correct(
        self,
        round_id: str,
        text: str | None = None,
        target: int | None = None,
        drop: bool = False,
        confirmed: bool = False,
    ) -> Json:
        """Return the `round` as it is now stored, null if dropped, or else a `question` as `teach` does."""
        entry = self.archive.read_entry(round_id)
        question = None if drop else get_confirmation_question(Correction(text=text, target=target).apply_to(entry))
        if question and not confirmed:
            return {"question": question}
        self.archive.correct_round(entry.id, text, target, drop)
        if question:
            self.archive.confirm_lesson(entry.id)
        return {"round": next(iter(self.archive.get_rounds({entry.id})), None)}

    # Study

    def get_study_status(self) -> Json:
        """Return the design and visitor counts of the device's latest study."""
        return study.get_study_status(self.device).model_dump()

    def start_study(self, name: str, game: str, conditions: list[str], rounds: int) -> Json:
        """Start the study `name` of `game`, comparing `conditions`, with `rounds` rounds for each visitor."""
        study.check_name_against_rounds(name, [self.device], self.archive.directory)
        return study.start_study(self.device, name, game, conditions, rounds).model_dump()

    def stop_study(self) -> Json:
        """Stop the running study, and return its status."""
        return study.stop_study(self.device).model_dump()

    def list_studies(self) -> Json:
        """Return the names of the studies among the pulled rounds."""
        return {"names": self.archive.list_study_names()}
