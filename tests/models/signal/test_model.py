import math

import pandas as pd
import pyro
import pytest
import torch
from scipy import stats
from torch.distributions import (
    Beta,
    ExpTransform,
    Independent,
    Normal,
    TransformedDistribution,
    Uniform,
)

import torchhyp as th
from torchhyp.models.signal.parameters import SignalParameters

# With this duration and a PSD of 1, the real and imaginary parts have unit variance.
FREQUENCIES = torch.arange(1, 129, dtype=torch.float64) / 4
SHORT_HMC = th.HMC(chains=64, warmup=30)
pytestmark = pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")


def draw_noise(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return 2**0.5 * torch.randn(*shape, len(FREQUENCIES), dtype=torch.cdouble, generator=generator)


def compute_pulse(frequencies, amplitude, time, phase=0.0):
    return amplitude * torch.exp(1j * (phase - 2 * math.pi * frequencies * time))


def compute_pulse_pair(frequencies, amplitude, time):
    return torch.stack(
        [
            compute_pulse(frequencies, amplitude, time),
            compute_pulse(frequencies, -amplitude / 2, time),
        ]
    )


PRIORS = {"amplitude": (0, 5), "time": (0, 4)}


def assert_moments(draws, mean, width):
    """Compare the mean and variance of ``draws`` within four Monte Carlo errors."""
    assert abs(draws.mean() - mean) < 4 * width / th.ess(draws).sqrt()
    square = (draws - mean).square()
    assert abs(square.mean() - width**2) < 4 * square.std() / th.ess(square).sqrt()


@pytest.mark.parametrize("method", [SHORT_HMC, "svi"], ids=["hmc", "svi"])
def test_amplitude_posterior_at_strain_scale_is_student_t(method, device):
    shape = compute_pulse(FREQUENCIES, 1, 0.3)
    data = 1e-21 * (2 * shape + draw_noise())
    priors = {"amplitude": Normal(0, 1e-17), "time": 0.3}
    model = th.SignalInNoise(
        data, FREQUENCIES, None, compute_pulse, priors, likelihood="whittle", device=device
    )
    posterior = th.fit(model, method, draws=40 if method is SHORT_HMC else 2000, seed=0)
    best = (data * shape.conj()).real.mean().item()
    squares, dof = (data - best * shape).abs().square().sum().item(), 2 * len(FREQUENCIES) - 1
    assert_moments(
        posterior["amplitude"], best, stats.t(dof).std() * (squares / dof / len(FREQUENCIES)) ** 0.5
    )
    variance = stats.invgamma(dof / 2, scale=squares / 2)
    assert_moments(posterior["variance"], variance.mean(), variance.std())


def test_curved_ridge_posterior_matches_grid_integration():
    def compute_ridge_waveform(offset, log_slope):
        return (offset[:, None] + log_slope.exp()[:, None] * (1 + FREQUENCIES / 100)) + 0j

    data, priors = 3 + draw_noise(), {"offset": (-10, 10), "log_slope": (-8, 4)}
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, compute_ridge_waveform, priors, likelihood="gaussian", search=512
    )
    posterior = th.fit(model, SHORT_HMC, draws=40, seed=0)

    offset, log_slope = torch.linspace(-10, 10, 801).double(), torch.linspace(-8, 4, 1201).double()
    residual = data.real - log_slope.exp()[:, None] * (1 + FREQUENCIES / 100)
    squared_error = residual.square().sum(-1) + offset[:, None] * (
        len(FREQUENCIES) * offset[:, None] - 2 * residual.sum(-1)
    )
    log_density = -(squared_error + data.imag.square().sum()) / 2 - len(FREQUENCIES) * math.log(
        2 * math.pi
    )
    weight = log_density.flatten().softmax(0).view_as(log_density)
    for name, grid in {"offset": offset[:, None], "log_slope": log_slope}.items():
        mean = (weight * grid).sum()
        assert_moments(posterior[name], mean, (weight * (grid - mean) ** 2).sum().sqrt())
    evidence = log_density.logsumexp((0, 1)) - math.log(800 * 1200)
    assert posterior.log_evidence == pytest.approx(evidence.item(), abs=0.05)
    assert posterior.statistics["leapfrog_steps"] < 4


def compute_symmetric_waveform(frequencies, amplitude, phase, psi):
    """Invariant under (phase + π, psi + π/2), as a binary is."""
    return (
        compute_pulse(frequencies, amplitude, 0.5, phase)
        * torch.stack([(2 * psi).cos(), (2 * psi).sin()])[:, None]
    )


