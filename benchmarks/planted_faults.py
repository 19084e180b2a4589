"""Plant seeded faults in converted models, and count how many `lowerpy.verify` catches.

    python benchmarks/planted_faults.py MODEL... [--each 2] [--seed 0] [--anonymous]

Each model is converted for LiteRT, and one operator of the file is changed. A fault counts if
LiteRT still runs the file and an output moves, on inputs of another seed than those of `verify`.
"""

import argparse
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import lowerpy
from lowerpy.exporters import flatbuffer
from lowerpy.ir import Activation, Quantization, constant, ops
from lowerpy.tools.runner import open_model
from lowerpy.tools.trials import Trials

# A float output has moved if it differs by this share of its peak, and any other if at all.
MOVED = 1e-4
PROBES, PROBE_SEED = 4, 1000


def is_weight(x):
    return x is not None and x.is_constant and not x.encoded and (x.quant or x.dtype.is_float)


def with_operand(node, at, data, quant):
    old = node.inputs[at]
    new = constant(data, old.dtype, quant)
    new.name = old.name
    node.inputs = (*node.inputs[:at], new, *node.inputs[at + 1 :])
    return True


def weight(node, graph, random):
    """Move one element by its tensor's largest magnitude, or by half of an integer's range."""
    if places := [at for at, x in enumerate(node.inputs) if is_weight(x) and x.data.size]:
        x = node.inputs[at := random.choice(places)]
        data, index = x.data.copy(), random.integers(x.data.size)
        if data.itemsize == 1:
            data.view(np.uint8).flat[index] ^= 0x80
        else:
            data.flat[index] += np.abs(data).max() or 1
        return with_operand(node, at, data, x.quant)


def scale(node, graph, random):
    """Make a weight's or a result's scale, or a float weight, a quarter larger."""
    x = node.inputs[1] if len(node.inputs) > 1 else None
    y = node.outputs[0] if node.outputs else None
    if y and y.quant and (not is_weight(x) or random.random() < 0.5):
        y.type = y.type.with_dtype(y.dtype, Quantization(y.quant.scale * 1.25, y.quant.zero_point))
        return True
    if is_weight(x) and (q := x.quant):
        return with_operand(node, 1, x.data, Quantization(q.scale * 1.25, q.zero_point, q.axis))
    return is_weight(x) and with_operand(node, 1, x.data * 1.25, None)


def with_op(node, **changes):
    node.op = node.op.replace(**changes)
    return True


def stride(node, graph, random):
    """Change a stride or a dilation."""
    attributes = node.op.attributes
    if names := [name for name in ("stride", "dilation") if len(attributes.get(name, ())) == 2]:
        first, second = attributes[name := random.choice(names)]
        return with_op(node, **{name: (first, 1 if second > 1 else 2)})


def padding(node, graph, random):
    """Exchange SAME and VALID, or the two sides of a PAD."""
    if (mode := node.op.attributes.get("padding")) in ("same", "valid"):
        return with_op(node, padding="valid" if mode == "same" else "same")
    if node.op.name.endswith("Pad") and node.inputs[1].is_constant:
        return with_operand(node, 1, np.roll(node.inputs[1].data, 1), None)


def activation(node, graph, random):
    if "activation" in node.op.attributes:
        choices = [None, Activation.RELU, Activation.RELU6]
        others = [each for each in choices if each != node.op.activation]
        return with_op(node, activation=others[random.integers(len(others))])


def axis(node, graph, random):
    """Move an axis by one, or exchange two of a transpose."""
    attributes, rank = (
        node.op.attributes,
        len(node.inputs[0].type.shape or ()) if node.inputs else 0,
    )
    if rank > 1 and "perm" in attributes:
        perm, at = list(attributes["perm"]), random.integers(rank - 1)
        perm[at : at + 2] = perm[at + 1], perm[at]
        return with_op(node, perm=tuple(perm))
    if rank > 1 and "axes" in attributes and isinstance(node.op, ops.ReduceMean | ops.Reduce):
        return with_op(node, axes=tuple(sorted((each - 1) % rank for each in attributes["axes"])))
    if rank > 1 and "axis" in attributes and not isinstance(node.op, ops.TensorSoftmax):
        return with_op(node, axis=(attributes["axis"] - 1) % rank)


