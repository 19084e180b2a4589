"""The reference interpreter: runs a graph in NumPy through each op's `evaluate`."""

import math
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any

import numpy as np

from lowerpy.errors import InvalidInput, InvalidModel, LowerpyError, Unsupported
from lowerpy.ir.graph import Graph
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Node, Value, constant

# The most that a run's tensors may take at one time, not counting the weights.
MAX_LIVE_BYTES = 8 * 2**30

# Sees each result of the outermost graph, and returns the array to go on with.
Watch = Callable[[Value, Array], Array]


def keeping(wanted: Container[Value], kept: dict[Value, Array]) -> Watch:
    """The watch that puts the wanted results in `kept`."""
    return lambda value, array: kept.setdefault(value, array) if value in wanted else array


class TooLarge(Unsupported):
    """A run would need more memory than it may have."""


def byte_count(type: TensorType) -> int:
    """The memory that a tensor takes unpacked, at the least."""
    sizes = (size for size in type.shape or () if isinstance(size, int))
    return math.prod(sizes) * (4 if type.quant else type.dtype.numpy.itemsize)


def require_room(needed: int) -> None:
    if needed > MAX_LIVE_BYTES:
        limit = MAX_LIVE_BYTES / 2**30
        raise TooLarge(
            f"it needs {needed / 2**30:,.1f} GiB of tensors, past the limit of {limit:g} GiB"
        )


class Interpreter:
    """Runs graphs. `state` holds variables, so it lasts from one call to the next.

    An op that needs the interpreter (control flow, state) defines
    `execute(interpreter, node, *stored arrays)` in place of `evaluate`.
    """

    def __init__(self) -> None:
        self.state: dict[Hashable, Any] = {}
        self._live_bytes = 0
        self._plans: dict[Graph, dict[Node, list[Value]]] = {}

    def run(self, graph: Graph, inputs: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        """The graph's outputs. Each tensor is freed after its last use."""
        if graph not in self._plans:
            self._plans[graph] = _last_uses(graph)
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        outside = self._live_bytes
        try:
            for node, done in self._plans[graph].items():
                results = self.run_node(node, [x and self._read(x, arrays) for x in node.inputs])
                for value, array in zip(node.outputs, results):
                    arrays[value] = array = watch(value, array) if watch else array
                    self._live_bytes += getattr(array, "nbytes", 0)
                for value in done:
                    self._live_bytes -= getattr(arrays.pop(value), "nbytes", 0)
        finally:
            self._live_bytes = outside
        return [self._read(value, arrays) for value in graph.outputs]

    def _read(self, value: Value, arrays: dict[Value, Array]) -> Array:
        if value in arrays:
            return arrays[value]
        if not value.is_constant or value.encoded:
            require_room(self._live_bytes + byte_count(value.type))
        if value.is_variable:
            # State is kept in real numbers, and the op that owns it updates it in place.
            if value not in self.state:
                self.state[value] = np.zeros(value.static_shape, np.float32)
            state: Array = self.state[value]
            return state
        if not value.is_constant:
            raise InvalidModel(f"{value} is read, but nothing gives it a value")
        return value.data

    def run_node(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        """The stored results of one node, from its stored operands."""
        try:
            require_room(self._live_bytes + sum(map(byte_count, _result_types(node, operands))))
            if execute := getattr(node.op, "execute", None):
                return list(execute(self, node, *operands))
            if node.is_quantized:
                return _run_quantized(node, operands)
            if (
                any(x and x.dtype is DType.FLOAT16 for x in node.inputs)
                and not node.inputs[node.op.moves]
            ):
                return compute_in_reals(node, operands)
            return node.op.compute(operands, node.outputs)
        except LowerpyError as error:
            error.within(node)
            raise
        except MemoryError:
            raise TooLarge(f"{node}: out of memory") from None
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            raise InvalidInput(f"{node}: {error}") from error


def real_numbers(value: Value, stored: Array) -> Array:
    """What a value's stored elements stand for.

    Half floats widen, as NumPy is slow and rough in them.
    """
    if value.quant and not value.is_variable:
        return value.quant.dequantize(stored)
    return stored.astype(np.float32) if value.dtype is DType.FLOAT16 else stored


def compute_in_reals(node: Node, operands: Sequence[Any]) -> list[Array]:
    results = node.op.compute(
        [x and real_numbers(x, a) for x, a in zip(node.inputs, operands)], node.outputs
    )
    with np.errstate(all="ignore"):
        return [
            y.quant.quantize(a, y.dtype) if y.quant else a for y, a in zip(node.outputs, results)
        ]


def _run_quantized(node: Node, operands: Sequence[Any]) -> list[Array]:
    from lowerpy.ir.kernels import (
        integer,  # It is built on the ops, and some of those on this module.
    )

    moved = node.inputs[node.op.moves]
    # An absent filler is a real zero, which is not a stored one.
    if moved and None not in moved and node.outputs[0].quant and node.keeps_storage:
        return node.op.compute(operands, [Value(y.type.with_dtype(y.dtype)) for y in node.outputs])
    exact = integer.evaluate(node, operands)
    return compute_in_reals(node, operands) if exact is None else [exact]


def _result_types(node: Node, operands: Sequence[Any]) -> list[TensorType]:
    """The results' types at the operands' actual sizes, which inference also checks."""
    types = [y.type for y in node.outputs]
    if node.op.graphs or node.op.has_effects or all(type.is_static for type in types):
        return types
    try:
        return node.op.result_types(
            [x and constant(a, x.dtype, x.quant) for x, a in zip(node.inputs, operands)]
        )
    except InvalidModel as error:
        raise InvalidInput(str(error)) from None


def _last_uses(graph: Graph) -> dict[Node, list[Value]]:
    """For each node in order, the results that nothing needs after it."""
    last = {
        value: node
        for node in graph.nodes
        for value in node.inputs + node.outputs
        if value and value.node
    }
    for value in graph.inputs + graph.outputs:
        last.pop(value, None)
    plan: dict[Node, list[Value]] = {node: [] for node in graph.nodes}
    for value, node in last.items():
        plan[node].append(value)
    return plan


def evaluate_values(values: Sequence[Value]) -> list[Array]:
    """The stored elements of values that depend on constants alone."""
    return Interpreter().run(Graph([], values), [])
