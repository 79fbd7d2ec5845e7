"""A gpiozero pin factory for the Pi's 40-pin header, through lgpio. Importing this module requires lgpio."""

from pathlib import Path

import lgpio
from gpiozero.pins.lgpio import LGPIOFactory, LGPIOPin
from gpiozero.pins.local import LocalPiFactory

from appliance.core.errors import DeviceError

HEADER_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")  # a Pi 5, a Pi 4, and older boards


def open_header() -> tuple[int, int]:
    """Return the header's chip number and lgpio handle. The number varies between kernels; the label does not."""
    rejected_chips = []
    for path in sorted(Path("/dev").glob("gpiochip*")):
        number = int(path.name.removeprefix("gpiochip"))
        try:
            handle = lgpio.gpiochip_open(number)
        except lgpio.error:
            rejected_chips.append(f"{path.name}, which cannot be opened")
            continue
        *_, label = lgpio.gpio_get_chip_info(handle)
        if label in HEADER_LABELS:
            return number, handle
        lgpio.gpiochip_close(handle)
        rejected_chips.append(label)
    raise DeviceError(f"no GPIO chip is a Pi's header; found: {'; '.join(rejected_chips) or 'none'}")


class HeaderFactory(LGPIOFactory):  # type: ignore[misc]
    """An LGPIOFactory that finds the header's GPIO chip by label."""

    def __init__(self) -> None:
        # LGPIOFactory.__init__ is skipped: in gpiozero 2.0.1 it opens chip 0 or 4 regardless of its argument.
        LocalPiFactory.__init__(self)
        self._chip, self._handle = open_header()
        self.pin_class = LGPIOPin
