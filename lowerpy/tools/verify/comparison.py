"""Compare one entry point of two models."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.ir import Array, Value
from lowerpy.ir.interpreter import Interpreter, TooLarge, keeping
from lowerpy.passes.targets.litert.faults import WHY_ZEROS, gives_zeros
from lowerpy.tools import runtimes
from lowerpy.tools.run import Call, Result, Runner, run_on_samples
from lowerpy.tools.verify import rounding
from lowerpy.tools.verify.interface import End, Entry
from lowerpy.tools.verify.layers import LayerCheck
from lowerpy.tools.verify.measure import Difference, Precision, comparable, difference, step_of
from lowerpy.tools.verify.report import Verification

# Two calls show whether the outputs depend on the inputs; a third, whether state is carried on
# rightly.
CALLS, CALLS_WITH_STATE = 2, 3
# An error counts as rounding up to this many times what disturbed rounding does to the source.
NOISE_FACTOR = 3
# An output that varies by less than this share of its size tells nothing.
SAME = 1e-4


class Comparison:
    """Adds what it finds to `report`.

    With `insist`, the converted model runs on its runtime or not at all.
    """

    def __init__(
        self,
        source: Runner,
        converted: Runner,
        entry: Entry,
        report: Verification,
        tolerance: float | None,
        insist: bool,
    ) -> None:
        self.entry, self.report, self.insist = entry, report, insist
        self.source = self._reliable(source, entry.source)
        self.converted = self._reliable(converted, entry.converted)
        self.graphs = source.model.graphs[entry.source], converted.model.graphs[entry.converted]
        self.prefix = f"{entry.key}/" if entry.key else ""
        own, other = (Precision.of(runner.model.all_nodes()) for runner in (source, converted))
        self.precision, self.tolerance = max(own, other), tolerance
        # A model that was quantized since is meant to clip and round inside. Only its outputs
        # count.
        self.layers_count = own is self.precision or other is not Precision.QUANTIZED
        self.has_state = any(node.op.has_effects for node in self.graphs[0].nodes)

    def run(self, given: Mapping[int, Array], seed: int) -> None:
        calls, expected = self._run_source(given, seed)
        places = {x: at for at, x in enumerate(self.graphs[0].inputs)}
        fed = [
            Call(
                self.entry.converted,
                [end.fed(call.inputs[places[end.source]]) for end in self.entry.inputs],
            )
            for call in calls
        ]
        found = self._run_converted(fed)
        if not self.entry.key:
            self.report.runtimes = self.source.runtime, self.converted.runtime
        outputs = self._differences(expected, found) if found else []
        self._note_constant_outputs(expected)

        agree = bool(outputs) and all(y.ok for y in outputs)
        if self.layers_count or not agree:
            check = self._check_layers(self.source._replace(runtime="numpy"), calls, fed)
            check.compare_weights(
                {end.converted: end.source for end in self.entry.inputs if not end.turned}
            )
            if outputs and not agree and not check.parting:
                outputs = self._allow_for_rounding(self._excuse_choices(outputs, check), calls)
                if not all(y.ok for y in outputs):
                    check = self._blame(check, calls, expected, fed)
            self.report.layers += len(check.compared)
            self.report.parting = self.report.parting or check.parting
        self.report.outputs += outputs

    def _run_source(self, given: Mapping[int, Array], seed: int) -> tuple[list[Call], list[Result]]:
        count = (
            CALLS_WITH_STATE
            if self.has_state
            else CALLS
            if len(given) < len(self.entry.inputs)
            else 1
        )
        refusals = []
        for runtime in self._runtimes_for(self.source):
            self.source = self.source._replace(runtime=runtime)
            try:
                done = run_on_samples(self.source, self.entry.source, given, seed, count=count)
            except TooLarge:
                raise
            except LowerpyError as error:
                refusals.append(str(error))
            else:
                self.report.notes += [
                    f"the source ran elsewhere, as {refusal}" for refusal in refusals[:1]
                ]
                return done
        raise Unsupported(
            "\n  ".join(["nothing could be compared, as the source does not run:", *refusals])
        )

    def _reliable(self, runner: Runner, graph: int) -> Runner:
        """The runner, or the interpreter where its runtime is known to give no answer or a false
        one.
        """
        reason = ""
        if graph and runner.runtime == "onert":
            reason = "onert has no signatures"
        elif runner.runtime.startswith("litert") and any(
            map(gives_zeros, runner.model.all_nodes())
        ):
            reason = WHY_ZEROS
        if reason:
            self.report.notes.append(
                f"{self.entry.key or 'a model'} ran in the interpreter, as {reason}"
            )
        return runner._replace(runtime="numpy") if reason else runner

    @staticmethod
    def _runtimes_for(runner: Runner) -> list[str]:
        """Its own, and then those that may stand in for it."""
        is_flat = runner.model.is_flatbuffer and runtimes.is_installed("litert")
        return list(dict.fromkeys([runner.runtime, "numpy", *["litert"] * is_flat]))

    def _run_converted(self, calls: Sequence[Call]) -> list[Result]:
        """Empty if the model does not run."""
        # onert lacks many kernels, so its refusal says little of the file. LiteRT's says much.
        source_was_refused = self.source.runtime == "numpy" and self.source.path
        is_binding = self.converted.runtime.startswith("litert") and not source_was_refused
        refusals = []
        for runtime in self._runtimes_for(self.converted)[
            : 1 if self.insist or is_binding else None
        ]:
            try:
                results = self.converted._replace(runtime=runtime).call(calls)
            except LowerpyError as error:
                refusals.append(str(error))
            else:
                self.converted = self.converted._replace(runtime=runtime)
                self.report.will_not_run += refusals[:1]
                return results
        self.report.faults += [
            f"the converted model does not run: {refusal}" for refusal in refusals
        ]
        return []

    def _differences(self, expected: Sequence[Result], found: Sequence[Result]) -> list[Difference]:
        """For each output, the call in which it is the worst."""
        differences = []
        for at, end in enumerate(self.entry.outputs):
            place = self.graphs[0].outputs.index(end.source)
            calls = [
                self._difference(end, a.outputs[place], b.outputs[at])
                for a, b in zip(expected, found)
            ]
            differences.append(max(calls, key=lambda y: (not y.ok, y.error)))
        return differences

    def _difference(self, end: End, expected: Array, found: Array) -> Difference:
        if end.is_turned(expected.shape, found.shape) and (
            end.turned or expected.shape != found.shape
        ):
            found = np.moveaxis(found, -1, 1)
        step = step_of(end.source, end.converted)
        tolerance = self.precision.value if self.tolerance is None else self.tolerance
        # A classifier's scores may fill a small part of their range, and a step is a share of all
        # of it.
        steps = max(tolerance * 2**end.converted.dtype.bits, 1.5) if end.converted.quant else 1.5
        pair = comparable(end.source, expected, end.converted, found)
        return difference(
            self.prefix + end.name, *pair, tolerance, step * steps if tolerance else 0
        )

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

    def _check_layers(
        self, reference: Runner, calls: Sequence[Call], fed: Sequence[Call]
    ) -> LayerCheck:
        """Run the converted graph in the interpreter against the source's tensors, as far as both
        run.
        """
        check, first, second = (
            LayerCheck(*self.graphs, self.tolerance),
            Interpreter(),
            Interpreter(),
        )
        for at in range(len(calls) if self.has_state else 1):
            kept: dict[Value, Array] = {}
            with self._as_far_as_it_runs():
                if reference.runtime == "numpy":
                    first.run(self.graphs[0], calls[at].inputs, keeping(check.wanted, kept))
                else:
                    kept = reference.call(calls[: at + 1], list(check.wanted))[-1].inner
            check.expected = kept
            with self._as_far_as_it_runs():
                second.run(self.graphs[1], fed[at].inputs, check)
        return check

    @contextmanager
    def _as_far_as_it_runs(self) -> Iterator[None]:
        try:
            yield
        except LowerpyError as error:
            self.report.notes.append(f"later layers were not compared: {error}")

    def _excuse_choices(self, outputs: list[Difference], check: LayerCheck) -> list[Difference]:
        """A ranking or a random draw may well give another answer.

        It is right if it is on equal numbers.
        """
        ranked, drawn = (
            rounding.ranked_values(self.graphs[1]),
            rounding.random_values(self.graphs[1]),
        )
        for at, (y, end) in enumerate(zip(outputs, self.entry.outputs)):
            is_slight = not y.mismatch and (self.precision is Precision.QUANTIZED or y.share < 0.5)
            is_excused = end.converted in drawn or (end.converted in ranked and is_slight)
            if is_excused and not y.ok and end.converted in check.compared:
                cause = "random numbers" if end.converted in drawn else "near ties"
                self.report.notes.append(
                    f"{cause} leave {y.name!r} {y}; without them it agrees in the interpreter"
                )
                outputs[at] = Difference(y.name, 0, y.allowed)
        return outputs

    def _allow_for_rounding(
        self, outputs: list[Difference], calls: Sequence[Call]
    ) -> list[Difference]:
        """Some models magnify rounding.

        Measure by how much the source does, and allow a few times that.
        """
        if (
            self.tolerance is not None
            or all(y.ok for y in outputs)
            or rounding.random_values(self.graphs[0])
        ):
            return outputs
        ends = [end._replace(converted=end.source, said_turned=False) for end in self.entry.outputs]
        noise = [0.0] * len(ends)
        with suppress(LowerpyError):
            plain, shaken = Interpreter(), Interpreter()
            for seed, (_, inputs) in enumerate([*calls, *calls]):
                a, b = (
                    plain.run(self.graphs[0], inputs),
                    shaken.run(self.graphs[0], inputs, rounding.jitter(seed)),
                )
                for at, end in enumerate(ends):
                    place = self.graphs[0].outputs.index(end.source)
                    noise[at] = max(noise[at], self._difference(end, a[place], b[place]).error)
        for at, (y, moved) in enumerate(zip(outputs, noise)):
            if y.allowed and not y.ok and y.error <= NOISE_FACTOR * moved < np.inf:
                self.report.notes.append(
                    f"rounding alone moves the source's output {y.name!r} by {moved:.3g}"
                )
                outputs[at] = y._replace(allowed=NOISE_FACTOR * moved)
        return outputs

    def _blame(
        self,
        check: LayerCheck,
        calls: Sequence[Call],
        expected: Sequence[Result],
        fed: Sequence[Call],
    ) -> LayerCheck:
        """The runtimes disagree though the interpreter saw no layer part.

        So one of them departs from it.
        """
        try:
            interpreted = self.converted._replace(runtime="numpy").call(fed)
        except LowerpyError:
            return check
        if all(y.ok for y in self._differences(expected, interpreted)):
            runtime = self.converted.runtime
            cause = f"the converted model is right in the interpreter, so {runtime} miscomputes it"
            self.report.faults.append(cause)
        elif self.source.runtime not in ("numpy", "onert"):
            return self._check_layers(self.source, calls, fed)
        return check
