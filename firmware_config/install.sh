#!/usr/bin/env bash
# Installs the release in this script's directory. `regctl provision` sends both and runs this as root.
# The new release is built and tested next to the old one, and a single rename switches between them.
set -euo pipefail

source_directory=$(cd "$(dirname "$0")" && pwd)
root=${REGCTL_ROOT:-}  # a prefix for every path, for installing into a test tree
owner='' display=false dry_run=false check_only=false
while (($#)); do
  case $1 in
    --owner) owner=$2; shift ;;
    --display) display=true ;;
    --dry-run) dry_run=true ;;
    --check-system) check_only=true ;;
    *) echo "install.sh: unknown option $1" >&2; exit 2 ;;
  esac
  shift
done

install_directory=$root/opt/regctl
state_directory=$root/var/lib/regctl
unit=/etc/systemd/system/regctl.service
display_unit=/etc/systemd/system/regctl-display.service
# TMPDIR, since Trixie's /tmp is in memory and pip unpacks hundreds of megabytes.
export REGCTL_MODELS=$install_directory/models ORT_DISABLE_TELEMETRY=1 PIP_DISABLE_PIP_VERSION_CHECK=1 TMPDIR=/var/tmp
umask 022

exit_with_error() { echo "regctl: $*" >&2; exit 1; }
run_step() { echo "+ $*"; $dry_run || "$@"; }
# Runs a read-only test of the system. A dry run assumes a new Pi, so every test fails there.
probe_system() { ! $dry_run && "$@" &>/dev/null; }
install_file() { run_step install -D -m "${3:-644}" "$source_directory/$1" "$root$2"; }

# `regctl provision` also runs this alone and unprivileged, before it sends anything.
check_system() {
  local codename
  codename=$(sed -n 's/^VERSION_CODENAME=//p' "$root/etc/os-release")
  [[ $codename == trixie ]] || exit_with_error "this needs Raspberry Pi OS Trixie, and the card has '$codename'; nothing was changed." \
    'Save its data with `regctl backup`, write Trixie with Imager 2, provision it, and run `regctl restore`'
  [[ $(getconf LONG_BIT) == 64 ]] || exit_with_error "this needs the 64-bit Raspberry Pi OS"
  ! grep -qs '^[^ ]* / overlay ' "$root/proc/mounts" ||
    exit_with_error "the root file system is an overlay, which discards all writes at power-off; run: sudo raspi-config nonint disable_overlayfs && sudo reboot"
}

are_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]]; }

# An upgrade keeps the display unit, once it has been installed.
has_display() { $display || probe_system test -e "$root$display_unit"; }

install_packages() {
  # These come from apt because they must match the system, and because pip would have to compile them.
  local packages=(python3-venv python3-pip python3-setuptools python3-picamera2 python3-lgpio python3-gpiozero python3-pyaudio libatomic1 polkitd alsa-utils)
  if has_display; then packages+=(cage chromium kbd); fi
  if ! probe_system are_installed "${packages[@]}"; then
    run_step apt-get update
    run_step env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${packages[@]}"
  fi
}

create_service_user() {
  probe_system id regctl || run_step useradd --system --user-group --no-create-home --home-dir /var/lib/regctl --shell /usr/sbin/nologin regctl
  run_step usermod -aG video,audio,gpio,render regctl
  # The owner shares the state directory, and so deploys without root.
  run_step usermod -aG regctl "$owner"
  run_step install -d -m 2770 -o regctl -g regctl "$state_directory"
  probe_system test -e "$state_directory/settings.toml" || run_step install -m 660 -o regctl -g regctl "$source_directory/settings.toml" "$state_directory/settings.toml"
}

check_libraries() { "$1/bin/python" -c 'import cv2, onnxruntime, picamera2, piper_tts, pyaudio, vosk'; }

# SHA256SUMS is written last, so an interrupted build has none.
verify_release() { (cd "$1" && sha256sum --check --quiet --strict SHA256SUMS) && check_libraries "$1"; }

# Sets `release`. A rebuild goes into a new directory, so that a failure leaves the running release as it is.
build_release() {
  for release in "$install_directory/releases/$release_name"-*; do
    if probe_system verify_release "$release"; then return; fi
    [[ $dry_run == true || ! -d $release ]] || echo "$release is damaged or incomplete, and is built again."
  done
  release=$install_directory/releases/$release_name-$($dry_run && echo BUILD || echo "$SRANDOM")
  $dry_run || trap 'rm -rf "$release"' EXIT
  # The system's pip serves every release; a copy for each would only cost time and disk space.
  run_step python3 -m venv --without-pip --system-site-packages "$release"
  # srt, which vosk requires, is pure Python but has no wheel. apt's setuptools builds it, so nothing unpinned is fetched.
  run_step "$release/bin/python" -m pip install --quiet --require-hashes --no-deps --only-binary :all: --no-binary srt --use-pep517 --no-build-isolation -r "$source_directory/requirements.txt"
  run_step "$release/bin/python" -m pip install --quiet --no-index "$source_directory"/regctl-*.whl
  run_step check_libraries "$release" || exit_with_error "the new release's libraries do not load"
  run_step record_checksums "$release"
  run_step sync
  trap - EXIT
}

record_checksums() {
  (cd "$1" && find . -type f ! -name 'SHA256SUMS*' -exec sha256sum {} + >SHA256SUMS.part && mv SHA256SUMS.part SHA256SUMS)
}

