"""GGML's Q4_0 and Q8_0: blocks of 32 along the last axis, each a float16 scale and its integers."""

import math
from functools import cached_property, partial

import numpy as np

from lowerpy.errors import InvalidModel
from lowerpy.ir import Array, DType, Quantization, TensorType, Value
from lowerpy.ir.op import require
from lowerpy.ir.value import Encoded, encoded_constant

BLOCK = 32
SCALE_BYTES = 2


def block_bytes(dtype: DType) -> int:
    return SCALE_BYTES + BLOCK * dtype.bits // 8


class _InlineScales(Quantization):
    """Scales that stay between the integers until they are needed. They may be negative."""

    def __init__(self, blocks: Array) -> None:
        self.blocks, self.axis, self.block = blocks, blocks.ndim - 2, BLOCK
        self.zero_point = np.broadcast_to(np.int64(0), blocks.shape[:-1])

    @property
    def per_tensor(self) -> bool:
        return False

    @cached_property
    def scale(self) -> Array:  # type: ignore[override]
        return self.blocks[..., :SCALE_BYTES].view(np.float16)[..., 0].astype(np.float32)


def constant(raw: Array, dtype: DType, shape: tuple[int, ...], name: str = "") -> Value:
    """The constant that the bytes `raw` hold. Its `data` are the signed integers."""
    require(shape and shape[-1] % BLOCK == 0, f"its rows are not whole blocks of {BLOCK}")
    layout = (*shape[:-1], shape[-1] // BLOCK, block_bytes(dtype))
    if raw.size != (needed := math.prod(layout)):
        raise InvalidModel(
            f"its buffer has {raw.size:,} bytes, but its type and shape need {needed:,}"
        )
    blocks = raw.reshape(layout)
    encoded = Encoded(raw, partial(_integers, blocks, dtype, shape))
    return encoded_constant(TensorType(dtype, shape, _InlineScales(blocks)), encoded, name)


def _integers(blocks: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    fields = blocks[..., SCALE_BYTES:]
    if dtype is DType.GGML_Q4_0:
        # The low halves hold the first 16 elements, and each is offset by 8.
        fields = np.concatenate([fields & 15, fields >> 4], -1) - np.uint8(8)
    return fields.view(np.int8).reshape(shape)


def packed(integers: Array, scales: Array, dtype: DType) -> Array:
    """The bytes for int8 `integers`, and one scale for each block of them."""
    fields: Array = integers.view(np.uint8).reshape(*scales.shape, BLOCK)
    if dtype is DType.GGML_Q4_0:
        fields = fields + np.uint8(8)
        fields = fields[..., : BLOCK // 2] | fields[..., BLOCK // 2 :] << 4
    scale_bytes = scales.astype(np.float16)[..., None].view(np.uint8)
    return np.concatenate([scale_bytes, fields], -1).ravel()
