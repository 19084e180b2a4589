"""Ops with subgraphs or state, and the op that carries whatever the IR does not model."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from lowerpy.errors import InvalidInput, InvalidModel, LowerpyError
from lowerpy.ir.graph import Graph
from lowerpy.ir.interpreter import Interpreter, evaluate_values
from lowerpy.ir.op import Op, require
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import NO_EXTRA, Node, Value, constant


class Nested(Op):
    """An op whose `Graph` attributes are its subgraphs."""

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return tuple(value for value in self.attributes.values() if isinstance(value, Graph))

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        names = [name for name, value in self.attributes.items() if isinstance(value, Graph)]
        return self.replace(**dict(zip(names, graphs, strict=True)))


def _check_arguments(graph: Graph, arguments: Sequence[Value]) -> None:
    wanted, given = ([x.dtype.label for x in values] for values in (graph.inputs, arguments))
    if wanted != given:
        raise InvalidModel(f"the subgraph {graph.name!r} takes {wanted}, not {given}")


def _joined(first: Sequence[Value], second: Sequence[Value]) -> list[TensorType]:
    require(
        [y.dtype for y in first] == [y.dtype for y in second],
        "its subgraphs disagree on the results",
    )
    return [a.type.joined(b.type) for a, b in zip(first, second)]


class If(Nested):
    """Both branches take the operands after the condition."""

    then_branch: Graph
    else_branch: Graph

    def infer(self, condition: Value, *arguments: Value) -> list[TensorType]:
        for branch in self.graphs:
            _check_arguments(branch, arguments)
        return _joined(self.then_branch.outputs, self.else_branch.outputs)

    def execute(
        self, interpreter: Interpreter, node: Node, condition: Array, *arguments: Array
    ) -> list[Array]:
        return interpreter.run(
            self.then_branch if condition.item() else self.else_branch, arguments
        )


class While(Nested):
    """While `condition(values)` holds, values = `body(values)`."""

    condition: Graph
    body: Graph

    def infer(self, *values: Value) -> list[TensorType]:
        for graph in self.graphs:
            _check_arguments(graph, values)
        require(len(self.condition.outputs) == 1, "the condition does not have one result")
        # What the body hands on untouched keeps the very type that it came with.
        passed = [
            value if y is x else y
            for value, x, y in zip(values, self.body.inputs, self.body.outputs)
        ]
        return _joined(values, passed)

    def execute(self, interpreter: Interpreter, node: Node, *values: Array) -> Sequence[Array]:
        while interpreter.run(self.condition, values)[0].item():
            values = tuple(interpreter.run(self.body, values))
        return values


class Call(Nested):
    """A named function (a StableHLO composite).

    A runtime may have a kernel for the name; `body` defines it.
    """

    body: Graph
    function: str = ""
    options: Mapping[str, Any] = NO_EXTRA

    def infer(self, *arguments: Value) -> list[TensorType]:
        _check_arguments(self.body, arguments)
        return [y.type for y in self.body.outputs]

    def execute(self, interpreter: Interpreter, node: Node, *arguments: Array) -> list[Array]:
        return interpreter.run(self.body, arguments)

    def expand(self, *arguments: Value) -> list[Value] | None:
        return None if self.has_effects else self.body.inline(*arguments)

    def __hash__(self) -> int:
        return hash((self.body, self.function))  # The options are a mapping.


class Stateful(Op):
    """An op that reads or writes state which lasts between calls."""

    has_effects = True


class CallOnce(Nested, Stateful):
    """Runs `body` on the model's first call only."""

    body: Graph

    def infer(self) -> list[TensorType]:
        return []

    def execute(self, interpreter: Interpreter, node: Node) -> list[Array]:
        if self.body not in interpreter.state:
            interpreter.state[self.body] = interpreter.run(self.body, [])
        return []


class VariableHandle(Stateful):
    """Handles with equal attributes mean one variable, in any graph of the model."""

    container: str
    shared_name: str

    def infer(self) -> TensorType:
        return TensorType(DType.RESOURCE, ())

    def execute(self, interpreter: Interpreter, node: Node) -> list[Any]:
        return [self]


class ReadVariable(Stateful):
    type: TensorType

    def infer(self, handle: Value) -> TensorType:
        return self.type

    def execute(self, interpreter: Interpreter, node: Node, handle: VariableHandle) -> list[Array]:
        if handle not in interpreter.state:
            raise InvalidInput(f"the variable {handle.shared_name!r} is read before it is assigned")
        return [interpreter.state[handle]]


class AssignVariable(Stateful):
    def infer(self, handle: Value, value: Value) -> list[TensorType]:
        return []

    def execute(
        self, interpreter: Interpreter, node: Node, handle: VariableHandle, value: Array
    ) -> list[Array]:
        interpreter.state[handle] = value
        return []


class Opaque(Stateful):
    """A custom or unmodelled circle or TFLite operator, with its options and declared result types.

    It pins layout and is assumed to have effects. `operator` is the builtin name, or a custom
    operator's own name; `options` is a builtin's option fields, or a custom operator's bytes.
    """

    operator: str
    types: tuple[TensorType, ...]
    options: Any = None
    custom: bool = False
    subgraphs: tuple[Graph, ...] = ()

    @property
    def name(self) -> str:
        return self.operator

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.subgraphs

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        return self.replace(subgraphs=tuple(graphs))

    def infer(self, *inputs: Value | None) -> list[TensorType]:
        return list(self.types)

    @property
    def is_defined(self) -> bool:
        """Whether this is a custom operator that lowerpy can spell out in plain ops."""
        from lowerpy.ir.definitions.custom import DEFINITIONS

        return self.custom and self.operator in DEFINITIONS

    def expand(self, *inputs: Value | None) -> list[Value] | None:
        if not (self.custom and self.is_defined):
            return None
        from lowerpy.ir.definitions.custom import stored_results

        try:
            return stored_results(self, inputs)
        except LowerpyError:
            return None

    def evaluate(self, *arrays: Any) -> Any:
        if not (self.custom and self.is_defined):
            return super().evaluate()
        from lowerpy.ir.definitions.custom import spell_out

        return evaluate_values(spell_out(self, [x if x is None else constant(x) for x in arrays]))

    def __hash__(self) -> int:
        return hash(self.operator)  # The options may be a mapping.

    def __repr__(self) -> str:
        return f"Opaque({self.operator!r})"
