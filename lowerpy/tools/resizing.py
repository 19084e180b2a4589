"""Read a model that the shape pass is about to give other input shapes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from lowerpy.errors import InvalidModel, LowerpyError, Unsupported
from lowerpy.files import PathLike
from lowerpy.importers import load
from lowerpy.ir import Model
from lowerpy.passes.batch import swallows_batch
from lowerpy.passes.shapes import spelled_out


def load_for_resizing(path: PathLike, shapes: Mapping[str, Sequence[int]]) -> Model:
    """ONNX is read at the new shapes, but at its own batch of 1 if constant shapes hold that."""
    try:
        model = load(path, shapes)
    except (InvalidModel, Unsupported):
        if single := _at_batch_one(path, shapes):
            return single
        raise
    is_mixed_up = not model.is_flatbuffer and swallows_batch(model.main)
    return (_at_batch_one(path, shapes) if is_mixed_up else None) or model


def _at_batch_one(path: PathLike, shapes: Mapping[str, Sequence[int]]) -> Model | None:
    batched = {name: shape for name, shape in shapes.items() if len(shape) > 1 and shape[0] > 1}
    if batched:
        with suppress(LowerpyError):
            model = load(path, {**shapes, **{name: (-1, *batched[name][1:]) for name in batched}})
            named = spelled_out(batched, [x.name for x in model.main.inputs])
            if any(x.name in named and x.shape[0] == 1 for x in model.main.inputs):
                return model
    return None
