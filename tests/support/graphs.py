"""Build small graphs, and run them in the interpreter and on real runtimes."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

import lowerpy
from lowerpy.ir import DType, Graph, Model, TensorType, Value, constant, unknown
from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.verifier import verify
from lowerpy.passes import targets
from lowerpy.passes.manager import Context, Pass, run_passes
from lowerpy.passes.rules import Rule

_serials = itertools.count()


def tensor(dtype, *shape, quant=None):
    """An input. A size of None is dynamic."""
    sizes = tuple(unknown() if size is None else size for size in shape)
    return Value(TensorType(dtype, sizes, quant), f"x{next(_serials)}")


def f32(*shape):
    return tensor(DType.FLOAT32, *shape)


def weights(*shape, seed=0):
    return constant(np.random.default_rng([seed, *shape]).uniform(-1, 1, shape), DType.FLOAT32)


def model_of(inputs, outputs):
    outputs = list(outputs)
    return Model(
        Graph(inputs, outputs, output_names=[y.name or f"y{i}" for i, y in enumerate(outputs)])
    )


def random_inputs(model, seed=0, dynamic=3):
    """Floats within +-2, quantized values over their range, other integers from 1 to 3."""
    random = np.random.default_rng(seed)
    arrays = []
    for x in model.main.inputs:
        shape = [size if isinstance(size, int) else dynamic for size in x.shape]
        if x.dtype.is_float:
            values = random.uniform(-2, 2, shape)
        else:
            bounds = x.dtype.bounds if x.quant else (0, 1) if x.dtype is DType.BOOL else (1, 3)
            values = random.integers(*bounds, shape, endpoint=True)
        arrays.append(np.array(values, x.dtype.numpy))
    return arrays


def interpret(model, arrays):
    return Interpreter().run(model.main, arrays)


def assert_close(found, expected, tolerance=1e-4, steps=0):
    """Floats may differ by `tolerance` of the largest magnitude, integers by `steps`."""
    for got, want in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        allowed = steps
        if want.dtype.kind in "fc":
            allowed = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1e-3)
        np.testing.assert_allclose(got.astype(complex), want.astype(complex), rtol=0, atol=allowed)


def op_names(model):
    return " ".join(node.op.name for node in model.main.nodes)


def rewritten(steps, inputs, outputs, target="litert", **closeness):
    """The ops left by a rule, a pass or a list of them, having checked that the results are the
    same.
    """
    model = model_of(inputs, outputs)
    arrays = random_inputs(model)
    expected = interpret(model, arrays)
    steps = steps if isinstance(steps, list) else [steps]
    passes = [
        Pass.of_rules(step.name, "", [step]) if isinstance(step, Rule) else step for step in steps
    ]
    run_passes(model, passes, Context(targets.get(target)), verify_each=True)
    verify(model)
    assert_close(interpret(model, arrays), expected, **closeness)
    return op_names(model)


def on_runtime(runtime, model, arrays, **options):
    """Convert `model` for "litert" or "onert", and run the file there."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("model.tflite" if runtime == "litert" else "model.circle")
        lowerpy.convert(model, path, verify_each=True, **options)
        return list(lowerpy.run(path, arrays, runtime=runtime).values())
