"""The distributions as latent sites under Pyro's reparameterizers."""

import contextlib

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import reparam
from torch.testing import assert_close

import torchhyp as th

GH, MGH = th.GeneralizedHyperbolic, th.MultivariateGeneralizedHyperbolic
ONES = torch.ones(3)
SITES = {
    "elementwise": th.Hyperbolic(ONES, 2.0, 0.5, elementwise=True),
    "scalar": th.Hyperbolic(1.0, 2.0, 0.5),
    "batch of xi": th.Hyperbolic(1.0, 2.0, torch.tensor([0.1, 0.5, 0.9])),
    "independent": th.Hyperbolic(ONES, 2.0, 0.5, elementwise=True).to_event(1),
    "vector": th.Hyperbolic(ONES, torch.tensor([1.0, 2, 3]), 0.5),
    "generalized": GH(-0.5, 2.0, 1.0, 1.5, 3.0),
    "multivariate": MGH(-0.5, 4.0, ONES / 2, 1.5, 3 * ONES, torch.eye(3) + 0.5),
}


def trace_site(distribution, config, has_plate=True):
    def run_model():
        with pyro.plate("plate", 3) if has_plate else contextlib.nullcontext():
            pyro.sample("x", distribution)

    with pyro.get_param_store().scope():
        return poutine.trace(poutine.reparam(run_model, config)).get_trace()


@pytest.mark.parametrize(("name", "has_plate"), [("elementwise", False), ("scalar", True)])
def test_decentered_site_keeps_its_batch(name, has_plate):
    nodes = trace_site(SITES[name], {"x": reparam.LocScaleReparam(0.0)}, has_plate).nodes
    decentered = nodes["x_decentered"]
    assert (decentered["fn"].batch_shape, decentered["fn"].event_shape) == ((3,), ())
    assert_close(nodes["x"]["value"], 1 + 2 * decentered["value"])


@pytest.mark.parametrize("name", SITES)
@pytest.mark.parametrize("centered", [0.0, 0.3, None])
def test_loc_scale_reparameterization_preserves_the_density(name, centered):
    distribution = SITES[name]
    trace = trace_site(distribution, {"x": reparam.LocScaleReparam(centered)})
    x, scale = trace.nodes["x"]["value"], getattr(distribution, "base_dist", distribution).scale
    log_jacobian = (1 - (0.5 if centered is None else centered)) * scale.log().expand_as(x).sum()
    assert_close(trace.log_prob_sum(), distribution.log_prob(x).sum() + log_jacobian)


@pytest.mark.parametrize("name", ["independent", "vector", "multivariate"])
@pytest.mark.parametrize("reparameterizer", [reparam.DiscreteCosineReparam, reparam.HaarReparam])
def test_orthogonal_reparameterizations_preserve_the_density(name, reparameterizer):
    trace = trace_site(SITES[name], {"x": reparameterizer()})
    assert_close(trace.log_prob_sum(), SITES[name].log_prob(trace.nodes["x"]["value"]).sum())


@pytest.mark.parametrize(
    "distribution", [*SITES.values(), th.GeneralizedInverseGaussian(1.0, 2, 3)]
)
def test_automatic_reparameterization(distribution):
    trace = trace_site(distribution, reparam.AutoReparam())
    assert trace.nodes["x"]["value"].shape == (3, *distribution.event_shape)
    assert trace.log_prob_sum().isfinite()


def test_scale_argument_multiplies_the_variable():
    x, scale = torch.tensor([0.3, -2, 5]), torch.tensor([0.5, 2, 3])
    for family, parameters in ((GH, (-0.5, 2.0, 1.0, 1.5, 0.0)), (MGH, (1, 4, ONES, 1, 0 * ONES))):
        actual = family(*parameters, scale=scale).log_prob(scale * x).sum()
        assert_close(actual, family(*parameters).log_prob(x).sum() - scale.log().sum())
