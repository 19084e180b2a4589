"""Give a model's inputs and outputs other element types."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput, listing
from lowerpy.ir import Array, DType, Graph, Model, Node, Quantization, TensorType, Value, build, ops
from lowerpy.ir.entries import ends_named, entry_points
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.quantization import is_activation, shifted
from lowerpy.passes.manager import Context, IoType

PLAIN = (DType.FLOAT32, DType.INT32)
QUANTIZED = (DType.INT8, DType.UINT8, DType.INT16)
_BY_NAME = {dtype.name.lower(): dtype for dtype in PLAIN + QUANTIZED}
_ODD_INTEGERS = (DType.INT64, DType.INT16, DType.UINT64, DType.UINT32, DType.UINT16)

Readers = Mapping[Value, list[Node]]


class End(NamedTuple):
    """A place among a graph's inputs or outputs."""

    graph: Graph
    is_output: bool
    at: int

    @property
    def value(self) -> Value:
        return (self.graph.outputs if self.is_output else self.graph.inputs)[self.at]

    @property
    def name(self) -> str:
        return self.graph.output_names[self.at] if self.is_output else self.value.name

    def __str__(self) -> str:
        return f"{'output' if self.is_output else 'input'} {self.name!r}"


def helpful_type(value: Value) -> str:
    """The --io-type that would change an input or output of this type, if any does."""
    if holds_reals(value):
        return "float32"
    return "int32" if value.dtype in _ODD_INTEGERS else ""


def holds_reals(value: Value) -> bool:
    return bool(value.quant) or value.dtype.is_float


def _parsed(io_type: IoType) -> Iterator[tuple[str, DType]]:
    """Each request: the name, which is empty if it is for all, and the type."""
    if isinstance(io_type, Mapping):
        io_type = [f"{name}={dtype}" for name, dtype in io_type.items()]
    for text in [io_type] if isinstance(io_type, str) else io_type or ():
        name, _, label = str(text).rpartition("=")
        if (dtype := _BY_NAME.get(label.strip().lower())) is None:
            raise InvalidInput(f"--io-type takes {', '.join(_BY_NAME)} or NAME=TYPE, not {text!r}")
        yield name, dtype


def _all_ends(model: Model) -> Iterator[End]:
    for entry in entry_points(model):
        if entry.signatures or not entry.place:
            yield from (End(entry.graph, False, at) for at in range(len(entry.graph.inputs)))
            yield from (End(entry.graph, True, at) for at in range(len(entry.graph.outputs)))


def requested_types(model: Model, io_type: IoType) -> tuple[dict[End, DType], set[End]]:
    """The type that each input and output is to have, and those that were picked by name."""
    requests = list(_parsed(io_type))
    for_all = {dtype for name, dtype in requests if not name}
    if len(for_reals := for_all - {DType.INT32}) > 1:
        labels = " and ".join(sorted(dtype.name.lower() for dtype in for_reals))
        raise InvalidInput(f"--io-type cannot be both {labels}; use NAME=TYPE to pick")
    wanted: dict[End, DType] = {}
    for end in _all_ends(model):
        if holds_reals(end.value):
            for dtype in for_reals:
                wanted[end] = dtype
        elif DType.INT32 in for_all and end.value.dtype in _ODD_INTEGERS:
            wanted[end] = DType.INT32
    named = {end: dtype for name, dtype in requests if name for end in _named(model, name, dtype)}
    return wanted | named, set(named)


def _named(model: Model, name: str, dtype: DType) -> list[End]:
    ends = [
        End(graph, is_output, at)
        for is_output in (False, True)
        for graph, at in ends_named(model, name, outputs=is_output)
    ]
    if not ends:
        known = listing((repr(end.name) for end in _all_ends(model)), 12)
        raise InvalidInput(f"the model has no input or output {name!r} to retype; it has {known}")
    for end in ends:
        value = end.value
        is_number = value.dtype.numpy.kind in "fiub"
        if dtype is DType.INT32:
            suits = is_number and not holds_reals(value)
        else:
            suits = holds_reals(value) or (is_number and dtype is DType.FLOAT32)
        if not suits and value.dtype is not dtype:
            raise InvalidInput(f"{end} is {value.type}, which cannot become {dtype.name.lower()}")
    return ends


def make_plain(model: Model, context: Context) -> Counter[str]:
    wanted = requested_types(model, context.io_type)[0] if context.io_type else {}
    types = {
        end: end.value.type.with_dtype(dtype)
        for end, dtype in wanted.items()
        if dtype in PLAIN and (end.value.dtype is not dtype or end.value.quant)
    }
    return _retype(types, context)


def make_quantized(model: Model, context: Context) -> Counter[str]:
    wanted, named = requested_types(model, context.io_type) if context.io_type else ({}, set())
    wanted = {end: dtype for end, dtype in wanted.items() if dtype in QUANTIZED}
    readers = {graph: graph.consumers() for graph in {end.graph for end in wanted}}
    types, left = {}, []
    for end, dtype in wanted.items():
        if end.value.dtype is dtype:
            continue
        if stored := _as_stored(end, readers[end.graph], context):
            types[end] = end.value.type.with_dtype(dtype, _for_type(stored, dtype))
        else:
            left.append(end)
    is_float_model = len(left) == len(wanted)
    for end in left:
        reason = f"{end} has no scale, since no integer operator reads or writes it"
        if end in named or is_float_model:
            label = wanted[end].name.lower()
            raise InvalidInput(f"{reason}; --io-type {label} needs --quantize or a quantized model")
        context.notes.append(f"{reason}; it stays {end.value.dtype.name.lower()}")
    return _retype(types, context)


