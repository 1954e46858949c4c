import sys

import numpy as np
import pytest

from torchhyp.cli import main


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Run the command line in an empty directory that holds x.npy, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=8192) + np.sin(2 * np.pi * 0.3 * np.arange(8192))
    np.save("x.npy", x)

    def run_cli(command):
        monkeypatch.setattr(sys, "argv", ["torchhyp", *command.split()])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code, capsys.readouterr().out

    return run_cli
