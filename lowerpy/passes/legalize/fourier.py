"""Rewrites that avoid complex numbers, by computing a transform's two parts separately."""

import numpy as np

from lowerpy.ir import Array, Op, Value, build, constant, ops
from lowerpy.passes.rules import rule


@rule(ops.ComplexAbs)
def join_parts(op: Op, z: Value) -> Value:
    """|z|  ->  sqrt(real * real + imag * imag)."""
    real, imag = ops.ComplexReal()(z), ops.ComplexImag()(z)
    return ops.EltwiseSqrt()(real * real + imag * imag)


@rule(ops.ComplexReal, ops.ComplexImag)
def take_part_first(op: Op, z: Value) -> Value | None:
    """part(move(z))  ->  move(part(z))."""
    if not (z.node and z.node.op.moves == slice(1) and len(z.node.outputs) == 1):
        return None
    source, *rest = z.node.inputs
    return z.node.op(op(source), *rest)


def _waves(count: int, length: int, size: int) -> Array:
    """The first rows of a `length`-point transform, for `size` samples cut or padded to it."""
    samples = np.arange(size)
    waves: Array = np.exp(-2j * np.pi / length * (np.arange(count)[:, None] * samples % length))
    return waves * (samples < length)


@rule(ops.ComplexReal, ops.ComplexImag)
def transform_by_multiplying(op: Op, z: Value) -> Value | None:
    """part(fft(x))  ->  products with matrices of cosines and sines."""
    if not (z.node and isinstance(z.op, ops.RFFT2D)):
        return None
    x, lengths = z.node.inputs
    rows, columns = lengths.ints()

    def times(x: Value, matrix: Array) -> Value:
        return ops.FullyConnected(keep_dims=True)(x, constant(matrix, x.dtype))

    across = _waves(columns // 2 + 1, columns, build.static_size(x, -1))
    across = across if isinstance(op, ops.ComplexReal) else across * -1j
    if rows == x.shape[-2] == 1:
        return times(x, across.real)
    down = _waves(rows, rows, build.static_size(x, -2))
    real, imag = (build.move_axis(times(x, part), -1, -2) for part in (across.real, across.imag))
    return build.move_axis(times(real, down.real) - times(imag, down.imag), -1, -2)
