"""The reports of pulled rounds, of a study and of `regctl eval`."""

import csv
import io
import json

import pytest
from harness import PIECES, write_json_lines
from journals import JPEG, RECORD, fill_journal
from release_1 import unpack_release_1
from typer.testing import CliRunner

from appliance.core.errors import NotFoundError, OverwriteError
from appliance.core.rounds import Participation, Utterance
from appliance.storage.journal import Entry, open_journal
from appliance.storage.state import StateDirectory
from regctl.cli import app
from regctl.data.corrections import Correction
from regctl.data.study import WithdrawnStudyError
from regctl.reports import commands
from regctl.reports.study import render_study_page, summarize_results


def add_rounds(directory, *rounds):
    with open_journal(StateDirectory(directory).journal_path) as journal:
        entries = [
            Entry(id=f"r{index:05}", scene=RECORD, **{"game": "guide", "target": 4} | fields)
            for index, fields in enumerate(rounds, journal.count_rounds())
        ]
        journal.add_rounds((entry, None) for entry in entries)


def generate_study_rounds(condition, outcomes, name="fair", day="2027-03-14"):
    """Yield two rounds with the same outcome for each visitor; the second has a rating."""
    for index, outcome in enumerate(outcomes):
        for round_number, easy in ((1, None), (2, outcome == "won")):
            participation = Participation(
                name=name,
                device="table-3fa2",
                visitor=f"{condition}{index}",
                condition=condition,
                round=round_number,
                start_time=f"{day}T10:{index:02}:00.000+00:00",
                is_rated_easy=easy,
            )
            yield {
                "outcome": outcome,
                "study": participation,
                "strategy": condition,
                "turns": 1 + index % 3,
                "seconds": 9.0 + index,
            }


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "guess",
    [{"guesses": [4]}, {"utterances": [Utterance(offset_seconds=1, speaker="device", text="The purple piece?")]}],
)
def test_a_corrected_round_is_won_only_if_the_target_was_guessed(tmp_path, guess):
    fill_journal(tmp_path, [1], outcome="lost", **guess)
    for target, success in ((4, 1.0), (5, 0.0), (4, 1.0)):
        commands.correct_round(tmp_path, "000001", target=target)
        assert commands.report_rounds(tmp_path)["games"]["find"]["success"] == success


def test_guesses_are_recovered_from_the_transcript_of_a_format_1_round(tmp_path):
    unpack_release_1(tmp_path)
    with open_journal(StateDirectory(tmp_path / "state").journal_path) as journal:
        won_entries = [entry for _, entry, _ in journal.iter_rounds() if (entry.game, entry.outcome) == ("find", "won")]
    assert won_entries
    for entry in won_entries:
        mislabelled = entry.model_copy(update={"outcome": "lost", "target": None})
        assert Correction(target=entry.target).apply_to(mislabelled).outcome == "won"


def test_the_report_counts_lessons_strategies_days_and_abandoned_rounds_separately(tmp_path):
    transcript = [
        Utterance(offset_seconds=0, speaker="device", text="Find the cross."),
        Utterance(offset_seconds=1, speaker="button", text="red"),
    ]
    add_rounds(
        tmp_path,
        *[{"outcome": "lost", "strategy": "minimal", "time": "2027-03-14T10:00:00+00:00", "utterances": transcript}]
        * 61,
        *(
            {"outcome": outcome, "strategy": "installment", "time": "2027-03-15T10:00:00+00:00"}
            for outcome in ("won", "left", "timed_out")
        ),
        {"game": "teach", "outcome": "taught", "time": "2027-03-15T11:00:00+00:00"},
    )
    metrics = commands.report_rounds(tmp_path, html=tmp_path / "day.html")
    assert metrics["games"]["teach"] == {"rounds": 1, "taught": 1, "abandoned": 0}
    assert [(row["success"], row["abandoned"]) for row in metrics["strategies"].values()] == [(1.0, 2), (0.0, 0)]
    assert metrics["days"] == {"2027-03-14": {"guide": 61, "teach": 0}, "2027-03-15": {"guide": 3, "teach": 1}}
    page = (tmp_path / "day.html").read_text()
    assert page.count('src="data:image/jpeg;base64,') == 60
    assert "newest 60 of 61" in page and "2027-03-14 to 2027-03-15" in page
    assert "<li>device: Find the cross.</li><li>button: red</li>" in page
    commands.report_rounds(tmp_path, since="2028-01-01", html=tmp_path / "none.html")
    assert "no rounds" in (tmp_path / "none.html").read_text()


@pytest.mark.parametrize("text", [" =1+1", "\t@x", "\u00a0+1", "\n-1"])
def test_csv_cells_are_escaped_against_formula_injection(tmp_path, text):
    fill_journal(tmp_path, [0], text=text)
    commands.report_rounds(tmp_path, csv=tmp_path / "day.csv")
    (row,) = csv.DictReader(io.StringIO((tmp_path / "day.csv").read_text("utf-8-sig")))
    assert row["text"] == f"'{text}"


