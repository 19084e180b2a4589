"""How much of a difference mere rounding explains."""

import numpy as np

from lowerpy.ir import Array, DType, Graph, Value, ops
from lowerpy.ir.interpreter import Watch
from lowerpy.tools.verify.measure import magnitudes, peak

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
# The scores that a ranking reads are shaken more, so that each near tie falls the other way.
TIE_NOISE = 1e-4
DETECTING = ("NonMaxSuppression", "TFLite_Detection_PostProcess")
_RANKING = ("TensorArgReduce", "TensorTopK", *DETECTING)


def jitter(graph: Graph, seed: int) -> Watch:
    """The watch that rounds each sum and each quantized result a little differently, as another
    runtime would. An odd seed moves floats the opposite way to the even one before it.
    """
    random, sign = np.random.default_rng(seed // 2), (-1) ** seed
    ranked = {x for node in graph.nodes if node.op.name in _RANKING for x in node.operands}

    def disturb(value: Value, array: Array) -> Array:
        assert value.node
        op = value.node.op
        if value.quant and not value.node.inputs[op.moves] and not value.node.inputs[0].is_constant:
            low, high = value.dtype.bounds
            steps = random.choice(
                [-1, 0, 1], array.shape, p=[STEP_CHANCE / 2, 1 - STEP_CHANCE, STEP_CHANCE / 2]
            )
            return np.asarray(array + sign * steps * ((low < array) & (array < high))).astype(
                array.dtype
            )
        if not (value.dtype.is_float and array.size):
            return array
        noise: float | Array
        if isinstance(op, _SUMMING) and value.node.is_quantized:
            noise = peak(array) / 255  # A runtime rounds the other operand to 8 bits too.
        elif value in ranked:
            noise = TIE_NOISE * magnitudes(array)
        elif isinstance(op, _SUMMING):
            # A sum near zero errs as much as the others, since its terms are as large.
            sizes = magnitudes(array)
            share = 1e-3 if value.dtype is DType.FLOAT16 else FLOAT_NOISE
            noise = share * (sizes + np.median(sizes.ravel()[:: 1 + sizes.size // 4099]))
        else:
            return array
        shake = sign * (2 * random.random(array.shape, np.float32) - 1)
        return np.asarray(array + noise * shake, array.dtype)

    return disturb


def ranked_values(graph: Graph) -> set[Value]:
    """The values that depend on which of several scores is the best."""
    return values_after(
        graph, {node.outputs[0] for node in graph.nodes if node.op.name in _RANKING}
    )


def random_values(graph: Graph) -> set[Value]:
    return values_after(
        graph, {node.output for node in graph.nodes if isinstance(node.op, ops.Random)}
    )


def values_after(graph: Graph, values: set[Value]) -> set[Value]:
    for node in graph.nodes:
        if not values.isdisjoint(node.inputs + node.outputs):
            values.update(node.outputs)
    return values