def test_symmetric_modes_are_folded_across_period_boundary():
    truth = {"phase": 0.01, "psi": 0.005}
    data = compute_symmetric_waveform(
        FREQUENCIES, 2, *torch.tensor(list(truth.values()))
    ) + draw_noise(2)
    priors = {"amplitude": 2, "phase": th.Periodic(0, 2 * math.pi), "psi": th.Periodic(0, math.pi)}
    model = th.SignalInNoise(
        data,
        FREQUENCIES,
        1.0,
        compute_symmetric_waveform,
        priors,
        likelihood="gaussian",
        search=256,
    )
    posterior = th.fit(model, SHORT_HMC, draws=30, seed=0)

    phase, psi = (torch.linspace(0, end, 401).double()[1:] for end in (2 * math.pi, math.pi))
    first, second = (data * compute_pulse(FREQUENCIES, 2, 0.5).conj()).sum(-1)
    log_density = (first * (2 * psi).cos() + second * (2 * psi).sin()) * (
        -1j * phase[:, None]
    ).exp()
    constant = -(data.abs().square().sum() + 4 * len(FREQUENCIES)) / 2 - 2 * len(
        FREQUENCIES
    ) * math.log(2 * math.pi)
    evidence = log_density.real.logsumexp((0, 1)) + constant - 2 * math.log(400)
    assert posterior.log_evidence == pytest.approx(evidence.item(), abs=0.05)

    nearest, width = model.nearest_copy(posterior, truth), (4 * len(FREQUENCIES)) ** -0.5
    assert nearest["phase"].std() == pytest.approx(width, rel=0.1)
    assert abs(nearest["psi"].mean() - truth["psi"]) < 4 * width / 2
    all_copies = model.every_copy(posterior)
    assert (all_copies["phase"].cos() > 0).double().mean() == 0.5
    assert all_copies["psi"].min() >= 0
    assert all_copies["psi"].max() <= math.pi + 1e-6


def test_secondary_mode_warns_and_start_selects_mode():
    def compute_bimodal_waveform(frequencies, root):
        return compute_pulse(frequencies, root**2, 0.5)

    for root in (-1, 1):
        with pytest.warns(th.ModeWarning):
            model = th.SignalInNoise(
                compute_bimodal_waveform(FREQUENCIES, 2) + draw_noise(), FREQUENCIES, 1.0,
                compute_bimodal_waveform, {"root": (-3, 3)}, start={"root": root}, search=256,
            )  # fmt: skip
        assert model.best["root"] == pytest.approx(2 * root, abs=0.1)


def test_noise_is_fitted_per_channel_and_band(device):
    variance = torch.tensor([[1.0, 9.0], [4.0, 0.25]]).double()
    data = compute_pulse_pair(FREQUENCIES, 2, 1.0) + draw_noise(
        2
    ) * variance.sqrt().repeat_interleave(64, -1)
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, compute_pulse_pair, PRIORS, bands=[0.1, 16.1, 32],
        channels="apart", search=1024, device=device,
    )  # fmt: skip
    posterior = th.fit(model, th.SVI(particles=8), draws=500, seed=0)
    draws = posterior["log_variance"].cpu()
    assert draws.shape == (1, 500, 2, 2)
    assert ((draws.mean((0, 1)) - variance.log()).abs() < 4 / 64**0.5).all()
    assert posterior.curve("xi", [20.0, 1.0]).equal(posterior["xi"].flip(-1))
    assert len(th.corner_plot(posterior, ["variance"]).axes) == 4 * 5 // 2
    # A weighted fit's width, which is a third less than that of an unweighted one.
    weights = 64 * torch.tensor([[1.0], [0.25]]) / draws.mean((0, 1)).exp()
    assert posterior["amplitude"].std().item() == pytest.approx(
        weights.sum().item() ** -0.5, rel=0.15
    )


@pytest.mark.parametrize("likelihood", ["student-t", "hyperbolic"])
def test_amplitude_estimate_is_robust_to_spectral_line(likelihood):
    data = compute_pulse(FREQUENCIES, 2, 1.0) + draw_noise()
    data[40:42] += 300
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, compute_pulse, PRIORS, likelihood=likelihood, search=1024
    )
    posterior = th.fit(model, th.SVI(particles=8), draws=500, seed=0)
    assert posterior.quantile("amplitude", 0.5) == pytest.approx(2, abs=5 / len(FREQUENCIES) ** 0.5)
    assert posterior.quantile("xi", 0.05) > 0.5


