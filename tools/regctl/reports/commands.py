"""The implementations of `regctl report`, `study report` and `correct`, on a directory of pulled rounds."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from appliance.core.errors import InputError, OverwriteError
from appliance.core.files import write_atomically
from appliance.core.overwriting import validate_output_path
from appliance.storage.journal import open_journal
from regctl.data import corrections
from regctl.data.lesson_text import validate_lesson_text
from regctl.data.rounds import find_journal
from regctl.data.study import read_study_rounds
from regctl.reports import exports

if TYPE_CHECKING:
    from regctl.evaluation.study import StudyResults


class CorrectionResult(NamedTuple):
    """The full id of a corrected round, and whether a pull must restore it."""

    round_id: str
    awaits_pull: bool  # the round had been dropped, so only the device has its content


def report_rounds(
    rounds_directory: Path, since: str | None = None, html: Path | None = None, csv: Path | None = None
) -> dict[str, Any]:
    """Return the metrics of the rounds dated `since` or later, and write `html` and `csv` if given."""
    from regctl.reports.rounds import RoundsReport  # lazy: `correct` does not need matplotlib

    try:
        first_date = date.fromisoformat(since).isoformat() if since else ""
    except ValueError:
        raise InputError(f"--since takes a date as YYYY-MM-DD, not {since!r}") from None
    _validate_output_paths(rounds_directory, [html, csv])
    with open_journal(find_journal(rounds_directory)) as journal:
        rounds_report = RoundsReport(journal, first_date)
        if html:
            write_atomically(html, rounds_report.render_html().encode())
        if csv:
            write_atomically(csv, exports.export_rounds(entry for entry, _ in rounds_report.iter_rounds()))
    return rounds_report.compute_metrics()


def report_study(
    rounds_directory: Path,
    name: str | None = None,
    html: Path | None = None,
    csv: Path | None = None,
    turns: Path | None = None,
) -> "StudyResults":
    """Return the results of the study `name` (default: the latest), and write `html`, `csv` and `turns` if given."""
    _validate_output_paths(rounds_directory, [html, csv, turns])
    rounds = read_study_rounds(rounds_directory, name)

    from regctl.evaluation.study import analyse_study  # lazy: report input errors before loading statsmodels
    from regctl.reports.study import render_results_page

    results = analyse_study(rounds)
    if html:
        write_atomically(html, render_results_page(results).encode())
    if csv:
        write_atomically(csv, exports.export_study_rounds(rounds_directory, results.name))
    if turns:
        write_atomically(turns, exports.export_study_turns(rounds_directory, results.name))
    return results


def _validate_output_paths(rounds_directory: Path, output_paths: list[Path | None]) -> None:
    journal_path, seen_paths = find_journal(rounds_directory), set()
    for path in filter(None, output_paths):
        validate_output_path(path, [journal_path, path.with_name(journal_path.name)] if path.name else [])
        if path.resolve() in seen_paths:
            raise OverwriteError(f"{path}: the same path is given for two outputs; use a separate file for each")
        seen_paths.add(path.resolve())


def correct_round(
    rounds_directory: Path, id_prefix: str, text: str | None = None, target: int | None = None, drop: bool | None = None
) -> CorrectionResult:
    """Correct the round whose id starts with `id_prefix`. `drop`: True drops it, False restores it, None neither."""
    journal_path = find_journal(rounds_directory)
    with corrections.lock_rounds(rounds_directory), open_journal(journal_path) as journal:
        entry = corrections.find_entry(journal, id_prefix)
        if entry.game_spec.provides_lessons and text is not None and not drop:
            text = validate_lesson_text(text)
        correction = corrections.correct_round(journal, entry, text, target, drop)
        return CorrectionResult(entry.id, awaits_pull=correction.restore_requested)
