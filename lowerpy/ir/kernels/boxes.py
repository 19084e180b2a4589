"""Choosing among overlapping boxes."""

import numpy as np

from lowerpy.ir.types import Array


def suppress(boxes: Array, scores: Array, eligible: Array, limit: int, overlap: float) -> Array:
    """The indices of up to `limit` boxes, best first, that no better box overlaps by `overlap`."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    left = np.argsort(-scores, kind="stable")
    left = left[eligible[left]]
    kept: list[int] = []
    while left.size and len(kept) < limit:
        best, left = left[0], left[1:]
        kept.append(best)
        shared = (
            (np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])).clip(0).prod(1)
        )
        left = left[
            np.where(shared > 0, shared / (areas[best] + areas[left] - shared), 0) < overlap
        ]
    return np.array(kept, np.int32)
