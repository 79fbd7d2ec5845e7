"""Exception logging that cannot leak a visitor's utterance."""

import logging
import traceback


def log_exception(logger: logging.Logger, message: str, error: BaseException) -> None:
    """Log the type and traceback of `error`, but not its own message, which could hold a visitor's words."""
    logger.error("%s: %s\n%s", message, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
