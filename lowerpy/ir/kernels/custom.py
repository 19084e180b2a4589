"""Custom operators that are common enough to run, by name.

Each takes its options' bytes and its operands.
"""

from collections.abc import Callable

import numpy as np
from flatbuffers import flexbuffers

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.ir import ops
from lowerpy.ir.interpreter import require_room
from lowerpy.ir.kernels.boxes import suppress
from lowerpy.ir.types import Array


def detection_post_process(
    raw: bytes, encoded: Array, scores: Array, anchors: Array
) -> list[Array]:
    """Decode an SSD's boxes and keep the best: their corners, classes and scores, and how many
    there are.
    """
    try:
        options = flexbuffers.Loads(bytes(raw))
        limit, classes = options["max_detections"], options["num_classes"]
        least, overlap = np.float32(options["nms_score_threshold"]), options["nms_iou_threshold"]
        scales = np.array([options[f"{name}_scale"] for name in "yxhw"], np.float32)
    except Exception as error:  # The library reports damage by whatever error it runs into.
        raise InvalidModel(f"its options cannot be read: {error!r}") from None
    if options.get("max_classes_per_detection", 1) != 1:
        raise Unsupported("the interpreter gives only one class for each detection")
    require_room(limit * 24)

    offsets = encoded[0, :, :4] / scales
    centres, halves = (
        offsets[:, :2] * anchors[:, 2:] + anchors[:, :2],
        np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2,
    )
    boxes, scores = np.hstack([centres - halves, centres + halves]), scores[0, :, -classes:]
    overlap = float(
        np.nextafter(np.float32(overlap), np.float32(2))
    )  # Here a box may overlap by just that much.
    if options.get("use_regular_nms"):
        each = options.get("detections_per_class", 100)
        by_class = [suppress(boxes, column, column >= least, each, overlap) for column in scores.T]
        kept, labels = (
            np.concatenate(by_class),
            np.repeat(np.arange(classes), list(map(len, by_class))),
        )
        best = np.argsort(-scores[kept, labels], kind="stable")[:limit]
        kept, labels = kept[best], labels[best]
    else:
        kept = suppress(boxes, scores.max(1), scores.max(1) >= least, limit, overlap)
        labels = scores[kept].argmax(1)
    table = np.zeros((1, limit, 6), np.float32)
    table[0, : len(kept)] = np.column_stack([boxes[kept], labels, scores[kept, labels]])
    return [table[..., :4], table[..., 4], table[..., 5], np.array([len(kept)])]


def transposed_convolution_with_bias(raw: bytes, x: Array, w: Array, bias: Array) -> list[Array]:
    """MediaPipe's. Its options are a C struct."""
    padding, across, down = np.frombuffer(raw, "<i4", 3).tolist()
    return [
        ops.TransposedConv2D(
            stride=(down, across), padding="same" if padding == 1 else "valid"
        ).evaluate(x, w, bias)
    ]


KERNELS: dict[str, Callable[..., list[Array]]] = {
    "Convolution2DTransposeBias": transposed_convolution_with_bias,
    "TFLite_Detection_PostProcess": detection_post_process,
}
