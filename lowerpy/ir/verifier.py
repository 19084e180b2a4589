"""Check that a model keeps the IR's rules."""

from lowerpy.errors import within
from lowerpy.ir.dims import may_equal
from lowerpy.ir.graph import Graph, Model
from lowerpy.ir.op import require
from lowerpy.ir.value import Node, Value


def verify(model: Model) -> None:
    """Raise `InvalidModel` unless every value is defined before its use and typed rightly."""
    for graph in model.all_graphs():
        with within(f"graph {graph.name or 'main'!r}"):
            _verify_graph(graph)
    for key, index, inputs, outputs in model.signatures:
        graph = model.graphs[index]
        in_range = all(at < len(graph.inputs) for at in inputs.values())
        in_range &= all(at < len(graph.outputs) for at in outputs.values())
        require(in_range, f"signature {key!r} names an input or output that is gone")


def _verify_graph(graph: Graph) -> None:
    defined = set(graph.inputs)
    require(
        len(graph.output_names) == len(graph.outputs), "outputs and their names differ in number"
    )

    def check_use(value: Value) -> None:
        # A file may read a tensor that nothing writes, such as an operator's scratch space.
        if value not in defined and not (value.is_constant or value.is_variable or value.extra):
            require(False, f"{value} is read before anything makes it, and is not an input")
        _check_value(value)

    for node in graph.nodes:
        with within(node):
            for value in node.operands:
                check_use(value)
            _check_results(node)
            require(defined.isdisjoint(node.outputs), "it is in the graph twice")
        defined.update(node.outputs)
    for value in graph.outputs:
        check_use(value)


def _check_results(node: Node) -> None:
    inferred = node.op.result_types(node.inputs)
    require(
        len(inferred) == len(node.outputs),
        f"it has {len(node.outputs)} results, not {len(inferred)}",
    )
    for value, type in zip(node.outputs, inferred):
        require(value.node is node, f"{value} belongs to another node")
        # An integer kernel chooses its result's element type.
        same_elements = value.dtype is type.dtype or node.is_quantized
        if not (same_elements and type.shape_may_equal(value.type.shape)):
            require(False, f"its result is {value.type}, but its operands give {type}")


def _check_value(value: Value) -> None:
    if value.is_constant and not value.encoded and value.data.shape != value.shape:
        require(False, f"{value} holds data of shape {list(value.data.shape)}")
    quant, shape = value.quant, value.type.shape
    if quant and shape is not None and not (quant.per_tensor or quant.block):
        fits = quant.axis < len(shape) and may_equal(shape[quant.axis], quant.scale.size)
        require(fits, f"the scales of {value} do not fit its shape")
