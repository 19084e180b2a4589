"""A hypothesis strategy for every op: the op with random attributes, and operands that suit it.

In a case, an array is an operand that arrives at run time and a `Value` is a constant.
"""

import importlib
import math
import pkgutil

import numpy as np
from hypothesis import strategies as st

from lowerpy.ir import (
    Activation,
    DType,
    Graph,
    Op,
    Quantization,
    TensorType,
    Value,
    build,
    constant,
    ops,
)

for _module in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{_module.name}")

CASES = {}
ints = build.ints


def concrete_ops(base=Op):
    """The package's op classes that nothing derives from."""
    derived = [
        kind for kind in base.__subclasses__() if kind.__module__.startswith(ops.__name__[:-4])
    ]
    return set().union(*map(concrete_ops, derived)) if derived else {base}


class Pick:
    """Shorthand over hypothesis's `draw`.

    Elements come from a seed, as shrinking them tells nothing.
    """

    def __init__(self, draw):
        self.draw = draw
        self.random = np.random.default_rng(self.int(0, 999))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def ints(self, count, low, high):
        return tuple(self.int(low, high) for _ in range(count))

    def flag(self):
        return self.draw(st.booleans())

    def one(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=0, most=4):
        return self.ints(self.int(least, most), 1, 4)

    def axis(self, shape, extra=0):
        return self.int(0, len(shape) - 1 + extra)

    def axes(self, shape):
        return tuple(axis for axis in range(len(shape)) if self.flag()) or (self.axis(shape),)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.one(size, 1) for size in shape[self.one(0, self.int(0, len(shape))) :])

    def floats(self, shape, low=-3, high=3):
        return np.asarray(self.random.uniform(low, high, shape), np.float32)

    def integers(self, shape, low=-9, high=9, dtype=np.int32):
        return np.asarray(self.random.integers(low, high, shape, endpoint=True), dtype)

    def bools(self, shape):
        return self.integers(shape, 0, 1, bool)

    def numbers(self, shape):
        return self.one(self.floats, self.integers)(shape)

    def weights(self, *shape):
        return constant(self.floats(shape, -1, 1))

    def maybe(self, operand):
        return self.one(operand, None)

    def activation(self):
        return self.one(None, Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1)


def cases_of(kind):
    """The strategy that gives (op, *operands)."""
    return st.composite(lambda draw: CASES[kind](Pick(draw), kind))()


def case(*kinds):
    def register(function):
        CASES.update(dict.fromkeys(kinds, function))

    return register


def _named(names):
    return [getattr(ops, name) for name in names.split()]


def _eltwise(names):
    return [getattr(ops, f"Eltwise{name}") for name in names.split()]


case(
    *_eltwise("Exp Sin Cos Floor Ceil Round Erf Rsqrt Sqrt Log"),
    *_named("Tanh Sigmoid ELU HardSwish"),
)(
    lambda p, kind: (
        kind(),
        p.floats(p.shape(), 0.1 if kind in _eltwise("Rsqrt Sqrt Log") else -5, 5),
    )
)
case(*_eltwise("Abs Neg Sign Square"), ops.ZerosLike)(
    lambda p, kind: (kind(), p.numbers(p.shape()))
)
case(*_named("ReLU ReLU6 ReLUN1To1 ReLU0To1"))(lambda p, kind: (kind(), p.floats(p.shape(), -8, 8)))
case(ops.EltwiseNot)(lambda p, kind: (kind(), p.bools(p.shape())))
case(*_eltwise("Expm1 Atan Cosh Sinh Asinh"), *_named("Softplus Softsign Mish Swish"))(
    lambda p, kind: (kind(), p.floats(p.shape(), -5, 5))
)
case(*_eltwise("Log1p Tan Asin Acos Atanh"))(
    lambda p, kind: (kind(), p.floats(p.shape(), -0.9, 0.9))
)
case(ops.EltwiseAcosh)(lambda p, kind: (kind(), p.floats(p.shape(), 1.1, 5)))
case(ops.LeakyReLU)(lambda p, kind: (kind(p.one(0.25, -0.5, 2.0)), p.floats(p.shape())))
case(ops.GELU)(lambda p, kind: (kind(p.flag()), p.floats(p.shape())))
case(ops.Cast)(
    lambda p, kind: (kind(p.one(DType.FLOAT32, DType.INT64, DType.BOOL)), p.numbers(p.shape()))
)
case(*_named("ComplexAbs ComplexReal ComplexImag"))(
    lambda p, kind: (kind(), p.floats(p.shape()) * (1 + 2j))
)


