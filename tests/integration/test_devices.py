"""Every public entry point keeps its work on the device of its input.

Each runs with "meta" as the default device, so a tensor created without ``device=`` fails on a
machine with no GPU. With ``--device cuda`` the same calls run on CUDA.
"""

import inspect
import math
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

import torchhyp as th

PACKAGE_DIRECTORY = str(Path(th.__file__).parent)


class HostAccessGuard(TorchFunctionMode):
    """Fails where the package reads a tensor as a NumPy array without copying it to the host.

    A function that tests ``is_cpu`` or ``device.type`` first may do so.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_implicit_copy = function is torch.Tensor.numpy and not kwargs.get("force")
        if function is torch.Tensor.__array__ or is_implicit_copy:
            frame = inspect.currentframe()
            while frame and not frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
                frame = frame.f_back
            if frame and not {"is_cpu", "cpu"} & {*frame.f_code.co_names, *frame.f_code.co_consts}:
                pytest.fail(f"{frame} passes a tensor to NumPy")
        return function(*args, **kwargs)


class Inputs:
    """Seeded inputs on one device."""

    def __init__(self, device):
        self.device = device
        self.generator = torch.Generator(device).manual_seed(0)

    def draw_normal(self, *shape, dtype=torch.float64):
        return torch.randn(shape, generator=self.generator, dtype=dtype, device=self.device)

    def create_tensor(self, values):
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def create_range(self, start, stop, step=1):
        return torch.arange(start, stop, step, dtype=torch.float64, device=self.device)

    def draw_series(self, *batch_shape):
        """Noise with a line, a gap and a glitch."""
        x = self.draw_normal(*batch_shape, 8192)
        x += torch.sin(self.create_range(0, 8192) + 3 * x[..., :1])
        x[..., 1000:1100] = math.nan
        x[0, 5000] += 50
        return x

    def draw_power(self):
        return th.Power(self.draw_normal(2, 400, 2).square().sum(-1), self.create_range(1, 401))


def compute_identity_csd(frequencies):
    return torch.eye(2, device=frequencies.device).expand(len(frequencies), 2, 2)


@pytest.fixture
def inputs(device):
    with torch.device("meta"), HostAccessGuard():
        yield Inputs(device)


def assert_finite_on_device(tensor, inputs):
    assert tensor.device.type == inputs.device.type
    assert tensor.isfinite().all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"psd": 2.0, "exclude": [(0.1, 0.11)]},
        {"psd": ([0.001, 0.5], [2, 2]), "likelihood": "student-t"},
        {"segment_duration": 512},
        {"segment_duration": 512, "segments": "joint"},
        {"segment_duration": 2048, "segments": "apart", "segment_baseline": "common"},
        {"channels": "joint", "exclude": [(0.15, 0.17)]},
        {"csd": compute_identity_csd},
        {"knots": "auto", "band": (0.2, 0.3), "method": "svi"},
    ],
    ids=lambda options: "-".join(options) or "default",
)
@pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")
def test_characterize(inputs, options, tmp_path):
    report = th.characterize(inputs.draw_series(2), 1, bins=2, draws=40, seed=0, **options)
    assert report.posterior["level"].device.type == inputs.device.type
    assert report.table["psd"].notnull().any()
    assert str(th.load(report.save(tmp_path, diagnostics=True))) == str(report)


def test_estimate_psd(inputs, tmp_path):
    x = inputs.draw_series(2)
    estimate = th.estimate_psd(x, 1)
    window = inputs.create_range(1, 257)
    assert_finite_on_device(estimate.evaluate_psd([0.1, 0.2], window), inputs)
    assert_finite_on_device(estimate.whiten_series(x[:, 2000:]), inputs)
    assert_finite_on_device(th.whiten(x, 1, psd=estimate).values, inputs)
    assert len(estimate.lines) >= 2
    assert estimate.plot().axes


@pytest.mark.parametrize("method", ["quadrature", th.HMC(warmup=20), th.SVI(max_steps=20)], ids=str)
@pytest.mark.parametrize("likelihood", ["hyperbolic", "student-t", "whittle"])
@pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")
def test_fit(inputs, method, likelihood):
    model = th.Binned(inputs.draw_power(), 2, likelihood=likelihood)
    posterior = th.fit(model, method, draws=40, seed=0)
    assert_finite_on_device(posterior.quantile("level", [0.05, 0.95]), inputs)
    assert_finite_on_device(posterior.curve("level", [10, 100]), inputs)
    assert_finite_on_device(th.r_hat(posterior["level"]) + th.ess(posterior["level"]), inputs)
    assert th.band_plot(posterior).axes


@pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")
def test_signal_models(inputs):
    def compute_waveform(frequencies, amplitude, phase):
        return amplitude * torch.exp(1j * (phase + frequencies))

    frequencies = inputs.create_range(1, 101)
    data = inputs.draw_normal(100, dtype=torch.cdouble) + compute_waveform(frequencies, 2, 1)
    with torch.device("cpu"):  # as a user's priors of Python floats are
        priors = {"amplitude": (0, 5), "phase": th.Periodic(0, 2 * math.pi)}
    model = th.SignalInNoise(data, frequencies, 1.0, compute_waveform, priors, search=100)
    posterior = th.fit(model, th.HMC(warmup=20), draws=40, seed=0)
    assert_finite_on_device(posterior["amplitude"], inputs)
    assert th.js_divergences(posterior, posterior)["amplitude"].value == pytest.approx(0, abs=1e-9)
    likelihood = th.SignalLikelihood(data, frequencies, 1.0, likelihood="gaussian")
    assert math.isfinite(likelihood(data.numpy(force=True)))


def test_signal_models_of_series(inputs):
    def compute_waveform(frequencies, amplitude):
        return amplitude * torch.exp(-3j * frequencies)

    x = inputs.draw_series(2)
    for basis in ("time", "time-frequency"):
        options = {"gates": [(5, 5.1)], "band": (20, 200), "basis": basis}
        model = th.SignalInNoise.from_series(
            x, 1024, compute_waveform, {"amplitude": (0, 1)}, search=4, **options
        )
        assert_finite_on_device(model.log_prob(model.guess()), inputs)
    likelihood = th.SignalLikelihood.from_series(x, 1024, likelihood="gaussian")
    assert math.isfinite(likelihood(torch.fft.rfft(x.nan_to_num()).numpy(force=True)))
    data = torch.fft.rfft(inputs.draw_normal(1000) * inputs.create_range(0, 1000).div(318).sin())
    for window in (None, "hann"):
        likelihood = th.SignalLikelihood(data, inputs.create_range(0, 501), 1.0, window=window)
        assert_finite_on_device(likelihood(data, variance=1, xi=0.1), inputs)


def test_parametric(inputs):
    def compute_psd(f, times, level, slope):
        return level * torch.stack([1 + slope * f, 1 + slope * times / 8192])

    x = inputs.draw_normal(2, 2048)
    priors = {"level": th.LogUniform(inputs.create_tensor(0.1), 9), "slope": (0, 1)}
    segmented = th.whiten(x, 1.0, segment_duration=512)
    spectrum = th.lisa.SpectrumModel(["instrument", "flexible-confusion", "power-law"])
    for model in (
        th.Parametric(segmented, compute_psd, priors, likelihood="student-t", bands=2),
        th.Parametric(
            th.whiten(1e-21 * x[0], 0.01), spectrum, spectrum.priors, likelihood="whittle"
        ),
    ):
        assert_finite_on_device(model.log_prob(model.guess()), inputs)
    posterior = th.fit(th.Parametric(segmented, compute_psd, priors), draws=30, seed=0)
    assert_finite_on_device(posterior.curve("psd", [0.1]), inputs)


def test_calibrate(inputs, tmp_path):
    study = th.calibrate(
        lambda count, _: (inputs.draw_normal(count, 512), {"variance": 1.0}),
        lambda x: th.Binned(th.whiten(x, 2.0, psd=1.0), bins=1),
        realizations=20,
        seed=0,
        device=inputs.device,
        out=tmp_path,
    )
    assert len(study.table) == 20


def test_losses(inputs):
    x = inputs.draw_normal(4, 256).requires_grad_()
    target = torch.zeros_like(x)
    with inputs.device:
        modules = [
            th.AdaptiveHyperbolicLoss(),
            th.AdaptiveHyperbolicLoss(learn_lam=True),
            th.HyperbolicSpectralLoss(2.0, ([0.01, 1], [1, 2]), [0.3, 0.5], edges=[0.1, 0.5, 1]),
        ]
    total = th.hyperbolic_nll_loss(x, target, 1.0, 0.5, full=True)
    total += th.hyperbolic_spectral_loss(x, target, 2.0, 1.0, 0.5)
    total += sum(module(x, target) for module in modules)
    assert_finite_on_device(torch.autograd.grad(total, x)[0], inputs)


def test_distributions(inputs):
    lam, alpha, beta, delta = inputs.create_tensor([0.7, 2, 0.5, 1])
    vector, identity = inputs.create_tensor([0.1, 0.2]), inputs.create_tensor([[1, 0], [0, 1]])
    skewed = th.GeneralizedHyperbolic(lam, alpha, beta, delta)
    for distribution in (
        skewed,
        th.Hyperbolic(lam, alpha, beta),
        th.GeneralizedInverseGaussian(lam, alpha, delta),
        th.MultivariateGeneralizedHyperbolic(lam, alpha, vector, delta, vector, identity),
    ):
        assert_finite_on_device(distribution.log_prob(distribution.rsample((300,))), inputs)
        assert_finite_on_device(distribution.mean + distribution.variance, inputs)
        assert_finite_on_device(distribution.entropy(), inputs)
    symmetric = th.Hyperbolic(lam, alpha, beta)
    assert_finite_on_device(torch.distributions.kl_divergence(symmetric, symmetric), inputs)
    assert_finite_on_device(skewed.icdf(skewed.cdf(vector)), inputs)
    assert_finite_on_device(th.log_kve(lam, inputs.create_range(1, 5000)), inputs)
    sample = inputs.draw_normal(500) * inputs.draw_normal(500).mul(0.4).exp()
    assert_finite_on_device(th.GeneralizedHyperbolic.fit(sample, lam=1).alpha, inputs)


def test_simulators(inputs):
    frequencies, generator = inputs.create_range(1, 100) / 4000, inputs.generator
    catalog = th.lisa.draw_galaxy(band=(8e-3, 2e-2), generator=generator)
    subtraction = th.lisa.subtract_resolvable(catalog, 15 * 2**14)
    signal = th.lisa.synthesize(catalog, 2**14, keep=~subtraction.resolved)
    for result in (
        th.colored_noise(([0.01, 0.5], [1, 2]), 1000, 1.0, generator=generator),
        th.colored_noise(1.0, 2000, 1.0, batch_shape=[2], generator=generator),
        th.fourier_noise(1.0, frequencies, 4000, generator=generator),
        th.lisa.instrument_noise(1000, channels="XYZ", generator=generator),
        th.lisa.phase_transition_signal(1000, generator=generator),
        th.lisa.gaussian_control(signal[0], generator=generator),
        th.lisa.noise_csd(frequencies),
        th.lisa.confusion_psd(frequencies) + th.lisa.omega_sensitivity(frequencies),
        th.lisa.galactic_binary(1e-22, frequencies, 0, 0, 0.5, 0, 1, 0.2, duration=3e7, n=64)[0],
    ):
        assert_finite_on_device(result, inputs)
