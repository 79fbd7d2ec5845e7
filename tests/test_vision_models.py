"""The doctor's check of the converted vision models."""

import shutil

import pytest
from conftest import skip_or_fail

from appliance.core.errors import DeviceError, InputError
from appliance.storage.vision_models import VISION_MODELS, check_vision_model
from regctl.data.vision_models import ensure_vision_model


@pytest.mark.slow
@pytest.mark.parametrize("role", VISION_MODELS)
def test_a_missing_model_gets_advice_and_a_changed_byte_is_a_fault(role, tmp_path, monkeypatch):
    monkeypatch.delenv(f"REGCTL_{role.upper()}", raising=False)
    try:
        installed_directory = ensure_vision_model(role, verify=True)
    except DeviceError as error:
        skip_or_fail(error)
    monkeypatch.setenv("REGCTL_MODELS", str(tmp_path))
    assert "regctl models" in check_vision_model(role)
    directory = shutil.copytree(installed_directory, tmp_path / VISION_MODELS[role].directory_name)
    assert str(directory) in check_vision_model(role)
    with max(directory.iterdir(), key=lambda path: path.stat().st_size).open("r+b") as file:
        file.seek(2**22)
        file.write(b"still loads")
    with pytest.raises(InputError, match="checksums"):
        check_vision_model(role)
