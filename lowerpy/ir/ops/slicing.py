"""Ops that join, cut, pad and reverse tensors."""

import itertools
from typing import Any, Literal

import numpy as np

from lowerpy.errors import NotKnown
from lowerpy.ir import dims
from lowerpy.ir.dims import ENDLESS, Size, unknown
from lowerpy.ir.op import FIRST, AlongAxes, AlongAxis, AnyOrder, Op, Permutation, require
from lowerpy.ir.types import Array, TensorType
from lowerpy.ir.value import Value, sizes_in


def _common_shape(parts: tuple[Value, ...], but: int | None = None) -> list[Size]:
    shape = list(parts[0].shape)
    for part in parts[1:]:
        require(
            part.dtype is parts[0].dtype and part.rank == len(shape),
            "its operands differ in type or rank",
        )
        shape = [
            a if axis == but else dims.unify(a, b)
            for axis, (a, b) in enumerate(zip(shape, part.shape))
        ]
    return shape


class TensorConcat(AlongAxis):
    moves = slice(None)

    def infer(self, first: Value, *others: Value) -> TensorType:
        shape = _common_shape((first, *others), but=self.axis)
        shape[self.axis] = sum((part.shape[self.axis] for part in others), first.shape[self.axis])
        return first.type.with_shape(shape)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


class TensorStack(Op):
    """Join along a new axis."""

    axis: int
    moves = slice(None)

    def infer(self, first: Value, *others: Value) -> TensorType:
        shape = _common_shape((first, *others))
        require(0 <= self.axis <= len(shape), f"axis {self.axis} is out of range")
        return first.type.with_shape([*shape[: self.axis], 1 + len(others), *shape[self.axis :]])

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)


class TensorUnstack(Op):
    """Take an axis of length `count` apart."""

    axis: int
    count: int
    moves = FIRST

    def infer(self, x: Value) -> list[TensorType]:
        dims.unify(x.shape[self.axis], self.count, "the axis's length and the count")
        return [x.type.with_shape(x.shape[: self.axis] + x.shape[self.axis + 1 :])] * self.count

    def unranked(self, x: Value) -> list[TensorType]:
        return [x.type] * self.count

    def evaluate(self, x: Array) -> list[Array]:
        return list(np.moveaxis(x, self.axis, 0))


