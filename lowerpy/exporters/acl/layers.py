"""The Arm Compute Library back end. What a layer declines is left to the portable kernels."""

from collections.abc import Sequence
from pathlib import Path

from lowerpy.exporters import cpp
from lowerpy.exporters.cpp.generator import Backend, Lowering
from lowerpy.exporters.cpp.products import clamp, window
from lowerpy.exporters.native.loops import dense
from lowerpy.exporters.native.memory import View
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Activation, DType, Node, ops

_ARITHMETIC = {ops.EltwiseAdd: "add", ops.EltwiseSub: "subtract", ops.EltwiseMul: "multiply"}


def _suits(data: list[View], *weights: View | None) -> bool:
    """Layers are bound to fixed places in the arena, and lay out their weights once."""
    if any(
        x.shift or x.dtype is not DType.FLOAT32 or not x.size
        for x in (*data, *filter(None, weights))
    ):
        return False
    return all(x.buffer.data is None for x in data) and all(
        w.buffer.data is not None for w in weights if w
    )


def _layer(
    program: Program, name: str, settings: Sequence[object], y: View, *operands: View | None
) -> View:
    program.layer(
        "layers.h", f"acl::{name}", *settings, *(x and dense(program, x) for x in operands), y
    )
    return y


def convolution(
    program: Program, node: Node[ops.Convolution], x: View, w: View, bias: View | None
) -> View | None:
    is_depthwise = isinstance(node.op, ops.DepthwiseConv2D)
    if not _suits([x], w, bias) or not (is_depthwise or x.shape[-1] == w.shape[-1]):
        return None
    (top, _), (left, _) = node.op.pads(x.shape[1:3], w.shape[1:3])
    if is_depthwise and left and not top:
        return (
            None  # With padding on the left alone, release 20.08 reads past the end of the image.
        )
    y = program.like(node.output)
    settings = [window(node.op, x, w.shape[1:3], y), x.shape[-1], y.shape[-1], clamp(node.op)]
    return _layer(program, "depthwise" if is_depthwise else "convolution", settings, y, x, w, bias)


def fully_connected(
    program: Program, node: Node[ops.FullyConnected], x: View, w: View, bias: View | None
) -> View | None:
    if not _suits([x], w, bias):
        return None
    outputs, inputs = w.shape
    settings = [x.size // inputs, inputs, outputs, clamp(node.op)]
    return _layer(program, "fully_connected", settings, program.like(node.output), x, w, bias)


def pool(program: Program, node: Node[ops.Pool2D], x: View) -> View | None:
    op, y = node.op, program.like(node.output)
    if not _suits([x]) or max(op.dilation) > 1:
        return None
    name = "max_pool" if isinstance(op, ops.MaxPool2D) else "average_pool"
    return _layer(program, name, [window(op, x, op.window, y), x.shape[-1], clamp(op)], y, x)


def softmax(program: Program, node: Node[ops.TensorSoftmax], x: View) -> View | None:
    if not _suits([x]):
        return None
    settings = [x.size // x.shape[-1], x.shape[-1], float(node.op.beta)]
    return _layer(program, "softmax", settings, program.like(node.output), x)


def arithmetic(program: Program, node: Node[ops.Arithmetic], a: View, b: View) -> View | None:
    if not _suits([a, b]) or a.shape != b.shape or node.op.activation is Activation.TANH:
        return None
    return _layer(
        program,
        _ARITHMETIC[type(node.op)],
        [a.size, clamp(node.op)],
        program.like(node.output),
        a,
        b,
    )


LOWERINGS: list[Lowering] = [
    (ops.Conv2D | ops.DepthwiseConv2D, convolution),
    (ops.FullyConnected, fully_connected),
    (ops.MaxPool2D | ops.AvgPool2D, pool),
    (ops.TensorSoftmax, softmax),
    (tuple(_ARITHMETIC), arithmetic),
]


def backend(device: str) -> Backend:
    """For "neon" or "opencl"."""
    kernels = [Path(__file__).with_name(name) for name in ("kernels", device)]
    return Backend([*LOWERINGS, *cpp.BACKEND.lowerings], [], [*kernels, *cpp.BACKEND.kernels])
