"""How much of a difference mere rounding explains."""

import numpy as np

from lowerpy.ir import Array, DType, Graph, Value, ops
from lowerpy.ir.interpreter import Watch

# How far two right float32 kernels are apart after a long sum, and how often two integer kernels
# are by a step.
FLOAT_NOISE, STEP_CHANCE = 4e-6, 0.1
_SUMMING = (
    ops.Linear,
    ops.MatMul,
    ops.Reduce,
    ops.ReduceMean,
    ops.TensorReduce,
    ops.Standardize,
    ops.Gemm,
    ops.RFFT2D,
)
_RANKING = ("TensorArgReduce", "TensorTopK", "NonMaxSuppression", "TFLite_Detection_PostProcess")


def jitter(seed: int) -> Watch:
    """The watch that rounds each sum and each quantized result a little differently, as another
    runtime would.
    """
    random = np.random.default_rng(seed)

    def disturb(value: Value, array: Array) -> Array:
        assert value.node
        op = value.node.op
        if value.quant and not value.node.inputs[op.moves] and not value.node.inputs[0].is_constant:
            low, high = value.dtype.bounds
            steps = random.choice(
                [-1, 0, 1], array.shape, p=[STEP_CHANCE / 2, 1 - STEP_CHANCE, STEP_CHANCE / 2]
            )
            return np.asarray(array + steps * ((low < array) & (array < high))).astype(array.dtype)
        if value.dtype.is_float and isinstance(op, _SUMMING):
            if value.node.is_quantized:  # A runtime rounds the other operand to 8 bits too.
                noise = float(np.abs(array).max(initial=0)) / 255
                return np.asarray(array + noise * random.uniform(-1, 1, array.shape), array.dtype)
            noise = 1e-3 if value.dtype is DType.FLOAT16 else FLOAT_NOISE
            return np.asarray(array * (1 + noise * random.uniform(-1, 1, array.shape)), array.dtype)
        return array

    return disturb


def ranked_values(graph: Graph) -> set[Value]:
    """The values that depend on which of several scores is the best."""
    return _after(graph, {node.outputs[0] for node in graph.nodes if node.op.name in _RANKING})


def random_values(graph: Graph) -> set[Value]:
    return _after(graph, {node.output for node in graph.nodes if isinstance(node.op, ops.Random)})


def _after(graph: Graph, values: set[Value]) -> set[Value]:
    for node in graph.nodes:
        if not values.isdisjoint(node.inputs + node.outputs):
            values.update(node.outputs)
    return values
