"""What the side panel says of a layer and its tensors."""

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from playwright.sync_api import expect
from support.graphs import f32, model_of, tensor, weights
from support.samples import MODELS, named

import lowerpy
from lowerpy import DType, TensorType, Value, constant, ops
from lowerpy.tools.view.tensors import SAMPLED, describe_constant


def chosen(page, query):
    page.fill("#search", query)
    return page.locator("#details")


def operand(details, role):
    return details.locator(".tensor", has=details.page.get_by_text(role, exact=True))


def test_costs_values_and_scales(opened):
    w = lowerpy.load(MODELS / "cnn_int8.tflite").main["stem/filter"]
    details = chosen(opened(MODELS / "cnn_int8.tflite"), "stem")
    expect(details.locator(".row", has_text="Multiply-adds")).to_contain_text("55.3 k")  # 16*16*216
    expect(details.locator(".row", has_text="Weight bytes")).to_contain_text("248 B")  # 216 + 8*4
    block, real = operand(details, "weights"), w.quant.dequantize(w.data)
    expect(block).to_contain_text(f"range {real.min():.4g} to {real.max():.4g}")
    expect(block.locator(".histogram rect")).to_have_count(32)
    values, scales = (text.split(", ") for text in block.locator(".numbers").all_text_contents())
    assert list(map(int, values)) == w.data.ravel()[:128].tolist()
    assert np.array_equal(np.float32(scales), w.quant.scale)


def test_a_histogram_counts_the_finite_values():
    found = describe_constant(constant(np.float32([0, 0, 0, 8.5, 32, np.nan, np.inf])))
    assert found["histogram"] == [3, *[0] * 7, 1, *[0] * 22, 1]
    assert (found["edges"], found["zeros"], found["values"][-2:]) == ([0, 32], 0.6, ["nan", "inf"])


def test_the_range_of_a_sampled_weight_is_exact():
    data = np.arange(4 * SAMPLED, dtype=np.float32)
    found = describe_constant(constant(data))
    assert list(map(float, found["range"])) == [0, data[-1]] and sum(found["histogram"]) == SAMPLED


def test_odd_constants(opened):
    arrays = [np.float32([]), np.float32([np.nan] * 9), np.float64([-1.7e308, 1.7e308] * 5)]
    arrays += [np.ones(9, bool), np.ones(9, np.complex64), np.ones(9, np.float16)]
    details = chosen(opened(model_of([], map(constant, arrays))), "y1")
    expect(details).to_contain_text("range nan to nan")


def test_large_integers_are_exact(opened):
    x = tensor(DType.INT64, 1)
    page = opened(model_of([x], [x + constant([2**63 - 1])]))
    expect(page.locator(".node", has_text="9223372036854775807")).to_be_visible()
    expect(chosen(page, "EltwiseAdd")).to_contain_text("[9223372036854775807]")


def metadata_naming(*outputs):
    builder = flatbuffers.Builder()

    def table(fields):
        builder.StartObject(4)
        for slot, place in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, place, 0)
        return builder.EndObject()

    def vector(places):
        builder.StartVector(4, len(places), 4)
        for place in reversed(places):
            builder.PrependUOffsetTRelative(place)
        return builder.EndVector()

    tensors = vector([table({1: builder.CreateString(text)}) for text in outputs])
    builder.Finish(table({0: builder.CreateString("Detector"), 3: vector([table({3: tensors})])}))
    return bytes(builder.Output())


def test_custom_options_results_and_metadata(opened):
    x, options = f32(1, 4), flexbuffers.Dumps({"max_detections": 10, "mode": "fast"})
    detect = ops.Opaque("TFLite_Detection_PostProcess", (x.type,) * 2, bytes(options), custom=True)
    hint = ops.Opaque("Hint", (x.type,), b"abc", custom=True)(x)
    model = model_of([x], detect.results(hint))
    model.metadata = [("TFLITE_METADATA", metadata_naming("Where", "What")), ("by", b"1.5\0\0")]
    page = opened(model)
    expect(page.locator(".row", has_text="Detector")).to_have_text("nameDetector")
    expect(page.locator(".row", has_text="1.5")).to_have_text("by1.5")
    details = chosen(page, "PostProcess")
    expect(details.locator(".row", has_text="max_detections")).to_have_text("max_detections10")
    expect(chosen(page, "y1")).to_contain_text("What")
    expect(details.locator(".role")).to_have_text("classes")
    expect(chosen(page, "Hint").locator(".row", has_text="options")).to_have_text("the optionsabc")

    model.metadata = [("TFLITE_METADATA", model.metadata[0][1][:30])]
    expect(opened(model).locator("#details")).to_contain_text("damaged")


def test_long_names_are_whole_and_nothing_moves_under_the_pointer(opened):
    prefix, x = "FeatureExtractor/MobilenetV1/MobilenetV1/Conv2d_1_pointwise/", f32(1, 4)
    y = ops.FullyConnected()(x, named(weights(4, 4), prefix + "weights"), None)
    details = chosen(opened(model_of([x], [named(y, prefix + "Relu6")])), "FullyConnected")
    name = operand(details, "weights").locator(".name")
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
    before = name.bounding_box()
    name.hover()
    assert name.bounding_box() == before and name.text_content() == prefix + "weights"


def test_operands_have_roles(opened):
    x, states = f32(1, 5, 3), [Value(TensorType(DType.FLOAT32, (1, 2))) for _ in "hc"]
    for state in states:
        state.is_variable = True
    gates = [named(weights(2, size), f"w{at}") for at, size in enumerate([3] * 4 + [2] * 4, 1)]
    biases = [weights(2) for _ in range(4)]
    y = ops.SequenceLSTM()(x, *gates, None, None, None, *biases, None, None, *states)
    page = opened(model_of([x], [ops.TensorSlice()(y, constant([0, 4, 0]), constant([1, 1, 2]))]))
    details = chosen(page, "LSTM")
    expect(operand(details, "forget gate recurrent weights")).to_contain_text("w6")
    expect(operand(details, "cell state")).to_contain_text("variable")
    expect(operand(chosen(page, "Slice"), "begin")).to_contain_text("[0, 4, 0]")
