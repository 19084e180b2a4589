"""Detectors' post-processing in plain ops: greedy non-maximum suppression as one loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowerpy.errors import InvalidModel
from lowerpy.ir import build, ops
from lowerpy.ir.op import require
from lowerpy.ir.ops import ReduceFunc
from lowerpy.ir.types import DType
from lowerpy.ir.value import Value, constant

# The score of a box that is out. It is finite, since some kernels clamp infinities.
_OUT = float(np.finfo(np.float32).min)
# No detector keeps more, and a damaged file must not ask for all memory.
MAX_DETECTIONS = 2**20

# (scores, overlaps with the box just kept, its index, settings) -> (scores, settings)
Penalty = Callable[[Value, Value, Value, list[Value]], tuple[Value, list[Value]]]
_gather, _and = ops.TensorGather(), ops.EltwiseAnd()


def _area(low: Value, high: Value) -> Value:
    return build.squeeze(build.reduce(ReduceFunc.PROD, build.maximum(high - low, 0), [-1]), [-1])


def _greedy(
    low: Value, high: Value, scores: Value, limit: Value, penalize: Penalty, settings: list[Value]
) -> list[Value]:
    """How many are kept, their places in the flat `scores` [classes, boxes], and their scores."""

    def goes_on(count: Value, picks: Value, _: Value, scores: Value, *rest: Value) -> Value:
        best = build.as_scalar(build.reduce(ReduceFunc.MAX, scores, [0, 1]))
        return _and(build.less(count, build.length(picks, 0)), build.greater(best, _OUT))

    def keep_best(count: Value, picks: Value, kept: Value, scores: Value, *rest: Value) -> Any:
        low, high, areas, *settings = rest
        flat = build.flattened(scores)
        best = ops.TensorArgReduce(ReduceFunc.MAX, 0, DType.INT32)(flat)
        box = best if scores.shape[0] == 1 else best % build.length(scores, 1)
        own_low, own_high, own_area = (_gather(x, box) for x in (low, high, areas))
        shared = _area(build.maximum(low, own_low), build.minimum(high, own_high))
        overlaps = build.select(build.greater(shared, 0), shared / (own_area + areas - shared), 0)
        left = build.select(build.unequal(build.positions(flat, 0), best), flat, _OUT)
        left, settings = penalize(
            build.reshape(left, scores.shape, scores), overlaps, best, settings
        )
        is_slot = build.equal(build.positions(picks, 0), count)
        picks = picks + build.cast(is_slot, DType.INT32) * best
        kept = build.select(is_slot, _gather(flat, best), kept)
        return [count + 1, picks, kept, left, low, high, areas, *settings]

    zeros = build.iota(limit) * 0
    state = [build.ints(0), zeros, build.cast(zeros, DType.FLOAT32), scores]
    return build.loop(goes_on, keep_best, [*state, low, high, _area(low, high), *settings])[:3]


def soft_suppression(boxes: Value, scores: Value, limit: Value, *numbers: Value) -> list[Value]:
    def penalize(scores: Value, overlaps: Value, best: Value, settings: list[Value]) -> Any:
        most, least, rate = settings
        decayed = scores * ops.EltwiseExp()(overlaps * overlaps * rate)
        stays = _and(build.greater(scores, _OUT), build.greater(decayed, least))
        return build.select(_and(stays, build.less(overlaps, most)), decayed, _OUT), settings

    most, least, sigma = map(build.as_scalar, numbers)
    rate = build.select(build.greater(sigma, 0), -0.5 / sigma, 0)
    corners = ops.TensorSplit(1, 2).results(boxes)
    scores = build.unsqueeze(build.select(build.greater(scores, least), scores, _OUT), [0])
    low, high, limit = build.minimum(*corners), build.maximum(*corners), build.index_at(limit, 0)
    count, picks, kept = _greedy(low, high, scores, limit, penalize, [most, least, rate])
    return [picks, kept, count]


def detection_post_process(
    raw: bytes, encoded: Value, scores: Value, anchors: Value
) -> list[Value]:
    """Decode an SSD's boxes and keep the best: corners, classes, scores, and how many count."""
    from flatbuffers import flexbuffers

    try:
        options = flexbuffers.Loads(raw)
        limit, classes = int(options["max_detections"]), int(options["num_classes"])
        least, most = float(options["nms_score_threshold"]), float(options["nms_iou_threshold"])
        scales = np.array([options[f"{name}_scale"] for name in "yxhw"], np.float32)
        slots = int(options.get("max_classes_per_detection", 1))
        each = int(options.get("detections_per_class", 100))
    except Exception as error:  # The library reports damage by whatever error it runs into.
        raise InvalidModel(f"its options cannot be read: {error!r}") from None
    columns, count = build.static_size(scores, 2), build.static_size(anchors, 0)
    is_valid = min(limit, slots, classes, each) > 0 and limit * slots <= MAX_DETECTIONS
    require(is_valid and classes <= columns, "its options do not fit its scores")

    offsets = build.reshape(build.slice_axis(encoded, 2, 0, 4), [count, 4]) / scales
    (shift, growth), (middle, size) = (ops.TensorSplit(1, 2).results(x) for x in (offsets, anchors))
    centres, halves = shift * size + middle, ops.EltwiseExp()(growth) * size * 0.5
    low, high = centres - halves, centres + halves
    scores = build.slice_axis(build.reshape(scores, [count, columns]), 1, columns - classes)
    by_class = bool(options.get("use_regular_nms"))
    ranked = build.transpose(
        scores if by_class else build.reduce(ReduceFunc.MAX, scores, [1]), (1, 0)
    )

    def penalize(scores: Value, overlaps: Value, best: Value, room: list[Value]) -> Any:
        is_out = build.greater(overlaps, most)
        if by_class:
            is_rival = build.equal(build.places(scores, 0), best // count)
            room = [room[0] - build.cast(is_rival, DType.INT32)]
            is_out = _and(is_rival, ops.EltwiseOr()(is_out, build.less(room[0], 1)))
        return build.select(is_out, constant(_OUT, DType.FLOAT32), scores), room

    ranked = build.select(build.at_least(ranked, least), ranked, _OUT)
    room = [build.ints([[each]] * classes)] if by_class else []
    found, picks, best = _greedy(low, high, ranked, build.ints(limit), penalize, room)
    boxes = picks % count if by_class else picks
    corners = _gather(build.concat([low, high], 1), boxes)
    if by_class:
        labels, width = picks // count, 1
    elif (width := min(slots, classes)) == 1:
        labels = ops.TensorArgReduce(ReduceFunc.MAX, 1, DType.INT32)(_gather(scores, boxes))
    else:
        best, labels = ops.TensorTopK().results(_gather(scores, boxes), build.ints(width))

    is_found = build.less(build.iota(limit, 2), found)
    # A box of the fast form has a row for each of its best classes.
    spare = (
        [(0, limit * (slots - 1)), (0, 0), (0, 0)]
        if by_class
        else [(0, 0), (0, slots - width), (0, 0)]
    )

    def rows(x: Value, *shape: int) -> Value:
        x = build.select(is_found, build.reshape(x, [limit, width, -1]), 0)
        return build.reshape(build.pad(x, spare), [1, limit * slots, *shape])

    labels, found = (build.cast(x, DType.FLOAT32) for x in (labels, found))
    corners = build.concat([corners] * width, 1)
    return [rows(corners, 4), rows(labels), rows(best), build.reshape(found, [1])]