# The workstation has verified the models that it sent. `regctl models` verifies or downloads the others.
install_models() {
  local model target
  run_step mkdir -p "$REGCTL_MODELS"
  for model in "$source_directory"/models/*; do
    target=$REGCTL_MODELS/${model##*/}
    [[ -d $model ]] || continue
    if probe_system diff -rq -x SHA256SUMS "$model" "$target"; then continue; fi
    run_step rm -rf "$REGCTL_MODELS/.staging"
    run_step cp -r --no-preserve=all "$model" "$REGCTL_MODELS/.staging"
    run_step sync
    run_step rm -rf "$target"
    run_step mv "$REGCTL_MODELS/.staging" "$target"
  done
  run_step "$release/bin/regctl" models
  run_step chmod -R a+rX "$REGCTL_MODELS"
}

test_release() {
  run_step "$release/bin/python" -m appliance.app.trial --state "$state_directory" || exit_with_error "the new release cannot run the active bundle or settings"
}

configure_system() {
  local boot=$root/boot/firmware journal_conf=/etc/systemd/journald.conf.d/regctl.conf
  install_file regctl-poweroff.rules /etc/polkit-1/rules.d/50-regctl-poweroff.rules
  install_file regctl-command.sh /usr/local/bin/regctl 755
  run_step cp "$source_directory/regctl-config.txt" "$boot/regctl-config.txt"
  if ! probe_system grep '^include regctl-config.txt' "$boot/config.txt"; then
    run_step sh -c 'printf "\n[all]\ninclude regctl-config.txt\n" >>"$1"' - "$boot/config.txt"
  fi
  if ! probe_system cmp "$source_directory/regctl-journal.txt" "$root$journal_conf"; then
    install_file regctl-journal.txt $journal_conf
    run_step systemctl restart systemd-journald.service
    run_step journalctl --flush
  fi
  # journald creates its directory for root only. This applies the ACLs now instead of at the next boot.
  run_step systemd-tmpfiles --create --prefix /var/log/journal
  if has_display; then
    probe_system id regctl-display || run_step useradd --system --user-group --create-home --home-dir /var/lib/regctl-display --groups video,render,input --shell /usr/sbin/nologin regctl-display
    install_file regctl-display.service $display_unit
  fi
  if $display; then
    run_step "$release/bin/regctl" config "$state_directory" display.enabled=true
  fi
}

link_current_release() {
  run_step ln -sfn "$1" "$install_directory/next"
  run_step mv -T "$install_directory/next" "$install_directory/current"
  run_step sync
}

switch_release() {
  local previous_release old_release
  previous_release=$($dry_run || readlink "$install_directory/current" || true)
  if probe_system test -e "$root$unit"; then run_step cp "$root$unit" "$source_directory/previous.service"; fi
  # A release starts from its predecessor's unit, but not the reverse. So the unit is replaced second and restored
  # first, and the service starts after a power cut at any step.
  link_current_release "$release"
  install_file regctl.service $unit
  run_step sync
  run_step systemctl daemon-reload
  run_step systemctl enable regctl.service
  # The restart returns when the service has sent READY=1.
  if ! run_step systemctl restart regctl.service; then
    if [[ -n $previous_release ]]; then
      [[ ! -e $source_directory/previous.service ]] || install_file previous.service $unit
      run_step sync
      link_current_release "$previous_release"
      run_step systemctl daemon-reload
      run_step systemctl restart regctl.service
    fi
    exit_with_error "the new release did not start; see: journalctl -u regctl"
  fi
  if $display; then run_step systemctl enable regctl-display.service; fi
  if $display || probe_system systemctl is-enabled regctl-display.service; then
    run_step systemctl restart regctl-display.service
  fi
  if $dry_run || [[ $previous_release == "$release" ]]; then return; fi
  for old_release in "$install_directory"/releases/*; do
    [[ ! -d $old_release || $old_release == "$release" || $old_release == "$previous_release" ]] || run_step rm -rf "$old_release"
  done
  remove_superseded_models
}

# A converted model's directory is NAME-FORMAT. One that was sent in another format stays while a release names it.
remove_superseded_models() {
  local model old_model
  for model in "$source_directory"/models/*-[0-9]; do
    model=${model##*/}
    for old_model in "$REGCTL_MODELS/${model%-*}"-[0-9]; do
      [[ -d $old_model && ${old_model##*/} != "$model" ]] || continue
      probe_system grep -rqF --include='*.py' "${old_model##*/}" "$install_directory/releases" || run_step rm -rf "$old_model"
    done
  done
}

# A hardware fault must not roll the release back, so this runs last and has its own exit status.
run_doctor() {
  run_step "$release/bin/python" -P -m appliance doctor --state "$state_directory" || exit 3
  if $dry_run; then echo "Dry run: nothing was changed."; else echo "The table is running. It sees, hears and speaks."; fi
}

# A dry run shows the steps for a new Pi. It runs on the workstation, so it must not inspect the system.
if $dry_run; then
  source_directory=SOURCE release_name=RELEASE
  echo "The steps for a new Pi with Trixie:"
else
  check_system
  if $check_only; then exit; fi
  release_name=$(cat "$source_directory/release")
fi
install_packages
create_service_user
build_release
install_models
test_release
configure_system
switch_release
run_doctor
