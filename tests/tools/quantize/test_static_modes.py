import numpy as np
import pytest
from support.flat import operators
from support.graphs import assert_close, f32, interpret, model_of, weights
from support.quantizing import MODELS, conv, named, quantized, samples, sqnr, sqnr_on, uneven
from support.samples import MODELS as FILES

import lowerpy
from lowerpy.ir import DType, Graph, Model, build, constant, ops
from lowerpy.ir.graph import Signature


def layers_in(path):
    return [node for node in lowerpy.load(path).all_nodes() if isinstance(node.op, ops.Linear)]


@pytest.mark.parametrize(
    ("runtime", "suffix", "dtype"),
    [("litert", ".tflite", DType.INT8), ("onert", ".circle", DType.UINT8)],
)
@pytest.mark.parametrize("name", MODELS)
def test_int8_is_close_on_the_runtime(name, runtime, suffix, dtype, tmp_path):
    model, path = MODELS[name](), tmp_path / f"model{suffix}"
    done = quantized(model, path, data=samples(model, 60 if name == "branches" else 20))
    assert not done.will_not_run
    # onert's integer convolution cannot follow a size that changes.
    if (name, runtime) == ("attention", "onert"):
        assert {node.inputs[1].dtype for node in layers_in(path)} == {DType.GGML_Q8_0}
    elif (name, runtime) != ("dynamic size", "onert"):
        assert {node.inputs[0].dtype for node in layers_in(path)} == {dtype}
    (found,) = sqnr_on(runtime, model, path)
    assert found > 24
    assert done.quantization.sqnr == pytest.approx(found, abs=5)


