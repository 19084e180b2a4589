"""Turn what a model keeps between calls into inputs and outputs, or start it afresh each call."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput, Unsupported, listing, within
from lowerpy.ir import (
    Array,
    DType,
    Graph,
    Model,
    Node,
    TensorType,
    Value,
    build,
    constant,
    edit,
    ops,
)
from lowerpy.ir.entries import Entry, entry_points
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.ops.random import Random
from lowerpy.passes import fold, shapes
from lowerpy.passes.manager import Context

MODES = ("io", "reset")
HINT = "--state io makes its state an input and an output, and --state reset clears it"
# An output that carries state has its input's name and this.
NEXT = ":next"
_ACCESSES = (ops.VariableHandle, ops.ReadVariable, ops.AssignVariable)

# By variable: a variable tensor, or the op that makes a resource's handle.
Values = dict[Hashable, Value]


def keeps_state(node: Node) -> bool:
    """Whether --state would take the node away."""
    return isinstance(node.op, (*_ACCESSES, ops.CallOnce, ops.Recurrent, Random))


class Variable(NamedTuple):
    name: str
    type: TensorType
    first: Array


def _touches_state(graph: Graph) -> bool:
    return any(
        keeps_state(node) or any(x.is_variable for x in node.operands)
        for node in Model(graph).all_nodes()
    )


def _initialize(model: Model) -> dict[Hashable, Array]:
    """Make the first call's assignments now. Whatever else it sets up, such as tables, stays."""
    interpreter, done = Interpreter(), set()
    for graph in list(model.all_graphs()):
        for body in (node.op.body for node in graph.nodes if isinstance(node.op, ops.CallOnce)):
            if body not in done:
                done.add(body)
                accesses = [node for node in body.nodes if isinstance(node.op, _ACCESSES)]
                needed = {*accesses, *nodes_behind(x for node in accesses for x in node.inputs)}
                interpreter.run(Graph([], [], nodes=filter(needed.__contains__, body.nodes)), [])
                others = [node for node in body.nodes if node not in needed]
                needed = {*others, *nodes_behind(x for node in others for x in node.inputs)}
                body.nodes = [node for node in body.nodes if node in needed]
        graph.nodes = [
            node
            for node in graph.nodes
            if not isinstance(node.op, ops.CallOnce) or node.op.body.nodes
        ]
    return interpreter.state


