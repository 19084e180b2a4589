"""Values, and the nodes that make them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.errors import InvalidModel, NotKnown
from lowerpy.ir.dims import Shape, Size, product, unknown
from lowerpy.ir.types import MAX_RANK, Array, DType, Quantization, TensorType

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from lowerpy.ir.op import Op

    OpT = TypeVar("OpT", bound=Op, default=Op)
else:
    from typing import TypeVar

    OpT = TypeVar("OpT")  # Defaults need Python 3.13.

NO_EXTRA: Mapping[str, Any] = MappingProxyType({})


class Encoded:
    """A constant as a file stores it, where that is not a plain array: packed, sparse or text."""

    def __init__(self, raw: Array, decode: Callable[[], Array]) -> None:
        self.raw, self.decode = raw, cache(decode)


class Value:
    """A tensor: a node's result, a constant, a variable that keeps state between calls, or an
    input.

    `contents` holds the elements where they are known before a run: those of a plain constant, and
    of a small result computed from constants and shapes. In the latter an element may be a `Dim`,
    or None. `uses` counts consumers and graph outputs; it is current while a pass runs. `extra`
    carries what a file says of the tensor and the IR does not interpret.
    """

    __slots__ = (
        "contents",
        "encoded",
        "extra",
        "is_constant",
        "is_variable",
        "name",
        "node",
        "type",
        "uses",
    )
    __array_ufunc__ = None  # So that `array * value` reaches __rmul__.

    def __init__(self, type: TensorType, name: str = "", node: Node[Any] | None = None) -> None:
        self.type, self.name = type, name
        self.node: Node | None = node
        self.contents: Array | None = None
        self.encoded: Encoded | None = None
        self.is_constant = self.is_variable = False
        self.extra = NO_EXTRA
        self.uses = 0

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def quant(self) -> Quantization | None:
        return self.type.quant

    @property
    def shape(self) -> Shape:
        if (shape := self.type.shape) is None:
            raise NotKnown(f"the rank of {self} is not known")
        return shape

    @property
    def static_shape(self) -> tuple[int, ...]:
        if not self.type.is_static:
            raise NotKnown(f"the shape of {self} is not fixed; pin it with --input-shape")
        return self.shape  # type: ignore[return-value]

    @property
    def rank(self) -> int:
        return len(self.type.shape or self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def op(self) -> Op | None:
        """The op that makes this value, if one does."""
        return self.node.op if self.node else None

    @property
    def is_known(self) -> bool:
        """Whether `data` is there: for a constant, and a small result computed from constants."""
        return self.is_constant or not (self.contents is None or self.contents.dtype.hasobject)

    @property
    def data(self) -> Array:
        """The stored elements, read-only, of a value that `is_known`."""
        if self.encoded:
            return self.encoded.decode()
        if self.contents is None or not self.is_known:
            raise NotKnown(f"{self} has to be a constant")
        return self.contents

    def ints(self) -> tuple[int, ...]:
        """The elements of a value that `is_known`, flattened."""
        return tuple(map(int, self.data.ravel().tolist()))

    def entries(self) -> tuple[Size | None, ...]:
        """The elements of a short vector of sizes as far as they are known, flattened."""
        if self.contents is not None:
            return tuple(self.contents.ravel().tolist())
        if not isinstance(count := self.size, int) or count > 2 * MAX_RANK:
            raise NotKnown(f"the length of {self} is not known")
        return (None,) * count

    def copy(self) -> Value:
        """Another value with the same type, name and data, that no node makes."""
        twin = Value(self.type, self.name)
        twin.contents, twin.encoded, twin.extra = self.contents, self.encoded, self.extra
        twin.is_constant, twin.is_variable = self.is_constant, self.is_variable
        return twin

    def _apply(self, op: str, other: Value | ArrayLike, swap: bool = False) -> Value:
        from lowerpy.ir import ops  # The ops are built on this module.

        other = other if isinstance(other, Value) else constant(other, self.dtype)
        result: Value = getattr(ops, op)()(*((other, self) if swap else (self, other)))
        return result

    def __add__(self, other: Value | ArrayLike) -> Value:
        return self._apply("EltwiseAdd", other)

    def __sub__(self, other: Value | ArrayLike) -> Value:
        return self._apply("EltwiseSub", other)

    def __rsub__(self, other: ArrayLike) -> Value:
        return self._apply("EltwiseSub", other, swap=True)

    def __mul__(self, other: Value | ArrayLike) -> Value:
        return self._apply("EltwiseMul", other)

    def __truediv__(self, other: Value | ArrayLike) -> Value:
        return self._apply("EltwiseDiv", other)

    def __rtruediv__(self, other: ArrayLike) -> Value:
        return self._apply("EltwiseDiv", other, swap=True)

    def __floordiv__(self, other: Value | ArrayLike) -> Value:
        return self._apply("EltwiseFloorDiv", other)

    def __mod__(self, other: Value | ArrayLike) -> Value:
        return self._apply("EltwiseFloorMod", other)

    def __neg__(self) -> Value:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"{self.name!r} {self.type}" if self.name else str(self.type)


def constant(
    data: ArrayLike, dtype: DType | None = None, quant: Quantization | None = None, name: str = ""
) -> Value:
    """A constant that views `data`, without copying it unless `dtype` asks for another type."""
    array = np.asarray(data, dtype and dtype.numpy)
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    value = Value(TensorType(dtype or DType.of(array.dtype), array.shape, quant), name)
    value.contents, value.is_constant = array, True
    return value


def encoded_constant(type: TensorType, encoded: Encoded, name: str = "") -> Value:
    """A constant that is decoded only if its `data` is asked for."""
    value = Value(type, name)
    value.encoded, value.is_constant = encoded, True
    return value


class StoredOperator(NamedTuple):
    """What a TFLite or circle file says of an operator beyond its meaning, for the writer."""

    # The version holds for as long as the node's `form_of` is `form`.
    version: int
    form: tuple[Any, ...]
    # The index in its subgraph.
    position: int
    # The options that choose a kernel, and the fields of the table that are written as they are.
    options: Mapping[str, Any] = NO_EXTRA
    fields: Mapping[str, Any] = NO_EXTRA
    # Values that hold only a quantization.
    intermediates: tuple[Value, ...] = ()


class Origin(NamedTuple):
    """The operator of the source file that a node comes from.

    Nodes made from one operator share it.
    """

    name: str
    operator: str = ""
    stored: StoredOperator | None = None

    def __str__(self) -> str:
        return f"{self.operator} {self.name!r}".lstrip()


class Node(Generic[OpT]):
    """An op applied to values. An absent optional input is None. Calling an op makes one."""

    __slots__ = ("inputs", "op", "origin", "outputs")
    __match_args__ = ("op", "inputs")

    def __init__(
        self,
        op: OpT,
        inputs: Sequence[Any],
        types: Iterable[TensorType],
        origin: Origin | None = None,
    ) -> None:
        self.op, self.origin = op, origin
        # Any, since only the op knows which of its inputs may be None.
        self.inputs: tuple[Any, ...] = tuple(inputs)
        self.outputs = tuple([Value(type, "", self) for type in types])

    @property
    def output(self) -> Value:
        """The result of a node that has one."""
        if len(self.outputs) != 1:
            raise InvalidModel(f"{self} has {len(self.outputs)} results, not one")
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [*filter(None, self.inputs)]

    @property
    def is_quantized(self) -> bool:
        for value in self.inputs + self.outputs:
            if value is not None and value.type.quant is not None:
                return True
        return False

    @property
    def is_static(self) -> bool:
        """Whether every operand and result has a fixed shape."""
        for value in self.inputs + self.outputs:
            if value is not None and not value.type.is_static:
                return False
        return True

    @property
    def stored(self) -> StoredOperator | None:
        """The TFLite or circle operator that the node is or comes from."""
        return self.origin.stored if self.origin else None

    @property
    def keeps_storage(self) -> bool:
        """Whether the results are stored as the moved operands are, or else as the first one is.

        A variable does not count, since its elements change under whatever views it.
        """
        first = self.outputs[0]
        if first.quant and not first.quant.per_tensor:
            return False
        moved = self.inputs[self.op.moves] or self.inputs[:1]
        return all(
            x is None or (x.dtype is first.dtype and x.quant == first.quant and not x.is_variable)
            for x in moved + self.outputs[1:]
        )

    def rebuilt(self, *inputs: Value | None, op: Op | None = None) -> tuple[Value, ...]:
        """The results of this node on other inputs, or with another op.

        Element types stay as they are.
        """
        return (op or self.op).results(*inputs, like=self.outputs)

    def __repr__(self) -> str:
        if self.origin and self.origin.operator:
            return str(self.origin)
        name = (
            self.origin.name if self.origin else next((y.name for y in self.outputs if y.name), "")
        )
        return f"{self.op.name} {name!r}" if name else self.op.name


def sizes_in(vector: Value) -> Shape:
    """The sizes that a vector holds, with a fresh unknown for each that is not known."""
    return tuple(unknown() if size is None else size for size in vector.entries())
