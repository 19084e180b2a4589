"""Non-maximum suppression."""

import numpy as np

from lowerpy.importers.onnx import flow
from lowerpy.importers.onnx.handlers.gathers import true_places
from lowerpy.importers.onnx.operands import as_bound, given
from lowerpy.importers.onnx.registry import handles
from lowerpy.ir import DType, Value, build, constant, ops
from lowerpy.ir.build import as_scalar, flattened, iota, length, less

_FLOAT = np.finfo(np.float32)


@handles("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Rows of (image, class, box). The targets' operator takes one image and class at a time."""
    if center_point_box:
        centres, sizes = ops.TensorSplit(2, 2).results(boxes)
        boxes = build.concat([centres - sizes * 0.5, centres + sizes * 0.5], 2)
    classes = length(scores, 1)
    wanted = as_bound(as_scalar(most)) if (most := given(most)) else build.ints(0)
    limit = build.maximum(build.minimum(wanted, length(scores, 2)), 1)
    overlap = as_scalar(overlap) if (overlap := given(overlap)) else constant(0, DType.FLOAT32)
    # ONNX drops a box that overlaps by more than the threshold, and the targets one that reaches
    # it.
    overlap = overlap * (1 + _FLOAT.eps) + _FLOAT.tiny
    least = as_scalar(least) if (least := given(least)) else constant(-np.inf, DType.FLOAT32)

    def step(
        carry: flow.Carry, _: list[Value], rows: list[Value]
    ) -> tuple[list[Value], tuple[Value, ...]]:
        own_scores, image = rows
        own_boxes = ops.TensorGather()(carry(boxes), image)
        return [], ops.NonMaxSuppression().results(
            own_boxes, own_scores, *map(carry, (limit, overlap, least))
        )

    by_pair = flattened(scores, 2)
    _, (kept, counts) = flow.scan(step, [], [by_pair, iota(length(by_pair, 0)) // classes])
    slots = true_places(
        flattened(less(iota(limit), build.unsqueeze(build.minimum(counts, wanted), [1])))
    )
    pairs = slots // limit
    columns = (pairs // classes, pairs % classes, ops.TensorGather()(flattened(kept), slots))
    return build.cast(ops.TensorStack(1)(*columns), DType.INT64)
