"""Train a bundle for the console, in a child process."""

import multiprocessing
import signal
import tempfile
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from appliance.core.errors import RegError
from appliance.storage.bundles import read_bundle
from regctl.extras import describe_missing_module

Report = dict[str, Any]


def train_in_subprocess(rounds: Path, base: Path, excluded_round_ids: Sequence[str]) -> tuple[Report, bytes | None]:
    """Run `train_bundle` in a child process, so that it neither holds a demo's GIL nor delays Ctrl-C."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    arguments = (rounds, base, excluded_round_ids, sender)
    process = context.Process(target=_run_training_process, args=arguments, daemon=True)
    process.start()
    sender.close()
    try:
        report, content = receiver.recv()
    except EOFError:
        raise RegError("training stopped; the terminal that runs the console has the cause") from None
    finally:
        receiver.close()
        process.join()
    return report, content


def _run_training_process(rounds: Path, base: Path, excluded_round_ids: Sequence[str], connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console ends this process when it stops
    try:
        connection.send(train_bundle(rounds, base, excluded_round_ids))
    except ModuleNotFoundError as error:
        connection.send(({"error": describe_missing_module(error.name)}, None))
    except (RegError, OSError) as error:
        connection.send(({"error": str(error)}, None))


def train_bundle(rounds: Path, base: Path, excluded_round_ids: Sequence[str]) -> tuple[Report, bytes | None]:
    """Return the report, and the bundle to deploy unless it equals `base`. A failed gate does not block an undo."""
    from regctl.training.jobs import run_training

    with tempfile.TemporaryDirectory() as directory:
        train_on_rounds = partial(
            run_training, [rounds], Path(directory, "console.bundle"), base, excluded_round_ids=excluded_round_ids
        )
        outcome = train_on_rounds()
        learned = {name: getattr(outcome, name) for name in ("new_words", "lessons", "unhearable", "notes")}
        report = {"verdict": outcome.gate.model_dump() | learned}
        if outcome.gate.passed:
            is_unchanged = read_bundle(outcome.bundle).parts == read_bundle(base).parts
            return report, None if is_unchanged else outcome.bundle.read_bytes()
        return report, train_on_rounds(removal_only=True).bundle.read_bytes() if outcome.has_removals else None
