"""The HTTP server of the game page and the console. It binds to loopback, and accepts only same-origin requests."""

import asyncio
import socket
import threading

from aiohttp import web
from aiohttp.typedefs import Handler

from appliance.core.errors import DeviceError

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def bind_loopback(port: int) -> socket.socket:
    """Return a listening socket on 127.0.0.1:`port`. Raise DeviceError if it cannot be bound."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise DeviceError(f"cannot serve the page on port {port} ({error.strerror}); choose another") from None


@web.middleware
async def require_same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject a `request` with a foreign Host or Origin header with status 403."""
    # The Host check stops DNS rebinding, and the Origin check other sites' scripts.
    is_local = request.host.rpartition(":")[0] in ("127.0.0.1", "localhost")
    if not is_local or request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
        raise web.HTTPForbidden(text="Only same-origin requests to 127.0.0.1 or localhost are accepted.")
    return await handler(request)


class ServerThread:
    """Serves `routes` on `port` from its own thread. `max_request_bytes` limits a request's body."""

    def __init__(self, routes: list[web.RouteDef], port: int, max_request_bytes: int = 2**20) -> None:
        listener = bind_loopback(port)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        application = web.Application(middlewares=[require_same_origin], client_max_size=max_request_bytes)
        application.add_routes(routes)
        self.event_loop = asyncio.new_event_loop()
        self._runner = self.event_loop.run_until_complete(_start_runner(application, listener))
        self._thread = threading.Thread(target=self.event_loop.run_forever, name="page", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the server, and join its thread."""
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self.event_loop).result(5)
        self.event_loop.call_soon_threadsafe(self.event_loop.stop)
        self._thread.join()
        self.event_loop.close()


async def _start_runner(application: web.Application, listener: socket.socket) -> web.AppRunner:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner
