"""Small float models with the traits that make quantizing hard, and data for them."""

import numpy as np
from support.graphs import f32, model_of, tensor, weights
from support.samples import named

import lowerpy
from lowerpy.ir import Activation, Graph, build, constant, ops
from lowerpy.ir.interpreter import Interpreter
from lowerpy.tools import runtimes

RELU = Activation.RELU


def uneven(*shape, seed=0, spread=30):
    """Weights whose output channels differ in size by `spread`."""
    gains = np.geomspace(1, 1 / spread, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return constant((weights(*shape, seed=seed).data * gains).astype(np.float32))


def undoing(*shape, seed=1, spread=30):
    """Weights that make up for `uneven` ones before them."""
    gains = np.geomspace(1, spread, shape[-1]) / np.sqrt(np.prod(shape[1:]))
    return constant((weights(*shape, seed=seed).data * gains).astype(np.float32))


def conv(x, w, **attributes):
    return ops.Conv2D(padding="same", **attributes)(x, w)


def separable(activate, size=8):
    x = f32(1, size, size, 3)
    y = activate(named(conv(x, uneven(8, 3, 3, 3)), "stem"))
    y = ops.DepthwiseConv2D(padding="same")(y, undoing(1, 3, 3, 8), weights(8))
    return model_of([x], [named(conv(named(y, "depthwise"), weights(4, 1, 1, 8)), "head")])


def residual():
    x = f32(1, 8, 8, 3)
    y = ops.MaxPool2D((2, 2), stride=(2, 2))(conv(x, uneven(8, 3, 3, 3), activation=RELU))
    y = y + conv(conv(y, undoing(6, 1, 1, 8), activation=Activation.RELU6), uneven(8, 3, 3, 6))
    pooled = build.reduce(ops.ReduceFunc.MEAN, y, (1, 2))
    y = y * ops.ReLU0To1()(conv(pooled, undoing(8, 1, 1, 8)) * (1 / 6) + 0.5)
    y = ops.FullyConnected()(build.reshape(y, (16, 8)), undoing(5, 8), weights(5))
    return model_of([x], [y])


def branching():
    x = f32(1, 8, 8, 4)
    a, b = ops.TensorSplit(3, 2).results(conv(x, uneven(8, 1, 1, 4, spread=8)))
    y = build.concat([a, conv(b, weights(4, 3, 3, 2)) + weights(4), b], 3)
    y = y + build.pad(a, [(0, 0), (0, 0), (0, 0), (3, 5)])
    y = ops.TransposedConv2D(stride=(2, 2))(ops.LeakyReLU(0.1)(y), weights(3, 2, 2, 12))
    return model_of([x], [ops.ResizeBilinear()(y, constant(np.int32([20, 20])))])


def attention():
    """Token numbers and a mask in; an outlier channel, a norm and a tied table inside."""
    tokens, mask = tensor(lowerpy.DType.INT32, 1, 6), f32(1, 6)
    table = weights(160, 32)
    x = ops.TensorGather()(table, tokens)
    gain = np.ones(32, np.float32)
    gain[3] = 40
    normal = ops.Standardize((2,), 1e-5)(x) * gain
    dense = ops.FullyConnected(keep_dims=True)
    q, k, v = (dense(normal, constant(weights(32, 32, seed=n).data / gain / 4)) for n in range(3))
    scores = ops.MatMul(transpose_b=True)(q, k) * 0.2
    scores += build.reshape(ops.EltwiseFloor()(mask / 100), (1, 1, 6)) * 1e9
    return model_of(
        [tokens, mask], [dense(x + ops.MatMul()(ops.TensorSoftmax(2)(scores), v), table)]
    )


def branches():
    """An If whose branches both hold a layer."""
    x = f32(2, 8)
    inner = [f32(2, 8), f32(2, 8)]
    graphs = [
        Graph([z], [ops.FullyConnected()(z, weights(4, 8, seed=n))]) for n, z in enumerate(inner)
    ]
    total = build.reshape(build.reduce(ops.ReduceFunc.SUM, x, (0, 1)), ())
    return model_of(
        [x], ops.If(*graphs).results(ops.EltwiseLess()(total, constant(np.float32(0))), x)
    )


MODELS = {
    "relu": lambda: separable(ops.ReLU()),
    "silu": lambda: separable(lambda y: y * ops.Sigmoid()(y)),
    "hard-swish": lambda: separable(ops.HardSwish()),
    "prelu": lambda: separable(lambda y: ops.PReLU()(y, weights(8))),
    "gelu": lambda: separable(ops.GELU()),
    "dynamic size": lambda: separable(ops.ReLU(), None),
    "residual": residual,
    "branching": branching,
    "attention": attention,
    "branches": branches,
}


def samples(model, count=20, seed=0):
    """Sizes that are dynamic differ from one sample to the next."""
    random, found = np.random.default_rng(seed), []
    for number in range(count):
        found.append(arrays := [])
        for x in model.main.inputs:
            shape = [size if isinstance(size, int) else 6 + number % 3 for size in x.shape]
            values = (
                random.uniform(-1, 1, shape) if x.dtype.is_float else random.integers(0, 100, shape)
            )
            arrays.append(values.astype(x.dtype.numpy))
        if len(arrays) > 1 and arrays[0].dtype.kind == "i":
            arrays[1][:, 0] = 1  # A mask has to leave something.
    return found


def quantized(model, path, mode="int8", **options):
    options.setdefault("data", samples(model))
    return lowerpy.convert(model, path, quantize=mode, verify_each=True, **options)


def sqnr_on(runtime, model, path, count=6):
    """Each output's SQNR on a real runtime, in one session, on samples of another seed."""
    calls = samples(model, count, seed=1)
    answers = runtimes.call(runtime, path, [(None, arrays) for arrays in calls])
    found = zip(*([array for _, array in outputs] for outputs, _ in answers))
    interpreter = Interpreter()
    expected = zip(*(interpreter.run(model.main, arrays) for arrays in calls))
    return [sqnr(want, got) for want, got in zip(expected, found)]


def sqnr(expected, found):
    want, got = (np.concatenate([np.ravel(array) for array in side]) for side in (expected, found))
    return 10 * np.log10(np.sum(want**2) / max(np.sum((got - want) ** 2), 1e-30))
