"""`lowerpy verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lowerpy.cli import options, run

if TYPE_CHECKING:
    from lowerpy.tools.verify import Verification


@click.command("verify")
@click.argument("source", type=options.PATH)
@click.argument("converted", type=options.PATH)
@run.inputs
@options.input_shapes
@click.option(
    "--channels-last", is_flag=True, help="Images are NHWC, even where their shapes fit either way."
)
@options.target
@click.option("--runtime", type=run.RUNTIME, help="Where the converted model has to run.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The error allowed, as a share of the largest value.",
)
@run.seed
def command(source: Path, converted: Path, **settings: Any) -> None:
    """Check that a converted model computes what its source does."""
    from lowerpy.tools.verify import verify

    show(verify(source, converted, **settings))


def show(report: "Verification", quiet: bool = False) -> None:
    """Print the report, and end with status 1 unless the models agree."""
    if not (quiet and report.ok):
        click.echo(str(report))
    if not report.ok:
        raise click.exceptions.Exit(1)
