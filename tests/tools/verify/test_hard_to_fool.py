"""Wrong files that a plain comparison passes, and right ones that it fails."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from flatbuffers import flexbuffers
from onnx import numpy_helper
from PIL import Image
from support.graphs import f32, model_of, tensor, weights
from support.op_cases import state

import lowerpy
from lowerpy.cli import main
from lowerpy.ir import DType, Graph, Node, Quantization, TensorType, Value, build, constant, ops

MODELS = Path(__file__).parents[3] / "models"
RANDOM = np.random.default_rng(0)


def named(name, value):
    value.name = name
    return value


def floats(data):
    return constant(np.asarray(data), DType.FLOAT32)


def saved(path, model):
    lowerpy.save(model, path, optimize=False)
    return path


def verdicts(make, right, *others, **options):
    return [lowerpy.verify(make(right), make(each), **options).verdict for each in others]


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def onnx_file(path, text, **arrays):
    header = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    onnx.save(model, path)
    return path


def converted(source, **options):
    return lowerpy.convert(source, source.with_suffix(".tflite"), **options).destination


@pytest.mark.parametrize("classes", [1, 80])
def test_scores_do_not_hide_behind_coordinates(classes):
    def detector(factor):
        x = f32(1, 4 + classes, 50)
        sizes = np.array([640] * 4 + [1e-3 * factor] * classes)
        return model_of([x], [x * floats(sizes[:, None])])

    assert verdicts(detector, 1, 1 + 1e-5, 0) == ["agree", "differ"]


@pytest.mark.parametrize("hidden", [1, 9])
def test_logits_do_not_hide_behind_a_mask(hidden):
    def masked(sign):
        x = f32(1, 10)
        return model_of([x], [x * sign + floats([-1e9] * hidden + [0] * (10 - hidden))])

    assert verdicts(masked, 1, 1 + 1e-5, -1) == ["agree", "differ"]


def test_a_fault_past_a_batch_of_two_is_found():
    def gathered(last):
        x = named("x", f32(None, 4))
        rows = ops.TensorCumSum(0)(x * 0 + 1)
        return model_of([x], [x * build.minimum(rows, last)])

    assert verdicts(gathered, 99, 99, 2) == ["agree", "differ"]


def test_a_fault_after_a_session_changes_size_is_found(tmp_path):
    def scaled(remembers):
        x = named("x", f32(None, 4))
        rows = build.cast(ops.TensorGather()(ops.TensorShape()(x), build.ints([0])), x.dtype)
        if not remembers:
            return model_of([x], [x * rows])
        handle = ops.VariableHandle("", "rows")()
        before = ops.ReadVariable(TensorType(x.dtype, (1,)))(handle)
        stale = ops.EltwiseSelect()(ops.EltwiseGreater()(before, floats(0)), before, rows)
        write = ops.AssignVariable().node(handle, stale)
        zero = ops.AssignVariable().node(own := ops.VariableHandle("", "rows")(), floats([0]))
        start = ops.CallOnce(Graph([], [], nodes=[own.node, zero])).node()
        nodes = [start, *Graph([x], [y := x * stale]).nodes, write]
        return lowerpy.Model(Graph([x], [y], nodes=nodes, output_names=["y0"]))

    (y,) = lowerpy.verify(scaled(False), scaled(True)).outputs
    assert (y.differs, "at the sizes [5, 4]" in str(y)) == (True, True)


def test_each_sample_of_a_larger_batch_is_held_to_the_source(tmp_path):
    def rows(batch, order=(0, 1, 2)):
        x = named("x", f32(batch, 2, 4))
        moved = ops.TensorTranspose(order)(named("doubled", x * 2))
        return model_of([x], [named("y", build.reshape(moved, [-1, 8]))])

    source = saved(tmp_path / "a.tflite", rows(1))
    others = rows(3), rows(None), rows(3, (1, 0, 2))
    reports = [lowerpy.verify(source, other) for other in others]
    assert [report.verdict for report in reports] == ["agree", "agree", "differ"]
    assert reports[0].layers == 2
    assert lowerpy.verify(source, rows(3), [np.ones((3, 2, 4), np.float32)]).calls == 3


def test_a_clip_that_quiet_inputs_never_reach_is_found():
    def clipped(activation):
        x = named("x", f32(8))
        return model_of([x], [named("y", ops.EltwiseAdd(activation=activation)(x, x))])

    assert verdicts(clipped, lowerpy.Activation.RELU, lowerpy.Activation.RELU6) == ["differ"]


def branching(condition, x, factor):
    a, b = f32(4), f32(4)
    return named("y", ops.If(Graph([a], [a * factor]), Graph([b], [b + 1]))(condition, x))


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.INT64, DType.FLOAT32])
def test_both_branches_are_taken(dtype):
    def switched(factor):
        x, switch = named("x", f32(4)), named("switch", tensor(dtype, 1))
        is_on = switch if dtype is DType.BOOL else ops.EltwiseGreater()(switch, constant(7, dtype))
        return model_of([x, switch], [branching(is_on, x, factor)])

    assert verdicts(switched, 2, 2, 3) == ["agree", "differ"]
    assert lowerpy.verify(switched(2), switched(2)).unreached == []


def test_a_branch_that_no_call_reached_is_named():
    x, switch = named("x", f32(4)), named("switch", tensor(DType.BOOL, 1))
    model = model_of([x, switch], [branching(switch, x, 2)])
    report = lowerpy.verify(model, model, {"switch": [False]})
    assert "no call reached the then-branch of If 'y'" in str(report)


def test_a_changed_output_scale_fails():
    def quantized(scale):
        x = f32(64)
        like = Value(TensorType(DType.INT8, (64,), Quantization(scale, 3)))
        return model_of([x], [build.requantize(x, like)])

    assert verdicts(quantized, 0.01, 0.01, 0.0102) == ["agree", "differ"]


def ssd(h_scale):
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 2.0, "nms_iou_threshold": 0.5, "h_scale": h_scale}
    options |= {"w_scale": 5.0, "x_scale": 10.0, "y_scale": 10.0}
    boxes, scores = named("boxes", f32(1, 20, 4)), named("scores", f32(1, 20, 3))
    types = [TensorType(DType.FLOAT32, shape) for shape in ((1, 5, 4), (1, 5), (1, 5), (1,))]
    raw = bytes(flexbuffers.Dumps(options))
    op = ops.Opaque("TFLite_Detection_PostProcess", tuple(types), raw, True)
    return model_of([boxes, scores], Node(op, [boxes, scores, weights(20, 4)], types).outputs)


def test_a_changed_custom_option_fails_even_with_nothing_detected():
    assert lowerpy.verify(ssd(5.0), ssd(5.0))
    (fault,) = lowerpy.verify(ssd(5.0), ssd(4.0)).faults
    assert fault == "TFLite_Detection_PostProcess has h_scale 4.0, and 5.0 in the source"


def test_detections_are_matched_as_sets(tmp_path):
    def detector(change):
        text = """g (float[1, 30, 4] boxes, float[1, 1, 30] scores) => (float[n, 4] b, float[n] s) {
            kept = NonMaxSuppression(boxes, scores, most, overlap)
            picked = Gather<axis=1>(kept, two)
            for_boxes = Gather(picked, box_order)
            for_scores = Gather(picked, score_order)
            rows = Squeeze(boxes)
            flat = Squeeze(scores)
            b = Gather(rows, for_boxes)
            s = Gather(flat, for_scores)
        }"""
        orders = {"box_order": np.array(change[0]), "score_order": np.array(change[1])}
        settings = {"most": np.array([9]), "overlap": np.float32([0.9]), "two": np.array(2)}
        return onnx_file(tmp_path / f"{hash(str(change))}.onnx", text, **orders, **settings)

    plain, swapped, other = list(range(8)), [1, 0, *range(2, 8)], [*range(7), 8]
    source = detector((plain, plain))
    changes = (swapped, swapped), (swapped, plain), (other, other), (plain[:7], plain[:7])
    found = []
    for change in changes:
        model = lowerpy.load(detector(change))
        for node in model.main.nodes:  # Only the outputs are there to judge by.
            node.outputs[0].name = ""
        found.append(lowerpy.verify(source, model).verdict)
    assert found == ["agree", "differ", "differ", "differ"]


def test_a_detector_that_finds_nothing_is_inconclusive(tmp_path):
    text = """g (float[1, 30, 4] boxes, float[1, 1, 30] scores) => (int64[n, 3] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    settings = {"most": np.array([9]), "overlap": np.float32([0.5]), "least": np.float32([2])}
    source = onnx_file(tmp_path / "a.onnx", text, **settings)
    assert lowerpy.verify(source, source).verdict == "inconclusive"
    data = {"boxes": RANDOM.random((1, 30, 4)), "scores": 4 * RANDOM.random((1, 1, 30))}
    assert lowerpy.verify(source, source, data=data)


def test_an_allowance_as_large_as_the_signal_is_inconclusive(tmp_path):
    def chaotic(factor):
        x = named("x", f32(64, 1))
        sums = ops.FullyConnected()(x, floats([[1e6 * factor]]), None)
        return model_of([x], [ops.EltwiseSin()(named("sums", sums))])

    paths = [saved(tmp_path / f"{at}.tflite", chaotic(1 + at * 1e-6)) for at in (0, 1)]
    done = command("verify", *paths)
    assert (done.exit_code, done.output.splitlines()[-1]) == (2, "The comparison is inconclusive.")


def test_audio_of_dynamic_length_gets_whole_frames(tmp_path):
    text = """g (float[batch, samples] wave) => (float[batch, frames, 201, 2] spectrum) {
        signal = Unsqueeze(wave, last)
        spectrum = STFT(signal, step, window)
    }"""
    arrays = {"last": np.array([2]), "step": np.array(160), "window": np.float32(np.hanning(400))}
    source = onnx_file(tmp_path / "a.onnx", text, **arrays)
    report = lowerpy.verify(source, converted(source))
    assert (report.ok, report.runtimes, report.outputs[0].fidelity.signal > 0) == (
        True,
        ("onnxruntime", "litert"),
        True,
    )


@pytest.mark.parametrize("length", ["past + new", "total"])
def test_a_mask_spans_the_cache_and_the_new_tokens(tmp_path, length):
    text = """g (float[batch, new] x, float[batch, 1, past, 1] cache, float[batch, n] mask)
        => (float[batch, n] y) {
        old = Flatten(cache)
        both = Concat<axis=1>(old, x)
        y = Mul(both, mask)
    }"""
    model = onnx.load(source := onnx_file(tmp_path / "a.onnx", text))
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = length
    onnx.save(model, source)
    report = lowerpy.verify(source, converted(source))
    assert (report.ok, report.runtimes, report.calls) == (True, ("onnxruntime", "litert"), 5)


def test_the_accuracy_level_of_4_bit_products_is_no_fault(tmp_path):
    text = """g (float[4, 64] x) => (float[4, 8] y) {
        y = com.microsoft.MatMulNBits<K=64, N=8, bits=4, block_size=32, accuracy_level=4>(x, w, s)
    }"""
    packed, scales = RANDOM.integers(0, 256, (8, 2, 16), np.uint8), RANDOM.random(16, np.float32)
    source = onnx_file(tmp_path / "a.onnx", text, w=packed, s=scales)
    report = lowerpy.verify(source, lowerpy.load(source))
    assert (report.ok, report.runtimes[0]) == (True, "onnxruntime")


@pytest.mark.parametrize("cut", [{"inputs": ["a"]}, {"outputs": ["c"]}, {"inputs": ["a", "b"]}])
def test_onnxruntime_runs_a_part_of_its_model(tmp_path, cut):
    text = """g (float[2, 4] x, bool flag) => (float[2, 2] y) {
        a, b = Split<axis=1, num_outputs=2>(x)
        c = If(flag) <then_branch = t () => (float[2, 2] p) { p = Mul(a, b) },
                      else_branch = e () => (float[2, 2] q) { q = Sub(a, b) }>
        y = Relu(c)
    }"""
    if "inputs" in cut:
        cut = {"inputs": [*cut["inputs"], "flag", *["x"] * (len(cut["inputs"]) == 1)]}
    source = onnx_file(tmp_path / "a.onnx", text)
    report = lowerpy.verify(source, converted(source, **cut))
    assert (report.ok, report.runtimes) == (True, ("onnxruntime", "litert"))


@pytest.mark.parametrize("side", ["inputs", "outputs"])
@pytest.mark.parametrize("name", ["q", "q_scaled"])
def test_a_cut_at_a_quantized_tensor_is_followed(tmp_path, side, name):
    text = """g (float[1, 8] x) => (float[1, 8] y) {
        q = QuantizeLinear(x, scale, zero)
        real = DequantizeLinear(q, scale, zero)
        y = Exp(real)
    }"""
    source = onnx_file(tmp_path / "a.onnx", text, scale=np.float32(0.01), zero=np.int8(3))
    report = lowerpy.verify(source, converted(source, **{side: [name]}))
    assert (report.ok, report.runtimes) == (True, ("onnxruntime", "litert"))


def test_reading_only_a_layers_shape_does_not_tighten_the_next():
    def rounding(is_fused):
        x = named("x", f32(None, 8))
        rounded = named("rounded", ops.EltwiseRound()(x * 100) / 100)
        return model_of(
            [x],
            [
                named(
                    "y", ops.TensorReshape()(x if is_fused else rounded, ops.TensorShape()(rounded))
                )
            ],
        )

    assert not lowerpy.verify(rounding(False), rounding(True)).parting


def summing(oldest=1):
    x = named("x", f32(1, 1))
    y = ops.SVDF(1)(x, floats([[1]]), floats([[oldest, 1, 1]]), None, state(1, 3))
    return model_of([x], [named("y", y)])


@pytest.mark.parametrize("suffix", ["tflite", "circle"])
@pytest.mark.parametrize("mode", ["io", "reset"])
def test_state_is_carried_or_reset_as_converted(tmp_path, suffix, mode):
    source, result = saved(tmp_path / "a.tflite", summing()), tmp_path / f"b.{suffix}"
    assert command("convert", source, result, "--state", mode, "--verify").exit_code == 0
    assert lowerpy.verify(source, result).ok == (mode == "io")
    lowerpy.convert(summing(2), result, state="io")
    assert lowerpy.verify(source, result).outputs[0].differs


@pytest.mark.parametrize("runtime", ["numpy", "onert"])
def test_run_carries_state_between_samples_and_calls(tmp_path, runtime):
    lowerpy.convert(summing(), path := tmp_path / "a.circle", state="io")
    ones, kept = np.ones((20, 1, 1)), {}
    assert lowerpy.run(path, data=ones, runtime=runtime)["y"].ravel().tolist() == [1, 2] + [3] * 18
    calls = [lowerpy.run(path, [[[1]]], runtime=runtime, state=kept) for _ in range(2)]
    assert [results["y"].item() for results in calls] == [1, 2]
    np.savez(tmp_path / "a.circle.state.npz", **{key: x * 0 + 5 for key, x in kept.items()})
    assert lowerpy.run(path, [[[1]]], runtime=runtime)["y"].item() == 11


@pytest.mark.parametrize(
    ("source", "io_type"), [("cnn_int8.tflite", "float32"), ("attention.onnx", "int32")]
)
def test_a_retyped_interface_is_followed(tmp_path, source, io_type):
    words = MODELS / source, tmp_path / "a.circle", "--io-type", io_type, "--verify", "-q"
    assert command("convert", *words).exit_code == 0


def test_onert_resizes_a_uint8_input(tmp_path):
    x = tensor(DType.UINT8, None, 4, quant=Quantization(0.5, 3))
    path = saved(tmp_path / "a.circle", model_of([x], [ops.TensorTranspose((1, 0))(x)]))
    assert lowerpy.verify(lowerpy.load(path), path).calls == 5 and lowerpy.verify(path, path)


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for at in range(6):
        Image.fromarray(RANDOM.integers(0, 256, (8, 8, 3), np.uint8)).save(folder / f"{at}.png")
    (folder / "labels.txt").touch()
    return "--data", folder, "--mean", "127.5", "--std", "127.5"


def test_a_quantized_model_is_judged_by_sqnr_on_the_data(tmp_path, pictures):
    source, result = MODELS / "cnn.onnx", tmp_path / "a.tflite"
    done = command("convert", source, result, "--quantize", "int8", *pictures, "--verify", "--json")
    found = json.loads(done.stdout)
    report = found["verification"]
    assert (done.exit_code, found["ok"], report["calls"], report["passed_over"]) == (0, True, 6, 1)
    assert 20 < report["outputs"][0]["sqnr"] < 70
    assert min(filter(None, report["layer_errors"].values())) < 60
    demands = [("--min-sqnr", 90, *pictures), ("--min-sqnr", 90), pictures]
    assert [command("verify", source, result, *words).exit_code for words in demands] == [1, 2, 0]


def test_quantizing_may_not_lose_scores_beside_coordinates():
    x, sizes = named("x", f32(1, 5, 50)), floats([[640]] * 4 + [[1]])
    like = Value(TensorType(DType.INT8, (1, 5, 50), Quantization(5.1)))
    rounded = ops.Dequantize()(build.requantize(x * sizes, like))
    data = RANDOM.uniform(-1, 1, (3, 5, 50))
    (y,) = lowerpy.verify(model_of([x], [x * sizes]), model_of([x], [rounded]), data=data).outputs
    assert (y.fidelity.sqnr > 40, "small values are lost" in y.mismatch) == (True, True)


def test_the_sample_that_fails_is_named():
    x = f32(1)
    source, clipped = model_of([x], [x * 1]), model_of([x], [build.minimum(x, 10)])
    report = lowerpy.verify(source, clipped, data=([11.0 * (at == 17)] for at in range(20)))
    assert (report.calls, report.outputs[0].where) == (20, "on sample 17")


def test_run_convert_and_migrate_take_data(tmp_path, pictures):
    assert command("run", MODELS / "cnn.onnx", *pictures, "-qo", tmp_path / "y.npz").output == ""
    assert np.load(tmp_path / "y.npz")["probabilities"].shape == (6, 1, 10)
    (tmp_path / "in").mkdir()
    done = command("convert", MODELS / "cnn.onnx", tmp_path / "in/a.tflite", "--verify", *pictures)
    assert (done.exit_code, "6 calls" in done.output) == (0, True)
    words = "migrate", tmp_path / "in", tmp_path / "out", "--verify", *pictures
    assert ["1 converted" in command(*words).output for _ in range(2)] == [True, False]
    (pictures[1] / "late.png").write_bytes(b"cut off")
    assert "late.png: cannot read the picture" in command(*words).output


@pytest.mark.parametrize("name", ["verify", "diff"])
def test_the_exit_status_tells_a_difference_from_trouble(tmp_path, name):
    x = named("x", f32(4))
    a, b = (saved(tmp_path / f"{n}.tflite", model_of([x], [x * n])) for n in (2, 3))
    others = a, b, tmp_path / "none.tflite"
    assert [command(name, a, other, "-q").exit_code for other in others] == [0, 1, 2]
    assert command(name, a, a, "-q").output == ""
    assert json.loads(command(name, a, others[2], "--json").stdout)["ok"] is False


def test_json_holds_no_infinity(tmp_path):
    path = saved(tmp_path / "a.tflite", model_of([x := f32(1)], [x / 0]))
    for words in (["run", path], ["verify", path, path], ["profile", path, "--calls", 2]):
        assert json.loads(command(*words, "--json").stdout, parse_constant=pytest.fail)["ok"]