def _as_stored(end: End, readers: Readers, context: Context) -> Value | None:
    """The quantized value whose range suits an end. Both sides of a state get the same."""
    graph, pairs = end.graph, context.state_pairs.items()
    for output, name in (pair for pair in pairs if end.name in pair):
        # The input holds only its first value or an earlier output, whose range is the tighter.
        made = _nearest_stored(End(graph, True, graph.output_names.index(output)), readers)
        first = context.state[name]
        if made and np.array_equal(np.clip(first, *_range(made)), first):
            return made
        return _nearest_stored(
            End(graph, False, [x.name for x in graph.inputs].index(name)), readers
        )
    return _nearest_stored(end, readers)


def _nearest_stored(end: End, readers: Readers) -> Value | None:
    """The quantized value next to an end."""
    found, pending, seen = [], [end.value], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if is_activation(value, QUANTIZED):
            found.append(value)
        elif end.is_output and value.node and _passes_on(value.node):
            pending += value.node.inputs[:1]
        elif not end.is_output:
            pending += [y for n in readers.get(value, ()) if _passes_on(n) for y in n.outputs]
    return max(found, key=lambda value: np.ptp(_range(value)), default=None)


def _passes_on(node: Node) -> bool:
    """Whether the results hold the first operand's real numbers and no others."""
    if isinstance(node.op, ops.Cast):
        return node.inputs[0].dtype.is_float and node.op.dtype.is_float
    is_move = len(node.inputs[node.op.moves]) == 1 and holds_reals(node.outputs[0])
    return is_move or isinstance(node.op, ops.Quantize | ops.Dequantize)


def _range(value: Value) -> Array:
    assert value.quant
    return value.quant.dequantize(np.array(value.dtype.bounds))


def _for_type(stored: Value, dtype: DType) -> Quantization:
    """The quantization with which `dtype` covers the range of a quantized value."""
    assert stored.quant
    if stored.dtype.bits == dtype.bits:
        return shifted(stored, dtype)
    if dtype is DType.INT16:
        return Quantization(stored.quant.scale / 128)  # Each of the 256 steps stays exact.
    return Quantization(stored.quant.scale * 256, dtype.bounds[0] + 128)


def _converted(x: Value, type: TensorType) -> Value:
    """The numbers of `x`, stored as `type` says."""
    if not (x.quant or type.quant):
        return build.cast(x, type.dtype)
    if not x.quant:
        x = build.cast(x, DType.FLOAT32)
    x = build.requantize(x, Value(type if type.quant else type.with_dtype(DType.FLOAT32)))
    return build.cast(x, type.dtype)


def _only_recodes(node: Node) -> bool:
    return _passes_on(node) and not node.op.only_moves and not node.inputs[0].is_constant


def _saturates(node: Node) -> bool:
    """A narrower range may be standing in for a ReLU."""
    x, y = node.inputs[0], node.output
    return bool(y.quant) and not (is_activation(x) and y.quant == shifted(x, y.dtype))


def _retype(types: Mapping[End, TensorType], context: Context) -> Counter[str]:
    if types:
        changes = (f"{end} to {type.with_shape(None)}" for end, type in types.items())
        context.notes.append(f"retyped {listing(changes, 8).replace('[*]', '')}")
    for end, type in types.items():
        if not end.is_output and end.name in context.state:
            first = context.state[end.name]
            first = end.value.quant.dequantize(first) if end.value.quant else first
            first = type.quant.quantize(first, type.dtype) if type.quant else first
            context.state[end.name] = first.astype(type.dtype.numpy)
    for graph in dict.fromkeys(end.graph for end in types):
        own = {end: type for end, type in types.items() if end.graph is graph}
        _retype_inputs(graph, {end.at: own[end] for end in own if not end.is_output})
        _retype_outputs(graph, {end.at: own[end] for end in own if end.is_output})
    return +Counter(retyped=len(types))


def _retype_inputs(graph: Graph, types: Mapping[int, TensorType]) -> None:
    readers, successors = graph.consumers(), {}
    for at, type in types.items():
        old = graph.inputs[at]
        graph.inputs[at] = new = Value(type, old.name)
        successors[old] = _converted(new, old.type)
        # A conversion at the very start now reads the new input, or is not needed.
        for node in filter(_only_recodes, readers.get(old, ())):
            successors[node.output] = y = _converted(new, node.output.type)
            y.name = y.name or node.output.name
    kept = [node for node in graph.nodes if successors.keys().isdisjoint(node.outputs)]
    for node in kept:
        node.inputs = tuple(successors.get(x, x) for x in node.inputs)
    graph.outputs = [successors.get(y, y) for y in graph.outputs]
    read = {*graph.outputs, *(x for node in kept for x in node.inputs)}
    graph.nodes = nodes_behind(x for x in successors.values() if x in read) + kept


def _retype_outputs(graph: Graph, types: Mapping[int, TensorType]) -> None:
    bypassed = set()
    for at, type in types.items():
        source = old = graph.outputs[at]
        while source.node and _only_recodes(source.node) and not _saturates(source.node):
            bypassed.add(source.node)
            source = source.node.inputs[0]
        graph.outputs[at] = _converted(source, type)
        if old.node and old.name == graph.output_names[at]:
            old.name = ""
    graph.nodes += nodes_behind(graph.outputs, set(graph.nodes))
    read, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node not in bypassed or node.output in read:
            kept.append(node)
            read.update(node.inputs)
    graph.nodes = kept[::-1]
