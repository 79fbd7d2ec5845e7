"""Installing: from a wheel, from git, with the device's dependencies alone, and through `provision`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from browser_helpers import get_http_status, run_server
from harness import ROOT, TABLE_IMAGE, run_cli, run_cli_expecting_error
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from test_loop import record_both_games

from appliance.speech.models import ensure_piper_voice, get_model_files
from appliance.vision.encoder import ENCODER_DIRECTORY_NAME
from appliance.vision.mask_model import DECODER_FILE
from regctl.fleet.release import build_wheel

UV = [sys.executable, "-m", "uv"]
TRAINING_LIBRARIES = ("torch", "sklearn", "scipy", "onnx", "matplotlib")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CONSTRAINTS, PI_REQUIREMENTS = ROOT / "constraints.txt", ROOT / "firmware_config/requirements.txt"
WHEELS_ONLY = ["--only-binary", ":all:", "--no-binary", "srt"]  # srt is pure Python
PI_PLATFORM = ["--python-platform", "aarch64-manylinux_2_40", "--python-version", "3.13", *WHEELS_ONLY]
PI_4_CPUINFO = "Features : fp asimd crc32 cpuid\nCPU implementer : 0x41\nCPU architecture : 8\nCPU part : 0xd08\n"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def parse_pins(text):
    return dict(re.findall(r"^([\w-]+)==([\w.]+)", text, re.MULTILINE))


def list_package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {member.filename: member.CRC for member in archive.infolist() if "dist-info" not in member.filename}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_an_install_outside_the_checkout_plays_and_provisions(
    source, wheel, tmp_path, photo_path, detector, recogniser, synthesiser
):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    if source == "git":
        commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.org commit -qm copy"
        run_command("sh", "-c", commit, cwd=copy)
        requirement = f"git+file://{copy}"
    else:
        run_command(*UV, "build", "--wheel", cwd=copy)
        (requirement,) = copy.glob("dist/*.whl")
    directories = {"UV_TOOL_DIR": str(tmp_path), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    run_command(
        *UV, "tool", "install", "--python", sys.executable, "-c", CONSTRAINTS, requirement, env=os.environ | directories
    )
    shutil.rmtree(copy)
    installed, libraries = tmp_path / "bin/regctl", next(tmp_path.glob("regctl/lib/*/site-packages"))
    assert not [name for name in (*TRAINING_LIBRARIES, "pip") if (libraries / name).exists()]

    resolved = run_command(installed, "resolve", photo_path, "the purple one", "--json", cwd=tmp_path)
    assert json.loads(resolved)["decision"] == "select"
    # What this copy would send to a Pi is what the checkout would send.
    build_script = "from pathlib import Path; from regctl.fleet.release import build_wheel; build_wheel(Path())"
    run_command(tmp_path / "regctl/bin/python", "-c", build_script, cwd=tmp_path)
    assert list_package_files(tmp_path / wheel.name) == list_package_files(wheel)
    if source == "wheel":  # both sources have now been shown to install the same files
        assert "--require-hashes" in run_command(installed, "provision", "--dry-run", cwd=tmp_path)
        with run_server("demo", program=installed) as get_address:
            assert get_http_status(get_address(), "/") == 200
        record_both_games(tmp_path, TABLE_IMAGE, ["the purple one", "no. the grey one"], detector)
        assert run_command(installed, "replay", ".", cwd=tmp_path).count(" won") == 2
        assert "word" in run_command(installed, "bench", "--only", "word", cwd=tmp_path)
        assert (
            "[train]" in subprocess.run([installed, "train", "x", "--out", "y"], capture_output=True, text=True).stderr
        )


def test_the_appliance_never_imports_regctl():
    assert not [
        path
        for path in (ROOT / "appliance").rglob("*.py")
        if "from regctl" in path.read_text() or "import regctl" in path.read_text()
    ]


@pytest.mark.parametrize("path", [CONSTRAINTS, PI_REQUIREMENTS], ids=["workstation", "pi"])
def test_the_pins_satisfy_the_project_and_name_no_index(path):
    text, extras = path.read_text(), PROJECT["optional-dependencies"].values() if path == CONSTRAINTS else []
    assert not re.search(r"://|^-", text, re.MULTILINE)
    pins = parse_pins(re.sub(r".*== 'darwin'\n", "", text))
    for requirement in map(Requirement, [line for lines in (PROJECT["dependencies"], *extras) for line in lines]):
        is_required = not requirement.marker or requirement.marker.evaluate({"sys_platform": "linux"})
        if is_required and requirement.name != "regctl":
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier


@pytest.mark.slow
def test_the_pi_has_a_hashed_wheel_for_every_dependency(wheel):
    resolved = run_command(*UV, "pip", "compile", *PI_PLATFORM, "-c", PI_REQUIREMENTS, "-", input=str(wheel))
    assert parse_pins(resolved) == parse_pins(PI_REQUIREMENTS.read_text())
    assert len(re.findall(r"==\S+ \\\n +--hash=sha256:", PI_REQUIREMENTS.read_text())) == len(parse_pins(resolved))


@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-manylinux_2_28", "aarch64-manylinux_2_28"])
@pytest.mark.slow
def test_a_workstation_needs_no_compiler(platform):
    target = ["--python-platform", platform, "--python-version", (ROOT / ".python-version").read_text().strip()]
    command = [
        *UV,
        "pip",
        "compile",
        *target,
        *WHEELS_ONLY,
        "-c",
        CONSTRAINTS,
        "--extra",
        "dev",
        ROOT / "pyproject.toml",
    ]
    pins = parse_pins(run_command(*command, env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "15.0"}))
    assert pins["vosk"] == ("0.3.44" if "darwin" in platform else parse_pins(CONSTRAINTS.read_text())["vosk"])


@pytest.mark.parametrize("entry_point", ["regctl.cli.main()", "regctl.see"])
def test_windows_is_refused_in_one_line(entry_point):
    script = f"import sys; sys.modules['fcntl'] = None; import regctl.cli; sys.platform = 'win32'; {entry_point}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode
    assert "WSL" in result.stderr.splitlines()[0 if "main" in entry_point else -1]


@pytest.mark.long
def test_a_replay_under_arm64_emulation(wheel, tmp_path, find_program, detector, recogniser, synthesiser):
    root, site = tmp_path / "root", tmp_path / "site"
    packages = "--include=python3,libstdc++6,libatomic1"
    run_command(find_program("mmdebstrap"), "--variant=extract", "--arch=arm64", packages, "trixie", root)
    (root / "lib").symlink_to("usr/lib")
    # The emulator would pass on the host's /proc/cpuinfo, and onnxruntime crashes on an x86 one.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(
        "".join(f"processor : {index}\n{PI_4_CPUINFO}\n" for index in range(os.cpu_count()))
    )
    run_command(*UV, "pip", "install", *PI_PLATFORM, "--target", site, "-r", PI_REQUIREMENTS, wheel)
    record_both_games(tmp_path, TABLE_IMAGE, ["the purple one", "no. the grey one"], detector)
    python = [find_program("qemu-aarch64-static"), "-cpu", "cortex-a72", "-L", root, root / "usr/bin/python3.13"]
    env = os.environ | {"PYTHONPATH": str(site), "PYTHONHOME": str(root / "usr")}
    assert run_command(*python, "-m", "regctl", "replay", ".", cwd=tmp_path, env=env).count(" won") == 2


@pytest.mark.parametrize("device", [[], ["table"]])
def test_a_dry_run_needs_no_pi_and_changes_nothing(device, tmp_path):
    env = {"REGCTL_SSH": "false", "REGCTL_ROOT": str(tmp_path)}
    steps = run_cli("provision", *device, "--display", "--dry-run", env=env).stdout
    assert all(step in steps for step in ("cage", "pip install", "systemctl restart regctl.service"))
    assert not list(tmp_path.iterdir())


class FakePi:
    """A Raspberry Pi OS directory tree behind the test's sshd. Its system commands only log their arguments."""

    def __init__(self, sshd):
        self.sshd, self.root, self.command_log = sshd, sshd.directory / "root", sshd.directory / "notes"
        for name, text in {
            "etc/os-release": "VERSION_CODENAME=trixie\n",
            "boot/firmware/config.txt": "[pi5]\n",
        }.items():
            (self.root / name).parent.mkdir(parents=True)
            (self.root / name).write_text(text)
        for name in ("apt-get", "useradd", "usermod", "systemctl", "journalctl", "systemd-tmpfiles", "sync"):
            self.write_command(name, f'echo {name} "$@" >>{self.command_log}')
        self.write_command("doctor", "true")
        self.write_command("regctl", "false")  # an upgrade must not depend on the installed agent
        self.write_command("sudo", 'exec "$@"')
        self.write_command("install", 'exec /usr/bin/install $(echo "$@" | sed "s/-o regctl -g regctl//")')
        # The release's Python is the tests' own. It skips pip and the check of the Pi's libraries.
        fake_cases = 'case "$*" in *pip*|*picamera2*) exit;; *doctor*) exec doctor;; esac'
        python_script = f'#!/bin/sh\\n{fake_cases}\\nexec {sys.executable} "$@"\\n'
        self.write_command(
            "python3",
            f"mkdir -p $5/bin; printf '{python_script}' >$5/bin/python; chmod +x $5/bin/python\n"
            f"ln -s {Path(sys.executable).with_name('regctl')} $5/bin",
        )

    def write_command(self, name, body):
        (self.sshd.directory / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.sshd.directory / "bin" / name).chmod(0o755)

    @property
    def current_release(self):
        return (self.root / "opt/regctl/current").readlink()


