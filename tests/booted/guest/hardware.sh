#!/bin/bash
# Gives the virtual machine a Pi 5's header, a webcam and a speakerphone, each from a kernel driver.
set -euo pipefail

# Five other chips come first, so that the header is neither gpiochip0 nor gpiochip4.
modprobe gpio-sim
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
for label in gpio-brcmstb@{1..5} pinctrl-rp1; do
  chip=/sys/kernel/config/gpio-sim/$label
  mkdir -p "$chip/bank"
  echo "$label" >"$chip/bank/label"
  echo 54 >"$chip/bank/num_lines"
  echo 1 >"$chip/live"
done
ln -s "/sys/devices/platform/$(cat "$chip/dev_name")/$(cat "$chip/bank/chip_name")" /run/header

# Not /dev/video0, which on a Pi often belongs to the ribbon camera's port.
modprobe v4l2loopback video_nr=8
# What device 0 plays, device 1 records, and the other way round. The appliance uses device 0, and audio.py device 1.
modprobe snd-aloop pcm_substreams=1
udevadm settle
