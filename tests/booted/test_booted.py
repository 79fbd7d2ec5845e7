"""One appliance's life cycle. The tests run in order, and each depends on the state that the previous one left."""

import contextlib
import json
import math
import re
import subprocess

import cv2
import numpy as np
import pytest
from browser_helpers import launch_chromium, open_page
from harness import write_json_lines

from appliance.core.scene import Scene
from appliance.language.words import tokenise
from appliance.resolve.resolver import Resolver
from appliance.speech.clip_transcriber import ClipTranscriber
from appliance.storage.journal import open_journal
from appliance.storage.state import StateDirectory
from appliance.vision.refiner import REFINER_DIRECTORY_NAME
from booted.conversation import TranscriptReader, identify_target
from booted.machine import find_free_port, wait_until
from booted.service import STATE, count_restarts, read_service_status, send_request, wait_for_faults, wait_for_start
from booted.visitor import remove_object

pytestmark = pytest.mark.timeout(0)  # each wait has its own timeout

DESCRIPTION, PIECE, COLOUR = "the red cross at the bottom right", (407, 395), "red"


def pull_entries(owner):
    owner.run_json("pull", "table", "--into", "rounds")
    with open_journal(StateDirectory(owner.directory / "rounds").journal_path) as journal:
        return [entry for _, entry, _ in journal.iter_rounds()]


def test_the_first_release_is_installed_and_reports_device_faults(with_upgrade, machine, owner, real_frame_path):
    wheel = owner.switch_to_first_release()
    # Its installer refuses anything but arm64.
    machine.run_command("printf '#!/bin/sh\\necho arm64\\n' | install /dev/stdin /usr/local/sbin/dpkg")
    assert owner.provision("--wheel", wheel)[0] == 0
    machine.run_command("rm /usr/local/sbin/dpkg")

    def read_faults():  # that release has no control socket
        return json.loads(machine.run_command(f"cat {STATE}/live.json"))["faults"]

    wait_until(lambda: {"camera", "microphone", "speaker"} <= set(read_faults()), "its faults")
    assert "plughw" in read_faults()["microphone"]

    # That release cannot use the fake devices, so a round is replayed on the workstation and its journal copied.
    presses = [{"at": timestamp, "press": "green"} for timestamp in range(2, 40, 2)]
    recording = write_json_lines(owner.directory / "recording.jsonl", [{"frame": str(real_frame_path)}, *presses])
    assert owner.run_json("replay", recording, "--state", "played")["rounds"]
    machine.run_command("systemctl stop regctl")
    machine.run_command(f"rm -f {STATE}/journal.sqlite*")
    journal = (owner.directory / "played/journal.sqlite").read_bytes()
    machine.run_command(f"install -m 660 -o regctl -g regctl /dev/stdin {STATE}/journal.sqlite", input=journal)
    machine.run_command(f"sed -i 's/^volume = 7/volume = 8/' {STATE}/settings.toml", login="table")
    status = owner.run_json("deploy", "shipped", "table")
    (owner.directory / "before.json").write_text(json.dumps(status | {"state_hashes": hash_state_files(machine)}))


def hash_state_files(machine):
    return machine.run_command(f"cd {STATE} && sha256sum settings.toml active.json")


def test_provisioning_starts_the_service_with_camera_and_audio(machine, owner):
    status, output = owner.provision()
    assert status == 0
    assert "played a beep" in output
    assert re.search("ok +service +running", output)
    assert "The table is running" in output
    refiner_directory = f"/opt/regctl/models/{REFINER_DIRECTORY_NAME}"
    assert refiner_directory in output.splitlines()  # the Pi's `regctl models` prints what matches its checksums
    assert not machine.run_command(f"find {refiner_directory} ! -perm -o=r")
    assert not machine.run_command("find /root /home /var/lib/regctl -ipath '*/Microsoft*'")  # onnxruntime's telemetry
    assert not machine.run_command("systemctl show --value -p DropInPaths regctl")
    assert "Loopback" in machine.run_command("journalctl -u regctl", login="table")


def test_the_upgrade_preserves_the_state(with_upgrade, machine, owner):
    before, status = json.loads((owner.directory / "before.json").read_text()), owner.run_json("status", "table")
    assert hash_state_files(machine) == before["state_hashes"]
    assert (status["healthy"], status["in_use"]) == (True, before["active"])
    assert len(pull_entries(owner)) == before["journal"]["rounds"] > 0


def test_deploy_needs_no_root(machine, owner, create_bundle_variant):
    deployed = owner.run_json("deploy", create_bundle_variant("venue"), "table", "--force")
    assert deployed["healthy"]
    wait_until(lambda: read_service_status(machine)["bundle"] == deployed["active"], "the new bundle to be used")


@pytest.fixture(scope="module")
def transcript_reader(machine):
    with contextlib.closing(TranscriptReader(machine)) as reader:
        yield reader


