"""Custom operators, and the builtin ones that onert lacks, against an oracle."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import HealthCheck, given, settings, strategies as st
from support.flat import operators, run_file, written
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    random_inputs,
    tensor,
    weights,
)
from support.op_cases import cases_of

import lowerpy
from lowerpy.importers.tflite import read
from lowerpy.ir import DType, TensorType, Value, build, constant, ops

UNKNOWN = TensorType(DType.FLOAT32, None)


def custom(name, options, *operands, count=1):
    """As a file has it, with no shapes for its results."""
    results = ops.Opaque(name, (UNKNOWN,) * count, bytes(options), True).results(*operands)
    return read(written(model_of([x for x in operands if not x.is_constant], results)))


def everywhere(model, arrays, expected):
    assert_close(interpret(model, arrays), expected)
    for runtime in ("litert", "onert"):
        assert_close(on_runtime(runtime, model, arrays, strict=True), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nms_score_threshold": 1.9},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 1},
    ],
)
def test_detection_finds_what_litert_finds(options):
    settings = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3}
    settings |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    settings |= {f"{name}_scale": 5.0 for name in "yxhw"} | options
    anchors = constant(np.abs(weights(20, 4).data) / 2 + 0.2)
    operands = f32(1, 20, 4), f32(1, 20, 4), anchors
    model = custom("TFLite_Detection_PostProcess", flexbuffers.Dumps(settings), *operands, count=4)
    arrays = random_inputs(model)
    *rows, count = run_file(written(model), arrays)
    for y in rows:
        y[:, int(count[0]) * settings["max_classes_per_detection"] :] = 0  # LiteRT leaves these.
    assert_close(interpret(model, arrays), [*rows, count])
    assert_close(on_runtime("onert", model, arrays, strict=True), [*rows, count])


def test_mediapipe_unpools_what_it_pooled():
    options = np.int32([1, 2, 2, 2, 2, 0]).tobytes()
    x = np.float32([[1, 5, 2, 2], [3, 4, 0, 2]]).reshape(1, 2, 4, 1)
    pooled = [np.float32(y).reshape(1, 1, 2, 1) for y in ([5, 2], [1.1, 0.1])]
    everywhere(custom("MaxPoolingWithArgmax2D", options, f32(*x.shape), count=2), [x], pooled)
    expected = np.float32([[0, 5, 2, 0], [0, 0, 0, 0]]).reshape(x.shape)
    model = custom("MaxUnpooling2D", options, f32(1, 1, 2, 1), f32(1, 1, 2, 1))
    everywhere(model, pooled, [expected])


def test_mediapipe_transposed_convolution_agrees_with_xnnpack(tmp_path):
    x, options = f32(1, 4, 6, 2), np.int32([1, 2, 2]).tobytes()
    model = custom("Convolution2DTransposeBias", options, x, weights(3, 2, 2, 2), weights(3))
    model.main.outputs[0].extra = {}
    arrays = random_inputs(model)
    everywhere(model, arrays, run_file(written(model), arrays, "litert"))
    for optimize, name in ((False, "CUSTOM"), (True, "TRANSPOSE_CONV")):
        lowerpy.convert(model, tmp_path / "a.circle", target="generic", optimize=optimize)
        assert operators((tmp_path / "a.circle").read_bytes()) == name


def flex(name, *operands, **attributes):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def value(item):
        return field(2, item) if isinstance(item, bytes) else field(1, field(3, bytes(item)))

    entries = (field(1, key.encode()) + field(2, value(item)) for key, item in attributes.items())
    node = field(2, name.encode()) + b"".join(field(5, entry) for entry in entries)
    return custom(f"Flex{name}", flexbuffers.Dumps([name, node.decode()]), *operands)


def test_flex_operators_become_plain_ones():
    x = np.linspace(-3, 3, 48, dtype=np.float32).reshape(1, 2, 4, 2, 3)
    everywhere(flex("Atan", f32(*x.shape)), [x], [np.arctan(x)])
    window = {"ksize": [1, 2, 2, 1, 1], "strides": [1, 2, 2, 1, 1], "padding": b"VALID"}
    pooled = x.reshape(1, 1, 2, 2, 2, 2, 3).max((2, 4))
    everywhere(flex("MaxPool3D", f32(*x.shape), **window), [x], [pooled])
    band = flex("MatrixBandPart", f32(8, 6), build.ints(-1), build.ints(1))
    everywhere(band, [x.reshape(8, 6)], [np.tril(x.reshape(8, 6), 1)])


def test_a_flex_form_without_a_definition_is_announced(tmp_path):
    model = flex("BiasAdd", f32(1, 3, 3, 3), weights(3), data_format=b"NCHW")
    assert "custom" in lowerpy.convert(model, tmp_path / "a.tflite").will_not_run[0]


LOWERED = """UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin SegmentSum
    SparseToDense Unique Bucketize MatrixDiag MatrixSetDiag BroadcastArgs FakeQuant GRU
    SoftNonMaxSuppression"""


@pytest.mark.parametrize("name", LOWERED.split())
@settings(max_examples=3, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(data=st.data())
def test_what_onert_lacks_is_lowered(name, data):
    op, *operands = data.draw(cases_of(getattr(ops, name)))
    arrays = {at: x for at, x in enumerate(operands) if not isinstance(x, Value | None)}
    inputs = {at: tensor(DType.of(x.dtype), *x.shape) for at, x in arrays.items()}
    results = op.results(*(inputs.get(at, x) for at, x in enumerate(operands)))
    model, arrays = model_of(inputs.values(), results), list(arrays.values())
    assert_close(on_runtime("onert", model, arrays, strict=True), interpret(model, arrays))


def test_circle_attention_attends_to_the_tokens_so_far(tmp_path):
    x, mask, position = f32(1, 1, 4), f32(1, 1, 1, 3), tensor(DType.INT64, 1)
    caches, ws = [f32(1, 3, 2, 2), f32(1, 3, 2, 2)], [weights(4, 4, seed=at) for at in range(4)]
    unturned = (constant(np.full((1, 1, 2), value, np.float32)) for value in (1, 0))
    y = ops.CachedAttention()(x, *ws, *unturned, mask, *caches, position)
    model = read(written(model_of([x, mask, *caches, position], [y]), "circle"))
    done = lowerpy.convert(model, path := tmp_path / "a.tflite", state="io")
    tokens, carried = weights(3, 4).data, list(done.state.values())
    for at, token in enumerate(tokens):
        hidden = np.float32([0] * (at + 1) + [-1e9] * (2 - at)).reshape(1, 1, 1, 3)
        arrays = [token.reshape(1, 1, 4), hidden, np.int64([at]), *carried]
        found, *carried = run_file(path.read_bytes(), arrays)
    q, k, v = ((tokens @ w.data.T).reshape(3, 2, 2) for w in ws[:3])
    shares = np.exp(np.einsum("hd,thd->th", q[-1], k) / 2**0.5)
    mixed = np.einsum("th,thd->hd", shares / shares.sum(0), v).reshape(1, 1, 4)
    assert_close([found], [np.float32(mixed @ ws[3].data.T)])
