"""Commands that time the product."""

import platform
from typing import Annotated

import typer
from typer import Option

from appliance.control.options import Json, format_examples
from appliance.control.terminal import print_json
from regctl.cli.output import print_metrics

app = typer.Typer()


@app.command("bench", epilog=format_examples("bench", "bench --only reply --share 0.25"))
def run_benchmarks(
    only: Annotated[
        list[str] | None,
        Option(
            metavar="ROW",
            description="reply, press, loop, word, episodic, embed, scene, vision, start, memory, commands, cold, "
            "scale, page.",
        ),
    ] = None,
    share: Annotated[
        float, Option(ge=0.02, le=1, description="Limit reply, press and loop to this fraction of one core.")
    ] = 1,
    clips: Annotated[int, Option(ge=1, le=100, description="Spoken descriptions to time.")] = 100,
    json: Json = False,
) -> None:
    """Time the product beside its baselines."""
    from regctl.bench import runner

    rows, ratios = runner.run_benchmarks(only or [], share, clips)
    processor = runner.get_processor_name()
    if json:
        print_json(
            {"ratios": ratios, "rows": rows, "share": share, "machine": platform.machine(), "processor": processor}
        )
        return
    for name, ratio in ratios.items():
        rows[name]["times_faster"] = ratio
    print_metrics(rows, as_json=False)
    print(f"On one core of: {processor}")
