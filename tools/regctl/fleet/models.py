"""Download and verify the speech and vision models. The appliance can run without any of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from appliance.core.errors import RegError
from appliance.speech.models import ensure_piper_voice, ensure_vosk_model
from appliance.storage.vision_models import list_enabled_roles
from regctl.data.vision_models import ensure_vision_model

SPEECH_MODELS = {"voice": ensure_piper_voice, "recogniser": ensure_vosk_model}


def prepare_vision_models() -> list[str]:
    """Download and convert each vision model that is missing. Return the error message of each that failed."""
    return list(_ensure_models(_get_vision_installers(), verify=False)[1].values())


def verify_models() -> tuple[dict[str, Path], dict[str, str]]:
    """Verify each model, and download it if it is missing or damaged. Return the paths and the errors, by role."""
    return _ensure_models({**SPEECH_MODELS, **_get_vision_installers()}, verify=True)


def _get_vision_installers() -> dict[str, Callable[..., Path]]:
    return {role: partial(ensure_vision_model, role) for role in list_enabled_roles()}


def _ensure_models(installers: dict[str, Callable[..., Path]], verify: bool) -> tuple[dict[str, Path], dict[str, str]]:
    paths, errors = {}, {}
    for role, install in installers.items():
        try:
            paths[role] = install(verify=verify)
        except RegError as error:
            errors[role] = str(error)
    return paths, errors
