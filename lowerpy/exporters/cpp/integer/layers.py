"""Quantized dense layers, convolutions and pools."""

from typing import Any, NamedTuple

import numpy as np

from lowerpy.exporters.cpp import products
from lowerpy.exporters.cpp.generator import Lowering
from lowerpy.exporters.cpp.integer.scaling import LANES, padded, scale, scaling, zero
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.memory import View, braces, c_type
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Array, DType, Node, Value, ops
from lowerpy.ir.quantization import shifted, stored_bounds

SLIDER_PIXELS = 8  # The most that kernels/integer_channelwise.h computes at once.


class Weights(NamedTuple):
    """A layer's constants: int8 rows of weights, their zero point, and a bias for each row."""

    rows: Array
    zero: int
    bias: Array

    @staticmethod
    def of(w: Value, bias: Value | None, output_axis: int = 0) -> "Weights":
        rows = np.moveaxis(w.data, output_axis, 0)
        rows = (rows ^ 128).view(np.int8) if w.dtype is DType.UINT8 else rows
        offsets = bias.data.astype(np.int64).ravel() if bias else np.zeros(len(rows), np.int64)
        return Weights(rows, int(shifted(w, DType.INT8).zero_point.flat[0]), offsets)


def factors(x: Value, w: Value, result_scale: float) -> Array:
    """From sums to the result's steps."""
    assert w.quant
    return w.quant.scale.astype(np.float64) * scale(x) / result_scale


def _bias(program: Program, x: View, bias: Array) -> View:
    return padded(program, bias if x.dtype is DType.INT16 else bias.astype(np.int32))


def _panels(program: Program, matrix: Array) -> View:
    """Rows of weights as kernels/integer_product.h reads them."""
    quads = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 4)]).reshape(len(matrix), -1, 4)
    panels = [quads[at : at + LANES].swapaxes(0, 1).ravel() for at in range(0, len(quads), LANES)]
    return padded(program, np.concatenate(panels), 4 * (-len(quads) % LANES))