def test_find_recognises_a_description_and_speaks_the_correct_guess(visitor, transcript_reader, recogniser, bundle):
    offset = visitor.get_playback_offset()
    visitor.press_button("green")
    transcript_reader.wait_for_line("button")
    visitor.capture_speech(offset)
    assert visitor.is_light_on()
    visitor.speak_text(DESCRIPTION)
    offset = visitor.get_playback_offset()
    assert COLOUR in transcript_reader.wait_for_line("visitor")
    guess = tokenise(transcript_reader.wait_for_line("device"))
    resolver = Resolver(bundle, Scene(640, 480, ()))
    recognised_words = ClipTranscriber(recogniser).transcribe_clip(resolver, visitor.capture_speech(offset)).words
    assert COLOUR in recognised_words
    assert len(set(guess) & set(recognised_words)) > len(set(guess)) / 2, recognised_words
    visitor.press_button("green")
    assert transcript_reader.wait_for_line("round") == "find won"


def test_guide_describes_a_piece_and_detects_its_pick_up(
    visitor, transcript_reader, owner, real_frame_path, table_image
):
    offset = visitor.get_playback_offset()
    visitor.press_button("red")
    transcript_reader.wait_for_line("button")
    visitor.capture_speech(offset)
    steps = transcript_reader.follow_guide(lambda: visitor.press_button("green"))
    visitor.show_image(remove_object(table_image, identify_target(steps, owner, real_frame_path)))
    assert transcript_reader.wait_for_line("round") == "guide won"
    visitor.show_image(table_image)


def test_audio_recovers_after_each_disconnection(machine, visitor):
    visitor.unplug_speakerphone()
    wait_for_faults(machine, "microphone", "speaker")
    machine.plug_in_usb_speaker()
    wait_for_faults(machine, "microphone")
    machine.unplug_usb_speaker()
    wait_for_faults(machine, "microphone", "speaker")
    machine.plug_in_usb_speaker()
    wait_for_faults(machine, "microphone")
    visitor.capture_usb_speech()  # the announcement that the speaker has recovered
    assert "[100%]" in machine.run_command("amixer -c Audio scontents")
    visitor.plug_in_speakerphone()
    wait_for_faults(machine)
    visitor.wait_for_audio_loopback()
    assert "peak" in send_request(machine, "check-sound")
    visitor.capture_speech(0)  # the beep: the duplex card has replaced the USB speaker again


def test_mixer_levels_are_set_and_a_silent_input_is_reported(machine, visitor):
    visitor.unplug_speakerphone()
    machine.plug_in_second_card()
    wait_until(lambda: "[80%]" in machine.run_command("amixer -c Intel sget Capture", check=False), "the capture level")
    wait_for_faults(machine)
    assert "[off]" not in machine.run_command("amixer -c Intel sget Capture")
    wait_until(
        lambda: "[100%] [0.00dB] [on]" in machine.run_command("amixer -c Intel sget Master"), "the playback level"
    )
    doctor_output = machine.run_command("regctl doctor", login="table", check=False)
    assert re.search("FAIL +microphone .*only silence", doctor_output), doctor_output
    assert re.search("ok +speaker +HDA Intel.*played a beep", doctor_output), doctor_output
    machine.unplug_second_card()
    visitor.plug_in_speakerphone()
    visitor.wait_for_audio_loopback()
    wait_for_faults(machine)


def test_dropped_audio_is_counted(machine):
    pattern = "-f 'portaudio Inpu[t]'"
    machine.run_command(f"pkill -STOP {pattern}; sleep 1; pkill -CONT {pattern}")
    wait_until(lambda: "dropout" in read_service_status(machine)["warnings"].get("microphone", ""), "a warning")


