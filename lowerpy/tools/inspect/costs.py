"""Count parameters and multiply-adds."""

from collections.abc import Iterator
from typing import NamedTuple

from lowerpy.errors import LowerpyError, NotKnown
from lowerpy.ir import Composite, Graph, Node, Size, Value, dims, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.op import as_list


class Layer(NamedTuple):
    """One operator of the source. `multiply_adds` is None where it depends on a dynamic size."""

    name: str
    operator: str
    result: str
    parameters: int
    multiply_adds: int | None


def is_parameter(value: Value) -> bool:
    """Plain integers are shapes, axes and indices, unless there are too many of them for that."""
    return value.is_constant and bool(value.dtype.is_float or value.quant or elements(value) > 128)


def elements(value: Value) -> int:
    return size if isinstance(size := value.size, int) else 0


def stored_bytes(value: Value) -> int:
    return (
        value.encoded.raw.nbytes if value.encoded else -(-elements(value) * value.dtype.bits // 8)
    )


def parameters_behind(graph: Graph) -> dict[Value, int]:
    """For each constant, and each result of constants alone, the parameters that it carries."""
    carried = {
        value: elements(value) * is_parameter(value)
        for value in graph.values()
        if value.is_constant
    }
    for node in graph.nodes:
        if node.outputs and (operands := node.operands) and all(x in carried for x in operands):
            carried |= dict.fromkeys(
                node.outputs, max(carried[x] for x in operands) // len(node.outputs)
            )
    return carried


def layers(graph: Graph) -> Iterator[Layer]:
    """Weights count towards the layer that uses them, even if dequantized or transposed."""
    carried = parameters_behind(graph)
    groups: dict[int, list[Node]] = {}
    for node in graph.nodes:
        if node.outputs and node.outputs[0] not in carried:
            groups.setdefault(id(node.origin or node), []).append(node)
    for nodes in groups.values():
        last = nodes[-1]
        parameters = sum(carried.get(x, 0) for node in nodes for x in node.operands)
        try:
            count = sum(map(multiply_adds, nodes))
        except NotKnown:
            count = dims.unknown()
        if parameters or count != 0:
            name = last.origin.name if last.origin else "".join(y.name for y in last.outputs[:1])
            result = ", ".join(str(y.type.with_dtype(y.dtype)) for y in last.outputs)
            yield Layer(
                name,
                operator_of(last),
                result,
                parameters,
                count if isinstance(count, int) else None,
            )


def operator_of(node: Node) -> str:
    """The name that the source has for the node's operator."""
    return (node.origin and node.origin.operator) or node.op.name


def multiply_adds(node: Node) -> Size:
    """Only convolutions, matrix products and recurrent layers count; the rest is small."""
    op, x = node.op, node.operands
    if isinstance(op, ops.TransposedConvolution):
        return dims.product(x[0].shape[:-1]) * x[1].size
    if isinstance(op, ops.Linear):
        return dims.product(node.output.shape[:-1]) * x[1].size
    if isinstance(op, ops.MatMul):
        return node.output.size * x[0].shape[-2 if op.transpose_a else -1]
    if isinstance(op, ops.SequenceLSTM):
        return dims.product(x[0].shape[:2]) * sum(
            w.size for w in x[1:] if w.rank == 2 and not w.is_variable
        )
    if isinstance(op, ops.SVDF):
        return x[0].shape[0] * (x[1].size + x[2].size)
    if isinstance(op, Composite) and not isinstance(op, ops.Codec | ops.Elementwise):
        return sum(map(multiply_adds, _expansion(node)))
    return 0


def _expansion(node: Node) -> list[Node]:
    try:
        return nodes_behind(as_list(node.op.expand(*(x and x.copy() for x in node.inputs))))
    except LowerpyError:
        return []