def product(
    program: Program,
    x: View,
    x_zero: int,
    weights: Weights,
    y: View,
    scaled: str,
    windows: tuple[str, tuple[int, ...]] | None = None,
) -> int:
    """One product of matrices of rows. `windows` has a convolution's geometry and gaps.

    Returns how many rows of y may be written while their rows of x are still being read.
    """
    matrix = weights.rows.reshape(len(weights.rows), -1)
    (outputs, depth), rows = matrix.shape, y.shape[0]
    raised_zero = x_zero + 128 * (x.dtype is DType.INT8)
    bias = weights.bias - raised_zero * (matrix.sum(1, np.int64) - depth * weights.zero)
    # More rows at once use each weight more often, and take more memory.
    share, least = (16, 4) if program.options.embed else (4, 8)
    fitting = program.largest // share // max(depth, outputs)
    block = min(max(2 ** fitting.bit_length() // 2, least), 64, rows)
    sizes = x.shape[1], outputs, x.strides[0], y.strides[0], block
    constants = _panels(program, matrix), _bias(program, x, bias)
    job = braces([*sizes, x, *constants, y, x_zero, weights.zero, scaled])
    types = f"<{c_type(x.dtype)}, {c_type(y.dtype)}>"
    if not windows and depth % 4 == 0:
        program.call("integer_product.h", f"integer::multiply{types}", rows, job)
        return block
    single = braces([1, 1, 1, 1, 1, 0])
    window, gaps = windows or (braces([rows, single, single]), (1, 1))
    scratch = program.new(x.dtype, (program.options.threads, block, depth + -depth % 4))
    program.call(
        "integer_product.h", f"integer::convolve{types}", window, braces(gaps), scratch, job
    )
    return 0


def _first_cells(op: ops.Windowed, x: View, taps: tuple[int, ...], y: View) -> Array:
    """For each pixel of y, a pixel of x before which its window reads nothing."""
    (height, width), pads = x.shape[1:3], op.pads(x.shape[1:3], taps)
    down, across = (
        np.maximum(np.arange(steps) * stride - before, 0)
        for steps, stride, (before, _) in zip(y.shape[1:3], op.stride, pads)
    )
    rows = np.add.outer(np.arange(x.shape[0]) * height, down)
    cells: Array = np.add.outer(rows * width, across)
    return cells.ravel()


def _layer_scaling(program: Program, node: Node[Any], part: slice = slice(None)) -> str:
    (x, w, bias, *_), y = node.inputs, node.output
    each = factors(x, w, scale(y))
    wide = x.dtype is DType.INT16 and not (bias and bias.dtype is DType.INT32)
    return scaling(program, each[part] if each.size > 1 else each, y, node.op.activation, wide)


def linear(program: Program, node: Node[ops.Linear], x: View, *constants: Any) -> View | None:
    op, (source, w, bias, *_) = node.op, node.inputs
    if not source.quant or (isinstance(op, ops.DepthwiseConv2D) and x.shape[-1] > 1):
        return None
    y, weights = program.like(node.output), Weights.of(w, bias, op.output_axis)
    outputs, taps, windows, first_cells = len(weights.rows), w.static_shape[1:-1], None, None
    inputs = 1 if isinstance(op, ops.DepthwiseConv2D) else w.static_shape[-1]
    groups = x.shape[-1] // inputs if isinstance(op, ops.Conv2D) else 1
    if isinstance(op, ops.TransposedConv2D):
        weights = weights._replace(rows=weights.rows[:, ::-1, ::-1])
        windows = _transposed_window(op, x, taps, y), op.stride
    elif isinstance(op, ops.Windowed) and products.has_windows(op, x, taps, y):
        windows = products.window(op, x, taps, y), (1, 1)
        first_cells = _first_cells(op, x, taps, y)
    else:
        first_cells = np.arange(y.size // outputs)
    rows, results = products.as_rows(program, x, groups * inputs), y.reshaped(-1, outputs)
    width = outputs // groups
    for group in range(groups):
        part = slice(group * width, (group + 1) * width)
        ahead = product(
            program,
            rows.part(1, group * inputs, inputs),
            zero(source),
            Weights(weights.rows[part], weights.zero, weights.bias[part]),
            results.part(1, part.start, width),
            _layer_scaling(program, node, part),
            windows,
        )
    if groups == 1 and first_cells is not None:
        program.allow_trailing(results, rows, first_cells, ahead)
    return y


def _transposed_window(op: ops.Windowed, x: View, taps: tuple[int, ...], y: View) -> str:
    """The convolution with mirrored taps over the image that has its cells spread apart."""
    cuts = [before for before, _ in op.pads(y.shape[1:3], taps)]
    parts = zip(x.shape[1:3], y.shape[1:3], taps, op.stride, op.dilation, cuts)
    axes = [
        braces([(size - 1) * stride + 1, steps, count, 1, gap, (count - 1) * gap - cut])
        for size, steps, count, stride, gap, cut in parts
    ]
    return braces([x.shape[0], *axes])


def _slide(
    program: Program, node: Node[Any], kernel: str, combine: str, x: View, taps: tuple[int, ...]
) -> View:
    x, y = loops.dense(program, x), program.like(node.output)
    window, channels = products.window(node.op, x, taps, y), y.shape[-1]
    program.call("integer_channelwise.h", kernel, window, channels, combine, x, y)
    program.allow_trailing(
        y.reshaped(-1, channels),
        x.reshaped(-1, channels),
        _first_cells(node.op, x, taps, y),
        min(SLIDER_PIXELS, y.shape[2]),
    )
    return y


def depthwise(
    program: Program, node: Node[ops.DepthwiseConv2D], x: View, *constants: Any
) -> View | None:
    source, w, bias = node.inputs
    if not source.quant:
        return None
    weights = Weights.of(w, bias, 3)
    arrays = (
        padded(program, np.moveaxis(weights.rows, 0, 3), LANES),
        _bias(program, x, weights.bias),
    )
    combine = braces([*arrays, zero(source), weights.zero, _layer_scaling(program, node)])
    x = products.repeat_channels(program, x, len(weights.rows))
    return _slide(program, node, "integer::depthwise", combine, x, w.static_shape[1:3])


def pool(program: Program, node: Node[ops.Pool2D], x: View) -> View | None:
    op = node.op
    if not node.output.quant:
        return None
    bounds = braces(stored_bounds(node.output, op.activation and op.activation.value))
    kind = f"integer::Pool<{c_type(x.dtype)}, {str(isinstance(op, ops.AvgPool2D)).lower()}>"
    return _slide(program, node, "slide", kind + bounds, x, op.window)


def matmul(program: Program, node: Node[ops.MatMul], a: View, b: View) -> View | None:
    left, right = node.inputs
    if not left.quant:
        return None
    y = program.like(node.output)
    a = a.viewing(a.cells.mT) if node.op.transpose_a else a
    b = b.viewing(b.cells.mT) if node.op.transpose_b else b
    each = factors(left, right, scale(node.output))
    scaled = scaling(program, each, node.output, wide=a.dtype is DType.INT16)
    depth, width = b.shape[-2:]
    if right.is_constant and right.rank == 2 and not zero(right):
        weights = Weights.of(right, None, int(not node.op.transpose_b))
        rows = products.as_rows(program, a, depth)
        product(program, rows, zero(left), weights, y.reshaped(-1, width), scaled)
        return y
    with products.each_matrix(program, y) as matrix:
        operands = [
            f"integer::Matrix<{c_type(view.dtype)}>{braces([view, *view.strides, zero(value)])}"
            for view, value in ((matrix(a), left), (matrix(b), right))
        ]
        sizes = y.shape[-2], depth, width
        kernel = "integer::multiply_matrices"
        program.call("integer_rows.h", kernel, *sizes, *operands, scaled, matrix(y))
    return y


LOWERINGS: list[Lowering] = [
    (ops.Conv2D | ops.DepthwiseConv2D | ops.TransposedConv2D | ops.FullyConnected, linear),
    (ops.DepthwiseConv2D, depthwise),
    (ops.MaxPool2D | ops.AvgPool2D, pool),
    (ops.MatMul, matmul),
]
