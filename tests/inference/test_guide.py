import math

import torch

from torchhyp.inference.svi.guide import WarpedNormal, sample_stratified_noise


def test_guide_density_and_score_match_finite_differences(generator, device):
    shape = (3, 2, WarpedNormal.get_weight_count(2))
    weights = 0.3 * torch.randn(shape, generator=generator, device=device, dtype=torch.float64)
    guide, noise = (
        WarpedNormal(weights),
        2 * sample_stratified_noise(50, weights[..., 0], generator),
    )
    sample = guide.transform_noise(noise)
    steps = 1e-7 * torch.eye(2, dtype=torch.float64, device=device)
    shifted = [guide.transform_noise(noise + step[:, None]) for step in steps]
    jacobian = torch.stack([each.x - sample.x for each in shifted], -1) / 1e-7
    slopes = torch.stack([each.log_prob - sample.log_prob for each in shifted], -1) / 1e-7
    expected = -noise.square().sum(1).T / 2 - math.log(2 * math.pi) - jacobian.det().log()
    torch.testing.assert_close(sample.log_prob, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        (sample.score[..., None] * jacobian).sum(-2), slopes, atol=1e-4, rtol=0
    )


def test_noise_has_one_draw_in_each_stratum(generator, device):
    noise = sample_stratified_noise(10, torch.zeros(3, 2, device=device).double(), generator)
    strata = (10 * torch.special.ndtr(noise)).long().sort().values
    assert (strata == torch.arange(10, device=device)).all()
