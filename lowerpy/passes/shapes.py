"""Give the inputs other shapes, and infer the rest anew."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from lowerpy.errors import InvalidInput, InvalidModel, LowerpyError, Unsupported
from lowerpy.ir import DType, Graph, Model, Node, TensorType, Value, constant, dims, ops
from lowerpy.ir.entries import ends_named, entry_points
from lowerpy.passes.manager import Context, Pass


def spelled_out(
    shapes: Mapping[str, Sequence[int]], names: Sequence[str]
) -> Mapping[str, Sequence[int]]:
    """`shapes` for each of the `names` that a key with * or ? matches. A plain key wins."""
    matched: dict[str, Sequence[int]] = {}
    plain = dict(shapes)
    for key in [key for key in shapes if key not in names]:
        pattern = re.escape(key).replace(r"\*", ".*").replace(r"\?", ".")
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            matched |= dict.fromkeys(found, plain.pop(key))
    return {name: shape for name, shape in matched.items() if name not in plain} | plain


def pinned_types(inputs: Sequence[Value], shapes: Mapping[str, Sequence[int]]) -> list[TensorType]:
    """The types of `inputs` with the shapes that the user gave by name.

    A size of -1 stays as it is.
    """
    names = [x.name for x in inputs]
    shapes = spelled_out(shapes, names)
    if unknown := [name for name in shapes if name not in names]:
        raise _no_such_input(unknown[0], inputs)
    return [_pinned(x, shapes[x.name]) if x.name in shapes else x.type for x in inputs]


def _pinned(x: Value, shape: Sequence[int]) -> TensorType:
    old = x.type.shape
    if old is not None and len(old) != len(shape):
        raise InvalidInput(
            f"input {x} has rank {len(old)}, so it cannot take the shape {list(shape)}"
        )
    if not all(-1 <= size < 2**31 for size in shape):
        raise InvalidInput(f"the shape {list(shape)} for input {x.name!r} has a size out of range")
    kept = old or [dims.unknown() for _ in shape]
    return x.type.with_shape(was if size == -1 else int(size) for was, size in zip(kept, shape))


def infer_shapes(model: Model, context: Context) -> Counter[str]:
    types = {graph: [x.type for x in graph.inputs] for graph in model.graphs}
    names = [name for entry in entry_points(model) for name in entry.names()]
    for name, shape in spelled_out(context.input_shapes, names).items():
        if not (found := ends_named(model, name)):
            raise _no_such_input(name, [x for graph in model.graphs for x in graph.inputs])
        for graph, at in found:
            types[graph][at] = _pinned(graph.inputs[at], shape)
    retyped = sum(retype(graph, types[graph], context.notes) for graph in model.graphs)
    return +Counter(retyped=retyped)


def _no_such_input(name: str, inputs: Sequence[Value]) -> InvalidInput:
    known = ", ".join(repr(x.name) for x in inputs)
    return InvalidInput(f"the model has no input {name!r}; its inputs are {known}")


def retype(graph: Graph, input_types: Sequence[TensorType], notes: list[str]) -> int:
    """Infer in place whatever depends on an input whose type changes, and count those values."""
    before = {x: x.type for x, type in zip(graph.inputs, input_types) if x.type.shape != type.shape}
    for x, type in zip(graph.inputs, input_types):
        x.type = x.type.with_shape(type.shape)
    for node in graph.nodes if before else ():
        if before.keys().isdisjoint(node.inputs):
            continue
        try:
            _specialize(node, before, notes)
            results = node.rebuilt(*node.inputs)
        except LowerpyError as error:
            error.within(node)
            raise
        for value, result in zip(node.outputs, results):
            if result.type.shape != value.type.shape or result.contents is not None:
                before[value] = value.type
                value.type, value.contents = result.type, result.contents
    return len(before)


def _specialize(node: Node, before: Mapping[Value, TensorType], notes: list[str]) -> None:
    """Fit the node's subgraphs to its operands.

    They are copied, as other nodes may call them too.
    """

    def fitted(graph: Graph, types: Sequence[TensorType]) -> Graph:
        retype(graph := graph.copy(), types, notes)
        return graph

    op, types = node.op, [x.type for x in node.operands]
    if isinstance(op, ops.Opaque):
        if resized := [x for x in node.operands if not before.get(x, x.type).may_equal(x.type)]:
            raise Unsupported(
                f"lowerpy does not model this operator, so it cannot resize its input {resized[0]}"
            )
    elif isinstance(op, ops.Call):
        node.op = op.replace(body=fitted(op.body, types))
    elif isinstance(op, ops.While):
        body = fitted(op.body, types)
        while not all(map(_covers, types, body.outputs)):
            types = [type.joined(y.type) for type, y in zip(types, body.outputs)]
            body = fitted(op.body, types)
        node.op = ops.While(fitted(op.condition, types), body)
    elif isinstance(op, ops.If):
        branches, errors = {}, []
        for taken, branch in zip((True, False), op.graphs):
            try:
                branches[taken] = fitted(branch, types[1:])
            except InvalidModel as error:
                errors.append(error)
        condition = node.inputs[0]
        if not branches or (condition.is_known and bool(condition.data.item()) not in branches):
            raise errors[0]
        if errors:
            ((taken, branch),) = branches.items()
            notes.append(
                f"{node}: one branch cannot run at these shapes and was left out ({errors[0]})"
            )
            node.inputs = (constant(taken, DType.BOOL), *node.inputs[1:])
            branches[not taken] = branch
        node.op = ops.If(branches[True], branches[False])
    elif isinstance(op, ops.AssignVariable) and not before.get(node.inputs[1], types[1]).may_equal(
        types[1]
    ):
        raise Unsupported("the state that it keeps would change its shape")


def _covers(type: TensorType, value: Value) -> bool:
    """Whether a loop's variable, so typed, can hold what the body makes of it."""
    shape = value.type.shape
    if type.shape is None or shape is None or len(shape) != len(type.shape):
        return type.shape is None
    return all(a == b or not isinstance(a, int) for a, b in zip(type.shape, shape))


PASS = Pass(
    "infer-shapes",
    "pin or change the inputs' shapes and infer all others",
    infer_shapes,
    optional=False,
)