def test_a_dark_table_is_not_healthy(machine, visitor, table_image):
    visitor.show_image(table_image // 20)
    wait_for_faults(machine, "dark")
    visitor.show_image(table_image)
    wait_for_faults(machine)
    assert count_restarts(machine, "regctl") == 0


def test_rounds_survive_a_power_cut(machine, owner, visitor, table_image):
    bundle = read_service_status(machine)["bundle"]
    machine.cut_power()
    machine.power_on()
    visitor.show_image(table_image)  # the power cut may have reverted the fake camera's image
    wait_for_start(machine)
    assert read_service_status(machine)["bundle"] == bundle
    find, guide = pull_entries(owner)[-2:]
    assert (find.outcome, guide.outcome) == ("won", "won")
    nearest = min(find.scene.to_scene().objects, key=lambda obj: math.dist((obj.x, obj.y), PIECE))
    assert nearest.id == find.target


def test_a_backup_restores_an_emptied_table(machine, owner):
    before = owner.run_json("status", "table")
    owner.run_json("backup", "table", "table.zip")
    machine.run_command(f"cd {STATE} && rm -r journal.sqlite* active.json bundles")
    wait_until(lambda: read_service_status(machine)["bundle"] != before["active"], "the shipped bundle to be used")
    after = owner.run_json("restore", "table.zip", "table")
    assert (after["active"], after["journal"]) == (before["active"], before["journal"])
    wait_until(lambda: read_service_status(machine)["bundle"] == before["active"], "the restored bundle to be used")
    assert not machine.run_command(f"find {STATE}/journal.sqlite {STATE}/bundles ! -group regctl -o ! -perm -g=rw")


def test_provisioning_again_repairs_the_release_and_a_model(with_repair, machine, owner):
    library, voice = "/opt/regctl/current/lib/*/site-packages/vosk/libvosk.so", "/opt/regctl/models/en_US*/*.onnx"
    checksums = machine.run_command(f"sha256sum {library} {voice}")
    machine.run_command(f"systemctl stop regctl && truncate -s 1M {library} {voice}")
    assert owner.provision()[0] == 0
    assert machine.run_command(f"sha256sum {library} {voice}") == checksums


def test_the_demo_plays_through_the_webcam(
    with_demo, machine, owner, visitor, find_program, real_frame_path, table_image
):
    """The machine acts as a laptop, and Chromium reaches its page through an SSH tunnel."""
    machine.run_command("systemctl stop regctl")
    machine.run_command(f"ln -s {STATE}/phrases /opt/regctl/models/phrases")
    port = find_free_port()
    command = f"REGCTL_REFINER=off regctl demo --camera --no-browser --port {port} --state {STATE}"
    ssh = [*machine.ssh, "-tt", "-L", f"{port}:127.0.0.1:{port}", "table", command]
    with subprocess.Popen(ssh, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert any("The table is at" in line for line in demo.stdout)
            with (
                launch_chromium(find_program) as browser,
                open_page(browser, f"http://127.0.0.1:{port}/") as page,
                contextlib.closing(TranscriptReader(machine)) as reader,
            ):
                wait_until(lambda: page.locator("#marks polygon").count() > 30, "the pieces on the page")
                page.click("#red")
                reader.wait_for_line("button")
                reader.wait_for_line("device")
                steps = reader.follow_guide(lambda: page.click("#green"))
                visitor.show_image(remove_object(table_image, identify_target(steps, owner, real_frame_path)))
                assert reader.wait_for_line("round") == "guide won"
        finally:
            demo.communicate("\N{END OF TEXT}")  # Ctrl-C
    assert demo.returncode == 0
    visitor.show_image(table_image)
    machine.run_command("systemctl start regctl")


def test_provisioning_with_a_display_shows_the_page(with_display, machine, owner):
    # Mesa's software renderer crashes on QEMU's graphics card, so the compositor is told to draw without it.
    no_gpu = b"[Service]\nEnvironment=WLR_RENDERER=pixman\n"
    machine.run_command(
        "install -D -m 644 /dev/stdin /etc/systemd/system/regctl-display.service.d/no-gpu.conf", input=no_gpu
    )
    status, output = owner.provision("--display")
    assert status == 0
    assert re.search("ok +monitor +running", output)
    wait_for_page(machine)


def wait_for_page(machine):
    def is_page_visible():
        assert count_restarts(machine, "regctl-display") == 0
        screen = cv2.cvtColor(machine.capture_screen(), cv2.COLOR_BGR2HSV)
        hues = screen[(screen[..., 1] > 120) & (screen[..., 2] > 80)][:, 0] // 15
        return np.count_nonzero(np.bincount(hues, minlength=1) > 500) >= 7

    wait_until(is_page_visible, "the pieces' many colours on the screen")
    assert machine.run_command("systemctl is-active getty@tty1") == "active"
    assert count_restarts(machine, "regctl") == 0


def test_the_service_and_its_log_survive_a_reboot(machine, owner):
    machine.reboot()
    wait_for_start(machine)
    assert owner.run_json("status", "table")["healthy"]
    assert "Loopback" in machine.run_command("journalctl -u regctl --boot -1", login="table")


def test_the_page_is_shown_after_the_reboot(with_display, machine):
    wait_for_page(machine)


def test_a_browser_that_cannot_start_releases_the_monitor_and_is_reported(with_display, machine):
    machine.run_command("chmod -x /usr/bin/cage && systemctl restart regctl-display")
    wait_until(
        lambda: machine.run_command("systemctl is-active regctl-display", check=False) == "failed", "the unit to fail"
    )
    assert machine.run_command("fgconsole") == "1"
    doctor_output = machine.run_command("regctl doctor", login="table", check=False)
    assert re.findall(r"FAIL +(\w+)", doctor_output) == ["monitor"], doctor_output


def test_the_owner_menu_powers_off(machine, visitor):
    with contextlib.closing(TranscriptReader(machine)) as reader:
        visitor.press_button("owner")
        reader.wait_for_line("button")
        while reader.wait_for_line("device") != "Shut down?":
            visitor.press_button("red")
        visitor.press_button("green")
        assert "again" in reader.wait_for_line("device")
        visitor.press_button("green")
        wait_until(machine.is_off, "the machine to switch itself off")