@pytest.mark.parametrize("name", ["silu", "hard-swish", "residual", "branching"])
def test_int16_is_closer(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "model.tflite"
    quantized(model, path, "int16")
    assert {(n.inputs[0].dtype, n.inputs[1].dtype) for n in layers_in(path)} == {
        (DType.INT16, DType.INT8)
    }
    assert sqnr_on("litert", model, path)[0] > 38


def test_int16_for_onert_is_announced(tmp_path):
    with pytest.warns(match="no int16 kernels"):
        done = quantized(MODELS["relu"](), tmp_path / "model.circle", "int16")
    assert "--target generic" in done.will_not_run[0]


@pytest.mark.parametrize("name", ["relu", "silu", "hard-swish", "prelu"])
def test_equalization_beats_plain_ranges(name, tmp_path, monkeypatch):
    model, paths = MODELS[name](), [tmp_path / "even.tflite", tmp_path / "plain.tflite"]
    quantized(model, paths[0])
    monkeypatch.setattr("lowerpy.tools.quantize.calibrate.equalize", lambda *arguments: {})
    quantized(model, paths[1])
    even, plain = (sqnr_on("litert", model, path)[0] for path in paths)
    assert even > plain + 6


@pytest.mark.parametrize("name", ["silu", "hard-swish", "residual", "attention"])
@pytest.mark.parametrize("goal", [20, 44, 90])
def test_mixed_meets_its_goal(name, goal, tmp_path):
    model, path = MODELS[name](), tmp_path / "model.tflite"
    done = quantized(model, path, "mixed", min_sqnr=goal)
    assert done.quantization.sqnr >= goal
    assert sqnr_on("litert", model, path, 12)[0] > goal - 1.5


@pytest.mark.parametrize("name", ["residual", "attention"])
def test_mixed_on_onert(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "model.circle"
    quantized(model, path, "mixed", min_sqnr=42)
    assert sqnr_on("onert", model, path, 12)[0] > 40.5


def test_variables_keep_their_state(tmp_path):
    x, handle = f32(1, 8), ops.VariableHandle("", "sum")
    start = Graph(
        [], [], nodes=[h := handle.node(), ops.AssignVariable().node(h.output, weights(1, 8))]
    )
    own = handle()
    y = ops.FullyConnected()(x + ops.ReadVariable(x.type)(own), uneven(8, 8, spread=1)) * 0.2
    nodes = [ops.CallOnce(start).node(), *Graph([x], [y]).nodes, ops.AssignVariable().node(own, y)]
    model, path = Model(Graph([x], [y], nodes=nodes, output_names=["y"])), tmp_path / "model.tflite"
    quantized(model, path)
    assert sqnr_on("litert", model, path)[0] > 25


def test_mixed_gives_precision_to_the_layer_at_fault(tmp_path):
    x = f32(1, 16, 16, 32)
    # The second layer reads a small difference between large numbers.
    offsets = constant(np.full(2, 100, np.float32))
    lifted = named(ops.Conv2D()(x, weights(2, 1, 1, 32), offsets), "lifted")
    small = conv(lifted, constant(np.float32([1, -1]).reshape(1, 1, 1, 2)))
    y = named(conv(conv(small, weights(64, 3, 3, 1)), weights(64, 3, 3, 64)), "large")
    model, path = model_of([x], [y]), tmp_path / "model.tflite"
    with pytest.raises(lowerpy.Unsupported, match=r"short of the 30 dB.* from 'lifted'"):
        quantized(model, path, min_sqnr=30)
    assert not path.exists()
    done = quantized(model, path, "mixed", min_sqnr=30)
    assert "'lifted'" in " ".join(done.quantization.in_float)
    assert layers_in(path)[-1].output.quant
    assert sqnr_on("litert", model, path)[0] > 30


@pytest.mark.parametrize("joined_by", ["concat", "layer"])
def test_boxes_and_scores_keep_their_own_scales(joined_by, tmp_path):
    x, w = f32(1, 4, 4, 8), weights(6, 1, 1, 8).data
    parts = [w[:4] * 300, w[4:] / 4]
    if joined_by == "concat":
        y = build.concat([conv(x, constant(part)) for part in parts], 3)
    else:
        y = conv(x, constant(np.concatenate(parts)))
    model, path = model_of([x], [y]), tmp_path / "model.tflite"
    quantized(model, path)
    (arrays,) = samples(model, 1, seed=1)
    (found,) = lowerpy.run(path, arrays, runtime="litert").values()
    assert sqnr(interpret(model, arrays)[0][..., 4:], found[..., 4:]) > 25


@pytest.mark.parametrize(("runtime", "suffix"), [("litert", ".tflite"), ("onert", ".circle")])
def test_dead_channels_stay_integer_and_keep_their_bias(runtime, suffix, tmp_path):
    x, w = (
        f32(1, 4, 4, 8),
        weights(4, 1, 1, 8).data * np.float32([1, 1e-12, 0, 1])[:, None, None, None],
    )
    model = model_of([x], [ops.Conv2D()(x, constant(w), constant(np.float32([0, 3, -2, 0])))])
    quantized(model, path := tmp_path / f"model{suffix}")
    assert layers_in(path)[0].output.quant
    assert sqnr_on(runtime, model, path)[0] > 35


def test_bias_correction_undoes_the_mean_error(tmp_path):
    # One large weight makes all the others round to zero.
    x, w = f32(4, 700), np.full((3, 700), 0.003, np.float32)
    w[:, 0] = 1
    model = model_of([x], [ops.FullyConnected()(x, constant(w))])
    data = [[arrays[0] + 3] for arrays in samples(model)]
    assert quantized(model, tmp_path / "model.tflite", data=data).quantization.sqnr > 35


def test_tied_table_is_stored_once(tmp_path):
    quantized(MODELS["attention"](), path := tmp_path / "model.tflite")
    tables = [
        x for n in lowerpy.load(path).main.nodes for x in n.operands if x.type.shape == (160, 32)
    ]
    assert len(tables) == 2 and len({x.data.ctypes.data for x in tables}) == 1
    assert {x.dtype for x in tables} == {DType.INT8}


def test_each_signature_is_calibrated_by_its_own_samples(tmp_path):
    xs = [named(f32(1, 8), "quiet"), named(f32(1, 8), "loud")]
    w = uneven(4, 8, spread=2)
    model = Model(*(Graph([x], [ops.FullyConnected()(x, w)], output_names=["y"]) for x in xs))
    model.signatures = [Signature(x.name, at, {x.name: 0}, {"y": 0}) for at, x in enumerate(xs)]
    rows = [arrays[0] for arrays in samples(model)]
    data = [{"quiet": row} for row in rows] + [{"loud": row * 100} for row in rows]
    done = quantized(model, path := tmp_path / "model.tflite", data=data)
    quiet, loud = (layer.inputs[0].quant.scale.item() for layer in layers_in(path))
    assert loud == pytest.approx(quiet * 100, rel=0.1)
    assert set(done.quantization.scores) == {"y", "loud:y"} and done.quantization.sqnr > 30
    done = quantized(model, path, data=data[:20])
    assert "no sample reached it" in done.quantization.in_float[0]


@pytest.mark.parametrize("source", ["cnn.tflite", "cnn.onnx", "circle"])
@pytest.mark.parametrize(("runtime", "suffix"), [("litert", ".tflite"), ("onert", ".circle")])
def test_integer_ends_leave_no_float(source, runtime, suffix, tmp_path):
    file = FILES / source
    if source == "circle":
        file = lowerpy.convert(FILES / "cnn.tflite", tmp_path / "float.circle").destination
    model = lowerpy.load(file, {"image": (1, 3, 32, 32)} if "onnx" in source else None)
    done = quantized(model, path := tmp_path / f"model{suffix}", io_type="uint8")
    graph = lowerpy.load(path).main
    assert not any(x.dtype.is_float for x in graph.values()) and not done.quantization.in_float
    (arrays,) = samples(model, 1, seed=1)
    x, y = graph.inputs[0], graph.outputs[0]
    (found,) = lowerpy.run(path, [x.quant.quantize(arrays[0], x.dtype)], runtime=runtime).values()
    assert_close([y.quant.dequantize(found)], interpret(model, arrays), tolerance=0.05)


def test_a_tflite_source_keeps_its_layout_and_is_quantized_without_optimizing(tmp_path):
    model, path = lowerpy.load(FILES / "cnn.tflite"), tmp_path / "model.tflite"
    quantized(model, path, optimize=False)
    assert all(layer.output.quant for layer in layers_in(path))
    assert sqnr_on("litert", model, path)[0] > 25


def test_keep_float(tmp_path):
    model, path = MODELS["relu"](), tmp_path / "model.tflite"
    done = quantized(model, path, keep_float="depth*")
    assert [bool(layer.inputs[1].quant) for layer in layers_in(path)] == [True, False, True]
    assert "('depthwise'): kept by --keep-float" in done.quantization.in_float[0]
    assert "DEQUANTIZE DEPTHWISE_CONV_2D QUANTIZE" in operators(path.read_bytes())
    with pytest.raises(lowerpy.InvalidInput, match="'deep' matches no layer"):
        quantized(model, path, keep_float=["deep"])


def test_floats_that_become_indices_stay_exact(tmp_path):
    x, place = f32(1, 8), f32(1, 8)
    indices = build.cast(place * 300 + 300, DType.INT32)
    y = ops.FullyConnected()(x, weights(8, 8)) + ops.TensorGather()(weights(600), indices)
    model, path = model_of([x, place], [y]), tmp_path / "model.tflite"
    quantized(model, path, target="generic")
    assert sqnr_on("litert", model, path)[0] > 25


@pytest.mark.parametrize("end", ["argmax", "threshold"])
def test_outputs_without_reals_are_judged_by_what_they_come_from(end, tmp_path):
    x = f32(4, 8)
    y = ops.FullyConnected()(x, weights(6, 8))
    y = ops.TensorArgReduce(ops.ReduceFunc.MAX, 1)(y) if end == "argmax" else build.less(y, 0)
    model = model_of([x], [y])
    report = quantized(model, tmp_path / "model.tflite").quantization
    assert 25 < report.sqnr < 60 and report.scores["y0"].agreement > 0.8
    with pytest.raises(lowerpy.Unsupported, match="short of"):
        quantized(model, tmp_path / "model.tflite", min_sqnr=60)
