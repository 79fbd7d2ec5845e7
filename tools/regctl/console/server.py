"""Serve the console on loopback, under a secret URL path that is printed only to the terminal."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from pydantic import ValidationError, validate_call

from appliance.app.web.loopback import HEADERS, ServerThread
from appliance.core.errors import RegError, format_validation_error
from regctl.console.actions import ACTIONS, Console
from regctl.console.documents import DOCUMENTS
from regctl.extras import describe_missing_module

STATIC_DIRECTORY = Path(__file__).parent
STATIC_FILES = {"": STATIC_DIRECTORY / "console.html"} | {
    path.name: path for path in [STATIC_DIRECTORY / "console.css", *STATIC_DIRECTORY.glob("*.js")]
}
# A report has inline styles and images, and may run no script.
DOCUMENT_HEADERS = HEADERS | {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}
MAX_REQUEST_BYTES = 64 * 2**20  # a photo of 45 MB, in base 64


class ConsoleServer:
    """Serves the console for `device` and the directory `rounds` at `url`. A `port` of 0 selects a free one."""

    def __init__(self, device: str, rounds: Path, port: int) -> None:
        self._console = Console(device, rounds)
        self._actions = {name: validate_call(getattr(self._console, name)) for name in ACTIONS}
        secret = secrets.token_urlsafe(24)
        routes = [
            *(web.get(f"/{secret}/{name}", _handle_static_file) for name in STATIC_FILES),
            *(web.get(f"/{secret}/{name}", self._handle_document) for name in DOCUMENTS),
            *(web.post(f"/{secret}/do/{name}", self._handle_action) for name in ACTIONS),
            web.get(f"/{secret}/image/{{id}}", self._handle_image),
        ]
        self._server = ServerThread(routes, port, MAX_REQUEST_BYTES)
        self.url = f"{self._server.url}{secret}/"

    def close(self) -> None:
        """Stop the server thread."""
        self._server.close()

    async def _handle_action(self, request: web.Request) -> web.StreamResponse:
        try:
            arguments = await request.json()
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            raise web.HTTPBadRequest(text="the request is not a JSON object", headers=HEADERS)
        action = self._actions[_get_resource_name(request)]
        return web.json_response(await _run_in_thread(lambda: action(**arguments)), headers=HEADERS)

    async def _handle_image(self, request: web.Request) -> web.StreamResponse:
        jpeg_bytes = await _run_in_thread(lambda: self._console.archive.read_image(request.match_info["id"]))
        if jpeg_bytes is None:
            raise web.HTTPNotFound
        return web.Response(body=jpeg_bytes, content_type="image/jpeg", headers=HEADERS)

    async def _handle_document(self, request: web.Request) -> web.StreamResponse:
        name = _get_resource_name(request)
        body = await _run_in_thread(
            lambda: DOCUMENTS[name](self._console.archive.directory, request.query.get("study"))
        )
        content_type = f"text/{name.rpartition('.')[2]}"
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=DOCUMENT_HEADERS)


def _get_resource_name(request: web.Request) -> str:
    return request.path.rpartition("/")[2]


async def _handle_static_file(request: web.Request) -> web.StreamResponse:
    return web.FileResponse(STATIC_FILES[_get_resource_name(request)], headers=HEADERS)


async def _run_in_thread[Result](operation: Callable[[], Result]) -> Result:
    """Run `operation` off the event loop, and convert an expected error to HTTP 400 with a one-line message."""
    try:
        return await asyncio.to_thread(operation)
    except ValidationError as error:
        cause = format_validation_error(error)
    except ModuleNotFoundError as error:
        cause = describe_missing_module(error.name)
    except (RegError, OSError) as error:
        cause = str(error)
    raise web.HTTPBadRequest(text=cause, headers=HEADERS)
