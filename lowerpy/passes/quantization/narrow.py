"""Matrices of 4- and 8-bit weights, in the forms that a target's dense and lookup kernels read."""

import math
from typing import NamedTuple

import numpy as np

from lowerpy.formats import ggml, storage
from lowerpy.formats.extras import StoredBlocks
from lowerpy.ir import Array, DType, Node, Quantization, TensorType, Value, build, constant, ops
from lowerpy.ir.constants import kept
from lowerpy.ir.value import encoded_constant
from lowerpy.passes.legalize.ggml import rows_from_bytes
from lowerpy.passes.target import Target

BLOCK = ggml.BLOCK
# Fewer weights take little room in float.
LEAST_WEIGHTS = 2**14
# The largest scale of a matrix has to lie within this factor of 1, for float16 to hold them all.
_SCALE_REACH = 2.0**10
# A row of fewer offsets is smaller in float than in bytes with a scale and a zero point.
_MANY_OFFSETS = 5
_LEAST_HALF = np.finfo(np.float16).smallest_subnormal


class Form(NamedTuple):
    """Symmetric integers, with a float16 scale for each block of a row, or else one for the row."""

    dtype: DType
    block: int = 0

    def padded(self, width: int) -> int:
        return width + -width % (self.block or 8 // self.dtype.bits)

    def stored(self, integers: Array, scales: Array, name: str = "") -> Value:
        """The constant for int8 `integers`, and a matrix of scales with a row for each of theirs.

        It is packed at once, so that all its readers in all graphs share one buffer.
        """
        dtype, shape = self.dtype, integers.shape
        if dtype.is_ggml:
            return ggml.constant(kept(ggml.packed(integers, scales, dtype)), dtype, shape, name)
        quant = Quantization(scales[:, 0])
        if self.block:
            halves = np.maximum(scales.astype(np.float16), _LEAST_HALF)
            quant = StoredBlocks(constant(halves, name=f"{name}_scales"), None, shape, self.block)
        raw = kept(storage.stored(constant(integers, dtype)))
        if dtype is DType.INT8:
            return constant(raw, dtype, quant, name)
        encoded = storage.lazily(raw, dtype, shape, None)
        return encoded_constant(TensorType(dtype, shape, quant), encoded, name)

    def example(self) -> Value:
        """Weights to ask a target's table about."""
        return self.stored(np.ones((2, BLOCK), np.int8), np.array([[1], [2]], np.float32))


BYTES_BY_ROW, NIBBLES_BY_ROW = Form(DType.INT8), Form(DType.INT4)
NIBBLE_BLOCKS, Q8_BLOCKS = Form(DType.INT4, BLOCK), Form(DType.GGML_Q8_0, BLOCK)
_BEST_FIRST = {
    4: (Form(DType.GGML_Q4_0, BLOCK), NIBBLE_BLOCKS, NIBBLES_BY_ROW),
    8: (Q8_BLOCKS, BYTES_BY_ROW),
}


def dense_form(target: Target, bits: int) -> Form | None:
    """The best form of so many bits that the target multiplies float data by."""
    x = Value(TensorType(DType.FLOAT32, (1, BLOCK)))
    for form in _BEST_FIRST[bits]:
        if target.supports(ops.FullyConnected().node(x, form.example())):
            return form
    return None


def takes_ggml_bytes(target: Target, w: Value) -> bool:
    """Whether a dense layer on the 8-bit weights `w` would get them as GGML blocks."""
    return w.data.size >= LEAST_WEIGHTS and dense_form(target, 8) == Q8_BLOCKS


def _lookup(table: Value, indices: Value) -> Node:
    return ops.EmbeddingLookup().node(indices, table, like=[TensorType(DType.FLOAT32, None)])


def can_look_up(target: Target, table: Value) -> bool:
    indices = Value(TensorType(DType.INT32, (1,)))
    return table.dtype.bits == 8 or target.supports(_lookup(table, indices))


def looked_up(table: Value, indices: Value) -> Value:
    """A float matrix of the table's rows, for indices of any shape."""
    assert table.quant
    flat = build.reshape(build.cast(indices, DType.INT32), [-1])
    if table.dtype is DType.GGML_Q8_0:
        return rows_from_bytes(table, flat)
    if table.dtype.bits == 4:
        return _lookup(table, flat).output
    # Older runtimes have no lookup with a scale for each row.
    gather, bare = ops.TensorGather(), constant(table.data, table.dtype, Quantization(1))
    scales = table.quant.scale.reshape(len(table.data), -1)
    rows = ops.Dequantize()(gather(bare, flat))
    blocks = build.reshape(rows, [-1, scales.shape[1], table.shape[1] // scales.shape[1]])
    return build.reshape(blocks * gather(constant(scales[..., None]), flat), [-1, table.shape[1]])


def as_rows_of(rows: Value, indices: Value, like: Value) -> Value:
    """The matrix that `looked_up` gave, without padding and in the shape of the lookup `like`."""
    if rows.shape[1] != like.shape[-1]:
        rows = build.slice_axis(rows, 1, 0, build.static_size(like, -1))
    return build.reshape(rows, (*indices.shape, like.shape[-1]), indices)


def widened(x: Value, extra: int) -> Value:
    """`x` with `extra` zeros after its last axis, for weights padded to whole blocks."""
    return build.pad(x, [(0, 0)] * (x.rank - 1) + [(0, extra)]) if extra else x


def in_half_range(scales: Array) -> float:
    """The power of two to divide scales by, so that float16 holds them."""
    largest = float(np.abs(scales).max())
    is_held = not largest or 1 / _SCALE_REACH <= largest <= _SCALE_REACH
    return 1 if is_held else 2.0 ** round(math.log2(largest))


class Recoded(NamedTuple):
    """A source's weights as factor * (the sum of `parts` + offsets), with an offset per block."""

    parts: list[Value]
    offsets: Value | None
    factor: float
    # The offsets for a dense layer to multiply by.
    offset_weights: Value | None = None


def recoded(w: Value, form: Form) -> Recoded | None:
    """The quantized matrix `w` in `form`, if its scales run along rows, in blocks that it has."""
    quant, (rows, width) = w.quant, w.static_shape
    assert quant
    if w.dtype.is_ggml and w.dtype is form.dtype and w.encoded:
        return Recoded([w], None, 1)
    is_blocked = bool(quant.block) and not quant.per_tensor
    if is_blocked and (quant.axis != 1 or quant.block % BLOCK or not form.block):
        return None
    if not (is_blocked or quant.per_tensor or quant.axis == 0):
        return None
    if not np.isfinite(quant.scale).all():
        return None
    if not (is_blocked or form.dtype.is_ggml):
        form = Form(form.dtype)
    padded = form.padded(width)
    span = math.gcd(quant.block, padded) if is_blocked else padded
    groups = np.arange(0, padded, span) // quant.block if is_blocked else [0]
    scales, zeros = (
        np.broadcast_to(x if is_blocked else x.reshape(-1, 1), (rows, groups[-1] + 1))[:, groups]
        for x in (quant.scale, quant.zero_point)
    )
    middle = w.dtype.bounds[0] + 2 ** (w.dtype.bits - 1)
    integers = np.pad(w.data - w.data.dtype.type(middle), [(0, 0), (0, padded - width)])
    integers, zeros = np.ascontiguousarray(integers.view(np.int8)), zeros - middle

    # s * (q - z) = -s * (~q - ~z). GGML's scales may be negative, which saves it the offsets that
    # other kernels need for such blocks.
    mirrored = zeros == -1 if form.dtype.is_ggml else scales < 0
    integers.reshape(rows, -1, span)[...] ^= -mirrored.astype(np.int8)[..., None]
    scales, zeros = np.where(mirrored, -scales, scales), np.where(mirrored, ~zeros, zeros)

    factor = in_half_range(scales) if form.block else 1
    scales = (scales / factor).astype(np.float16 if form.block else np.float32)
    terms = [(integers, scales)]
    if form.dtype.bits < w.dtype.bits:
        terms, zeros = [(integers >> 4, scales * 16), ((integers & 15) - 8, scales)], zeros - 8
    if form.dtype.is_ggml:
        terms = [(q, s.repeat(span // BLOCK, 1)) for q, s in terms]
    elif form.block:
        form = Form(form.dtype, span)
    offsets = (-zeros * scales).astype(scales.dtype if is_blocked else np.float32)
    parts = [form.stored(q, s, w.name) for q, s in terms]
    if not offsets.any():
        return Recoded(parts, None, factor)
    return Recoded(parts, constant(offsets), factor, _offset_weights(offsets.astype(np.float32)))


def _offset_weights(offsets: Array) -> Value:
    """Many offsets take a byte each, which errs about as much as a scale in bfloat16 does.

    LiteRT would widen float16 ones again after every change of shape.
    """
    if offsets.shape[1] < _MANY_OFFSETS:
        return constant(offsets)
    steps = np.maximum(np.abs(offsets).max(1, keepdims=True) / 127, _LEAST_HALF)
    return BYTES_BY_ROW.stored(np.rint(offsets / steps).astype(np.int8), steps)
