"""Change a model's interface and weights in place, keeping its signatures in step.

Each function works on the main graph or on that of `signature`, and takes a tensor as a `Value`, by
its name, or by the name that a signature gives it. One that raises leaves the model as it was.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.errors import InvalidInput, Unsupported, within
from lowerpy.ir.described import follow_renaming
from lowerpy.ir.entries import Entry, entry_point
from lowerpy.ir.graph import Graph, Model, nodes_behind
from lowerpy.ir.op import Op
from lowerpy.ir.ops.control import AssignVariable, ReadVariable
from lowerpy.ir.ops.refused import Refused
from lowerpy.ir.value import Node, Value, constant

Tensor = Value | str
Operands = Mapping[Node, tuple[Value | None, ...]]
T = TypeVar("T")
# In a value's `extra`, the type of the one that it replaced, which its readers were typed with. In
# the model's, whether there is any such. The shape pass catches up.
REPLACES = "replaces"


def find(model: Model, tensor: Tensor, *, signature: str | None = None) -> Value:
    """The value that `tensor` stands for."""
    entry = entry_point(model, signature)
    return _find(entry, tensor)


def rename(model: Model, names: Mapping[str, str], *, signature: str | None = None) -> None:
    """Rename tensors, all at once, from the keys to the values.

    Signatures take the new names too.
    """
    entry = entry_point(model, signature)
    graph = entry.graph
    others = [old for old in names if old not in graph.output_names]
    values = {value: names[old] for old, value in zip(others, _find_all(entry, others))}
    outputs = {at: values[y] for at, y in enumerate(graph.outputs) if y in values}
    for at, (name, y) in enumerate(zip(graph.output_names, graph.outputs)):
        if name in names:
            outputs[at] = names[name]
            if y.name == name:
                values[y] = names[name]
    inputs = {at: values[x] for at, x in enumerate(graph.inputs) if x in values}

    taken = {x.name for x in graph.values() if x not in values}
    taken |= {name for at, name in enumerate(graph.output_names) if at not in outputs}
    for each in model.signatures:
        for aliases, renamed in ((each.inputs, inputs), (each.outputs, outputs)):
            taken |= {
                name
                for name, at in aliases.items()
                if each.graph == entry.place and at not in renamed
            }
    for name in names.values():
        _check_free(name, taken)
        taken.add(name)

    if not entry.place:
        follow_renaming(
            model,
            {graph.inputs[at].name: name for at, name in inputs.items()},
            {graph.output_names[at]: name for at, name in outputs.items()},
        )
    for value, name in values.items():
        value.name = name
    graph.output_names = [outputs.get(at, name) for at, name in enumerate(graph.output_names)]
    model.signatures = [
        each._replace(
            inputs={inputs.get(at, name): at for name, at in each.inputs.items()},
            outputs={outputs.get(at, name): at for name, at in each.outputs.items()},
        )
        if each.graph == entry.place
        else each
        for each in model.signatures
    ]


def add_input(model: Model, tensor: Tensor, *, signature: str | None = None) -> Value:
    """Have the caller feed a new `Value`, a weight or a result. Returns the input."""
    entry = entry_point(model, signature)
    graph, value = entry.graph, _find(entry, tensor)
    _check_free(value.name, [x.name for x in graph.inputs])
    fed = _as_input(value)
    _rewire(entry, {value: fed}, [*graph.inputs, fed], _outputs(graph))
    return fed


def drop_input(
    model: Model, tensor: Tensor, data: ArrayLike | None = None, *, signature: str | None = None
) -> None:
    """Remove an input that nothing reads, or fix it to `data`, which may be one number."""
    entry = entry_point(model, signature)
    graph, value = entry.graph, _find(entry, tensor)
    if value not in graph.inputs:
        raise InvalidInput(f"{value} is not an input")
    if data is not None and np.ndim(data) == 0 and value.type.is_static:
        data = np.full(value.static_shape, data)
    fixed = {} if data is None else {value: _constant_like(value, data)}
    _rewire(entry, fixed, [x for x in graph.inputs if x is not value], _outputs(graph))


def add_output(
    model: Model, tensor: Tensor, name: str = "", *, signature: str | None = None
) -> None:
    """Make a tensor an output, under `name` or its own.

    It may be one newly built on the model's values.
    """
    entry = entry_point(model, signature)
    graph, value = entry.graph, _find(entry, tensor)
    _check_free(name := name or value.name, graph.output_names)
    _rewire(entry, {}, graph.inputs, [*_outputs(graph), (name, value)])


def drop_output(model: Model, tensor: Tensor, *, signature: str | None = None) -> None:
    """Remove an output, and the nodes that only it needs."""
    entry = entry_point(model, signature)
    graph = entry.graph
    (dropped,) = _as_outputs(entry, [tensor])
    kept = [output for output in _outputs(graph) if output != dropped]
    if len(kept) == len(graph.outputs):
        raise InvalidInput(f"{dropped[1]} is not an output")
    _rewire(entry, {}, graph.inputs, kept)


def replace(model: Model, tensor: Tensor, value: Value, *, signature: str | None = None) -> None:
    """Make whatever reads `tensor` read `value`, which has its type and may be built on it."""
    entry = entry_point(model, signature)
    graph, old = entry.graph, _find(entry, tensor)
    if not old.type.may_equal(value.type):
        raise InvalidInput(f"{old} cannot be replaced by a tensor of type {value.type}")
    _rewire(entry, {old: value}, graph.inputs, _outputs(graph))


def replace_weight(
    model: Model, tensor: Tensor, data: ArrayLike, *, signature: str | None = None
) -> None:
    """Give a constant other data of its shape.

    A quantized one takes integers as they are to be stored, and floats as real numbers to quantize
    with the scales that it has.
    """
    entry = entry_point(model, signature)
    graph, old = entry.graph, _find(entry, tensor)
    if not old.is_constant:
        raise InvalidInput(f"{old} is not a constant")
    _rewire(entry, {old: _constant_like(old, data)}, graph.inputs, _outputs(graph))


def cut(
    model: Model,
    inputs: Iterable[Tensor] | None = None,
    outputs: Iterable[Tensor] | None = None,
    *,
    signature: str | None = None,
) -> None:
    """Keep only what leads from `inputs` to `outputs`.

    Without `outputs` the model's own stay, and without `inputs` those of its own that are still
    needed.
    """
    entry = entry_point(model, signature)
    graph = entry.graph
    ends = _outputs(graph) if outputs is None else _as_outputs(entry, _listed(outputs))
    starts = graph.inputs if inputs is None else _find_all(entry, _listed(inputs))
    fed = {x: _as_input(x) for x in starts}
    _rewire(entry, fed, list(fed.values()), list(dict.fromkeys(ends)), drop_unread=inputs is None)


def require_imported(model: Model) -> None:
    """Raise `Unsupported` if a lenient load left operators in the model that it could not read."""
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in model.all_nodes():
        if isinstance(node.op, Refused):
            groups.setdefault((node.op.operator, node.op.reason), []).append(node)
    if groups:
        # One without a reason only follows from another, and matters once a rule has replaced that.
        causes = [key for key in groups if key[1]] or list(groups)
        lines = ["these operators cannot be imported:"]
        for operator, reason in causes:
            first, *others = groups[operator, reason]
            more = f" and {len(others)} more" if others else ""
            lines.append(
                f"{first}{more}: {reason or 'the file does not give the shapes that it reads'}"
            )
        raise Unsupported("\n  ".join(lines))


def _find(entry: Entry, tensor: Tensor) -> Value:
    return _find_all(entry, [tensor])[0]


def _listed(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, str | Value) else list(tensors)


def _find_all(entry: Entry, tensors: Sequence[Tensor]) -> list[Value]:
    graph = entry.graph
    named = {x.name: x for x in (*graph.values(), *graph.inputs)} | dict(_outputs(graph))
    for signature in entry.model.signatures:
        if signature.graph == entry.place:
            named = {alias: graph.inputs[at] for alias, at in signature.inputs.items()} | named
            named = {alias: graph.outputs[at] for alias, at in signature.outputs.items()} | named
    for name in tensors:
        if isinstance(name, str) and name not in named:
            import difflib

            similar = [other for other in named if name in other][:3] or difflib.get_close_matches(
                name, named
            )
            hint = (
                f"did you mean {' or '.join(map(repr, similar))}?"
                if similar
                else "`lowerpy dump` lists them"
            )
            raise InvalidInput(f"the model has no tensor named {name!r}; {hint}")
    return [named[tensor] if isinstance(tensor, str) else tensor for tensor in tensors]


def _outputs(graph: Graph) -> list[tuple[str, Value]]:
    return list(zip(graph.output_names, graph.outputs))


def _as_outputs(entry: Entry, tensors: Sequence[Tensor]) -> list[tuple[str, Value]]:
    """The tensors, each with the name that it has or would have as an output."""
    present = set(entry.graph.output_names)
    names = {y: name for name, y in reversed(_outputs(entry.graph))}
    return [
        (
            tensor
            if isinstance(tensor, str) and tensor in present
            else names.get(value, value.name),
            value,
        )
        for tensor, value in zip(tensors, _find_all(entry, tensors))
    ]


def _check_free(name: str, taken: Iterable[str]) -> None:
    if not name or name in taken:
        raise InvalidInput(f"the name {name!r} is taken" if name else "the tensor needs a name")


def _as_input(value: Value) -> Value:
    if value.is_variable:
        raise InvalidInput(f"{value} keeps state between calls, so it cannot be an input")
    return Value(value.type, value.name) if value.node or value.is_constant else value


def _constant_like(old: Value, data: ArrayLike) -> Value:
    array, quant = np.array(data), old.quant
    if not old.type.shape_may_equal(array.shape):
        raise InvalidInput(f"{old} cannot take data of shape {list(array.shape)}")
    if quant and array.dtype.kind == "f":
        stored = quant.quantize(np.nan_to_num(array), old.dtype)
        if not (np.abs(quant.dequantize(stored) - array) <= quant.spread(array.shape)[0]).all():
            raise InvalidInput(f"the data is outside the range that the scales of {old} cover")
        array = stored
    elif old.dtype.is_integer:
        low, high = old.dtype.bounds
        if not ((low <= array) & (array <= high) & (array % 1 == 0)).all():
            raise InvalidInput(
                f"{old} holds whole numbers from {low} to {high}, and the data does not fit"
            )
    return constant(array, old.dtype, quant, old.name)


def _rewire(
    entry: Entry,
    successors: Mapping[Value, Value],
    inputs: Sequence[Value],
    outputs: Sequence[tuple[str, Value]],
    drop_unread: bool = False,
) -> None:
    """Give the entry point this interface, with `successors` read in place of their keys."""
    graph = entry.graph
    if not outputs:
        raise InvalidInput("a model needs at least one output")
    names, results = [name for name, _ in outputs], [successors.get(y, y) for _, y in outputs]
    # What a successor is built on keeps reading the old value; anything else would be a cycle.
    operands = {node: node.inputs for node in nodes_behind(successors.values())}
    for node in graph.nodes + nodes_behind(results):
        operands.setdefault(node, tuple(successors.get(x, x) for x in node.inputs))

    lost = set(graph.inputs).difference(inputs)
    nodes = _needed(entry, operands, results, lost)
    read = dict.fromkeys([*(x for node in nodes for x in operands[node] if x), *results])
    for x in read.keys() - set(inputs):
        # A file may read a tensor that nothing writes, such as an operator's scratch space.
        if x in lost or not (x.node or x.is_constant or x.is_variable or x.extra):
            raise InvalidInput(f"the outputs depend on {x}, which would not be an input")
    known = _contents_after(nodes, operands)

    for old, new in successors.items():
        if old.type.shape != new.type.shape:
            new.extra = {**new.extra, REPLACES: old.type}
            entry.model.extra = {**entry.model.extra, REPLACES: True}
    for value, twin in known.items():
        value.contents = twin.contents
    for node in nodes:
        node.inputs = operands[node]
    inputs = [x for x in inputs if x in read or not drop_unread]
    entry.model.signatures = [
        signature._replace(
            inputs=_moved(signature.inputs, graph.inputs, inputs, [x.name for x in inputs]),
            outputs=_moved(signature.outputs, graph.output_names, names, names),
        )
        if signature.graph == entry.place
        else signature
        for signature in entry.model.signatures
    ]
    graph.nodes, graph.inputs, graph.outputs, graph.output_names = nodes, inputs, results, names


def _moved(
    aliases: Mapping[str, int], old: Sequence[T], new: Sequence[T], names: Sequence[str]
) -> dict[str, int]:
    """A signature's names for the positions in `new`.

    What was not in `old` goes by its own name.
    """
    positions, before = {item: at for at, item in enumerate(new)}, set(old)
    kept = {alias: positions[old[at]] for alias, at in aliases.items() if old[at] in positions}
    added = {name: at for at, name in enumerate(names) if new[at] not in before}
    for name in added:
        _check_free(name, kept)
    return kept | added


def _needed(
    entry: Entry, operands: Operands, results: Sequence[Value], lost: set[Value]
) -> list[Node]:
    """The nodes behind `results`, and those that run only for their effects, in order."""
    graph = entry.graph
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
    others = (other for other in entry.model.all_graphs() if other is not graph)
    shared = {_variable(node, ReadVariable) for other in others for node in other.nodes}
    pending = [y.node for y in results if y.node]
    writers: dict[Op | None, list[Node]] = {}
    lost = set(lost)
    for node in graph.nodes:
        if is_lost := not lost.isdisjoint(operands[node]):
            lost.update(node.outputs)
        if (variable := _variable(node, AssignVariable)) and variable not in shared:
            writers.setdefault(variable, []).append(node)
        elif node.op.has_effects and read.isdisjoint(node.outputs) and not is_lost:
            pending.append(node)

    needed: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += [x.node for x in operands[node] if x and x.node]
            pending += writers.pop(_variable(node, ReadVariable), [])

    ordered: dict[Node, None] = {}
    pending = [
        *(node for node in graph.nodes if node in needed),
        *(y.node for y in results if y.node),
    ][::-1]
    while pending:
        waiting = [x.node for x in operands[pending[-1]] if x and x.node and x.node not in ordered]
        if waiting:
            pending += waiting[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _variable(node: Node, access: type[Op]) -> Op | None:
    """The handle of the variable that the node reads or assigns."""
    return node.inputs[0].op if isinstance(node.op, access) else None


def _contents_after(nodes: Sequence[Node], operands: Operands) -> dict[Value, Value]:
    """New twins of the small results that were computed from what is being replaced."""
    twins: dict[Value, Value] = {}
    for node in nodes:
        if (now := tuple(x and twins.get(x, x) for x in operands[node])) == node.inputs:
            continue
        with within(node):
            for value, twin in zip(node.outputs, node.rebuilt(*now)):
                if not value.type.shape_may_equal(twin.type.shape):
                    raise InvalidInput(f"its result would change from {value.type} to {twin.type}")
                if value.contents is not None or twin.contents is not None:
                    twins[value] = twin
    return twins