def test_an_output_cannot_be_a_directory_an_input_or_another_output(tmp_path):
    add_rounds(tmp_path, *generate_study_rounds("minimal", ["won"]))
    with pytest.raises(OverwriteError):
        invoke_cli("report", "--rounds", tmp_path, "--html", ".")
    with pytest.raises(OverwriteError):
        commands.report_study(tmp_path, turns=StateDirectory(tmp_path).journal_path)
    with pytest.raises(OverwriteError):
        commands.report_study(tmp_path, csv=tmp_path / "a.csv", turns=tmp_path / "a.csv")
    with pytest.raises(OverwriteError):
        invoke_cli("eval", write_json_lines(tmp_path / "talk.jsonl", []), "--html", tmp_path / "talk.jsonl")


def test_the_study_report_compares_conditions_and_cites_the_paper(tmp_path):
    add_rounds(tmp_path, *generate_study_rounds("installment", ["won"] * 11 + ["left", "table_changed"]))
    add_rounds(
        tmp_path,
        *generate_study_rounds("minimal", ["won"] * 4 + ["lost"] * 8),
        {"outcome": "won", "strategy": "minimal"},
    )
    results = json.loads(
        invoke_cli("study", "report", "--rounds", tmp_path, "--html", tmp_path / "study.html", "--json")
    )
    estimates = results["measures"]["first_try"]["estimates"]
    assert [(round(estimate["value"] * 12), estimate["visitors"]) for estimate in estimates.values()] == [
        (11, 12),
        (4, 12),
    ]
    assert "with installment than with minimal, by 58 percentage points" in results["verdict"][0]
    page = (tmp_path / "study.html").read_text()
    assert "68.9%" in page and "47.2%" in page and "too few" not in page


def test_an_undersized_study_is_flagged_and_gets_no_significance_test(tmp_path):
    fill_journal(tmp_path, [0])
    with pytest.raises(NotFoundError, match="regctl pull"):
        render_study_page(tmp_path)
    add_rounds(
        tmp_path,
        *generate_study_rounds("installment", ["won"] * 12, "<b>"),
        *generate_study_rounds("minimal", ["lost"] * 3, "<b>"),
    )
    add_rounds(tmp_path, *generate_study_rounds("episodic", ["table_changed"], "earlier", "2027-03-01"))
    results = commands.report_study(tmp_path)
    assert "too few visitors" in summarize_results(results)[0] and "minimal has 3" in summarize_results(results)[0]
    assert not any(comparison.differences for comparison in results.measures.values())
    assert "Study: &lt;b&gt;" in render_study_page(tmp_path)
    assert "episodic has 0" in render_study_page(tmp_path, "earlier")
    with pytest.raises(NotFoundError, match="'earlier', '<b>'"):
        render_study_page(tmp_path, "other")


def test_the_error_for_a_study_with_only_withdrawn_rounds_names_the_withdrawal(tmp_path):
    add_rounds(tmp_path, next(generate_study_rounds("minimal", ["won"])), {"outcome": "won"})
    commands.correct_round(tmp_path, "r00001", drop=True)
    with pytest.raises(NotFoundError, match=r"'other'.*'fair'$") as raised:
        commands.report_study(tmp_path, "other")
    assert raised.type is not WithdrawnStudyError
    commands.correct_round(tmp_path, "r00000", drop=True)
    for name in (None, "fair"):
        with pytest.raises(WithdrawnStudyError, match=" 1 ") as error:
            commands.report_study(tmp_path, name)
        assert "regctl pull" not in str(error.value)
    add_rounds(tmp_path, *generate_study_rounds("minimal", ["won"], "later"))
    with pytest.raises(WithdrawnStudyError, match=r"'fair'.*'later'"):
        commands.report_study(tmp_path, "fair")


def test_stored_studies_of_two_games_with_one_name_are_reported_separately(tmp_path):
    add_rounds(
        tmp_path,
        *generate_study_rounds("minimal", ["won"]),
        *(fields | {"game": "find"} for fields in generate_study_rounds("ours", ["lost"])),
    )
    for game, condition in (("guide", "minimal"), ("find", "ours")):
        results = commands.report_study(tmp_path, f"fair ({game})", csv=tmp_path / "rounds.csv")
        assert (results.game, list(results.counts)) == (game, [condition])
        assert (tmp_path / "rounds.csv").read_text("utf-8-sig").count(f"fair ({game})") == 2


def test_the_evaluation_page_lists_its_inputs_and_defines_its_metrics(tmp_path):
    scene = RECORD.model_dump(exclude_none=True)
    episodes = [{"text": "the purple one", "target": target, "scene": scene} for target in (4, 5)]
    invoke_cli("eval", write_json_lines(tmp_path / "talk.jsonl", episodes), "--html", tmp_path / "eval.html")
    page = (tmp_path / "eval.html").read_text()
    for fragment in ("talk.jsonl", "the shipped one", "<dt>reciprocal rank</dt>", "dotted line", '("me")', '("you")'):
        assert fragment in page


def test_photo_evaluation_writes_an_html_page(tmp_path):
    (tmp_path / "table.jpg").write_bytes(JPEG)
    labels = [dict(zip("xy", map(float, piece.find_interior_point()), strict=True)) for piece in PIECES]
    (tmp_path / "table.json").write_text(json.dumps({"objects": labels}))
    invoke_cli("eval", tmp_path / "table.jpg", "--html", tmp_path / "photos.html")
    assert "<td>as is</td><td>12</td><td>12</td>" in (tmp_path / "photos.html").read_text()
