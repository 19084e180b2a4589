"""The layout pass: one search that removes transposes, whatever stands between them."""

from collections import Counter

from lowerpy.ir import Graph, Model, Node, ops
from lowerpy.passes import fold
from lowerpy.passes.layout import borders
from lowerpy.passes.layout.frames import Frame, frame_of
from lowerpy.passes.layout.interface import turn_interface
from lowerpy.passes.layout.rebuild import rebuild
from lowerpy.passes.layout.search import Layout
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import Rule, rewrite
from lowerpy.passes.simplify import reshapes

_TIDYING = [
    Rule(fold.fold_constants.function, (ops.Reshaping, ops.TensorTranspose), quantized=True),
    *reshapes.CHAINS,
    borders.transpose_before_reshapes,
    borders.permute_dense_weights,
]


def _transposes(graph: Graph) -> int:
    return sum(isinstance(node.op, ops.TensorTranspose) for node in graph.nodes)


def _frame_if_exact(node: Node) -> Frame | None:
    """Runtimes choose an integer reduction's kernel by its axes, and the kernels round differently."""
    return None if isinstance(node.op, ops.TensorReduce) and node.is_quantized else frame_of(node)


def choose_layout(model: Model, context: Context) -> Counter[str]:
    changes: Counter[str] = Counter()
    for graph in model.all_graphs():
        if before := _transposes(graph):
            layout = Layout(graph, _frame_if_exact if model.format in ("tflite", "circle") else frame_of)
            layout.improve()
            rebuild(graph, layout)
            changes += rewrite(graph, _TIDYING, context=context)
            changes["transposes removed"] += before - _transposes(graph)
    return +changes


PASS = Pass("layout", "choose the axis orders that need the fewest transposes", choose_layout)
CHANNELS_LAST = Pass(
    "channels-last", "turn image inputs and outputs to NHWC, on request", turn_interface, optional=False
)
