"""The passes that choose axis orders."""

from collections import Counter

from lowerpy.ir import Graph, Model, Node, ops
from lowerpy.passes import fold
from lowerpy.passes.layout import borders, weights
from lowerpy.passes.layout.frames import Frame, frame_of
from lowerpy.passes.layout.interface import turn_interface
from lowerpy.passes.layout.rebuild import rebuild
from lowerpy.passes.layout.search import Layout
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite
from lowerpy.passes.simplify import reshapes

_FOLD_MOVES = fold.fold_constants.on(ops.Reshaping, ops.TensorTranspose)


def _transposes(graph: Graph) -> int:
    return len(graph.nodes_of(lambda kind: kind is ops.TensorTranspose))


def _frame_if_exact(node: Node) -> Frame | None:
    """Runtimes pick an integer reduction's kernel by its axes, and each rounds differently."""
    return None if isinstance(node.op, ops.TensorReduce) and node.is_quantized else frame_of(node)


def choose_layout(model: Model, context: Context) -> Counter[str]:
    changes: Counter[str] = Counter()
    for graph in model.all_graphs():
        if before := _transposes(graph):
            if not context.keep_operators:
                changes += rewrite(graph, [*borders.RULES, reshapes.merge_reshapes])
            layout = Layout(graph, _frame_if_exact if context.keep_operators else frame_of)
            layout.improve()
            rebuild(graph, layout)
            changes += rewrite(graph, [_FOLD_MOVES, *reshapes.CHAINS])
            changes["transposes removed"] += before - _transposes(graph)
    return +changes


def permute_weights(graph: Graph, context: Context) -> Counter[str]:
    return rewrite(graph, [*weights.RULES, _FOLD_MOVES]) if _transposes(graph) else Counter()


PASS = Pass("layout", "choose the axis orders that need the fewest transposes", choose_layout)
PERMUTE_WEIGHTS = Pass.per_graph(
    "permute-weights", "fold channel permutations into weights", permute_weights
)
CHANNELS_LAST = Pass(
    "channels-last",
    "apply --channels-last to inputs and outputs",
    turn_interface,
    optional=False,
)
