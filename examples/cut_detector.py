"""Cut the post-processing off an SSD detector, so that it ends at the raw boxes and scores.

Usage: python examples/cut_detector.py [SOURCE DESTINATION]
   or: lowerpy migrate SOURCE_DIR DESTINATION_DIR --script examples/cut_detector.py
"""

import sys

import numpy as np

import lowerpy
from lowerpy import DType, Graph, Model, TensorType, Value, build, constant, edit, ops

POST_PROCESSING = "TFLite_Detection_PostProcess"


def transform(model):
    for node in model.main.nodes:
        if node.op.name == POST_PROCESSING:
            boxes, scores, _anchors = node.inputs
            edit.cut(model, outputs=[boxes, scores])
            edit.rename(model, dict(zip(model.main.output_names, ["raw_boxes", "raw_scores"])))
            return


def sample():
    """A tiny detector, for when none is given."""
    image = Value(TensorType(DType.FLOAT32, (1, 8, 8, 3)), "image")

    def head(width, name):
        weights = constant(np.full((width, 4, 4, 3), 0.1), DType.FLOAT32)
        y = build.reshape(ops.Conv2D(stride=(4, 4))(image, weights), (1, 4, width))
        y.name = name
        return y

    anchors = constant(np.ones((4, 4)), DType.FLOAT32)
    post_process = ops.Opaque(
        POST_PROCESSING, (TensorType(DType.FLOAT32, (1, 10, 4)),), b"", custom=True
    )
    detections = post_process(head(4, "box_encodings"), head(2, "class_predictions"), anchors)
    return Model(Graph([image], [detections], output_names=["detections"]))


if __name__ == "__main__":
    model = lowerpy.load(sys.argv[1]) if sys.argv[1:] else sample()
    transform(model)
    for name, value in zip(model.main.output_names, model.main.outputs):
        print(f"{name}: {value.type}")
    lowerpy.save(model, sys.argv[2] if sys.argv[2:] else "detector.circle")