def _pair(p, make):
    shape = p.shape()
    return [np.asarray(make(p.narrowed(shape))) for _ in range(2)]


@case(*_eltwise("Add Sub Mul Div FloorDiv FloorMod Max Min SquaredDifference"))
def _(p, kind):
    a, b = _pair(p, p.one(p.floats, p.integers))
    attributes = {"activation": p.activation()} if "activation" in kind.fields else {}
    return kind(**attributes), a, np.where(b == 0, 1, b)


case(*_eltwise("Equal NotEqual Less LessEqual Greater GreaterEqual BitXor RightShift"))(
    lambda p, kind: (kind(), *_pair(p, lambda shape: p.integers(shape, 0, 3)))
)
case(*_eltwise("And Or"))(lambda p, kind: (kind(), *_pair(p, p.bools)))
case(ops.EltwiseAtan2, ops.PReLU)(lambda p, kind: (kind(), *_pair(p, p.floats)))
case(ops.EltwisePow)(
    lambda p, kind: (kind(), *_pair(p, lambda shape: p.integers(shape, 1, 4, np.float32)))
)


@case(ops.EltwiseSelect)
def _(p, kind):
    shape = p.shape()
    return (
        kind(),
        p.bools(p.narrowed(shape)),
        p.floats(p.narrowed(shape)),
        p.floats(p.narrowed(shape)),
    )


@case(ops.Elementwise)
def _(p, kind):
    shape, op = p.shape(), kind(p.one("add", "sub", "mul", "div", "max", "min"))
    return op, *(p.floats(p.narrowed(shape), 0.5) for _ in range(p.int(2, 4)))


@case(ops.TensorReduce, ops.Reduce, ops.ReduceMean)
def _(p, kind):
    shape, func = p.shape(1), p.one(*ops.ReduceFunc)
    attributes = {"func": func, "axes": p.axes(shape), "keep_dims": p.flag()}
    logical = kind is not ops.ReduceMean and func in (ops.ReduceFunc.ANY, ops.ReduceFunc.ALL)
    return kind(**{name: attributes[name] for name in kind.fields}), (
        p.bools if logical else p.floats
    )(shape)


@case(ops.TensorArgReduce)
def _(p, kind):
    shape, func = p.shape(1), p.one(ops.ReduceFunc.MAX, ops.ReduceFunc.MIN)
    return kind(func, p.axis(shape), p.one(DType.INT32, DType.INT64)), p.numbers(shape)


def _along(*kinds, attributes=lambda p: (), axes=Pick.axis):
    @case(*kinds)
    def _(p, kind):
        shape = p.shape(1)
        return kind(axes(p, shape), *attributes(p)), p.floats(shape)


_along(ops.TensorCumSum, attributes=lambda p: (p.flag(), p.flag()))
_along(ops.TensorSoftmax, attributes=lambda p: (p.one(1.0, 0.5, 3.0),))
_along(ops.TensorLogSoftmax, ops.TensorUnsqueeze)
_along(ops.TensorReverse, axes=Pick.axes)
_along(ops.Standardize, attributes=lambda p: (1e-3,), axes=Pick.axes)
case(ops.TensorShape)(lambda p, kind: (kind(p.one(DType.INT32, DType.INT64)), p.floats(p.shape())))
case(ops.L2Normalize, ops.Densify)(lambda p, kind: (kind(), p.floats(p.shape(1))))
case(ops.TensorNonZero)(lambda p, kind: (kind(), p.bools(p.shape(1))))
case(ops.TensorFill)(lambda p, kind: (kind(), ints(p.shape(1)), p.numbers(())))
case(ops.LocalResponseNorm)(
    lambda p, kind: (kind(p.int(0, 3), 1.5, 0.25, 0.75), p.floats(p.shape(4)))
)
case(ops.Dequantize)(lambda p, kind: (kind(), p.floats(p.shape()).astype(np.float16)))
case(ops.Quantize)(
    lambda p, kind: (kind(DType.INT8, Quantization(0.02, p.int(-9, 9))), p.floats(p.shape()))
)
case(ops.TensorReinterpret)(
    lambda p, kind: (kind(Quantization(0.5)), p.integers(p.shape(), dtype=np.int8))
)
case(ops.FeatureEncode, ops.FeatureDecode)(lambda p, kind: (kind(), p.floats(p.shape(3, 5))))
case(ops.FilterEncode)(lambda p, kind: (kind(), p.floats(p.shape(4, 5))))
case(ops.DepthwiseFilterEncode)(lambda p, kind: (kind(), p.floats(p.shape(4))))


