"""The stored image of the empty play area, which lets vision subtract a patterned background."""

import logging

from appliance.core.arrays import RgbImage
from appliance.core.errors import InputError
from appliance.core.files import write_atomically
from appliance.storage.state import StateDirectory
from appliance.vision.image_io import encode_png, read_image

log = logging.getLogger(__name__)


def read_empty_table(state: StateDirectory) -> RgbImage | None:
    """Return the background image of `state`, or None if it is missing or corrupt: the games work without it."""
    if not state.empty_table_path.exists():
        return None
    try:
        return read_image(state.empty_table_path)
    except (InputError, OSError) as error:
        log.warning("%s; continuing without the background image", error)
        return None


def write_empty_table(state: StateDirectory, image: RgbImage) -> None:
    """Store the RGB `image` as the background image of `state`."""
    write_atomically(state.empty_table_path, encode_png(image))
