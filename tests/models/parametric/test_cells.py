"""The cells' ln L against the sum over every point, at draws from the posterior."""

import pytest
import torch
from parametric_helpers import (
    PRIORS,
    assert_within_posterior,
    build_frequencies,
    compute_exact_log_likelihood,
    compute_psd,
    draw_chi_squared,
)

import torchhyp as th


def assert_error_is_bounded(model, power, likelihood):
    posterior = th.fit(model, draws=25, seed=0)
    z = posterior.coordinates.flatten(0, 1)
    variance = posterior.curve("psd", power.frequencies).flatten(0, 1)
    exact = compute_exact_log_likelihood(likelihood, power.values, variance, z[:, -1:], power.dof)
    # Draws lie √P standard deviations from the mode, and the tolerance is 0.02 for one.
    assert (model.log_likelihood(z) - exact).square().mean().sqrt() < 0.12
    assert model.cell_error < 0.02
    return posterior


@pytest.mark.parametrize("likelihood", ["whittle", "hyperbolic", "student-t"])
@pytest.mark.parametrize("generation", [1, 2])
def test_error_is_bounded_across_tdi_nulls(likelihood, generation, generator):
    f = torch.linspace(1e-4, 0.125, 30_000, dtype=torch.float64, device=generator.device)
    spectrum = th.lisa.SpectrumModel(["instrument", "power-law"], generation=generation)
    truth = {
        "log10_acceleration": -14.5,
        "log10_metrology": -10.8,
        "log10_omega": -10.5,
        "slope": 1,
    }
    power = th.Power(spectrum(f, **truth) * draw_chi_squared(generator, len(f)), f)
    model = th.Parametric(power, spectrum, spectrum.priors, likelihood=likelihood)
    assert_within_posterior(assert_error_is_bounded(model, power, likelihood), truth)


def test_error_is_bounded_where_floor_fills_null(generator):
    def compute_with_floor(f, level, floor):
        return level * th.lisa.noise_psd(f) + floor

    f = torch.linspace(1e-3, 0.07, 30_000, dtype=torch.float64, device=generator.device)
    power = th.Power(compute_with_floor(f, 1, 1e-44) * draw_chi_squared(generator, len(f)), f)
    priors = {"level": (0.1, 10), "floor": th.LogUniform(1e-50, 1e-40)}
    model = th.Parametric(power, compute_with_floor, priors)
    posterior = assert_error_is_bounded(model, power, "hyperbolic")
    assert_within_posterior(posterior, {"level": 1, "floor": 1e-44})


def test_line_narrower_than_initial_cells_is_resolved(generator):
    def compute_with_line(f, floor, height):
        return floor + height * torch.exp(-(((f - 31.3) / 0.004) ** 2))

    f = build_frequencies(40_000, generator.device)
    power = th.Power(compute_with_line(f, 1, 300) * draw_chi_squared(generator, len(f)), f)
    priors = {"floor": (0.1, 10), "height": th.LogUniform(1e-8, 1e4)}
    model = th.Parametric(power, compute_with_line, priors, likelihood="whittle")
    posterior = assert_error_is_bounded(model, power, "whittle")
    assert posterior.quantile("height", 0.05) > 50


@pytest.mark.parametrize("likelihood", ["whittle", "hyperbolic", "student-t"])
def test_error_is_bounded_with_unmodeled_lines(likelihood, generator):
    f = build_frequencies(20_000, generator.device)
    r = compute_psd(f, 1e-42, 3e-42, 1) * draw_chi_squared(generator, len(f))
    r[1500::2500] *= 1000
    power = th.Power(r, f)
    assert_error_is_bounded(
        th.Parametric(power, compute_psd, PRIORS, likelihood=likelihood), power, likelihood
    )


def test_cell_count_does_not_grow_with_length(generator):
    counts = []
    for length in (10_000, 1_000_000):
        f = torch.linspace(0.1, 40, length, dtype=torch.float64, device=generator.device)
        power = th.Power(compute_psd(f, 1e-42, 3e-42, 1) * draw_chi_squared(generator, length), f)
        counts.append(th.Parametric(power, compute_psd, PRIORS).cell_count)
    assert counts[1] < 1.5 * counts[0] < 400


def test_unresolvable_function_warns(generator):
    def compute_comb(f, depth):
        return 1 + depth * torch.sin(1777.7 * f)

    f = build_frequencies(40_000, generator.device)
    power = th.Power(compute_comb(f, 0.5) * draw_chi_squared(generator, len(f)), f)
    with pytest.warns(UserWarning, match="varies too fast"):
        th.Parametric(power, compute_comb, {"depth": (0, 0.9)}, likelihood="whittle")
