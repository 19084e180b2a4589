"""The post-processing of detectors."""

import numpy as np

from lowerpy.ir.kernels.boxes import suppress
from lowerpy.ir.op import Composite, Op, require
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value, sizes_in


class NonMaxSuppression(Op):
    """Keep the best of overlapping boxes [n, 4], given as corners.

    The results are int32 indices, padded with zeros to `limit`, and how many of them count.
    """

    def infer(
        self, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value
    ) -> list[TensorType]:
        return [TensorType(DType.INT32, sizes_in(limit)), TensorType(DType.INT32, ())]

    def evaluate(
        self, boxes: Array, scores: Array, limit: Array, overlap: Array, least: Array
    ) -> list[Array]:
        kept = suppress(boxes, scores, scores > least.item(), limit.item(), overlap.item())
        return [np.pad(kept, (0, limit.item() - len(kept))), np.array(len(kept))]


class SoftNonMaxSuppression(Composite):
    """The same, with a last operand sigma: above 0, an overlap also lowers a box's score.

    The results are the indices, their final scores, and how many count.
    """

    def expand(self, boxes: Value, scores: Value, limit: Value, *numbers: Value) -> list[Value]:
        from lowerpy.ir.definitions.boxes import soft_suppression

        return soft_suppression(boxes, scores, limit, *numbers)

    def infer(self, boxes: Value, scores: Value, limit: Value, *numbers: Value) -> list[TensorType]:
        require(len(numbers) == 3, "it needs 6 operands")
        indices = TensorType(DType.INT32, sizes_in(limit))
        return [indices, indices.with_dtype(DType.FLOAT32), indices.with_shape(())]
