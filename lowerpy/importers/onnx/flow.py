"""Build branches and loops from Python functions that make their bodies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lowerpy.errors import InvalidModel, NotKnown
from lowerpy.importers.onnx import operands
from lowerpy.importers.onnx.registry import Malformed, Pile
from lowerpy.ir import Graph, TensorType, Value, build, constant, ops, unknown
from lowerpy.ir.folding import folded

# Loops of up to this many steps and nodes are written out, since runtimes optimise only plain
# operators.
MAX_UNROLLED, MAX_UNROLLED_NODES = 32, 2048
# A While copies its variables at every step, so a long scan gathers its results in chunks of this
# many.
CHUNK = 64

# Brings a value, a sequence or None from the enclosing graph into the body.
Carry: TypeAlias = Callable[[Any], Any]
# (carry, index, state) -> (whether to go on, the next state, what this step adds to the results)
Step: TypeAlias = Callable[[Carry, Value, list[Any]], tuple[Value, Sequence[Any], Sequence[Value]]]


class Subgraph(NamedTuple):
    """A graph attribute. `build(carry, *arguments)` makes its nodes anew and gives its outputs."""

    name: str
    build: Callable[..., list[Any]]
    input_ranks: Sequence[int]  # As declared.
    size: int  # The number of nodes, at least 1.


def true() -> Value:
    return constant(True)


def _in_place(item: Any) -> Any:
    return item


class _Boundary:
    """The `Carry` of a closed graph: constants are copied in, and the rest become inputs."""

    def __init__(self) -> None:
        self.inputs: dict[Value, Value] = {}

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Pile):
            return Pile(map(self, item.parts), item.rest)
        if not isinstance(item, Value):
            return item and tuple(map(self, item))
        if item not in self.inputs:
            if (value := folded(item)).is_constant:
                return value.copy()
            self.inputs[item] = item.copy()
        return self.inputs[item]


def _tensors(items: Sequence[Any]) -> list[Value]:
    if not all(isinstance(item, Value) for item in items):
        raise NotKnown(
            "a sequence or optional cannot depend on a condition or count known only at run time"
        )
    return list(items)


def branch(condition: Value, first: Subgraph, second: Subgraph, notes: list[str]) -> list[Any]:
    """The outputs of `first` if `condition` holds, else those of `second`."""
    condition = build.as_scalar(condition)
    if condition.is_known:
        return (first if condition.data else second).build(_in_place)
    boundary, built, errors = _Boundary(), [], []
    for subgraph in (first, second):
        try:
            built.append((subgraph.name, _tensors(subgraph.build(boundary))))
        except Malformed:
            raise
        except InvalidModel as error:
            errors.append(error)
    if not built:
        raise errors[0]
    graphs = [Graph(boundary.inputs.values(), outputs, name) for name, outputs in built]
    if errors:
        notes.append(
            f"a branch of an If cannot run at these shapes and was left out ({errors[0]}); where "
            "the source would take it and fail, the result takes the other"
        )
        return list(graphs[0].inline(*boundary.inputs))
    return list(ops.If(graphs[0], graphs[1].copy()).results(condition, *boundary.inputs))


def loop(
    step: Step, state: Sequence[Any], count: Value, go: Value, size: int = 1
) -> tuple[list[Any], list[Value]]:
    """Take steps while `go` holds, `count` at most. The results are the last state and the stacked
    additions.

    `size` is about the number of nodes in a step.
    """
    has_sequences = not all(isinstance(item, Value) for item in state)
    # A loop that carries a sequence has no other form, so it may be longer.
    limit = (
        operands.MAX_PARTS if has_sequences else min(MAX_UNROLLED, MAX_UNROLLED_NODES // size or 1)
    )
    if count.is_known and 0 < count.data <= limit and go.is_known and go.data:
        current, going = list(state), go
        added: list[list[Value]] = []
        while going.is_known:
            if not going.data or len(added) == count.data:
                return current, [ops.TensorStack(0)(*parts) for parts in zip(*added)]
            going, after, additions = step(_in_place, build.ints(len(added)), current)
            current = list(after)
            added.append(_tensors(additions))
    capacity = max(build.scalar(count) or 0, 0)
    return (_while_appending if has_sequences else _while)(step, list(state), count, go, capacity)


def _extended(sequence: Any, rows: Value) -> Pile:
    """A sequence and, after it, the elements that each step of a loop gave."""
    pile = (
        sequence if isinstance(sequence, Pile) else Pile(build.unsqueeze(x, [0]) for x in sequence)
    )
    # After no step the rows do not tell their dynamic sizes, so earlier elements are asked first.
    shape = (rows.shape[0] * rows.shape[1], *rows.shape[2:])
    added = ops.TensorReshape()(rows, build.sizes(shape, *pile.parts, rows))
    return Pile([*pile.parts, build.shaped(added, shape)], pile.rest)


def _while_appending(
    step: Step, state: Sequence[Any], count: Value, go: Value, capacity: int
) -> tuple[list[Any], list[Value]]:
    """A loop that only appends to the sequences that it carries.

    What it appends is stacked like its results.
    """
    growing = {
        at: Pile([], object()) for at, item in enumerate(state) if isinstance(item, tuple | Pile)
    }

    def tensors(items: Sequence[Any]) -> list[Value]:
        return _tensors([item for at, item in enumerate(items) if at not in growing])

    def merged(values: Sequence[Value], piles: dict[int, Pile]) -> list[Any]:
        remaining = iter(values)
        return [piles.get(at) or next(remaining) for at in range(len(state))]

    def appending(carry: Carry, index: Value, values: list[Value]) -> Any:
        going, after, additions = step(carry, index, merged(values, growing))
        for at, before in growing.items():
            if not (
                isinstance(after[at], Pile) and after[at].rest is before.rest and after[at].parts
            ):
                raise NotKnown("a loop with a dynamic trip count can only append to a sequence")
        appended = [build.concat(after[at].parts, 0) for at in growing]
        return going, tensors(after), [*appended, *additions]

    values, stacked = _while(appending, tensors(state), count, go, capacity)
    piles = {at: _extended(state[at], rows) for at, rows in zip(growing, stacked)}
    return merged(values, piles), stacked[len(piles) :]


def _holds(type: TensorType, value: Value, varying: set[Any]) -> bool:
    """Whether a loop's variable of `type` can take `value`. Only `varying` sizes may change."""
    if type.shape is None or value.type.shape is None or len(type.shape) != value.rank:
        return type.shape is None
    return all(old == new or old in varying for old, new in zip(type.shape, value.shape))


