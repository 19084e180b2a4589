"""Seeded random graphs, made of what exporters write: channels-first layers, and data moved between
them.
"""

import contextlib
import math
import random

import numpy as np
from support.graphs import model_of, tensor, weights

from lowerpy.errors import InvalidModel, NotKnown
from lowerpy.ir import DType, build, constant, ops


def channels_first(op, x, *others):
    return build.move_axis(op(build.move_axis(x, 1, -1), *others), -1, 1)


class _Builder:
    """Each step takes a value and gives others, or raises if it cannot take that one."""

    def __init__(self, seed, dynamic, dtype):
        self.random = random.Random(seed)
        side = self.random.choice([2, 3, 4])
        # Equal sizes hide a wrong axis from the types, and sizes of 1 make a transpose a reshape.
        choices = self.random.choice([[side], [side], [1, 2, 3, 4], [2, 3, 4, 6]])
        shape = [self.random.choice(choices) for _ in range(self.random.choice([2, 3, 3, 3, 3, 4]))]
        batch = None if dynamic else self.random.choice([1, 1, side])
        self.input = tensor(dtype, batch, *shape[:-1], None if dynamic and seed % 2 else shape[-1])
        self.values, self.constants = [self.input], {}

    def weights(self, *shape):
        """Often a constant that another node uses too."""
        if shape not in self.constants or self.random.random() < 0.4:
            self.constants[shape] = weights(*shape, seed=len(self.values))
        return self.constants[shape]

    def axis(self, x):
        return self.random.randrange(x.rank)

    def conv(self, x):
        channels, window = build.static_size(x, 1), self.random.choice([1, 2, 3])
        outputs = self.random.choice([channels, 1, 4])
        padding = self.random.choice(["same", ((1, 1),) * max(x.rank - 2, 2)])
        if x.rank == 5:
            return channels_first(
                ops.Conv3D(padding=padding), x, self.weights(window, 1, 2, channels, outputs)
            )
        stride = (self.random.choice([1, 1, 2]),) * 2
        op, w = (
            ops.Conv2D(padding=padding, stride=stride),
            self.weights(outputs, window, window, channels),
        )
        if x.rank == 3:
            op = op.replace(padding="same")
            return build.squeeze(
                channels_first(op, build.unsqueeze(x, [2]), w, self.weights(outputs)), [2]
            )
        if self.random.random() < 0.3:
            op, w = ops.DepthwiseConv2D(**op.attributes), self.weights(1, window, window, channels)
        return channels_first(op, x, w, self.weights(w.shape[op.output_axis]))

    def pool(self, x):
        return channels_first(
            self.random.choice([ops.MaxPool2D, ops.AvgPool2D])((2, 2), padding="same"), x
        )

    def unary(self, x):
        return self.random.choice(
            [ops.ReLU, ops.ReLU6, ops.Tanh, ops.Sigmoid, ops.EltwiseNeg, ops.HardSwish]
        )()(x)

    def binary(self, x, other):
        op = self.random.choice([ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseMax])()
        return op(x, other) if self.random.random() < 0.7 else op(other, x)

    def with_constant(self, x):
        shape = [
            size if isinstance(size, int) and self.random.random() < 0.4 else 1 for size in x.shape
        ]
        neutral = constant(self.random.choice([0, 1]), DType.FLOAT32)
        return self.binary(
            x, self.weights(*shape[self.axis(x) :]) if self.random.random() < 0.85 else neutral
        )

    def with_earlier(self, x):
        fitting = [
            y for y in self.values if all(n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1]))
        ]
        return self.binary(x, self.random.choice(fitting))

    def transpose(self, x):
        return build.transpose(x, self.random.sample(range(x.rank), x.rank))

    def reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        if self.random.random() < 0.5:
            shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        else:
            size = build.static_size(x, axis)
            factor = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
            shape[axis : axis + 1] = [factor, size // factor]
        return build.reshape(x, shape)

    def reduce(self, x):
        func = self.random.choice([ops.ReduceFunc.MEAN, ops.ReduceFunc.SUM, ops.ReduceFunc.MAX])
        axes = tuple(sorted({self.axis(x), self.axis(x)}))
        return ops.Reduce(func, axes, self.random.random() < 0.6)(x)

    def softmax(self, x):
        return ops.TensorSoftmax(self.axis(x))(x)

    def slice(self, x):
        axis = self.axis(x)
        start = self.random.randrange(build.static_size(x, axis))
        return build.slice_axis(
            x, axis, start, self.random.choice([None, start + 2]), self.random.choice([1, 2])
        )

    def gather(self, x):
        axis = self.axis(x)
        indices = np.arange(build.static_size(x, axis))
        return ops.TensorGather(axis)(
            x, build.ints(self.random.choice([indices[-1], indices[::-1], indices]))
        )

    def pad(self, x):
        return build.pad(x, [self.random.choice([(0, 0), (0, 0), (1, 0), (0, 2)]) for _ in x.shape])

    def join(self, x):
        other = self.random.choice([y for y in self.values if y.shape == x.shape])
        return self.random.choice([ops.TensorConcat, ops.TensorConcat, ops.TensorStack])(
            self.axis(x)
        )(x, other)

    def part(self, x):
        axis = self.axis(x)
        op = self.random.choice([ops.TensorSplit, ops.TensorUnstack])(
            axis, build.static_size(x, axis)
        )
        self.values += (parts := op.results(x))[:2]
        return parts[-1]

    def repeat(self, x):
        if self.random.random() < 0.5:
            return ops.TensorTile()(x, build.ints([self.random.choice([1, 1, 2]) for _ in x.shape]))
        return build.broadcast(x, [2 if size == 1 else size for size in x.shape])

    def dense(self, x):
        if self.random.random() < 0.6:
            x = build.reshape(x, [x.shape[0], math.prod(x.shape[1:])])
        return ops.MatMul()(x, self.weights(build.static_size(x, -1), 3))

    def cast(self, x):
        return build.cast(
            x, self.random.choice([DType.INT64, DType.INT64, DType.INT32, DType.UINT8, DType.INT16])
        )

    def with_integer(self, x):
        return self.binary(x, constant(self.random.choice([0, 1, 7, x.dtype.bounds[1]]), x.dtype))

    def best(self, x):
        return ops.TensorArgReduce(ops.ReduceFunc.MAX, self.axis(x))(x)

    def step(self):
        often = [self.with_earlier, self.transpose, self.reshape]
        moves = [self.slice, self.gather, self.pad, self.join, self.part, self.repeat]
        if self.input.dtype.is_float:
            often = [self.conv, self.unary, self.with_constant, *often]
            seldom = [self.pool, self.reduce, self.softmax, *moves, self.dense]
        else:
            often += [self.cast, self.cast, self.with_integer]
            seldom = [*moves, self.best]
        step = self.random.choice(often * 3 + seldom)
        usable = [x for x in self.values if x.rank > 1]
        x = usable[-1] if self.random.random() < 0.75 else self.random.choice(usable)
        with contextlib.suppress(InvalidModel, NotKnown):
            y = step(x)
            if y.rank <= 5 and math.prod(size for size in y.shape if isinstance(size, int)) <= 2000:
                self.values.append(y)


def random_model(seed, dynamic=False, steps=16, dtype=DType.FLOAT32):
    """A model whose outputs include values that other nodes read."""
    builder = _Builder(seed, dynamic, dtype)
    for _ in range(steps):
        builder.step()
    outputs = [
        builder.values[-1],
        *builder.random.choices(builder.values, k=builder.random.randrange(3)),
    ]
    return model_of(
        [builder.input], [y for y in dict.fromkeys(outputs) if y.node] or [builder.input + 1]
    )