@case(ops.TensorReshape)
def _(p, kind):
    shape = p.shape()
    sizes = list(p.draw(st.permutations([*shape, 1])))
    if p.flag():
        sizes[p.axis(sizes)] = -1
    return kind(), p.numbers(shape), ints(sizes)


@case(ops.TensorSqueeze)
def _(p, kind):
    axes = p.axes(shape := p.shape(1))
    return kind(axes), p.numbers([1 if axis in axes else size for axis, size in enumerate(shape)])


@case(ops.TensorTranspose)
def _(p, kind):
    shape = p.shape(1, 5)
    return kind(tuple(p.draw(st.permutations(range(len(shape)))))), p.numbers(shape)


case(ops.TensorBroadcast)(
    lambda p, kind: (kind(), p.numbers(p.narrowed(shape := p.shape(1))), ints(shape))
)
case(ops.TensorTile)(
    lambda p, kind: (kind(), p.numbers(shape := p.shape(1)), ints(p.ints(len(shape), 1, 3)))
)


@case(ops.TensorRange)
def _(p, kind):
    start, step = p.int(-3, 3), p.one(1, 2, -1, -3)
    scale = p.one(np.int32(1), np.float32(0.25))
    return kind(), *(
        constant(n * scale) for n in (start, start + np.sign(step).item() * p.int(0, 7), step)
    )


@case(ops.TensorConcat)
def _(p, kind):
    axis = p.axis(shape := p.shape(1))
    return kind(axis), *(p.floats((*shape[:axis], n, *shape[axis + 1 :])) for n in p.shape(1))


case(ops.TensorStack)(
    lambda p, kind: (
        kind(p.axis(shape := p.shape(0, 3), 1)),
        *(p.floats(shape) for _ in range(p.int(1, 3))),
    )
)
case(ops.TensorUnstack)(
    lambda p, kind: (kind(a := p.axis(shape := p.shape(1)), shape[a]), p.numbers(shape))
)


@case(ops.TensorSplit)
def _(p, kind):
    axis, sizes = p.axis(shape := p.shape(1)), list(p.shape(1))
    equal = p.flag()
    x = p.numbers(
        (*shape[:axis], sizes[0] * len(sizes) if equal else sum(sizes), *shape[axis + 1 :])
    )
    if p.flag():
        sizes[p.axis(sizes)] = -1
    return kind(axis, len(sizes)), x, None if equal else ints(sizes)


@case(ops.TensorSlice)
def _(p, kind):
    shape = p.shape(1)
    begin = [p.int(0, size - 1) for size in shape]
    sizes = [p.one(p.int(1, size - start), -1) for size, start in zip(shape, begin)]
    return kind(), p.numbers(shape), ints(begin), ints(sizes)


@case(ops.TensorStridedSlice)
def _(p, kind):
    shape = p.shape(1)
    count = len(shape)
    begin, end = ([p.one(p.int(-6, 6), 2**31 - 1, 1 - 2**31) for _ in shape] for _ in range(2))
    strides = [p.one(1, 2, -1, -2) for _ in shape]
    masks = {"begin_mask": p.int(0, 2**count - 1), "end_mask": p.int(0, 2**count - 1)}
    if special := p.one(None, None, "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"):
        at = p.axis(shape)
        masks[special], begin[at], strides[at] = 1 << at, p.int(-shape[at], shape[at] - 1), 1
    return kind(**masks), p.numbers(shape), ints(begin), ints(end), ints(strides)


