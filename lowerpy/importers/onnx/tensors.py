"""ONNX's types and tensors as the IR's."""

import math
from typing import Any

import numpy as np

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.importers.onnx import wire
from lowerpy.importers.onnx.external import ExternalData
from lowerpy.importers.onnx.proto import SparseTensorProto, TensorProto, TypeProto
from lowerpy.ir import Array, DType, Shape, TensorType, Value, constant, unknown
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.types import MAX_RANK

DTYPES = {
    1: DType.FLOAT32,
    2: DType.UINT8,
    3: DType.INT8,
    4: DType.UINT16,
    5: DType.INT16,
    6: DType.INT32,
    7: DType.INT64,
    9: DType.BOOL,
    10: DType.FLOAT16,
    11: DType.FLOAT64,
    12: DType.UINT32,
    13: DType.UINT64,
    21: DType.UINT4,
    22: DType.INT4,
    26: DType.INT2,
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
# No target computes in these, but weights stored so are read, exactly, as float32. The values are
# bits.
NARROW_FLOATS = {16: 16, 17: 8, 18: 8, 19: 8, 20: 8, 23: 4, 24: 8}
# The most elements that the importer makes up, as opposed to reads, for one constant.
MAX_COMPUTED = 2**26
# No format has this type either. Its constants are read as uint4, and marked in `extra`.
UINT2 = 25
_EXTERNAL = 1


def element_type(code: int) -> DType:
    if code not in DTYPES:
        import onnx

        names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
        raise Unsupported(f"tensors of type {names.get(code, code)} are not supported")
    return DTYPES[code]


def stored_type(code: int) -> DType:
    return DType.UINT4 if code == UINT2 else element_type(code)


def tensor_type(declared: TypeProto) -> TensorType:
    """Each dynamic size gets its own symbol, since files reuse names for unrelated sizes."""
    if (tensor := declared.tensor_type) is None:
        raise Unsupported(
            "it is not declared as a tensor; sequences, maps and optionals are not supported"
        )
    if tensor.shape is None:
        return TensorType(element_type(tensor.elem_type), None)
    _check_shape([max(d.dim_value, 1) for d in tensor.shape.dim])
    shape = (unknown(d.dim_param) if d.dim_value < 0 else d.dim_value for d in tensor.shape.dim)
    return TensorType(element_type(tensor.elem_type), tuple(shape))


def _check_shape(shape: Any) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor of rank {len(shape)} is past the limit of {MAX_RANK}")
    if any(size < 0 for size in shape) or math.prod(size or 1 for size in shape) >= 2**56:
        raise InvalidModel(f"the shape {list(shape)} is impossible")
    check_sizes(shape)


def check_sizes(shape: Shape) -> None:
    for size in shape:
        if isinstance(size, int) and size >= ENDLESS:
            raise Unsupported(
                f"an axis of length {size} is past the limit of the targets' 32-bit sizes"
            )


def check_computable(count: int) -> None:
    if count > MAX_COMPUTED:
        raise Unsupported(
            f"it needs a constant of {count} elements, past the limit of {MAX_COMPUTED}"
        )


def read_tensor(tensor: TensorProto | SparseTensorProto, external: ExternalData) -> Value:
    """A constant. It views the file wherever that holds the elements as they lie in memory."""
    _check_shape(tensor.dims)
    if isinstance(tensor, SparseTensorProto):
        return _densified(tensor, external)
    code, count = tensor.data_type, math.prod(tensor.dims)
    dtype = DType.FLOAT32 if code in NARROW_FLOATS else stored_type(code)
    bits = 2 if code == UINT2 else NARROW_FLOATS.get(code, dtype.bits)
    size = (count * bits + 7) // 8
    stored = _stored_bytes(tensor, dtype, bits, size, external)
    if stored.size != size:
        raise InvalidModel(
            f"it has {stored.size} bytes of data, but {list(tensor.dims)} takes {size}"
        )
    if bits < 8:
        stored = unpacked(stored, bits, signed=dtype.numpy.kind == "i")[:count]
    if code in NARROW_FLOATS:
        from onnx.helper import tensor_dtype_to_np_dtype

        stored = stored.view(tensor_dtype_to_np_dtype(code)).astype(np.float32)
    elements = stored != 0 if dtype is DType.BOOL else stored.view(dtype.numpy)
    value = constant(elements.reshape(tensor.dims), dtype)
    if code == UINT2:
        value.extra = {"onnx_type": code}
    return value


def _stored_bytes(
    tensor: TensorProto, dtype: DType, bits: int, size: int, external: ExternalData
) -> Array:
    if tensor.data_location == _EXTERNAL:
        return np.frombuffer(external.read(tensor, size), np.uint8)
    if tensor.raw_data:
        return np.frombuffer(tensor.raw_data, np.uint8)
    if dtype.is_float and bits >= 32:
        return np.frombuffer(
            _joined(tensor.float_data if bits == 32 else tensor.double_data), np.uint8
        )
    fields = {
        DType.INT64: tensor.int64_data,
        DType.UINT32: tensor.uint64_data,
        DType.UINT64: tensor.uint64_data,
    }
    words = wire.varints(
        _joined(fields.get(dtype, tensor.int32_data)), np.dtype(f"u{max(bits // 8, 1)}")
    )
    return words.view(np.uint8)


def _joined(runs: Any) -> memoryview:
    return runs[0] if len(runs) == 1 else memoryview(b"".join(runs))


def unpacked(packed: Array, bits: int, signed: bool = False) -> Array:
    """Fields of `bits` bits along the last axis, lowest first, in one byte each."""
    topmost = packed[..., None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    fields = (topmost.view(np.int8) if signed else topmost) >> 8 - bits
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _densified(tensor: SparseTensorProto, external: ExternalData) -> Value:
    check_computable(count := math.prod(tensor.dims))
    values, indices = (
        read_tensor(tensor.values, external),
        read_tensor(tensor.indices, external).data,
    )
    dense = np.zeros(count, values.dtype.numpy)
    try:
        places = (indices, [count]) if indices.ndim == 1 else (indices.T, tensor.dims)
        dense[np.ravel_multi_index(tuple(np.atleast_2d(places[0])), places[1])] = values.data
    except (ValueError, TypeError):
        raise InvalidModel("its sparse indices do not fit its shape and values") from None
    return constant(dense.reshape(tensor.dims), values.dtype)