@pytest.mark.slow
def test_provisioning_is_idempotent_and_a_failed_upgrade_keeps_the_old_release(
    sshd, wheel, tmp_path, recogniser, synthesiser
):
    pi, options = FakePi(sshd), {"env": sshd.env, "stdin": subprocess.DEVNULL}
    outputs = [run_cli("provision", "table", "--wheel", wheel, "--display", **options).stdout for _ in range(2)]
    assert [("pip install" in text, "cp -r" in text) for text in outputs] == [(True, True), (False, False)]
    assert (pi.root / "boot/firmware/config.txt").read_text() == "[pi5]\n\n[all]\ninclude regctl-config.txt\n"
    assert "enabled = true" in (pi.root / "var/lib/regctl/settings.toml").read_text()
    assert "systemctl restart regctl.service" in pi.command_log.read_text()
    pi.write_command("doctor", "echo FAIL microphone; false")
    failed_run = run_cli("provision", "table", "--wheel", wheel, ok=False, **options)
    assert "is not ready" in failed_run.stderr
    assert "The table is running" not in failed_run.stdout

    old, newer = pi.current_release, tmp_path / wheel.name
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("regctl.dist-info/RECORD", "newer")
    unit = pi.root / "etc/systemd/system/regctl.service"
    unit.write_text("the old release's")
    pi.write_command("systemctl", f'[ "$1" != restart ] || [ "$(readlink {pi.root}/opt/regctl/current)" = {old} ]')
    assert "did not start" in run_cli("provision", "table", "--wheel", newer, ok=False, **options).stderr
    assert (pi.current_release, unit.read_text()) == (old, "the old release's")
    pi.write_command("systemctl", "true")
    (pi.root / "var/lib/regctl/active.json").write_text(json.dumps({"active": "0" * 64}))
    assert "cannot run the active bundle" in run_cli("provision", "table", "--wheel", newer, ok=False, **options).stderr
    assert pi.current_release == old
    assert "./card" in run_cli_expecting_error("provision", "./card")


