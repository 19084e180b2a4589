"""Measure the noise that each rounding puts on the outputs, as a share of their power."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lowerpy.ir import Array, Graph, Model, Node, Value, ops
from lowerpy.ir.interpreter import real_numbers
from lowerpy.ir.kernels.hybrid import RoundingInterpreter, rounded
from lowerpy.tools.data import Sample
from lowerpy.tools.quantize.gradients import Arrays, trace
from lowerpy.tools.quantize.marking import Marker, Precision, Scheme
from lowerpy.tools.quantize.observe import Statistics, observe
from lowerpy.tools.quantize.placement import activations, inherits_scale
from lowerpy.tools.quantize.prepare import GATED
from lowerpy.tools.quantize.request import layer_name


class Damage(NamedTuple):
    """That of rounding each tensor, and that which a node does itself at each precision."""

    tensors: dict[Value, float]
    nodes: dict[tuple[Node, Precision], float]

    def by_layer(self, precisions: dict[Node, Precision]) -> dict[str, float]:
        """A tensor counts for the integer node that makes it, or else for the first to read it."""
        found, counted = dict[str, float](), set[Value]()
        for node, precision in precisions.items():
            noise = self.nodes.get((node, precision), 0.0)
            if precision is Precision.INTEGER:
                own = [*activations(node), *(() if inherits_scale(node) else node.outputs)]
                noise += sum(self.tensors.get(x, 0) for x in own if x not in counted)
                counted.update(own, node.outputs)
            found[layer_name(node)] = found.get(layer_name(node), 0) + noise
        return _worst_first(found)


def _worst_first(damage: dict[str, float]) -> dict[str, float]:
    return dict(sorted((pair for pair in damage.items() if pair[1]), key=lambda pair: -pair[1]))


class _Meter:
    """A few samples tell the effect of the error as a whole only roughly, so that of independent
    errors of the same sizes serves as a floor.
    """

    def __init__(self) -> None:
        self.sums: dict[Hashable, Array] = {}
        self.runs = Counter[Hashable]()

    def add(self, key: Hashable, gradient: Array, error: Array) -> None:
        effects = np.nan_to_num(gradient * error, posinf=0, neginf=0)
        self.sums[key] = self.sums.get(key, 0) + np.array(
            [float(effects.sum()) ** 2, np.vdot(effects, effects)]
        )
        self.runs[key] += 1

    def __getitem__(self, key: Hashable) -> float:
        return float(self.sums[key].max() / self.runs[key]) if key in self.sums else 0


def measure_damage(
    scheme: Scheme, samples: Iterable[Sample], seen: dict[Value, Statistics], all_precisions: bool
) -> Damage:
    marker, meter, dtype = Marker(scheme), _Meter(), scheme.form.dtype
    factors, random = scheme.calibration.factors, np.random.default_rng(0)

    @cache
    def weights(layer: Node) -> list[Any]:
        return [x and real_numbers(x, x.data) for x in marker.weights(layer)]

    table = cache(marker.table)
    gates = {
        x: reader
        for graph in scheme.model.all_graphs()
        for x, (reader, *others) in graph.consumers().items()
        if isinstance(reader.op, ops.Unary) and not others and x not in graph.outputs
    }

    def results(node: Node, arrays: Arrays) -> Iterator[tuple[Precision, Array]]:
        """The node's result, from exact operands and before it is rounded."""
        x, y = node.inputs[0], node.outputs[0]
        if isinstance(node.op, ops.Linear):
            data = arrays[x] * factors.get(x, 1)
            rest = [x and arrays.get(x, x.contents) for x in node.inputs[3:]]
            is_hybrid = scheme.precisions[node] is Precision.HYBRID
            if not is_hybrid:
                found = node.op.evaluate(data, *weights(node), *rest) / factors.get(y, 1)
                yield from ((Precision.INTEGER, found), (Precision.WEIGHTS, found))
            if is_hybrid or (all_precisions and isinstance(node.op, ops.FullyConnected)):
                rows = data.reshape(-1, node.inputs[1].static_shape[1])
                data = rounded(rows, by_block=is_hybrid).reshape(data.shape)
                yield Precision.HYBRID, node.op.evaluate(data, *weights(node)) / factors.get(y, 1)
        elif isinstance(node.op, GATED):
            gate_error = random.uniform(-1, 1, arrays[x].shape) * 0.7 / 2**dtype.bits
            yield Precision.INTEGER, arrays[y] + arrays[x] * gate_error * (arrays[x] > -3)
        elif scheme.precisions[node] is Precision.WEIGHTS:
            (stored, columns), indices = table(node), node.inputs[1]
            at = arrays.get(indices, indices.contents)
            assert stored.quant
            rows = stored.data[at] * stored.quant.scale[at][..., None]
            yield Precision.WEIGHTS, rows if columns is None else rows * columns

    def visit(graph: Graph, arrays: Arrays, gradients: Arrays) -> None:
        for x in filter(scheme.quants.__contains__, gradients):
            quant, own = scheme.quants[x], factors.get(x, 1)
            found = quant.dequantize(quant.quantize(arrays[x] * own, dtype)) / own
            # A gate's slope is no guide once clipping brings a value out of its flat part.
            gate = gates.get(x)
            if gate and gate.output in gradients:
                error = gate.op.evaluate(found) - arrays[gate.output]
                meter.add(x, gradients[gate.output], error)
            else:
                meter.add(x, gradients[x], found - arrays[x])
        for node in graph.nodes:
            if node in scheme.precisions and (y := node.outputs[0]) in gradients:
                for precision, found in results(node, arrays):
                    meter.add((node, precision), gradients[y], found - arrays[y])

    trace(scheme.model, samples, seen, visit)
    keys = [(node, precision) for node in scheme.precisions for precision in Precision]
    return Damage({x: meter[x] for x in scheme.quants}, {key: meter[key] for key in keys})


def damage_by_comparing(reference: Model, model: Model, samples: list[Sample]) -> dict[str, float]:
    """By layer, for any model that has kept its tensors' names and the types of its inputs.

    After each layer the float model's result takes the place of the one found.
    """
    meter, pending = _Meter(), iter(samples)

    def visit(graph: Graph, arrays: Arrays, gradients: Arrays) -> None:
        if graph not in reference.graphs:
            return
        layers = {
            y.name: y
            for y in gradients
            if y.name and isinstance(y.op, ops.Linear | ops.TensorGather)
        }

        def compare(value: Value, found: Array) -> Array:
            y = layers.get(value.name)
            if (
                not (y and y.node)
                or arrays[y].shape != found.shape
                or arrays[y].dtype != found.dtype
            ):
                return found
            meter.add(layer_name(y.node), gradients[y], found - arrays[y])
            return arrays[y]

        sample = next(pending)
        RoundingInterpreter().run(model.graphs[sample.entry], sample.arrays, compare)

    if all(
        x.dtype is own.dtype
        for a, b in zip(model.graphs, reference.graphs)
        for x, own in zip(a.inputs, b.inputs)
    ):
        trace(reference, samples, observe(reference, samples).seen, visit)
    return _worst_first({str(name): meter[name] for name in meter.sums})
