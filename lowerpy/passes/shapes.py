"""Give the inputs other shapes, and infer the rest anew."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

import numpy as np

from lowerpy.errors import InvalidInput, InvalidModel, LowerpyError, Unsupported, listing
from lowerpy.ir import (
    DType,
    Graph,
    Model,
    Node,
    Size,
    TensorType,
    Value,
    build,
    constant,
    dims,
    ops,
)
from lowerpy.ir.edit import REPLACES
from lowerpy.ir.entries import Entry, ends_named, entry_points
from lowerpy.passes.batch import Batcher, swallows_batch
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
            shape = plain.pop(key)
            # An input that matches by its own name need not match again after a signature's key.
            matched |= {name: shape for name in found if name.partition(":")[2] not in found}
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
    changes: Counter[str] = Counter()
    types = {graph: [x.type for x in graph.inputs] for graph in model.graphs}
    names = [name for entry in entry_points(model) for name in entry.names()]
    for name, shape in spelled_out(context.input_shapes, names).items():
        if not (found := ends_named(model, name)):
            raise _no_such_input(name, [x for graph in model.graphs for x in graph.inputs])
        for graph, at in found:
            types[graph][at] = _pinned(graph.inputs[at], shape)
    for entry in entry_points(model):
        if model.extra.get(REPLACES):
            changes["retyped"] += _catch_up(entry.graph, context.notes)
        changes["retyped"] += _resize(entry, types[entry.graph], context.notes)
    return +changes if context.state_mode else changes + set_batch(model, context)


def set_batch(model: Model, context: Context) -> Counter[str]:
    """With --state this has to wait until the state is among the inputs."""
    if (batch := context.batch) is None:
        return Counter()
    if batch != "dynamic" and not (str(batch).isdecimal() and 0 < int(batch) < 2**31):
        raise InvalidInput(f"--batch takes a number from 1, or dynamic, not {batch!r}")
    if batch == "dynamic" and context.target.fixed_shapes:
        raise InvalidInput(f"{context.target.name} needs fixed shapes, so --batch needs a number")
    new = dims.unknown() if batch == "dynamic" else int(batch)
    called = [entry for entry in entry_points(model) if entry.signatures or not entry.place]
    retyped = sum(_set_batch(entry, new, context.state, context.notes) for entry in called)
    for x in model.main.inputs:
        if x.name in context.state and isinstance(rows := (x.type.shape or (None,))[0], int):
            first = np.atleast_1d(context.state[x.name])
            context.state[x.name] = np.resize(first, (rows, *first.shape[1:]))
    return +Counter(retyped=retyped)


def _catch_up(graph: Graph, notes: list[str]) -> int:
    """Infer anew what reads a tensor that an edit put in place of one with another shape."""
    edited = {x: x.extra[REPLACES] for x in graph.values() if REPLACES in x.extra}
    for x in edited:
        x.extra = {key: value for key, value in x.extra.items() if key != REPLACES}
    return _propagate(graph, edited, notes)


def _first_size(type: TensorType) -> Size | None:
    return type.shape[0] if type.shape and len(type.shape) > 1 else None


def _resize(entry: Entry, types: Sequence[TensorType], notes: list[str]) -> int:
    """A fixed size on axis 0 that changes is a batch, which constant shapes have to follow."""
    graph = entry.graph
    pairs = [(_first_size(x.type), _first_size(type)) for x, type in zip(graph.inputs, types)]
    changed = {(old, new) for old, new in pairs if isinstance(old, int) and old and old != new}
    is_time = any(getattr(node.op, "time_major", False) for node in graph.nodes if changed)
    if len(changed) != 1 or is_time:
        return retype(graph, types, notes)
    ((old, new),) = changed
    places = [at for at, pair in enumerate(pairs) if pair in changed]
    at_old_batch = [
        type.with_shape([old, *(type.shape or ())[1:]]) if at in places else type
        for at, type in enumerate(types)
    ]
    try:
        return _rebatch(entry, at_old_batch, places, new or 0, notes)
    except LowerpyError:
        if old == 1:
            raise
        return retype(graph, types, notes)  # The axis may well be no batch.


def _rebatch(
    entry: Entry, types: Sequence[TensorType], places: Sequence[int], new: Size, notes: list[str]
) -> int:
    """Give the inputs these types, and then those at `places` the new batch."""
    retype(graph := entry.graph.copy(), types, notes)
    inputs = [graph.inputs[at] for at in places]
    batcher = Batcher(graph, inputs, build.static_size(inputs[0], 0), new)
    batcher.run()
    vars(entry.graph).update(vars(graph))
    return len(batcher.batched)


def _set_batch(entry: Entry, new: Size, state: Container[str], notes: list[str]) -> int:
    graph = entry.graph
    olds = {_first_size(x.type) for x in graph.inputs if x.name not in state} - {None}
    fixed = {size for size in olds if isinstance(size, int)}
    if not olds or (fixed and len(olds) > 1):
        listed = listing(graph.inputs)
        raise InvalidInput(f"no batch is on axis 0 of all of {listed}; use --input-shape")
    places = [at for at, x in enumerate(graph.inputs) if x.type.shape and x.shape[0] in olds]
    places += [at for at, x in enumerate(graph.inputs) if x.name in state and at not in places]
    if fixed:
        return (
            0
            if olds == {new}
            else _rebatch(entry, [x.type for x in graph.inputs], places, new, notes)
        )

    def pinned(size: Size) -> list[TensorType]:
        shapes = (
            x.type.shape and [size if n in olds else n for n in x.shape] for x in graph.inputs
        )
        return [x.type.with_shape(shape) for x, shape in zip(graph.inputs, shapes)]

    # An exporter may declare the batch dynamic, and yet leave a 1 in the constant shapes.
    with suppress(InvalidModel):
        retype(trial := graph.copy(), pinned(new if isinstance(new, int) else 2), [])
        if not swallows_batch(trial):
            return retype(graph, pinned(new), notes) if isinstance(new, int) else 0
    return _rebatch(entry, pinned(1), places, new, notes)


def _no_such_input(name: str, inputs: Sequence[Value]) -> InvalidInput:
    known = listing((repr(x.name) for x in inputs), 12)
    return InvalidInput(f"the model has no input {name!r}; its inputs are {known}")


def retype(graph: Graph, input_types: Sequence[TensorType], notes: list[str]) -> int:
    """Infer in place whatever depends on an input whose type changes, and count those values."""
    before = {x: x.type for x, type in zip(graph.inputs, input_types) if x.type.shape != type.shape}
    for x, type in zip(graph.inputs, input_types):
        x.type = x.type.with_shape(type.shape)
    return _propagate(graph, before, notes)


def _propagate(graph: Graph, before: dict[Value, TensorType], notes: list[str]) -> int:
    """`before` has the earlier type of each value that has changed."""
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
