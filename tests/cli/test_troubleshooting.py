"""The messages that docs/troubleshooting.md quotes."""

from pathlib import Path

import numpy as np
import pytest

PAGE_TEXT = (Path(__file__).parents[2] / "docs" / "troubleshooting.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("x.npy", "there is no time column and no sample rate"),
        ("jitter.csv", "there are 2 channels"),
        ("jitter.csv --channel a", "is unevenly spaced"),
        ("x.npy --dt 1 --end 40", "the series is too short"),
        ("gaps.npy --dt 1", "too little is left between the gaps"),
        ("x.npy --dt 1 --out earlier", "already holds table.csv"),
    ],
)
def test_quoted_error_message_is_printed(run_cli, arguments, expected_message):
    x, index = np.load("x.npy"), np.arange(8192)
    np.save("gaps.npy", np.where(index % 20, x, np.nan))
    times = (index + np.random.default_rng(0).uniform(-0.3, 0.3, len(index))) / 64
    np.savetxt("jitter.csv", np.c_[times, x, x], delimiter=",", header="time,a,b")
    Path("earlier").mkdir()
    Path("earlier/table.csv").touch()
    assert expected_message in run_cli(f"fit {arguments}")[0]
    assert f"`{expected_message}`" in PAGE_TEXT
