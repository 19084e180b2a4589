"""`lowerpy run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lowerpy.cli import options, reporting
from lowerpy.cli.data import data_options
from lowerpy.errors import printable
from lowerpy.files import mark_input

if TYPE_CHECKING:
    from lowerpy.ir import Array


def _runtime_names() -> Sequence[str]:
    from lowerpy.tools.runner import RUNTIMES

    return RUNTIMES


RUNTIME = options.LazyChoice(_runtime_names)
# The summary of an array shows up to this many of its elements.
SHOWN = 10


def _read_inputs(
    ctx: click.Context, param: click.Parameter, texts: Sequence[str]
) -> dict[str, Any]:
    from lowerpy.tools.data.arrays import read_arrays

    inputs: dict[str, Any] = {}
    for text in texts:
        name, equals, path = text.rpartition("=")
        mark_input(path)
        content = read_arrays(Path(path))
        if isinstance(content, dict) == bool(equals):
            raise click.BadParameter(f"{text!r} is neither NAME=FILE.npy nor FILE.npz")
        inputs.update(content if isinstance(content, dict) else {name: content})
    return inputs


inputs = click.option(
    "-i",
    "--input",
    "inputs",
    metavar="NAME=FILE.npy",
    multiple=True,
    callback=_read_inputs,
    help="Data for an input, or FILE.npz for several by name. The others are random.",
)
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, help="The seed of the random inputs."
)


@click.command("run", cls=reporting.Command)
@click.argument("model", type=options.PATH)
@inputs
@data_options
@click.option(
    "-o", "--output", metavar="OUT.npz", type=options.PATH, help="Save the results by name."
)
@click.option(
    "--runtime", type=RUNTIME, default="numpy", show_default=True, help="What to run it on."
)
@click.option(
    "-t", "--tensor", "tensors", metavar="NAME", multiple=True, help="Also give this inner tensor."
)
@click.option("--signature", metavar="KEY", help="The entry point to call.")
@options.input_shapes
@seed
@reporting.json_option
@reporting.quiet_option
def command(model: Path, output: Path | None, as_json: bool, quiet: bool, **settings: Any) -> None:
    """Run a model, in the reference interpreter or on a real runtime."""
    from lowerpy.tools.run import run, run_each, stacked

    has_data, kept, described = settings["data"] is not None, [], []
    runs = (
        run_each(model, progress=not quiet, **settings)
        if has_data
        else [("", run(model, **settings))]
    )
    for sample, results in runs:
        kept += [results] * bool(output)
        if as_json:
            outputs = {name: _figures(array) for name, array in results.items()}
            described.append({"sample": sample, "outputs": outputs})
        elif not quiet:
            for name, array in results.items():
                click.echo(printable(f"{sample}: " * has_data + f"{name}: {_summary(array)}"))
    if output:
        _save(output, stacked(kept) if has_data else kept[0])
    if as_json:
        found = {"samples": described} if has_data else {"outputs": described[0]["outputs"]}
        reporting.echo_json({"ok": True, "runtime": settings["runtime"], **found})


def _figures(array: Array) -> dict[str, Any]:
    figures: dict[str, Any] = {"dtype": str(array.dtype), "shape": array.shape}
    if array.size and array.dtype.kind in "iuf":
        figures |= {"min": array.min(), "mean": array.mean(dtype=float), "max": array.max()}
        figures["argmax"] = array.argmax()
    return figures | ({"values": array} if array.size <= SHOWN else {})


def _summary(array: Array) -> str:
    kind = f"{array.dtype}{list(array.shape)}"
    if array.size <= SHOWN or array.dtype.kind not in "iuf":
        first = array.flat[:SHOWN].tolist()
        shown = (f"{x:.6g}" if isinstance(x, float) else repr(x) for x in first)
        return f"{kind}  {' '.join(shown)}{' ...' * (array.size > SHOWN)}"
    figures = "min {min:.6g}, mean {mean:.6g}, max {max:.6g} at {argmax}"
    return f"{kind}  {figures.format_map(_figures(array))}"


def _save(path: Path, results: Mapping[str, Array]) -> None:
    import numpy as np

    from lowerpy.tools.npz import write_arrays

    members: dict[str, Array] = {}
    for name, array in results.items():
        is_uneven = array.size and isinstance(array.flat[0], np.ndarray)
        members |= {f"{name}/{at}": y for at, y in enumerate(array)} if is_uneven else {name: array}
    write_arrays(path, members)
