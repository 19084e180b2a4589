"""The options of `convert` that language and speech models call for."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click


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


dims = click.option(
    "--dim",
    "dims",
    metavar="NAME=N",
    multiple=True,
    callback=_parse,
    help="Pin the dynamic dimensions of this name. Repeat for more.",
)
fixed_inputs = click.option(
    "--fix-input",
    "fixed_inputs",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse,
    help="Make an input a constant: true, 0.5 or [[1,2]]. Repeat for more.",
)
kv_cache = click.option(
    "--kv-cache",
    metavar="N",
    type=int,
    help="Give a decoder a fixed KV cache of N positions, and prefill and decode signatures.",
)
prefill = click.option(
    "--prefill", metavar="N", type=int, help="Tokens for each prefill call; 64 by default."
)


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