@case(ops.TensorConstantPad)
def _(p, kind):
    shape = p.shape(1)
    return kind(), p.floats(shape), ints([p.ints(2, 0, 2) for _ in shape]), p.maybe(p.weights())


@case(ops.TensorMirrorPad)
def _(p, kind):
    shape = p.shape(1)
    return (
        kind(p.one("reflect", "symmetric")),
        p.floats(shape),
        ints([p.ints(2, 0, n - 1) for n in shape]),
    )


@case(ops.TensorGather)
def _(p, kind):
    axis = p.axis(shape := p.shape(1))
    batch = p.int(0, axis)
    return (
        kind(axis, batch),
        p.numbers(shape),
        p.integers(shape[:batch] + p.shape(0, 2), 0, shape[axis] - 1),
    )


case(ops.EmbeddingLookup)(
    lambda p, kind: (kind(), p.integers(p.shape(1, 1), 0, 4), p.weights(5, *p.shape(1, 2)))
)


@case(ops.TensorGatherND, ops.TensorScatterND)
def _(p, kind):
    shape, rows = p.shape(1), p.shape(1, 2)
    depth = p.int(1, len(shape))
    indices = p.integers((*rows, depth), 0, np.array(shape[:depth]) - 1)
    if kind is ops.TensorGatherND:
        return kind(), p.numbers(shape), indices
    return kind(), indices, p.floats(rows + shape[depth:]), ints(shape)


@case(ops.TensorUpdateSlice)
def _(p, kind):
    shape = p.shape(1)
    return (
        kind(),
        p.floats(shape),
        p.floats([p.int(1, n) for n in shape]),
        p.integers([len(shape)], -1, 4),
    )


@case(ops.TensorOneHot)
def _(p, kind):
    shape = p.shape(0, 3)
    return (
        kind(p.axis(shape, 1)),
        p.integers(shape, -1, 4),
        ints(p.int(1, 4)),
        p.weights(),
        p.weights(),
    )


case(ops.TensorTopK)(
    lambda p, kind: (kind(), p.numbers(shape := p.shape(1)), ints(p.int(1, shape[-1])))
)


@case(ops.TensorReverseSequence)
def _(p, kind):
    shape = p.shape(2)
    time, batch, *_ = p.draw(st.permutations(range(len(shape))))
    return kind(time, batch), p.floats(shape), p.integers([shape[batch]], 0, shape[time])


@case(ops.ResizeNearest, ops.ResizeBilinear)
def _(p, kind):
    op = kind(*p.one((False, False), (True, False), (False, True)))
    return op, p.floats(p.shape(4)), ints(p.ints(2, 1, 9))


@case(ops.DepthToSpace, ops.SpaceToDepth)
def _(p, kind):
    (n, h, w, c), b = p.shape(4), p.int(2, 3)
    return kind(b), p.floats(
        (n, h, w, c * b * b) if kind is ops.DepthToSpace else (n, h * b, w * b, c)
    )


@case(ops.SpaceToBatch, ops.BatchToSpace)
def _(p, kind):
    n, *steps, c = p.shape(3, 4)
    block, edges = p.ints(len(steps), 1, 3), [p.ints(2, 0, 1) for _ in steps]
    if kind is ops.BatchToSpace:
        return (
            kind(block),
            p.floats((n * math.prod(block), *(size + 2 for size in steps), c)),
            ints(edges),
        )
    sizes = [(size + 2) * b - sum(edge) for size, b, edge in zip(steps, block, edges)]
    return kind(block), p.floats((n, *sizes, c)), ints(edges)


def _sliding(p, count=2, dilated=True):
    """A window, the attributes of an op that slides it, and spatial sizes that it fits."""
    window, dilation = p.ints(count, 1, 3), p.ints(count, 1, 1 + dilated)
    padding = p.one("valid", "same", tuple(p.ints(2, 0, size - 1) for size in window))
    attributes = {"stride": p.ints(count, 1, 3), "dilation": dilation, "padding": padding}
    sizes = [(size - 1) * gap + p.int(1, 5) for size, gap in zip(window, dilation)]
    return window, attributes | {"activation": p.activation()}, sizes


