"""Whitened series: channels, segments, times and the window's inflation."""

import math

import pytest
import torch
from parametric_helpers import assert_within_posterior

import torchhyp as th

SAMPLE_COUNT = 2**15


def draw_white_noise(generator, *batch_shape, sample_count=SAMPLE_COUNT):
    """At 2 Hz its PSD is 1."""
    shape = (*batch_shape, sample_count)
    return torch.randn(shape, generator=generator, dtype=torch.float64, device=generator.device)


def compute_constant(f, level):
    return level.expand_as(f)


def compute_modulated(f, times, level, depth):
    return level * (1 + depth * torch.sin(2 * math.pi * times / 4000))


def simulate_modulated(generator, *batch_shape):
    times = torch.arange(SAMPLE_COUNT, device=generator.device) / 2
    variance = compute_modulated(None, times, 3.0, 0.6)
    return draw_white_noise(generator, *batch_shape) * variance.sqrt()


@pytest.mark.parametrize("channels", ["apart", "joint"])
def test_tdi_channels_share_parameters(channels, generator):
    x = th.lisa.instrument_noise(SAMPLE_COUNT, batch_shape=[2], generator=generator)
    power = th.whiten(x, 1 / 15, band=(3e-4, 3e-2), channels=channels)
    spectrum = th.lisa.SpectrumModel(channels="AET")
    posterior = th.fit(th.Parametric(power, spectrum, spectrum.priors), seed=0)
    assert posterior.curve("psd", [1e-3, 2e-3]).shape == (4, 1000, 2, 3, 2)
    truths = {"log10_acceleration": math.log10(3e-15), "log10_metrology": math.log10(15e-12)}
    assert_within_posterior(posterior, truths)


@pytest.mark.parametrize(
    ("options", "shared_axes", "batch_shape"),
    [
        ({}, None, (4,)),
        ({}, 1, ()),
        ({"channels": "joint"}, None, ()),
        ({"segment_duration": 2048}, None, (4,)),
        ({"segment_duration": 2048, "segments": "joint"}, None, (4,)),
        ({"segment_duration": 8192, "segments": "apart"}, None, (4, 2)),
        ({"segment_duration": 8192, "segments": "apart"}, 1, (4,)),
        ({"segment_duration": 8192, "segments": "apart"}, 2, ()),
        ({"segment_duration": 8192, "segments": "apart", "channels": "joint"}, None, (2,)),
    ],
)
def test_width_follows_shared_data(options, shared_axes, batch_shape, generator):
    power = th.whiten(draw_white_noise(generator, 4), 2.0, **options)
    model = th.Parametric(
        power, compute_constant, {"level": (0.1, 9)}, likelihood="whittle", shared_axes=shared_axes
    )
    assert model.batch_shape == batch_shape
    posterior = th.fit(model, seed=0)
    assert_within_posterior(posterior, {"level": 1})
    expected_sd = (2 * SAMPLE_COUNT / math.prod(batch_shape)) ** -0.5
    assert ((posterior["level"].std((0, 1)) / expected_sd - 1.1).abs() < 0.15).all()


@pytest.mark.parametrize("segments", ["pooled", "apart"])
@pytest.mark.parametrize("channels", ["apart", "joint"])
def test_times_recover_modulation(segments, channels, generator):
    options = {"segment_duration": 256, "segments": segments, "channels": channels}
    power = th.whiten(simulate_modulated(generator, 2), 2.0, transients="ignore", **options)
    model = th.Parametric(power, compute_modulated, {"level": (0.1, 9), "depth": (-0.9, 0.9)})
    assert model.batch_shape == ((2,) if channels == "apart" else ())
    posterior = th.fit(model, draws=250, seed=0)
    assert_within_posterior(posterior, {"level": 3, "depth": 0.6})
    assert (posterior.quantile("xi", 0.5) < 0.1).all()
    peak = model.compute_psd(posterior, 0.5, [1000.0])[..., 0]
    torch.testing.assert_close(peak, posterior["level"] * (1 + posterior["depth"]))


