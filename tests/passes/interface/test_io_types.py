import numpy as np
import pytest
from support.graphs import f32, interpret, model_of, op_names, tensor, weights

import lowerpy
from lowerpy.ir import DType, Quantization, build, constant, ops

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
STEP = Quantization(1 / 127, 0)


def dense(q):
    w = constant(np.arange(12).reshape(3, 4) * 9 - 50, DType.INT8, Quantization(0.01))
    scale = Quantization(q.quant.scale * 2, 0 if q.dtype is DType.INT16 else 5)
    return ops.FullyConnected()(q, w, like=q.type.with_dtype(q.dtype, scale))


def with_float_ends():
    x = f32(2, 4)
    return model_of([x], [ops.Dequantize()(dense(ops.Quantize(DType.INT8, STEP)(x)))])


def converted(model, path, **options):
    done = lowerpy.convert(model, path, verify_each=True, **options)
    assert not done.will_not_run
    return lowerpy.load(path)


@pytest.mark.parametrize(("runtime", "suffix"), [("litert", "tflite"), ("onert", "circle")])
@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_float_ends_are_stripped(tmp_path, runtime, suffix, io_type):
    source, path = with_float_ends(), tmp_path / f"a.{suffix}"
    graph = converted(source, path, io_type=io_type).main
    (x,), (y,) = graph.inputs, graph.outputs
    assert x.dtype.name.lower() == y.dtype.name.lower() == io_type
    assert (x.name, graph.output_names) == (source.main.inputs[0].name, ["y0"])
    assert not any(value.dtype.is_float for value in graph.values())
    found = lowerpy.run(path, [x.quant.quantize(X, x.dtype)], runtime=runtime)["y0"]
    np.testing.assert_allclose(y.quant.dequantize(found), interpret(source, [X])[0], atol=0.016)


def test_matching_ends_leave_only_the_layer(tmp_path):
    model = converted(with_float_ends(), tmp_path / "a.tflite", io_type="int8")
    assert op_names(model) == "FullyConnected"


def test_int16_ends_hold_every_8_bit_step(tmp_path):
    source, path = with_float_ends(), tmp_path / "a.tflite"
    y = converted(source, path, io_type="y0=int16").main.outputs[0]
    found = y.quant.dequantize(lowerpy.run(path, [X], runtime="litert")["y0"])
    np.testing.assert_allclose(found, interpret(source, [X])[0], atol=0.016)


@pytest.mark.parametrize("dtype", [DType.INT16, DType.FLOAT16, DType.FLOAT64])
def test_float32_ends_run_on_onert(tmp_path, dtype):
    x = tensor(dtype, 2, 4, quant=Quantization(2**-15) if dtype is DType.INT16 else None)
    source, path = model_of([x], [dense(x) if x.quant else x * x + 1]), tmp_path / "a.circle"
    assert "--io-type float32" in lowerpy.convert(source, path).will_not_run[0]
    converted(source, path, io_type="float32")
    (wanted,) = interpret(
        source, [x.quant.quantize(X, dtype) if x.quant else X.astype(dtype.numpy)]
    )
    wanted = source.main.outputs[0].quant.dequantize(wanted) if x.quant else wanted
    np.testing.assert_allclose(lowerpy.run(path, [X], runtime="onert")["y0"], wanted, atol=2e-3)


@pytest.mark.parametrize("dtype", [DType.INT64, DType.INT16])
def test_int32_ends_run_on_onert(tmp_path, dtype):
    ids, table, path = tensor(dtype, 3), weights(5, 2), tmp_path / "a.circle"
    rows = ops.TensorGather()(table, build.cast(ids, DType.INT64))
    converted(model_of([ids], [rows, ids + 1, ids]), path, io_type="int32")
    rows, more, same = lowerpy.run(path, [np.int32([4, 0, 2])], runtime="onert").values()
    np.testing.assert_array_equal(rows, table.data[[4, 0, 2]])
    assert (more.dtype, more.tolist(), same.tolist()) == (np.int32, [5, 1, 3], [4, 0, 2])


def test_an_output_keeps_the_clamp_of_its_range(tmp_path):
    x, path = f32(2, 4), tmp_path / "a.tflite"
    y = ops.Quantize(DType.UINT8, Quantization(1 / 255))(x * 1.5)
    converted(model_of([x], [y]), path, io_type="float32")
    found = lowerpy.run(path, [X], runtime="litert")["y0"]
    np.testing.assert_allclose(found, np.clip(X * 1.5, 0, 1), atol=1 / 255)


@pytest.mark.parametrize(
    ("io_type", "message"),
    [
        ("int8", "needs --quantize"),
        ("float", "takes float32"),
        ("nope=int32", "no input or output 'nope'"),
        ({"y0": "int32"}, "cannot become int32"),
        (["int8", "float32"], "cannot be both"),
    ],
)
def test_what_cannot_be_retyped_is_refused(tmp_path, io_type, message):
    x = f32(2)
    with pytest.raises(lowerpy.LowerpyError, match=message):
        lowerpy.convert(model_of([x], [x * 2]), tmp_path / "a.tflite", io_type=io_type)
