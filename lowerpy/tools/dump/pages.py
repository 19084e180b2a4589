"""Write a model's graph for people and for other programs to read."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from lowerpy.errors import InvalidInput
from lowerpy.files import PathLike, keeping_inputs, replacing
from lowerpy.ir import Model
from lowerpy.passes.manager import PassRecord
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.dump import formats
from lowerpy.tools.script import Stage, model_at
from lowerpy.tools.view import page_of

_WRITERS: dict[str, Callable[[Model, str], str]] = {
    ".txt": formats.text,
    ".html": page_of,
    ".htm": page_of,
    ".dot": formats.dot,
    ".gv": formats.dot,
    ".graphml": formats.graphml,
    ".json": formats.node_link,
}


@keeping_inputs()
def dump(
    source: Model | PathLike,
    destination: PathLike | None = None,
    *,
    stage: Stage = "imported",
    target: str | None = None,
    input_shapes: Shapes | None = None,
) -> str:
    """The graph of a file or a model as IR text, or written to `destination` in the format of its
    extension.

    stage: "imported", "lowered" (canonical ops only) or "final" (optimised, and fitted to
        `target`).
    """
    path = None if destination is None else Path(destination)
    if (write := _WRITERS.get(path.suffix.lower() if path else ".txt")) is None:
        raise InvalidInput(
            f"cannot tell the format of {path}: end it in .txt, .html, .dot, .graphml or .json"
        )
    if write is page_of:
        write = partial(page_of, show_ir=stage != "imported")
    title = "model"
    if not isinstance(source, Model):
        title = Path(source).name
    with young_collections_only():
        content = write(model_at(source, stage, target, input_shapes), title)
    if path:
        _write(path, content)
    return content


def pass_dumper(folder: PathLike) -> Callable[[Model, PassRecord], None]:
    """An `after_pass` that writes the IR after the first pass and after each that changes it."""
    count = 0

    def after_pass(model: Model, record: PassRecord) -> None:
        nonlocal count
        if not count:
            # An earlier run's files would pass for steps of this one.
            for stale in Path(folder).glob("[0-9][0-9]-*.ir.txt"):
                with suppress(OSError):
                    stale.unlink()
        if record.changes or not count:
            name = record.name if record.changes else "imported"
            _write(Path(folder) / f"{count:02}-{name}.ir.txt", str(model))
            count += 1

    return after_pass


def _write(path: Path, content: str) -> None:
    with replacing(path) as file:
        file.write(content.encode())
