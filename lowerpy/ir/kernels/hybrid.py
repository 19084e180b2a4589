"""Hybrid dense kernels take float data, and round it to 8 bits before they multiply."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowerpy.ir import ops
from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.types import Array, DType
from lowerpy.ir.value import Node

GGML_BLOCK = 32


def rounded(rows: Array, by_block: bool) -> Array:
    """A matrix on the grid of each of GGML's symmetric blocks, or else of each row's own range."""
    if by_block:
        groups = rows.reshape(-1, GGML_BLOCK)
        step = np.abs(groups).max(-1, keepdims=True) / 127
    else:
        groups = rows
        step = (rows.max(1, initial=0) - rows.min(1, initial=0))[:, None] / 255
    with np.errstate(all="ignore"):
        integers = np.rint(groups / np.maximum(step, np.finfo(np.float32).tiny))
        return np.reshape(integers * (step.astype(np.float16) if by_block else step), rows.shape)


class RoundingInterpreter(Interpreter):
    """An interpreter that rounds a hybrid dense layer's data too, and so shows its whole error."""

    def run_node(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        if isinstance(node.op, ops.FullyConnected):
            (x, w), (data, weights, *rest) = node.inputs[:2], operands
            if x.dtype is DType.FLOAT32 and w.quant:
                rows = rounded(data.reshape(-1, weights.shape[1]), w.dtype.is_ggml)
                operands = [rows.reshape(data.shape), weights, *rest]
        return super().run_node(node, operands)
