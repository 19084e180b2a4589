"""Random graphs of the ops that fusion looks for, with shared weights and values that are also
outputs.
"""

import random

import numpy as np
import pytest
from support.graphs import f32, rewritten, weights

from lowerpy.ir import Activation, DType, Quantization, build, constant, ops
from lowerpy.passes import fuse, quantization

N = 4  # Height, width and channels alike.


class Builder:
    def __init__(self, seed):
        self.random, self.constants = random.Random(seed), {}
        self.pick = self.random.choice

    def weights(self, *shape, narrow=False):
        key = (
            shape,
            self.pick([0, 1, 2]),
            narrow and self.pick([None, None, DType.FLOAT16, DType.INT8]),
        )
        if key not in self.constants:
            data = weights(*shape, seed=key[1]).data / 2
            data = data + np.sign(data) / 8
            quant = Quantization(0.005) if key[2] is DType.INT8 else None
            w = constant(
                quant.quantize(data, DType.INT8) if quant else data, key[2] or DType.FLOAT32, quant
            )
            self.constants[key] = ops.Dequantize()(w) if key[2] else w
        return self.constants[key]

    def activation(self):
        return self.pick([None, None, None, Activation.RELU, Activation.RELU_N1_TO_1])

    def arithmetic(self, x):
        c = self.weights(*self.pick([(), (N,), (N,), (N, 1), (N, 1, 1), (1, 1, 1, N), (N, N)]))
        kind = self.pick([ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseDiv])
        operands = (x, c) if kind is ops.EltwiseDiv else self.pick([(x, c), (c, x)])
        return kind(activation=self.activation())(*operands)

    def layer(self, x):
        bias, how = self.pick([None, self.weights(N)]), {"activation": self.activation()}
        size = self.pick([1, 3])
        kind, shape = self.pick(
            [
                (ops.Conv2D, (N, size, size, N)),
                (ops.Conv2D, (N, size, size, N // 2)),
                (ops.DepthwiseConv2D, (1, size, size, N)),
                (ops.TransposedConv2D, (N, size, size, N)),
                (ops.FullyConnected, (N, N)),
            ]
        )
        w = self.weights(*shape, narrow=True)
        if kind is ops.FullyConnected:
            return kind(keep_dims=True, **how)(x, w, bias)
        if size == 3 and kind is not ops.TransposedConv2D and self.pick([False, True]):
            return kind(**how)(
                build.pad(x, [(0, 0), (1, 1), self.pick([(1, 1), (0, 2)]), (0, 0)]), w, bias
            )
        return kind(padding="same", **how)(x, w, bias)

    def step(self, x, other):
        flags = self.pick([False, False, True]), self.pick([False, True])
        steps = [
            *[lambda: self.arithmetic(x)] * 6,
            *[lambda: self.layer(x)] * 4,
            lambda: ops.MatMul(*flags)(x, self.pick([other, self.weights(N, N, narrow=True)])),
            lambda: build.transpose(x, (0, *self.random.sample([1, 2, 3], 3))),
            lambda: build.reshape(build.reshape(x, self.pick([(-1, N), (-1, 2)])), x.shape),
            lambda: self.pick([ops.ReLU(), ops.ReLU6(), ops.EltwiseNeg(), ops.EltwiseAbs()])(x),
            lambda: self.pick([build.maximum, build.minimum])(x, self.pick([0, 1, -1, 6, other])),
            lambda: self.pick([ops.EltwiseAdd, ops.EltwiseSub])(activation=self.activation())(
                x, other
            ),
        ]
        return self.pick(steps)()


@pytest.mark.parametrize("seed", range(150))
def test_fusion_keeps_the_results(seed):
    builder = Builder(seed)
    values = [f32(builder.pick([1, N, None]), N, N, N)]
    for _ in range(10):
        values.append(
            builder.step(builder.pick(values[-1:] * 6 + values[-3:]), builder.pick(values[-3:]))
        )
    outputs = dict.fromkeys([values[-1], builder.pick(values[1:] + values[-1:] * 10)])
    passes = [*quantization.BEFORE_LAYOUT, *fuse.PASSES, *quantization.AFTER_FUSION]
    rewritten(passes, values[:1], outputs, builder.pick(["litert", "onert", "generic"]))
