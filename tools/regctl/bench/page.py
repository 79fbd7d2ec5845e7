"""Time the page's messages through `regctl demo`: from sending one to receiving the state change it causes."""

import asyncio
import json
import subprocess
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import numpy as np

from appliance.app.web.server import IMAGE_TAG
from appliance.core.errors import DeviceError
from regctl.bench.compute import SEED, BenchmarkResults, create_description
from regctl.bench.processes import REGCTL_COMMAND
from regctl.simulation.tabletop import FRAME_SHAPE, RenderedTable

PIECE_COUNT, WORD_COUNT = 14, 15  # at scale 1
REPEAT_COUNT = 7
TIMEOUT_SECONDS = 60


class PageClient:
    """A WebSocket client that acts as the page, and records each message's latency in seconds."""

    def __init__(self, connection: aiohttp.ClientWebSocketResponse) -> None:
        self._connection = connection
        self.state: dict[str, Any] = {"objects": []}
        self.latencies: dict[str, list[float]] = {}

    async def wait_until(self, condition: Callable[[], bool] | None) -> None:
        """Receive messages until `condition()` is true, or until the next image if `condition` is None."""
        async with asyncio.timeout(TIMEOUT_SECONDS):  # not `receive`'s own timeout, which each ping restarts
            while not (condition and condition()):
                message = (await self._connection.receive()).data
                if isinstance(message, str):
                    self.state = json.loads(message)
                elif not condition and message.startswith(IMAGE_TAG):
                    return

    async def time_message(self, name: str, condition: Callable[[], bool] | None, **message: Any) -> None:
        """Send `message`, and record under `name` the time until `condition` holds."""
        await asyncio.sleep(0.1)
        start_time = time.monotonic()
        await self._connection.send_json(message)
        await self.wait_until(condition)
        self.latencies.setdefault(name, []).append(time.monotonic() - start_time)

    async def play_round(self, text: str, x: float, y: float) -> None:
        """Time each message of one round of Find, which describes with `text` and picks up the piece at (`x`, `y`)."""
        object_count = len(self.state["objects"])
        await self.time_message("a press", lambda: self.state["game"] == "find", do="press", button="green")
        await self.wait_until(lambda: self.state["button_mode"] != "skip")  # the first prompt would clear typed text
        await self.time_message("typed words", lambda: bool(self.state["partial"]), do="typing", text=text)
        await self._connection.send_json({"do": "grab", "x": x, "y": y})
        await self.time_message("a drag", None, do="drag", x=x, y=y)
        await self.time_message("a pick-up", lambda: self.state["game"] == "idle", do="lift")
        await self._connection.send_json({"do": "typing", "text": ""})
        await self.time_message("a put-back", lambda: len(self.state["objects"]) >= object_count, do="put_back")


async def _play_rounds(url: str, piece_count: int, word_count: int) -> dict[str, list[float]]:
    x, y = np.divide(RenderedTable(piece_count, SEED).pieces[0].find_interior_point(), FRAME_SHAPE[::-1])
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{url}live") as connection:
        client = PageClient(connection)
        await client.wait_until(lambda: bool(client.state["objects"]))
        for _ in range(REPEAT_COUNT):
            await client.play_round(create_description(word_count), x, y)
        return client.latencies


def benchmark_page() -> BenchmarkResults:
    """Time the page's messages at the default size and at ten times that size."""
    results: BenchmarkResults = {}
    for scale_factor in (1, 10):
        for name, seconds in _measure_demo(PIECE_COUNT * scale_factor, WORD_COUNT * scale_factor).items():
            median_ms = round(1000 * float(np.median(seconds)))
            results.setdefault(f"page, {name}", {})[f"median_ms_x{scale_factor}"] = median_ms
    return results


def _measure_demo(piece_count: int, word_count: int) -> dict[str, list[float]]:
    options = f"--no-browser --port 0 --seed {SEED} --pieces {piece_count}".split()
    with subprocess.Popen([*REGCTL_COMMAND, "demo", *options], stdout=subprocess.PIPE, text=True) as demo:
        assert demo.stdout
        try:
            url = next(word for word in demo.stdout.readline().split() if word.startswith("http"))
            return asyncio.run(_play_rounds(url, piece_count, word_count))
        except TimeoutError:
            raise DeviceError(f"the demo with {piece_count} pieces did not respond in {TIMEOUT_SECONDS} s") from None
        finally:
            demo.terminate()
