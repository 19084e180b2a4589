import errno
import os
import signal
import subprocess
import sys

import pytest

from lowerpy import InvalidInput
from lowerpy.files import replacing, replacing_folder


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "model.circle"
    path.write_bytes(b"earlier")
    with pytest.raises(InvalidInput, match="No space left"), replacing(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(entry, entry.read_bytes()) for entry in tmp_path.iterdir()] == [(path, b"earlier")]


def test_an_interrupt_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing_folder(tmp_path / "out") as folder:
        (folder / "part").write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_other_files_in_a_folder_stay(tmp_path):
    (tmp_path / "mine").write_text("kept")
    (tmp_path / "model").write_text("old")
    with replacing_folder(tmp_path) as folder:
        (folder / "model").write_text("new")
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {
        "mine": "kept",
        "model": "new",
    }


def test_replacing_keeps_the_mode_and_follows_links(tmp_path):
    (target := tmp_path / "private").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        file.write(b"new")
    assert target.read_text() == "new"
    with replacing_folder(tmp_path) as folder:
        (folder / "link").write_text("newer")
    assert link.is_symlink() and target.read_text() == "newer"
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as file:
            file.write(b"report")
        assert reader.read() == b"report" and pipe.is_fifo()


def test_sigterm_leaves_nothing_and_still_ends_the_process(tmp_path):
    script = """if True:
        import pathlib, signal
        from lowerpy.files import replacing
        with replacing(pathlib.Path("model.circle")) as file:
            signal.raise_signal(signal.SIGTERM)
    """
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGTERM
    )
    assert not list(tmp_path.iterdir())
