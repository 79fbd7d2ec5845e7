"""Format the results of a study as text and as an HTML page."""

from pathlib import Path

from matplotlib.figure import Figure

from appliance.core.games import GUIDE, get_game_spec
from regctl.data.study import CONDITIONS, read_study_rounds
from regctl.evaluation.comparison import MIN_VISITOR_COUNT, Difference, Estimate
from regctl.evaluation.study import MEASURES, PRIMARY_MEASURE, StudyResults, analyse_study
from regctl.reports.formatting import format_timestamp, tabulate_by_row
from regctl.reports.html import Plot, Section, encode_png, render_page

MEASURE_TITLES = {
    "first_try": "right first time",
    "won": "won in the end",
    "turns": "turns",
    "seconds": "seconds",
    "easy": "rated easy",
}
FIRST_TRY_DEFINITIONS = {  # by GameSpec.device_guesses
    False: "the first thing picked up was the target",
    True: "the device's first guess was right",
}
# Table 2 of Fang, Doering and Chai (2014): each model's accuracy, and the strategies that are of its kind.
PAPER_ACCURACIES = {
    "non-collaborative": (0.472, ("minimal", "everything")),
    "episodic": (0.536, ("episodic", "paper-episodic")),
    "installment": (0.689, ("installment", "paper-installment", "paper-table-1")),
}
METHOD_PARAGRAPHS = (
    "Each visitor was given one condition at random. Their rounds are averaged first, so every visitor counts once.",
    "Conditions are compared by Welch's t-test on those averages, or by Agresti and Caffo's test where each visitor "
    "gives only a yes or a no. Within a measure, p is corrected for the number of pairs by the Holm-Sidak method; the "
    "intervals are not. The tests are those of statsmodels.",
    "Right first time is the main measure, and the others are exploratory. Settle the number of visitors beforehand: "
    "stopping as soon as a difference shows makes a false one far likelier.",
)


def render_study_page(rounds_directory: Path, name: str | None = None) -> str:
    """Analyse the study `name` (default: the latest) in `rounds_directory`, and return its HTML page."""
    return render_results_page(analyse_study(read_study_rounds(rounds_directory, name)))


def render_results_page(results: StudyResults) -> str:
    """Return `results` as a self-contained HTML page."""
    sections = [
        Section(
            "What it shows",
            summarize_results(results),
            terms=_define_conditions(results),
            plots=[_plot_estimates(results)],
        ),
        Section("Each condition", table=tabulate_estimates(results), terms=_define_measures(results)),
        _build_differences_section(results),
        _build_paper_comparison_section(results),
        Section("Who played", table=tabulate_by_row(results.counts)),
        Section("Method", METHOD_PARAGRAPHS),
    ]
    return render_page(f"Study: {results.name}", _collect_metadata(results), sections)


def _collect_metadata(results: StudyResults) -> dict[str, str]:
    start, end = format_timestamp(results.began), format_timestamp(results.ended)
    return {
        "Game": f"{results.game.capitalize()}. A round is right first time if {_define_first_try(results.game)}.",
        "Dates": f"{start} to {end}, by the devices' clocks in UTC",
        "Devices": ", ".join(results.devices),
        "Bundles": ", ".join(bundle[:12] for bundle in results.bundles),
    }


def summarize_results(results: StudyResults) -> list[str]:
    """Return sentences on the differences in the primary measure, and on what limits their validity."""
    primary = results.measures[PRIMARY_MEASURE]
    sentences = [
        _describe_difference(difference) for difference in sorted(primary.differences, key=lambda item: item.p)
    ]
    if results.too_few or len(results.counts) < 2:
        visitors = {condition: item.visitors for condition, item in primary.estimates.items()}
        visitor_counts = ", ".join(f"{name} has {visitors.get(name, 0)}" for name in results.too_few)
        sentences.append(
            f"There are too few visitors to compare {'every condition' if sentences else 'the conditions'}. "
            f"A test needs at least {MIN_VISITOR_COUNT} in each, and {visitor_counts or 'only one has been played'}."
        )
    elif not sentences:
        sentences.append("Within each condition all visitors did exactly alike, so no test can be made.")
    if len(results.bundles) > 1:
        sentences.append(f"The rounds were played with {len(results.bundles)} different bundles, which are pooled.")
    return sentences


def _describe_difference(difference: Difference) -> str:
    first, second, (low, high) = difference.first, difference.second, difference.interval
    if not difference.significant:
        return (
            f"The gap between {first} and {second} could be chance ({_format_p_value(difference)}). "
            "That does not make them equal: "
            f"{first} less {second} may be anything from {low * 100:+.0f} to {high * 100:+.0f} percentage points."
        )
    if difference.value < 0:
        first, second, low, high = second, first, -high, -low
    return (
        f"Rounds were right first time more often with {first} than with {second}, "
        f"by {abs(difference.value) * 100:.0f} percentage points "
        f"(95% interval {low * 100:.0f} to {high * 100:.0f}; {_format_p_value(difference)})."
    )


