"""What fusion rules share: looking behind a value, and building a node again."""

from typing import Any, NamedTuple

from lowerpy.ir import Array, DType, Graph, Node, Op, TensorType, Value, constant, dims, ops
from lowerpy.ir.folding import evaluate_ahead
from lowerpy.ir.interpreter import evaluate_values
from lowerpy.passes.operands import data_operands

REARRANGING = (ops.Reshaping, ops.TensorTranspose)
# Rules look no further back than this, which keeps a sweep linear.
MAX_DEPTH = 8


def operands(value: Value, kind: Any, *, shared: bool = False) -> tuple[Value, ...]:
    """The inputs of the `kind` of op that makes `value`, or nothing.

    The op must have no fused activation and, unless `shared`, no other consumer.
    """
    node = value.node
    if node and isinstance(node.op, kind) and (shared or value.uses == 1):
        return () if getattr(node.op, "activation", None) else node.inputs
    return ()


def stored(value: Value) -> Value | None:
    """The constant that `value` is, or is dequantized from."""
    (source,) = operands(value, ops.Dequantize, shared=True) or (value,)
    return source if source.is_constant and not source.encoded else None


def real(value: Value) -> Array | None:
    """The real numbers in a float32 constant, however it is stored. Meant for small ones."""
    if value.dtype is not DType.FLOAT32 or stored(value) is None:
        return None
    return value.data if value.is_constant else evaluate_values([value])[0]


def number(value: Value) -> float | None:
    """The one real number in a float32 constant, if it has just one."""
    data = real(value) if value.size == 1 else None
    return None if data is None else float(data.item())


def again(
    node: Node, *inputs: Value | None, op: Op | None = None, like: Value | TensorType | None = None
) -> Value:
    """The node's result from other inputs or another op.

    It keeps the node's origin and its shape's symbols.
    """
    y = (op or node.op)(*inputs, like=like)
    y.type = y.type.with_shape(node.output.type.shape)
    assert y.node
    y.node.origin = node.origin
    return y


class Trail(NamedTuple):
    """The reshapes and transposes that lead from `source` to some value, in execution order."""

    source: Value
    steps: list[Node]

    @staticmethod
    def behind(value: Value, *, shared: bool = False) -> "Trail":
        """Unless `shared`, it stops at the first value that something else uses too."""
        steps: list[Node] = []
        while value.node and len(steps) < MAX_DEPTH and operands(value, REARRANGING, shared=shared):
            steps.append(value.node)
            value = value.node.inputs[0]
        return Trail(value, steps[::-1])

    def follow(self, axis: int) -> int | None:
        """Where an axis of the source ends up, unless it is split or merged on the way."""
        for step in self.steps:
            if isinstance(step.op, ops.TensorTranspose):
                axis = step.op.perm.index(axis)
                continue
            before, after = step.inputs[0].shape, step.output.shape
            place = (before[axis], dims.product(before[axis + 1 :]))
            found = [
                a for a in range(len(after)) if (after[a], dims.product(after[a + 1 :])) == place
            ]
            if not found:
                return None
            axis = found[-1]
        return axis

    def replay(self, value: Value) -> Value:
        """The same steps, from `value` in place of the source."""
        for step in self.steps:
            value = again(step, value, *step.inputs[1:])
        return value


def as_view(value: Value) -> Value:
    """A reshaped or transposed constant as a constant, which shares its bytes where NumPy can."""
    source, steps = Trail.behind(value, shared=True)
    data = source.data
    for step in steps:
        (data,) = evaluate_ahead(step, [data])
    return constant(data, value.dtype, value.quant, source.name) if steps else source


def drops_fraction(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Cast):
        return node.inputs[0].dtype.is_float and op.dtype.is_integer
    return isinstance(op, ops.EltwiseFloor | ops.EltwiseCeil | ops.EltwiseFloorDiv)


def passes_on(node: Node) -> bool:
    """Whether an error in an operand is one in the result, and not lost among many."""
    is_direct = node.op.only_moves or isinstance(node.op, ops.Eltwise | ops.TensorReduce)
    return is_direct and len(node.outputs) == 1 and node.output.dtype is DType.FLOAT32


def becoming_integers(graph: Graph) -> set[Value]:
    """The floats that are truncated later on, after arithmetic and moves at most."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if drops_fraction(node) or (not found.isdisjoint(node.outputs) and passes_on(node)):
            found.update(data_operands(node))
    return found
