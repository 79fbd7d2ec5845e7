"""The reports and CSV files that the console links to, each rendered from a rounds directory and a study name."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from regctl.reports import commands, exports


def _create_report_renderer(file_format: str) -> Callable[[Path, str | None], bytes]:
    def render_report(directory: Path, study: str | None) -> bytes:
        with tempfile.TemporaryDirectory() as temporary:
            output_path = Path(temporary) / f"report.{file_format}"
            html, csv = (output_path, None) if file_format == "html" else (None, output_path)
            commands.report_rounds(directory, html=html, csv=csv)
            return output_path.read_bytes()

    return render_report


def _render_study_page(directory: Path, study: str | None) -> bytes:
    from regctl.reports.study import render_study_page  # the rest of the console works without the train extra

    return render_study_page(directory, study).encode()


DOCUMENTS: dict[str, Callable[[Path, str | None], bytes]] = {
    "report.html": _create_report_renderer("html"),
    "rounds.csv": _create_report_renderer("csv"),
    "study.html": _render_study_page,
    "study-rounds.csv": exports.export_study_rounds,
    "study-turns.csv": exports.export_study_turns,
}
