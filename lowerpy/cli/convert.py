from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options


@click.command("convert")
@click.argument("source", type=options.PATH)
@click.argument("destination", type=options.PATH)
@options.target
@options.input_shapes
@click.option("--optimize/--no-optimize", default=True, help="Without it, do only what correctness needs.")
@click.option("--strict", is_flag=True, help="Refuse to write a file that the target will not run.")
@click.option("-q", "--quiet", is_flag=True, help="Print only errors, and what will not run.")
def command(source: Path, destination: Path, quiet: bool, **settings: Any) -> None:
    """Convert a model to .circle, .tflite or an .nnpkg folder."""
    from lowerpy.tools.convert import convert

    done = convert(source, destination, **settings)
    if not quiet:
        size = options.byte_size(done.size)
        click.echo(
            f"{destination}: {done.operators} operators, {size}, for {done.target}, in {done.seconds:.2f} s"
        )
        for note in done.notes:
            click.echo(f"note: {note}")
    for reason in done.will_not_run:
        click.echo(f"warning: will not run on {done.target}: {reason}", err=True)
