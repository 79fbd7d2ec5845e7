#!/bin/bash
# Runs once inside the new Debian tree, and makes it look like a freshly written Raspberry Pi OS Lite.
set -euo pipefail
source_directory=$(dirname "$0")
kernel=$(ls /lib/modules)
series=${kernel%.*}
work_directory=$(mktemp -d)
cd "$work_directory"

# Debian's kernel leaves out gpio-sim and its interrupt simulator, and v4l2loopback is not part of any kernel.
build_modules() {
  apt-get download "linux-source-$series" v4l2loopback-dkms
  dpkg -x linux-source-*.deb source
  dpkg -x v4l2loopback-dkms*.deb source
  mkdir modules
  tar -xf source/usr/src/linux-source-*.tar.xz -C modules --transform 's|.*/||' --wildcards \
    '*/drivers/gpio/gpio-sim.c' '*/drivers/gpio/gpiolib.h' '*/kernel/irq/irq_sim.c'
  cp source/usr/src/v4l2loopback-*/*.[ch] modules
  # A module may not look up an interrupt's descriptor, and must name its licence.
  sed -i 's/handle_simple_irq(irq_to_desc(irqnum))/generic_handle_irq(irqnum)/' modules/irq_sim.c
  printf '#include <linux/module.h>\nMODULE_LICENSE("GPL");\n' >>modules/irq_sim.c
  echo 'obj-m := gpio-sim.o irq_sim.o v4l2loopback.o' >modules/Kbuild
  make -s -C "/lib/modules/$kernel/build" M="$work_directory/modules" modules
  install -D -t "/lib/modules/$kernel/extra" modules/*.ko
  depmod "$kernel"
}

build_package() {
  mkdir -p "$1/DEBIAN"
  printf 'Package: %s\nVersion: %s\nArchitecture: all\nDepends: %s\nMaintainer: none\nDescription: fake\n' "$@" >"$1/DEBIAN/control"
  dpkg-deb --build "$1" /srv/raspberrypi
}

# Raspberry Pi's own repository is replaced by three packages. lgpio and gpiozero are the real ones.
build_repository() {
  local site=usr/lib/python3/dist-packages
  mkdir -p /srv/raspberrypi
  PYPI=1 pip install --quiet --no-deps --no-build-isolation --target python3-lgpio/$site lgpio==0.2.2.0
  pip install --quiet --no-deps --target python3-gpiozero/$site gpiozero==2.0.1
  # gpiozero reads the board's revision code, which only a Pi's kernel provides. Importing lgpio sets a Pi 5's.
  printf '\nimport gpiozero.pins.local\ngpiozero.pins.local.get_pi_revision = lambda: 0xD04170\n' >>python3-lgpio/$site/lgpio.py
  install -D "$source_directory/picamera2.py" python3-picamera2/$site/picamera2.py
  build_package python3-lgpio 0.2.2 python3
  build_package python3-gpiozero 2.0.1 'python3-colorzero, python3-pkg-resources'
  build_package python3-picamera2 0.3.38 python3-numpy
  (cd /srv/raspberrypi && dpkg-scanpackages . >Packages)
  echo 'deb [trusted=yes] file:/srv/raspberrypi ./' >/etc/apt/sources.list.d/raspberrypi.list
  dpkg -i /srv/raspberrypi/python3-{lgpio,gpiozero}_*.deb
}

# Reading the index's pages takes minutes under emulation, so pip is given the same wheels from a directory.
fetch_wheels() {
  pip download --quiet --only-binary :all: --no-binary srt --dest /srv/wheels -r "$source_directory/requirements.txt"
  # The upgrade test first installs release 549b3ec, which constrains these.
  pip download --quiet --only-binary :all: --dest /srv/wheels onnxruntime==1.22.1 'opencv-python-headless<5' numpy==2.2.4
  printf 'no-index = true\nfind-links = /srv/wheels\n' >>/etc/pip.conf
}

configure_system() {
  groupadd --system gpio
  useradd --create-home --shell /bin/bash --groups sudo,adm,audio,video,gpio,render pi
  echo pi:raspberry | chpasswd
  install -d -o pi -g pi /home/pi/.ssh
  install -o pi -g pi "$source_directory/key.pub" /home/pi/.ssh/authorized_keys
  # The test controls the fakes as root. The product is only ever given pi's login.
  install -D "$source_directory/key.pub" /root/.ssh/authorized_keys
  echo 'SUBSYSTEM=="gpio", GROUP="gpio", MODE="0660"' >/etc/udev/rules.d/99-gpio.rules
  install -D /dev/null /boot/firmware/config.txt
  mkdir -p /etc/systemd/journald.conf.d
  printf '[Journal]\nStorage=volatile\n' >/etc/systemd/journald.conf.d/40-rpi-volatile-storage.conf
  rm -rf /var/log/journal
  echo table >/etc/hostname
  echo '127.0.0.1 localhost table' >/etc/hosts
  echo '/dev/vda / ext4 defaults,noatime 0 1' >/etc/fstab
  printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\n' >/etc/systemd/network/wired.network
  cp "$source_directory"/*.service /etc/systemd/system
  systemctl enable systemd-networkd.service fake-{hardware,camera,audio}.service
  systemctl mask systemd-networkd-wait-online.service apt-daily.timer apt-daily-upgrade.timer
}

# The machine running the tests may reach its packages through a cache with its own certificate.
cp "$source_directory/ca-certificates.crt" /etc/ssl/certs/ca-certificates.crt
# Compiling every installed module ahead would take minutes under emulation.
printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\nno-compile = false\ndisable-pip-version-check = true\n' >/etc/pip.conf
build_modules
build_repository
fetch_wheels
configure_system
rm -rf "$work_directory"
