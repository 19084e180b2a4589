"""Forms whose import has to hold at every size and value, against onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.graphs import assert_close, interpret, on_runtime, op_names
from support.onnx_calls import FAMILIES, Dice
from support.onnx_models import MICROSOFT, Call, check, fed, free, imported, on_onnxruntime, parsed

import lowerpy
from lowerpy import Unsupported

d = Dice(0)
POSITIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
METHODS = [{"mode": "linear"}, {"nearest_mode": "floor"}, {"nearest_mode": "round_prefer_floor"}]
REQUESTS = [[None, [1, 1, 7, 7]], [None, [1, 1, 1, 3]], [np.float32([1, 1, 2, 41])]]


@pytest.mark.parametrize("position", POSITIONS)
def test_dynamic_resize_holds_at_every_size(position):
    images = [[d.floats(1, 1, *size)] for size in [(1, 2), (7, 7), (5, 12), (14, 3)]]
    for method, request in itertools.product(METHODS, REQUESTS):
        attributes = {"coordinate_transformation_mode": position, **method}
        check(
            Call("Resize", [fed(*images[0], 2, 3), None, *request], attributes).model(True), *images
        )


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_usual_dynamic_resize_is_one_operator(mode):
    call = Call(
        "Resize", [free(d.floats(1, 1, 2, 2)), None, np.float32([1, 1, 2, 3])], {"mode": mode}
    )
    assert "Resize" in op_names(imported(call.model(True)))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_wide_index_does_not_wrap(dtype):
    indices = np.array([2**32 + 1, -(2**32), 2**40, 2, -1], dtype)
    model = imported(Call("OneHot", [fed(indices), np.int64(4), np.float32([0, 1])]).model())
    assert_close(on_runtime("litert", model, [indices]), [np.eye(5, 4, dtype="f")[[4, 4, 4, 2, 3]]])


def test_wide_diagonal_does_not_wrap():
    call = Call("Trilu", [fed(d.floats(3, 3)), fed(np.int64(2**32))])
    check(call.model(), call.feeds)


def test_integer_power_with_a_whole_float_exponent_does_not_round():
    call = Call("Pow", [fed(np.int32([4097, -46339])), np.float32(2)])
    check(call.model(), call.feeds)


def bright(*shape):
    return d.integers(shape, 200, 255, np.uint8)


@pytest.mark.parametrize("runtime", ["litert", "onert"])
@pytest.mark.parametrize(
    ("operator", "x", "w", "attributes"),
    [
        ("MatMulInteger", fed(bright(2, 3, 1000), 1), bright(1000, 4), {}),
        ("MatMulInteger", free(bright(2, 3, 1024)), free(bright(1024, 4)), {}),
        ("ConvInteger", fed(bright(1, 70, 4, 4), 2), bright(2, 70, 3, 3), {"pads": [1] * 4}),
        ("ConvInteger", fed(bright(1, 140, 3, 3)), bright(4, 70, 3, 3), {"group": 2}),
        ("ConvInteger", fed(bright(1, 2, 610)), bright(2, 2, 600), {}),
        ("ConvInteger", fed(bright(1, 20, 3, 3, 4)), bright(2, 20, 3, 3, 3), {}),
    ],
    ids=["matrix", "dynamic depth", "channels", "groups", "long window", "3-D"],
)
def test_integer_sums_are_exact(operator, x, w, attributes, runtime):
    call = Call(operator, [x, w, np.uint8(3)], attributes)
    (expected,) = on_onnxruntime(model := call.model(True), call.feeds)
    assert (expected != expected.astype(np.float32).astype(np.int32)).any()
    for slot in model.graph.input:  # onert's binding cannot resize an input of bytes.
        cast = helper.make_node("Cast", [f"wide_{slot.name}"], [slot.name], to=TensorProto.UINT8)
        model.graph.node.insert(0, cast)
        slot.name, slot.type.tensor_type.elem_type = cast.input[0], TensorProto.INT32
    feeds = [x.astype(np.int32) for x in call.feeds]
    assert_close(on_runtime(runtime, imported(model), feeds), [expected])


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("Conv", [d.floats(2, 2, 3, 4)], {}),
        ("ConvInteger", [bright(2, 2, 3, 4), np.uint8(9)], {}),
        ("MaxPool", [], {}),
        ("MaxPool", [], {"storage_order": 0}),
        ("AveragePool", [], {}),
        ("AveragePool", [], {"count_include_pad": 1}),
        ("LpPool", [], {}),
    ],
)
def test_strided_same_padding_at_dynamic_sizes(operator, operands, attributes, auto_pad):
    make = bright if operator == "ConvInteger" else d.floats
    images = [[make(1, 2, *size)] for size in [(6, 7), (5, 9), (1, 8)]]
    window = {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": auto_pad}
    outputs = 2 if "storage_order" in attributes else 1
    call = Call(operator, [fed(*images[0], 2, 3), *operands], window | attributes, outputs=outputs)
    check(call.model(True), *images)


def test_dynamic_kernel_size_comes_from_the_attribute_or_is_refused():
    call = Call("Conv", [fed(d.floats(1, 2, 5, 5)), fed(d.floats(3, 2, 2, 3), 2, 3)])
    check(call._replace(attributes={"kernel_shape": [2, 3]}).model(True), call.feeds)
    with pytest.raises(Unsupported, match=r"kernel size .* is dynamic; pin it with --input-shape"):
        imported(call.model(True))


def test_attributes_that_ask_for_nothing_are_accepted():
    idle = {
        "GroupQueryAttention": ["smooth_softmax", "qk_output"],
        "RotaryEmbedding": ["is_packed_batching"],
        "MatMulNBits": ["weight_prepacked"],
    }
    families = [FAMILIES["microsoft_attention"], FAMILIES["microsoft_weights"]]
    for seed, family in itertools.product(range(60), families):
        call = family(Dice(seed))
        for name in idle.pop(call.operator.removeprefix(f"{MICROSOFT}."), ()):
            off, on = (call._replace(attributes=call.attributes | {name: n}) for n in (0, 1))
            check(off.model(), call.feeds, tolerance=call.tolerance)
            with pytest.raises(Unsupported, match=name):
                imported(on.model())
    assert not idle


def test_two_bit_unsigned_weights_and_activations():
    model = parsed(
        """graph (float[5] x) => (float[5] y, float[5] z) <float s = {0.5}> {
            y = DequantizeLinear(w, s, zero)
            q = QuantizeLinear(x, s, zero)
            z = DequantizeLinear(q, s, zero) }""",
        opset=25,
    )
    for name, shape, data in (("w", [5], b"\xe4\x02"), ("zero", [], b"\x01")):
        model.graph.initializer.add(
            name=name, data_type=TensorProto.UINT2, dims=shape, raw_data=data
        )
    check(model, [np.float32([-3, -0.4, 0.3, 1, 9])])


def test_nan_spreads_over_a_normalised_row():
    call = Call("LpNormalization", [fed(np.float32([[1, np.nan], [0, 0], [3, 4]]))])
    expected = on_onnxruntime(call.model(), call.feeds)
    assert_close(interpret(imported(call.model()), call.feeds), expected)


def test_gelu_of_a_large_negative_number_is_zero():
    call = Call("Gelu", [fed(np.float32([-1e30, -1e4, 1]))])
    assert interpret(imported(call.model()), call.feeds)[0][:2].tolist() == [0, 0]


def test_phase_of_a_negative_real_bin_is_pi():
    """PyTorch exports atan2 with a test of imag > 0, so the sign of a rounding error decides it."""
    signal = d.floats(1, 200, 1)
    model = imported(Call("STFT", [fed(signal), np.int64(5), None, np.int64(20)]).model())
    (spectrum,) = on_runtime("litert", model, [signal])
    real, imaginary = np.moveaxis(spectrum[0][:, [0, 10]], -1, 0)
    np.testing.assert_array_equal(imaginary > 0, real < 0)
    assert (abs(imaginary) < 1e-8 * abs(real)).all()


QDQ = """graph (float[n, 2] x) => (float[n, 2] z) <float s = {0.5}, uint8 zero = {3}> {
    same = Identity(x)
    q = QuantizeLinear(same, s, zero)
    y = DequantizeLinear(q, s, zero)
    alias = Identity(y)
    z = Add(alias, y) }"""


@pytest.mark.parametrize(
    ("cut", "feeds", "expected"),
    [
        ({"outputs": ["q"]}, {"x": np.float32([[1, 2]])}, {"q": np.uint8([[5, 7]])}),
        ({"outputs": ["alias"]}, {"x": np.float32([[1.1, 2]])}, {"alias": np.float32([[1, 2]])}),
        ({"inputs": ["q"]}, {"q": np.uint8([[5, 7]])}, {"z": np.float32([[2, 4]])}),
        (
            {"inputs": ["same", "alias"]},
            {"same": np.float32([[1, 2]]), "alias": np.float32([[10, 20]])},
            {"z": np.float32([[11, 22]])},
        ),
    ],
)
def test_a_cut_takes_the_files_own_names(cut, feeds, expected, tmp_path):
    (source := tmp_path / "m.onnx").write_bytes(parsed(QDQ).SerializeToString())
    lowerpy.convert(source, tmp_path / "m.tflite", **cut)
    np.testing.assert_equal(lowerpy.run(tmp_path / "m.tflite", feeds, runtime="litert"), expected)


def test_a_dimension_keeps_its_name_as_its_label():
    model = parsed("graph (float[1, n] x) => (float[1, n] y) { y = Neg(x) }")
    name = "past_sequence_length + sequence_length"
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["batch", name]))
    (x,) = imported(model, input_shapes={"x": (1, -1)}).main.inputs
    assert x.shape[1].symbol.label == name