def _while(
    step: Step, state: list[Value], count: Value, go: Value, capacity: int
) -> tuple[list[Value], list[Value]]:
    """`capacity` is the stacked results' row count if only `count` ends the loop, else 0."""
    types, varying = [x.type for x in state], set[Any]()
    while True:
        boundary, index, inner = (
            _Boundary(),
            Value(build.ints(0).type),
            [Value(type) for type in types],
        )
        going, after, additions = step(boundary, index, inner)
        after = _tensors(after)
        if len(after) != len(state):
            raise Malformed("its body does not give one result for each carried value")
        if all(_holds(type, y, varying) for type, y in zip(types, after)):
            break
        wider = [type.joined(y.type) for type, y in zip(types, after)]
        varying |= {
            n for old, new in zip(types, wider) for n in set(new.shape or ()) - set(old.shape or ())
        }
        types = wider

    # Each variable as (its first value, the body's input, the body's output).
    variables = [(build.ints(0), index, index + 1), *zip(state, inner, after)]
    counted = all(flag.is_known and flag.data for flag in (go, going))
    stacks = [_Stack(y, index, capacity if counted else 0, variables) for y in _tensors(additions)]
    flag, limit = Value(go.type), boundary(count)
    variables += [] if counted else [(go, flag, going)]
    variables += [(outer, x, x) for outer, x in boundary.inputs.items()]

    starts, inputs, outputs = zip(*variables)
    test = build.less(index, limit)
    condition = Graph(
        inputs, [test if counted else ops.EltwiseAnd()(test, flag)], "condition"
    ).copy()
    results = ops.While(condition, Graph(inputs, outputs, "body")).results(*starts)
    for result, type in zip(results[1:], types):
        result.type = type
    return list(results[1 : 1 + len(state)]), [stack.result(results) for stack in stacks]


