"""`lowerpy compile`."""

from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options
from lowerpy.cli.data import data_options
from lowerpy.cli.quantize import quantize_options, ranges_options
from lowerpy.errors import printable


@click.command("compile")
@click.argument("source", type=options.PATH)
@click.argument("destination", metavar="DIR", type=options.PATH)
@click.option(
    "--backend",
    type=click.Choice(["cpp", "acl"]),
    default="cpp",
    help="Portable C++ on Eigen (the default), or Arm Compute Library.",
)
@click.option(
    "--acl-device",
    type=click.Choice(["neon", "opencl"]),
    help="Which layers acl uses; neon by default.",
)
@options.input_shapes
@options.io_type
@options.state
@click.option("--channels-last", is_flag=True, help="Make image inputs and outputs NHWC.")
@click.option(
    "--signature", metavar="KEY", help="The entry point to compile, of a model that has several."
)
@click.option(
    "--embed", is_flag=True, help="For a microcontroller: a C header, constant weights, no heap."
)
@click.option("--name", default="model", help="Of the files and functions; model by default.")
@click.option("--threads", type=int, default=1, metavar="N", help="How many threads a run uses.")
@quantize_options
@data_options
@ranges_options
@click.option("-q", "--quiet", is_flag=True, help="Print only errors and warnings.")
def command(source: Path, destination: Path, quiet: bool, **settings: Any) -> None:
    """Compile a model to C++ that needs no runtime, with a CMake project."""
    from lowerpy.tools.compile import compile

    done = compile(source, destination, progress=not quiet, **settings)
    warnings = done.quantization.warnings if done.quantization else []
    if not quiet:
        params, arena = map(options.byte_size, (done.params, done.arena))
        click.echo(
            f"{destination}: {params} of parameters, an arena of {arena}, in {done.seconds:.2f} s"
        )
        for line in done.quantization.lines() if done.quantization else ():
            click.echo(printable(line))
        for note in done.notes:
            if note not in warnings:
                click.echo(f"note: {printable(note)}")
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