@pytest.mark.slow
def test_provisioning_again_repairs_a_release_and_its_models(sshd, wheel, recogniser, synthesiser, refiner_directory):
    pi, options = FakePi(sshd), {"env": sshd.env, "stdin": subprocess.DEVNULL}
    run_cli("provision", "table", "--wheel", wheel, **options)
    damaged_release, models = pi.current_release, pi.root / "opt/regctl/models"
    voice, graph = models / get_model_files("en").piper_path, models / get_model_files("en").vosk_name / "graph/Gr.fst"
    with (damaged_release / "bin/python").open("a") as file:
        file.write("# one changed byte\n")
    with voice.open("r+b") as file:
        file.seek(2**24)
        file.write(b"still loads")
    graph.unlink()
    (decoder := models / refiner_directory.name / DECODER_FILE).write_bytes(b"")

    working_python = (sshd.directory / "bin/python3").read_text()
    pi.write_command("python3", "mkdir -p $5; false")
    run_cli("provision", "table", "--wheel", wheel, ok=False, **options)
    assert list(damaged_release.parent.iterdir()) == [pi.current_release] == [damaged_release]

    pi.write_command("python3", working_python)
    unused_encoder, previous_encoder = (models / f"{ENCODER_DIRECTORY_NAME[:-1]}{number}" for number in (0, 1))
    unused_encoder.mkdir()
    previous_encoder.mkdir()
    (damaged_release / "encoder.py").write_text(previous_encoder.name)
    assert "is damaged" in run_cli("provision", "table", "--wheel", wheel, **options).stdout
    assert "changed byte" not in (pi.current_release / "bin/python").read_text()
    assert voice.read_bytes() == ensure_piper_voice().read_bytes()
    assert graph.exists()
    assert decoder.read_bytes() == (refiner_directory / DECODER_FILE).read_bytes()
    assert sorted(models.glob("siglip*")) == [previous_encoder, models / ENCODER_DIRECTORY_NAME]


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("etc/os-release", "VERSION_CODENAME=bookworm\n", "regctl backup"),
        ("proc/mounts", "overlayroot / overlay rw 0 0\n", "disable_overlayfs"),
    ],
)
@pytest.mark.slow
def test_an_unsuitable_card_is_refused_before_anything_changes(sshd, tmp_path, name, text, advice):
    pi = FakePi(sshd)
    (pi.root / name).parent.mkdir(exist_ok=True)
    (pi.root / name).write_text(text)
    before = sorted(pi.root.rglob("*"))
    assert advice in run_cli_expecting_error(
        "provision", "table", env=sshd.env | {"REGCTL_MODELS": str(tmp_path / "models")}
    )
    assert sorted(pi.root.rglob("*")) == before
    assert not pi.command_log.exists()
    assert not (tmp_path / "models").exists()
