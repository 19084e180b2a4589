"""Steps of a TensorFlow graph that its converter leaves in: on shapes, and for training."""

from typing import Any

import numpy as np

from lowerpy.ir import build, dims, ops
from lowerpy.ir.op import Composite, require
from lowerpy.ir.value import Value, constant, sizes_in


class TensorRank(Composite):
    def expand(self, x: Value) -> Value:
        if x.type.shape is not None:
            return build.ints(x.rank)
        return build.as_scalar(ops.TensorShape()(ops.TensorShape()(x)))


class BroadcastArgs(Composite):
    """The shape that two shapes broadcast to."""

    def expand(self, a: Value, b: Value) -> Value:
        rank = max(build.static_size(x, 0) for x in (a, b))
        if not (a.size and b.size):
            return a if a.size else b
        a, b = (
            build.concat([constant([1] * (rank - build.static_size(x, 0)), x.dtype), x], 0)
            if x.size != rank
            else x
            for x in (a, b)
        )
        return a + build.cast(build.equal(a, 1), a.dtype) * (b - 1)

    def propagate(self, a: Value, b: Value) -> Any:
        return np.array(dims.broadcast_shapes(sizes_in(a), sizes_in(b)), object)

    def unranked(self, a: Value, b: Value) -> Any:
        return a.type.with_shape([dims.unknown()])


class FakeQuant(Composite):
    """Round floats to 2**bits steps from `low` to `high`, moved so that one step is 0."""

    low: float
    high: float
    bits: int

    def expand(self, x: Value) -> Value:
        require(self.low < self.high and 0 < self.bits <= 16, "its range or bits are not valid")
        steps = np.float32(2**self.bits - 1)
        scale = (np.float32(self.high) - np.float32(self.low)) / steps
        zero = np.clip(np.floor(-np.float32(self.low) / scale + 0.5), 0, steps)
        low, high = -zero * scale, (steps - zero) * scale
        counts = (build.clip(x, float(low), float(high)) - low) * (1 / scale)
        return ops.EltwiseFloor()(counts + 0.5) * float(scale) + float(low)
