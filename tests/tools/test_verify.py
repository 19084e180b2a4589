from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.graphs import f32, model_of, tensor, weights
from support.op_cases import state

import lowerpy
from lowerpy import LowerpyError, Unsupported
from lowerpy.cli import main
from lowerpy.ir import DType, Graph, Model, Node, Signature, build, constant, ops
from lowerpy.tools import runtimes
from lowerpy.tools.verify.measure import difference

MODELS = Path(__file__).parents[2] / "models"


def named(name, value):
    value.name = name
    return value


def saved(folder, name, model):
    lowerpy.save(model, folder / name, optimize=False)
    return folder / name


def corrupt(path, weight):
    """Change one element of a weight, in the file's own bytes."""
    content = bytearray(path.read_bytes())
    elements = np.frombuffer(content, weight.dtype, weight.size, content.index(weight.tobytes()))
    elements[5] = elements[5] + 1 if weight.dtype.kind == "f" else elements[5] ^ np.int8(-128)
    (bad := path.with_stem("bad")).write_bytes(content)
    return bad


@pytest.mark.parametrize(
    ("source", "converted", "used"),
    [
        ("cnn.tflite", "a.circle", ("litert-builtin", "onert")),
        ("cnn.tflite", "a.nnpkg", ("litert-builtin", "onert")),
        ("cnn_int8.tflite", "a.circle", ("litert-builtin", "onert")),
        ("cnn.onnx", "a.tflite", ("onnxruntime", "litert")),
        ("attention.onnx", "a.circle", ("onnxruntime", "onert")),
    ],
)
def test_a_right_conversion_passes_on_the_real_runtimes(tmp_path, source, converted, used):
    lowerpy.convert(MODELS / source, tmp_path / converted)
    report = lowerpy.verify(MODELS / source, tmp_path / converted)
    assert (report.ok, report.runtimes, report.notes, report.layers > 4) == (True, used, [], True)


@pytest.mark.parametrize("layer", [0, 1, 2, 3])
@pytest.mark.parametrize("source", ["cnn.tflite", "cnn_int8.tflite", "cnn.onnx"])
def test_a_corrupted_weight_fails_and_its_layer_is_named(tmp_path, source, layer):
    lowerpy.convert(MODELS / source, path := tmp_path / "a.tflite")
    node = [node for node in lowerpy.load(path).main.nodes if isinstance(node.op, ops.Linear)][
        layer
    ]
    done = CliRunner().invoke(
        main, ["verify", str(MODELS / source), str(corrupt(path, node.inputs[1].data))]
    )
    (line,) = (line for line in done.output.splitlines() if "first layer that" in line)
    assert done.exit_code == 1
    assert repr(node.inputs[1].name) in line
    assert repr(node.output.name.partition("@")[0]) in line


def test_a_corrupted_row_that_no_input_picks_is_found(tmp_path):
    x, table = tensor(DType.INT32, 1), named("table", weights(5000, 2))
    path = saved(tmp_path, "a.tflite", model_of([x], [named("y", ops.TensorGather()(table, x))]))
    report = lowerpy.verify(path, corrupt(path, table.data))
    assert (report.ok, report.outputs[0].ok, report.parting.difference.name) == (
        False,
        True,
        "table",
    )


@pytest.mark.parametrize(
    ("source", "options", "note"),
    [
        ("cnn.onnx", {"input_shapes": {"image": (3, 3, 32, 32)}}, ""),
        ("cnn.onnx", {"input_shapes": {"image": (1, 3, 40, 48)}}, "in the source"),
        ("cnn.tflite", {"input_shapes": {"image": (1, 40, 48, 3)}}, "in the source"),
        ("cnn.onnx", {"channels_last": True}, "input 'image' is channels-last"),
        ("cnn.onnx", {"outputs": [1]}, "a part of the source"),
        ("cnn.onnx", {"inputs": [1]}, "a part of the source"),
        ("cnn.tflite", {"inputs": [1], "outputs": [2]}, "a part of the source"),
    ],
)
def test_a_changed_interface_is_followed_and_said(tmp_path, source, options, note):
    model = lowerpy.load(MODELS / source)
    names = [node.output.name for node in model.main.nodes if node.output.name]
    options = options | {
        key: [names[options[key][0]]] for key in ("inputs", "outputs") if key in options
    }
    lowerpy.convert(MODELS / source, tmp_path / "a.circle", **options)
    report = lowerpy.verify(MODELS / source, tmp_path / "a.circle")
    assert (report.ok, "numpy" in report.runtimes, note in str(report)) == (True, False, True)


