import matplotlib as mpl
import pytest
import torch

import torchhyp as th
from torchhyp.inference.posterior import Posterior
from torchhyp.models.parameters import SiteParameters


@pytest.mark.parametrize(
    ("center", "width", "expected_label"),
    [
        (0, 1, "a"),
        (1e-21, 1e-22, "a\n(×1e−21)"),
        (1000, 0.01, "a\n(+1e3)"),
        (1, 1e-8, "a\n(×1e−8+1)"),
    ],
)
@pytest.mark.parametrize("uses_mathtext", [False, True])
def test_tick_factor_and_offset_are_in_axis_label(
    center, width, expected_label, uses_mathtext, monkeypatch
):
    monkeypatch.setitem(mpl.rcParams, "axes.formatter.use_mathtext", uses_mathtext)
    prior = torch.distributions.Normal(0.0, 1.0)
    parameters = SiteParameters.from_priors({"b": prior, "a": prior})
    draws = torch.randn(1, 500, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    statistics = {"log_evidence": torch.tensor(0.0)}
    figure = th.corner_plot(Posterior(parameters, center + width * draws, statistics))
    figure.draw_without_rendering()
    _, pair, marginal = figure.axes
    for axis in (pair.yaxis, marginal.xaxis):
        assert axis.get_label_text() == expected_label
        assert not axis.get_offset_text().get_visible()
