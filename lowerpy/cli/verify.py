"""`lowerpy verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lowerpy.cli import options, reporting, run
from lowerpy.cli.data import data_options
from lowerpy.cli.view import report_option, write_report

if TYPE_CHECKING:
    from lowerpy.tools.convert import Conversion
    from lowerpy.tools.verify import Verification

_STATUS = {"agree": 0, "differ": 1, "inconclusive": reporting.TROUBLE}


@click.command("verify", cls=reporting.Comparing)
@click.argument("source", type=options.PATH)
@click.argument("converted", type=options.PATH)
@run.inputs
@data_options
@options.input_shapes
@click.option(
    "--channels-last", is_flag=True, help="Images are NHWC, even where their shapes fit either way."
)
@options.state
@options.target
@click.option("--runtime", type=run.RUNTIME, help="Where the converted model has to run.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The error allowed, as a share of an element's scale.",
)
@click.option(
    "--min-sqnr", metavar="DB", type=float, help="Judge the outputs by their SQNR instead."
)
@run.seed
@report_option
@reporting.json_option
@click.option("-q", "--quiet", is_flag=True, help="Print nothing if the models agree.")
def command(source: Path, converted: Path, as_json: bool, quiet: bool, **settings: Any) -> None:
    """Check that a converted model computes what its source does.

    The exit status is 0 if they agree, 1 if they differ, and 2 for trouble or no conclusion.
    """
    from lowerpy.tools.verify import verify

    page = settings.pop("page")
    report = verify(source, converted, progress=not quiet, **settings)
    write_report(page, source, converted, results=[report])
    if as_json:
        reporting.echo_json(report.as_dict())
    _conclude(report, show=not (as_json or (quiet and report.ok)))


def check_conversion(
    source: Path, done: "Conversion", settings: dict[str, Any], as_json: bool, quiet: bool
) -> None:
    """What `convert --verify` does once the file is written."""
    from lowerpy.tools.verify import verify_conversion

    report = verify_conversion(source, done.destination, settings)
    write_report(settings["page"], source, done.destination, results=[done, report])
    if as_json:
        checked = {"ok": report.ok, "verification": report.as_dict()}
        reporting.echo_json(reporting.described(done) | checked)
    _conclude(report, show=not (as_json or (quiet and report.ok)))


def _conclude(report: "Verification", show: bool) -> None:
    if show:
        click.echo(str(report))
    raise click.exceptions.Exit(_STATUS[report.verdict])