def test_cells_in_time_match_sum_over_points(generator):
    def compute_with_floor(f, times, level, depth, floor):
        return compute_modulated(f, times, level, depth) / (1 + (4 * f) ** 4) + floor

    x = simulate_modulated(generator)
    gain = (1 + (4 * torch.fft.rfftfreq(len(x), 0.5, device=x.device)) ** 4).rsqrt()
    x = torch.fft.irfft(torch.fft.rfft(x) * gain) + draw_white_noise(generator)
    power = th.whiten(x, 2.0, psd=1.0, segment_duration=128, taper=False)
    priors = {"level": (0.1, 9), "depth": (-0.9, 0.9), "floor": (0.1, 9)}
    model = th.Parametric(power, compute_with_floor, priors, likelihood="whittle")
    z = th.fit(model, draws=25, seed=0).coordinates.flatten(0, 1)
    variance = compute_with_floor(power.frequencies, power.times, *z.T[..., None])
    terms = -(2 * math.pi * variance).log() - power.values / (2 * variance)
    assert (model.log_likelihood(z) - (terms * power.mask).sum(-1)).square().mean().sqrt() < 0.12
    assert model.cell_count < power.values.numel() / 2


@pytest.mark.parametrize("segments_per_period", [4, 8, 16])
def test_period_of_whole_segments_does_not_alias(segments_per_period, generator):
    def compute_periodic(f, times, level, depth):
        return level * (1 + depth * torch.cos(2 * math.pi * times / (128 * segments_per_period)))

    times = torch.arange(2**13, device=generator.device) / 2
    x = draw_white_noise(generator, sample_count=len(times))
    x *= compute_periodic(None, times, 1, 0.5).sqrt()
    power = th.whiten(x, 2.0, psd=1.0, segment_duration=128)
    model = th.Parametric(
        power, compute_periodic, {"level": (0, 5), "depth": (-0.9, 0.9)}, likelihood="whittle"
    )
    posterior = th.fit(model, draws=100, seed=0)
    assert_within_posterior(posterior, {"level": 1, "depth": 0.5})
    assert posterior["depth"].std() < 0.04


@pytest.mark.parametrize("psd", [None, 3.0])
def test_likelihood_is_of_periodogram_for_any_baseline(psd, generator):
    x = draw_white_noise(generator, sample_count=2048)
    power = th.whiten(x, 2.0, psd=psd, taper=False)
    model = th.Parametric(power, compute_constant, {"level": (0.1, 9)}, likelihood="whittle")
    indices, levels = (power.frequencies * 1024).round().long(), x.new_tensor([[0.9], [1.1]])
    periodogram = torch.fft.rfft(x)[indices[power.mask]].abs().square() / len(x)
    expected = -(levels.log() + periodogram / levels).sum(-1)
    torch.testing.assert_close(model.log_likelihood(levels).diff(), expected.diff())


def test_segment_without_data_is_left_out(generator):
    x = simulate_modulated(generator)
    x[4096:8192] = math.nan
    power = th.whiten(x, 2.0, segment_duration=256, segments="apart", transients="ignore")
    model = th.Parametric(power, compute_modulated, {"level": (0.1, 9), "depth": (-0.9, 0.9)})
    assert_within_posterior(th.fit(model, draws=250, seed=0), {"level": 3, "depth": 0.6})


def test_intervals_allow_for_gaps(generator):
    count = 300
    x = draw_white_noise(generator, count, sample_count=2048)
    x[:, 300:1500] = math.nan
    power = th.whiten(x, 2.0, psd=1.0)
    assert power.inflation.min() > 1.4
    model = th.Parametric(power, compute_constant, {"level": (0.1, 9)}, likelihood="whittle")
    draws = th.fit(model, draws=100, seed=0)["level"]
    distances = (draws.mean((0, 1)) - 1) / draws.std((0, 1))
    assert distances.std().item() == pytest.approx(1, abs=3.5 / math.sqrt(2 * count))


@pytest.mark.parametrize("options", [{"csd": th.lisa.noise_csd}, {}, {"segment_duration": 15_360}])
def test_correlated_channels_raise_input_error(options, generator):
    x = th.lisa.instrument_noise(4096, channels="XYZ", generator=generator)
    power = th.whiten(x, 1 / 15, channels="joint", **options)
    with pytest.raises(th.InputError, match="correlated channels"):
        th.Parametric(power, compute_constant, {"level": (0, 1)})
