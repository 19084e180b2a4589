"""The passes that fuse, in order."""

from lowerpy.passes.fuse import functions, layers, matmul, norms
from lowerpy.passes.manager import Pass

# Whole formulas go first, since folding a constant into a layer would take a piece out of them.
FUNCTIONS = Pass.of_rules(
    "fuse-functions",
    "spelled-out activations, powers, softmax and norms to the target's operators",
    functions.RULES + norms.RULES,
)
MATMUL = Pass.per_graph(
    "fuse-matmul",
    "matrix products to dense layers, and transposes into their flags",
    matmul.fuse_matmul,
)
LAYERS = Pass.of_rules(
    "fuse-layers", "scales, biases, activations and padding into layers", layers.RULES
)
PASSES = (FUNCTIONS, MATMUL, LAYERS)