class _Stack:
    """Gathers one value from each step of a While, in variables that it adds to the loop's.

    With a `capacity`, the result has that many rows, and those past the last step are zeros.
    """

    def __init__(self, y: Value, index: Value, capacity: int, variables: list[Any]) -> None:
        self.at, self.element, self.capacity = len(variables), y, capacity
        if capacity and y.type.is_static:
            rows = build.filled([capacity, *y.shape], 0, y.dtype)
            inner, start = Value(rows.type), build.vector([index, *[0] * y.rank])
            variables.append(
                (rows, inner, ops.TensorUpdateSlice()(inner, build.unsqueeze(y, [0]), start))
            )
            return
        # The elements pile up in a vector. It starts with a spare one, as runtimes mishandle empty
        # variables.
        inner = Value(TensorType(y.dtype, (unknown(),)))
        variables.append(
            (constant([0], y.dtype), inner, build.concat([inner, build.flattened(y)], 0))
        )
        if not y.type.is_static:
            shape = build.ints([size if isinstance(size, int) else 0 for size in y.shape])
            variables.append((shape, Value(shape.type), ops.TensorShape()(y)))

    def result(self, results: Sequence[Value]) -> Value:
        steps, rows, element = results[0], results[self.at], self.element
        if self.capacity and element.type.is_static:
            return rows
        shape = build.vector([steps, *element.static_shape] if element.type.is_static else [steps])
        shape = shape if element.type.is_static else build.concat([shape, results[self.at + 1]], 0)
        y = ops.TensorReshape()(build.slice_axis(rows, 0, 1), shape)
        if self.capacity:
            amounts = build.vector([0, self.capacity - steps, *[0, 0] * element.rank])
            y = ops.TensorConstantPad()(y, build.reshape(amounts, [y.rank, 2]))
        return build.shaped(y, [self.capacity or y.shape[0], *element.shape])


def scan(
    step: Callable[[Carry, list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]],
    state: Sequence[Value],
    sequences: Sequence[Value],
    size: int = 1,
) -> tuple[list[Value], list[Value]]:
    """`loop` along `sequences`, with `step(carry, state, rows) -> (state, additions)`."""
    steps, count = sequences[0].shape[0], build.length(sequences[0], 0)
    unstacked: dict[Value, Sequence[Value]] = {}

    def row(x: Value, index: Value) -> Value:
        if not index.is_known or not isinstance(rows := x.shape[0], int) or rows != steps:
            return ops.TensorGather()(x, index)
        if x not in unstacked:
            unstacked[x] = (
                ops.TensorUnstack(0, rows).results(x) if rows > 1 else [build.squeeze(x, [0])]
            )
        return unstacked[x][index.ints()[0]]

    def indexed(carry: Carry, index: Value, state: list[Value]) -> Any:
        return true(), *step(carry, state, [row(carry(x), index) for x in sequences])

    def chunk(outer: Carry, number: Value, state: list[Value]) -> Any:
        first = number * CHUNK

        def shifted(carry: Carry, index: Value, state: list[Value]) -> Any:
            return indexed(lambda x: carry(outer(x)), carry(first) + index, state)

        return true(), *_while(
            shifted, state, build.minimum(outer(count) - first, CHUNK), true(), CHUNK
        )

    if isinstance(steps, int) and steps <= 4 * CHUNK:
        return loop(indexed, state, count, true(), size)
    chunks = (count + (CHUNK - 1)) // CHUNK
    state, stacked = _while(chunk, list(state), chunks, true(), build.scalar(chunks) or 0)

    def unchunked(y: Value) -> Value:
        rows = build.flattened(y, *range(2, y.rank))
        y = ops.TensorSlice()(
            rows, build.ints([0] * rows.rank), build.vector([count, *[-1] * (rows.rank - 1)])
        )
        return build.shaped(y, [steps, *rows.shape[1:]])

    return state, list(map(unchunked, stacked))