def _format_p_value(difference: Difference) -> str:
    return "p < 0.001" if difference.p < 0.001 else f"p = {difference.p:.3f}"


def tabulate_estimates(results: StudyResults) -> list[list[str]]:
    """Return a table of estimates with 95% intervals: one column per condition, one row per measure."""
    rows = [["", *results.counts], ["visitors", *(str(counts["visitors"]) for counts in results.counts.values())]]
    for name, comparison in results.measures.items():
        cells = [
            _format_estimate(comparison.estimates.get(condition), MEASURES[name].is_proportion)
            for condition in results.counts
        ]
        rows.append([MEASURE_TITLES[name], *cells])
    return rows


def _format_estimate(estimate: Estimate | None, is_proportion: bool) -> str:
    if estimate is None:
        return "none"
    format_spec = ".0%" if is_proportion else ".1f"
    interval = (
        f" ({estimate.interval[0]:{format_spec}} to {estimate.interval[1]:{format_spec}})" if estimate.interval else ""
    )
    return f"{estimate.value:{format_spec}}{interval}"


def _define_measures(results: StudyResults) -> dict[str, str]:
    return {
        "in brackets": "The 95% interval: the range in which the figure for all such visitors is likely to lie.",
        MEASURE_TITLES[
            "first_try"
        ]: "An abandoned round counts as a failure. One cut short by a changed table is left out.",
        MEASURE_TITLES[
            "won"
        ]: "The same, with later tries counted too. In Guide, only an installment strategy allows any.",
        MEASURE_TITLES["turns"]: "Instructions, questions and guesses from the device, in a round that was won.",
        MEASURE_TITLES[
            "seconds"
        ]: "The length of a round that was won. A visitor's first includes the telling of the rules.",
        MEASURE_TITLES["easy"]: "Of the visitors who gave a rating, those who found the device easy to play with.",
    }


def _define_conditions(results: StudyResults) -> dict[str, str]:
    return {condition: f"{CONDITIONS.get(results.game, {}).get(condition, 'Unknown')}." for condition in results.counts}


def _build_differences_section(results: StudyResults) -> Section:
    rows = []
    for name, comparison in results.measures.items():
        scale, format_spec, unit = (100, "+.0f", " points") if MEASURES[name].is_proportion else (1, "+.1f", "")
        for difference in comparison.differences:
            value, low, high = (
                f"{number * scale:{format_spec}}" for number in (difference.value, *difference.interval)
            )
            pair = f"{difference.first} less {difference.second}"
            significance = "yes" if difference.significant else "no"
            rows.append(
                [
                    MEASURE_TITLES[name],
                    pair,
                    f"{value}{unit}",
                    f"{low} to {high}",
                    _format_p_value(difference),
                    significance,
                ]
            )
    rule = f"A pair is tested once both conditions have {MIN_VISITOR_COUNT} visitors for that measure."
    header = ["measure", "pair", "difference", "95% interval", "test", "beyond chance?"]
    return Section("Differences", [rule], [header, *rows] if rows else ())


def _define_first_try(game: str) -> str:
    return FIRST_TRY_DEFINITIONS[get_game_spec(game).device_guesses]


def _build_paper_comparison_section(results: StudyResults) -> Section:
    if results.game != GUIDE.name:
        return Section("Beside the paper", ["Table 2 of Fang et al. (2014) is about Guide, so it has no match here."])
    rows = [["the paper's model", "accuracy in its Table 2", "right first time here"]]
    estimates = results.measures[PRIMARY_MEASURE].estimates
    for model, (accuracy, strategies) in PAPER_ACCURACIES.items():
        measured = [f"{name}: {_format_estimate(estimates[name], True)}" for name in strategies if name in estimates]
        rows.append([model, f"{accuracy:.1%}", "; ".join(measured) or "not in this study"])
    caveat = (
        "Fang et al. (2014) showed crowd workers pictures of about 13 objects, with written descriptions, and took the "
        "majority of three votes. Here one visitor hears a description at a real table. Compare the order of the "
        "strategies, and not the levels."
    )
    return Section("Beside the paper", [caveat], rows)


def _plot_estimates(results: StudyResults) -> Plot:
    estimates = results.measures[PRIMARY_MEASURE].estimates
    figure = Figure((7, 1.1 + 0.45 * len(estimates)), layout="constrained")
    axes = figure.subplots()
    for row, (condition, estimate) in enumerate(estimates.items()):
        axes.plot([100 * bound for bound in estimate.interval or ()], [row, row], color="C0")
        axes.plot(100 * estimate.value, row, "o", color="C0", clip_on=False)
        for accuracy, strategies in PAPER_ACCURACIES.values():
            if condition in strategies:
                axes.plot(100 * accuracy, row, "x", color="grey")
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set(xlim=(0, 100), ylim=(len(estimates), -1), xlabel="right first time, in % of rounds")
    paper_legend = (
        " A grey cross is the paper's figure for that kind of strategy." if results.game == GUIDE.name else ""
    )
    return Plot(encode_png(figure), f"A dot is what was measured, and its line is the 95% interval.{paper_legend}")
