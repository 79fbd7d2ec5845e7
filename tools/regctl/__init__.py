"""Reference games on an image of a table: resolve a description, and guide a listener to an object.

    table = regctl.see("table.jpg")
    table.resolve("the red cross").ranking[0].id

docs/python.md explains the names below. Every other module is internal.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import appliance  # noqa: F401 (disables the libraries' telemetry before any of them is imported)

if TYPE_CHECKING:
    from regctl.api import Belief, Candidate, Description, Guide, Listener, Object, RegError, Step, Table, see

__all__ = ["Belief", "Candidate", "Description", "Guide", "Listener", "Object", "RegError", "Step", "Table", "see"]
WINDOWS_ERROR = "regctl does not run on Windows; install it inside WSL"  # it needs fcntl and Unix sockets


def __getattr__(name: str) -> Any:
    # The command line imports this package too, and `regctl --help` should not wait for OpenCV and onnxruntime.
    if name not in __all__:
        raise AttributeError(f"module 'regctl' has no attribute {name!r}")
    if sys.platform == "win32":
        raise ImportError(WINDOWS_ERROR)
    return getattr(import_module("regctl.api"), name)
