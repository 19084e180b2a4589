"""The post-processing of detectors."""

import numpy as np

from lowerpy.ir.kernels.boxes import suppress
from lowerpy.ir.op import Op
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
