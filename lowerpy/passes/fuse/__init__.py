"""Fusion: several ops into the one that the target runs best."""

from lowerpy.passes.fuse import functions, layers, matmul, norms, xnnpack
from lowerpy.passes.manager import Pass

# Whole formulas go first, since folding a constant into a layer would take a piece out of them.
FUNCTIONS = Pass.of_rules(
    "fuse-functions",
    "spelled-out activations, powers, softmax and norms to the target's operators",
    functions.RULES + norms.RULES,
)
MATMUL = Pass.per_graph(
    "fuse-matmul", "matrix products to dense layers, and transposes into their flags", matmul.fuse_matmul
)
LAYERS = Pass.of_rules("fuse-layers", "scales, biases, activations and padding into layers", layers.RULES)
PASSES = (FUNCTIONS, MATMUL, LAYERS)
# It undoes forms that other passes prefer, so it runs after them all.
XNNPACK = Pass.per_graph("suit-xnnpack", "for litert, the spellings that XNNPACK takes", xnnpack.suit_xnnpack)
