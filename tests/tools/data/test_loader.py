import struct
import wave

import flatbuffers
import numpy as np
import pytest
from PIL import Image

from lowerpy import DType, Graph, InvalidInput, Model, Quantization, TensorType, Value
from lowerpy.ir import Signature, unknown
from lowerpy.tools.data import Samples
from lowerpy.tools.fidelity import Fidelity


def graph_of(dtype=DType.FLOAT32, quant=None, **shapes):
    inputs = [
        Value(TensorType(dtype, tuple(n or unknown() for n in shape), quant), name)
        for name, shape in shapes.items()
    ]
    return Graph(inputs, inputs)


def taking(*args, **shapes):
    return Model(graph_of(*args, **shapes))


def firsts(data, model, **options):
    return [sample.arrays[0] for sample in Samples(data, model, **options)]


def test_a_folder_of_pictures_as_people_save_them(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.new("RGB", (9, 7), (10, 20, 30)).save(tmp_path / "a.PNG")
    Image.new("L", (9, 7), 40).save(tmp_path / "b.bmp")
    Image.new("RGBA", (9, 7), (10, 20, 30, 128)).save(tmp_path / "c.png")
    Image.fromarray(np.full((7, 9), 50 * 257, np.uint16)).save(tmp_path / "cats" / "d.png")
    (tmp_path / "labels.txt").touch()
    (tmp_path / "._a.png").touch()
    samples = Samples(tmp_path, taking(x=(1, 3, 5, 6)), mean=(30, 0, 0), std=2, bgr=True)
    assert (len(samples), samples.passed_over) == (4, 2)
    assert {sample.arrays[0].shape for sample in samples} == {(1, 3, 5, 6)}
    pixels = [sample.arrays[0][0, :, 0, 0].tolist() for sample in samples]
    assert pixels == [[0, 10, 5], [5, 20, 20], [0, 10, 5], [10, 25, 25]]


def test_a_picture_is_turned_upright(tmp_path):
    pixels, exif = np.arange(30, dtype=np.uint8).reshape(5, 6), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    (found,) = firsts(tmp_path / "a.png", taking(DType.UINT8, x=(1, 6, 5, 1)))
    assert found[0, ..., 0].tolist() == np.rot90(pixels, -1).tolist()


def test_dynamic_sides_follow_the_picture():
    (found,) = firsts([Image.new("RGB", (100, 60))], taking(x=(0, 3, 0, 0)), std=255)
    assert found.shape == (1, 3, 64, 96)


def test_a_float_input_needs_a_scale_from_the_user_or_the_metadata():
    model, pictures = taking(x=(1, 5, 5, 3)), [Image.new("RGB", (5, 5), (12, 12, 12))]
    with pytest.raises(InvalidInput, match="--mean and --std"):
        firsts(pictures, model)
    with pytest.raises(InvalidInput, match="0 to 255 scale"):
        firsts(pictures, model, mean=0.485, std=0.229)
    model.metadata = [("TFLITE_METADATA", normalizing(mean=2, std=5))]
    assert (firsts(pictures, model)[0] == 2).all()
    assert (firsts(pictures, model, mean=0, std=12)[0] == 1).all()


def normalizing(mean, std):
    builder = flatbuffers.Builder()

    def table(offsets, tag=0):
        builder.StartObject(5)
        builder.PrependUint8Slot(0, tag, 0)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def alone(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    numbers = [builder.CreateNumpyVector(np.float32([x])) for x in (mean, std)]
    inner = table({1: table(dict(enumerate(numbers)))}, tag=1)
    for slot in (4, 2, 3):
        inner = table({slot: alone(inner)})
    builder.Finish(inner)
    return bytes(builder.Output())


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_audio_is_mixed_and_cut_into_windows(tmp_path, width):
    half = 2 ** (8 * width - 2)
    frame = [half + 128, 128] if width == 1 else [-half, 2 * half - 1]
    with wave.open(str(tmp_path / "a.WAV"), "wb") as file:
        file.setparams((2, width, 16000, 0, "NONE", ""))
        file.writeframes(b"".join(x.to_bytes(width, "little", signed=width > 1) for x in frame) * 6)
    expected = [[[0.25] * 4], [[0.25, 0.25, 0, 0]]]
    np.testing.assert_allclose(firsts(tmp_path, taking(x=(1, 4))), expected, atol=1e-4)
    assert firsts(tmp_path, taking(x=(0, 0)))[0].shape == (1, 6)


def test_float_audio(tmp_path):
    header = struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, 1, 8000, 32000, 4, 32)
    sound = struct.pack("<4sI2f", b"data", 8, 0.5, -0.25)
    (tmp_path / "a.wav").write_bytes(b"RIFF\0\0\0\0WAVE" + header + sound)
    assert firsts(tmp_path, taking(x=(2,)))[0].tolist() == [0.5, -0.25]


@pytest.mark.parametrize(
    ("given", "batch", "count"),
    [
        ((3,), 1, 1),
        ((1, 3), 1, 1),
        ((5, 3), 1, 5),
        ((5, 1, 3), 1, 5),
        ((5, 3), 0, 5),
        ((5, 3), 2, 3),
    ],
)
def test_arrays_are_one_sample_or_a_stack(tmp_path, given, batch, count):
    data = np.arange(np.prod(given), dtype=float).reshape(given)
    np.save(tmp_path / "a.npy", data)
    np.savez(tmp_path / "b.npz", x=data, labels=np.arange(7))
    for source in (tmp_path / "a.npy", tmp_path / "b.npz", data, {"x": data}):
        found = np.array(firsts(source, taking(x=(batch, 3))))
        assert (found.shape, found.dtype) == ((count, batch or 1, 3), np.float32)
        assert found.ravel()[: data.size].tolist() == data.ravel().tolist()


def test_a_generator_that_reuses_its_buffer_can_be_read_again():
    def generate():
        buffer = np.zeros((1, 2), np.float32)
        for _ in range(3):
            buffer += 1
            yield [buffer]

    samples = Samples(generate(), taking(x=(1, 2)))
    next(iter(samples))
    for _ in range(2):
        assert [sample.arrays[0][0, 0] for sample in samples] == [1, 2, 3]
    assert len(samples) == 3


def test_names_and_shapes_choose_the_entry_point():
    model = Model(graph_of(a=(1, 2), b=(1,)), graph_of(a=(1, 5), b=(1,)), graph_of(c=(1,)))
    model.signatures = [Signature("last", 2, {"alias": 0}, {})]
    data = [{"alias": [1.0]}, {"b": [1.0], "a": np.ones((1, 5))}, {"b": [1.0], "a": np.ones(2)}]
    assert [sample.entry for sample in Samples(data, model)] == [2, 1, 0]


def test_floats_are_quantized_for_a_quantized_input():
    model = taking(DType.INT8, Quantization(0.5, 3), x=(2,))
    assert firsts([np.array([1.0, -2.0])], model)[0].tolist() == [5, -1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no samples"),
        ("nowhere", "no such file"),
        ([np.ones((1, 4))], r"sample 0: .* cannot take the shape \[1, 4\]"),
        ([np.ones((1, 3), np.uint8)], "needs float32"),
        ([{"a": 1, "b": 2}], "nothing for"),
        ([Image.new("L", (4, 4))], "no input has the shape of a picture"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(InvalidInput, match=message):
        firsts(data, taking(x=(1, 3)))


@pytest.mark.parametrize("name", ["a.jpg", "a.wav", "a.npy", "a.npz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not this")
    with pytest.raises(InvalidInput, match=name):
        firsts(tmp_path, taking(DType.UINT8, x=(1, 8, 8, 3), y=(8,)))


def test_fidelity_adds_up_over_samples():
    fidelity = Fidelity()
    fidelity.add(np.array([[3.0, 4, -1e9]]), np.array([[3.0, 4, -1e9]]))
    fidelity.add(np.array([[3.0, 4, -np.inf]]), np.array([[4.0, 3, -np.inf]]))
    assert fidelity.sqnr == pytest.approx(10 * np.log10(50 / 2))
    assert (fidelity.cosine, fidelity.top1) == (pytest.approx(49 / 50), 0.5)
    fidelity.add(np.array([1.0]), np.array([np.nan]))
    assert fidelity.sqnr == -np.inf
