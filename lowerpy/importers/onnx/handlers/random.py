"""Operators that draw random numbers. ONNX fixes their distributions, not the numbers."""

import numpy as np

from lowerpy.importers.onnx.operands import INDEX
from lowerpy.importers.onnx.registry import Ints, handles
from lowerpy.importers.onnx.tensors import element_type
from lowerpy.ir import DType, Shape, Value, build, ops
from lowerpy.ir.build import less
from lowerpy.ir.ops.random import Random, RandomNormal, RandomUniform


def _draw(kind: type[Random], seed: float | None, shape: Shape, *sources: Value) -> Value:
    # Two zeros ask for a fresh seed, and ONNX's seed may be 0.
    op = kind() if seed is None else kind(int(np.float32(seed).view(np.int32)), 1)
    return build.reshape(op(build.sizes(shape or [1], *sources)), shape, *sources)


def _typed(y: Value, dtype: int, like: Value | None) -> Value:
    return build.cast(y, element_type(dtype) if dtype else like.dtype if like else DType.FLOAT32)


@handles("RandomNormal", "RandomNormalLike")
def normal(
    like: Value | None = None,
    *,
    shape: Ints = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    y = _draw(RandomNormal, seed, like.shape, like) if like else _draw(RandomNormal, seed, shape)
    return _typed(y if (mean, scale) == (0, 1) else y * scale + mean, dtype, like)


@handles("RandomUniform", "RandomUniformLike")
def uniform(
    like: Value | None = None,
    *,
    shape: Ints = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    y = _draw(RandomUniform, seed, like.shape, like) if like else _draw(RandomUniform, seed, shape)
    return _typed(y if (low, high) == (0, 1) else y * (high - low) + low, dtype, like)


@handles("Bernoulli")
def bernoulli(chance: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    drawn = _draw(RandomUniform, seed, chance.shape, chance)
    return _typed(less(drawn, build.cast(chance, DType.FLOAT32)), dtype, chance)


@handles("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    """The greatest logit after adding Gumbel noise follows the softmax's distribution."""
    batch, classes = logits.shape
    noise = ops.EltwiseLog()(
        -ops.EltwiseLog()(_draw(RandomUniform, seed, (batch, sample_size, classes), logits))
    )
    scores = build.unsqueeze(build.cast(logits, DType.FLOAT32), [1]) - noise
    return build.cast(
        ops.TensorArgReduce(ops.ReduceFunc.MAX, 2, INDEX)(scores), element_type(dtype)
    )
