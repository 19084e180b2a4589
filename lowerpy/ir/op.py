"""What every op is: attributes, and everything that is true of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from lowerpy.errors import InvalidModel, NotKnown, Unsupported
from lowerpy.ir.record import Record
from lowerpy.ir.types import MAX_RANK, Array, Named, TensorType
from lowerpy.ir.value import Node, Value, constant

if TYPE_CHECKING:
    from lowerpy.ir.graph import Graph

Permutation = tuple[int, ...]

# Results up to this many elements are worked out as they are built, which resolves shape
# arithmetic.
MAX_CONTENTS = 128
_HAS_VARARGS = 4
# What `Op.moves` is for an op that moves its first operand.
FIRST = slice(1)


class Op(Record):
    """An operation with its attributes. Calling it on values makes a node and infers the results.

    A subclass defines these, each with the op's operands as its parameters:

    - `infer`, from values to the result's `TensorType`, or a list of them.
    - `evaluate`, from arrays to an array, or a list of them. It sees real numbers: the interpreter
      dequantizes operands and quantizes results.
    - `expand`, if the op can be spelled in others: from values to its results, or None where it
      cannot.
    """

    if TYPE_CHECKING:
        infer: ClassVar[Callable[..., Any]]
        evaluate: ClassVar[Callable[..., Any]]
        expand: ClassVar[Callable[..., Any]]
    else:

        def evaluate(self, *arrays):
            raise Unsupported("the interpreter cannot run this operator")

        def expand(self, *values):
            return None

    commutative: ClassVar[bool] = False
    # The operands whose elements are only moved to the results, never computed with.
    moves: ClassVar[slice] = slice(0)
    # The operands that hold one entry for each axis, and so follow an axis order.
    per_axis: ClassVar[tuple[int, ...]] = ()
    # The least number of operands, and the number that a node has once absent ones are filled in.
    arity: ClassVar[tuple[int, int | None]] = (0, None)

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        super().__init_subclass__(kw_only)
        for method in filter(None, map(cls.__dict__.get, ("expand", "infer"))):
            count = method.__code__.co_argcount - 1
            if count or not method.__code__.co_flags & _HAS_VARARGS:
                most = None if method.__code__.co_flags & _HAS_VARARGS else count
                cls.arity = (count - len(method.__defaults__ or ()), most)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def only_moves(self) -> bool:
        """Whether each element of the results is a copy of an operand's."""
        return self.moves != slice(0)

    @property
    def has_effects(self) -> bool:
        """Whether the node has to stay, and in its place, even if nothing uses its results."""
        graphs = self.graphs
        return bool(graphs) and any(node.op.has_effects for graph in graphs for node in graph.nodes)

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """The subgraphs among the attributes."""
        return ()

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        return self

    def permuted(self, perm: Permutation) -> Op | None:
        """The op that gives transpose(result, perm) from operands so transposed, if any."""
        return None

    def unranked(self, *inputs: Any) -> Any:
        """What `infer` gives where it needs a rank that is not known."""
        return inputs[0].type.with_shape(None)

    def __call__(self, *inputs: Value | None, like: Value | TensorType | None = None) -> Value:
        """The result. `like` gives the element type and quantization, which are not inferred."""
        return self.node(*inputs, like=[like] if like else ()).output

    def results(
        self, *inputs: Value | None, like: Sequence[Value | TensorType] = ()
    ) -> tuple[Value, ...]:
        """The results of an op that has any number of them."""
        return self.node(*inputs, like=like).outputs

    def node(self, *inputs: Value | None, like: Sequence[Value | TensorType] = ()) -> Node:
        least, most = self.arity
        if (
            len(inputs) < least
            or None in inputs[:least]
            or (most is not None and len(inputs) > most)
        ):
            raise InvalidModel(f"{self.name} cannot take these {len(inputs)} operands")
        inputs += (None,) * ((most or 0) - len(inputs))
        types = self.result_types(inputs)
        for index, model in enumerate(like[: len(types)]):
            types[index] = types[index].with_dtype(model.dtype, model.quant)
        node = Node(self, inputs, types)
        self.fill_contents(node)
        return node

    def result_types(self, inputs: Sequence[Value | None]) -> list[TensorType]:
        try:
            inferred = self.infer(*inputs)
        except NotKnown:
            inferred = self.unranked(*inputs)
        except (ValueError, IndexError, ArithmeticError) as error:
            raise InvalidModel(f"{self} cannot take {list(inputs)}: {error}") from error
        types: list[TensorType] = [inferred] if isinstance(inferred, TensorType) else list(inferred)
        for type in types:
            if len(shape := type.shape or ()) > MAX_RANK:
                raise Unsupported(f"a tensor of rank {len(shape)} is past the limit of {MAX_RANK}")
            for size in shape:
                if isinstance(size, int) and size < 0:
                    raise InvalidModel(
                        f"{self} on {list(inputs)} would give the shape {list(shape)}"
                    )
        return types

    def fill_contents(self, node: Node) -> None:
        """Work out small results, as far as the operands are known."""
        is_known = all(x.is_known and _is_small(x) for x in node.operands)
        if not (is_known or all(y.type.dtype.numpy.kind in "iub" for y in node.outputs)):
            return
        if not all(map(_is_small, node.outputs)) or self.has_effects or self.graphs:
            return
        try:
            if is_known:
                results = self.compute([x and x.data for x in node.inputs], node.outputs)
            else:
                results = as_list(self.propagate(*node.inputs))
        except Unsupported:
            return
        except (ValueError, IndexError, ArithmeticError) as error:
            raise InvalidModel(f"{self} cannot take {list(node.inputs)}: {error}") from error
        for value, contents in zip(node.outputs, results):
            value.contents = _settled(np.asarray(contents), value)

    def propagate(self, *inputs: Any) -> Any:
        """The symbolic contents of small integer results, or None.

        Moving elements needs no numbers.
        """
        moved = inputs[self.moves]
        if not any(x and x.contents is not None for x in moved):
            return None
        return self.evaluate(*(x and (symbolic(x) if x in moved else x.data) for x in inputs))

    def compute(self, arrays: Sequence[Array | None], results: Sequence[Value]) -> list[Array]:
        """`evaluate`, as arrays of the results' types, and silent on overflow like a runtime."""
        with np.errstate(all="ignore"):
            computed = as_list(self.evaluate(*arrays))
            return [
                np.asarray(y, np.float32 if v.quant else v.dtype.numpy)
                for y, v in zip(computed, results)
            ]


