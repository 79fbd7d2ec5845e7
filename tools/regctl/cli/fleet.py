"""Commands that manage devices from the workstation."""

import sys
from collections.abc import Iterable
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from appliance.control.options import Json, format_examples, parse_bundle_path
from appliance.control.terminal import print_json, print_rows
from appliance.core.stages import WINDOW_SIZE
from regctl.cli.options import Devices

if TYPE_CHECKING:
    from appliance.control.status import DeviceStatus

app = typer.Typer()


@app.command("deploy", epilog=format_examples("deploy venue.bundle pi@table.local", "deploy shipped ./state"))
def deploy_bundle(
    bundle: Annotated[Path, Argument(parser=parse_bundle_path, metavar="BUNDLE|shipped")],
    devices: Devices,
    force: Annotated[bool, Option("--force", description="Skip the quality gate, but no integrity check.")] = False,
    json: Json = False,
) -> None:
    """Activate a bundle on devices."""
    from regctl.fleet import transfer

    content = transfer.read_verified_bundle(bundle)
    _print_statuses(transfer.map_devices(devices, lambda device: transfer.deploy_bundle(device, content, force)), json)


@app.command("rollback", epilog=format_examples("rollback pi@table.local"))
def roll_back_bundle(devices: Devices, json: Json = False) -> None:
    """Activate the previous bundle, or else the shipped one."""
    from regctl.fleet import transfer

    _print_statuses(transfer.map_devices(devices, transfer.roll_back_bundle), json)


@app.command(
    "bundles", epilog=format_examples("bundles pi@table.local", "bundles pi@table.local --copy-to saved-bundles")
)
def list_bundles(
    device: Annotated[
        str, Argument(metavar="DEVICE", description="An SSH destination, or a state directory with a slash.")
    ],
    copy_to: Annotated[Path | None, Option(metavar="DIRECTORY", description="Copy them all to this computer.")] = None,
    move_to: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", description="Copy them all, and delete the retired ones on the device."),
    ] = None,
    json: Json = False,
) -> None:
    """List every bundle that a device has used, or fetch them."""
    from regctl.fleet import bundle_copies

    if copy_to and move_to:
        raise typer.BadParameter("give either --copy-to or --move-to")
    if output_directory := copy_to or move_to:
        copies = bundle_copies.export_bundles(device, output_directory, delete_retired=move_to is not None)
        records = [summary.model_dump() | {"copy": str(path)} for summary, path in copies]
    else:
        records = [summary.model_dump() for summary in bundle_copies.list_bundles(device)]
    if json:
        print_json({"bundles": records})
        return
    rows: list[tuple[str, ...]] = [
        (
            record.get("copy", record["sha256"][:12]),
            record["role"],
            record["deployed_at"],
            record["fault"] or f"taught: {', '.join(record['taught']) or 'no names'}",
        )
        for record in records
    ]
    print_rows(rows or [(f"{device}: no bundle has been deployed",)])


@app.command("status", epilog=format_examples("status pi@table.local ./state --json"))
def show_status(devices: Devices, json: Json = False) -> None:
    """Report health, and check the active bundle."""
    from regctl.fleet import transfer

    _print_statuses(transfer.map_devices(devices, transfer.get_status), json, show_latency=True)


@app.command("watch", epilog=format_examples("watch pi@table.local"))
def watch_transcript(devices: Devices, json: Json = False) -> None:
    """Stream the transcript, button presses and faults."""
    from regctl.fleet import transfer

    def print_line(device: str, line: dict[str, str]) -> None:
        if json:
            print_json({"device": device, **line})
        else:
            print_rows([(device, f"{line['who']:8}", line["text"])])

    final_statuses = transfer.map_devices(
        devices, lambda device: transfer.watch_transcript(device, partial(print_line, device)), len(devices)
    )
    _print_statuses(final_statuses, json)


@app.command("pull", epilog=format_examples("pull pi@table.local"))
def pull_rounds(
    devices: Devices,
    into: Annotated[Path, Option(description="The directory of pulled rounds.")] = Path("rounds"),
    json: Json = False,
) -> None:
    """Fetch new rounds from devices."""
    from regctl.fleet import transfer

    _print_statuses(
        transfer.map_devices(devices, lambda device: transfer.pull_rounds(device, into), max_workers=1), json
    )


