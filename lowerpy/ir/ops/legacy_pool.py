"""The legacy pool, which has any number of spatial axes and says how to round and what to count."""

from typing import Literal

from lowerpy.ir import build, dims
from lowerpy.ir.op import require
from lowerpy.ir.ops.legacy import Legacy
from lowerpy.ir.ops.spatial import AvgPool2D, MaxPool2D, Padding, Pads, Windowed
from lowerpy.ir.value import Value


class Pool(Legacy):
    """Pools a channels-last tensor.

    With `ceil_mode`, a last window that overhangs the padding is kept if it starts before the
    padding does. With `count_padding`, an average counts the padding as zeros, but not the
    overhang.
    """

    kind: Literal["max", "average"]
    window: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding = "valid"
    ceil_mode: bool = False
    count_padding: bool = False

    @property
    def geometry(self) -> Windowed:
        return Windowed(stride=self.stride, dilation=self.dilation, padding=self.padding)

    def reach(self, x: Value) -> Pads:
        """How far the windows may reach beyond `x`: the padding and the overhang."""
        sizes = x.shape[1:-1]
        pads = self.geometry.pads(sizes, self.window)
        if not self.ceil_mode:
            return pads
        reach = []
        extents = self.geometry.extents(self.window)
        for size, (before, after), extent, stride in zip(sizes, pads, extents, self.stride):
            most = min(after + stride - 1, extent - 1)
            spare = (before + size + most - extent) % stride
            reach.append((before, max(after, most - spare if isinstance(spare, int) else most)))
        return tuple(reach)

    def expand(self, x: Value) -> Value:
        count = len(self.window)
        require(x.rank == count + 2 > 2, f"a window of {list(self.window)} cannot pool {x.type}")
        padding = self.padding if self.padding == "same" else self.reach(x)
        if self.count_padding:
            zeros = self.geometry.pads(x.shape[1:-1], self.window)
            reach = zeros if isinstance(padding, str) else padding
            padding = tuple((0, far - near) for (_, near), (_, far) in zip(zeros, reach))
            x = build.pad(x, [(0, 0), *zeros, (0, 0)])

        def pooled(x: Value, rows: int | None, columns: int | None) -> Value:
            """A 2-D pool with the windows of these two spatial axes; None leaves one as it is."""
            axes = (rows, columns)
            window, stride, dilation = (
                tuple(1 if axis is None else values[axis] for axis in axes)
                for values in (self.window, self.stride, self.dilation)
            )
            pads = padding
            if not isinstance(padding, str):
                pads = tuple((0, 0) if axis is None else padding[axis] for axis in axes)
            op = MaxPool2D if self.kind == "max" else AvgPool2D
            named = "valid" if pads == ((0, 0), (0, 0)) else pads
            return op(window, stride=stride, dilation=dilation, padding=named)(x)

        if count == 1:
            return build.squeeze(pooled(build.unsqueeze(x, [1]), None, 0), [1])
        if count == 2:
            return pooled(x, 0, 1)
        # The maximum or mean of a box can be taken one axis at a time.
        for axis in range(count):
            before, size, after = x.shape[: axis + 1], x.shape[axis + 1], x.shape[axis + 2 :]
            flat = [dims.product(before), size, dims.product(after[:-1]), after[-1]]
            y = pooled(build.reshape(x, flat), axis, None)
            x = build.reshape(y, [*before, y.shape[1], *after], x)
        return x
