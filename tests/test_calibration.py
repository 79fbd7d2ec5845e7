"""`calibrate` reports whenever it discards the background image."""

import re

import pytest
from harness import raises_caused_by

from appliance.control import socket_client
from appliance.control.calibration import EMPTY_TABLE_DISCARDED, calibrate_device
from appliance.storage.state import StateDirectory

pytestmark = pytest.mark.slow


@pytest.fixture
def state(tmp_path, photo_path):
    calibrate_device(tmp_path, None, None, photo_path, True, tmp_path / "out.png")
    return StateDirectory(tmp_path)


@pytest.mark.parametrize(
    ("area", "visitor", "empty", "is_retained"),
    [
        ("5,5,95,95", None, False, False),
        (None, "top", False, False),
        ("0,0,100,100", "bottom", False, True),
        (None, "top", True, True),
    ],
)
def test_the_advice_reports_a_discarded_background(state, photo_path, area, visitor, empty, is_retained):
    advice = calibrate_device(state.directory, area, visitor, photo_path, empty, state.directory / "out.png")["advice"]
    assert (state.empty_table_path.exists(), EMPTY_TABLE_DISCARDED not in advice) == (is_retained, is_retained)


def test_an_error_after_saving_the_side_reports_the_discarded_background(state, monkeypatch):
    monkeypatch.setattr(socket_client, "START_TIMEOUT_SECONDS", 0)
    with (
        state.acquire_instance_lock(),
        raises_caused_by(socket_client.NotListeningError, match=re.escape(EMPTY_TABLE_DISCARDED)),
    ):
        calibrate_device(state.directory, None, "top", None, False, state.directory / "out.png")
    assert not state.empty_table_path.exists()
