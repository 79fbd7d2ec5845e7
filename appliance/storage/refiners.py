"""Access to the slow pass's model in the models directory, which may not be installed."""

from appliance.core.errors import DeviceError
from appliance.core.runtime import get_background_thread_count, get_models_directory
from appliance.storage.vision_models import REMEDY
from appliance.vision.refiner import Refiner, find_refiner, is_refiner_disabled

NO_REFINER_MESSAGE = f"the refiner is missing, so objects that touch may be seen as one; {REMEDY}"


def load_installed_refiner() -> Refiner | None:
    """Return the installed refiner for a background worker, or None if it is disabled.

    Raise DeviceError if it is missing.
    """
    if directory := find_refiner(get_models_directory()):
        return Refiner(directory, get_background_thread_count())
    if is_refiner_disabled():
        return None
    raise DeviceError(NO_REFINER_MESSAGE)
