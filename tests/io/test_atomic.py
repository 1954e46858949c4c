import os
import subprocess
import sys

import pytest

import torchhyp as th
from torchhyp.io.atomic import (
    recover_directory,
    validate_inputs_preserved,
    write_atomically,
    write_together,
)

# Exits without cleanup, either while it writes or after it has moved the first of two files.
WRITE_AND_CRASH = """
import os, pathlib, sys
from torchhyp.io.atomic import write_atomically, write_together
directory, phase = pathlib.Path(sys.argv[1]), sys.argv[2]
if phase == "single":
    with write_atomically(directory / "a") as path:
        path.write_text("partial")
        os._exit(9)
with write_together(directory) as staging:
    (staging / "a").write_text("new")
    if phase == "writing":
        os._exit(9)
    (staging / "b").write_text("new")
    pathlib.Path.replace = lambda *paths: (os.replace(*paths), os._exit(9))
"""


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def write_and_fail(path):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("disk full")


def test_failed_write_changes_nothing(tmp_path):
    (tmp_path / "old.txt").write_text("old")
    for name in "old.txt", "new/file.txt":
        with pytest.raises(OSError, match="disk full"):
            write_and_fail(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_write_creates_parent_directories(tmp_path):
    with write_atomically(tmp_path / "a/b/file.txt") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "a/b/file.txt").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_next_write_deletes_files_of_killed_write(tmp_path):
    assert subprocess.call([sys.executable, "-c", WRITE_AND_CRASH, tmp_path, "single"]) == 9
    with write_atomically(tmp_path / "a") as path:
        path.write_text("new")
    assert read_files(tmp_path) == {"a": "new"}


@pytest.mark.parametrize(("phase", "expected"), [("writing", "old"), ("moving", "new")])
def test_killed_write_recovers_to_consistent_files(tmp_path, phase, expected):
    for name in "ab":
        (tmp_path / name).write_text("old")
    assert subprocess.call([sys.executable, "-c", WRITE_AND_CRASH, tmp_path, phase]) == 9
    recover_directory(tmp_path)
    assert read_files(tmp_path) == {"a": expected, "b": expected}


def test_write_together_deletes_only_obsolete_names(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("old")
    with write_together(tmp_path, obsolete_names="ab") as staging:
        (staging / "a").write_text("new")
    assert read_files(tmp_path) == {"a": "new", "c": "old"}


def test_concurrent_write_to_same_path_raises(tmp_path):
    with write_atomically(tmp_path / "a") as path:
        path.write_text("first")
        with pytest.raises(th.InputError, match="another run"), write_atomically(tmp_path / "a"):
            pass
    assert read_files(tmp_path) == {"a": "first"}


def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(th.InputError, match="a pipe"), write_atomically(tmp_path / "pipe"):
        pass


def test_input_is_recognized_through_links_and_parent_directories(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "x").touch()
    (tmp_path / "link").symlink_to(tmp_path / "out" / "x")
    for output in (tmp_path / "out" / "x", tmp_path / "out"):
        with pytest.raises(th.InputError, match="would destroy the input"):
            validate_inputs_preserved([output], [tmp_path / "link"])
    validate_inputs_preserved([tmp_path / "out" / "y"], [tmp_path / "link"])