def test_channels_last_has_to_be_said_where_the_shapes_fit_either_way(tmp_path):
    lowerpy.convert(
        MODELS / "cnn.onnx",
        tmp_path / "a.tflite",
        input_shapes={"image": (1, 3, 3, 3)},
        channels_last=True,
    )
    verdicts = [
        lowerpy.verify(MODELS / "cnn.onnx", tmp_path / "a.tflite", channels_last=said)
        for said in (False, True)
    ]
    assert list(map(bool, verdicts)) == [False, True]


def test_a_fault_in_state_shows_on_a_later_call(tmp_path):
    def filtered(oldest):
        x = named("x", f32(1, 4))
        return model_of(
            [x],
            [ops.SVDF(1)(x, weights(1, 4), constant([[oldest, 1, 1]], x.dtype), None, state(1, 3))],
        )

    source = saved(tmp_path, "a.tflite", filtered(1))
    assert lowerpy.verify(source, source)
    assert not lowerpy.verify(source, saved(tmp_path, "b.tflite", filtered(2))).outputs[0].ok


@pytest.mark.parametrize("suffix", ["tflite", "circle"])
def test_every_signature_is_compared(tmp_path, suffix):
    def pair(factor):
        a, b = named("a", f32(3)), named("b", f32(3))
        model = Model(Graph([a], [named("y", a + 1)]), Graph([b], [named("z", b * factor)]))
        model.signatures = [
            Signature("add", 0, {"x": 0}, {"y": 0}),
            Signature("scale", 1, {"x": 0}, {"z": 0}),
        ]
        return model

    report = lowerpy.verify(
        saved(tmp_path, "a.tflite", pair(2)), saved(tmp_path, f"b.{suffix}", pair(3))
    )
    assert [(y.name, y.ok) for y in report.outputs] == [("y", True), ("scale/z", False)]


def test_constant_outputs_are_said_to_prove_little():
    model = model_of([x := f32(4)], [ops.ReLU()(x - 5), x * 2])
    assert lowerpy.verify(model, model).notes == [
        "output 'y0' is the same for different inputs, so comparing it proves little"
    ]


def test_the_users_inputs_are_used():
    x = f32(1)
    source, clipped = model_of([x], [x * 1]), model_of([x], [build.minimum(x, 10)])
    assert (lowerpy.verify(source, clipped).ok, lowerpy.verify(source, clipped, [[11]]).ok) == (
        True,
        False,
    )


def test_the_tolerance_can_be_set():
    x = f32(8)
    source, near = model_of([x], [x * 1]), model_of([x], [x * 1.01])
    assert [lowerpy.verify(source, near, tolerance=each).ok for each in (None, 0.02)] == [
        False,
        True,
    ]


def test_a_model_that_magnifies_rounding_is_allowed_that_and_no_more():
    def cancelling(factor):
        x = named("x", f32(64, 1))
        return model_of(
            [x], [ops.FullyConnected()(x, weights(1, 1), constant([1000], x.dtype)) * factor - 1000]
        )

    near, far = (
        lowerpy.verify(cancelling(1), cancelling(factor)) for factor in (1 + 2e-6, 1 + 1e-4)
    )
    assert (near.ok, "rounding alone" in str(near), far.ok) == (True, True, False)


def test_a_near_tie_is_excused_and_a_wrong_ranking_is_not():
    def best(nudge):
        x = named("x", f32(40, 1))
        first = np.arange(40)[:, None] == 0
        scores = x * 0 + constant(np.where(first, [1, 1 + nudge], [1, 0]), x.dtype)
        return model_of(
            [x], [named("y", ops.TensorArgReduce(ops.ReduceFunc.MAX, 1)(named("scores", scores)))]
        )

    near, far = (lowerpy.verify(best(-1e-6), best(nudge)) for nudge in (1e-6, 0.5))
    assert (near.ok, "near ties" in str(near), far.ok) == (True, True, False)


