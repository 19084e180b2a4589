"""`lowerpy run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options
from lowerpy.errors import InvalidInput, printable

RUNTIME = click.Choice(["numpy", "onert", "litert", "litert-builtin", "onnxruntime"])


def _read_inputs(
    ctx: click.Context, param: click.Parameter, texts: Sequence[str]
) -> dict[str, Any]:
    import zipfile

    import numpy as np

    inputs: dict[str, Any] = {}
    for text in texts:
        name, equals, path = text.rpartition("=")
        try:
            content = np.load(path)
            if isinstance(content, np.ndarray) != bool(equals):
                raise click.BadParameter(f"{text!r} is neither NAME=FILE.npy nor FILE.npz")
            inputs.update({name: content} if equals else content)
        except OSError as error:
            raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InvalidInput(
                f"{path} is not a file of NumPy arrays; write it with numpy.save"
            ) from None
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


@click.command("run")
@click.argument("model", type=options.PATH)
@inputs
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
def command(model: Path, output: Path | None, **settings: Any) -> None:
    """Run a model, in the reference interpreter or on a real runtime."""
    from lowerpy.tools.run import run

    if output and output.exists() and model.exists() and output.samefile(model):
        raise InvalidInput(f"{output} is the model; choose another output")
    results = run(model, **settings)
    for name, array in results.items():
        click.echo(printable(f"{name}: {_summary(array)}"))
    if output:
        _save(output, results)


def _summary(array: Any) -> str:
    kind = f"{array.dtype}{list(array.shape)}"
    if array.size <= 10 or array.dtype.kind not in "iuf":
        shown = (f"{x:.6g}" if isinstance(x, float) else repr(x) for x in array.flat[:10].tolist())
        return f"{kind}  {' '.join(shown)}{' ...' * (array.size > 10)}"
    low, mean, high = array.min(), array.mean(dtype=float), array.max()
    return f"{kind}  min {low:.6g}, mean {mean:.6g}, max {high:.6g} at {array.argmax()}"


def _save(path: Path, results: dict[str, Any]) -> None:
    import zipfile

    import numpy as np

    from lowerpy.files import replacing

    # numpy.savez takes the names as keywords, so it cannot store a tensor named "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(bytes) if array.dtype.hasobject else array)
