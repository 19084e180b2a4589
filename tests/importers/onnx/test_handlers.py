"""Each family of operators against onnxruntime, on random attributes, at fixed and at dynamic
shapes.
"""

import numpy as np
import pytest
from onnx import TensorProto
from support.graphs import assert_close, interpret, op_names
from support.onnx_calls import FAMILIES, Dice
from support.onnx_models import Call, check, fed, free, imported, on_litert, on_onnxruntime, parsed

from lowerpy import Unsupported

d = Dice(0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_onnxruntime(family, seed):
    call = FAMILIES[family](Dice(seed))
    check(call.model(dynamic=seed % 2), call.feeds, tolerance=call.tolerance, steps=call.steps)


def resize(shape, scales=None, sizes=None, **attributes):
    return Call(
        "Resize", [free(d.floats(*shape)), None, scales and np.float32(scales), sizes], attributes
    )


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(
            resize(
                [1, 1, 2, 31],
                sizes=[1, 1, 2, 90],
                nearest_mode="round_prefer_ceil",
                coordinate_transformation_mode="asymmetric",
            ),
            id="tie moved by rounding",
        ),
        pytest.param(
            resize([1, 1, 4, 5], [1, 1, 1, 1.15], mode="linear"), id="scale that keeps the size"
        ),
        pytest.param(
            Call("Pad", [free(d.floats(3)), [-4, 2]]), id="cut that reaches into the padding"
        ),
        pytest.param(
            Call("Slice", [free(d.floats(4)), [-9], [-99], [0], [-1]]),
            id="backward from before the start",
        ),
        pytest.param(
            Call(
                "GRU",
                [
                    fed(d.floats(3, 2, 2)),
                    *d.floats(2, 1, 6, 2),
                    None,
                    fed(np.int32([0, 2])),
                    d.floats(1, 2, 2),
                ],
                {"hidden_size": 2},
                outputs=2,
            ),
            id="sequence of length 0",
        ),
        pytest.param(
            Call(
                "ScatterElements",
                [fed(np.float32([np.inf, 1, 2])), fed([0, 0, 2]), fed(np.float32([5, 6, -np.inf]))],
            ),
            id="scatter of repeated indices and infinities",
        ),
        pytest.param(
            Call("Softplus", [fed(np.float32([-30, -20, -18]))]), id="softplus far below 0"
        ),
    ],
)
def test_corner(call):
    check(call.model(), call.feeds)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (resize([1, 2, 5, 7], [1, 1, 2, 3]), "FeatureEncode ResizeNearest FeatureDecode"),
        (resize([1, 5, 7, 2], [1, 2, 2, 1], mode="linear"), "ResizeBilinear"),
        (
            resize(
                [1, 2, 5, 7],
                [1, 1, 2, 2],
                mode="linear",
                coordinate_transformation_mode="align_corners",
            ),
            "FeatureEncode ResizeBilinear FeatureDecode",
        ),
    ],
)
def test_resize_uses_the_targets_operators(call, expected, dynamic):
    names = op_names(check(call.model(dynamic), call.feeds)).split()
    assert [
        name for name in names if name.startswith(("Feature", "Resize", "TensorGather"))
    ] == expected.split()


@pytest.mark.parametrize("operator", ["LayerNormalization", "InstanceNormalization"])
def test_float16_norm_does_not_overflow(operator):
    x, ones = (d.floats(2, 4, 4) * 500).astype(np.float16), np.ones(4, np.float16)
    call = Call(operator, [fed(x), ones, ones], {"epsilon": 1e-12})
    check(call.model(), call.feeds, tolerance=4e-3)


def test_even_lrn_window_reaches_further_up():
    x = d.floats(1, 5, 2, 2)
    sums = np.stack([np.square(x[:, max(c - 1, 0) : c + 3]).sum(1) for c in range(5)], 1)
    model = imported(Call("LRN", [fed(x)], {"size": 4, "alpha": 2.0, "beta": 0.5}).model())
    assert_close(on_litert(model, [x]), [x / np.sqrt(1 + sums / 2)])


def test_batch_major_recurrent_layer_equals_the_transposed_one():
    x, h, weights = d.floats(3, 2, 4), d.floats(2, 2, 4), d.floats(2, 2, 12, 4)
    attributes = {"hidden_size": 4, "direction": "bidirectional"}
    y, last = on_onnxruntime(
        Call("GRU", [fed(x), *weights, None, None, h], attributes, outputs=2).model(), [x]
    )
    call = Call(
        "GRU",
        [fed(x.swapaxes(0, 1)), *weights, None, None, h.swapaxes(0, 1)],
        attributes | {"layout": 1},
        outputs=2,
    )
    assert_close(
        interpret(imported(call.model()), call.feeds),
        [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)],
    )


