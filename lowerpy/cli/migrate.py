"""`lowerpy migrate`."""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lowerpy.cli import options
from lowerpy.cli.data import data_options
from lowerpy.cli.quantize import quantize_options
from lowerpy.cli.table import echo_table
from lowerpy.errors import InvalidInput, printable

if TYPE_CHECKING:
    from lowerpy.tools.migrate import Migration


@click.command("migrate")
@click.argument("source", metavar="SOURCE_DIR", type=options.PATH)
@click.argument("destination", metavar="DESTINATION_DIR", type=options.PATH)
@click.option("--to", type=click.Choice(["circle", "tflite"]), default="circle", show_default=True)
@options.target
@options.batch
@options.io_type
@options.state
@quantize_options
@click.option(
    "--script", type=options.PATH, help="A Python file of rules and hooks to apply to each model."
)
@click.option(
    "--verify", is_flag=True, help="Keep only the results that compute what their source does."
)
@data_options
@click.option("--strict", is_flag=True, help="Fail a model that the target will not run.")
@options.optimize
@click.option("--keep-suffix", is_flag=True, help="Write a.onnx as a.onnx.circle, not a.circle.")
@click.option("--force", is_flag=True, help="Convert even what is up to date.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    help="Models at once.  [default: one for each processor]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    help="Fail a model that takes more than this many seconds.",
)
@click.option(
    "--report", metavar="FILE.json", type=options.PATH, help="Also write the outcomes as JSON."
)
@click.option("-q", "--quiet", is_flag=True, help="Print only errors and warnings.")
def command(
    source: Path, destination: Path, report: Path | None, quiet: bool, **settings: Any
) -> None:
    """Convert every model in a folder tree, in parallel, skipping what is up to date."""
    import json
    import signal

    from lowerpy.files import replacing
    from lowerpy.tools.migrate import migrate
    from lowerpy.tools.progress import progress_bar

    if report:
        _refuse_source_file(report, source)
    # A polite kill cleans up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress_bar("migrating", not quiet) as progress:
            done = migrate(source, destination, progress=progress, **settings)
    finally:
        signal.signal(signal.SIGTERM, before)
    _show(done, quiet)
    if report:
        with replacing(report) as file:
            file.write(json.dumps(done.as_dict(), indent=2).encode() + b"\n")
    raise SystemExit(1 if done.failed else 0)


def _refuse_source_file(report: Path, source: Path) -> None:
    """Any file among the sources may be a model's weights, unless it is an earlier report."""
    places = (report.resolve(), report.parent.resolve())
    if report.is_file() and any(place.is_relative_to(source.resolve()) for place in places):
        with open(report, "rb") as file:
            if not re.match(rb'\{\s*"version": "[^"]*",\s*"models"|$', file.read(100)):
                raise InvalidInput(f"{report} is among the sources; choose another report")


def _show(done: "Migration", quiet: bool) -> None:
    rows = [("status", "operators", "size", "seconds", "model")]
    remarks = []
    for outcome in done.outcomes:
        status = (
            outcome.status
            + ", verified" * outcome.verified
            + ", will not run" * bool(outcome.will_not_run)
        )
        made = (
            ("", "")
            if outcome.error
            else (f"{outcome.operators:,}", options.byte_size(outcome.size))
        )
        rows.append(
            (status, *made, f"{outcome.seconds:.2f}" if outcome.seconds else "", outcome.source)
        )
        remarks += [
            ("warning", outcome.source, f"will not run: {reason}")
            for reason in outcome.will_not_run
        ]
    if not quiet:
        echo_table(rows, "<>>><")
    remarks += [("error", outcome.source, outcome.error) for outcome in done.failed]
    for level, name, text in remarks:
        lines = "\n  ".join(printable(line.strip()) for line in text.split("\n"))
        click.echo(f"{level}: {printable(name)}: {lines}", err=True)
    counts = Counter(outcome.status for outcome in done.outcomes)
    totals = (f"{counts[status]} {status}" for status in ("converted", "up to date", "failed"))
    if not quiet:
        click.echo(", ".join(totals))
