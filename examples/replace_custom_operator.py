"""Replace MediaPipe's custom operator Convolution2DTransposeBias by the builtin TRANSPOSE_CONV.

Usage: python examples/replace_custom_operator.py [SOURCE DESTINATION]
   or: lowerpy migrate SOURCE_DIR DESTINATION_DIR --script examples/replace_custom_operator.py
"""

import struct
import sys

import numpy as np

import lowerpy
from lowerpy import DType, Graph, Model, TensorType, Value, constant, ops, rule

PADDINGS = {1: "same", 2: "valid"}


@rule(ops.Opaque)
def replace_transpose_bias(op, *operands):
    """Convolution2DTransposeBias(x, w, b)  ->  TransposedConv2D(x, w, b)."""
    if op.operator != "Convolution2DTransposeBias":
        return None
    padding, stride_width, stride_height = struct.unpack_from("<3i", op.options)
    return ops.TransposedConv2D(stride=(stride_height, stride_width), padding=PADDINGS[padding])(
        *operands
    )


def sample():
    """A model with the custom operator, for when none is given."""
    x = Value(TensorType(DType.FLOAT32, (1, 4, 4, 3)), "features")
    result = TensorType(DType.FLOAT32, (1, 8, 8, 1))
    custom = ops.Opaque(
        "Convolution2DTransposeBias", (result,), struct.pack("<3i", 1, 2, 2), custom=True
    )
    mask = custom(x, constant(np.ones((1, 2, 2, 3)), DType.FLOAT32), constant([0.5], DType.FLOAT32))
    return Model(Graph([x], [mask], output_names=["mask"]))


if __name__ == "__main__":
    model = lowerpy.load(sys.argv[1]) if sys.argv[1:] else sample()
    print(f"replaced {lowerpy.apply(model, replace_transpose_bias).total()} operators")
    lowerpy.save(model, sys.argv[2] if sys.argv[2:] else "builtin.circle")
