import pytest
import scipy.signal
import scipy.stats
import torch
from lisa_helpers import draw_catalog

import torchhyp as th
from torchhyp import lisa


def test_instrument_noise_matches_csd(generator):
    xyz = lisa.instrument_noise(2**16, channels="XYZ", batch_shape=[4], generator=generator).cpu()
    f, measured = scipy.signal.csd(xyz[:, :, None], xyz[:, None], 1 / 15, nperseg=1024)
    measured = torch.tensor(measured.real.mean(0)[..., 20:-1]).movedim(-1, 0)
    error = (measured - lisa.noise_csd(f[20:-1])) / lisa.noise_psd(f[20:-1], "X")[:, None, None]
    # 500 segments and 41 frequencies a band leave an error of 1%.
    assert error.view(12, -1, 3, 3).mean(1).abs().max() < 0.05


def test_control_is_gaussian_with_same_spectrum_and_modulation(generator):
    samples, dt = 2**17, 480.0
    catalog = draw_catalog(torch.linspace(3e-4, 9e-4, 1500).tolist(), 0, generator)
    catalog.parameters[6:] = catalog.parameters.new_tensor([[4.66], [-0.1]])
    signal = lisa.synthesize(catalog, samples, 1 / dt)[0]
    series = torch.stack([signal, lisa.gaussian_control(signal, 1 / dt, generator=generator)]).cpu()
    variance = series.view(2, 32, -1).square().mean(-1)
    assert variance[0].max() > 3 * variance[0].min()
    assert (variance[1] / variance[0]).log().std() < 0.08
    power = torch.fft.rfft(series)[:, 20_000:55_000].abs().square().view(2, 7, -1)
    assert (power[1].mean(-1) / power[0].mean(-1)).log().abs().max() < 0.1
    relative_variance = (power.var(-1) / power.mean(-1) ** 2).mean(-1)
    assert relative_variance[0] > 2
    assert relative_variance[1] == pytest.approx(1, abs=0.15)


def test_in_channels_converts_lists_and_validates_shape():
    x = lisa.in_channels([[2, 0], [0, 6], [0, 0]], "X")
    assert x[0].tolist() == pytest.approx([-(2**0.5), 6**0.5])
    with pytest.raises(th.InputError, match=r"\[\.\.\., 3, time\]"):
        lisa.in_channels(torch.zeros(2, 5), "XYZ")


def test_integer_generator_raises_input_error():
    with pytest.raises(th.InputError, match="manual_seed"):
        lisa.instrument_noise(100, generator=1)
