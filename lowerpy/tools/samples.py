"""Inputs for a model: checking those that a user gives, and making up valid ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lowerpy.errors import InvalidInput, Unsupported, within
from lowerpy.ir import Array, DType, Graph, Model, Node, Value, ops
from lowerpy.ir.interpreter import Interpreter, byte_count, require_room
from lowerpy.ir.op import FIRST

Inputs = Sequence[Any] | Mapping[str, Any]
Shape = tuple[int, ...]

_SUMS = (ops.Reduce, ops.TensorReduce)
_SHAPE_OPERANDS = {
    ops.TensorReshape: 1,
    ops.TensorBroadcast: 1,
    ops.TensorFill: 0,
    ops.TransposedConv2D: 3,
}


def by_position(model: Model, inputs: Inputs, graph: int = 0) -> dict[int, Any]:
    """`inputs` by their positions.

    A signature's name for an input is as good as the tensor's own.
    """
    values = model.graphs[graph].inputs
    listing = ", ".join(map(repr, values)) or "none"
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(values):
            raise InvalidInput(
                f"{len(inputs)} inputs were given, but the model takes {len(values)}: {listing}"
            )
        return dict(enumerate(inputs))
    positions = {
        name: at
        for entry in model.signatures
        if entry.graph == graph
        for name, at in entry.inputs.items()
    }
    positions |= {x.name: at for at, x in enumerate(values)}
    if unknown := [name for name in inputs if name not in positions]:
        raise InvalidInput(f"the model has no input {unknown[0]!r}; its inputs are {listing}")
    return {positions[name]: data for name, data in inputs.items()}


def checked(x: Value, data: Any) -> Array:
    """`data` as an array that `x` can take.

    Python's own numbers and lists take the input's type.
    """
    wanted = x.dtype.numpy
    try:
        array = np.asarray(data)
        is_untyped = not isinstance(data, np.ndarray | np.generic) and (
            array.dtype.kind != "f" or wanted.kind == "f"
        )
        if is_untyped or (x.dtype is DType.STRING and array.dtype.kind in "SU"):
            array = np.array(data, wanted)
    except (ValueError, OverflowError, TypeError) as error:
        raise InvalidInput(f"input {x} cannot take this data: {error}") from None
    if array.dtype != wanted:
        cure = f"use .astype(numpy.{wanted})"
        if x.quant and x.quant.per_tensor and array.dtype.kind == "f":
            cure = f"give round(real / {x.quant.scale.item():.6g}) + {x.quant.zero_point.item()}"
        raise InvalidInput(f"input {x} needs {wanted}, not {array.dtype}; {cure}")
    if not x.type.shape_may_equal(array.shape):
        raise InvalidInput(f"input {x} cannot take the shape {list(array.shape)}")
    return array


class Sampler:
    """Makes seeded random inputs for a graph, within what the ops that read them allow."""

    def __init__(self, graph: Graph, seed: int = 0) -> None:
        self.graph, self.random = graph, np.random.default_rng(seed)
        self.consumers, self.shortest_row = graph.consumers(), 0
        self.noise_scales = list(self._noise_scales())

    def draw(
        self, shapes: Sequence[Shape], given: Mapping[int, Array], positive: bool = False
    ) -> list[Array]:
        """Every input: as `given` at its position, or made up.

        Floats are within +-1, or from 0.5 to 1.
        """
        with within("the inputs"):
            require_room(
                sum(
                    byte_count(x.type.with_shape(shape))
                    for x, shape in zip(self.graph.inputs, shapes)
                )
            )
        self.shortest_row = min((shape[1] for shape in shapes if len(shape) == 2), default=0)
        inputs = enumerate(zip(self.graph.inputs, shapes))
        return [
            given[at] if at in given else self._one(x, shape, positive) for at, (x, shape) in inputs
        ]

    def _one(self, x: Value, shape: Shape, positive: bool) -> Array:
        dtype = x.dtype.numpy
        if dtype.kind in "fc":
            unit = np.asarray(self.random.random(shape, np.float32))
            scales = [places for source, places in self.noise_scales if source is x]
            is_setting = scales or (
                unit.size == 1 and len(self.graph.inputs) > 1
            )  # Such as a speed.
            array = np.asarray(0.5 + 0.5 * unit if positive or is_setting else 2 * unit - 1, dtype)
            for places in scales:
                array.flat[places] = 0
            return array
        if dtype.kind not in "iub":
            raise Unsupported(f"cannot make up data for input {x}; give it yourself")
        if x.dtype is DType.BOOL:
            # A mask that hides everything gives no numbers, and which value hides is not known.
            return np.asarray(np.indices(shape).sum(0) % 3 == 1)
        low, high = x.dtype.bounds if x.quant else self._range(x, shape)
        return np.asarray(self.random.integers(low, high, shape, dtype, endpoint=True))

    def _range(self, x: Value, shape: Shape) -> tuple[Any, Any]:
        """The least and greatest valid value of an integer input, by what it is used for."""
        rows = []
        for value, node in self._uses(x):
            op, inputs = node.op, node.inputs
            if isinstance(op, ops.TensorGather) and value is inputs[1] and inputs[0].type.shape:
                rows.append(inputs[0].shape[op.axis])
            elif (
                isinstance(op, ops.EmbeddingLookup) and value is inputs[0] and inputs[1].type.shape
            ):
                rows.append(inputs[1].shape[0])
            elif isinstance(op, ops.TensorOneHot) and value is inputs[0]:
                rows.append(inputs[1].entries()[0] or 1)
            elif (at := _SHAPE_OPERANDS.get(type(op))) is not None and inputs[at] is x:
                stated = node.output.type.shape or ()
                if shape == (len(stated),) and node.output.type.is_static:
                    return stated, stated
            elif (
                isinstance(op, ops.EltwiseEqual) and (other := inputs[value is inputs[0]]).is_known
            ):
                if (
                    math.prod(shape) == other.size == 1
                    and 0 < other.data.item() <= x.dtype.bounds[1]
                ):
                    return other.data.item(), other.data.item()  # A switch, such as a sample rate.
                if other.size != 1 and np.array_equal(
                    other.data.ravel(), np.arange(other.data.size)
                ):
                    rows.append(other.data.size)  # A one-hot encoding, spelled out.
            elif (
                isinstance(op, ops.EltwiseDiv | ops.EltwiseFloorDiv | ops.EltwiseFloorMod)
                and value is inputs[1]
            ):
                return 1, 9
            elif isinstance(op, _SUMS) and len(shape) == 2 and shape[1] > self.shortest_row:
                return 1, 1  # A mask over a cache and new tokens, whose sum is their length.
        if rows:
            return 0, min(
                x.dtype.bounds[1], *(max(n - 1, 0) if isinstance(n, int) else 0 for n in rows)
            )
        if x.dtype.bits <= 16:  # Pixels or sound.
            return x.dtype.bounds
        # A length, a position or a mask. The first is never 0, so that something is left unmasked.
        low = np.zeros(shape, np.int64)
        low[(..., slice(1)) if shape else ()] = 1
        return low, 1

    def _noise_scales(self) -> Iterator[tuple[Value, Array]]:
        """The places in inputs that multiply random numbers.

        With 0 there, a model's runs can be compared.
        """
        noisy = [node.output for node in self.graph.nodes if isinstance(node.op, ops.Random)]
        for value in noisy:
            for node in self.consumers.get(value, ()):
                is_product = (
                    isinstance(node.op, ops.EltwiseMul) or getattr(node.op, "kind", "") == "mul"
                )
                if is_product or value in node.inputs[node.op.moves]:
                    noisy += [y for y in node.outputs if y not in noisy]
                for factor in node.inputs if is_product else ():
                    yield from self._places_of(factor)

    def _places_of(self, factor: Value) -> Iterator[tuple[Value, Array]]:
        """Where in a short float input `factor` is taken from, if it is."""
        x = factor
        while (
            x.node
            and x.node.op.moves == FIRST
            and all(other.is_known for other in x.node.operands[1:])
        ):
            x = x.node.inputs[0]
        if (
            x in self.graph.inputs
            and x.dtype.is_float
            and x.type.is_static
            and byte_count(x.type) < 256
        ):
            places = np.arange(math.prod(x.static_shape), dtype=x.dtype.numpy).reshape(
                x.static_shape
            )
            yield x, Interpreter().run(Graph([x], [factor]), [places])[0].astype(int)

    def _uses(self, x: Value) -> Iterator[tuple[Value, Node]]:
        """The nodes that read `x`'s elements, even after they are moved, cast or wrapped."""
        found, seen = [x], {x}
        for value in found:
            for node in self.consumers.get(value, ()):
                yield value, node
                passes = isinstance(node.op, ops.Cast | ops.EltwiseSelect | ops.EltwiseFloorMod)
                if passes or value in node.inputs[node.op.moves]:
                    found += [y for y in node.outputs if y not in seen]
                    seen.update(node.outputs)
