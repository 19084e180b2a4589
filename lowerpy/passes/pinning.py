"""Fix the inputs' shapes for a target that has no dynamic ones."""

import re
from collections import Counter
from collections.abc import Sequence

from lowerpy.errors import InvalidInput, listing
from lowerpy.ir import Model, Size, TensorType, Value
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.shapes import retype
from lowerpy.passes.target import Limit

ALL_FIXED = Limit(
    "fixed shapes", lambda node: all(x.type.is_static for x in (*node.operands, *node.outputs))
)
_BATCH = re.compile("batch|^(b|bs|n)$", re.IGNORECASE)
_NOT_BATCH = re.compile("seq|time|len|step|frame|sample|token|height|width|^[thw]$", re.IGNORECASE)


def label_of(size: Size) -> str:
    return "" if isinstance(size, int) or not size.symbol else size.symbol.label


def _batch_labels(inputs: Sequence[Value]) -> set[str]:
    """What the model calls its batch. A vector's only axis is more often its length."""
    shapes = [x.type.shape or () for x in inputs]
    labels = {label_of(size) for shape in shapes for size in shape}
    leading = {label_of(shape[0]) for shape in shapes if len(shape) > 1}
    named = set(filter(_BATCH.search, labels))
    return named | {label for label in leading if not _NOT_BATCH.search(label)}


def _pinned(x: Value, labels: set[str]) -> TensorType:
    if x.type.shape is None:
        return x.type
    return x.type.with_shape(
        1
        if not isinstance(size, int) and label_of(size) in labels and (label_of(size) or not axis)
        else size
        for axis, size in enumerate(x.shape)
    )


def pin_batch(model: Model, context: Context) -> Counter[str]:
    pinned: dict[str, None] = {}
    for graph in model.graphs if context.target.fixed_shapes and not context.kv_cache else ():
        labels = _batch_labels(graph.inputs)
        types = [_pinned(x, labels) for x in graph.inputs]
        if dynamic := [x for x, type in zip(graph.inputs, types) if not type.is_static]:
            raise InvalidInput(
                f"{context.target.name} needs fixed shapes: "
                f"give --input-shape for {listing(dynamic)}"
            )
        pinned |= {repr(x.name): None for x in graph.inputs if not x.type.is_static}
        retype(graph, types, context.notes)
    if pinned:
        context.notes.append(
            f"{context.target.name} needs fixed shapes, so the batch of {listing(pinned)} is 1; "
            "--input-shape sets another"
        )
    return +Counter(pinned=len(pinned))


PASS = Pass(
    "pin-batch", "pin a dynamic batch to 1 if the target needs fixed shapes", pin_batch, False
)