def as_list(results: Any) -> list[Any]:
    """No result, one or several, as a list."""
    return (
        [] if results is None else list(results) if isinstance(results, list | tuple) else [results]
    )


def _is_small(value: Value) -> bool:
    shape = value.type.shape
    if shape is None or value.type.quant or value.encoded:
        return False
    count = 1
    for size in shape:
        if not isinstance(size, int):
            return False
        count *= size or 1
    return count <= MAX_CONTENTS


def symbolic(value: Value) -> Array:
    """A small value's elements as objects: int, `Dim`, or None where nothing is known."""
    if not _is_small(value):
        raise NotKnown(f"{value} is too large to follow")
    return (
        np.full(value.static_shape, None)
        if value.contents is None
        else value.contents.astype(object)
    )


def _settled(contents: Array, value: Value) -> Array | None:
    if contents.dtype != object:
        return contents
    if contents.size and all(element is None for element in contents.flat):
        return None
    if all(isinstance(element, int) and abs(element) < 2**63 for element in contents.flat):
        return contents.astype(np.int64).astype(value.dtype.numpy)
    if not value.dtype.is_integer:
        return contents
    # Python's integers do not wrap around as the tensor's do.
    low, span = value.dtype.bounds[0], 2**value.dtype.bits
    wrap = np.frompyfunc(lambda n: (n - low) % span + low if isinstance(n, int) else n, 1, 1)
    return np.asarray(wrap(contents), object)


class Composite(Op):
    """An op that its `expand` defines: inference and evaluation go through the expansion."""

    def infer(self, *inputs: Any) -> Any:
        return [value.type for value in as_list(self.expand(*inputs))]

    def evaluate(self, *arrays: Any) -> Any:
        from lowerpy.ir.interpreter import evaluate_values  # The interpreter is built on the ops.

        return evaluate_values(
            as_list(self.expand(*(x if x is None else constant(x) for x in arrays)))
        )

    def propagate(self, *inputs: Any) -> Any:
        return [value.contents for value in as_list(self.expand(*inputs))]


class Activation(Named):
    """A function fused after an op. The value is the range that it clamps to."""

    RELU = (0.0, np.inf)
    RELU6 = (0.0, 6.0)
    RELU_N1_TO_1 = (-1.0, 1.0)
    TANH = None


class Activated(Op, kw_only=True):
    """An op that can have a fused activation."""

    activation: Activation | None = None

    def activate(self, y: Array) -> Array:
        """Apply the activation to a freshly computed result, in place where that can be done."""
        if self.activation is None:
            return y
        if self.activation is Activation.TANH:
            return np.asarray(np.tanh(y))
        y = np.asarray(y)
        low, high = self.activation.value
        if high == np.inf:
            np.maximum(y, y.dtype.type(low), out=y)
        else:
            np.clip(y, y.dtype.type(low), y.dtype.type(high), out=y)
        return y


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidModel(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """`axes` counted from the front, sorted, each once."""
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def require(condition: object, message: str) -> None:
    """A demand of an op on its operands."""
    if not condition:
        raise InvalidModel(message)


class AlongAxis(Op):
    """An op that works along one axis and keeps the rank. Axes always count from the front."""

    axis: int

    def permuted(self, perm: Permutation) -> Op | None:
        return self.replace(axis=perm.index(self.axis))


class AlongAxes(Op):
    """An op that works along sorted axes and keeps the rank."""

    axes: tuple[int, ...]

    def permuted(self, perm: Permutation) -> Op | None:
        return self.replace(axes=tuple(sorted(perm.index(axis) for axis in self.axes)))


class AnyOrder(Op):
    """An op whose attributes say nothing of axes."""

    def permuted(self, perm: Permutation) -> Op | None:
        return self
