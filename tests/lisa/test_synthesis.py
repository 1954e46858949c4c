import numpy as np
import pytest
import torch
from lisa_helpers import compute_direct_response, draw_catalog

from torchhyp import lisa
from torchhyp.lisa import YEAR


@pytest.mark.parametrize(
    ("years", "dt", "f0", "fdot"),
    [
        (4, 600, [1e-4, 1.00001e-4, 3e-4, 7e-4, 7e-4], [0, 1e-21, -1e-19, 1.5e-19, 1e-16]),
        (1.3, 200, [2e-4, 1e-3, 2e-3, 2e-3], [0, 1e-18, 0, -1e-14]),
        (0.1, 15, [1e-3, 1e-2, 2.5e-2], [0, 1e-14, 1e-10]),
        (1e-4, 5, [1e-4, 2e-3, 3e-2], 0),  # less than a cycle, so negative frequencies occur
    ],
)
def test_series_matches_direct_response_at_all_times(years, dt, f0, fdot, generator):
    catalog, samples = draw_catalog(f0, fdot, generator), int(years * YEAR / dt)
    indices = np.r_[:50, np.linspace(50, samples - 51, 500).astype(int), samples - 50 : samples]
    expected = compute_direct_response(catalog, indices * float(dt))
    error = lisa.synthesize(catalog, samples, 1 / dt)[:, indices].cpu().numpy() - expected
    assert error[:2].std() < 1e-3 * expected[0].std()
    assert abs(error).max() < 3e-3 * expected[0].std()


def test_binaries_with_shared_carriers_sum_to_waveforms(generator, monkeypatch):
    monkeypatch.setattr("torchhyp.lisa.synthesis._SORT_BLOCK_SIZE", 2000)
    catalog = lisa.draw_galaxy(1e6, band=(2e-4, 2.01e-4), generator=generator)
    keep = torch.arange(len(catalog), device=generator.device) % 3 > 0
    samples, dt = 2**15, 1500.0
    series = lisa.synthesize(catalog, samples, 1 / dt, keep=keep, generation=2)[0]
    aet, k_start = lisa.galactic_binary(*catalog[keep], duration=samples * dt, n=1024, generation=2)
    bins = k_start[:, None] + torch.arange(1024, device=series.device)
    measured = dt * torch.fft.rfft(series)
    expected = torch.zeros_like(measured).index_add_(0, bins.flatten(), aet[:, 0].flatten())
    central_bins = slice(int(k_start.min()) + 512, int(k_start.max()) + 512)
    # The error of a waveform in n bins falls only as 1/n.
    assert (measured - expected)[central_bins].norm() < 0.01 * expected[central_bins].norm()


def test_binaries_above_nyquist_and_empty_catalog_give_zero(generator):
    catalog = draw_catalog([0.05], 0, generator)
    assert not lisa.synthesize(catalog, 100).any()
    assert not lisa.synthesize(catalog[:0], 100).any()
    assert lisa.subtract_resolvable(catalog[:0], YEAR).resolved.shape == (0,)


def test_synthesis_ignores_autocast(device):
    f0 = torch.tensor([2e-3, 3e-3], dtype=torch.float64, device=device)
    catalog = lisa.Catalog(1e-22, f0, 0, 0, 0.5, 0, 1.0, 0.2)
    with torch.autocast(device.type):
        actual = lisa.synthesize(catalog, 1000)
    torch.testing.assert_close(actual, lisa.synthesize(catalog, 1000), rtol=0, atol=1e-35)
