"""Helpers for the tests of the game page and the console: a server subprocess, and Chromium."""

import contextlib
import http.client
import os
import subprocess
from urllib.parse import urlsplit

from harness import REGCTL, wait_until
from playwright.sync_api import expect, sync_playwright

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
DESKTOP_VIEWPORT = {"width": 1440, "height": 810}
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def run_server(*arguments, env=None, program=REGCTL):
    """Run the command, and yield a function that reads the next URL from its stdout."""
    command = [program, *map(str, arguments), "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})) as server:
        try:
            yield lambda: next(word for word in server.stdout.readline().split() if word.startswith("http"))
        finally:
            server.terminate()
    assert server.returncode == 0


@contextlib.contextmanager
def launch_chromium(program, *flags):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[*OFFLINE_FLAGS, *flags])


@contextlib.contextmanager
def open_page(browser, url, script="", **options):
    """Yield a page that must raise no error and request no other host. `received` holds its WebSocket messages."""
    with contextlib.closing(browser.new_context(viewport=DESKTOP_VIEWPORT, **options)) as context:
        page, errors = context.new_page(), []
        page.received = []
        allowed_prefixes = (f"http://{urlsplit(url).netloc}/", "blob:", "data:")
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
        page.on(
            "websocket", lambda websocket: websocket.on("framereceived", lambda message: page.received.append(message))
        )
        page.add_init_script(script)
        page.goto(url)
        yield page
        assert not errors


def wait_for_condition(page, condition):
    """Poll `condition`. Playwright dispatches the page's events only during one of its calls."""
    return wait_until(lambda: page.wait_for_timeout(100) or condition())


def get_screen_point(element, x, y, size):
    """Convert pixel (`x`, `y`) of an image of `size` (height, width) in `element` to screen coordinates."""
    box = element.bounding_box()
    return box["x"] + x / size[1] * box["width"], box["y"] + y / size[0] * box["height"]


def get_http_status(url, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status
