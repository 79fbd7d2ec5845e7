"""Teaching and training from the console, on a local state directory with no appliance running."""

import base64

import pytest
from browser_helpers import get_screen_point, launch_chromium, open_page, run_server
from harness import PIECES, TABLE_IMAGE, wait_until
from journals import JPEG, fill_journal
from playwright.sync_api import expect

from appliance.core.errors import InputError
from appliance.storage import bundle_store
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from regctl.console import retraining
from regctl.console.actions import Console
from regctl.console.training_process import train_bundle
from regctl.data.lesson_text import UnrecognisableNameError
from regctl.data.rounds import load_dataset
from regctl.fleet import bundle_copies, study, transfer
from regctl.reports import commands

pytestmark = pytest.mark.slow

TRAINING_TIMEOUT_MS = 240_000
BLUE_INDEX, PURPLE_INDEX, PINK_INDEX = 1, 4, 9


@pytest.fixture
def device(tmp_path, monkeypatch):
    """In this process, training runs without a subprocess and bundles pass their trial at once."""
    monkeypatch.setattr(bundle_store, "try_in_subprocess", lambda path: None)
    monkeypatch.setattr(retraining, "train_in_subprocess", train_bundle)
    (tmp_path / "state").mkdir()
    return str(tmp_path / "state")


def add_lesson(directory, target, text):
    """Store a lesson as if it had been taught at the table. Its round id follows from `target`."""
    fill_journal(directory, [target], lambda _: None, outcome="taught", confirmation="owner", target=target, text=text)
    with open_journal(StateDirectory(directory).journal_path) as journal:
        entry = journal.get_entry(f"{target:06}x")
        journal.update_entries([entry.model_copy(update={"game": "teach"})])
    return entry.id


def run_training(console, **arguments):
    console.train(**arguments)
    wait_until(lambda: "step" not in console.get_training_report(), TRAINING_TIMEOUT_MS / 1000)
    return console.get_training_report()


def get_taught_names(device):
    return next(summary.taught for summary in bundle_copies.list_bundles(device) if summary.role == "active")


@pytest.mark.parametrize("other_directory", [pytest.param("rounds", marks=pytest.mark.long), "other-rounds"])
def test_a_deploy_during_training_loses_no_lesson(device, tmp_path, monkeypatch, other_directory):
    console, other_console = Console(device, tmp_path / "rounds"), Console(device, tmp_path / other_directory)
    other_reports = []

    def train_while_the_other_console_deploys(*arguments):
        monkeypatch.setattr(retraining, "train_in_subprocess", train_bundle)
        result = train_bundle(*arguments)
        add_lesson(tmp_path / other_directory, PINK_INDEX, "windmill")
        other_reports.append(run_training(other_console))
        return result

    add_lesson(tmp_path / "rounds", PURPLE_INDEX, "rocket")
    monkeypatch.setattr(retraining, "train_in_subprocess", train_while_the_other_console_deploys)
    report = run_training(console)
    assert other_reports[0]["deployed"] and report["deployed"] == transfer.get_status(device).active
    assert sorted(get_taught_names(device)) == ["rocket", "windmill"]


@pytest.mark.long
def test_an_undo_is_deployed_although_a_new_lesson_fails_the_gate(device, tmp_path):
    console = Console(device, tmp_path / "rounds")
    lesson_id = add_lesson(tmp_path / "rounds", PURPLE_INDEX, "rocket")
    assert run_training(console)["deployed"] and get_taught_names(device) == ["rocket"]
    console.correct(lesson_id, drop=True)
    faulty_id = add_lesson(tmp_path / "rounds", BLUE_INDEX, "this is pink")
    report = run_training(console)
    assert [faulty["id"] for faulty in report["verdict"]["faulty_rounds"]] == [faulty_id]
    assert report["deployed"] and get_taught_names(device) == []
    assert run_training(console, confirmed_round_ids=(faulty_id,))["verdict"]["lessons"] == ["pink"]


def test_training_is_refused_during_a_study(device, tmp_path):
    study.start_study(device, "fair", "guide")
    assert "'fair'" in run_training(Console(device, tmp_path / "rounds"))["error"]


def test_a_name_is_learned_if_the_console_accepts_it(device, tmp_path, recogniser):
    console, accepted = Console(device, tmp_path / "rounds"), []
    capture = console.capture_image(base64.b64encode(JPEG).decode())
    names = ["cup of tea", "bag of chips", "red cross", "left hand", "top hat", "the one", "can opener", "not a cat"]
    for name, obj in zip(names, capture["objects"], strict=False):
        try:
            accepted.append(console.teach(capture["capture_id"], obj["id"], name)["text"])
        except InputError:
            continue
    assert "cup of tea" in accepted and len(accepted) < len(names)
    assert run_training(console)["verdict"]["lessons"] == sorted(accepted)
    status = transfer.get_status(device)
    repeated_report = run_training(console)
    assert repeated_report["verdict"]["passed"] and "deployed" not in repeated_report
    assert transfer.get_status(device) == status


def test_a_corrected_lesson_is_validated_like_a_new_one(tmp_path, recogniser):
    lesson_id = add_lesson(tmp_path, PURPLE_INDEX, "rocket")
    for text, error_type in (("zzxqy", UnrecognisableNameError), ("help", InputError), ("", InputError)):
        with pytest.raises(InputError) as raised:
            commands.correct_round(tmp_path, lesson_id, text=text)
        assert raised.type is error_type
    commands.correct_round(tmp_path, lesson_id, text="Moon Rocket!")
    assert [episode.text for episode in load_dataset(tmp_path).episodes] == ["moon rocket"]


def test_the_page_asks_about_a_contradiction_and_leaves_out_the_rounds_at_fault(
    device, tmp_path, find_program, photo_path
):
    rounds = tmp_path / "rounds"
    faulty_id = add_lesson(tmp_path / "state", BLUE_INDEX, "this is yellow")
    add_lesson(tmp_path / "state", PURPLE_INDEX, "rocket")
    with (
        run_server("console", device, "--rounds", rounds) as get_url,
        launch_chromium(find_program) as browser,
        open_page(browser, f"{get_url()}#teach") as page,
    ):
        expect(page.locator("#lessons article")).to_have_count(2)
        page.set_input_files("#photo", photo_path)
        expect(page.locator("#shot polygon")).to_have_count(len(PIECES))
        page.mouse.click(
            *get_screen_point(page.locator("#shot"), *PIECES[BLUE_INDEX].find_interior_point(), TABLE_IMAGE.shape)
        )
        page.fill("#name", "this is pink")
        for button, reply, lesson_count in (("No", "Not saved", 2), ("Yes, teach it", "Saved “this is pink”", 3)):
            page.click("#save-lesson")
            expect(page.locator("#lesson-result")).to_contain_text("It looks blue")
            page.get_by_role("button", name=button, exact=True).click()
            expect(page.locator("#lesson-result")).to_contain_text(reply)
            assert len(load_dataset(rounds).episodes) == lesson_count

        page.click("#train")
        expect(page.locator("#train-result")).to_contain_text("device is unchanged", timeout=TRAINING_TIMEOUT_MS)
        expect(page.locator("#faulty-rounds article")).to_contain_text([faulty_id])
        expect(page.locator("#faulty-rounds article")).to_have_count(1)
        page.click("#leave-out")
        expect(page.locator("#train-result")).to_contain_text("The gate passed", timeout=TRAINING_TIMEOUT_MS)
        expect(page.locator("#verdict")).to_contain_text("pink, rocket")
        deployed_sha = transfer.get_status(device).active

        page.click("#bundles summary")
        for _ in range(2):
            page.click("#roll-back")
        expect(page.locator("#train-result")).to_contain_text("back on the shipped bundle")
        expect(page.locator("#bundle-list li", has_text="Use again")).to_contain_text("Taught: rocket")
        page.get_by_role("button", name="Use again").click()
        expect(page.locator("#bundle-list")).to_contain_text("In use")
        assert transfer.get_status(device).active == deployed_sha

        page.click("nav >> text=Review")
        card = page.locator("#rounds article", has_text=f"{PURPLE_INDEX:06}x")
        card.locator("input").fill("this is green")
        card.get_by_role("button", name="Save").click()
        card.get_by_role("button", name="Yes, teach it").click()
        expect(card.locator("output")).to_contain_text("Mended")
        assert [episode.confirmed for episode in load_dataset(rounds).episodes if "green" in episode.text] == [True]
