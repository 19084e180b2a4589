"""Build a channels-first network from legacy ops, lower it pass by pass, and save it.

Usage: python examples/lower_legacy_graph.py [DESTINATION]
"""

import sys

import numpy as np

import lowerpy
from lowerpy import DType, Graph, Model, TensorType, Value, constant, ops

random = np.random.default_rng(0)


def weights(*shape):
    return constant(random.uniform(-1, 1, shape), DType.FLOAT32)


image = Value(TensorType(DType.FLOAT32, (1, 3, 8, 8)), "image")
convolved = ops.Conv2D(padding="same")(
    ops.FeatureEncode()(image), ops.FilterEncode()(weights(3, 3, 3, 3))
)
features = ops.BiasAdd(axis=1)(ops.FeatureDecode()(convolved), weights(3))
merged = ops.Elementwise("add")(features, image, weights(3, 1, 1))
pooled = ops.Reduce(ops.ReduceFunc.MEAN, axes=(2, 3))(merged)
scores = ops.Gemm(transpose_b=True)(pooled, weights(5, 3), weights(5))
model = Model(Graph([image], [scores], output_names=["scores"]))

inputs = [random.uniform(-1, 1, image.shape).astype(np.float32)]
before = lowerpy.run(model, inputs)["scores"]
for name in ("lower-elementwise", "lower-reduce", "lower-legacy"):
    print(f"{name}: {dict(lowerpy.apply(model, name))}")
print(model)
np.testing.assert_allclose(lowerpy.run(model, inputs)["scores"], before, atol=1e-5)

lowerpy.save(model, sys.argv[1] if sys.argv[1:] else "legacy.circle")
