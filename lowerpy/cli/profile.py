"""`lowerpy profile`."""

from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options, reporting, run
from lowerpy.cli.data import data_options
from lowerpy.cli.table import echo_table
from lowerpy.cli.view import report_option, write_report
from lowerpy.errors import printable

SHOWN = 15


@click.command("profile", cls=reporting.Command)
@click.argument("model", type=options.PATH)
@click.option("--runtime", type=run.RUNTIME, help="What to run it on.  [default: the file's own]")
@options.target
@run.inputs
@data_options
@click.option("--signature", metavar="KEY", help="The entry point to call.")
@options.input_shapes
@click.option("--calls", type=click.IntRange(1), help="[default: as many as fit in a second]")
@click.option("--all", "show_all", is_flag=True, help=f"List more than the {SHOWN} slowest layers.")
@run.seed
@report_option
@reporting.json_option
@click.option("-q", "--quiet", is_flag=True, help="Print only the latency and the memory.")
def command(model: Path, show_all: bool, as_json: bool, quiet: bool, **settings: Any) -> None:
    """Measure a model's latency, the time of each layer, and the peak size of its activations."""
    from lowerpy.tools.profile import profile

    page = settings.pop("page")
    found = profile(model, **settings)
    write_report(page, model, results=[found], input_shapes=settings["input_shapes"])
    if as_json:
        reporting.echo_json({"ok": True, **found._asdict()})
        return
    click.echo(
        f"{_ms(found.latency)} ms on {found.runtime}, the median of {found.calls} calls "
        f"({_ms(found.fastest)} to {_ms(found.slowest)}); loading and the first call "
        f"{_ms(found.first_call)} ms"
    )
    click.echo(f"{options.byte_size(found.peak_bytes)} of activations are alive at the peak")
    if quiet:
        return
    shapes = (f"{name} {list(shape)}" for name, shape in found.input_shapes.items())
    click.echo(printable(f"inputs: {', '.join(shapes)}"))
    if total := sum(layer.seconds for layer in found.layers):
        layers = sorted(found.layers, key=lambda layer: -layer.seconds)
        rows = [
            (_ms(seconds), f"{seconds / total:.1%}", operator, name)
            for name, operator, seconds, _ in layers[: None if show_all else SHOWN]
        ]
        echo_table([("ms", "share", "operator", "layer"), *rows], ">><<")
        if len(rows) < len(layers):
            click.echo(f"and {len(layers) - len(rows)} more; --all lists them")
    for note in found.notes:
        click.echo(f"note: {printable(note)}")


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.{3 if seconds < 0.01 else 1}f}"
