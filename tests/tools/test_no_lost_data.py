"""Whole jobs lose no file and mix up no data, whatever else happens meanwhile."""

import gc
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
from support.onnx_models import parsed
from support.samples import MODELS, awkward_model

import lowerpy
from lowerpy import InvalidInput
from lowerpy.tools.convert import young_collections_only


def command(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, "-m", "lowerpy", *map(str, arguments)], **options)


def with_weights_in(folder, name):
    path = folder / "m.onnx"
    model = onnx.load(MODELS / "cnn.onnx")
    onnx.save(model, path, save_as_external_data=True, location=name, size_threshold=0)
    return path


def test_overlapping_jobs_restore_the_collector():
    before, entered, left = gc.get_threshold(), threading.Event(), threading.Event()

    def later():
        with young_collections_only():
            entered.set()
            left.wait()

    with ThreadPoolExecutor() as pool:
        with young_collections_only():
            pool.submit(later)
            entered.wait()
        left.set()
    assert gc.get_threshold() == before


@pytest.mark.parametrize(("job", "name"), [("convert", "w.tflite"), ("dump", "w.json")])
def test_external_weights_are_not_replaced(job, name, tmp_path):
    source = with_weights_in(tmp_path, name)
    weights = (tmp_path / name).read_bytes()
    with pytest.raises(InvalidInput, match="is the source or another input"):
        getattr(lowerpy, job)(source, tmp_path / name)
    assert (tmp_path / name).read_bytes() == weights


@pytest.mark.parametrize("name", ["zoo/m.onnx", "zoo/w.bin", "rules.py"])
def test_a_report_replaces_no_input(name, tmp_path):
    (tmp_path / "zoo").mkdir()
    with_weights_in(tmp_path / "zoo", "w.bin")
    (tmp_path / "rules.py").write_text("# No rules yet.")
    content = (tmp_path / name).read_bytes()
    done = command("migrate", "zoo", "out", "--script", "rules.py", "--report", name, cwd=tmp_path)
    assert done.returncode == 1 and "choose another" in done.stderr
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("changed", ["m.onnx", "w.bin"])
@pytest.mark.parametrize("shrinks", [False, True])
def test_a_source_that_changes_after_loading_is_noticed(changed, shrinks, tmp_path):
    source, file = with_weights_in(tmp_path, "w.bin"), tmp_path / changed
    os.utime(file, (1, 1))
    model = lowerpy.load(source)
    file.write_bytes(bytes(0 if shrinks else file.stat().st_size))
    for job in (lambda: lowerpy.save(model, tmp_path / "m.tflite"), lambda: lowerpy.apply(model)):
        with pytest.raises(InvalidInput, match=f"{changed} has changed since it was loaded"):
            job()


def test_a_source_that_changes_during_a_conversion_is_noticed(tmp_path):
    source = shutil.copy(MODELS / "cnn.tflite", tmp_path)
    with pytest.raises(InvalidInput, match="has changed"):
        lowerpy.convert(
            source, tmp_path / "m.circle", after_pass=lambda *_: os.utime(source, (1, 1))
        )
    assert not (tmp_path / "m.circle").exists()


def test_a_loaded_model_can_be_saved_over_its_file_again_and_again(tmp_path):
    model = lowerpy.load(path := shutil.copy(MODELS / "cnn.tflite", tmp_path))
    assert lowerpy.save(model, path).size == lowerpy.save(model, path).size


def test_what_will_not_run_is_a_warning_and_is_printed_once(tmp_path):
    with pytest.warns(lowerpy.WillNotRunWarning) as caught:
        done = lowerpy.save(awkward_model(), source := tmp_path / "m.circle")
    assert [warning.filename for warning in caught] == [__file__] * len(done.will_not_run)
    printed = command("convert", source, tmp_path / "again.circle").stderr
    assert printed.count("will not run") == len(done.will_not_run)


def test_a_terminal_that_lacks_a_names_letters(tmp_path):
    model = parsed("graph (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "输入"
    onnx.save(model, source := tmp_path / "m.onnx")
    for job in ("inspect", "dump"):
        done = command(job, source, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
        assert done.returncode == 0 and r"\u8f93\u5165" in done.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_output_to_a_full_device():
    with open("/dev/full", "w") as full:
        done = command("dump", MODELS / "cnn.tflite", stdout=full)
    assert (done.returncode, done.stderr) == (1, "Error: No space left on device\n")
