import pytest

from torchhyp import progress


@pytest.mark.parametrize(("is_terminal", "delay_seconds"), [(True, 0), (False, 0), (True, 60)])
def test_progress_bar_requires_terminal_and_delay(is_terminal, delay_seconds, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    assert list(progress.track_progress(5, "Sampling")) == [0, 1, 2, 3, 4]
    assert ("Sampling" in capsys.readouterr().err) == (is_terminal and not delay_seconds)
