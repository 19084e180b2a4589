"""Convolutions and pools. They exist only channels-last, with TFLite's filter layouts."""

from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from lowerpy.errors import InvalidModel, NotKnown
from lowerpy.ir import dims
from lowerpy.ir.dims import Shape, Size
from lowerpy.ir.kernels import windows
from lowerpy.ir.op import Activated, require
from lowerpy.ir.types import Array, TensorType
from lowerpy.ir.value import Node, Value, sizes_in

Pads: TypeAlias = tuple[tuple[int, int], ...]
# "same" pads so that the result has ceil(size / stride) steps, with the odd cell at the end.
Padding: TypeAlias = Literal["same", "valid"] | Pads


def same_pads(size: Size, extent: int, stride: int) -> tuple[int, int]:
    """What "same" amounts to along one axis. `extent` is the window's, with its dilation."""
    total = extent - 1 - (size - 1) % stride
    if not isinstance(total, int):
        if extent > 1:
            raise NotKnown("the padding depends on a dynamic size")
        total = 0
    return max(total, 0) // 2, (max(total, 0) + 1) // 2


class Windowed(Activated, kw_only=True):
    """An op that slides a window over the axes between batch and channels."""

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Padding = "valid"

    def fill_contents(self, node: Node) -> None:
        """Shape arithmetic never needs this, and a huge window can make a small result costly."""

    def extents(self, window: Shape) -> list[Any]:
        """How far the window reaches along each axis."""
        return [(size - 1) * gap + 1 for size, gap in zip(window, self.dilation, strict=True)]

    def pads(self, sizes: Shape, window: Shape) -> Pads:
        """The padding as (before, after) for each of the spatial `sizes`."""
        if self.padding == "same":
            return tuple(map(same_pads, sizes, self.extents(window), self.stride))
        return ((0, 0),) * len(sizes) if self.padding == "valid" else self.padding

    def slid(self, x: Value, window: Shape, channels: Size) -> TensorType:
        """The result's type."""
        require(x.rank == len(self.stride) + 2, f"{self.name} cannot take {x.type}: wrong rank")
        require(min(self.stride + self.dilation) > 0, "a stride or dilation is not positive")
        sizes = x.shape[1:-1]
        if self.padding == "same":
            return x.type.with_shape(
                [x.shape[0], *map(dims.ceil_divide, sizes, self.stride), channels]
            )
        rooms = [
            n + sum(pad) - k
            for n, pad, k in zip(sizes, self.pads(sizes, window), self.extents(window))
        ]
        if any(isinstance(room, int) and room < 0 for room in rooms):
            raise InvalidModel(f"a window of {list(window)} does not fit in {x.type}")
        steps = (room // stride + 1 for room, stride in zip(rooms, self.stride))
        return x.type.with_shape([x.shape[0], *steps, channels])

    def window_at(self, node: Node[Any]) -> Shape:
        """The window's sizes, which a convolution takes from its filter."""
        raise NotImplementedError

    def with_named_padding(self, node: Node[Any]) -> Self | None:
        """This op with the "valid" or "same" that puts the node's windows in the same places."""
        if isinstance(self.padding, str):
            return self
        wide, narrow, window = node.inputs[0], node.output, self.window_at(node)
        if isinstance(self, TransposedConvolution):
            wide, narrow = narrow, wide  # Runtimes work its padding out from the result's shape.
        for word in ("valid", "same"):
            named = self.replace(padding=word)
            try:
                starts = [before for before, _ in named.pads(wide.shape[1:-1], window)]
                is_as_long = Value(named.slid(wide, window, 1)).shape[1:-1] == narrow.shape[1:-1]
            except (NotKnown, InvalidModel):
                continue
            if is_as_long and starts == [before for before, _ in self.padding]:
                return named
        return None

    def windows(self, x: Array, window: tuple[int, ...], fill: float = 0) -> Array:
        """A view of every window: [batch, *steps, *window, channels]."""
        return windows.slide(
            x, window, self.stride, self.dilation, self.pads(x.shape[1:-1], window), fill
        )


class Linear(Activated):
    """An op on (x, weights, bias, ...), with a bias for each channel of the last axis."""

    # The axis of the weights that runs over the result's channels.
    output_axis: ClassVar[int] = 0

    def channels(self, w: Value, bias: Value | None) -> Size:
        channels = w.shape[self.output_axis]
        return (
            dims.unify(channels, bias.size, "the channels of weights and bias")
            if bias
            else channels
        )

    def finish(self, y: Array, bias: Array | None) -> Array:
        if bias is not None:
            y += bias.reshape(-1)
        return self.activate(y)


class Convolution(Windowed, Linear):
    def window(self, filter_shape: Any) -> Any:
        """The spatial sizes within a filter's shape."""
        return filter_shape[1:-1]

    def window_at(self, node: Node[Any]) -> Shape:
        return tuple(self.window(node.inputs[1].static_shape))

    def as_grouped(self, w: Array) -> Array:
        """The filter as [outputs, *window, inputs of one group]."""
        return w

    def evaluate(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        return self.finish(
            windows.convolve(self.windows(x, self.window(w.shape)), self.as_grouped(w)), bias
        )


class Conv2D(Convolution):
    """The filter is [outputs, height, width, inputs / groups]."""

    def infer(self, x: Value, w: Value, bias: Value | None = None) -> TensorType:
        result = self.slid(x, self.window(w.shape), self.channels(w, bias))
        if isinstance(x.shape[3], int) and isinstance(w.shape[3], int):
            groups, rest = divmod(x.shape[3], w.shape[3])
            if rest or not dims.may_equal(w.shape[0] % groups, 0):
                raise InvalidModel(f"the channels of {x.type} do not fit the filter {w.type}")
        return result

    @staticmethod
    def groups(x: Value, w: Value) -> int:
        """The number of groups. A dynamic number of channels is taken to be the filter's."""
        return x.shape[-1] // w.static_shape[-1] if isinstance(x.shape[-1], int) else 1


class DepthwiseConv2D(Convolution):
    """The filter is [1, height, width, inputs * multiplier]."""

    output_axis = 3

    def infer(self, x: Value, w: Value, bias: Value | None = None) -> TensorType:
        result = self.slid(x, self.window(w.shape), self.channels(w, bias))
        if not dims.may_equal(w.shape[3] % x.shape[3], 0):
            raise InvalidModel(f"the channels of {x.type} do not fit the filter {w.type}")
        return result

    def as_grouped(self, w: Array) -> Array:
        return w.transpose(3, 1, 2, 0)


class Conv3D(Convolution):
    """The filter is [depth, height, width, inputs, outputs]. There are no groups."""

    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)
    output_axis = 4

    def window(self, filter_shape: Any) -> Any:
        return filter_shape[:3]

    def infer(self, x: Value, w: Value, bias: Value | None = None) -> TensorType:
        dims.unify(x.shape[-1], w.shape[3], "the channels of input and filter")
        return self.slid(x, self.window(w.shape), self.channels(w, bias))

    def as_grouped(self, w: Array) -> Array:
        return np.moveaxis(w, 4, 0)


class TransposedConvolution(Convolution):
    """y[i * stride + k * dilation - before] += x[i] * w[k], without groups.

    The padding is cut from the full result; a negative amount adds cells that hold only the bias.
    `shape`, if present, is the result's whole shape, and decides where it ends.
    """

    def sizes(self, sizes: Shape, window: Shape) -> list[Size]:
        """The result's spatial sizes where no `shape` says otherwise."""
        if self.padding == "same":
            return [size * stride for size, stride in zip(sizes, self.stride)]
        parts = zip(sizes, self.stride, self.extents(window), self.pads(sizes, window), strict=True)
        return [(size - 1) * stride + extent - sum(pad) for size, stride, extent, pad in parts]

    def infer(
        self, x: Value, w: Value, bias: Value | None = None, shape: Value | None = None
    ) -> TensorType:
        require(
            x.rank == w.rank == len(self.stride) + 2,
            f"{self.name} cannot take {x.type}: wrong rank",
        )
        dims.unify(x.shape[-1], w.shape[-1], "the channels of input and filter")
        window = self.window(w.shape)
        sizes = sizes_in(shape)[1:-1] if shape else self.sizes(x.shape[1:-1], window)
        result = x.type.with_shape([x.shape[0], *sizes, self.channels(w, bias)])
        if shape and isinstance(self.padding, str):
            # A stale shape would crop or pad in silence after a resize.
            forward = self.slid(Value(result), window, x.shape[-1])
            fits = forward.shape_may_equal(x.shape) and result.shape_may_equal(sizes_in(shape))
            require(fits, f"the result's shape {list(shape.entries())} does not fit {x.type}")
        return result

    def evaluate(
        self, x: Array, w: Array, bias: Array | None = None, shape: Array | None = None
    ) -> Array:
        window = self.window(w.shape)
        sizes: Any = self.sizes(x.shape[1:-1], window) if shape is None else shape.tolist()[1:-1]
        before = [pad[0] for pad in self.pads(sizes, window)]
        return self.finish(
            windows.scatter(x, self.as_grouped(w), self.stride, self.dilation, before, sizes), bias
        )


class TransposedConv2D(TransposedConvolution):
    """The filter is [outputs, height, width, inputs]."""


class TransposedConv3D(TransposedConvolution):
    """The filter is [depth, height, width, outputs, inputs]."""

    stride: tuple[int, ...] = (1, 1, 1)
    dilation: tuple[int, ...] = (1, 1, 1)
    output_axis = 3

    def window(self, filter_shape: Any) -> Any:
        return filter_shape[:3]

    def as_grouped(self, w: Array) -> Array:
        return np.moveaxis(w, 3, 0)


class Pool2D(Windowed):
    """Padding takes no part: it never wins a maximum, and an average does not count it."""

    window: tuple[int, ...]

    def infer(self, x: Value) -> TensorType:
        require(min(self.window) > 0, "the window is empty")
        return self.slid(x, self.window, x.shape[-1])

    def window_at(self, node: Node[Any]) -> Shape:
        return self.window

    def average(self, x: Array) -> Any:
        cells = windows.combine(np.add, self.windows(np.ones_like(x[:1, ..., :1]), self.window))
        return windows.combine(np.add, self.windows(x, self.window)) / cells


class MaxPool2D(Pool2D):
    def evaluate(self, x: Array) -> Array:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return self.activate(windows.combine(np.maximum, self.windows(x, self.window, lowest)))


class AvgPool2D(Pool2D):
    def evaluate(self, x: Array) -> Array:
        return self.activate(self.average(x))


class L2Pool2D(Pool2D):
    """The root of the mean square."""

    def evaluate(self, x: Array) -> Array:
        return self.activate(np.sqrt(self.average(x * x)))