@case(*_named("Conv2D DepthwiseConv2D Conv3D TransposedConv2D TransposedConv3D"))
def _(p, kind):
    window, attributes, sizes = _sliding(p, len(kind.stride), "Transposed" not in kind.__name__)
    inputs, outputs, groups = p.int(1, 3), p.int(1, 3), p.int(1, 3) if kind is ops.Conv2D else 1
    filter_shape = {
        ops.DepthwiseConv2D: (1, *window, inputs * outputs),
        ops.Conv3D: (*window, inputs, outputs),
        ops.TransposedConv3D: (*window, outputs, inputs),
    }.get(kind, (outputs * groups, *window, inputs))
    x, bias = (
        p.floats((p.int(1, 2), *sizes, inputs * groups)),
        p.weights(filter_shape[kind.output_axis]),
    )
    return kind(**attributes), x, p.weights(*filter_shape), p.maybe(bias)


@case(ops.MaxPool2D, ops.AvgPool2D, ops.L2Pool2D)
def _(p, kind):
    window, attributes, sizes = _sliding(p, dilated=False)
    return kind(window, **attributes), p.floats((p.int(1, 2), *sizes, p.int(1, 3)))


@case(ops.FullyConnected)
def _(p, kind):
    shape, outputs = p.shape(2), p.int(1, 4)
    op = kind(p.flag(), activation=p.activation())
    return op, p.floats(shape), p.weights(outputs, shape[-1]), p.maybe(p.weights(outputs))


@case(ops.MatMul, ops.Gemm)
def _(p, kind):
    (m, k, n), flips = p.shape(3, 3), (p.flag(), p.flag())
    batch = p.shape(0, 2) if kind is ops.MatMul else ()
    a, b = (
        p.floats(p.narrowed(batch) + sizes[:: 1 - 2 * f])
        for sizes, f in zip([(m, k), (k, n)], flips)
    )
    if kind is ops.MatMul:
        return kind(*flips), a, b
    return (
        kind(p.one(1.0, 0.5), p.one(1.0, 0.0, 2.0), *flips),
        a,
        b,
        p.maybe(p.floats(p.narrowed((m, n)))),
    )


case(ops.RFFT2D)(
    lambda p, kind: (kind(), p.floats(p.shape(2)), ints([p.one(1, 2, 4), p.one(2, 4, 8)]))
)
case(ops.BiasAdd)(
    lambda p, kind: (kind(a := p.axis(s := p.shape(1))), p.floats(s), p.weights(s[a]))
)
case(ops.RMSNorm)(lambda p, kind: (kind(1e-3), p.floats(shape := p.shape(3)), p.weights(shape[-1])))


@case(ops.InstanceNorm)
def _(p, kind):
    shape = p.shape(3)
    channels = shape[1 if len(shape) == 3 else 3]
    return (
        kind(1e-3, activation=p.activation()),
        p.floats(shape),
        p.weights(channels),
        p.weights(channels),
    )


@case(ops.Attention)
def _(p, kind):
    heads, queries, keys, width = (p.int(1, 3) for _ in range(4))
    q = p.floats((2, heads * p.int(1, 2), queries, width))
    k, v = (p.floats((2, heads, keys, size)) for size in (width, 2))
    op = kind(0.5, p.one(0.0, 2.0), p.flag())
    return op, q, k, v, p.floats((queries, keys)), p.floats((queries, keys)) > 0


@case(ops.RoPE)
def _(p, kind):
    shape = (*p.shape(3, 3), 2 * p.int(1, 3))
    return (
        kind(p.flag()),
        p.floats(shape),
        p.weights(1, 1, 1, shape[-1]),
        p.weights(1, 1, 1, shape[-1]),
    )


@case(ops.NonMaxSuppression)
def _(p, kind):
    count, thresholds = p.int(1, 12), (constant(np.float32(p.one(0.1, 0.5))) for _ in range(2))
    return kind(), p.floats((count, 4)), p.floats([count], 0, 1), ints(p.int(1, 6)), *thresholds


