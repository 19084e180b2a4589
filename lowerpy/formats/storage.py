"""How a constant's elements lie in a buffer: plain, packed below a byte, as text, or sparse."""

import itertools
import math
from functools import partial, reduce

import numpy as np

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.formats import ggml
from lowerpy.formats.schema import Table
from lowerpy.ir.op import require
from lowerpy.ir.types import Array, DType
from lowerpy.ir.value import Encoded, Value

# A sparse tensor costs a file next to nothing, however large it says that it is.
MAX_DENSIFIED_BYTES = 2**30

PACKED = {DType.INT4, DType.UINT4, DType.INT2}
PLAIN = {dtype for dtype in DType if dtype.bits == 8 * dtype.numpy.itemsize and not dtype.is_ggml}
READABLE = PLAIN | PACKED | {DType.BFLOAT16, DType.STRING}


def check_size(raw: Array, dtype: DType, count: int) -> None:
    if dtype.bits and raw.size != (needed := -(-count * dtype.bits // 8)):
        raise InvalidModel(
            f"its buffer has {raw.size:,} bytes, but its type and shape need {needed:,}"
        )


def elements(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The tensor that the bytes `raw` hold: a view of them, where the type is plain."""
    count = math.prod(shape)
    check_size(raw, dtype, count)
    if dtype in PLAIN:
        return raw.view(dtype.numpy).reshape(shape)
    if dtype in PACKED:
        # Each field moves to the top of a byte and back, which extends its sign. The lowest comes
        # first.
        on_top = raw[:, None] << np.arange(8 - dtype.bits, -1, -dtype.bits, dtype=np.uint8)
        flat = (on_top.view(dtype.numpy) >> (8 - dtype.bits)).ravel()[:count]
    elif dtype is DType.BFLOAT16:
        flat = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    elif dtype is DType.STRING:
        flat = _strings(raw, count)
    else:
        raise Unsupported(f"lowerpy carries {dtype.name} tensors, but cannot read their elements")
    return np.reshape(flat, shape)


def _strings(raw: Array, count: int) -> Array:
    """The layout is a count, then where each string starts and the last ends, then the text."""
    header = raw[: 4 * (count + 2)]
    require(header.size == 4 * (count + 2), "a buffer of strings is cut off")
    stated, *bounds = header.view(np.int32).tolist()
    in_order = bounds == sorted(bounds) and bounds[0] >= header.size and bounds[-1] <= raw.size
    require(stated == count and in_order, "a buffer of strings does not fit its tensor")
    return np.array([raw[start:end].tobytes() for start, end in itertools.pairwise(bounds)], object)


def lazily(raw: Array, dtype: DType, shape: tuple[int, ...], sparsity: Table | None) -> Encoded:
    """A constant that is not a plain array, to be decoded if anything asks."""
    if sparsity:
        return Encoded(raw, partial(_densified, raw, dtype, shape, sparsity))
    check_size(raw, dtype, math.prod(shape))
    return Encoded(raw, partial(elements, raw, dtype, shape))


def compressed(raw: Array) -> Encoded:
    def refuse() -> Array:
        raise Unsupported("lowerpy carries compressed tensors, but cannot read their elements")

    return Encoded(raw, refuse)


def _densified(raw: Array, dtype: DType, shape: tuple[int, ...], sparsity: Table) -> Array:
    if math.prod(shape) * dtype.numpy.itemsize > MAX_DENSIFIED_BYTES:
        raise Unsupported(f"a sparse tensor of shape {list(shape)} is too large to make dense")
    try:
        levels = dict(zip(sparsity["traversal_order"], sparsity["dim_metadata"], strict=True))
        along = dict(zip(levels, _coordinates(list(levels.values()), most=math.prod(shape))))
        # Axes past the tensor's own run within a block.
        for inner, axis in enumerate(sparsity.get("block_map", ()), len(shape)):
            along[axis] = along[axis] * levels[inner]["dense_size"] + along[inner]
        places = np.ravel_multi_index([along[axis] for axis in range(len(shape))], shape)
    except (LookupError, ValueError) as error:
        raise InvalidModel(
            f"a sparse tensor's indices do not fit its shape {list(shape)}"
        ) from error
    dense = np.zeros(shape, dtype.numpy)
    dense.ravel()[places] = elements(raw, dtype, places.shape)
    return dense


def _coordinates(levels: list[Table], most: int) -> list[Array]:
    """For each level of the sparse tree, the coordinate of every stored element."""
    coordinates: list[Array] = []
    count = 1
    for level in levels:
        if level["format"] == "DENSE":
            if count * level["dense_size"] > most:
                raise ValueError
            children = np.full(count, level["dense_size"])
            own = np.tile(np.arange(level["dense_size"]), count)
        else:
            children = np.diff(np.asarray(level["array_segments"][1]["values"], np.int64))
            own = np.asarray(level["array_indices"][1].get("values", ()), np.int64)
            if children.shape != (count,) or children.sum() != own.size:
                raise ValueError
        coordinates = [*(np.repeat(above, children) for above in coordinates), own]
        count = own.size
    return coordinates


def stored(value: Value) -> Array:
    """An array whose bytes, in row-major order, are the constant's buffer."""
    if value.encoded:
        return value.encoded.raw
    data, dtype = value.data, value.dtype
    if dtype in PLAIN:
        return data
    if dtype in PACKED:
        count = 8 // dtype.bits
        fields = np.pad(data.ravel().view(np.uint8), (0, -data.size % count))
        fields &= 2**dtype.bits - 1
        return reduce(np.bitwise_or, (fields[at::count] << at * dtype.bits for at in range(count)))
    if dtype.is_ggml and value.quant:
        return ggml.packed(np.ascontiguousarray(data), value.quant.scale, dtype)
    if dtype is DType.BFLOAT16:
        bits = data.ravel().view(np.uint32)
        to_nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
        return (np.where(np.isnan(data.ravel()), bits | 0x400000, to_nearest_even) >> 16).astype(
            np.uint16
        )
    if dtype is DType.STRING:
        texts = [text.encode() if isinstance(text, str) else text for text in data.flat]
        bounds = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
        return np.frombuffer(
            np.array([len(texts), *bounds], np.int32).tobytes() + b"".join(texts), np.uint8
        )
    raise Unsupported(f"lowerpy cannot write new {dtype.name} constants")
