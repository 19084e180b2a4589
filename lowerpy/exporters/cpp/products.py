"""Matrix products, convolutions and pools."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from lowerpy.exporters.cpp import winograd
from lowerpy.exporters.cpp.generator import Lowering
from lowerpy.exporters.cpp.winograd import PANEL
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.loops import dense
from lowerpy.exporters.native.memory import View, braces
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Activated, Activation, DType, Node, Op, TensorType, Value, ops
from lowerpy.passes.fuse.matching import number
from lowerpy.passes.rules import rule


class ProductWithResidual(Op):
    """`product`, with another tensor of its result's shape added before the activation."""

    product: ops.Linear

    @property
    def name(self) -> str:
        return f"{self.product.name} + residual"

    def infer(self, residual: Value, *operands: Value | None) -> TensorType:
        return residual.type


@rule(ops.EltwiseAdd)
def add_residual_in_product(add: ops.EltwiseAdd, y: Value, residual: Value) -> Value | None:
    """conv(x, w, b) + r  ->  one kernel, which can write over r."""
    match y.node:
        case Node(
            ops.Conv2D(activation=None) | ops.FullyConnected(activation=None) as op, operands
        ):
            if y.uses == 1 and y.type == residual.type and add.activation is not Activation.TANH:
                return ProductWithResidual(op.replace(activation=add.activation))(
                    residual, *operands
                )
    return None


@rule(ops.Conv2D, ops.DepthwiseConv2D, quantized=True)
def pad_in_convolution(op: ops.Convolution, x: Value, *weights: Any, node: Node) -> Value | None:
    """conv(pad(x, 0))  ->  conv(x) with more padding, which takes no copy."""
    if not (x.node and isinstance(x.op, ops.TensorConstantPad)):
        return None
    source, amounts, fill = x.node.inputs
    pads = np.reshape(amounts.ints(), (-1, 2))
    if pads[[0, -1]].any() or not source.size or (fill and number(fill) != 0):
        return None
    total = pads[1:-1] + op.pads(x.shape[1:-1], op.window_at(node))
    wider = op.replace(padding=tuple(map(tuple, total.tolist())))
    return wider(source, *weights, like=node.output)


def has_windows(op: ops.Windowed, x: View, taps: tuple[int, ...], y: View) -> bool:
    """Whether a convolution is more than a dense layer on each pixel."""
    return max(*taps, *op.stride) > 1 or x.shape[:-1] != y.shape[:-1]


def clamp(op: Activated) -> str:
    """The kernels' `Clamp`."""
    return braces(op.activation.value if op.activation else ())


def window(op: ops.Windowed, x: View, taps: tuple[int, ...], y: View) -> str:
    """The kernels' `Window`."""
    before = [pad[0] for pad in op.pads(x.shape[1:3], taps)]
    axes = zip(x.shape[1:3], y.shape[1:3], taps, op.stride, op.dilation, before)
    return braces([x.shape[0], *map(braces, axes)])


