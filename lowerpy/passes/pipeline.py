"""The order of the passes."""

from collections.abc import Collection, Iterable

from lowerpy.errors import InvalidInput
from lowerpy.ir import Model
from lowerpy.passes import fold, fuse, layout, legacy, quantization, regroup, shapes, simplify
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.targets import fit

LOWERING = (shapes.PASS, legacy.LOWER_ELEMENTWISE, legacy.LOWER_REDUCE, legacy.LOWER_LEGACY)
OPTIMIZING = (
    fold.REMOVE_DEAD_CODE,
    fold.FOLD,
    *quantization.BEFORE_LAYOUT,
    simplify.SIZES,
    simplify.PASS,
    fold.MERGE_COMMON,
    layout.PASS,
    simplify.PASS,
    *fuse.PASSES,
    layout.PERMUTE_WEIGHTS,
    *quantization.AFTER_FUSION,
    simplify.PASS,
    regroup.PASS,
    fuse.XNNPACK,
    fold.REMOVE_DEAD_CODE,
)
# Sharing changes no operator, so the graph still fits, and it sees the weights as they will be written.
FITTING = (fit.PASS, simplify.SHARE_WEIGHTS)
PIPELINE = (*LOWERING, layout.CHANNELS_LAST, *OPTIMIZING, *FITTING)


def named(name: str) -> Pass:
    for step in PIPELINE:
        if step.name == name:
            return step
    raise InvalidInput(f"there is no pass named {name!r}; `lowerpy passes` lists them")


def choose(
    model: Model, context: Context, only: Collection[str] | None = None, skip: Collection[str] = ()
) -> list[Pass]:
    """The passes for one conversion: those that correctness needs, and the optional ones that are wanted."""
    for step in map(named, skip):
        if not step.optional:
            raise InvalidInput(f"the pass {step.name} cannot be skipped: the output would not run")
    default = PIPELINE if context.optimize else ()
    wanted = set(default if only is None else map(named, only))
    steps: Iterable[Pass] = PIPELINE
    if model.is_flatbuffer:
        # Their converter has been over them, and a second run of a pass would only cost time.
        steps = dict.fromkeys(PIPELINE)
    else:
        # Runtimes need weights to be constants, and other sources lay them out with ops.
        wanted |= {fold.REMOVE_DEAD_CODE, fold.FOLD}
    return [step for step in steps if not step.optional or (step in wanted and step.name not in skip)]
