import math

import numpy as np
import pytest
import torch
from lisa_helpers import compute_direct_response, draw_catalog

from torchhyp import lisa
from torchhyp.lisa import YEAR
from torchhyp.lisa.subtraction import compute_mean_power


@pytest.mark.parametrize("years", [0.2, 1.4, 4])
def test_mean_power_matches_direct_response(years, generator):
    catalog = draw_catalog([3e-4, 9e-4, 3e-3, 1.2e-2], 0, generator)
    times = np.random.default_rng(0).uniform(0, years * YEAR, 20_000)
    expected = [np.mean(compute_direct_response(catalog[i], times)[:2] ** 2) for i in range(4)]
    np.testing.assert_allclose(compute_mean_power(catalog, years * YEAR).cpu(), expected, rtol=0.04)


def test_residual_matches_published_confusion(generator):
    catalog = lisa.draw_galaxy(band=(1e-3, 2e-2), generator=generator)
    subtraction = lisa.subtract_resolvable(catalog, 4 * YEAR)
    assert 1e4 < subtraction.resolved.sum() < 2e4
    assert subtraction.snr.min() > 7
    assert subtraction.rounds > 1
    f, confusion = subtraction.frequencies.cpu(), subtraction.confusion.cpu()
    ratio = (confusion / lisa.confusion_psd(f))[(f > 1e-3) & (f < 3e-3)]
    # Near 3 mHz a bin holds 100 binaries, whose power scatters by 12%. Four bins halve that.
    assert ratio.view(-1, 4).mean(-1).log().abs().max() < math.log(1.5)

    unresolved = catalog[~subtraction.resolved]
    f0, power = unresolved["f0"].cpu(), compute_mean_power(unresolved, 4 * YEAR).cpu()
    snr = (
        16 * YEAR * power / (lisa.noise_psd(f0) + torch.tensor(np.interp(f0, f, confusion)))
    ) ** 0.5
    assert 6.9 < snr.max() <= 7
    total = (confusion * f).sum() * 2 * math.sinh(math.log(10) / 200)
    assert total / power.sum() == pytest.approx(1)