def panels(program: Program, matrix: View) -> View:
    """A matrix [depth, outputs] in the product kernel's layout. A constant is laid out now."""
    depth, outputs = matrix.shape
    shape = (-(-outputs // PANEL), depth, PANEL)
    if (data := matrix.data) is not None:
        data = np.pad(data, [(0, 0), (0, -outputs % PANEL)]) if outputs % PANEL else data
        key = (str(matrix), matrix.shape, matrix.strides)
        return program.constant(data.reshape(depth, shape[0], PANEL).swapaxes(0, 1), key)
    packed = program.new(DType.FLOAT32, shape)
    program.call("product.h", "pack", depth, outputs, *matrix.strides, matrix, packed)
    return packed


def as_rows(program: Program, x: View, width: int) -> View:
    """`x` as a matrix whose rows are dense, though there may be gaps between them."""
    rows = loops.reshape(program, x, (x.size // max(width, 1), width))
    return rows if width == 1 or rows.strides[1] == 1 else loops.copy(program, rows)


def linear(program: Program, node: Node[ops.Linear], *operands: Any) -> View:
    op, residual = node.op, None
    if isinstance(op, ProductWithResidual):
        op, residual, operands = op.product, dense(program, operands[0]), operands[1:]
    (x, w, bias), y = operands, program.like(node.output)
    inputs, outputs, taps = w.shape[-1], w.shape[0], w.shape[1:-1]
    groups = x.shape[-1] // inputs if isinstance(op, ops.Conv2D) else 1
    kernel: list[object] = ["multiply", y.size // outputs]
    if isinstance(op, ops.Conv2D) and has_windows(op, x, taps, y):
        kernel = ["convolve", window(op, x, taps, y), program.zeros(taps[1] * inputs)]
    x = as_rows(program, x, groups * inputs)
    w, bias = loops.reshape(program, w, (outputs, w.size // outputs)), bias and dense(program, bias)
    if (
        residual
        and groups == 1
        and all(view.buffer is not residual.buffer for view in (x, w, bias) if view)
    ):
        program.allow_overwriting(y, [residual])
    width = outputs // groups
    for group in range(groups):
        laid_out = panels(program, w.viewing(w.part(0, group * width, width).cells.T))
        columns = [
            view and loops.reshape(program, view, [-1]).part(0, group * width, width)
            for view in (bias, residual, y)
        ]
        sizes = inputs, width, x.strides[0], outputs
        product = braces([*sizes, x.part(1, group * inputs, inputs), laid_out, *columns, clamp(op)])
        if groups == 1 and winograd.pays(program, op, w, taps, y):
            winograd.convolve(program, w, y, kernel[1:], product)
        else:
            program.call("product.h", str(kernel[0]), *kernel[1:], product)
    return y


def matmul(program: Program, node: Node[ops.MatMul], a: View, b: View) -> View:
    y = program.like(node.output)
    a = a.viewing(a.cells.mT) if node.op.transpose_a else a
    b = b.viewing(b.cells.mT) if node.op.transpose_b else b
    (depth, width), results = b.shape[-2:], y
    if math.prod(b.shape[:-2]) == 1:
        a, b = as_rows(program, a, depth), loops.reshape(program, b, (depth, width))
        results = y.reshaped(-1, width)
    elif depth > 1 and a.strides[-1] != 1:
        a = loops.copy(program, a)
    with each_matrix(program, results) as matrix:
        a, laid_out, part = matrix(a), panels(program, matrix(b)), matrix(results)
        product = [depth, width, a.strides[0], width, a, laid_out, None, None, part, "{}"]
        program.call("product.h", "multiply", part.size // width, braces(product))
    return y


@contextmanager
def each_matrix(program: Program, y: View) -> Iterator[Callable[[View], View]]:
    """Loops over y's batch axes, and a function that picks the current matrix of an operand."""
    batch = y.shape[:-2]
    with ExitStack() as nest:
        counters = [
            nest.enter_context(program.repeat(count, y)) if count > 1 else "0" for count in batch
        ]
        yield lambda view: view.broadcast(batch + view.shape[-2:]).at(counters)


def repeat_channels(program: Program, x: View, channels: int) -> View:
    """`x` with a copy of a channel for each depthwise filter that reads it."""
    if x.shape[-1] == channels:
        return x
    repeated = x.viewing(x.cells[..., None]).broadcast((*x.shape, channels // x.shape[-1]))
    return loops.reshape(program, repeated, (*x.shape[:-1], channels))


def depthwise(
    program: Program, node: Node[ops.DepthwiseConv2D], x: View, w: View, bias: View | None
) -> View:
    y = program.like(node.output)
    x = repeat_channels(program, x, y.shape[-1])
    geometry = window(node.op, x, w.shape[1:3], y), y.shape[-1], clamp(node.op)
    program.call(
        "channelwise.h", "depthwise", *geometry, *(v and dense(program, v) for v in (x, w, bias)), y
    )
    return y


def pool(program: Program, node: Node[ops.Pool2D], x: View) -> View:
    op, y = node.op, program.like(node.output)
    kernel = "max_pool" if isinstance(op, ops.MaxPool2D) else "average_pool"
    program.call(
        "channelwise.h",
        kernel,
        window(op, x, op.window, y),
        y.shape[-1],
        clamp(op),
        dense(program, x),
        y,
    )
    return y


LOWERINGS: list[Lowering] = [
    (ops.Conv2D | ops.FullyConnected | ProductWithResidual, linear),
    (ops.MatMul, matmul),
    (ops.DepthwiseConv2D, depthwise),
    (ops.MaxPool2D | ops.AvgPool2D, pool),
]
