"""The post-processing of detectors."""

import numpy as np

from lowerpy.ir.op import Op
from lowerpy.ir.ops.shape import sizes_in
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value


class NonMaxSuppression(Op):
    """Keep the best of overlapping boxes [n, 4], given as corners.

    The results are int32 indices, padded with zeros to `limit`, and how many of them count.
    """

    def infer(self, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value) -> list[TensorType]:
        return [TensorType(DType.INT32, sizes_in(limit)), TensorType(DType.INT32, ())]

    def evaluate(self, boxes: Array, scores: Array, limit: Array, overlap: Array, least: Array) -> list[Array]:
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas = (high - low).prod(1)
        left = np.argsort(-scores, kind="stable")
        left = left[scores[left] > least.item()]
        kept = np.zeros(limit.item(), np.int32)
        count = 0
        while left.size and count < len(kept):
            best, left = left[0], left[1:]
            kept[count], count = best, count + 1
            shared = (np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])).clip(0).prod(1)
            ratio = np.where(shared > 0, shared / (areas[best] + areas[left] - shared), 0)
            left = left[ratio < overlap.item()]
        return [kept, np.array(count, np.int32)]
