"""What the reader leaves for the writer, in the `extra` of values and models.

Value
    declared      (the shape that it was read with, the file's own fields), where the writer's would
        differ
    fields        fields of the Tensor table that are written as they are
    quantization  fields of the QuantizationParameters table likewise; tensors in them are values
    sparsity      the SparsityParameters table of an encoded constant
    data          the initial bytes of a variable or an input
    offset        its place in the offline memory plan, which was made for `planned_shape`
    unwritten     an operator reads it and none writes it, as with scratch space
    unreadable    it is stored in a way that the IR does not model, so operators on it are opaque
Model
    metadata_buffer     the unnamed metadata of older files
    plain_outputs       the positions of the outputs on which onert would fail if they were marked
        as dynamic; with any, the subgraphs' inputs and outputs are not marked either
    plain_signatures    no tensor of the entry points after the first is marked as dynamic
"""

from functools import cached_property
from typing import Any

import numpy as np

from lowerpy.ir import Array, Node, Quantization, Shape, Value

MEMORY_PLAN = "OfflineMemoryAllocation"
MEMORY_PLAN_HEADER = 3  # Words: a version, a subgraph, and the number of offsets that follow.
UNPLANNED = -1


def spelled(shape: Shape | None) -> tuple[int, ...] | None:
    """A shape with -1 for each dynamic size."""
    return (
        None if shape is None else tuple([size if isinstance(size, int) else -1 for size in shape])
    )


def form_of(node: Node) -> tuple[Any, ...]:
    """What an operator's version depends on."""
    return node.op, *[x and (x.type.dtype, len(x.type.shape or ())) for x in node.inputs]


class StoredBlocks(Quantization):
    """Blockwise scales, which stay in the file until needed, since they can be gigabytes."""

    def __init__(
        self, scales: Value, zero_points: Value | None, shape: tuple[int, ...], block: int
    ) -> None:
        self.tensors, self.axis, self.block = (scales, zero_points), len(shape) - 1, block
        self.blocks = (*shape[:-1], -(-shape[-1] // block))

    @property
    def per_tensor(self) -> bool:
        return False

    @cached_property
    def scale(self) -> Array:  # type: ignore[override]
        return self.tensors[0].data.reshape(self.blocks).astype(np.float32)

    @cached_property
    def zero_point(self) -> Array:  # type: ignore[override]
        stored = self.tensors[1]
        return np.broadcast_to(
            np.int64(stored.data.reshape(self.blocks) if stored else 0), self.blocks
        )

    def __repr__(self) -> str:
        return f"{{{self.tensors[0].size} scales on axis {self.axis} in blocks of {self.block}}}"
