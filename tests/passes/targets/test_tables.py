"""Every form of every op, fitted to a target and run on its real runtime; together they cover its
table.
"""

import re
import tempfile
from functools import cache
from pathlib import Path

import pytest
from support import forms, older
from support.graphs import assert_close, interpret

import lowerpy
from lowerpy.passes import targets
from lowerpy.passes.operands import elements, label, row_name
from lowerpy.passes.target import ANY
from lowerpy.tools import runtimes

RUNTIMES = {
    "onert": ["onert"],
    "litert": ["litert", "litert-builtin"],
    "generic": ["litert-builtin"],
}
DYNAMIC_CASES = [("f32", "resized"), ("f32", "computed"), ("i64", "computed")]
CASES = {
    "onert": [(kind, "fixed") for kind in forms.TYPES if "16" not in kind]
    + DYNAMIC_CASES
    + [("qi8", "computed")],
    "litert": [(kind, "fixed") for kind in forms.TYPES] + DYNAMIC_CASES[1:2],
    "generic": [("f32", "fixed"), ("i32", "fixed")],
}
# The forms that have no rewrite for onert: at any shapes, and at dynamic ones.
NOT_ON_ONERT = ("Cast through u16", "Cast through f64")
NOT_DYNAMIC_ON_ONERT = (r".* rank 7", r"i64 TensorReduce.PROD")
# Other tests cover these rows: they need state, randomness or files made by others.
NOT_FORMS = {"Multinomial", "RandomUniform", "RandomNormal"}


def applicable(target, kind, mode):
    interface, lacking = (
        targets.get(target).interface,
        NOT_ON_ONERT + NOT_DYNAMIC_ON_ONERT * (mode != "fixed"),
    )
    for name in forms.names_for(kind):
        if target == "onert" and any(re.search(pattern, f"{kind} {name}") for pattern in lacking):
            continue
        if target == "generic" and name.startswith("If of two shapes"):
            continue  # luci wants one shape.
        main = forms.built([name], kind, mode)[0].main
        is_taken = ANY in interface or all(label(y) in interface for y in main.outputs)
        if is_taken and (mode == "fixed" or not all(x.type.is_static for x in main.values())):
            yield name


def check(target, names, kind, mode):
    """Run the forms side by side, twice over, and return the table entries that they used."""
    model, arrays, owners = forms.built(names, kind, mode)
    expected, used = interpret(model, arrays), set()

    def record(fitted, step):
        if step.name == "fit-target":
            used.update(
                (row_name(node.op), kind) for node in fitted.all_nodes() for kind in elements(node)
            )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("model.circle" if target == "onert" else "model.tflite")
        done = lowerpy.convert(
            model, path, target=target, optimize=False, strict=True, after_pass=record
        )
        answers = [
            answer
            for name in RUNTIMES[target]
            for answer in runtimes.call(name, path, [(None, arrays)] * 2)
        ]
        if target == "litert":
            answers += [
                (list(enumerate(outputs)), {})
                for name in older.promised(done)
                for outputs in older.call(name, path, [arrays])
            ]
    tolerance = {"f16": 4e-3, "f32*qi8": 3e-2}.get(kind, 1e-4)
    for outputs, _ in answers:
        for (_, got), want, y, owner in zip(
            outputs, expected, model.main.outputs, owners, strict=True
        ):
            # onert reports a scalar as a vector of one.
            got = got.reshape(()) if target == "onert" and not want.ndim else got
            steps = 0 if not y.quant else 2 if want.itemsize == 1 else 300
            if want.dtype.kind == "f" or steps:
                try:
                    assert_close([got], [want], tolerance, steps)
                except AssertionError as error:
                    pytest.fail(f"{owner}: {error}")
            else:
                assert (got.dtype, got.tolist()) == (want.dtype, want.tolist()), owner
    return used


@cache
def entries_used(target, kind, mode):
    names = list(applicable(target, kind, mode))
    try:
        return check(target, names, kind, mode)
    except lowerpy.LowerpyError:
        for name in names:  # Find the one to blame.
            with lowerpy.errors.within(name):
                check(target, [name], kind, mode)
        raise


@pytest.mark.parametrize(
    ("target", "kind", "mode"), [(name, *case) for name in CASES for case in CASES[name]]
)
def test_every_form_gives_the_right_values(target, kind, mode):
    assert entries_used(target, kind, mode)


@pytest.mark.parametrize("target", ["onert", "litert"])
def test_every_entry_of_the_table_has_run(target):
    used = set().union(*(entries_used(target, *case) for case in CASES[target]))
    rows = {
        name: kernels
        for name, kernels in targets.get(target).table.items()
        if name not in NOT_FORMS
    }
    entries = {
        (name, kind)
        for name, kernels in rows.items()
        for kernel in kernels
        for kind in kernel.types
    }
    # GGML weights have no forms: tests/formats/test_ggml.py runs those entries on onert.
    used |= {("EmbeddingLookup", "q4_0"), *(("FullyConnected", f"f32*q{n}_0") for n in (4, 8))}
    unused = sorted(f"{name} {kind}" for name, kind in entries - used if kind != ANY)
    assert not unused, ", ".join(unused)
