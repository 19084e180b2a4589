import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import onnx
import pytest
from support.samples import MODELS, cli, write_unsupported_onnx

import lowerpy


@pytest.fixture
def zoo(tmp_path):
    (tmp_path / "zoo" / "deep é").mkdir(parents=True)
    shutil.copy(MODELS / "cnn.tflite", tmp_path / "zoo" / "a.tflite")
    shutil.copy(MODELS / "cnn_int8.tflite", tmp_path / "zoo" / "deep é" / "b.TFLITE")
    return tmp_path / "zoo"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "rules.py").write_text(text)
        return tmp_path / "rules.py"

    return write


def statuses(*arguments, **options):
    return [
        outcome.status for outcome in lowerpy.migrate(*arguments, **{"jobs": 1} | options).outcomes
    ]


def written(folder):
    """Everything there but the ledger and the folders of results."""
    paths = (path for path in folder.rglob("*") if path.is_file() or path.name.startswith("."))
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.suffix != ".jsonl")


def test_a_tree_with_a_bad_model(zoo, out, tmp_path):
    (zoo / "bad\x1b[2J.onnx").write_text("<html>")
    (zoo / "weights.bin").write_bytes(bytes(100))
    (zoo / "._a.tflite").write_bytes(bytes(100))
    (zoo / "linked.bin").symlink_to(MODELS / "cnn.tflite")
    (zoo / "deep é" / "loop").symlink_to(zoo)
    result = cli(
        "migrate",
        zoo,
        out,
        "--to",
        "tflite",
        "--verify",
        "-j2",
        "--report",
        tmp_path / "report.json",
    )
    assert result.exit_code == 1 and "\x1b" not in result.output
    assert (
        result.stdout.endswith("3 converted, 0 up to date, 1 failed\n")
        and "a web page" in result.stderr
    )
    assert written(out) == ["a.tflite", "deep é/b.tflite", "linked.tflite"]
    report = json.loads((tmp_path / "report.json").read_text())["models"]
    assert [model["verified"] for model in report] == [True, False, True, True]
    assert report[0]["size"] == (out / "a.tflite").stat().st_size


def test_two_sources_for_one_destination(zoo, out):
    shutil.copy(MODELS / "cnn.tflite", zoo / "a.lite")
    done = lowerpy.migrate(zoo, out, jobs=1)
    assert [outcome.source for outcome in done.failed] == ["a.lite", "a.tflite"]
    assert "would both become a.circle" in done.failed[0].error and written(out) == [
        "deep é/b.circle"
    ]
    assert statuses(zoo, out, keep_suffix=True) == ["converted"] * 3


def test_no_source_is_overwritten(zoo):
    (zoo / "zoo").mkdir()
    shutil.copy(MODELS / "cnn_int8.tflite", zoo / "zoo" / "a.tflite")
    (failed,) = lowerpy.migrate(zoo, zoo.parent, to="tflite", jobs=1).failed
    assert "is one of the sources" in failed.error
    assert (zoo / "a.tflite").read_bytes() == (MODELS / "cnn.tflite").read_bytes()


def test_a_second_run_converts_only_what_changed(zoo, monkeypatch):
    out = zoo / "out"
    assert statuses(zoo, out) == ["converted", "converted"]
    os.utime(zoo / "a.tflite", (0, 0))
    assert statuses(zoo, out) == ["up to date", "up to date"]
    (zoo / "a.tflite").write_bytes((zoo / "a.tflite").read_bytes().replace(b"image", b"photo"))
    os.utime(zoo / "a.tflite", (0, 0))
    assert statuses(zoo, out) == ["converted", "up to date"]
    (out / "deep é" / "b.circle").write_bytes(b"damaged")
    assert statuses(zoo, out) == ["up to date", "converted"]
    assert statuses(zoo, out, target="generic") == ["converted", "converted"]
    monkeypatch.setattr("lowerpy.tools.migrate.ledger.__version__", "later")
    assert statuses(zoo, out, target="generic") == ["converted", "converted"]


def test_external_data_and_the_script_count_as_sources(tmp_path, out, script):
    (zoo := tmp_path / "zoo").mkdir()
    onnx.save(
        onnx.load(MODELS / "cnn.onnx"),
        zoo / "a.onnx",
        save_as_external_data=True,
        location="a.data",
        size_threshold=256,
    )
    (tmp_path / "helper.py").write_text("")
    rules = script("import helper")
    assert statuses(zoo, out, script=rules) + statuses(zoo, out, script=rules) == [
        "converted",
        "up to date",
    ]
    for path in (zoo / "a.data", rules, tmp_path / "helper.py"):
        path.write_bytes(path.read_bytes() + b"\n")
        assert statuses(zoo, out, script=rules) == ["converted"], path


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.kill(os.getpid(), 9)", "ended by a signal (Killed)"),
        ("sys.exit(3)", "exited with status 3"),
        ("print('noise'); {}['key']", "rules.py, line 4: KeyError: 'key'"),
    ],
)
def test_a_model_that_brings_down_its_worker_fails_alone(zoo, out, script, fault, message):
    shutil.copy(MODELS / "cnn.tflite", zoo / "c.tflite")
    rules = script(
        f"import os, sys\ndef options(path):\n    if path.stem == 'a':\n        {fault}\n"
    )
    (failed,) = lowerpy.migrate(zoo, out, script=rules, jobs=1).failed
    assert message in failed.error and written(out) == ["c.circle", "deep é/b.circle"]


