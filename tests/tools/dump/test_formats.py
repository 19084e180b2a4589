import json
import shutil
import subprocess
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from support.graphs import f32, model_of
from support.samples import (
    AWKWARD,
    MODELS,
    awkward_model,
    cli,
    loop_model,
    residual_chain,
    write_unsupported_onnx,
)

import lowerpy
from lowerpy.errors import printable

SUFFIXES = ["txt", "html", "dot", "graphml", "json"]


def with_infinity():
    x = f32(2)
    return model_of([x], [x * x + [np.inf, np.nan]])


SAMPLES = [
    awkward_model,
    loop_model,
    with_infinity,
    lambda: lowerpy.load(MODELS / "cnn_int8.tflite"),
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_networkx_reads_back_the_json(sample, tmp_path):
    lowerpy.dump(model := sample(), tmp_path / "graph.json")
    data = json.loads((tmp_path / "graph.json").read_text(), parse_constant=pytest.fail)
    assert networkx.utils.graphs_equal(
        networkx.node_link_graph(data, edges="edges"), lowerpy.to_networkx(model)
    )


@pytest.mark.parametrize("sample", SAMPLES)
def test_networkx_reads_back_the_graphml(sample, tmp_path):
    lowerpy.dump(model := sample(), tmp_path / "graph.GraphML")
    read, view = (
        networkx.read_graphml(tmp_path / "graph.GraphML", force_multigraph=True),
        lowerpy.to_networkx(model),
    )
    assert [(node["name"], json.loads(node["attributes"])) for node in read.nodes.values()] == [
        (printable(node["name"]), node["attributes"]) for node in view.nodes.values()
    ]
    assert [(a, b, json.loads(shape)) for a, b, shape in read.edges(data="shape")] == list(
        view.edges(data="shape")
    )


@pytest.mark.parametrize(
    ("sample", "expected"),
    [(awkward_model, printable(AWKWARD[-57:]).removesuffix("\n")), (loop_model, "calls body")],
    ids=["names stay text", "subgraphs"],
)
def test_graphviz_draws_the_dot(sample, expected, tmp_path):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    lowerpy.dump(sample(), tmp_path / "graph.dot")
    drawn = subprocess.run(
        ["dot", "-Tsvg", tmp_path / "graph.dot"], capture_output=True, check=True
    )
    assert not drawn.stderr
    assert any(
        expected in (text.text or "")
        for text in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_format_holds_a_control_character(suffix, tmp_path):
    content = lowerpy.dump(awkward_model(), tmp_path / f"graph.{suffix}")
    assert content.replace("\n", "").isprintable()
    assert suffix != "txt" or len(content.splitlines()) == 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_takes_a_deep_model_and_a_refused_one(suffix, tmp_path):
    assert "sum499" in lowerpy.dump(residual_chain(500), tmp_path / f"deep.{suffix}")
    assert "Frobnicate" in lowerpy.dump(
        write_unsupported_onnx(tmp_path / "odd.onnx"), tmp_path / f"odd.{suffix}"
    )


def test_stages():
    stages = ("imported", "lowered", "final")
    imported, lowered, final = (
        cli("dump", MODELS / "cnn.onnx", "--stage", stage).stdout for stage in stages
    )
    assert "FeatureEncode" in imported and "FeatureEncode" not in lowered
    assert final.count("TensorTranspose") < lowered.count("TensorTranspose")


def test_dump_passes_writes_each_change_and_clears_an_earlier_run(tmp_path):
    (tmp_path / "41-old.ir.txt").touch()
    (tmp_path / "41-mine.txt").touch()
    cli("convert", MODELS / "cnn.onnx", tmp_path / "cnn.circle", "--dump-passes", tmp_path)
    steps = sorted(tmp_path.glob("*.ir.txt"))
    changed = [
        step.name
        for step in lowerpy.convert(MODELS / "cnn.onnx", tmp_path / "cnn.circle").passes
        if step.changes
    ]
    assert [step.name[3:-7] for step in steps] == ["imported", *changed]
    assert steps[-1].read_text() == lowerpy.dump(MODELS / "cnn.onnx", stage="final")
    assert (tmp_path / "41-mine.txt").exists()


def test_errors_leave_no_file(tmp_path):
    source = shutil.copy(MODELS / "cnn.tflite", tmp_path / "model.json")
    for model, output, message in [
        (source, "graph.png", "cannot tell the format"),
        (source, "model.json", "is the source"),
        (source, "model.json/graph.dot", "cannot write"),
        (tmp_path / "missing.onnx", "graph.html", "cannot read"),
    ]:
        result = cli("dump", model, "-o", tmp_path / output)
        assert result.exit_code == 1 and message in result.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [
        (MODELS / "cnn.tflite").read_bytes()
    ]