def test_batch_has_nominal_coverage_and_isolates_nan_element():
    count = 200
    times = torch.linspace(0.5, 3.5, count).double()
    data = compute_pulse_pair(FREQUENCIES, 2, times[:, None]).transpose(0, 1) + 1.3 * draw_noise(
        count, 2
    )
    data[0, 1, 5] = math.nan
    start = {"time": times + 0.01, "amplitude": 1}
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, compute_pulse_pair, PRIORS, start=start, search=0
    )
    posterior = th.fit(model, th.HMC(chains=2, warmup=20, max_steps=4), draws=50, seed=0)
    assert posterior["time"].isnan().any((0, 1)).tolist() == [True] + [False] * (count - 1)
    for name, truth in {"amplitude": 2, "time": times[1:], "variance": 1.3**2}.items():
        low, high = posterior.quantile(name, [0.05, 0.95])[:, 1:]
        covered = ((low < truth) & (truth < high)).double().mean()
        assert covered == pytest.approx(0.9, abs=4 * (0.09 / count) ** 0.5)


def compute_mixed_waveform(frequencies, alpha, weights, time, phase):
    return compute_pulse(
        frequencies, alpha * (weights[0] + weights[1] / frequencies), time, phase
    ).expand(2, -1)


@pytest.mark.parametrize(
    ("options", "noise_priors"),
    [
        ({"likelihood": "gaussian"}, {}),
        ({"likelihood": "whittle", "channels": "pooled"}, {"log10_level": (-1, 1)}),
        ({"likelihood": "student-t", "bands": 2}, {"xi": Beta(1, torch.tensor([3.0, 5.0]))}),
        ({"channels": "apart"}, {"level": (0.1, torch.tensor([5, 9])), "log10_delta": (-1, 4)}),
    ],
)
def test_reparameterization_jacobian_and_pyro_model_are_exact(options, noise_priors):
    priors = noise_priors | {
        "alpha": TransformedDistribution(Uniform(-3, 2), ExpTransform()),
        "weights": Independent(Normal(torch.tensor([1.0, 0.0]), 0.2), 1),
        "time": Normal(torch.tensor([1.0, 2.0, 3.0]), 0.01),
        "phase": th.Periodic(-math.pi, math.pi),
    }
    priors["alpha"].log_prob(torch.tensor(1.0))  # which links a transform and its inverse
    data = compute_pulse(FREQUENCIES, 2, torch.tensor([1, 2, 3]).view(3, 1, 1)) + draw_noise(3, 2)
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, compute_mixed_waveform, priors, search=16, **options
    )
    center = model.guess()
    transform = model.build_reparameterization(center)
    u = (
        transform.unconstrain(center)
        + 0.3 * torch.view_as_real(draw_noise(3))[:, : center.shape[-1], 0]
    )
    z, log_jacobian = transform.constrain(u)
    jacobian = torch.autograd.functional.jacobian(lambda u: transform.constrain(u)[0].sum(0), u)
    # The remaining difference is the window on the angle, which is nearly constant here.
    torch.testing.assert_close(
        log_jacobian, jacobian.transpose(0, 1).slogdet()[1], atol=0.01, rtol=0
    )
    torch.testing.assert_close(transform.unconstrain(z), u)

    sites = model.sites(z)
    torch.testing.assert_close(model.join_sites(sites), z)
    trace = pyro.poutine.trace(pyro.condition(model.pyro_model, sites)).get_trace()
    site_jacobian = torch.autograd.functional.jacobian(
        lambda z: torch.cat([x.reshape(3, -1) for x in model.sites(z).values()], -1).sum(0), z
    )
    expected = model.log_prob(z) - site_jacobian.transpose(0, 1).slogdet()[1]
    torch.testing.assert_close(trace.log_prob_sum(), expected.sum())
    assert SignalParameters.from_json(model.describe()).names == model.parameters.names


