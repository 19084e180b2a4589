"""`lowerpy inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lowerpy.cli import options
from lowerpy.cli.table import echo_table
from lowerpy.errors import printable

if TYPE_CHECKING:
    from lowerpy.tools.inspect import Summary


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.target
@options.input_shapes
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
def command(model: Path, as_json: bool, **settings: Any) -> None:
    """Show a model's interface, operators and costs, and what a target cannot run."""
    from lowerpy.tools.inspect import inspect

    summary = inspect(model, **settings)
    if as_json:
        import json

        click.echo(json.dumps(summary.as_dict(), indent=2))
    else:
        _show(model, summary)


def _section(title: str, rows: Sequence[Sequence[object]], align: str) -> None:
    if rows:
        click.secho(f"\n{printable(title)}", bold=True)
        echo_table(rows, align, indent="  ")


def _show(path: Path, found: "Summary") -> None:
    graphs = f" in {len(found.graphs)} graphs" if len(found.graphs) > 1 else ""
    stored = ", ".join(
        f"{options.byte_size(size)} {dtype}" for dtype, size in found.weight_bytes.items()
    )
    cost = f"{found.multiply_adds:,}"
    if found.uncounted_layers:
        cost = f"more than {cost}" if found.multiply_adds else "unknown"
        cost += f": {found.uncounted_layers} layers have dynamic sizes, which --input-shape can pin"
    overview = {
        "format": f"{found.format}, {options.byte_size(found.size or 0)}",
        "description": found.description[:200],
        "operators": f"{sum(found.operators.values()):,}{graphs}",
        "parameters": f"{found.parameters:,}" + f" ({stored})" * bool(stored),
        "multiply-adds": cost,
        "quantization": found.quantization,
    }
    click.secho(printable(str(path)), bold=True)
    echo_table([row for row in overview.items() if row[1]], "<<", indent="  ")
    _section("Inputs", [(x["name"], x["type"]) for x in found.inputs], "<<")
    _section("Outputs", [(y["name"], y["type"]) for y in found.outputs], "<<")
    for signature in found.signatures:
        ends = [
            (side[:-1], end["name"], end["type"])
            for side in ("inputs", "outputs")
            for end in signature[side]
        ]
        repeats = (signature["inputs"], signature["outputs"]) == (found.inputs, found.outputs)
        _section(
            f"Signature {signature['key']}",
            [("the inputs and outputs above",)] if repeats else ends,
            "<<<",
        )
    metadata = [
        (entry["name"], entry["text"] or options.byte_size(entry["size"]))
        for entry in found.metadata
    ]
    _section(
        "Metadata", metadata + [(name, "attached file") for name in found.attached_files], "<<"
    )
    _section("Operators", [(count, name) for name, count in found.operators.items()], "><")

    layers = [("multiply-adds", "share", "parameters", "operator", "result", "name")]
    for layer in found.heaviest:
        count = layer["multiply_adds"]
        work = (
            ("?", "")
            if count is None
            else (f"{count:,}", f"{count / (found.multiply_adds or 1):.0%}")
        )
        layers.append(
            (
                *work,
                f"{layer['parameters']:,}",
                layer["operator"],
                layer["result"],
                _tail(layer["name"]),
            )
        )
    _section("Heaviest layers", layers if found.heaviest else [], ">>><<<")

    verdict = "converts, but will not run:" if found.converts else "cannot be converted:"
    reasons = [(verdict,), *((f"- {reason}",) for reason in found.cannot_run)]
    rows = reasons if found.cannot_run else [("every operator is supported",)]
    if found.arena is not None:
        rows.append((f"flash {found.flash:,} bytes, arena about {found.arena:,} bytes",))
    _section(f"Target {found.target}", rows, "<")


def _tail(name: str) -> str:
    """TensorFlow joins the names of all the operators that it fused."""
    return name if len(name) <= 48 else "..." + name[-45:]
