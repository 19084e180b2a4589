"""What onert 0.1.0 gets wrong, and the rules that keep clear of it."""

import functools
from collections.abc import Iterator, Sequence

from lowerpy.errors import listing
from lowerpy.ir import DType, Graph, Model, Node, Op, Value, build, constant, ops
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.folding import folded
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.decoder.notes import note_growing_cache
from lowerpy.passes.interface import state
from lowerpy.passes.legalize import decisions, rounding
from lowerpy.passes.legalize.faults import Output
from lowerpy.passes.legalize.late_shapes import (
    Timing,
    Timings,
    decides_shape,
    is_copied_late,
    late_copy,
    may_broadcast,
    overshooting_axes,
    with_late_inputs,
)
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Fault
from lowerpy.passes.targets.onert import empty

Results = Sequence[Value] | None


def _copy(x: Value) -> Value:
    return Node(ops.TensorReinterpret(x.quant), [x], [x.type]).output


class _StartedLoop(Graph):
    """The branch that holds a loop whose first round is sure to run."""


@rule(ops.While, quantized=True)
def skip_idle_loop(op: ops.While, *inputs: Value, node: Node, graph: Graph) -> Results:
    """While(state)  ->  If(condition(state), While(state), state)."""
    if isinstance(graph, _StartedLoop):
        return None
    (starts,) = op.condition.inline(*inputs)
    if starts.is_known and starts.data.item():
        return None
    looping, idle = ([Value(x.type) for x in inputs] for _ in range(2))
    loop = Node(op, looping, [y.type for y in node.outputs], node.origin)
    return ops.If(_StartedLoop(looping, loop.outputs), Graph(idle, idle)).results(starts, *inputs)


@rule(ops.If, quantized=True)
def size_branches_late(op: ops.If, *inputs: Value, node: Node) -> Results:
    """If  ->  one whose branches size their inputs and outputs during the run."""
    branches = list(map(with_late_inputs, op.graphs))
    for branch in branches:
        branch.outputs = list(map(late_copy, branch.outputs))
        branch.nodes += nodes_behind(branch.outputs, set(branch.nodes))
    return node.rebuilt(*inputs, op=op.with_graphs(branches))


@rule(ops.TensorRange)
def overrun_range(op: Op, start: Value, limit: Value, step: Value, *, node: Node) -> Value | None:
    """range(a, b)  ->  range(a, b + step)[:-1]."""
    if node.output.type.is_static or node.output.dtype.is_float:
        return None
    return build.slice_axis(op(start, limit + step, step), 0, None, -1)


@rule(ops.TensorStridedSlice, quantized=True)
def end_empty_slice(
    op: ops.TensorStridedSlice,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    node: Node[ops.TensorStridedSlice],
) -> Value | None:
    """A forward slice  ->  one whose end is 0 wherever it begins past the end."""
    if not any(risks := overshooting_axes(node)):
        return None
    is_past = ops.EltwiseAnd()(build.at_least(begin, ops.TensorShape()(x)), constant(risks))
    if not strides.is_constant:
        is_past = ops.EltwiseAnd()(is_past, build.greater(strides, 0))
    opened = [int(risk and op.end_mask >> axis & 1) for axis, risk in enumerate(risks)]
    if any(opened):
        signs = build.cast(build.greater(strides, 0), DType.INT32) * 2 - 1
        far = folded(signs * [bit * ENDLESS for bit in opened])
        end = end * [1 - bit for bit in opened] + far
        op = op.replace(end_mask=op.end_mask - sum(bit << axis for axis, bit in enumerate(opened)))
    bounds = begin, end * build.cast(ops.EltwiseNot()(is_past), DType.INT32), strides
    barred: Value | None = empty.bar_shortcut.function(op, x, *bounds, node=node)
    return barred or op(x, *bounds, like=node.output)


@rule(ops.TensorStridedSlice, quantized=True)
def size_slice_late(op: Op, x: Value, begin: Value, *rest: Value, node: Node) -> Results:
    """A slice with computed bounds  ->  one where the shape of a bound is computed too."""
    return node.rebuilt(x, late_copy(begin), *rest) if decides_shape(node) else None


