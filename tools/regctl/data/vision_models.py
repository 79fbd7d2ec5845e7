"""Install the vision models on the workstation when they are first needed."""

import contextlib
import os
import time
from functools import cache
from pathlib import Path

from appliance.core.errors import DeviceError
from appliance.core.runtime import get_models_directory
from appliance.storage.vision_models import VISION_MODELS, list_enabled_roles
from regctl.progress import print_notice

RETRY_DELAY_SECONDS = 3600  # after a failed download; each attempt can take half a minute with no network


def ensure_vision_model(role: str, verify: bool = False) -> Path:
    """Return the directory of `role`, a key of VISION_MODELS, after installing it if it is missing.

    With `verify`, a damaged one is replaced. Raise RegError, with the steps to add it by hand, if that fails.
    """
    from regctl.training.vision.encoder import ensure_encoder
    from regctl.training.vision.refiner import ensure_refiner

    return {"encoder": ensure_encoder, "refiner": ensure_refiner}[role](verify)


def find_or_install_model(role: str) -> Path | None:
    """Return the directory of `role`, installing it if it is missing, or None after a notice if it is out of reach."""
    if role not in list_enabled_roles():
        return None
    return VISION_MODELS[role].find(get_models_directory()) or _try_installation(role, get_models_directory())


@cache
def _try_installation(role: str, models_directory: Path) -> Path | None:
    failure_path = models_directory / f".failed-{role}"
    with contextlib.suppress(OSError):
        if 0 <= time.time() - failure_path.stat().st_mtime < RETRY_DELAY_SECONDS and not _has_override(role):
            print_notice(f"There is no {role}, so {VISION_MODELS[role].limitation}; `regctl models` adds it")
            return None
    try:
        return ensure_vision_model(role)
    except (DeviceError, OSError) as error:
        print_notice(f"Continuing without the {role}: {error}")
        with contextlib.suppress(OSError):
            failure_path.touch()
        return None


def _has_override(role: str) -> bool:
    """Weights that the user has named since the failure need no download."""
    return bool(os.environ.get(f"REGCTL_{role.upper()}"))
