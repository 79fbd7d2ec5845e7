"""Errors that the user can act on. Each message is one line that names the cause."""

from typing import Self

from pydantic import ValidationError


class RegError(Exception):
    """Base class of the errors that are reported without a traceback."""

    def with_prefix(self, prefix: object) -> Self:
        """Return an error of the same type whose message begins with `prefix`, such as a path."""
        return type(self)(f"{prefix}: {self}")


class InputError(RegError, ValueError):
    """An input file or value is invalid."""


class OverwriteError(InputError):
    """An output path is a directory, an input or another output."""


class LimitError(InputError):
    """A size, a length or a count is outside its limit."""


class NotFoundError(InputError):
    """A file, a study or another item that the input names does not exist."""


class CorruptFileError(InputError):
    """A file is truncated or damaged."""


class UnsupportedFormatError(InputError):
    """A file has a format, or a format number, that this release does not read."""


class ConflictError(InputError):
    """A valid request conflicts with the stored state, such as a running study or an existing file."""


class BundleError(InputError):
    """A bundle is corrupt, unsafe or incompatible with this release."""


class CorruptBundleError(BundleError, CorruptFileError):
    """A bundle is truncated, damaged or unsafe to unpack."""


class IncompatibleBundleError(BundleError, UnsupportedFormatError):
    """A bundle needs a format, a feature or a language that this release lacks."""


class BundleLimitError(BundleError, LimitError):
    """A bundle, or all bundles of a device, would exceed a size limit."""


class BundleConflictError(BundleError, ConflictError):
    """The state of the device forbids this change of bundle."""


class BundleTrialError(BundleError):
    """An intact bundle does not run correctly on this machine."""


class QualityGateError(BundleError):
    """A bundle has failed the quality gate."""


class DeviceError(RegError):
    """A camera, sound card, GPIO pin or speech model is missing or has failed."""


class HangError(DeviceError):
    """A driver or a worker has exceeded its timeout, and only a restart frees it."""


class InUseError(DeviceError):
    """Another process holds a state directory or a camera."""


class SshError(DeviceError):
    """The ssh connection has failed, as opposed to the command that it ran."""


def get_last_stderr_line(stderr: str, exit_status: int) -> str:
    """Return the last line of `stderr`, or 'exit status N' if it is empty, as after SIGKILL."""
    return (stderr.strip().splitlines() or [f"exit status {exit_status}"])[-1]


def format_validation_error(error: ValidationError) -> str:
    """Return the first entry of `error` as 'dotted.key: message'."""
    detail = error.errors()[0]
    key = ".".join(map(str, detail["loc"]))
    message = detail["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
