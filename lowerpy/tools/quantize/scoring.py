"""Compare a quantized model with the float one."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lowerpy.errors import within
from lowerpy.ir import Array, DType, Graph, Model, Value
from lowerpy.ir.interpreter import Interpreter, keeping, real_numbers
from lowerpy.ir.kernels.hybrid import RoundingInterpreter
from lowerpy.tools.data import Sample
from lowerpy.tools.fidelity import Fidelity, is_scores
from lowerpy.tools.verify.rounding import ranked_values


class Score(NamedTuple):
    """One output's SQNR in dB, and the share of its classes or indices that agree."""

    sqnr: float | None
    agreement: float | None

    def __str__(self) -> str:
        parts = [] if self.sqnr is None else [f"SQNR {self.sqnr:.1f} dB"]
        parts += [] if self.agreement is None else [f"{self.agreement:.0%} agree"]
        return ", ".join(parts)


def worst(scores: dict[str, Score]) -> float:
    return min((own.sqnr for own in scores.values() if own.sqnr is not None), default=math.inf)


def measured(graph: Graph) -> dict[str, Value]:
    """The tensors whose SQNR counts, by name.

    A small change reorders what is ranked, so the scores that go into a ranking stand for it.
    So do the real numbers that another integer or boolean output is made from.
    """
    ranked = ranked_values(graph)
    found = {}
    for name, y in zip(graph.output_names, graph.outputs):
        source = y
        while not _holds_reals(source) and source.node and source.node.operands:
            source = source.node.operands[0]
        is_computed = source is y or (source.node and not source.node.op.has_effects)
        if y not in ranked and _holds_reals(source) and is_computed:
            found[name if source is y else f"the reals behind {name}"] = source
    first = (n for n in graph.nodes if ranked.issuperset(n.outputs) and ranked.isdisjoint(n.inputs))
    scores = (x for node in first for x in node.operands if x.node and _holds_reals(x))
    return found | {f"scores {at} before ranking": x for at, x in enumerate(scores, 1)}


def _holds_reals(x: Value) -> bool:
    return x.dtype.is_float or bool(x.quant)


def without_offset(array: Array) -> Array:
    """Logits less what all classes have in common, which is no signal. Others stay as they are."""
    if is_scores(array) and np.isfinite(array).all() and array.min() < 0:
        return np.asarray(array - array.mean(-1, keepdims=True))
    return array


def _results(
    interpreter: Interpreter, model: Model, sample: Sample, given: Model
) -> dict[str, Array]:
    """The measured tensors and the indices, in real numbers. `sample` has the types of `given`."""
    graph, inputs = model.graphs[sample.entry], []
    for x, own, array in zip(graph.inputs, given.graphs[sample.entry].inputs, sample.arrays):
        is_retyped = x.quant and (x.dtype, x.quant) != (own.dtype, own.quant)
        inputs.append(
            x.quant.quantize(real_numbers(own, array), x.dtype) if is_retyped and x.quant else array
        )
    wanted = measured(graph)
    for name, y in zip(graph.output_names, graph.outputs):
        if not _holds_reals(y) and (y.dtype.is_integer or y.dtype is DType.BOOL):
            wanted[name] = y
    kept: dict[Value, Array] = {}
    with within(sample.name):
        outputs = interpreter.run(graph, inputs, keeping(set(wanted.values()), kept))
    kept |= dict(zip(graph.outputs, outputs))
    keys = (signature.key for signature in model.signatures if signature.graph == sample.entry)
    prefix = f"{next(keys, sample.entry)}:" if sample.entry else ""
    return {prefix + name: real_numbers(y, kept[y]) for name, y in wanted.items()}


def _pairs(
    reference: Model, model: Model, samples: Iterable[Sample]
) -> Iterator[tuple[str, Array, Array]]:
    exact, rounding = Interpreter(), RoundingInterpreter()
    for sample in samples:
        found = _results(rounding, model, sample, reference)
        for name, expected in _results(exact, reference, sample, reference).items():
            if name in found:
                yield name, expected, found[name]


def score(reference: Model, model: Model, samples: Iterable[Sample]) -> dict[str, Score]:
    """Each output's score. The SQNR of logits is the lower of those with and without offset."""
    reals: dict[str, tuple[Fidelity, Fidelity]] = {}
    matches: dict[str, list[float]] = {}
    for name, expected, found in _pairs(reference, model, samples):
        if expected.dtype.kind == "f":
            plain, centred = reals.setdefault(name, (Fidelity(), Fidelity()))
            plain.add(expected, found)
            signal = without_offset(expected)
            centred.add(
                signal, found if signal is expected else found - found.mean(-1, keepdims=True)
            )
        elif expected.size:
            same = np.mean(expected == found) if expected.shape == found.shape else 0
            matches.setdefault(name, []).append(float(same))
    scores = {name: Score(min(a.sqnr, b.sqnr), a.top1) for name, (a, b) in reals.items()}
    return scores | {name: Score(None, float(np.mean(same))) for name, same in matches.items()}
