"""Build the model anew with Quantize and Dequantize pairs, which `make-integer` then fuses."""

from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

import numpy as np

from lowerpy.ir import (
    Activation,
    Array,
    DType,
    Graph,
    Model,
    Node,
    Origin,
    Quantization,
    Value,
    build,
    constant,
    ops,
)
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.quantization import (
    ResultScale,
    fixed_result,
    for_range,
    least_weight_scale,
    result_scale,
)
from lowerpy.passes.operands import data_positions
from lowerpy.tools.quantize import layers
from lowerpy.tools.quantize.calibration import Calibration
from lowerpy.tools.quantize.channels import Channels, buffer_of
from lowerpy.tools.quantize.form import Form
from lowerpy.tools.quantize.observe import Patches
from lowerpy.tools.quantize.placement import activations, inherits_scale
from lowerpy.tools.quantize.prepare import GATE_STEPS, GATED, SiLU

# Past these, a sigmoid is within half a step of its ends.
_SIGMOID_REACH = {8: 6.25, 16: 11.1}


class Precision(Enum):
    """How a node is computed. The value says so in the summary."""

    INTEGER = "integers"
    HYBRID = "8-bit weights, and data rounded at run time"
    WEIGHTS = "8-bit weights and float data"
    FLOAT = "float data"


class Scheme(NamedTuple):
    """All that decides a quantized model.

    Nodes without a precision are left as they are; lookups have WEIGHTS for an 8-bit table.
    """

    model: Model
    form: Form
    channels: Channels
    calibration: Calibration
    patches: dict[Node, Patches]
    precisions: dict[Node, Precision]
    quants: dict[Value, Quantization]

    @staticmethod
    def of(
        model: Model,
        form: Form,
        channels: Channels,
        calibration: Calibration,
        patches: dict[Node, Patches],
        precisions: dict[Node, Precision],
    ) -> "Scheme":
        quants = {
            x: for_range(low, high, form.dtype) for x, (low, high) in calibration.ranges.items()
        }
        for node, precision in precisions.items():
            if precision is Precision.INTEGER and result_scale(node.op) is ResultScale.FIXED:
                quants[node.output] = fixed_result(node.op, form.dtype)
            elif precision is Precision.INTEGER and inherits_scale(node):
                quants |= dict.fromkeys(node.outputs, quants[activations(node)[0]])
        return Scheme(model, form, channels, calibration, patches, precisions, quants)

    def with_precisions(self, precisions: dict[Node, Precision]) -> "Scheme":
        """Channels that are no longer rounded lose their factors."""
        rounded = []
        for node, precision in precisions.items():
            if precision is Precision.INTEGER:
                rounded += [*activations(node), *node.outputs]
            elif precision is Precision.HYBRID:
                rounded.append(node.inputs[0])
        channels, calibration = self.channels, self.calibration
        factors = np.where(channels.mask(rounded), channels.by_number(calibration.factors), 1)
        calibration = calibration._replace(factors=channels.by_tensor(factors))
        return self._replace(calibration=calibration, precisions=precisions)


def mark(scheme: Scheme) -> Model:
    """The scheme's model is not changed."""
    marker, marked = Marker(scheme), scheme.model.copy()
    marked.graphs = list(map(marker.graph, scheme.model.graphs))
    return marked


