"""Ops that combine the elements along some axes."""

import itertools
import math
from collections.abc import Sequence

from lowerpy.exporters.cpp.generator import Lowering
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.loops import dense
from lowerpy.exporters.native.memory import View, literal
from lowerpy.exporters.native.program import Program
from lowerpy.ir import DType, Node, ops
from lowerpy.ir.ops import ReduceFunc

_COMBINERS = {
    ReduceFunc.MEAN: "Sum",
    ReduceFunc.SUM: "Sum",
    ReduceFunc.PROD: "Prod",
    ReduceFunc.MAX: "Max",
    ReduceFunc.MIN: "Min",
    ReduceFunc.ANY: "Max",
    ReduceFunc.ALL: "Min",
}


def _identity(combiner: str, dtype: DType) -> str:
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.bounds
    return literal({"Sum": 0, "Prod": 1, "Max": low, "Min": high}[combiner], dtype)


def combine(program: Program, combiner: str, x: View, axes: Sequence[int], dtype: DType) -> View:
    """Reduce in `dtype`. Neighbouring axes are one axis to the kernel."""
    for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        merged = [axis for _, axis in run]
        y = program.new(dtype, [1 if axis in merged else size for axis, size in enumerate(x.shape)])
        arguments = x.along(merged[0], merged[-1]), _identity(combiner, dtype), dense(program, x), y
        program.call("reduce.h", f"reduce<{combiner}>", *arguments)
        x = y
    return x


def reduce(program: Program, node: Node[ops.TensorReduce], x: View) -> View:
    is_mean = node.op.func is ReduceFunc.MEAN
    count = math.prod(x.shape[axis] for axis in node.op.axes)
    dtype = DType.INT64 if is_mean and x.dtype.is_integer else x.dtype
    x = combine(program, _COMBINERS[node.op.func], x, node.op.axes, dtype)
    if not is_mean:
        return x
    program.allow_overwriting(mean := program.like(node.output), [x])
    loops.loop(program, mean, [x], [], f"divide(x0, {literal(count, x.dtype)})")
    return mean


def arg_reduce(program: Program, node: Node[ops.TensorArgReduce], x: View) -> View:
    better, y = (
        "std::greater<>" if node.op.func is ReduceFunc.MAX else "std::less<>",
        program.like(node.output),
    )
    program.call("reduce.h", f"arg_reduce<{better}>", x.along(node.op.axis), dense(program, x), y)
    return y


def cumulative_sum(program: Program, node: Node[ops.TensorCumSum], x: View) -> View:
    op, y = node.op, program.like(node.output)
    program.call(
        "reduce.h",
        "cumulative_sum",
        x.along(op.axis),
        op.exclusive,
        op.reverse,
        dense(program, x),
        y,
    )
    return y


def _rescale_rows(program: Program, kernel: str, x: View, axis: int, setting: float) -> View:
    x, y = dense(program, x), program.new(x.dtype, x.shape)
    program.allow_overwriting(y, [x])
    program.call(
        "normalize.h",
        kernel,
        math.prod(x.shape[:axis]),
        math.prod(x.shape[axis:]),
        float(setting),
        x,
        y,
    )
    return y


def softmax(program: Program, node: Node[ops.TensorSoftmax], x: View) -> View:
    return _rescale_rows(program, "softmax", x, node.op.axis, node.op.beta)


def standardize(program: Program, node: Node[ops.Standardize], x: View) -> View:
    return _rescale_rows(
        program, "standardize", x, len(x.shape) - len(node.op.axes), node.op.epsilon
    )


LOWERINGS: list[Lowering] = [
    (ops.TensorReduce, reduce),
    (ops.TensorArgReduce, arg_reduce),
    (ops.TensorCumSum, cumulative_sum),
    (ops.TensorSoftmax, softmax),
    (ops.Standardize, standardize),
]
