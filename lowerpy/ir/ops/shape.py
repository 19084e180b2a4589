"""Ops that read a shape, give the same elements another one, or make a tensor from one."""

from typing import Any

import numpy as np

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.ir import dims
from lowerpy.ir.dims import Shape, Size, unknown
from lowerpy.ir.op import FIRST, AnyOrder, Op, Permutation, require
from lowerpy.ir.types import Array, DType, Quantization, TensorType
from lowerpy.ir.value import Value, sizes_in


class TensorShape(Op):
    dtype: DType = DType.INT32

    def infer(self, x: Value) -> TensorType:
        return TensorType(self.dtype, (unknown() if x.type.shape is None else x.rank,))

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, self.dtype.numpy)

    def propagate(self, x: Value) -> Array:
        return np.array(x.shape, object)


class Reshaping(Op):
    """An op that keeps the first operand's elements in their order."""

    moves = FIRST

    def reshaped(self, x: Value, shape: Shape) -> TensorType:
        quant = x.quant
        if quant and not quant.per_tensor:
            before, size = dims.product(x.shape[: quant.axis]), x.shape[quant.axis]
            axes = [
                a
                for a in range(len(shape))
                if (dims.product(shape[:a]), shape[a]) == (before, size)
            ]
            if quant.block or not axes:
                raise Unsupported(f"reshaping {x} to {list(shape)} would split its quantized axis")
            quant = quant.along(axes[0])
        return TensorType(x.dtype, shape, quant)


class TensorReshape(Reshaping):
    """One entry of `shape` may be -1, for whatever is left."""

    def infer(self, x: Value, shape: Value) -> TensorType:
        sizes = sizes_in(shape)
        total = unknown() if x.type.shape is None else x.size
        if -1 in sizes:
            rest = dims.product(size for size in sizes if size != -1)
            require(sizes.count(-1) == 1 and rest != 0, f"the shape {list(sizes)} is ambiguous")
            left = total // rest if None not in shape.entries() else unknown()
            sizes = tuple(left if size == -1 else size for size in sizes)
        if not dims.may_equal(total, dims.product(sizes)):
            raise InvalidModel(f"cannot reshape {x.type} to {list(shape.entries())}")
        return self.reshaped(x, sizes)

    def evaluate(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape.ravel().tolist())


class TensorSqueeze(Reshaping):
    """Drop exactly these axes, each of length 1."""

    axes: tuple[int, ...]

    def infer(self, x: Value) -> TensorType:
        if not all(dims.may_equal(x.shape[axis], 1) for axis in self.axes):
            raise InvalidModel(f"cannot squeeze axes {list(self.axes)} of {x.type}")
        return self.reshaped(
            x, tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)
        )

    def evaluate(self, x: Array) -> Array:
        return x.squeeze(self.axes)


class TensorUnsqueeze(Reshaping):
    """Insert an axis of length 1."""

    axis: int

    def infer(self, x: Value) -> TensorType:
        require(0 <= self.axis <= x.rank, f"axis {self.axis} is out of range")
        return self.reshaped(x, (*x.shape[: self.axis], 1, *x.shape[self.axis :]))

    def evaluate(self, x: Array) -> Array:
        return np.expand_dims(x, self.axis)


class TensorReinterpret(AnyOrder):
    """The same stored integers, read with another quantization or with none."""

    quant: Quantization | None

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(x.dtype, self.quant)

    def execute(self, interpreter: object, node: object, x: Array) -> list[Array]:
        return [x]

    def permuted(self, perm: Permutation) -> Op | None:
        return self if self.quant is None or self.quant.per_tensor else None


class TensorTranspose(Op):
    """Result axis i is operand axis perm[i]."""

    perm: Permutation
    moves = FIRST

    def infer(self, x: Value) -> TensorType:
        shape = x.shape
        if sorted(self.perm) != list(range(len(shape))):
            raise InvalidModel(f"{list(self.perm)} does not permute the axes of {x.type}")
        quant = x.quant
        if quant and not quant.per_tensor:
            axes = self.perm if quant.block else None
            scale, zero_point = quant.scale.transpose(axes), quant.zero_point.transpose(axes)
            quant = Quantization(scale, zero_point, self.perm.index(quant.axis), quant.block)
        return TensorType(x.dtype, tuple([shape[axis] for axis in self.perm]), quant)

    def unranked(self, x: Value) -> TensorType:
        return x.type.with_shape(unknown() for _ in self.perm)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)


class TensorBroadcast(AnyOrder):
    """Repeat axes of length 1, and add leading ones, to reach exactly `shape`."""

    moves, per_axis = FIRST, (1,)

    def infer(self, x: Value, shape: Value) -> TensorType:
        sizes, own = list(sizes_in(shape)), x.type.shape or ()
        require(len(own) <= len(sizes), "a broadcast cannot lower the rank")
        for axis, size in enumerate(own, len(sizes) - len(own)):
            if isinstance(size, int) and size != 1:
                sizes[axis] = dims.unify(sizes[axis], size, "the broadcast's sizes")
        return x.type.with_shape(sizes)

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, shape.tolist())


class TensorTile(AnyOrder):
    moves, per_axis = FIRST, (1,)

    def infer(self, x: Value, multiples: Value) -> TensorType:
        return x.type.with_shape(
            size * n for size, n in zip(x.shape, sizes_in(multiples), strict=True)
        )

    def evaluate(self, x: Array, multiples: Array) -> Array:
        return np.tile(x, multiples.tolist())


class TensorFill(AnyOrder):
    """A tensor of `shape`, all of one scalar."""

    moves, per_axis = slice(1, 2), (0,)

    def infer(self, shape: Value, value: Value) -> TensorType:
        return value.type.with_shape(sizes_in(shape))

    def unranked(self, shape: Value, value: Value) -> TensorType:
        return value.type.with_shape(None)

    def evaluate(self, shape: Array, value: Array) -> Array:
        return np.broadcast_to(value.reshape(()), shape.tolist())


class TensorRange(Op):
    """start, start + delta, ... short of limit; the operands are scalars."""

    def infer(self, start: Value, limit: Value, delta: Value) -> TensorType:
        length: Size = unknown()
        if start.is_known and limit.is_known and delta.is_known:
            length = self._length(start.data, limit.data, delta.data)
        elif start.dtype.is_integer and delta.is_known:
            (first,), (last,), (step,) = start.entries(), limit.entries(), delta.ints()
            if first is not None and last is not None:
                length = dims.positive_part(
                    dims.ceil_divide((last - first) * (step // abs(step)), abs(step))
                )
        return start.type.with_shape([length])

    def evaluate(self, start: Array, limit: Array, delta: Array) -> Any:
        return start.item() + np.arange(self._length(start, limit, delta)) * delta.item()

    @staticmethod
    def _length(start: Array, limit: Array, delta: Array) -> int:
        require(delta.item() != 0, "the step of a range is 0")
        if start.dtype.kind == "f":
            return max(int(np.ceil((limit - start) / delta).item()), 0)
        return len(range(start.item(), limit.item(), delta.item()))
