"""The options that ask a command to quantize."""

import click

from lowerpy.cli.data import Command
from lowerpy.cli.options import PATH


def quantize_options(command: Command) -> Command:
    """Add --quantize, --min-sqnr and --keep-float."""
    options = [
        click.option(
            "--quantize",
            type=click.Choice(["int8", "mixed", "int16", "w8", "w4", "float16"]),
            help="Quantize a float model. int8, mixed and int16 need --data.",
        ),
        click.option(
            "--min-sqnr",
            metavar="DB",
            type=float,
            help="Fail unless each output has this SQNR. mixed aims for it (20 by default).",
        ),
        click.option(
            "--keep-float",
            metavar="PATTERN",
            multiple=True,
            help="Keep layers with this name or operator in float; * is a wildcard.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def ranges_options(command: Command) -> Command:
    """Add --ranges and --save-ranges."""
    save = click.option(
        "--save-ranges", metavar="FILE.json", type=PATH, help="Write the calibrated ranges."
    )
    use = click.option(
        "--ranges", metavar="FILE.json", type=PATH, help="Use these ranges, saved earlier."
    )
    return use(save(command))