def test_search_is_deterministic_and_preserves_global_rng_state():
    state, data = torch.get_rng_state(), compute_pulse(FREQUENCIES, 2, 1.0) + draw_noise()
    first = th.SignalInNoise(data, FREQUENCIES, 1.0, compute_pulse, PRIORS, search=1024)
    with torch.inference_mode():
        second = th.SignalInNoise(
            data.numpy(), FREQUENCIES.numpy(), 1.0, compute_pulse, PRIORS, search=1024
        )
    assert first.guess().equal(second.guess())
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"priors": {"amplitude": (0, 1)}}, "missing a required argument: 'time'"),
        ({"priors": PRIORS | {"mass": (0, 1)}}, "unexpected keyword argument 'mass'"),
        ({"priors": PRIORS | {"time": (1, 0)}}, "increasing"),
        ({"priors": PRIORS | {"time": "wide"}}, "torch distribution"),
        ({"priors": PRIORS | {"time": Normal(torch.zeros(3), 1)}}, "batch shape"),
        ({"priors": PRIORS | {"nu": (1, 9)}}, "not on 'nu'"),
        ({"priors": PRIORS | {"xi": (0, 1)}, "likelihood": "gaussian"}, "no prior on xi"),
        (
            {
                "waveform": lambda amplitude, time: compute_pulse(
                    FREQUENCIES, amplitude, time
                ).numpy()
            },
            "written in torch",
        ),
        (
            {
                "waveform": lambda amplitude, time: compute_pulse(
                    FREQUENCIES, amplitude, time
                ).detach()
            },
            "differentiable",
        ),
        (
            {"waveform": lambda amplitude, time: compute_pulse(FREQUENCIES[1:], amplitude, time)},
            "match the frequencies",
        ),
        ({"waveform": compute_pulse_pair}, "must end with that"),
        ({"start": {"mass": 1}}, "start= has unknown parameters: mass"),
        ({"start": {"amplitude": 9}}, "outside its prior"),
        ({"data": compute_pulse(FREQUENCIES, 2, 1.0), "search": 512}, "no noise to fit"),
        ({"search": 0}, "0 with a start"),
    ],
)
def test_invalid_arguments_raise_input_error(overrides, message):
    arguments = {
        "data": draw_noise(),
        "frequencies": FREQUENCIES,
        "psd": 1.0,
        "waveform": compute_pulse,
        "priors": PRIORS,
    }
    with pytest.raises(th.InputError, match=message):
        th.SignalInNoise(**arguments | overrides)


def test_blind_search_finds_global_mode_of_binaries():
    def compute_binary(amplitude, f0, phi0, cos_iota, psi, longitude, sin_latitude):
        return th.lisa.galactic_binary(
            amplitude, f0, 0, phi0, cos_iota, psi, longitude, sin_latitude.asin(),
            duration=3e7, n=32, k_start=77_984,
        )[0][:, :2]  # fmt: skip

    angles = {"phi0": 2 * math.pi, "psi": math.pi, "longitude": 2 * math.pi}
    priors = {name: th.Periodic(0, period) for name, period in angles.items()} | {
        "amplitude": (0, 1e-21),
        "f0": (2.5998e-3, 2.6002e-3),
        "cos_iota": (-1, 1),
        "sin_latitude": (-1, 1),
    }
    truths = [
        [3e-22, 2.60001e-3, 3.1, 0.05, 0.8, 1.8, 0.98],
        [1e-22, 2.59990e-3, 0.0, -0.95, 3.1, 6.2, -0.4],
        [2e-22, 2.60013e-3, 5.0, 0.5, 1.6, 4.0, -0.9],
    ]
    frequencies = torch.arange(77_984, 78_016).double() / 3e7
    signals = compute_binary(*torch.tensor(truths, dtype=torch.float64).T)
    sigma = (th.lisa.noise_psd(frequencies) * 3e7 / 4).sqrt()
    data = signals + sigma * draw_noise(3, 2)[..., :32]
    model = th.SignalInNoise(
        data,
        frequencies,
        th.lisa.noise_psd,
        compute_binary,
        priors,
        likelihood="gaussian",
        search=8192,
    )
    log_likelihood_ratio = model.likelihood(compute_binary(**model.best)) - model.likelihood(
        signals
    )
    assert (
        (log_likelihood_ratio > -0.5) & (log_likelihood_ratio < stats.chi2(7).isf(1e-4) / 2)
    ).all()


def test_scalar_tensor_prior_fixes_parameter():
    data, psd = (
        compute_pulse(FREQUENCIES, 2, 1.0) + draw_noise(),
        pd.Series(1.0, index=FREQUENCIES.numpy()),
    )
    first = th.SignalInNoise(
        data, FREQUENCIES, psd, compute_pulse, PRIORS, likelihood="gaussian", search=1024
    )
    priors = PRIORS | {"time": first.best["time"]}
    second = th.SignalInNoise(
        data, FREQUENCIES, psd.tolist(), compute_pulse, priors, likelihood="gaussian", search=16
    )
    projection = (data * compute_pulse(FREQUENCIES, 1, first.best["time"]).conj()).real.mean()
    assert second.best == {"amplitude": pytest.approx(projection.item(), abs=0.01)}
    with pytest.raises(th.InputError, match="to= has unknown parameters: amplitde"):
        second.nearest_copy(second.best, {"amplitde": 2})
