"""The passes that simplify, and the order of their rules."""

from collections import Counter

from lowerpy.ir import Model
from lowerpy.passes import fold
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite
from lowerpy.passes.simplify import identities, integers, reshapes, slices, weights

# These only ever take operators away, so they cannot undo what a TFLite source's own converter
# chose.
REMOVING = [
    fold.fold_constants,
    reshapes.drop_idle_op,
    *reshapes.CHAINS,
    *slices.CHAINS,
    *identities.RULES,
]
EXCHANGING = [
    identities.drop_broadcast,
    slices.slice_for_gather,
    reshapes.sink_squeeze,
    integers.narrow_to_int32,
]


def simplify(model: Model, context: Context) -> Counter[str]:
    rules = REMOVING if context.keep_operators else REMOVING + EXCHANGING
    return sum((rewrite(graph, rules, context) for graph in model.all_graphs()), Counter())


PASS = Pass(
    "simplify",
    "drop identities; merge chains of reshapes, slices and casts; narrow int64",
    simplify,
)
SIZES = Pass.per_graph(
    "simplify-sizes",
    "compute dynamic sizes from the inputs' shapes, in int32",
    integers.recompute_sizes,
    exchanges=True,
)
SHARE_WEIGHTS = Pass("share-weights", "store repeated and tied weights once", weights.share_weights)
