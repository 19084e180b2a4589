"""--help is whole and in order, and messages stay short."""

import pytest
from click.testing import CliRunner

import lowerpy
from lowerpy import DType, Graph, Model, TensorType, Value, ops
from lowerpy.cli import main
from lowerpy.ir import unknown


def help_of(*words):
    return CliRunner().invoke(main, [*words, "--help"], catch_exceptions=False).output


def wide_model(dtype):
    inputs = [Value(TensorType(dtype, (unknown(), 2, 4, 4)), f"x{at}") for at in range(50)]
    names = [f"y{at}" for at in range(50)]
    return Model(Graph(inputs, [ops.ReLU()(x) for x in inputs], output_names=names))


def test_each_command_has_a_whole_sentence():
    listed = " ".join(help_of().partition("Commands:")[2].split())
    for name in main.list_commands(None):
        summary = main.get_command(None, name).help.partition("\n\n")[0]
        assert f"{name} {' '.join(summary.split())}" in listed


@pytest.mark.parametrize(
    ("heading", "option"),
    [("Target", "--strict"), ("Shapes", "--dim"), ("Quantization", "--ranges"), ("Output", "-q")],
)
def test_the_options_of_convert_are_in_groups(heading, option):
    (group,) = (part for part in help_of("convert").split("\n\n") if part.startswith(heading))
    assert f"\n  {option}" in group


@pytest.mark.parametrize(
    "options", [{"channels_last": True}, {"target": "micro"}, {"io_type": "float32"}]
)
def test_a_note_on_many_tensors_names_a_few(tmp_path, options):
    model = wide_model(DType.FLOAT16 if "io_type" in options else DType.FLOAT32)
    (note,) = lowerpy.convert(model, tmp_path / "a.tflite", **options).notes
    assert "x0" in note and " more" in note and len(note) < 300


def test_inputs_and_outputs_of_one_type_share_a_warning(tmp_path):
    with pytest.warns(lowerpy.WillNotRunWarning, match="and 96 more are float16") as caught:
        lowerpy.convert(wide_model(DType.FLOAT16), tmp_path / "a.circle")
    assert len(caught) == 1


def test_verify_notes_each_kind_of_change_once(tmp_path):
    lowerpy.convert(wide_model(DType.FLOAT16), source := tmp_path / "a.tflite")
    lowerpy.convert(source, retyped := tmp_path / "b.tflite", io_type="float32")
    notes = lowerpy.verify(source, retyped, runtime="numpy").notes
    assert len([note for note in notes if "f16 in the source" in note]) == 2
