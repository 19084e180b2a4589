"""Compare one entry point of two models."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.ir import Array, Value
from lowerpy.ir.interpreter import Interpreter, TooLarge, keeping, real_numbers
from lowerpy.passes.targets.litert.faults import WHY_ZEROS, gives_zeros
from lowerpy.tools import runtimes
from lowerpy.tools.runner import Call, Result, Runner
from lowerpy.tools.trials import Trials
from lowerpy.tools.verify import rounding
from lowerpy.tools.verify.batches import Batch
from lowerpy.tools.verify.coverage import Branches, made_up_calls, sizes_of
from lowerpy.tools.verify.declared import changed_scales
from lowerpy.tools.verify.detections import Pair, aligned, detected_values
from lowerpy.tools.verify.interface import Entry
from lowerpy.tools.verify.layers import LayerCheck
from lowerpy.tools.verify.measure import Difference, difference
from lowerpy.tools.verify.outputs import OutputCheck
from lowerpy.tools.verify.report import Verification

Found = TypeVar("Found")

# Two calls show whether the outputs depend on the inputs; a third, whether state is carried on.
CALLS, CALLS_WITH_STATE = 2, 3
# A larger batch gets a call for each of its rows, up to this many.
MOST_ROWS = 4
# How much louder the inputs are made, to see where two activations that differ would clip.
LOUDER = 32
# The runs with other rounding that measure how much the source magnifies it.
SHAKEN_RUNS = 4
# An output that varies by less than this share of its size tells nothing.
SAME = 1e-4


class Standard(NamedTuple):
    """What the converted model is held to.

    `tolerance` suits the types, and `chosen` replaces it and the allowance for rounding. With
    `min_sqnr` the model is meant to round, and only that counts. With `insist` the interpreter does
    not look at a file that its runtime refuses.
    """

    tolerance: float
    chosen: float | None
    min_sqnr: float | None
    insist: bool


class Comparison:
    """Takes calls in groups, each for one session, and at the end adds its findings to `report`."""

    def __init__(
        self,
        source: Runner,
        converted: Runner,
        entry: Entry,
        report: Verification,
        standard: Standard,
    ) -> None:
        self.entry, self.report, self.standard = entry, report, standard
        self.source = self._able(source, entry.source)
        self.converted = self._able(converted, entry.converted)
        if source.runtime.startswith("litert") and any(map(gives_zeros, source.model.all_nodes())):
            report.notes.append(f"the source ran in the interpreter, as {WHY_ZEROS}")
            self.source = source._replace(runtime="numpy")
        self.graphs = source.model.graphs[entry.source], converted.model.graphs[entry.converted]
        self.prefix = f"{entry.key}/" if entry.key else ""
        tolerance = standard.tolerance if standard.chosen is None else standard.chosen
        self.outputs = [
            OutputCheck(self.prefix + end.name, end, tolerance) for end in entry.outputs
        ]
        self.batch = Batch.of(entry.inputs)
        self.layers = LayerCheck(*self.graphs, standard.chosen, self.batch.size)
        self.has_gap = False
        self.branches = Branches(self.source, entry.source)
        self.ranked, self.drawn, self.detected = (
            [at for at, end in enumerate(entry.outputs) if end.source in values]
            for values in (
                find(self.graphs[0])
                for find in (rounding.ranked_values, rounding.random_values, detected_values)
            )
        )
        self.has_state, self.is_real_data = source.has_state, False
        self.calls, self.has_failed, self.runs = 0, False, True

    def make_up(self, given: Mapping[int, Array], seed: int) -> None:
        self.is_real_data = len(given) == len(self.graphs[0].inputs)
        count = CALLS_WITH_STATE if self.has_state else 1 if self.is_real_data else CALLS
        count = max(count, min(self.batch.size, MOST_ROWS))

        def run(source: Runner) -> tuple[list[Call], list[Result]]:
            trials = Trials(source, self.entry.source, given, seed)
            return made_up_calls(trials, count, self.branches)

        calls, expected = self._on_source(run)
        self._note_constant_outputs(expected[:count])
        self._compare(calls, expected)
        may_fill = not all(y.type.is_static for y in self.graphs[0].outputs)
        if may_fill and not given and not any(y.size for each in expected for y in each.outputs):
            doubt = "every output was empty in every call; give --data"
            for output in self.outputs:
                output.calls = [y._replace(doubt=doubt, allowed=np.inf) for y in output.calls]
        if not given and self.layers.clips_differently():
            inputs = [x * LOUDER if x.dtype.kind == "f" else x for x in calls[0].inputs]
            self._check_layers(
                self.source._replace(runtime="numpy"), [calls[0]._replace(inputs=inputs)]
            )

    def take(self, calls: Sequence[Call]) -> None:
        """Compare on the user's own samples."""
        self.is_real_data = True
        if self.runs:
            for call in calls:
                self.branches.count(call)
            expected = self._on_source(lambda source: source.call(calls))
            self._compare([call._replace(name=f"on {call.name}") for call in calls], expected)

    def finish(self) -> None:
        report, layers, least = self.report, self.layers, self.standard.min_sqnr
        if not self.entry.key:
            report.runtimes = self.source.runtime, self.converted.runtime
        for at, output in enumerate(self.outputs if self.outputs and self.outputs[0].calls else ()):
            if least is None or at in self.drawn:
                report.outputs.append(output.verdict(len(layers.compared) > 1, self.has_gap))
            else:
                is_ranked = at in self.ranked
                report.outputs.append(output.verdict_by_sqnr(least, self.is_real_data, is_ranked))
        if least is None:
            ends = [("input", self.entry.inputs), ("output", self.entry.outputs)]
            pairs = [
                (f"{kind} {self.prefix + end.name!r}", end.source, end.converted)
                for kind, side in ends
                for end in side
            ]
            report.faults += changed_scales(pairs)
            layers.compare_weights(
                {x.converted: x.source for x in self.entry.inputs if not x.turned}
            )
            report.parting = report.parting or layers.parting
        report.calls += self.calls
        report.layers += len(layers.compared)
        report.layer_errors |= {self.prefix + name: each for name, each in layers.errors.items()}
        report.unreached += self.branches.unreached.values()

    def _able(self, runner: Runner, graph: int) -> Runner:
        """The runner, or the interpreter if its runtime cannot call this graph."""
        if not graph or runner.runtime == "numpy":
            return runner
        if runtimes.RUNTIMES[runner.runtime].has_signatures:
            return runner
        self.report.notes.append(
            f"{self.entry.key} ran in the interpreter, as {runner.runtime} has no signatures"
        )
        return runner._replace(runtime="numpy")

    @staticmethod
    def _runtimes_for(runner: Runner) -> list[str]:
        """Its own, and then those that may stand in for it."""
        is_flat = runner.model.is_flatbuffer and runtimes.is_installed("litert")
        return list(dict.fromkeys([runner.runtime, "numpy", *["litert"] * is_flat]))

    def _on_source(self, run: Callable[[Runner], Found]) -> Found:
        refusals: list[str] = []
        for runtime in self._runtimes_for(self.source):
            self.source = self.source._replace(runtime=runtime)
            try:
                done = run(self.source)
            except TooLarge:
                raise
            except LowerpyError as error:
                refusals.append(str(error))
            else:
                self.report.notes += [
                    f"the source ran on another runtime, as {why}" for why in refusals[:1]
                ]
                return done
        raise Unsupported(
            "\n  ".join(["nothing could be compared, as the source does not run:", *refusals])
        )

    def _run_converted(self, calls: Sequence[Call]) -> list[Result]:
        """Empty if the model does not run."""
        own, refusals = self.converted.runtime, []
        for runtime in self._runtimes_for(self.converted)[: 1 if self.standard.insist else None]:
            runner = self.converted._replace(runtime=runtime)
            try:
                results = runner.call(calls)
            except LowerpyError as error:
                refusals.append(str(error))
                if runtime == own != "numpy":
                    tried = list(dict.fromkeys(map(sizes_of, calls)))
                    sizes = f" (called at {', then '.join(tried[:4])})" if len(tried) > 1 else ""
                    self.report.will_not_run.append(f"{error}{sizes}")
            else:
                self.converted = runner
                return results
        if own == "numpy":
            self.report.faults += [f"the converted model does not run: {why}" for why in refusals]
        self.runs = False
        return []

    def _fed(self, calls: Sequence[Call], is_alone: bool = False) -> list[Call]:
        """The source's calls as the converted model takes them."""
        places = {x: at for at, x in enumerate(self.graphs[0].inputs)}
        ends = self.entry.inputs
        fed = [
            Call(self.entry.converted, [end.fed(call.inputs[places[end.source]]) for end in ends])
            for call in calls
        ]
        return [self.batch.filled(fed, at, is_alone or self.has_state) for at in range(len(fed))]

    def _compare(self, calls: Sequence[Call], expected: Sequence[Result]) -> None:
        fed = self._fed(calls)
        found, interpreted = self._run_converted(fed), self.source._replace(runtime="numpy")
        looked_at = 0 if self.calls else CALLS_WITH_STATE if self.has_state else 1
        self._check_layers(interpreted, calls[:looked_at])
        for at, (call, a, b) in enumerate(zip(calls, expected, found)):
            pairs = self._pairs(a.outputs, b.outputs, at)
            differences = [check.difference(pair) for check, pair in zip(self.outputs, pairs)]
            if any(y.differs for y in differences) and not self.has_failed:
                # With state, a call can only be made again after those before it.
                again = slice(0 if self.has_state else at, at + 1)
                if at >= looked_at and self.standard.min_sqnr is None:
                    self._check_layers(interpreted, calls[again])
                differences = self._explain(differences, pairs, calls[again])
                if self.has_failed and not self.layers.parting:
                    self._blame(calls[again], fed[again], a, at)
            for check, y, pair in zip(self.outputs, differences, pairs):
                check.add(y._replace(where=call.name), pair)
        self.calls += len(calls)

    def _pairs(self, expected: Sequence[Array], found: Sequence[Array], call: int) -> list[Pair]:
        places = [self.graphs[0].outputs.index(end.source) for end in self.entry.outputs]
        pairs = [
            check.pair(expected[at], self.batch.own_part(y, expected[at], call))
            for check, at, y in zip(self.outputs, places, found)
        ]
        return self._aligned(pairs)

    def _aligned(self, pairs: list[Pair]) -> list[Pair]:
        for at, pair in zip(self.detected, aligned([pairs[at] for at in self.detected])):
            pairs[at] = pair
        return pairs

    def _explain(
        self,
        differences: list[Difference],
        pairs: Sequence[Pair],
        calls: Sequence[Call],
    ) -> list[Difference]:
        """Excuse what random numbers and rounding do to the last call."""
        is_lossy = self.standard.min_sqnr is not None
        shaken = None
        for at, (check, y) in enumerate(zip(self.outputs, differences)):
            if not y.differs or (self.layers.parting and not is_lossy):
                continue
            if at in self.drawn and (is_lossy or check.end.converted in self.layers.compared):
                doubt = "it draws random numbers, and agrees in the interpreter on equal draws"
                if is_lossy:
                    doubt = "it draws random numbers"
                elif self.converted.runtime == "numpy":
                    doubt = ""
                differences[at] = y._replace(allowed=np.inf, mismatch="", doubt=doubt)
            elif not is_lossy and (self.standard.chosen is None or at in self.ranked):
                shaken = self._shaken(calls) if shaken is None else shaken
                if shaken:
                    runs = [run[at] for run in shaken]
                    differences[at] = check.excused(pairs[at], runs, at in self.ranked)
                if not differences[at].differs:
                    cause = "near ties move" if at in self.ranked else "rounding alone moves"
                    self.report.notes.append(f"{cause} the source's output {y.name!r} as much")
        self.has_failed = not is_lossy and any(y.differs for y in differences)
        return differences

    def _shaken(self, calls: Sequence[Call]) -> list[list[Pair]]:
        """The last call's outputs from the source, beside those of each run with other rounding."""
        graph = self.graphs[0]

        def last(seed: int | None) -> list[Array]:
            interpreter, watch = (
                Interpreter(),
                None if seed is None else rounding.jitter(graph, seed),
            )
            outputs = [self.source.interpret(interpreter, call, watch) for call in calls][-1]
            places = (graph.outputs.index(check.end.source) for check in self.outputs)
            return [real_numbers(y.source, outputs[at]) for y, at in zip(self.outputs, places)]

        try:
            plain = last(None)
            return [self._aligned(list(zip(plain, last(seed)))) for seed in range(SHAKEN_RUNS)]
        except LowerpyError:
            return []

    def _note_constant_outputs(self, results: Sequence[Result]) -> None:
        for at, name in enumerate(self.graphs[0].output_names):
            first, last = results[0].outputs[at], results[-1].outputs[at]
            if first.dtype.kind == "f" and first.size and not np.isfinite(first).any():
                why = "holds no finite number"
            elif len(results) > 1 and difference(name, first, last, SAME).ok:
                why = "is the same for different inputs"
            elif (
                len(results) == 1 < first.size
                and difference(name, first, np.full_like(first, first.flat[0]), SAME).ok
            ):
                why = "is the same everywhere"
            else:
                continue
            self.report.notes.append(
                f"output {self.prefix + name!r} {why}, so comparing it proves little"
            )

    def _check_layers(self, reference: Runner, calls: Sequence[Call]) -> None:
        """Run the converted graph in the interpreter against the source's tensors."""
        check, first, second = self.layers, Interpreter(), Interpreter()
        for at, (call, fed) in enumerate(zip(calls, self._fed(calls, is_alone=True))):
            kept: dict[Value, Array] = {}
            is_whole = False
            with self._as_far_as_it_runs():
                if reference.runtime == "numpy":
                    reference.interpret(first, call, keeping(check.wanted, kept))
                else:
                    kept = reference.call(calls[: at + 1], list(check.wanted))[-1].inner
                is_whole = True
            check.expected = kept
            with self._as_far_as_it_runs(is_gap=is_whole):
                self.converted.interpret(second, fed, check)
            check.expected = {}

    @contextmanager
    def _as_far_as_it_runs(self, is_gap: bool = False) -> Iterator[None]:
        try:
            yield
        except LowerpyError as error:
            self.has_gap |= is_gap
            self.report.notes.append(f"later layers were not compared: {error}")

    def _blame(self, calls: Sequence[Call], fed: Sequence[Call], expected: Result, at: int) -> None:
        """The runtimes disagree though no layer parts in the interpreter, so one strays."""
        try:
            interpreted = self.converted._replace(runtime="numpy").call(fed)[-1]
        except LowerpyError:
            return
        pairs = self._pairs(expected.outputs, interpreted.outputs, at)
        runtime, source = self.converted.runtime, self.source.runtime
        if not any(check.difference(pair).differs for check, pair in zip(self.outputs, pairs)):
            cause = f"the converted model is right in the interpreter, so {runtime} miscomputes it"
            self.report.faults.append(cause)
        elif source != "numpy" and runtimes.RUNTIMES[source].gives_inner:
            self._check_layers(self.source, calls)
