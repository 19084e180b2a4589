"""The options that give a command the user's own data."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from lowerpy.cli.options import PATH

Command = TypeVar("Command", bound=Callable[..., Any])


def _parse_numbers(
    ctx: click.Context, param: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        numbers = tuple(map(float, text.strip("[]()").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if not numbers:
        raise click.BadParameter(f"{text!r} is not of the form 127.5 or 123.7,116.3,103.5")
    return numbers


def data_options(command: Command) -> Command:
    """Add --data, --mean, --std and --bgr, which arrive as `data`, `mean`, `std` and `bgr`."""
    numbers: dict[str, Any] = {"metavar": "N[,N,N]", "callback": _parse_numbers}
    options = [
        click.option(
            "--data", type=PATH, help="A folder or file of pictures, WAV audio, .npy or .npz."
        ),
        click.option("--mean", help="Subtract this from pixels, which are 0 to 255.", **numbers),
        click.option("--std", help="Divide pixels by this, after --mean.", **numbers),
        click.option("--bgr", is_flag=True, help="Feed pictures as BGR instead of RGB."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