@app.command("erase", epilog=format_examples("erase pi@table.local"))
def erase_rounds(
    devices: Devices,
    force: Annotated[bool, Option("--force", description="Even rounds that were never pulled.")] = False,
    json: Json = False,
) -> None:
    """Erase the rounds and images on devices."""
    from regctl.fleet import transfer

    _print_statuses(transfer.map_devices(devices, lambda device: transfer.erase_rounds(device, force)), json)


@app.command("scrub", epilog=format_examples("scrub pi@table.local ./rounds venue.bundle"))
def scrub_locations(
    locations: Annotated[
        list[str],
        Argument(
            metavar="DEVICE|DIRECTORY|BUNDLE...", description="Devices, directories of pulled rounds, or bundles."
        ),
    ],
    json: Json = False,
) -> None:
    """Delete the bystanders' words that earlier releases stored, and redraw their images."""
    from regctl.fleet import scrubbing, transfer

    for result in transfer.map_devices(locations, scrubbing.scrub_location, max_workers=1):
        if json:
            print_json({"place": result.location, "rounds": result.rounds, "bundles": result.bundles})
        else:
            print(f"{result.location}: removed words from {result.rounds} round(s) and {result.bundles} bundle(s).")


@app.command(
    "config", epilog=format_examples("config pi@table.local", "config ./state sound.volume=5 journal.pictures=false")
)
def configure_device(
    device: Annotated[
        str, Argument(metavar="DEVICE", description="An SSH destination, or a state directory with a slash.")
    ],
    changes: Annotated[list[str] | None, Argument(metavar="[SECTION.KEY=VALUE]...")] = None,
    json: Json = False,
) -> None:
    """Show or change a device's settings."""
    from appliance.control import configuration
    from regctl.fleet import transfer

    result = transfer.configure_device(device, configuration.parse_changes(changes or []))
    if json:
        print_json(result.settings)
    else:
        values = {f"{name}.{key}": value for name, section in result.settings.items() for key, value in section.items()}
        print_rows([(name, dumps(value, ensure_ascii=False)) for name, value in values.items()])
    for notice in filter(None, [result.fault, *result.notes]):
        print(notice, file=sys.stderr)


def _print_statuses(statuses: Iterable["DeviceStatus"], as_json: bool, show_latency: bool = False) -> None:
    """Print each of `statuses` as a table, or with `as_json` as one JSON line."""
    for status in statuses:
        if as_json:
            print_json(status.model_dump(exclude={"pulled"} if status.pulled is None else None))
        else:
            print_rows(_format_status_rows(status, show_latency))


def _format_latency(latency: dict[str, float]) -> str:
    run_count = min(latency["count"], WINDOW_SIZE)
    return f"median {latency['median_ms']:.1f} ms, max {latency['max_ms']:.1f} ms, in the last {run_count:.0f} run(s)"


def _format_status_rows(status: "DeviceStatus", show_latency: bool) -> list[tuple[str, str]]:
    health = "healthy" if status.healthy else "NOT healthy"
    active = (status.active or "the shipped bundle")[:20]
    if status.in_use and status.active and status.in_use != status.active:
        active += " (loads after this round)"
    previous = status.previous or ("the shipped bundle" if status.active else "none")
    rounds = f"{status.journal.rounds} kept, {status.journal.unpulled} not pulled"
    if status.journal.id is None and not status.journal.damaged and "journal" in status.faults:
        rounds = "not counted"
    rows = [
        (status.device, f"{health}, {'running' if status.running else 'not running'}"),
        ("  active", active),
        ("  previous", previous[:20]),
        ("  rounds", rounds),
    ]
    if status.retired:
        rows.insert(3, ("  retired", f"{len(status.retired)} kept; `regctl bundles` lists and fetches them"))
    if status.pulled is not None:
        rows.append(("  pulled", f"{status.pulled} new"))
    if show_latency:
        rows += [(f"  {stage} latency", _format_latency(latency)) for stage, latency in status.latency.items()]
    rows += [(f"  {component}", fault) for component, fault in status.faults.items()]
    return rows + [("  warning", warning) for warning in status.warnings]
