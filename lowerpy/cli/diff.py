"""`lowerpy diff`."""

from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options, reporting
from lowerpy.cli.dump import STAGES
from lowerpy.errors import printable

SHOWN = 25


@click.command("diff", cls=reporting.Comparing)
@click.argument("first", type=options.PATH)
@click.argument("second", type=options.PATH)
@click.option("--stage", type=STAGES, help="How far to convert both first.")
@options.target
@options.input_shapes
@click.option(
    "--tolerance", type=click.FloatRange(min=0), default=0.0, help="How far a weight may differ."
)
@click.option(
    "--all", "show_all", is_flag=True, help=f"List more than {SHOWN} differences of a kind."
)
@reporting.json_option
@click.option("-q", "--quiet", is_flag=True, help="Print nothing; only the exit status tells.")
def command(
    first: Path, second: Path, show_all: bool, as_json: bool, quiet: bool, **settings: Any
) -> None:
    """List what differs in two models' interface, operators and weights.

    The exit status is 0 if nothing does, 1 if anything does, and 2 for trouble.
    """
    from lowerpy.tools.diff import KINDS, diff

    differences = diff(first, second, **settings)
    if as_json:
        reporting.echo_json([difference._asdict() for difference in differences])
    elif not (quiet or differences):
        click.echo("no differences in interface, operators or weights")
    elif not quiet:
        for kind in KINDS:
            lines = [f"  {printable(found.message)}" for found in differences if found.kind == kind]
            click.secho(
                f"{kind}: {len(lines) or 'no'} difference{'s' * (len(lines) != 1)}", bold=True
            )
            if len(lines) > SHOWN and not show_all:
                lines[SHOWN:] = [f"  and {len(lines) - SHOWN} more; --all lists them"]
            click.echo("".join(f"{line}\n" for line in lines), nl=False)
    raise SystemExit(1 if differences else 0)
