"""What a row of the operator table is, and how it is read forwards and backwards."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lowerpy.errors import Unsupported
from lowerpy.formats.schema import Table
from lowerpy.ir import Node, Op, TensorType, Value, build

# Options that choose among a runtime's kernels, not what is computed. They travel on the node's
# origin.
KERNEL_OPTIONS = ("asymmetric_quantize_inputs", "quantized_bias_type", "pot_scale_int16")
# Stands for the declared type of the first result, as the place of an attribute.
RESULT = "result"


def refers_to_subgraphs(field: str) -> bool:
    return "subgraph" in field or field == "called_computations"


class Operator(NamedTuple):
    """An operator in the file's terms, but with graphs in its options in place of indices."""

    builtin: str
    inputs: Sequence[Any]
    table: str
    options: Table


class Attribute(NamedTuple):
    """An attribute and its place: an option's name, several, the position of a constant operand, or
    RESULT.

    `read` takes what is in that place and the op's operands; `write` takes the attribute and its
    node. Either raises Unsupported for what the other side cannot say. One with no name is only
    written.
    """

    name: str
    place: str | int | tuple[str, ...]
    read: Callable[[Any, Sequence[Any]], Any] = lambda found, operands: found
    write: Callable[[Any, Node], Any] = lambda value, node: value


class Row:
    """One operator, both ways.

    `order` gives, for each of the op's operands, its position in the file. `implied` holds the
    attributes that the operator has no way to vary. `when` is a further test of a node, and `slots`
    the number of inputs that readers count on even where some are absent.
    """

    def __init__(
        self,
        builtin: str,
        op: type[Op],
        table: str = "",
        *attributes: Attribute,
        order: tuple[int, ...] = (),
        implied: Mapping[str, Any] | None = None,
        when: Callable[[Node[Any]], object] = lambda node: True,
        slots: int = 0,
    ) -> None:
        self.builtin, self.op, self.attributes = builtin, op, attributes
        self.table = table and f"{table}Options"
        self.order, self.implied, self.when, self.slots = order, implied or {}, when, slots
        self.positions = sorted(place for _, place, _, _ in attributes if isinstance(place, int))
        places = (place if isinstance(place, tuple) else [place] for _, place, _, _ in attributes)
        self.fields = {field for fields in places for field in fields if isinstance(field, str)} - {
            RESULT
        }

    def read(self, operator: Operator, results: Sequence[TensorType]) -> tuple[Op, Sequence[Any]]:
        """The op and its operands."""
        operands = inputs = operator.inputs
        if self.order:
            operands = [inputs[at] if at < len(inputs) else None for at in self.order]
            if len(inputs) > len(self.order) + len(self.positions):
                raise Unsupported("it has too many operands")
        elif self.positions:
            operands = [x for at, x in enumerate(inputs) if at not in self.positions]
        values = dict(self.implied)
        for name, place, read, _ in self.attributes:
            found: Any
            if not name:
                continue
            if isinstance(place, int):
                if not (
                    inputs[place] and inputs[place].is_constant and inputs[place].dtype.is_integer
                ):
                    raise Unsupported(f"its {name} is not a constant")
                found = inputs[place].ints()
            elif isinstance(place, tuple):
                found = tuple(operator.options.get(field) for field in place)
            else:
                found = results[0] if place == RESULT else operator.options.get(place)
            values[name] = read(found, operands)
        return self.op(**values), operands

    def fits(self, node: Node) -> bool:
        return all(getattr(node.op, name) == self.implied[name] for name in self.implied) and bool(
            self.when(node)
        )

    def write(self, node: Node) -> Operator:
        inputs: list[Value | None] = list(node.inputs)
        if self.order:
            inputs = [x for _, x in sorted(zip(self.order, inputs), key=lambda pair: pair[0])]
        options: Table = {}
        for name, place, _, write in self.attributes:
            value = write(name and getattr(node.op, name), node)
            if isinstance(place, int):
                inputs.insert(place, build.ints(value))
            elif isinstance(place, tuple):
                options.update(
                    (field, part) for field, part in zip(place, value) if part is not None
                )
            elif place != RESULT and value is not None:
                options[place] = value
        while len(inputs) > self.slots and inputs[-1] is None:
            inputs.pop()
        return Operator(self.builtin, inputs, self.table, options)
