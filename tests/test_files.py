import errno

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
