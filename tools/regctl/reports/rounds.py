"""Aggregate pulled rounds into the metrics and the HTML page of `regctl report`."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from appliance.core.games import get_game_spec
from appliance.storage.journal import Entry, Journal
from appliance.vision.image_io import decode_jpeg
from regctl.data.rounds import iterate_corrected_rounds
from regctl.reports.formatting import format_timestamp, select_definitions, tabulate_by_row
from regctl.reports.html import MAX_ERROR_CASES, ErrorCase, Section, encode_data_uri, render_page
from regctl.reports.overlays import draw_thumbnail

MAX_UNKNOWN_WORDS = 30
UNDATED = "undated"
METRIC_DEFINITIONS = {
    "finished": "Rounds that were won or lost.",
    "abandoned": "Rounds that the visitor left, or walked away from.",
    "table_changed": "Rounds that ended because the table was rearranged.",
    "success": "The share of the finished rounds that were won.",
    "turns": "Guesses, questions or instructions from the device, in the average finished round.",
    "taught": "Lessons that ended with a name being kept.",
}
OutcomeCounts = Counter[str]  # rounds per outcome, plus the summed turns of finished rounds


class RoundsReport:
    """Aggregate the rounds of `journal` from the ISO date `since`, in memory that is constant in the round count."""

    def __init__(self, journal: Journal, since: str) -> None:
        self._journal, self._since = journal, since
        self._counts_by_game: dict[str, OutcomeCounts] = defaultdict(Counter)
        self._counts_by_strategy: dict[str, OutcomeCounts] = defaultdict(Counter)
        self._counts_by_day: dict[str, Counter[str]] = defaultdict(Counter)
        self._reply_seconds: Counter[float] = Counter()
        self._unknown_words: Counter[str] = Counter()
        self._lost_rounds: deque[tuple[Entry, str | None]] = deque(maxlen=MAX_ERROR_CASES)
        for entry, image_id in self.iter_rounds():
            self._add_round(entry, image_id)

    def iter_rounds(self) -> Iterator[tuple[Entry, str | None]]:
        """Yield each corrected round dated `since` or later, with the id of its image."""
        return (
            (entry, image_id)
            for entry, image_id in iterate_corrected_rounds(self._journal)
            if entry.time >= self._since
        )

    def _add_round(self, entry: Entry, image_id: str | None) -> None:
        counts = {"rounds": 1, str(entry.outcome): 1, "turns": entry.turns if entry.outcome in ("won", "lost") else 0}
        self._counts_by_game[entry.game].update(counts)
        if strategy := entry.study.condition if entry.study else entry.strategy:
            self._counts_by_strategy[f"{entry.game}, {strategy}"].update(counts)
        self._counts_by_day[entry.time.partition("T")[0] or UNDATED][entry.game] += 1
        self._reply_seconds.update(entry.reply_latencies)
        self._unknown_words.update(entry.unknown_words)
        if entry.outcome == "lost":
            self._lost_rounds.append((entry, image_id))

    def compute_metrics(self) -> dict[str, Any]:
        """Return the counts by game, strategy and day, the reply latency quantiles and the unknown words."""
        seconds = sorted(self._reply_seconds)
        cumulative_fractions = np.cumsum([self._reply_seconds[value] for value in seconds]) / max(
            1, self._reply_seconds.total()
        )
        reply_quantiles = {
            name: seconds[int(np.searchsorted(cumulative_fractions, quantile))]
            for name, quantile in (("median", 0.5), ("95th percentile", 0.95))
            if seconds
        }
        games = sorted(self._counts_by_game)
        return {
            "games": {
                game: (_summarize_lessons if get_game_spec(game).provides_lessons else _summarize_game)(counts)
                for game, counts in sorted(self._counts_by_game.items())
            },
            "strategies": {
                name: _summarize_game(outcome_counts)
                for name, outcome_counts in sorted(self._counts_by_strategy.items())
            },
            "days": {
                day: {game: counts[game] for game in games} for day, counts in sorted(self._counts_by_day.items())
            },
            "reply_seconds": reply_quantiles,
            "unknown_words": dict(self._unknown_words.most_common(MAX_UNKNOWN_WORDS)),
        }

    def render_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        metrics = self.compute_metrics()
        metadata = {"Rounds from": str(self._journal.path.parent), "Dates": format_date_range(metrics)}
        if not self._counts_by_game:
            return render_page("Rounds at the table", metadata, [Section("Games", ["There are no rounds to report."])])
        game_metrics = merge_game_and_strategy_metrics(metrics)
        sections = [
            Section(
                "Games and strategies",
                table=tabulate_by_row(game_metrics),
                terms=select_definitions(game_metrics, METRIC_DEFINITIONS),
            ),
            Section("Rounds on each day", table=tabulate_by_row(metrics["days"])),
        ]
        if reply_quantiles := metrics["reply_seconds"]:
            description = "From a press, or the end of the visitor's words, to the first sound of the reply."
            sections.append(
                Section("Seconds to a reply", [description], [list(reply_quantiles), list(reply_quantiles.values())])
            )
        if unknown_words := metrics["unknown_words"]:
            is_truncated = len(unknown_words) < len(self._unknown_words)
            paragraphs = [f"The commonest {len(unknown_words)} of {len(self._unknown_words)}."] if is_truncated else []
            sections.append(
                Section("Words that it did not know", paragraphs, [("word", "rounds"), *unknown_words.items()])
            )
        return render_page("Rounds at the table", metadata, [*sections, self._build_lost_rounds_section()])

    def _build_lost_rounds_section(self) -> Section:
        lost_count = sum(counts["lost"] for counts in self._counts_by_game.values())
        if not lost_count:
            return Section("Lost rounds", ["No round was lost."])
        summary = f"All {lost_count}, newest first."
        if lost_count > len(self._lost_rounds):
            summary = (
                f"The newest {len(self._lost_rounds)} of {lost_count}. `regctl report --csv FILE` lists every round."
            )
        legend = "Each thing has its number. The green ring is the target, and a red one is Find's first guess."
        correction_help = "Mend a round with `regctl correct ID --target NUMBER --text WORDS`, or drop it with --drop."
        error_cases = [self._build_error_case(*lost_round) for lost_round in reversed(self._lost_rounds)]
        return Section("Lost rounds", [f"{summary} {legend}", correction_help], error_cases=error_cases)

    def _build_error_case(self, entry: Entry, image_id: str | None) -> ErrorCase:
        scene, jpeg = entry.scene.to_scene(), self._journal.get_image(image_id)
        target_index = None if entry.target is None else scene.find_index(entry.target)
        guess_index = scene.find_index(entry.guesses[0]) if entry.guesses else None
        thumbnail = draw_thumbnail(decode_jpeg(jpeg) if jpeg else None, scene, target_index, guess_index)
        note = ", ".join(filter(None, [f"id {entry.id[:8]}", format_timestamp(entry.time), entry.strategy]))
        title = f"{entry.game}: {entry.text}" if entry.text else entry.game
        return ErrorCase(
            encode_data_uri(thumbnail), title, note, [f"{line.speaker}: {line.text}" for line in entry.utterances]
        )


def merge_game_and_strategy_metrics(metrics: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Return one row for each game in `metrics`, followed by one for each of its strategies."""
    return dict(sorted((metrics["games"] | metrics["strategies"]).items()))


def format_date_range(metrics: dict[str, Any]) -> str:
    """Return the first and last date in `metrics` as text, or "none" if no round has a date."""
    days = [day for day in metrics["days"] if day != UNDATED]
    return f"{' to '.join(dict.fromkeys([days[0], days[-1]]))}, by the device's clock in UTC" if days else "none"


def _summarize_game(outcome_counts: OutcomeCounts) -> dict[str, float]:
    finished_count = outcome_counts["won"] + outcome_counts["lost"]
    counts = {
        "rounds": outcome_counts["rounds"],
        "finished": finished_count,
        "abandoned": outcome_counts["left"] + outcome_counts["timed_out"],
        "table_changed": outcome_counts["table_changed"],
    }
    if not finished_count:
        return {**counts}
    return {
        **counts,
        "success": round(outcome_counts["won"] / finished_count, 2),
        "turns": round(outcome_counts["turns"] / finished_count, 2),
    }


def _summarize_lessons(outcome_counts: OutcomeCounts) -> dict[str, float]:
    return {
        "rounds": outcome_counts["rounds"],
        "taught": outcome_counts["taught"],
        "abandoned": outcome_counts["left"] + outcome_counts["timed_out"],
    }