@case(ops.SoftNonMaxSuppression)
def _(p, kind):
    count = p.int(1, 12)
    numbers = (constant(np.float32(p.one(*each))) for each in [(0.2, 0.9), (0.1, 0.5), (0, 0.3)])
    return kind(), p.floats((count, 4)), p.floats([count], 0, 1), ints(p.int(1, 6)), *numbers


@case(
    ops.UnsortedSegmentSum, ops.UnsortedSegmentProd, ops.UnsortedSegmentMax, ops.UnsortedSegmentMin
)
def _(p, kind):
    shape, count = p.shape(1, 3), p.int(1, 4)
    ids = p.integers(shape[: p.int(1, len(shape))], -1, count - 1)
    x = p.one(p.floats(shape), p.integers(shape, -2, 2))
    return kind(), x, p.one(ids, constant(ids)), ints(count)


@case(ops.SegmentSum)
def _(p, kind):
    shape = p.shape(1, 3)
    ids = np.cumsum(p.integers(shape[0], 0, 1), dtype=np.int32)
    return kind(), p.numbers(shape), constant(ids - ids[0])


@case(ops.SparseToDense)
def _(p, kind):
    shape, count = p.shape(1, 3), p.int(1, 5)
    indices = p.integers((count, len(shape)), 0, np.array(shape) - 1)
    values = p.numbers(p.one((), (count,)))
    return kind(), indices, ints(shape), values, np.array(7, values.dtype)


case(ops.Unique)(lambda p, kind: (kind(p.one(DType.INT32, DType.INT64)), p.integers(9, 0, 4)))
case(ops.Bucketize)(lambda p, kind: (kind((-2.0, 0.0, 0.5, 3.0)), p.numbers(p.shape())))
case(ops.MatrixDiag)(lambda p, kind: (kind(), p.numbers(p.shape(1, 3))))
case(ops.TensorRank)(lambda p, kind: (kind(), p.floats(p.shape())))
case(ops.FakeQuant)(
    lambda p, kind: (kind(p.one(-1.25, 0.5), 2.0, p.one(4, 8)), p.floats(p.shape()))
)


@case(ops.MatrixSetDiag)
def _(p, kind):
    shape = p.shape(2)
    return kind(), p.floats(shape), p.floats((*shape[:-2], min(shape[-2:])))


@case(ops.BroadcastArgs)
def _(p, kind):
    shape = p.shape(1)
    return kind(), *(np.int32(p.narrowed(shape) or [1]) for _ in range(2))


def state(*shape):
    """A tensor that keeps its elements from one call to the next."""
    value = Value(TensorType(DType.FLOAT32, shape), f"state{shape}")
    value.is_variable = True
    return value


def _sequence(p, kind, steps, batch, inputs, time_major):
    if kind in (ops.LSTM, ops.RNN):
        return p.floats((batch, inputs))
    return p.floats((steps, batch, inputs) if time_major else (batch, steps, inputs))


@case(ops.SequenceRNN, ops.RNN, ops.BidirectionalRNN)
def _(p, kind):
    batch, steps, inputs, cells = p.shape(4)
    time_major, activation = kind is not ops.RNN and p.flag(), p.one(*Activation)
    x = _sequence(p, kind, steps, batch, inputs, time_major)

    def layer():
        weights = p.weights(cells, inputs), p.weights(cells, cells), p.weights(cells)
        return *weights, state(batch, cells)

    if kind is not ops.BidirectionalRNN:
        return kind(time_major, activation=activation), x, *layer()
    aux, weighted = p.maybe(p.floats(x.shape)), p.flag()
    aux_weights = [p.weights(cells, inputs) if aux is not None and weighted else None for _ in "fb"]
    op = kind(time_major, p.flag(), activation=activation)
    return op, x, *layer(), *layer(), aux, *aux_weights


@case(ops.GRU)
def _(p, kind):
    batch, steps, inputs, cells = p.shape(4)
    layers = [(p.weights(3 * cells, n), p.maybe(p.weights(3 * cells))) for n in (inputs, cells)]
    x = p.floats((steps, batch, inputs))
    return kind(p.flag()), x, *layers[0], *layers[1], p.weights(batch, cells)