def test_long_recurrent_layer_stays_small():
    def nodes(steps):
        call = Call("LSTM", [fed(d.floats(steps, 1, 2)), *d.floats(2, 1, 8, 2)], {"hidden_size": 2})
        return len(list(imported(call.model()).all_nodes()))

    assert nodes(10_000) == nodes(1000) < 300


def test_one_dynamic_model_runs_at_several_sizes():
    model = parsed("""
        graph (float[n, t, 6] x, float[n, t] mask) => (float[] y) {
            shape = Shape(x)
            leading = Slice(shape, zero, two)
            zero = Constant<value_ints = [0]>()
            two = Constant<value_ints = [2]>()
            heads = Constant<value_ints = [2, -1]>()
            target = Concat<axis = 0>(leading, heads)
            split = Reshape(x, target)
            axes = Constant<value_ints = [2, 3]>()
            tall = Unsqueeze(mask, axes)
            full = Shape(split)
            wide = Expand(tall, full)
            y = Mul(split, wide)
        }""")
    check(model, *([d.floats(n, t, 6), d.floats(n, t)] for n, t in ((1, 4), (3, 2))))


def test_inputs_that_share_a_dimension_name_may_differ():
    model = imported(
        parsed("graph (float[n] a, float[n] b) => (float[n] y) { y = Concat<axis = 0>(a, b) }")
    )
    a, b = model.main.inputs
    assert a.shape != b.shape
    assert on_litert(model, [d.floats(2), d.floats(3)])[0].shape == (5,)


def test_quantized_pair_needs_no_reinterpretation():
    model = parsed("""
        graph (float[4] x) => (float[4] y) <float scale = {0.1}, int8 zero = {3}> {
            q = QuantizeLinear(x, scale, zero)
            y = DequantizeLinear(q, scale, zero)
        }""")
    assert op_names(check(model, [np.float32([-20, 0.12, 1, 20])])) == "Quantize Dequantize"


@pytest.mark.parametrize(
    ("call", "mean", "deviation"),
    [
        (
            Call(
                "RandomNormalLike", [fed(d.floats(4000))], {"mean": 3.0, "scale": 2.0, "seed": 1.0}
            ),
            3,
            2,
        ),
        (
            Call("RandomUniform", [], {"shape": [4000], "low": 2.0, "high": 8.0, "seed": 0.0}),
            5,
            3**0.5,
        ),
        (Call("Bernoulli", [fed(np.full(4000, 0.2, np.float32))], {"seed": 2.0}), 0.2, 0.4),
        (
            Call(
                "Multinomial",
                [fed(np.log(np.float32([[1, 4]])))],
                {"sample_size": 4000, "seed": 3.0},
            ),
            0.8,
            0.4,
        ),
    ],
    ids=lambda value: getattr(value, "operator", ""),
)
@pytest.mark.parametrize("run", [interpret, on_litert])
def test_random_numbers_have_their_distribution(call, mean, deviation, run):
    (y,) = run(imported(call.model()), call.feeds)
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=deviation / 12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("Relu", [fed(d.floats(2))], {"slope": 1.0}), "attribute 'slope'"),
        (
            Call("Add", [fed(d.floats(2, 3)), d.floats(2)], {"broadcast": 1, "axis": 0}, opset=6),
            "attribute 'axis'",
        ),
        (
            Call("Conv", [fed(d.floats(1, 1, 3)), d.floats(1, 1, 1)], {"layout": "NWC"}),
            "attribute 'layout'",
        ),
        (Call("Pad", [fed(d.floats(2)), [1, 1]], {"mode": "spiral"}), "mode 'spiral'"),
        (Call("ReduceSum", [fed(d.floats(2)), fed([0])]), "axes must be constant"),
        (Call("Dropout", [fed(d.floats(2)), np.float32(0.5), np.True_]), "training mode"),
        (Call("Cast", [fed(d.floats(2))], {"to": TensorProto.BFLOAT16}), "bfloat16"),
        (Call("Squeeze", [free(d.floats(2, 1))]), "--input-shape"),
        (Call("Relu", [fed(d.floats(2))], opset=99), "opset is 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_its_cause(call, message):
    with pytest.raises(Unsupported, match=message):
        imported(call.model(dynamic=True))
