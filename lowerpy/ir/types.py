"""The type of a tensor: element type, shape and quantization."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowerpy.errors import Unsupported
from lowerpy.ir.dims import Dim, Shape, Size, may_equal, unknown

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

MAX_RANK = 32


class Named(Enum):
    """An enum that prints as its name, and hashes at the speed of an object."""

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name


class DType(Named):
    """An element type, under its name in circle and TFLite.

    `numpy` is what holds it when unpacked.
    """

    FLOAT32 = "f32", "float32", 32
    FLOAT16 = "f16", "float16", 16
    FLOAT64 = "f64", "float64", 64
    BOOL = "bool", "bool", 8
    INT8 = "i8", "int8", 8
    INT16 = "i16", "int16", 16
    INT32 = "i32", "int32", 32
    INT64 = "i64", "int64", 64
    UINT8 = "u8", "uint8", 8
    UINT16 = "u16", "uint16", 16
    UINT32 = "u32", "uint32", 32
    UINT64 = "u64", "uint64", 64
    COMPLEX64 = "c64", "complex64", 64
    COMPLEX128 = "c128", "complex128", 128
    STRING = "string", "object", 0
    RESOURCE = "resource", "object", 0
    VARIANT = "variant", "object", 0
    INT4 = "i4", "int8", 4
    UINT4 = "u4", "uint8", 4
    INT2 = "i2", "int8", 2
    BFLOAT16 = "bf16", "float32", 16
    FLOAT8_E4M3FN = "f8e4m3fn", "float32", 8
    FLOAT8_E5M2 = "f8e5m2", "float32", 8
    GGML_Q4_0 = "q4_0", "int8", 4
    GGML_Q4_1 = "q4_1", "float32", 0
    GGML_Q8_0 = "q8_0", "int8", 8
    GGML_Q8_1 = "q8_1", "float32", 0
    MXFP4 = "mxfp4", "float32", 0
    MXINT8 = "mxint8", "float32", 0

    def __init__(self, label: str, numpy: str, bits: int) -> None:
        self.label, self.numpy, self.bits = label, np.dtype(numpy), bits
        self.is_float, self.is_integer = self.numpy.kind == "f", self.numpy.kind in "iu"
        # These hold integers and, between them, a scale for each block.
        self.is_ggml = label in ("q4_0", "q8_0")

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        """The element type of a NumPy type."""
        if (found := _BY_NUMPY.get(np.dtype(dtype))) is None:
            raise Unsupported(f"tensors of NumPy type {dtype} are not supported")
        return found

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        low = -(2 ** (self.bits - 1)) if self.numpy.kind == "i" else 0
        return low, low + 2**self.bits - 1


_BY_NUMPY = {dtype.numpy: dtype for dtype in reversed(DType)}


class Quantization:
    """real = scale * (stored - zero_point).

    One scale covers the tensor; a vector of them runs along `axis`; with `block`, the scales have
    the tensor's rank and each covers `block` neighbours along `axis`.
    """

    __slots__ = ("axis", "block", "scale", "zero_point")

    def __init__(
        self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 0, block: int = 0
    ) -> None:
        self.scale: Array = np.atleast_1d(np.asarray(scale, np.float32))
        self.zero_point: Array = np.atleast_1d(np.asarray(zero_point, np.int64))
        if self.zero_point.shape != self.scale.shape:
            self.zero_point = np.broadcast_to(self.zero_point, self.scale.shape)
        self.axis, self.block = axis, block

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == 1

    def along(self, axis: int) -> Quantization:
        """The same scales, on another axis."""
        return Quantization(self.scale, self.zero_point, axis, self.block)

    def spread(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor."""
        return self._spread(self.scale, shape), self._spread(self.zero_point, shape)

    def _spread(self, values: Array, shape: tuple[int, ...]) -> Array:
        if self.per_tensor:
            return values.reshape(())
        if self.block:
            spread = values.repeat(min(self.block, shape[self.axis]), self.axis)
            return spread[tuple(map(slice, shape))]
        return values.reshape(-1, *[1] * (len(shape) - self.axis - 1))

    def dequantize(self, stored: Array) -> Array:
        # In place, since scales in blocks spread to the whole size of the weights.
        real = np.array(stored, np.float32)
        if self.zero_point.any():
            real -= self._spread(self.zero_point.astype(np.float32), stored.shape)
        real *= self._spread(self.scale, stored.shape)
        return real

    def quantize(self, real: Array, dtype: DType) -> Array:
        scale, zero_point = self.spread(real.shape)
        exact = np.float32 if dtype.bits <= 16 else np.float64
        steps = np.rint(np.divide(real, scale, dtype=exact)) + zero_point.astype(exact)
        return np.asarray(np.clip(steps, *dtype.bounds)).astype(dtype.numpy)

    def _key(self) -> tuple[object, ...]:
        place = () if self.per_tensor else (self.axis, self.block)
        return self.scale.tobytes(), self.zero_point.tobytes(), place

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Quantization) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self.per_tensor:
            return f"{{{self.scale.item():.6g}, {self.zero_point.item()}}}"
        blocks = f" in blocks of {self.block}" if self.block else ""
        return f"{{{self.scale.size} scales on axis {self.axis}{blocks}}}"


class TensorType(NamedTuple):
    """`shape` is None where even the rank is unknown."""

    dtype: DType
    shape: Shape | None
    quant: Quantization | None = None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and Dim not in map(type, self.shape)

    def with_shape(self, shape: Iterable[Size] | None) -> TensorType:
        return TensorType(self.dtype, None if shape is None else tuple(shape), self.quant)

    def with_dtype(self, dtype: DType, quant: Quantization | None = None) -> TensorType:
        return TensorType(dtype, self.shape, quant)

    def may_equal(self, other: TensorType) -> bool:
        """Whether the elements are the same and the shapes are not provably different."""
        return (self.dtype, self.quant) == (other.dtype, other.quant) and self.shape_may_equal(
            other.shape
        )

    def shape_may_equal(self, shape: Shape | None) -> bool:
        if self.shape is None or shape is None or self.shape == shape:
            return True
        return len(self.shape) == len(shape) and all(map(may_equal, self.shape, shape))

    def refined(self, other: TensorType) -> TensorType:
        """This type, with the sizes that only `other` knows."""
        if self.shape == other.shape:
            return self
        if self.shape is None or other.shape is None:
            return self if other.shape is None else self.with_shape(other.shape)
        return self.with_shape(
            b if isinstance(b, int) else a for a, b in zip(self.shape, other.shape)
        )

    def joined(self, other: TensorType) -> TensorType:
        """What is true of a value that has either type."""
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return self.with_shape(None)
        return self.with_shape(a if a == b else unknown() for a, b in zip(self.shape, other.shape))

    def __repr__(self) -> str:
        shape = "*" if self.shape is None else ",".join(map(str, self.shape))
        return f"{self.dtype.label}[{shape}]{self.quant or ''}"
