"""The passes that fuse, in order."""

from collections import Counter
from collections.abc import Sequence

from lowerpy.ir import Graph, Node
from lowerpy.passes.fuse import functions, layers, matmul, norms
from lowerpy.passes.fuse.matching import becoming_integers
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import Rule, rewrite, sweep

# These round in another way, and a last bit decides what integer a float becomes.
_REORDERING = (layers.merge_affine, functions.recognize_rsqrt, functions.recognize_hard_swish)


def _fusing(name: str, description: str, rules: Sequence[Rule]) -> Pass:
    exact = [rule for rule in rules if rule not in _REORDERING]

    def run(graph: Graph, context: Context) -> Counter[str]:
        if not (truncated := becoming_integers(graph)):
            return rewrite(graph, rules, context)

        def rules_for(node: Node) -> Sequence[Rule]:
            return rules if truncated.isdisjoint(node.outputs) else exact

        return sweep(graph, rules_for, context)

    return Pass.per_graph(name, description, run)


# Whole formulas go first, since folding a constant into a layer would take a piece out of them.
FUNCTIONS = _fusing(
    "fuse-functions",
    "fuse decomposed activations, powers, softmax and norms",
    functions.RULES + norms.RULES,
)
MATMUL = Pass.per_graph(
    "fuse-matmul",
    "turn matmuls into dense layers, and absorb transposes",
    matmul.fuse_matmul,
)
LAYERS = _fusing(
    "fuse-layers", "fold scales, biases, activations and padding into layers", layers.RULES
)
PASSES = (FUNCTIONS, MATMUL, LAYERS)
