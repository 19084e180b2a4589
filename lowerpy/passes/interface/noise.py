"""Random numbers for a target that has no random operator, from a counter and three tables.

onert's stateless kernel cannot serve: it fails on a dynamic shape.
"""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from lowerpy.ir import DType, Graph, Model, Node, TensorType, Value, build, constant, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import WithIdleNodes, expanding, rewrite, rule

# A number is the fraction of the sum of one entry from each table. The lengths are prime, so the
# stream repeats only after their product, and twice that still fits int32.
_LENGTHS = (1021, 1019, 1013)
PERIOD = math.prod(_LENGTHS)
_STEPS = 2**22  # Sums of three such fractions are exact in float32.
_COUNTER = TensorType(DType.INT32, (1,))


def _uniform(places: Value, generator: "np.random.Generator") -> Value:
    tables = (
        constant(generator.integers(_STEPS, size=n) / _STEPS, DType.FLOAT32) for n in _LENGTHS
    )
    first, *others = (ops.TensorGather()(table, places % len(table.data)) for table in tables)
    total = sum(others, first)
    return total - ops.EltwiseFloor()(total)


def _count(shape: Value) -> Value:
    return build.as_scalar(build.reduce(ops.ReduceFunc.PROD, build.as_index(shape), [0]))


def lower_random(model: Model, context: Context) -> Counter[str]:
    target, serials = context.target, itertools.count()
    if target.accelerator or target.has(ops.RandomUniform()):
        return Counter()
    if target.lenient and not context.state_mode:
        return Counter()  # Numbers that repeat are worth it only where a runtime needs them.

    @rule(ops.RandomUniform, ops.RandomNormal)
    def draw_from_tables(op: Any, shape: Value, *, node: Node, graph: Graph) -> Any:
        """random(shape)  ->  the next numbers of a fixed stream."""
        if not context.state_mode and graph not in model.graphs:
            return None  # Each round of a loop would draw the same ones.
        serial, counter, idle = next(serials), build.ints([0]), []
        if context.state_mode:
            handle, read = ops.VariableHandle("", f"random_{serial}"), ops.ReadVariable(_COUNTER)
            assign = ops.AssignVariable().node(handle(), (read(handle()) + _count(shape)) % PERIOD)
            idle = [*nodes_behind(assign.inputs, set(nodes_behind([shape]))), assign]
            counter = read(handle())
        if context.state_mode != "io":
            context.note(node, "it draws the same numbers on every call; --state io gives new ones")
        generator = np.random.default_rng([op.seed % 2**64, op.seed2 % 2**64, serial])
        places = counter + PERIOD - build.iota(_count(shape))
        y = _uniform(places, generator)
        if isinstance(op, ops.RandomNormal):
            radius = ops.EltwiseSqrt()(ops.EltwiseLog()(1 - y) * -2)
            y = radius * ops.EltwiseCos()(_uniform(places, generator) * (2 * np.pi))
        return WithIdleNodes([ops.TensorReshape()(y, build.as_index(shape))], idle)

    rules = [expanding(ops.Multinomial), draw_from_tables]
    return sum((rewrite(graph, rules, context) for graph in model.all_graphs()), Counter())
