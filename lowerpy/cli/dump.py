"""`lowerpy dump`."""

from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options

STAGES = click.Choice(["imported", "lowered", "final"])


@click.command("dump")
@click.argument("model", type=options.PATH)
@click.option(
    "-o", "--output", type=options.PATH, help="A .txt, .html, .dot, .graphml or .json file."
)
@click.option(
    "--stage",
    type=STAGES,
    default="imported",
    help="How far to convert it first.",
    show_default=True,
)
@options.target
@options.input_shapes
def command(model: Path, output: Path | None, **settings: Any) -> None:
    """Print a model's graph, or write it as a web page, DOT, GraphML or JSON."""
    from lowerpy.tools.dump import dump

    text = dump(model, output, **settings)
    if output is None:
        click.echo(text, nl=False)