@rule(ops.Arithmetic, quantized=True)
def size_arithmetic_late(op: Op, *inputs: Value, node: Node) -> Results:
    """a + b, where a dynamic size may be 1 or not  ->  the same, sized during the run."""
    if not (uncertain := may_broadcast(node)):
        return None
    smallest = min(uncertain, key=lambda x: x.rank - x.shape.count(1))
    return node.rebuilt(*(late_copy(x) if x is smallest else x for x in inputs))


@rule(ops.Reshaping, quantized=True)
def keep_reduced_axes(op: Op, x: Value, *rest: Value, node: Node) -> Results:
    """reshape(reduce(x))  ->  reshape(copy(reduce(x))), which the writer cannot merge."""
    if isinstance(x.op, ops.TensorReduce) and x.rank == 4 and x.op.axes not in ((1, 2), (3,)):
        return node.rebuilt(_copy(x), *rest)
    return None


@rule(ops.Cast, quantized=True)
def isolate_bytes(op: ops.Cast, x: Value, *, node: Node) -> Value | None:
    """A cast from or to uint8  ->  one with a copy on that side."""
    if x.dtype is DType.UINT8:
        return op(_copy(x), like=node.output)
    return _copy(op(x, like=node.output)) if op.dtype is DType.UINT8 else None


def _is_shared(x: Value) -> bool:
    # onert also mixes up the types of some constants that are handed to a subgraph.
    return x.uses > 1 or x.is_constant


@rule(ops.If, ops.While, quantized=True)
def copy_arguments(op: Op, *inputs: Value, node: Node) -> Results:
    """A subgraph's argument that has other readers  ->  a copy."""
    if not any(map(_is_shared, inputs)):
        return None
    return node.rebuilt(*(_copy(x) if _is_shared(x) else x for x in inputs))


@rule(Output, quantized=True)
def copy_output(op: Op, y: Value) -> Value | None:
    """An output that has other readers  ->  a copy."""
    return _copy(y) if y.node and _is_shared(y) else None


@rule(ops.Comparison)
def keep_infinities_for_test(op: Op, a: Value, b: Value, *, node: Node) -> Results:
    """A test for infinity or NaN  ->  the same on quotients that still have them."""

    def mend(step: Node) -> Value | None:
        return decisions.with_infinities(step) if isinstance(step.op, ops.EltwiseDiv) else None

    is_test = decisions.tests_for_infinity(node) or decisions.tests_for_nan(node)
    return decisions.mended(node, mend) if is_test else None


def _is_float_lstm(node: Node) -> bool:
    return node.op.name in ("SequenceLSTM", "LSTM") and not node.inputs[0].quant


def _note_byte_inputs(model: Model) -> Iterator[str]:
    for x in model.main.inputs:
        if x.dtype is DType.UINT8 and not x.type.is_static:
            yield (
                f"onert's Python binding cannot resize the uint8 input {x.name!r}; "
                "see --input-shape"
            )


def _declare_plain_outputs(model: Model) -> list[str]:
    graph = model.main
    is_flat = len(list(model.all_graphs())) == 1
    if is_flat and all(y.type.is_static for y in graph.outputs):
        return []
    timings = Timings([graph])
    for node in graph.nodes:
        timings.add(node)
    late = [
        at
        for at, y in enumerate(graph.outputs)
        if timings.of([y]) is Timing.LATE or (not y.node and is_copied_late(y))
    ]
    if late:
        model.extra = {**model.extra, "plain_outputs": late}
    names = [repr(graph.output_names[at]) for at in late if not graph.outputs[at].type.is_static]
    reason = "as onert requires; read their real shapes after each run"
    return [f"the file declares 1 for the dynamic sizes of {listing(names)}, {reason}"] * bool(
        names
    )


def _declare_plain_signatures(model: Model) -> Iterator[str]:
    others = (x for graph in model.graphs[1:] for x in graph.values())
    if not all(x.type.is_static for x in others):
        model.extra = {**model.extra, "plain_signatures": True}
        yield (
            "onert runs only the first signature, and fails if another is dynamic, so the others "
            "declare 1 for their dynamic sizes"
        )