class Marker:
    def __init__(self, scheme: Scheme) -> None:
        self.form, self.precisions = scheme.form, scheme.precisions
        self.carried = scheme.channels.carried
        self.factors, self.means = scheme.calibration.factors, scheme.calibration.means
        self.quants, self.patches = scheme.quants, scheme.patches
        self.graphs: dict[Graph, Graph] = {}
        # What stands for each tensor: as it is, times its factors, and that rounded.
        self.as_is: dict[Value, Value] = {}
        self.with_factors: dict[Value, Value] = {}
        self.on_grid: dict[tuple[Value, Quantization], Value] = {}
        self.layers: dict[Node, tuple[Value, Value | None]] = {}
        self.dense: dict[Hashable, Node] = {
            buffer_of(node.inputs[1]): node
            for node, precision in scheme.precisions.items()
            if isinstance(node.op, ops.FullyConnected) and precision is not Precision.FLOAT
        }

    def graph(self, graph: Graph) -> Graph:
        if graph not in self.graphs:
            inputs = [x.copy() for x in graph.inputs]
            for x, new in zip(graph.inputs, inputs):
                self.as_is[x] = new
                if x in self.form.ends and x in self.quants:
                    self.as_is[x] = self.rounded(x)
            nodes: dict[Node, None] = {}
            for node in graph.nodes:
                for made in self.node(node):
                    for part in [*nodes_behind(made.inputs, nodes), made]:
                        part.origin = part.origin or node.origin
                        nodes[part] = None
            outputs = [
                self.rounded(y) if y in self.form.ends and y in self.quants else self.plain(y)
                for y in graph.outputs
            ]
            nodes |= dict.fromkeys(nodes_behind(outputs, nodes))
            new_graph = Graph(
                inputs, outputs, graph.name, nodes=nodes, output_names=graph.output_names
            )
            new_graph.stored = graph.stored
            self.graphs[graph] = new_graph
        return self.graphs[graph]

    def plain(self, x: Value) -> Value:
        if x not in self.as_is:
            new = self.with_factors.get(x)
            self.as_is[x] = x.copy() if new is None else new * (1 / self.factors[x])
            self.as_is[x].name = x.name
        return self.as_is[x]

    def scaled(self, x: Value) -> Value:
        if x in self.factors and x not in self.with_factors:
            self.with_factors[x] = self.plain(x) * self.factors[x]
        return self.with_factors[x] if x in self.factors else self.plain(x)

    def pair(self, x: Value, quant: Quantization) -> Value:
        node = ops.Quantize(self.form.dtype, quant).node(x)
        node.origin = Origin(x.name, "QUANTIZE")
        return ops.Dequantize()(node.output)

    def rounded(self, x: Value, quant: Quantization | None = None) -> Value:
        quant = quant or self.quants[x]
        if (x, quant) not in self.on_grid:
            self.on_grid[x, quant] = self.pair(self.scaled(x), quant)
        return self.on_grid[x, quant]

    def stored(self, data: Array, quant: Quantization | None = None) -> Value:
        dtype = self.form.dtype
        quant = quant or for_range(data.min(initial=0), data.max(initial=0), dtype)
        return ops.Dequantize()(constant(quant.quantize(data, dtype), dtype, quant))

    def node(self, node: Node) -> list[Node]:
        """The last of the nodes that stand for one."""
        precision = self.precisions.get(node)
        is_integer, is_layer = precision is Precision.INTEGER, isinstance(node.op, ops.Linear)
        if precision is Precision.WEIGHTS and not is_layer:
            results = [self.lookup(node)]
        elif isinstance(node.op, GATED):
            results = [self.gated(node, is_integer)]
        else:
            op = node.op.with_graphs(list(map(self.graph, node.op.graphs)))
            if is_integer and isinstance(op, ops.ReLU0To1) and self.saturates(node.output, 1):
                op = ops.ReLU()
            twin = Node(
                op, self.operands(node, precision), [y.type for y in node.outputs], node.origin
            )
            if not node.outputs:
                return [twin]
            results = list(twin.outputs)
        has_factors = self.carried[node] or (is_layer and precision)
        for y, new in zip(node.outputs, results):
            new.type, new.contents, new.extra = y.type, y.contents, y.extra
            is_scaled = has_factors and y in self.factors
            new.name = f"{y.name} (equalized)" if is_scaled and y.name else y.name
            if is_integer:
                name, new.name = new.name, ""
                self.on_grid[y, self.quants[y]] = new = self.pair(new, self.quants[y])
                assert new.node
                new.node.inputs[0].name = name
            (self.with_factors if is_scaled else self.as_is)[y] = new
        return [new.node for new in results if new.node]

    def saturates(self, y: Value, top: float) -> bool:
        quant = self.quants[y]
        return bool(quant.quantize(np.array(top), self.form.dtype) == self.form.dtype.bounds[1])

    def operands(self, node: Node, precision: Precision | None) -> list[Value | None]:
        is_integer, passed = precision is Precision.INTEGER, self.carried[node]
        if precision and isinstance(node.op, ops.Linear):
            w, bias = self.weights(node)
            is_widened = w.quant and precision is not Precision.HYBRID
            x = self.rounded(node.inputs[0]) if is_integer else self.scaled(node.inputs[0])
            rest = [x and self.plain(x) for x in node.inputs[3:]]
            return [x, ops.Dequantize()(w) if is_widened else w, bias, *rest]
        inputs, data = [], data_positions(node) if is_integer or passed else ()
        is_join = is_integer and result_scale(node.op) is ResultScale.SAME
        quant = self.quants[node.outputs[0]] if is_join else None
        for at, x in enumerate(node.inputs):
            if x is None or at not in data:
                inputs.append(x and self.plain(x))
            elif x.is_constant:
                is_term = passed and isinstance(node.op, ops.EltwiseAdd | ops.EltwiseSub)
                numbers = x.data * self.factors.get(node.outputs[0], 1) if is_term else x.data
                inputs.append(self.stored(numbers, quant) if is_integer else constant(numbers))
            elif is_integer:
                inputs.append(self.rounded(x, quant))
            else:
                inputs.append(self.scaled(x) if x in passed else self.plain(x))
        return inputs

    def weights(self, layer: Node) -> tuple[Value, Value | None]:
        """The layer's weights and bias."""
        if layer in self.layers:
            return self.layers[layer]
        (x, w, bias, *_), y, precision = layer.inputs, layer.output, self.precisions[layer]
        before, after = self.factors.get(x), self.factors.get(y)
        if precision is Precision.FLOAT and before is None and after is None:
            return self.plain(w), bias and self.plain(bias)
        blocks = layers.scaled(layers.blocks(layer), before, after)
        shifts = np.zeros(len(blocks) * blocks.shape[1]) + (bias.data.ravel() if bias else 0)
        shifts *= self.factors.get(y, 1)
        if precision is Precision.FLOAT:
            new = constant(layers.as_stored(layer, blocks), name=w.name)
        elif precision is Precision.HYBRID and self.form.blocks:
            new = layers.in_blocks(blocks.reshape(w.static_shape), self.form.blocks, w.name)
        else:
            least: Array | float = 0
            if precision is Precision.INTEGER:
                least = least_weight_scale(self.form.dtype, self.quants[x], self.quants[y], shifts)
            moments = layers.moments(layer, before, self.means.get(x), self.patches.get(layer))
            new, correction = layers.rounded_layer(
                layer, blocks, self.form.weight_type, least, *moments
            )
            shifts += correction
        self.layers[layer] = new, constant(shifts, DType.FLOAT32, name=bias.name if bias else "")
        return self.layers[layer]

    def table(self, lookup: Node) -> tuple[Value, Array | None]:
        """The stored table, and factors for its columns. A tied one has its dense layer's bytes."""
        table = lookup.inputs[0]
        layer = self.dense.get(buffer_of(table))
        if layer and layer.output not in self.factors and self.form.per_channel:
            factors = self.factors.get(layer.inputs[0])
            columns = None if factors is None else np.resize(factors, table.static_shape[1])
            return self.weights(layer)[0], columns
        integers, quant = layers.rounded(table.data, DType.INT8)
        return constant(integers, DType.INT8, quant, table.name), None

    def lookup(self, node: Node) -> Value:
        stored, columns = self.table(node)
        rows = node.op(ops.Dequantize()(stored), self.plain(node.inputs[1]))
        return rows if columns is None else rows * columns

    def gated(self, node: Node, is_integer: bool) -> Value:
        """f(x) * factors  ->  z * gate(z / factors), for z = x * factors."""
        (source,), dtype = node.inputs, self.form.dtype
        factors, is_silu = self.factors.get(source), isinstance(node.op, SiLU)
        if is_integer:
            x = self.rounded(source)
        else:
            factors = factors if self.carried[node] else None
            x = self.plain(source) if factors is None else self.scaled(source)
        if factors is None and not is_silu and (not is_integer or self.form.has_kernel(node)):
            return node.op(x)
        slopes = np.array(1 if is_silu else 1 / 6, np.float32) / (1 if factors is None else factors)
        if not is_integer:
            z = x if factors is None else x * slopes
            return x * (ops.Sigmoid()(z) if is_silu else build.clip(z + 0.5, 0, 1))
        if not is_silu:
            return x * self.line(x, slopes, 0.5, (0, 1))
        reach = _SIGMOID_REACH[dtype.bits]
        z = x if factors is None else self.line(x, slopes, 0, (-reach, reach))
        return x * self.pair(ops.Sigmoid()(z), fixed_result(ops.Sigmoid(), dtype))

    def line(self, x: Value, slopes: Array, shift: float, bounds: tuple[float, float]) -> Value:
        """x * slopes + shift, saturating at `bounds`."""
        dtype, relu = self.form.dtype, Activation.RELU if bounds[0] == 0 else None
        if slopes.size > 1 and len(x.type.shape or ()) == 4 and self.form.per_channel:
            # One depthwise layer is faster than a product and a sum, and rounds once.
            quant = Quantization(slopes.max() / GATE_STEPS)
            w = constant(quant.quantize(slopes.reshape(1, 1, 1, -1), DType.INT8), quant=quant)
            shifts = constant(np.full(slopes.size, shift, np.float32))
            y = ops.DepthwiseConv2D(activation=relu)(x, ops.Dequantize()(w), shifts)
        else:
            y = x * self.stored(slopes, Quantization(slopes.max() / GATE_STEPS))
            if shift:
                y = self.pair(y, for_range(bounds[0] - shift, bounds[1] - shift, dtype))
                y = ops.EltwiseAdd(activation=relu)(y, self.stored(np.array(shift, np.float32)))
        return self.pair(y, for_range(*bounds, dtype))
