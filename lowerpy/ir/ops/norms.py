"""Normalisations, and the rotary position embedding."""

from lowerpy.ir import build, ops
from lowerpy.ir.op import Activated, AlongAxes, Composite
from lowerpy.ir.ops.reduction import ReduceFunc
from lowerpy.ir.ops.unary import EltwiseRsqrt, EltwiseSqrt, EltwiseSquare
from lowerpy.ir.value import Value, constant


def _inverse_rms(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return EltwiseRsqrt()(build.reduce(ReduceFunc.MEAN, EltwiseSquare()(x), axes) + epsilon)


class Standardize(Composite, AlongAxes):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: a norm layer before its scale."""

    epsilon: float

    def expand(self, x: Value) -> Value:
        centred = x - build.reduce(ReduceFunc.MEAN, x, self.axes)
        return centred * _inverse_rms(centred, self.axes, self.epsilon)


class InstanceNorm(Composite, Activated):
    """circle's form: channels-last at rank 4, and channels in the middle at rank 3."""

    epsilon: float

    def expand(self, x: Value, gamma: Value, beta: Value) -> Value:
        axes, shape = ((2,), [-1, 1]) if x.rank == 3 else (tuple(range(1, x.rank - 1)), [-1])
        y = Standardize(axes, self.epsilon)(x) * build.reshape(gamma, shape) + build.reshape(
            beta, shape
        )
        return build.activate(y, self.activation)


class RMSNorm(Composite):
    """x / sqrt(mean(x * x) + epsilon) * gamma, along the last axis."""

    epsilon: float

    def expand(self, x: Value, gamma: Value) -> Value:
        return x * _inverse_rms(x, (x.rank - 1,), self.epsilon) * gamma


class L2Normalize(Composite):
    """x / max(|x|, 1e-6), along the last axis."""

    def expand(self, x: Value) -> Value:
        length = EltwiseSqrt()(build.reduce(ReduceFunc.SUM, EltwiseSquare()(x), [-1]))
        return x / build.maximum(length, 1e-6)


class LocalResponseNorm(Composite):
    """x / (bias + alpha * sum of squares within `radius` channels) ** beta, along the last axis."""

    radius: int
    bias: float
    alpha: float
    beta: float

    def expand(self, x: Value) -> Value:
        channels = build.static_size(x, -1)
        radius = min(self.radius, channels - 1)
        columns = build.reshape(EltwiseSquare()(x), [-1, channels, 1, 1])
        means = ops.AvgPool2D((2 * radius + 1, 1))(
            build.pad(columns, [(0, 0), (radius, radius), (0, 0), (0, 0)])
        )
        sums = build.reshape(means, x.shape, x) * (2 * radius + 1)
        return x * ops.EltwisePow()(sums * self.alpha + self.bias, constant(-self.beta, x.dtype))


class RoPE(Composite):
    """x * cos + rotated(x) * sin.

    The rotation pairs the last axis's halves, or if `interleaved` neighbours.
    """

    interleaved: bool = False

    def expand(self, x: Value, sin: Value, cos: Value) -> Value:
        if self.interleaved:
            even, odd = (build.slice_axis(x, -1, start, None, 2) for start in (0, 1))
            rotated = build.reshape(ops.TensorStack(x.rank)(-odd, even), x.shape, x)
        else:
            first, second = ops.TensorSplit(x.rank - 1, 2).results(x)
            rotated = build.concat([-second, first], -1)
        return x * cos + rotated * sin
