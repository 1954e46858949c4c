import subprocess
import sys

import pytest

import torchhyp as th
from torchhyp.io.locking import lock_directory

HOLD_LOCK = """
import pathlib, sys
from torchhyp.io.locking import lock_directory
with lock_directory(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def assert_locked(directory):
    with pytest.raises(th.InputError, match="another run is writing"), lock_directory(directory):
        pass


def test_lock_excludes_same_process_and_leaves_no_files(tmp_path):
    with lock_directory(tmp_path / "a" / "b"):
        assert_locked(tmp_path / "a" / "b")
        assert_locked(tmp_path / "a" / "b")  # the failed attempt did not remove the lock
    assert not list(tmp_path.iterdir())


def test_lock_keeps_written_files_and_existing_directories(tmp_path):
    with lock_directory(tmp_path):
        pass
    with lock_directory(tmp_path / "a"):
        (tmp_path / "a" / "file").touch()
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["file"]


def test_lock_is_released_when_its_process_is_killed(tmp_path):
    arguments = [sys.executable, "-c", HOLD_LOCK, tmp_path]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert_locked(tmp_path)
        process.kill()
    with lock_directory(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
