"""Build a Debian disk image with the packages of Raspberry Pi OS Lite, and without regctl."""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

ROOT = Path(__file__).parents[2]
GUEST = Path(__file__).with_name("guest")
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
REQUIREMENTS = ROOT / "firmware_config/requirements.txt"
SUITE = "trixie"
DISK_SIZE = "6G"
LITE_PACKAGES = """
    alsa-utils build-essential ca-certificates dbus e2fsprogs iproute2 kmod libpam-systemd openssh-server polkitd
    procps python3 python3-colorzero python3-pkg-resources python3-venv sudo systemd-sysv udev xz-utils
""".split()
BUILD_PACKAGES = "python3-dev python3-pip python3-setuptools python3-wheel swig".split()
# A small initramfs is quick to make and to unpack.
INITRAMFS_HOOK = (
    'mkdir -p "$1/etc/initramfs-tools/conf.d" && echo MODULES=list >"$1/etc/initramfs-tools/conf.d/small"'
    ' && printf "virtio_pci\\nvirtio_blk\\next4\\n" >"$1/etc/initramfs-tools/modules"'
)


def build_image(architecture):
    """Return a directory with the disk, kernel, initrd and SSH keys. It is cached until its sources change."""
    sources = [Path(__file__), *sorted(GUEST.glob("*.*")), CERTIFICATES, REQUIREMENTS]
    source_bytes = b"".join(path.read_bytes() for path in sources)
    cache = Path(platformdirs.user_cache_dir("regctl-test")) / "booted"
    directory = cache / f"{SUITE}-{architecture}-{hashlib.sha256(source_bytes).hexdigest()[:12]}"
    if not directory.exists():
        for outdated in cache.glob(f"{SUITE}-{architecture}-*"):
            shutil.rmtree(outdated)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work_directory:
            bootstrap_debian(architecture, Path(work_directory, "root"))
            pack_image(Path(work_directory, "root"), Path(work_directory, "image"))
            Path(work_directory, "image").rename(directory)
    return directory


def bootstrap_debian(architecture, root):
    packages = [*LITE_PACKAGES, *BUILD_PACKAGES, f"linux-image-{architecture}", f"linux-headers-{architecture}"]
    run_command(
        "mmdebstrap",
        "--variant=apt",
        f"--architectures={architecture}",
        f"--include={','.join(packages)}",
        # The guest's clock falls behind, and a package cache may serve lists that are past their date.
        '--aptopt=Acquire::Check-Date "false"',
        '--aptopt=Acquire::Languages "none"',
        "--skip=cleanup/apt/lists,check/qemu",
        f"--setup-hook={INITRAMFS_HOOK}",
        SUITE,
        root,
    )


def pack_image(root, directory):
    directory.mkdir()
    fakes_directory = shutil.copytree(GUEST, root / "opt/fakes", dirs_exist_ok=True)
    run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "key")
    shutil.copy(directory / "key.pub", fakes_directory)
    shutil.copy(CERTIFICATES, fakes_directory)
    shutil.copy(REQUIREMENTS, fakes_directory)
    run_command("env", "-i", "PATH=/usr/sbin:/usr/bin", "chroot", root, "bash", "/opt/fakes/prepare.sh")
    (root / "etc/resolv.conf").write_text("nameserver 10.0.2.3\n")  # QEMU's own, which asks the host's
    shutil.copy(root / "etc/ssh/ssh_host_ed25519_key.pub", directory / "host.pub")
    shutil.copy(next(root.glob("boot/vmlinuz-*")), directory / "kernel")
    shutil.copy(next(root.glob("boot/initrd.img-*")), directory / "initrd")
    run_command("mke2fs", "-q", "-t", "ext4", "-d", root, directory / "disk", DISK_SIZE)


def run_command(*command):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
