"""An operator as a node: by its row where that is sure to mean the same, and otherwise opaque."""

from collections.abc import Sequence
from typing import Any

from lowerpy.errors import LowerpyError
from lowerpy.formats.operators import BY_BUILTIN
from lowerpy.formats.rows import KERNEL_OPTIONS, Operator, Row, refers_to_subgraphs
from lowerpy.formats.schema import Schema
from lowerpy.ir import DType, Graph, Node, TensorType, Value, build, ops
from lowerpy.ir.op import require

# Inference trusts its operands to be of the kind that the op names. A file's need not be.
_MISFITS = (LowerpyError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


def modelled(operator: Operator, declared: Sequence[Value], schema: Schema) -> list[Node]:
    """Nodes with inferred shapes and declared element types; none if the IR has no such op."""
    row = BY_BUILTIN.get(operator.builtin)
    if row is None:
        return []
    for x in (*operator.inputs, *declared):
        if x and "unwritten" in x.extra:
            # Old files do not mark a recurrent layer's state as a variable.
            require(
                issubclass(row.op, ops.Stateful),
                f"it reads {x}, which has no data and which nothing writes",
            )
        if x and ("unwritten" in x.extra or "unreadable" in x.extra):
            return []
    if row.table and operator.table != row.table:
        if any(map(refers_to_subgraphs, row.fields)):
            return []
        # Runtimes take the options of another operator, or none, for defaults.
        operator = operator._replace(options=schema.defaults(row.table))
    elif row.table and _has_unknown_options(operator, row, schema):
        return []
    try:
        if row.op is ops.TensorReshape:
            operator = _with_shape_operand(operator)
        op, operands = row.read(operator, [y.type for y in declared])
        if op == ops.TensorGather() and operands[0].dtype.is_ggml:
            op, operands = ops.EmbeddingLookup(), operands[::-1]
            node = op.node(*operands, like=declared)
            return [node] if node.output.dtype is DType.FLOAT32 else []
        # Inference would make as many results as the option asks for.
        if getattr(op, "count", len(declared)) != len(declared):
            return []
        is_quantized = any(x and x.type.quant for x in (*operands, *declared))
        # Of the operators that move elements, only a concatenation rescales them.
        only_moves = op.moves.start is None and op.moves.stop == 1
        node = op.node(*operands, like=declared if is_quantized and not only_moves else ())
        if [y.dtype for y in node.outputs] != [y.dtype for y in declared] or not row.fits(node):
            return []
        if is_quantized and any(
            y.quant != stated.quant for y, stated in zip(node.outputs, declared)
        ):
            return [node, ops.TensorReinterpret(declared[0].quant).node(node.output)]
        return [node]
    except _MISFITS:
        return []


def _has_unknown_options(operator: Operator, row: Row, schema: Schema) -> bool:
    fields = schema.fields(row.table)
    return any(
        name not in row.fields and name not in KERNEL_OPTIONS and value != fields[name].default
        for name, value in operator.options.items()
    )


def _with_shape_operand(operator: Operator) -> Operator:
    """RESHAPE goes by its option unless its second operand is an int32 vector."""
    x, shape = (*operator.inputs, None)[:2]
    if shape and shape.dtype is DType.INT32 and (shape.type.shape is None or shape.rank == 1):
        return operator
    sizes = operator.options.get("new_shape")
    if sizes is None and shape:
        return operator
    return operator._replace(inputs=[x, build.ints(() if sizes in (None, (0,)) else sizes)])


def opaque(operator: Operator, types: Sequence[TensorType]) -> Node:
    """`options` names its table under "table", and refers to subgraphs by position."""
    graphs: list[Graph] = []

    def position(graph: Any) -> Any:
        if isinstance(graph, tuple):
            return tuple(map(position, graph))
        graphs.append(graph)
        return len(graphs) - 1

    options = {k: position(v) if refers_to_subgraphs(k) else v for k, v in operator.options.items()}
    named = {"table": operator.table, **options} if operator.table else None
    return Node(
        ops.Opaque(operator.builtin, tuple(types), named, False, tuple(graphs)),
        operator.inputs,
        types,
    )