class TensorSplit(AlongAxis):
    """Cut into `count` parts: equal ones, or of `sizes`, of which one may be -1 for the rest."""

    count: int
    moves = FIRST

    def _lengths(self, total: Any, sizes: Any) -> list[Any]:
        if sizes is None:
            lengths = [total // self.count] * self.count
        else:
            lengths = [total - sum(sizes) - 1 if size == -1 else size for size in sizes]
        require(len(lengths) == self.count, f"it has {len(lengths)} sizes for {self.count} parts")
        dims.unify(total, sum(lengths), "the axis's length and the parts' total")
        return lengths

    def infer(self, x: Value, sizes: Value | None = None) -> list[TensorType]:
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        lengths = self._lengths(x.shape[self.axis], sizes and sizes_in(sizes))
        return [x.type.with_shape([*before, length, *after]) for length in lengths]

    def unranked(self, x: Value, sizes: Value | None) -> list[TensorType]:
        return [x.type.with_shape(None)] * self.count

    def evaluate(self, x: Array, sizes: Array | None = None) -> list[Array]:
        lengths = self._lengths(x.shape[self.axis], None if sizes is None else sizes.tolist())
        return np.split(x, list(itertools.accumulate(lengths[:-1])), self.axis)


class TensorSlice(AnyOrder):
    """A box inside the tensor. A size of -1 reaches the end."""

    moves, per_axis = FIRST, (1, 2)

    def infer(self, x: Value, begin: Value, size: Value) -> TensorType:
        shape = []
        for total, start, length in zip(x.shape, sizes_in(begin), sizes_in(size), strict=True):
            shape.append(total - start if length == -1 else length)
            beyond = start + shape[-1] - total
            require(
                not isinstance(beyond, int) or beyond <= 0,
                f"the slice reaches past the end of {x.type}",
            )
        return x.type.with_shape(shape)

    def evaluate(self, x: Array, begin: Array, size: Array) -> Array:
        return x[
            tuple(
                slice(b, None if n == -1 else b + n) for b, n in zip(begin.tolist(), size.tolist())
            )
        ]


class TensorStridedSlice(Op):
    """Python indexing. Bit i of a mask makes entry i an open bound, `...`, `None` or an index."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    moves, per_axis = FIRST, (1, 2, 3)

    def index(self, begin: Any, end: Any, strides: Any) -> list[Any]:
        """The Python index that these bounds spell."""
        index: list[Any] = []
        for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
            start, stop = (
                None if self.begin_mask >> i & 1 else start,
                None if self.end_mask >> i & 1 else stop,
            )
            if self.ellipsis_mask >> i & 1:
                index.append(...)
            elif self.new_axis_mask >> i & 1:
                index.append(None)
            else:
                index.append(
                    (start or 0) if self.shrink_axis_mask >> i & 1 else slice(start, stop, step)
                )
        return index

    def infer(self, x: Value, begin: Value, end: Value, strides: Value) -> TensorType:
        index = self.index(
            *([_UNKNOWN if n is None else n for n in v.entries()] for v in (begin, end, strides))
        )
        skipped = x.rank - sum(item is not None and item is not ... for item in index)
        require(
            skipped >= 0 and index.count(...) <= 1, f"the slice has too many entries for {x.type}"
        )
        at = index.index(...) if ... in index else len(index)
        index[at : at + 1] = [slice(None, None, 1)] * skipped
        shape: list[Size] = []
        sizes = iter(x.shape)
        for item in index:
            size = 1 if item is None else next(sizes)
            if item is None or isinstance(item, slice):
                shape.append(1 if item is None else _slice_length(size, item))
            elif isinstance(item, int) and isinstance(size, int):
                require(-size <= item < size, f"index {item} is out of range for {x.type}")
        return x.type.with_shape(shape)

    def evaluate(self, x: Array, begin: Array, end: Array, strides: Array) -> Any:
        return np.asarray(
            x[tuple(self.index(begin.tolist(), end.tolist(), strides.tolist()))], x.dtype
        )

    def permuted(self, perm: Permutation) -> Op | None:
        """Only for bounds that have an entry for every axis."""
        if self.ellipsis_mask or self.new_axis_mask or self.shrink_axis_mask:
            return None
        masks = (self.begin_mask, self.end_mask)
        return TensorStridedSlice(
            *(sum((mask >> old & 1) << new for new, old in enumerate(perm)) for mask in masks)
        )


_UNKNOWN = object()


def _slice_length(size: Size, part: slice) -> Size:
    if all(
        bound is None or isinstance(bound, int)
        for bound in (size, part.start, part.stop, part.step)
    ):
        return len(range(*part.indices(size)))  # type: ignore[arg-type]
    if not isinstance(step := part.step, int):
        return unknown()
    start, stop = part.start, part.stop
    if (
        isinstance(start, int)
        and isinstance(stop, int)
        and (start < 0) == (stop < 0)
        and (stop - start) * step <= 0
    ):
        return 0  # At any size, and runtimes mishandle a tensor that turns out to be empty.
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= ENDLESS:
            return high if bound > 0 else low
        if bound is not _UNKNOWN and dims.is_nonnegative(bound):
            return dims.minimum(bound, high)
        if isinstance(bound, int):
            return dims.maximum(size + bound, low)
        raise NotKnown("the bound's sign is not known")

    try:
        if step > 0:
            start, stop = clamped(part.start, low), clamped(part.stop, high)
            span = stop if start == 0 else dims.positive_part(stop - start)
        else:
            span = dims.positive_part(clamped(part.start, high) - clamped(part.stop, low))
    except NotKnown:
        return unknown()
    return dims.ceil_divide(span, abs(step))


class Padded(AnyOrder):
    """`paddings` has a row (before, after) for each axis, none of them negative."""

    per_axis = (1,)

    def padded_type(self, x: Value, paddings: Value) -> TensorType:
        amounts = sizes_in(paddings)
        require(len(amounts) == 2 * x.rank, f"the paddings do not fit the rank of {x.type}")
        require(not any(isinstance(n, int) and n < 0 for n in amounts), "a padding is negative")
        return x.type.with_shape(
            size + sum(amounts[2 * a : 2 * a + 2]) for a, size in enumerate(x.shape)
        )


class TensorConstantPad(Padded):
    """Pads with a scalar, or with zero where there is none."""

    moves = slice(0, 3, 2)

    def infer(self, x: Value, paddings: Value, value: Value | None = None) -> TensorType:
        return self.padded_type(x, paddings)

    def evaluate(self, x: Array, paddings: Array, value: Array | None = None) -> Array:
        pairs = list(zip(x.shape, paddings.reshape(-1, 2).tolist()))
        y = np.full(
            [n + sum(pair) for n, pair in pairs], 0 if value is None else value.item(), x.dtype
        )
        y[tuple(slice(before, before + n) for n, (before, _) in pairs)] = x
        return y


class TensorMirrorPad(Padded):
    """Pads with the tensor's mirror image: "symmetric" repeats the border, "reflect" does not."""

    mode: Literal["reflect", "symmetric"]
    moves = FIRST

    def infer(self, x: Value, paddings: Value) -> TensorType:
        return self.padded_type(x, paddings)

    def evaluate(self, x: Array, paddings: Array) -> Array:
        return np.pad(x, paddings.reshape(-1, 2), self.mode)


class TensorReverse(AlongAxes):
    moves = FIRST

    def infer(self, x: Value) -> TensorType:
        return x.type

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axes)
