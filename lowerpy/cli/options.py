"""Options and wording that several commands share."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)


def _parse_shapes(
    ctx: click.Context, param: click.Parameter, texts: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        name, equals, shape = text.rpartition("=")
        sizes = re.split(r"\s*[,xX*\u00d7]\s*|\s+", shape.strip("[]() ,"))
        if (
            not equals
            or not all(re.fullmatch(r"-1|[0-9]*", size) for size in sizes)
            or "" in sizes[1:]
        ):
            raise click.BadParameter(f"{text!r} is not of the form NAME=1,3,224,224")
        shapes[name] = tuple(int(size) for size in sizes if size)
    return shapes


class LazyChoice(click.Choice[str]):
    """Choices that are looked up on use, since the modules that know them are slow to import."""

    def __init__(self, look_up: Callable[[], Sequence[str]]) -> None:
        self.case_sensitive, self.look_up = True, look_up

    @property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        return self.look_up()


def _target_names() -> list[str]:
    from lowerpy.passes import targets

    return targets.names()


input_shapes = click.option(
    "--input-shape",
    "input_shapes",
    metavar="NAME=1,224,224,3",
    multiple=True,
    callback=_parse_shapes,
    help="Pin or change an input's shape; -1 leaves a size as it is. Repeat for more inputs.",
)
batch = click.option("--batch", metavar="N|dynamic", help="Set the batch size of all inputs.")
io_type = click.option(
    "--io-type",
    metavar="[NAME=]TYPE",
    multiple=True,
    help="Make inputs and outputs float32, int32, int8, uint8 or int16. Repeat for more.",
)
state = click.option(
    "--state",
    type=click.Choice(["io", "reset"]),
    help="Make variables and RNN state inputs and outputs (io), or reset them on every call.",
)
target = click.option(
    "--target",
    type=LazyChoice(_target_names),
    help="The runtime that the result is for.",
)
optimize = click.option(
    "--optimize/--no-optimize", default=True, help="Run the optional passes (the default), or none."
)


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.{unit != 'B':d}f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"
