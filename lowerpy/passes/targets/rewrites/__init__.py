"""Exact rewrites, shared by every target, in the groups that the fitting pass tries them in.

Besides `node`, a rule here may ask for `target`, and for `note`, which puts a remark in the summary.
"""

from lowerpy.passes.rules import Rule
from lowerpy.passes.targets.rewrites import general, quantized

# For each node that a rewrite has made.
TIDYING = (general.fold_new_constants,)
# For any node that does not fit.
AVOIDING = (general.compute_now,)
LOWERING_RANK: tuple[Rule, ...] = ()
RETYPING: tuple[Rule, ...] = ()
REPLACING = (general.expand, quantized.compute_in_float)
