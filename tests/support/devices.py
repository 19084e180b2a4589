"""Run the one-op forms, and small models, on TFLite Micro and on the GPU accelerator."""

import re
import tempfile
import warnings
from pathlib import Path

import pytest
from support import forms
from support.graphs import assert_close, interpret, model_of

import lowerpy
from lowerpy.passes.operands import elements, row_name
from lowerpy.tools import runtimes


def needs(runtime):
    return pytest.mark.skipif(not runtimes.is_installed(runtime), reason=f"needs {runtime}")


def run_on(runtime, model, arrays, *, calls=1, **options):
    """The outputs of each call, the conversion, and the model that was written."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path, target = Path(folder, "model.tflite"), runtimes.RUNTIMES[runtime].target
        done = lowerpy.convert(model, path, target=target, **options)
        answers = runtimes.call(runtime, path, [(None, arrays)] * calls)
        written = lowerpy.load(path)
        shapes = [y.static_shape for y in written.main.outputs]
    results = [[y.reshape(n) for (_, y), n in zip(outputs, shapes)] for outputs, _ in answers]
    return results, done, written


def agrees(runtime, make, kind="f32", tolerance=1e-4, steps=2, **options):
    """Build outputs with `make(maker)`, and hold the runtime against the interpreter."""
    maker = forms.Maker(kind)
    outputs = make(maker)
    model = model_of(maker.inputs, outputs if isinstance(outputs, list) else [outputs])
    results, done, written = run_on(runtime, model, maker.arrays, calls=2, **options)
    for found in results:
        assert_close(found, interpret(model, maker.arrays), tolerance, steps)
    return done, written


def _is_fixed(model):
    return all(x.type.is_static for graph in model.all_graphs() for x in graph.values())


def check_forms(runtime, kind, lacking):
    """Run the forms that do not match `lacking` side by side, and return the table entries used."""
    names = [n for n in forms.names_for(kind) if not re.search(lacking, f"{kind} {n}")]
    names = [name for name in names if _is_fixed(forms.built([name], kind)[0])]
    model, arrays, owners = forms.built(names, kind)
    used = set()

    def record(fitted, step):
        if step.name == "fit-target":
            used.update((row_name(n.op), t) for n in fitted.all_nodes() for t in elements(n))

    (found,), _, _ = run_on(runtime, model, arrays, optimize=False, strict=True, after_pass=record)
    tolerance = {"f16": 4e-3, "f32*qi8": 3e-2}.get(kind, 1e-3 if "gpu" in runtime else 1e-4)
    for got, want, y, owner in zip(found, interpret(model, arrays), model.main.outputs, owners):
        steps = 0 if not y.quant else 2 if want.itemsize == 1 else 300
        try:
            assert_close([got], [want], tolerance, steps)
        except AssertionError as error:
            pytest.fail(f"{owner}: {error}")
    return used