FAULTS = (
    Fault(
        "Wrong values from grouped convolution, `SPLIT_V`, int8 `ARG_MAX`, quantized `SUM`, "
        "per-channel `QUANTIZE`, `DEQUANTIZE` and hybrid `FULLY_CONNECTED`, comparisons, `MAXIMUM` "
        "and `SLICE` at rank 5, and `ROPE` at more than one position",
        "other operators",
    ),
    Fault(
        "`QUANTIZE` from float to int8 clamps negative values to 0", "a `QUANTIZE` to uint8 first"
    ),
    Fault(
        "A SAME convolution whose 2-wide window is as large as the image computes one pixel",
        "`PAD` and VALID",
    ),
    Fault(
        "On dynamic tensors, strided SAME padding is worked out from the wrong size or stride",
        "a `PAD` by computed amounts, and VALID",
    ),
    Fault(
        "An int8 convolution fails after an operator with a computed shape",
        "uint8, or float if it is per-channel",
    ),
    Fault(
        "A uint8 convolution keeps the scratch memory of its first size",
        "the float operator at dynamic shapes, unless it is 1x1 without a stride",
    ),
    Fault("A hybrid convolution can crash on a batch over 1", "float weights"),
    Fault(
        "`DEPTH_TO_SPACE`, `LOG_SOFTMAX`, `RMS_NORM` and some others crash on dynamic tensors",
        "their definitions, after any dynamic shape",
    ),
    Fault(
        "Integer kernels give wrong values where one scale is below about 2<sup>-31</sup> of "
        "another, as in a dead channel or beside an attention mask",
        "zeros for such a channel; else the float operator",
    ),
    Fault(
        "`DIV` gives the largest float for infinity, so a test for infinity fails",
        "a select that puts it back for a test; a note for an output",
        (keep_infinities_for_test,),
        amend=functools.partial(decisions.note_lost_infinities, (ops.EltwiseDiv,), "on onert"),
    ),
    *rounding.FAULTS,
    Fault(
        "On an empty tensor, broadcasting and `STRIDED_SLICE` give one element, `STRIDED_SLICE` "
        "and `BROADCAST_TO` write past their results, and reductions, `SOFTMAX` and `TRANSPOSE` "
        "fail",
        "broadcast operands, gathers, and one more element that is cut off again, wherever a size "
        "is not provably positive",
        empty.RULES,
        if_empty=True,
    ),
    Fault(
        "After a `WHILE` of no iterations, every later call fails",
        "an `IF` in front",
        (skip_idle_loop,),
    ),
    Fault(
        "`IF` sizes both branches in advance, and lays out its results as the first branch's",
        "branches that are sized during the run",
        (size_branches_late,),
    ),
    Fault(
        "`RANGE` fails on a range of no numbers", "one more number, cut off again", (overrun_range,)
    ),
    Fault(
        "`STRIDED_SLICE` that begins past the end returns the last element, and crashes on "
        "computed bounds",
        "a computed end, and a reshape",
        (end_empty_slice, size_slice_late),
    ),
    Fault(
        "Arithmetic broadcasts as in the first call for as long as its result keeps its shape",
        "an operand that is sized during the run",
        (size_arithmetic_late,),
    ),
    Fault(
        "A reduction at rank 4 drops only a few sets of axes",
        "one that keeps them, and a reshape",
        (keep_reduced_axes,),
    ),
    Fault(
        "`CAST` gives uint8 tensors a type of their own, which only a reshape accepts besides",
        "a reshape on that side",
        (isolate_bytes,),
    ),
    Fault(
        "A tensor's memory is reused while an output, `IF` or `WHILE` still needs it",
        "a copy",
        (copy_arguments, copy_output),
    ),
    Fault(
        f"onert's float LSTM forgets its state between calls; {state.HINT}",
        "nothing: the model is refused",
        affects=_is_float_lstm,
        refuses=True,
    ),
    Fault("An input cannot be resized to be empty", "a note", amend=note_growing_cache),
    Fault("The Python binding cannot resize a uint8 input", "a note", amend=_note_byte_inputs),
    Fault(
        "It fails on a dynamic output whose shape is computed at run time",
        "that output without a shape signature, and a note",
        amend=_declare_plain_outputs,
    ),
    Fault(
        "It loads no file in which a signature after the first has a dynamic size",
        "those signatures without shape signatures, and a note",
        amend=_declare_plain_signatures,
    ),
)