def swapped_operands(node, graph, random):
    if isinstance(node.op, ops.EltwiseSub | ops.EltwiseDiv | ops.TensorConcat | ops.MatMul):
        node.inputs = node.inputs[::-1]
        return True


def dropped_operator(node, graph, random):
    if len(node.outputs) == 1 and (y := node.output) not in graph.outputs:
        for x in node.operands:
            if not x.is_constant and (x.dtype, x.type.shape) == (y.dtype, y.type.shape):
                graph.nodes.remove(node)
                for reader in graph.nodes:
                    reader.inputs = tuple(x if each is y else each for each in reader.inputs)
                return True


FAULTS = weight, scale, stride, padding, activation, axis, swapped_operands, dropped_operator


def has_moved(before, after):
    if before.shape != after.shape or before.dtype.kind != "f":
        return not np.array_equal(before, after)
    peak = np.abs(before[np.isfinite(before)]).max(initial=0)
    return not np.allclose(after, before, rtol=0, atol=MOVED * peak, equal_nan=True)


def mutants(model, fault, random, path, anonymous):
    """Write one faulty file after another to `path`, and yield the operator that was changed."""
    for at in random.permutation(len(model.main.nodes)):
        graph = (mutant := model.copy()).main
        if not fault(node := graph.nodes[at], graph, random):
            continue
        place = str(node)
        for y in {y for each in graph.nodes for y in each.outputs} - set(graph.outputs):
            y.name = "" if anonymous else y.name
        try:
            with open(path, "wb") as file:
                flatbuffer.write(mutant, file, "tflite")
        except lowerpy.LowerpyError:
            continue
        yield place


def measure(source, folder, options, tally):
    right = open_model(lowerpy.convert(source, folder / "right.tflite").destination, "litert")
    if not lowerpy.verify(source, right.path):
        print(f"{source.name}: left out, as its right conversion does not pass")
        return
    calls, expected = Trials(right, 0, {}, PROBE_SEED).first(PROBES)
    wrong = right._replace(path=folder / "wrong.tflite")
    for number, fault in enumerate(FAULTS):
        random, counted = np.random.default_rng([options.seed, number, *source.name.encode()]), 0
        planted = mutants(right.model, fault, random, wrong.path, options.anonymous)
        for _, place in zip(range(4 * options.each), planted):
            try:
                found = wrong.call(calls)
            except lowerpy.LowerpyError:
                tally[fault.__name__]["do not run"] += 1
                continue
            pairs = (pair for a, b in zip(expected, found) for pair in zip(a.outputs, b.outputs))
            if not any(has_moved(*pair) for pair in pairs):
                tally[fault.__name__]["change nothing"] += 1
                continue
            try:
                verdict = lowerpy.verify(source, wrong.path).verdict
            except lowerpy.LowerpyError:
                verdict = "refused"
            tally[fault.__name__][verdict] += 1
            if verdict == "agree":
                print(f"missed: {fault.__name__} in {source.name}, {place}", flush=True)
            if (counted := counted + 1) == options.each:
                break


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=2, help="faults of each kind in each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--anonymous", action="store_true", help="strip inner tensors' names")
    options, tally = parser.parse_args(), defaultdict(Counter)
    warnings.simplefilter("ignore", lowerpy.WillNotRunWarning)
    with tempfile.TemporaryDirectory() as folder:
        for source in options.models:
            measure(source, Path(folder), options, tally)
    tally["all"] = total = sum(tally.values(), Counter())
    columns = "differ", "refused", "inconclusive", "agree", "change nothing", "do not run"
    print(f"{'':18}" + "".join(f"{column:>16}" for column in columns))
    for name, counts in tally.items():
        print(f"{name:18}" + "".join(f"{counts[column]:16}" for column in columns))
    counted = sum(total[column] for column in columns[:4])
    print(
        f"{counted - total['agree']} of {counted} did not pass ({1 - total['agree'] / counted:.1%})"
    )


if __name__ == "__main__":
    main()
