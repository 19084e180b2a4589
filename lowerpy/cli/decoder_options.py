"""The options of `convert` that language and speech models call for."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _parse(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
    values = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            values[name] = json.loads(value.lower())
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"{text!r} is not of the form {param.metavar}")
    return values


_OPTIONS = (
    click.option(
        "--dim",
        "dims",
        metavar="NAME=N",
        multiple=True,
        callback=_parse,
        help="Pin the dynamic dimensions of this name. Repeat for more.",
    ),
    click.option(
        "--fix-input",
        "fixed_inputs",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse,
        help="Make an input a constant: true, 0.5 or [[1,2]]. Repeat for more.",
    ),
    click.option(
        "--kv-cache",
        metavar="N",
        type=int,
        help="Give a decoder a cache of N positions, and prefill and decode entry points.",
    ),
    click.option("--prefill", metavar="N", type=int, help="The tokens that prefill takes (64)."),
)


def options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def prepare_verification(source: Path, settings: dict[str, Any]) -> None:
    """Turn --dim into the shapes that verifying needs, and refuse what changes the interface."""
    from lowerpy.importers import load
    from lowerpy.tools.pins import shapes_for

    if settings["kv_cache"] or settings["fixed_inputs"]:
        raise click.UsageError(
            "--verify needs the source's inputs; --kv-cache and --fix-input change them"
        )
    if dims := settings.pop("dims"):
        model = load(source, lenient=True)
        settings["input_shapes"] = shapes_for(model, dims, settings["input_shapes"])
