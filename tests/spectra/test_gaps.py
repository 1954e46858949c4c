import numpy as np
import pytest
import torch
from synthetic_series import generate_red_noise, generate_white_noise

import torchhyp as th
from torchhyp.spectra.gaps import mask_constant_runs

TIME = np.arange(16384)


@pytest.mark.parametrize("options", [{}, {"segment_duration": 512}])
@pytest.mark.parametrize("kind", ["zeros", "held", "quantised zeros"])
def test_constant_runs_are_gaps(kind, options):
    x = generate_white_noise(16384)
    x = np.round(4 * x) / 4 if kind == "quantised zeros" else x
    is_gap = TIME % 4096 >= 3000
    x = np.where(is_gap, x[TIME - TIME % 4096 + 2999] if kind == "held" else 0, x)
    table = th.characterize(x, 1, bins=1, **options).table
    assert table["psd"].item() == pytest.approx(2, rel=0.05)
    assert 0.6 < table["used"].item() <= 3000 / 4096


@pytest.mark.parametrize(
    "x",
    [
        np.sign(generate_white_noise(200_000)),
        np.round(0.3 * generate_white_noise(200_000)),
        np.round(0.15 * generate_red_noise(200_000)),
        np.random.default_rng(0).poisson(0.02, 200_000).astype(float),
        np.repeat(generate_white_noise(1000), 16),
    ],
    ids=["sign", "rounded", "rounded red", "sparse counts", "sample and hold"],
)
def test_repeats_in_quantised_data_are_not_gaps(x):
    assert not mask_constant_runs(torch.tensor(x)[None]).isnan().any()


@pytest.mark.parametrize("spacing", [50, 90])
def test_frequent_single_gaps_leave_high_frequencies(spacing):
    x = np.where(TIME % spacing == spacing - 1, np.nan, generate_white_noise(16384))
    table = th.characterize(x, 1, bins=[10 / spacing, 0.5]).table
    assert table["verdict"].item() == "gaussian"
    assert table["psd"].item() == pytest.approx(2, rel=0.05)
