"""A decoder as it was exported: the roles of its inputs, and a call of it at given lengths."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from lowerpy.errors import Unsupported, listing, within
from lowerpy.ir import Array, Graph, Node, Value, constant, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.interpreter import Interpreter

# A cache is [batch, heads, positions, width].
TIME = 2
_POSITIONS = re.compile("position|(?<![a-z])pos(?![a-z])", re.IGNORECASE)


class Decoder:
    """`presents` has the output that extends each past input. `content` is whatever depends on the
    tokens or the cache; all else follows from weights, lengths and positions.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.presents = _find_caches(graph)
        others = [x for x in graph.inputs if x not in self.presents]
        rows = [x for x in others if x.rank in (1, 2) and not isinstance(x.shape[-1], int)]
        self.masks = [x for x in rows if "mask" in x.name.lower() and x.rank == 2]
        self.positions = [x for x in rows if _POSITIONS.search(x.name) and x not in self.masks]
        others = [x for x in others if x not in self.masks + self.positions]
        growing = [x for x in others if not x.type.with_shape(x.shape[1:]).is_static]
        if not growing:
            raise Unsupported("it has to take any number of tokens, and their count is fixed")
        if len(growing) > 1 or isinstance(growing[0].shape[1], int):
            raise Unsupported(
                "besides its cache, mask and positions, one input has to take any number of "
                f"tokens, and --dim has to fix the others; it has {listing(growing)}"
            )
        self.tokens = growing[0]
        if isinstance(batch := self.tokens.shape[0], int) and batch != 1:
            raise Unsupported(f"the batch of {self.tokens} has to be 1")
        self.content = {*others, *self.presents}
        for node in graph.nodes:
            if not isinstance(node.op, ops.TensorShape) and self.reads(node):
                self.content.update(node.outputs)

    def reads(self, node: Node) -> list[Value]:
        """The node's operands that are content."""
        return [x for x in node.operands if x in self.content]

    def argument(self, x: Value, past: int, steps: int) -> Value:
        """What the input `x` is for one unpadded sequence."""
        if x in self.masks:
            return constant(np.ones((1, past + steps)), x.dtype)
        if x in self.positions:
            return constant(np.arange(past, past + steps).reshape((1, -1)[-x.rank :]), x.dtype)
        shape = [size if axis or isinstance(size, int) else 1 for axis, size in enumerate(x.shape)]
        if x is self.tokens:
            shape[1] = steps
        elif x in self.presents:
            shape[TIME] = past
        fed = Value(x.type.with_shape(shape), x.name)
        if not fed.type.is_static:
            raise Unsupported(f"only the length of {x} may be dynamic; fix the rest with --dim")
        return fed


def copied_into(y: Value) -> list[Value]:
    """`y` and the values whose elements it may hold unchanged, the nearest first."""
    found, seen = [y], {y}
    for value in found:
        if node := value.node:
            moved = slice(1, 3) if isinstance(node.op, ops.EltwiseSelect) else node.op.moves
            moved = slice(1) if isinstance(node.op, ops.TensorReinterpret) else moved
            found += [x for x in node.inputs[moved] if x and x not in seen]
            seen.update(node.inputs[moved])
    return found


def _find_caches(graph: Graph) -> dict[Value, Value]:
    inputs = set(graph.inputs)
    pairs = {x: y for y in graph.outputs for x in copied_into(y)[1:] if x in inputs}
    floats = [x for x in graph.inputs if x in pairs and x.dtype.is_float]
    growing = [x for x in floats if not x.type.with_shape(x.shape[1:]).is_static]
    if floats and not growing:
        raise Unsupported(f"its cache has a fixed length already, as in {floats[0]}")
    if not growing:
        hint = "export it with its past keys and values"
        if any(isinstance(y.op, ops.If) for y in graph.outputs):
            hint = "choose the branch that has one with --fix-input"
        raise Unsupported(f"it has no cache, which is an input that an output extends; {hint}")
    for x in growing:
        if x.rank != 4 or isinstance(x.shape[TIME], int):
            raise Unsupported(f"the cache {x} is not [batch, heads, positions, width]")
    return {x: pairs[x] for x in growing}


class Call:
    """The decoder built anew for `steps` tokens after `past` earlier ones.

    `stand_ins` make the values that take the place of some of the source's.
    """

    def __init__(
        self,
        decoder: Decoder,
        past: int,
        steps: int,
        stand_ins: Mapping[Value, Callable[["Call"], Value]] | None = None,
    ) -> None:
        self.past, self.steps = past, steps
        stand_ins = stand_ins or {}
        self._twins = {
            x: stand_ins[x](self) if x in stand_ins else decoder.argument(x, past, steps)
            for x in decoder.graph.inputs
        }
        for node in decoder.graph.nodes:
            with within(node):
                results = self._rebuilt(node)
            for old, new in zip(node.outputs, results):
                if old in stand_ins:
                    new = stand_ins[old](self)
                elif new.is_known:
                    new = constant(new.data, new.dtype, new.quant)
                new.name = new.name or old.name
                self._twins[old] = new

    def _rebuilt(self, node: Node) -> list[Value]:
        op, inputs = node.op, [x and self[x] for x in node.inputs]
        if isinstance(op, ops.If) and inputs[0].is_known:
            return (op.then_branch if inputs[0].data.item() else op.else_branch).inline(*inputs[1:])
        twin = op.node(*inputs, like=node.outputs)
        twin.origin = node.origin
        return list(twin.outputs)

    def __getitem__(self, value: Value) -> Value:
        return self._twins.get(value, value)

    def evaluate(self, y: Value, given: Mapping[Value, Array] | None = None) -> Array:
        """The elements of `y`, which depends on no content but what is `given`."""
        fed = {self[x]: np.asarray(array, x.dtype.numpy) for x, array in (given or {}).items()}
        nodes = nodes_behind([self[y]], {x.node for x in fed if x.node})
        return Interpreter().run(Graph(fed, [self[y]], nodes=nodes), list(fed.values()))[0]

    def noise(self, *values: Value) -> dict[Value, Array]:
        """Distinct numbers for each of `values`, the same on every run."""
        generator = np.random.default_rng(0)
        return {
            x: generator.standard_normal(self[x].static_shape).astype(x.dtype.numpy) for x in values
        }
