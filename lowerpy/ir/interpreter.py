"""The reference interpreter: runs a graph in NumPy through each op's `evaluate`."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lowerpy.errors import InvalidInput, LowerpyError
from lowerpy.ir.graph import Graph
from lowerpy.ir.types import Array
from lowerpy.ir.value import Node, Value


class Interpreter:
    """Runs graphs. `state` holds variables, so it lasts from one call to the next.

    An op that needs the interpreter (control flow, state) defines
    `execute(interpreter, node, *stored arrays)` in place of `evaluate`.
    """

    def __init__(self) -> None:
        self.state: dict[Hashable, Any] = {}

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        last_use = {value: node for node in graph.nodes for value in node.operands}
        last_use = {value: node for value, node in last_use.items() if value not in graph.outputs}
        for node in graph.nodes:
            operands = [x and self._read(x, arrays) for x in node.inputs]
            arrays.update(zip(node.outputs, self.run_node(node, operands)))
            for value in node.operands:
                if last_use.get(value) is node:
                    arrays.pop(value, None)
        return [self._read(value, arrays) for value in graph.outputs]

    def _read(self, value: Value, arrays: dict[Value, Array]) -> Array:
        if value.is_variable:
            # State is kept in real numbers, and the op that owns it updates it in place.
            state: Array = self.state.setdefault(value, np.zeros(value.static_shape, np.float32))
            return state
        return value.data if value.is_constant else arrays[value]

    def run_node(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        """The stored results of one node, from its stored operands."""
        try:
            if execute := getattr(node.op, "execute", None):
                return list(execute(self, node, *operands))
            if not node.is_quantized:
                return node.op.compute(operands, node.outputs)
            real = [
                x.quant.dequantize(array) if x and x.quant and not x.is_variable else array
                for x, array in zip(node.inputs, operands)
            ]
            results = node.op.compute(real, node.outputs)
            return [y.quant.quantize(a, y.dtype) if y.quant else a for y, a in zip(node.outputs, results)]
        except LowerpyError as error:
            error.within(node)
            raise
        except (ValueError, IndexError) as error:
            raise InvalidInput(f"{node}: {error}") from error


def evaluate_values(values: Sequence[Value]) -> list[Array]:
    """The stored elements of values that depend on constants alone."""
    return Interpreter().run(Graph([], values), [])