def test_a_model_that_hangs(zoo, out, script):
    done = lowerpy.migrate(
        zoo, out, script=script("import time; time.sleep(600)"), timeout=0.2, jobs=2
    )
    assert [outcome.error for outcome in done.failed] == ["it took longer than 0.2 s"] * 2
    assert written(out) == []


def test_verification_catches_a_wrong_rule_and_keeps_the_earlier_result(zoo, out, script):
    lowerpy.migrate(zoo, out, jobs=1)
    before = (out / "a.circle").read_bytes()
    rules = script(
        "from lowerpy import ops, rule\nwrong = rule(ops.TensorSoftmax)(lambda op, x: "
        "ops.Tanh()(x))"
    )
    (failed,) = lowerpy.migrate(zoo, out, script=rules, verify=True, jobs=1).failed
    assert (
        failed.error.startswith("verification failed") and (out / "a.circle").read_bytes() == before
    )


def test_a_script_that_changes_the_interface_is_verified(zoo, out, script):
    rules = script(
        "from lowerpy import edit\ndef transform(m): edit.cut(m, outputs=m.main.nodes[0].outputs)"
    )
    done = lowerpy.migrate(zoo, out, script=rules, verify=True, jobs=1)
    assert [(outcome.error, outcome.operators, outcome.verified) for outcome in done.outcomes] == [
        ("", 1, True)
    ] * 2


def test_a_source_that_only_the_script_explains_is_verified_with_a_note(tmp_path, out, script):
    (zoo := tmp_path / "zoo").mkdir()
    write_unsupported_onnx(zoo / "odd.onnx")
    rules = script("from lowerpy import ops, rule\nmend = rule(ops.Refused)(lambda op, x: x * 3)")
    (outcome,) = lowerpy.migrate(zoo, out, script=rules, verify=True).outcomes
    assert outcome.verified and outcome.notes[-1].endswith("not with the source")


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_partial_file_and_no_worker(zoo, out, script, interruption):
    rules = script(
        "import os, time\nfrom lowerpy.exporters import flatbuffer\nwrite = flatbuffer.write\n"
        "def stall(*arguments):\n    write(*arguments); print(os.getpid(), flush=True); "
        "time.sleep(600)\n"
        "def options(path):\n    flatbuffer.write = stall if path.stem == 'b' else write\n"
    )
    (zoo / "a.tflite").write_bytes(
        (MODELS / "cnn.tflite").read_bytes() + bytes(10**5)
    )  # The largest goes first.
    # A shell without job control has what it starts in the background ignore Ctrl-C.
    start = (
        "import signal, lowerpy.cli as cli; signal.signal(2, signal.default_int_handler); "
        "cli.main()"
    )
    command = [sys.executable, "-c", start, "migrate", zoo, out, "-j1", "--script", rules]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        worker = int(process.stderr.readline())
        assert any(name.endswith(".partial") for name in written(out))
        process.send_signal(interruption)
        assert process.stderr.read().strip() == "Aborted!"
    assert process.returncode == 1 and written(out) == ["a.circle"]
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_a_terminal_gets_a_progress_bar(zoo, out):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "lowerpy", "migrate", zoo, out, "-j1"]
    environment = {**os.environ, "TERM": "xterm", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"2/2" in shown


def test_on_a_dask_cluster(zoo, out, script):
    from distributed import Client

    (zoo / "fatal.tflite").symlink_to(MODELS / "cnn.tflite")
    rules = script(
        "import os\ndef options(path):\n    if path.stem == 'fatal': os.kill(os.getpid(), 9)"
    )
    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        options = {"script": rules, "executor": client.get_executor()}
        assert statuses(zoo, out, **options) == ["converted", "converted", "failed"]
        (out / "a.circle").unlink()
        assert statuses(zoo, out, **options) == ["converted", "up to date", "failed"]
    assert written(out) == ["a.circle", "deep é/b.circle"]


def test_mistakes_are_told_once(zoo, out, script, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ((tmp_path / "missing", out), "cannot list"),
        ((zoo / "a.tflite", out), "Not a directory"),
        ((tmp_path / "empty", out), "there is no .tflite"),
        ((zoo, zoo), "is the source"),
        ((zoo, zoo / "a.tflite"), "cannot write"),
        ((zoo, out, "--script", tmp_path / "missing.py"), "cannot read"),
        ((zoo, out, "--script", script("def (")), "not valid Python"),
    ]:
        result = cli("migrate", *arguments)
        assert result.exit_code == 1 and message in result.stderr
    assert not out.exists()
