"""The stages of a conversion, and the passes that one model gets."""

from collections.abc import Callable, Collection, Iterator, Sequence

from lowerpy.errors import InvalidInput
from lowerpy.ir import Model
from lowerpy.passes import (
    decoder,
    fold,
    foreign,
    fuse,
    interface,
    layout,
    legacy,
    pinning,
    quantization,
    shapes,
    simplify,
    targets,
)
from lowerpy.passes.legalize import fit
from lowerpy.passes.manager import Context, Pass, PassRecord, run_passes

LOWER = (
    foreign.PASS,
    shapes.PASS,
    pinning.PASS,
    decoder.FIX_CACHE,
    legacy.LOWER_COMPOSITES,
    legacy.LOWER_ELEMENTWISE,
    legacy.LOWER_REDUCE,
    legacy.LOWER_LEGACY,
    layout.CHANNELS_LAST,
    *interface.AFTER_LOWERING,
)
OPTIMIZE = (
    fold.REMOVE_DEAD_CODE,
    fold.FOLD,
    *quantization.BEFORE_LAYOUT,
    simplify.SIZES,
    simplify.PASS,
    fuse.ATTENTION,
    fold.MERGE_COMMON,
    layout.PASS,
    simplify.PASS,
    *fuse.PASSES,
    layout.PERMUTE_WEIGHTS,
)
QUANTIZE = (*quantization.AFTER_FUSION, simplify.PASS, *interface.AFTER_QUANTIZING)
# Sharing changes no operator, so the graph still fits, and it sees the weights as they will be
# written.
FIT = (fit.PASS, simplify.SHARE_WEIGHTS)


def stages(tuning: Sequence[Pass], finishing: Sequence[Pass] = ()) -> dict[str, Sequence[Pass]]:
    """Every pass by stage, with a target's own `tuning` and `finishing`."""
    tune = (decoder.JOIN_ENTRIES, *tuning, fold.REMOVE_DEAD_CODE)
    last = (*FIT, *finishing)
    return {"lower": LOWER, "optimize": OPTIMIZE, "quantize": QUANTIZE, "tune": tune, "fit": last}


def all_passes() -> list[Pass]:
    """Each pass once, those of every target among them, in the order in which they first run."""
    tuning = [step for name in targets.names() for step in targets.get(name).tuning]
    finishing = [step for name in targets.names() for step in targets.get(name).finishing]
    every = stages(tuning, finishing)
    return list(dict.fromkeys(step for passes in every.values() for step in passes))


def named(name: str, tuning: Sequence[Pass] = ()) -> Pass:
    def candidates() -> Iterator[Pass]:
        for passes in stages(tuning).values():
            yield from passes
        yield from all_passes()  # Only now, since it loads every target.

    for step in candidates():
        if step.name == name:
            return step
    raise InvalidInput(f"there is no pass named {name!r}; `lowerpy passes` lists them")


def allow(model: Model, context: Context) -> None:
    """Decide, once for all passes, what this source allows."""
    context.keep_operators = model.is_flatbuffer
    context.made_for_target = model.format == context.target.format


class Plan:
    """The passes for one model: those that correctness needs, and the optional ones wanted."""

    def __init__(
        self,
        model: Model,
        context: Context,
        only: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> None:
        allow(model, context)
        self.model, self.context = model, context
        self.only, self.skip = only, skip
        self.stages = stages(context.target.tuning, context.target.finishing)
        self._choose(self._wanted(only))

    def allow_exchanges(self, needed: Collection[Pass]) -> None:
        """Let the remaining stages replace a source's own operators, and have them run `needed`."""
        context, remaining = self.context, list(self.stages)
        context.keep_operators = False
        self.stages = stages(context.target.tuning, context.target.finishing)
        self._choose(self._wanted(self.only) | set(needed))
        self.stages = {stage: self.stages[stage] for stage in remaining}
        context.notes[:] = dict.fromkeys(context.notes)

    def _choose(self, wanted: set[Pass]) -> None:
        context = self.context
        for name in self.skip:
            step = named(name, context.target.tuning)
            if not step.optional:
                raise InvalidInput(f"the pass {name} cannot be skipped: the output would not run")
            wanted.discard(step)
        for stage, passes in self.stages.items():
            self.stages[stage] = chosen = []
            for step in passes:
                if step in wanted or not step.optional:
                    chosen.append(step)
                if context.keep_operators:
                    # The source's converter has been over it, and a second run would only cost
                    # time.
                    wanted.discard(step)

    def _wanted(self, only: Collection[str] | None) -> set[Pass]:
        context, own = self.context, set(self.passes)
        if only is not None:
            wanted = {named(name, context.target.tuning) for name in only}
            for name in sorted(step.name for step in wanted - own):
                context.notes.append(f"{name} tunes for another target, so it did not run")
        elif context.optimize:
            wanted = {step for step in own if not (step.exchanges and context.keep_operators)}
        else:
            wanted = set()
        if not context.keep_operators:
            # Runtimes need weights to be constants, and such sources lay them out with ops.
            wanted |= {fold.REMOVE_DEAD_CODE, fold.FOLD}
        return wanted

    @property
    def passes(self) -> list[Pass]:
        """Those that have yet to run, in order."""
        return [step for passes in self.stages.values() for step in passes]

    def run(
        self,
        until: str = "fit",
        *,
        verify_each: bool = False,
        after: Callable[[Model, PassRecord], None] | None = None,
    ) -> list[PassRecord]:
        """Run the stages up to and including `until`. A later call goes on from there."""
        steps: list[Pass] = []
        while until in self.stages:
            steps += self.stages.pop(next(iter(self.stages)))
        return run_passes(self.model, steps, self.context, verify_each=verify_each, after=after)