@case(ops.SequenceLSTM, ops.LSTM, ops.BidirectionalLSTM)
def _(p, kind):
    batch, steps, inputs, cells = p.shape(4)
    coupled, peephole, projected, normalized, time_major = (p.flag() for _ in range(5))
    time_major = time_major and kind is not ops.LSTM
    width = p.int(1, 3) if projected else cells

    def gates(*shape, present=True, count=4):
        return [
            p.weights(*shape) if present and (gate or not coupled) else None
            for gate in range(count)
        ]

    def layer():
        projection = [p.weights(width, cells), p.maybe(p.weights(width))]
        return (
            *gates(cells, inputs),
            *gates(cells, width),
            *gates(cells, present=peephole, count=3),
            *gates(cells),
            *(projection if projected else [None, None]),
        )

    def states():
        return state(batch, width), state(batch, cells)

    clips = p.one(0.0, 0.5), p.one(0.0, 0.25)
    x = _sequence(p, kind, steps, batch, inputs, time_major)
    if kind is ops.BidirectionalLSTM:
        # With merged outputs, LiteRT can differ on the later samples of a batch-major input.
        merges = p.flag() and (time_major or batch == 1)
        op = kind(time_major, merges, *clips, activation=Activation.TANH)
        return op, x, *layer(), *layer(), *states(), *states(), *[None] * 9
    scales = gates(cells, present=normalized and cells > 2)
    return kind(time_major, *clips), x, *layer(), *states(), *scales


@case(ops.SVDF)
def _(p, kind):
    (batch, inputs, units, memory), rank = p.shape(4), p.int(1, 2)
    filters = (
        p.weights(units * rank, inputs),
        p.weights(units * rank, memory),
        p.maybe(p.weights(units)),
    )
    op = kind(rank, activation=p.one(None, Activation.RELU))
    return op, p.floats((batch, inputs)), *filters, state(batch, units * rank * memory)


def _function(body, *arrays):
    inputs = [
        Value(TensorType(DType.of(x.dtype), x.shape), f"a{index}") for index, x in enumerate(arrays)
    ]
    return Graph(inputs, body(*inputs))


@case(ops.If, ops.While, ops.Call)
def _(p, kind):
    x, count = p.floats(p.shape()), p.integers((), 0, 3)
    if kind is ops.While:
        condition = _function(lambda n, x: [ops.EltwiseGreater()(n, ints(0))], count, x)
        return kind(condition, _function(lambda n, x: [n - 1, x * 2], count, x)), count, x
    doubled = _function(lambda x: [x * 2], x)
    if kind is ops.If:
        return kind(doubled, _function(lambda x: [x + 1], x)), p.bools(()), x
    return kind(doubled, "example.double"), x


@case(ops.Pool)
def _(p, kind):
    window, attributes, sizes = _sliding(p, p.int(1, 3), dilated=False)
    del attributes["activation"]
    op = kind(
        p.one("max", "average"), window, **attributes, ceil_mode=p.flag(), count_padding=False
    )
    op = op.replace(ceil_mode=op.ceil_mode and op.padding != "same")
    return op.replace(count_padding=op.kind == "average" and p.flag()), p.floats(
        (1, *sizes, p.int(1, 3))
    )


@case(ops.MatMulInteger, ops.ConvInteger)
def _(p, kind):
    (m, k, n), zero_points = p.shape(3, 3), [constant(np.uint8(p.int(0, 255))) for _ in range(2)]
    shapes = [(m, k), (k, n)] if kind is ops.MatMulInteger else [(1, 3, m + 1, k), (n, 2, 2, k)]
    x, w = (p.integers(shape, 0, 255, np.uint8) for shape in shapes)
    return kind(), x, constant(w), *zero_points


case(ops.DynamicQuantize)(lambda p, kind: (kind(), p.floats(p.shape(1))))
case(ops.RandomUniform, ops.RandomNormal)(lambda p, kind: (kind(1, 2), ints(p.shape(1))))
