"""Compare one entry point of two models."""

from collections.abc import Mapping, Sequence

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.ir import Array, Graph, Value, ops
from lowerpy.ir.interpreter import Interpreter, TooLarge, keeping
from lowerpy.tools.run import Call, Result, Runner, run_on_samples
from lowerpy.tools.verify.interface import End, Entry
from lowerpy.tools.verify.layers import LayerCheck, twins
from lowerpy.tools.verify.measure import LEAST_SCALE, Difference, Precision, comparable, difference, step_of
from lowerpy.tools.verify.report import Verification

# Two calls show whether the outputs depend on the inputs; a third, whether state is carried on rightly.
CALLS, CALLS_WITH_STATE = 2, 3


class Comparison:
    """Adds what it finds to `report`. With `insist`, the converted model runs on its runtime or not at all."""

    def __init__(
        self,
        source: Runner,
        converted: Runner,
        entry: Entry,
        report: Verification,
        tolerance: float | None,
        insist: bool,
    ) -> None:
        self.source, self.converted, self.entry, self.report, self.insist = (
            source,
            converted,
            entry,
            report,
            insist,
        )
        self.graphs = source.model.graphs[entry.source], converted.model.graphs[entry.converted]
        self.prefix = f"{entry.key}/" if entry.key else ""
        own, precision = Precision.of(source.model), Precision.of(source.model, converted.model)
        self.at_output, self.across_layer = precision.value if tolerance is None else (tolerance, tolerance)
        self.is_quantized = precision is Precision.QUANTIZED
        # A model that was quantized since is meant to clip and round inside. Only its outputs count.
        self.layers_count = own is precision or not self.is_quantized

    def run(self, given: Mapping[int, Array], seed: int) -> None:
        calls, expected = self._run_source(given, seed)
        places = {x: at for at, x in enumerate(self.graphs[0].inputs)}
        fed = [
            Call(self.entry.converted, [end.fed(call.inputs[places[end.source]]) for end in self.entry.inputs])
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
            if outputs and not agree and not check.parting:
                outputs = self._excuse_ties(outputs, check)
                if not all(y.ok for y in outputs):
                    check = self._blame(check, calls, expected, fed)
            self.report.layers += len(check.compared)
            self.report.parting = self.report.parting or check.parting
        self.report.outputs += outputs

    def _run_source(self, given: Mapping[int, Array], seed: int) -> tuple[list[Call], list[Result]]:
        has_state = any(node.op.has_effects for node in self.graphs[0].nodes)
        count = CALLS_WITH_STATE if has_state else CALLS if len(given) < len(self.entry.inputs) else 1
        try:
            self._choose_for_signature()
            return run_on_samples(self.source, self.entry.source, given, seed, count=count)
        except LowerpyError as error:
            if self.source.runtime == "numpy" or isinstance(error, TooLarge):
                error.within("nothing could be compared, as the source does not run")
                raise
            refusal = error
        self.source = self.source._replace(runtime="numpy")
        self.report.notes.append(f"the source ran in the interpreter, as {refusal}")
        try:
            return run_on_samples(self.source, self.entry.source, given, seed, count=count)
        except LowerpyError as error:
            reasons = f"{refusal}\n  the interpreter failed: {error}"
            raise Unsupported(f"nothing could be compared, as the source does not run:\n  {reasons}") from None

    def _choose_for_signature(self) -> None:
        for side, graph in (("source", self.entry.source), ("converted", self.entry.converted)):
            if graph and (runner := getattr(self, side)).runtime == "onert":
                setattr(self, side, runner._replace(runtime="numpy"))
                self.report.notes.append(f"{self.entry.key!r} ran in the interpreter, as onert has no signatures")

    def _run_converted(self, calls: Sequence[Call]) -> list[Result]:
        """Empty if the model does not run."""
        try:
            return self.converted.call(calls)
        except LowerpyError as error:
            runtime = self.converted.runtime
            # onert lacks many kernels, so its refusal says little of the file. LiteRT's says much.
            excused = runtime == "onert" or (
                runtime != "numpy" and self.source.runtime == "numpy" and self.source.path
            )
            if self.insist or not excused:
                self.report.faults.append(f"the converted model does not run: {error}")
                return []
            self.report.notes.append(f"the converted model ran in the interpreter, as {error}")
        self.converted = self.converted._replace(runtime="numpy")
        return self._run_converted(calls)

    def _differences(self, expected: Sequence[Result], found: Sequence[Result]) -> list[Difference]:
        """For each output, the call in which it is the worst."""
        differences = []
        for at, end in enumerate(self.entry.outputs):
            place = self.graphs[0].outputs.index(end.source)
            calls = [self._difference(end, a.outputs[place], b.outputs[at]) for a, b in zip(expected, found)]
            differences.append(max(calls, key=lambda y: (not y.ok, y.error)))
        return differences

    def _difference(self, end: End, expected: Array, found: Array) -> Difference:
        if end.is_turned(expected.shape, found.shape) and (end.turned or expected.shape != found.shape):
            found = np.moveaxis(found, -1, 1)
        step = step_of(end.source, end.converted)
        # A classifier's scores may fill a small part of their range, and a step is a share of all of it.
        floor = (
            step * max(self.at_output * 2**end.converted.dtype.bits, 1.5) if end.converted.quant else 1.5 * step
        )
        pair = comparable(end.source, expected, end.converted, found)
        return difference(self.prefix + end.name, *pair, self.at_output, floor)

    def _note_constant_outputs(self, results: Sequence[Result]) -> None:
        for at, name in enumerate(self.graphs[0].output_names):
            first, last = results[0].outputs[at], results[-1].outputs[at]
            other = (
                last if len(results) > 1 else np.broadcast_to(first.flat[:1] if first.size else first, first.shape)
            )
            if first.dtype.kind == "f" and first.size and not np.isfinite(first).any():
                why = "holds no finite number"
            elif (len(results) > 1 or first.size > 1) and difference(name, first, other, LEAST_SCALE / 10).ok:
                why = "is the same for different inputs" if len(results) > 1 else "is the same everywhere"
            else:
                continue
            self.report.notes.append(f"output {self.prefix + name!r} {why}, so comparing it proves little")

    def _check_layers(self, reference: Runner, calls: Sequence[Call], fed: Sequence[Call]) -> LayerCheck:
        """Run the converted graph in the interpreter against the source's tensors, as far as both run."""
        check = LayerCheck(twins(*self.graphs), self.across_layer)
        wanted = {twin for twin, _ in check.pairs.values()}
        first, second = Interpreter(), Interpreter()
        has_state = any(node.op.has_effects for node in self.graphs[0].nodes)
        try:
            for count in range(len(calls) if has_state else 1):
                check.expected = {}
                if reference.runtime != "numpy":
                    check.expected = reference.call(calls[: count + 1], list(wanted))[-1].inner
                else:
                    check.expected = self._as_far_as_it_runs(first, calls[count], wanted)
                second.run(self.graphs[1], fed[count].inputs, check)
        except LowerpyError as error:
            self.report.notes.append(f"later layers were not compared: {error}")
        return check

    def _as_far_as_it_runs(self, interpreter: Interpreter, call: Call, wanted: set[Value]) -> dict[Value, Array]:
        kept: dict[Value, Array] = {}
        try:
            interpreter.run(self.graphs[0], call.inputs, keeping(wanted, kept))
        except LowerpyError as error:
            self.report.notes.append(f"later layers were not compared: {error}")
        return kept

    def _excuse_ties(self, outputs: list[Difference], check: LayerCheck) -> list[Difference]:
        """A ranking turns the least rounding into another answer. It is right if it is on equal scores."""
        ranked = _after_ranking(self.graphs[1])
        for at, (y, end) in enumerate(zip(outputs, self.entry.outputs)):
            is_slight = self.is_quantized or y.share < 0.5
            if not (y.ok or y.mismatch) and is_slight and end.converted in ranked & check.compared:
                self.report.notes.append(
                    f"output {y.name!r} ranks scores, and near ties leave it {y}; it agrees given the same scores"
                )
                outputs[at] = y._replace(error=0, share=0)
        return outputs

    def _blame(
        self, check: LayerCheck, calls: Sequence[Call], expected: Sequence[Result], fed: Sequence[Call]
    ) -> LayerCheck:
        """The runtimes disagree though the interpreter saw no layer part. So one of them departs from it."""
        try:
            interpreted = self.converted._replace(runtime="numpy").call(fed)
        except LowerpyError:
            return check
        if all(y.ok for y in self._differences(expected, interpreted)):
            cause = f"the converted model is right in the interpreter, so {self.converted.runtime} miscomputes it"
            self.report.faults.append(cause)
        elif self.source.runtime not in ("numpy", "onert"):
            return self._check_layers(self.source, calls, fed)
        return check


def _after_ranking(graph: Graph) -> set[Value]:
    ranked: set[Value] = set()
    for node in graph.nodes:
        ranks = isinstance(node.op, ops.TensorArgReduce | ops.TensorTopK | ops.NonMaxSuppression)
        if ranks or node.op.name == "TFLite_Detection_PostProcess" or not ranked.isdisjoint(node.inputs):
            ranked.update(node.outputs)
    return ranked