class _Survey:
    """The variables of a model, in the order of their first use."""

    def __init__(self, model: Model) -> None:
        self.firsts = _initialize(model)
        self.types: dict[Hashable, TensorType] = {}
        self.written: set[Hashable] = set()
        # The variable behind each handle, in subgraphs too, and those that each graph touches.
        self.handles: dict[Value, Hashable] = {}
        self.touched: dict[Graph, dict[Hashable, None]] = {}
        for graph in model.graphs:
            self.visit(graph)

    def visit(self, graph: Graph) -> dict[Hashable, None]:
        touched = self.touched[graph] = {}
        for node in graph.nodes:
            op = node.op
            if isinstance(op, ops.VariableHandle):
                self.handles[node.output] = op
            elif isinstance(op, ops.ReadVariable | ops.AssignVariable):
                if (key := self.handles.get(node.inputs[0])) is None:
                    raise Unsupported(f"{node}: its variable is not known until run time")
                is_write = isinstance(op, ops.AssignVariable)
                self.meet(key, (node.inputs[1] if is_write else node.output).type, is_write)
                touched[key] = None
            elif isinstance(op, ops.If | ops.While | ops.Call):
                touched |= self.visit_subgraphs(node)
            for x in (x for x in node.operands if x.is_variable):
                if not isinstance(op, ops.Recurrent):
                    raise Unsupported(f"{node}: lowerpy does not know how it changes {x}")
                self.meet(x, x.type.with_dtype(DType.FLOAT32), is_write=True)
                touched[x] = None
        return touched

    def visit_subgraphs(self, node: Node) -> dict[Hashable, None]:
        arguments = node.inputs[isinstance(node.op, ops.If) :]
        if not any(map(_touches_state, node.op.graphs)) and not self.handles.keys() & arguments:
            return {}
        # Another node may call the same graph on other variables.
        node.op = node.op.with_graphs([graph.copy() for graph in node.op.graphs])
        touched: dict[Hashable, None] = {}
        for graph in node.op.graphs:
            self.follow(arguments, graph.inputs)
            touched |= self.visit(graph)
        self.follow(node.op.graphs[-1].outputs, node.outputs)
        return touched

    def follow(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        self.handles |= {y: self.handles[x] for x, y in zip(old, new) if x in self.handles}

    def meet(self, key: Hashable, type: TensorType, is_write: bool) -> None:
        if key not in self.types:
            self.types[key] = (
                type.with_shape(self.firsts[key].shape) if key in self.firsts else type
            )
        if is_write:
            self.written.add(key)
            if not self.types[key].shape_may_equal(type.shape):
                self.types[key] = self.types[key].joined(type)

    def variables(self, taken: set[str]) -> dict[Hashable, Variable]:
        found = {}
        for key, type in self.types.items():
            own = (
                key.shared_name if isinstance(key, ops.VariableHandle) else getattr(key, "name", "")
            )
            if key not in self.firsts and not type.is_static:
                raise Unsupported(f"the variable {own!r} has no first value and no fixed shape")
            first = self.firsts.get(key)
            if first is None:
                first = np.zeros(Value(type).static_shape, type.dtype.numpy)
                first = type.quant.quantize(first, type.dtype) if type.quant else first
            # The converter names a layer's state after the zeros that it began with.
            name = own if isinstance(key, ops.VariableHandle) else ""
            found[key] = Variable(free_name(name, taken), type, np.array(first))
        return found


def free_name(wanted: str, taken: set[str]) -> str:
    """`wanted` or one like it, for an input that carries state. It is added to `taken`."""
    name, number = wanted or "state_0", 0
    while name in taken or name + NEXT in taken:
        number += 1
        name = f"{wanted or 'state'}_{number}"
    taken.update((name, name + NEXT))
    return name


def _thread(graph: Graph, current: Values, survey: _Survey) -> None:
    """Have the graph read its variables from `current`, and leave their last values there."""
    successors: dict[Value, Value] = {}
    ordered: dict[Node, None] = {}
    for node in graph.nodes:
        node.inputs = tuple(successors.get(x, x) for x in node.inputs)
        with within(node):
            results = _without_state(node, current, survey)
        if results is None:
            ordered[node] = None
            continue
        successors.update(zip(node.outputs, results))
        made = [y for y in results if y not in survey.handles]
        made += [current[x] for x in node.operands if x.is_variable]
        made += [current[key] for key in _inner_variables(node, survey)]
        for new in nodes_behind(made, ordered):
            new.origin = new.origin or (node.origin and node.origin._replace(stored=None))
            ordered[new] = None
        for old, value in zip(node.outputs, results):
            value.name = value.name or old.name
    graph.outputs = [successors.get(y, y) for y in graph.outputs]
    graph.nodes = [*ordered, *nodes_behind(current.values(), ordered)]


def _inner_variables(node: Node, survey: _Survey) -> list[Hashable]:
    return list({key: None for graph in node.op.graphs for key in survey.touched.get(graph, ())})


def _without_state(node: Node, current: Values, survey: _Survey) -> Sequence[Value] | None:
    """What stands for the node's results, or None if it stays."""
    op = node.op
    if isinstance(op, ops.VariableHandle):
        return [node.output]
    if isinstance(op, ops.ReadVariable):
        return [build.reinterpret(current[survey.handles[node.inputs[0]]], node.output.quant)]
    if isinstance(op, ops.AssignVariable):
        key = survey.handles[node.inputs[0]]
        current[key] = build.reinterpret(node.inputs[1], survey.types[key].quant)
        return []
    if isinstance(op, ops.Recurrent):
        results, after = op.without_state(node, [current.get(x, x) for x in node.inputs])
        state = (node.inputs[at] for at in op.state_at)
        current.update((x, y) for x, y in zip(state, after) if x.is_variable)
        return results
    if op.graphs and op.graphs[0] in survey.touched:
        return _with_state_operands(node, current, survey)
    return None


def _with_state_operands(node: Node, current: Values, survey: _Survey) -> list[Value]:
    """A branch or loop takes the variables that it touches in place of handles, and gives them."""

    def data(values: Sequence[Value]) -> list[Value]:
        return [x for x in values if x not in survey.handles]

    op, keys = node.op, _inner_variables(node, survey)
    for graph in op.graphs:
        given = {key: Value(survey.types[key]) for key in keys}
        inner = {key: x.copy() for key, x in current.items() if x.is_constant} | given
        _thread(graph, inner, survey)
        graph.inputs, graph.outputs = data(graph.inputs) + list(given.values()), data(graph.outputs)
        if not (isinstance(op, ops.While) and graph is op.condition):
            graph.outputs += [inner[key] for key in keys]
        elif any(inner[key] is not given[key] for key in keys):
            raise Unsupported("its condition assigns a variable")
        graph.output_names, graph.stored = [y.name for y in graph.outputs], None
    arguments = [*data(node.inputs), *(current[key] for key in keys)]
    results = op.expand(*arguments) if isinstance(op, ops.Call) else None
    remaining = iter(results or op.results(*arguments))
    own = [y if y in survey.handles else next(remaining) for y in node.outputs]
    current.update(zip(keys, remaining))
    return own


def expose(entry: Entry, pairs: Mapping[Value, Value]) -> None:
    """Add inputs that carry state, each with the output that gives its next value."""
    graph, signatures = entry.graph, entry.model.signatures
    inputs = {x.name: at for at, x in enumerate(pairs, len(graph.inputs))}
    outputs = {x.name + NEXT: at for at, x in enumerate(pairs, len(graph.outputs))}
    for at, each in enumerate(signatures):
        if each.graph == entry.place:
            signatures[at] = each._replace(
                inputs={**each.inputs, **inputs}, outputs={**each.outputs, **outputs}
            )
    graph.inputs += pairs.keys()
    graph.outputs += pairs.values()
    graph.output_names += outputs


def interface_names(model: Model) -> set[str]:
    names = (entry.names(outputs=side) for entry in entry_points(model) for side in (False, True))
    return set().union(*names)


def _take_over_caches(model: Model) -> None:
    """An input that an operator writes to is state that the caller keeps."""
    for node in [node for node in model.main.nodes if isinstance(node.op, ops.CachedAttention)]:
        for cache in (node.inputs[at] for at in ops.CachedAttention.state_at):
            if not (cache.is_variable or cache.node):
                variable = Value(cache.type, cache.name)
                variable.is_variable = True
                edit.replace(model, cache, variable)
                if cache in model.main.inputs:
                    edit.drop_input(model, cache)


def lower_state(model: Model, context: Context) -> Counter[str]:
    if (mode := context.state_mode) is None:
        return Counter()
    if mode not in MODES:
        raise InvalidInput(f"--state takes io or reset, not {mode!r}")
    _take_over_caches(model)
    survey = _Survey(model)
    variables = survey.variables(interface_names(model))
    # A variable that nothing assigns after the first call is a weight.
    carried = {key: variables[key] for key in variables if key in survey.written and mode == "io"}
    for entry in entry_points(model):
        is_called = entry.signatures or not entry.place
        given = {key: Value(v.type, v.name) for key, v in carried.items() if is_called}
        current = {
            key: constant(v.first, v.type.dtype, v.type.quant) for key, v in variables.items()
        }
        current |= given
        _thread(entry.graph, current, survey)
        expose(entry, {x: current[key] for key, x in given.items()})
        fold.remove_dead_code(entry.graph, context)
    for variable in carried.values():
        context.state[variable.name] = variable.first
        context.state_pairs[variable.name + NEXT] = variable.name
    if carried:
        context.notes.append(
            f"state goes in as {listing(map(repr, context.state))}, after the other inputs, "
            f"and comes out as NAME{NEXT} in the same order"
        )
    return Counter(variables=len(variables)) + shapes.set_batch(model, context)
