"""Control flow and state. Subgraphs are written out in place, so they share the one arena."""

from lowerpy.errors import Unsupported
from lowerpy.exporters.cpp.generator import Generator, Lowering
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.memory import View
from lowerpy.ir import DType, Node, ops


def _store(generator: Generator, place: View, x: View) -> None:
    if x.shape != place.shape:
        raise Unsupported(
            f"a tensor changes its shape from {list(place.shape)} to {list(x.shape)} in a run"
        )
    loops.assign(generator, place, x)


def branch(
    generator: Generator, node: Node[ops.If], condition: View, *arguments: View
) -> list[View]:
    results = [generator.like(y) for y in node.outputs]
    for head, graph in zip((f"if ({condition}[0])", "else"), node.op.graphs):
        with generator.block(head):
            for result, y in zip(results, generator.lower(graph, arguments)):
                _store(generator, result, y)
    return results


def loop(generator: Generator, node: Node[ops.While], *initial: View) -> list[View]:
    body = node.op.body
    changing = [at for at, (x, y) in enumerate(zip(body.inputs, body.outputs)) if y is not x]
    variables = [loops.copy(generator, x) if at in changing else x for at, x in enumerate(initial)]
    with generator.block("while (true)", repeats=True):
        (condition,) = generator.lower(node.op.condition, variables)
        generator.emit(f"if (!{condition}[0]) break;")
        results = generator.lower(body, variables)
        # A result that views a variable has to be saved before the variables are overwritten.
        overwritten = {variables[at].buffer for at in changing}
        for at in changing:
            if results[at].buffer in overwritten:
                results[at] = loops.copy(generator, results[at])
        for at in changing:
            _store(generator, variables[at], results[at])
    return variables


def call(generator: Generator, node: Node[ops.Call], *arguments: View) -> list[View]:
    return generator.lower(node.op.body, arguments)


def call_once(generator: Generator, node: Node[ops.CallOnce]) -> list[View]:
    with generator.once(node.op.body):
        generator.lower(node.op.body, [])
    return []


def handle(generator: Generator, node: Node[ops.VariableHandle]) -> View:
    """A handle is an empty buffer that stands for its variable, so subgraphs can take it."""
    return generator.state(node.op, DType.BOOL, ())


def read_variable(generator: Generator, node: Node[ops.ReadVariable], handle: View) -> View:
    return loops.copy(
        generator, _variable(generator, handle, node.output.dtype, node.output.static_shape)
    )


def assign_variable(
    generator: Generator, node: Node[ops.AssignVariable], handle: View, x: View
) -> list[View]:
    loops.assign(generator, _variable(generator, handle, x.dtype, x.shape), x)
    return []


def _variable(generator: Generator, handle: View, dtype: DType, shape: tuple[int, ...]) -> View:
    if handle.buffer.role != "state":
        raise Unsupported("which variable it means is known only in a run")
    return generator.state(handle.buffer, dtype, shape)


LOWERINGS: list[Lowering] = [
    (ops.If, branch),
    (ops.While, loop),
    (ops.Call, call),
    (ops.CallOnce, call_once),
    (ops.VariableHandle, handle),
    (ops.ReadVariable, read_variable),
    (ops.AssignVariable, assign_variable),
]