def test_a_random_model_is_compared_on_equal_draws():
    def noisy(factor):
        x = named("x", f32(9))
        return model_of(
            [x], [named("y", x + named("noise", ops.RandomNormal()(build.ints([9]))) * factor)]
        )

    assert [lowerpy.verify(noisy(2), noisy(factor)).ok for factor in (2, 3)] == [True, False]


def test_a_score_that_overflows_only_in_half_floats_is_no_fault():
    def masked(dtype):
        x = named("x", f32(8))
        scores = named("scores", build.cast(x * 40, dtype) + np.float16([-65504] * 7 + [0]))
        return model_of([x], [build.cast(ops.TensorSoftmax(0)(scores), x.dtype)])

    report = lowerpy.verify(masked(DType.FLOAT16), masked(DType.FLOAT32))
    assert (report.ok, report.layers > 0) == (True, True)


def test_nothing_compared_is_a_failure(tmp_path):
    x = f32(2)
    path = saved(
        tmp_path,
        "a.tflite",
        model_of([x], Node(ops.Opaque("Odd", (x.type,), b"", True), [x], [x.type]).outputs),
    )
    with pytest.raises(Unsupported, match=r"(?s)nothing could be compared.*Odd"):
        lowerpy.verify(path, path)
    report = lowerpy.verify(saved(tmp_path, "b.tflite", model_of([x], [x + 1])), path)
    assert (report.ok, str(report).splitlines()[-1]) == (False, "Nothing was compared.")


def test_unrelated_models_are_an_error():
    with pytest.raises(LowerpyError, match="does not take the converted model's inputs"):
        lowerpy.verify(MODELS / "cnn.onnx", MODELS / "attention.onnx")


def test_a_file_that_its_runtime_refuses_fails(tmp_path):
    model = model_of([x := f32(5)], [ops.TensorCumSum(0)(x)])
    lowerpy.save(model, path := tmp_path / "a.circle", target="generic")
    report = lowerpy.verify(model, path)
    assert (report.ok, report.runtimes[1], "CUMSUM" in report.will_not_run[0]) == (
        False,
        "numpy",
        True,
    )
    assert not lowerpy.verify(model, path, runtime="onert")
    assert lowerpy.verify(model, path, target="generic")


def test_a_runtime_that_miscomputes_is_blamed(tmp_path):
    """onert ignores the groups of a convolution."""
    source = saved(
        tmp_path,
        "a.tflite",
        model_of([x := f32(1, 5, 5, 4)], [ops.Conv2D()(x, weights(4, 2, 2, 2))]),
    )
    lowerpy.convert(source, tmp_path / "a.circle", target="generic", optimize=False)
    assert "onert miscomputes it" in lowerpy.verify(source, tmp_path / "a.circle").faults[0]


def test_the_interpreter_stands_in_for_a_runtime_that_is_not_installed(monkeypatch):
    monkeypatch.setattr(runtimes, "is_installed", lambda runtime: False)
    report = lowerpy.verify(MODELS / "cnn.onnx", MODELS / "cnn.tflite")
    assert (report.ok, report.runtimes, "lowerpy[verify]" in str(report)) == (
        True,
        ("numpy", "numpy"),
        True,
    )


@pytest.mark.parametrize(
    ("expected", "found", "ok"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1.0001], True),
        ([1.0, 2], [1, np.nan], False),
        ([np.inf, 1], [np.inf, 2], False),
        ([np.inf], [-np.inf], False),
        ([2**60], [2**60 + 1], False),
        ([True], [False], False),
        ([1.0], [[1.0]], False),
        ([], [], True),
    ],
)
def test_odd_numbers_are_compared_rightly(expected, found, ok):
    assert difference("y", np.array(expected), np.array(found), 1e-3).ok is ok
