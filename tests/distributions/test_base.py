"""torch.distributions' interface, gradients and Pyro, for every distribution."""

import functools
import pickle

import pyro
import pytest
import torch
from pyro import poutine

import torchhyp as th

GH, GIG = th.GeneralizedHyperbolic, th.GeneralizedInverseGaussian
MGH = th.MultivariateGeneralizedHyperbolic
ELEMENTWISE = functools.partial(th.Hyperbolic, elementwise=True)

# Each has the batch shape (2,).
CASES = {
    "inverse gaussian": (GIG, ([0.7, -1.3], 1.5, 2.0), ()),
    "generalized": (GH, ([1.0, -0.8], 2.0, 0.7, 1.2, 0.3), ()),
    "generalized, by loc": (GH, (0.5, 2.0, 0.0, 1.2, [0.3, -1.0]), ()),
    "variance gamma": (GH.variance_gamma, ([2.0, 3.3], 2.0, 0.7), ()),
    "student": (GH.student_t, ([12.0, 15.0], 0.3, 1.5), ()),
    "symmetric": (th.Hyperbolic, ([0.0, 1.0, 2.0], 1.5, [0.2, 0.9]), (3,)),
    "symmetric scalar": (th.Hyperbolic, (0.5, 1.5, [0.2, 0.9]), ()),
    "symmetric elementwise": (ELEMENTWISE, ([0.5, -1.0], 1.5, [0.2, 0.9]), ()),
    "multivariate": (MGH, (1.2, [2.0, 3.0], [0.5, -0.3, 0.1], 1.1, [0.0, 1.0, 2.0]), (3,)),
}
parametrize_cases = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def enable_validation(monkeypatch):
    # The first use of torch.compile turns validation off for the whole process.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)


def build_distribution(name, device="cpu", dtype=torch.float64):
    constructor, values, _ = CASES[name]
    parameters = [torch.tensor(v, dtype=dtype, device=device, requires_grad=True) for v in values]
    return constructor(*parameters), parameters


@parametrize_cases
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shapes_dtypes_and_expand(name, dtype, device):
    distribution, event = build_distribution(name, device, dtype)[0], CASES[name][2]
    for variant, batch in ((distribution, (2,)), (distribution.expand((4, 2)), (4, 2))):
        assert (type(variant), variant.batch_shape, variant.event_shape) == (
            type(distribution),
            batch,
            event,
        )
        draws = variant.sample((5,))
        assert draws.shape == (5, *batch, *event)
        assert draws.unique().numel() == draws.numel()
        assert not draws.requires_grad
        assert variant.support.check(draws).all()
        assert (
            variant.mean.shape == variant.variance.shape == variant.sample().shape == batch + event
        )
        assert variant.log_prob(draws).shape == (5, *batch)
        assert variant.log_prob(draws.flatten(0, len(batch))[0]).shape == batch
        assert variant.log_prob(variant.sample((0,))).shape == (0, *batch)
        for result in (draws, variant.log_prob(draws), variant.mean, variant.variance):
            assert (result.dtype, result.device.type) == (dtype, device.type)
        for parameter, constraint in variant.arg_constraints.items():
            assert constraint.check(getattr(variant, parameter)).shape == batch
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(distribution)).log_prob(draws), variant.log_prob(draws)
    )
    assert type(distribution).__name__ in repr(distribution)


@parametrize_cases
def test_gradients_of_densities_tails_and_moments(name):
    distribution, parameters = build_distribution(name)

    def compute_outputs(x, *parameters):
        distribution = CASES[name][0](*parameters)
        tails = () if distribution.event_shape else (distribution.cdf(x), distribution.log_sf(x))
        return distribution.log_prob(x), distribution.mean, distribution.variance, *tails

    inputs = (distribution.sample().requires_grad_(), *parameters)
    assert torch.autograd.gradcheck(compute_outputs, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda *v: compute_outputs(*v)[0], inputs, fast_mode=True)


@parametrize_cases
def test_entropy_has_the_batch_shape_and_gradients(name):
    distribution, parameters = build_distribution(name)
    assert distribution.expand((4, 2)).entropy().shape == (4, 2)
    assert build_distribution(name, dtype=torch.float32)[0].entropy().dtype == torch.float32
    assert torch.autograd.gradcheck(
        lambda *v: CASES[name][0](*v).entropy(), parameters, fast_mode=True
    )


@parametrize_cases
def test_rsample_gives_unbiased_gradients_of_the_second_moment(name):
    constructor = CASES[name][0]
    distribution, parameters = build_distribution(name)
    expected = torch.autograd.grad(
        (distribution.variance + distribution.mean**2).sum(), parameters, materialize_grads=True
    )
    # Each draw has its own copy of the parameters, which gives the gradient's standard error.
    count, event = 2000, distribution.event_shape
    copies = [p.detach().expand(count, *p.shape).clone().requires_grad_() for p in parameters]
    is_vector = [bool(event) and p.shape == event for p in parameters]
    shaped = [c[:, None] if v or c.ndim == 1 else c for c, v in zip(copies, is_vector, strict=True)]
    if constructor is th.Hyperbolic:
        shaped[1] = shaped[1][..., None]
        shaped[0] = shaped[0] if event else shaped[0][..., None]
    draws = constructor(*shaped).rsample()
    for actual, analytic in zip(
        torch.autograd.grad(draws.square().sum(), copies), expected, strict=True
    ):
        assert ((actual.mean(0) - analytic).abs() < 5 * actual.std(0) / count**0.5).all()


def test_quantiles_have_gradients():
    def compute_quantile(p, xi):
        return th.Hyperbolic(torch.ones(1), 2.0, xi).icdf(p)

    inputs = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in ([0.1, 0.8], 0.6)]
    assert compute_quantile(*inputs).shape == (2, 1)
    assert torch.autograd.gradcheck(compute_quantile, inputs)


def test_rsample_gradient_matches_torch_gamma():
    shape = torch.full((50,), 2.7, dtype=torch.float64, requires_grad=True)
    draws = GIG(shape, 0.0, 2.0).rsample()
    (actual,) = torch.autograd.grad(draws.sum(), shape)
    torch.testing.assert_close(actual, torch._standard_gamma_grad(shape, draws), rtol=2e-3, atol=0)


@pytest.mark.parametrize("dof", [1, 2, 3])
def test_gradients_are_finite_at_xi_endpoints_and_at_loc(dof):
    loc = torch.zeros(dof, requires_grad=True)
    xi = torch.tensor([0.0, 1.0], requires_grad=True)
    distribution = th.Hyperbolic(loc, 1.0, xi)
    total = (
        distribution.log_prob(torch.zeros(dof)).sum() + distribution.rsample((5,)).square().sum()
    )
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(total, (loc, xi)))


@parametrize_cases
def test_as_latent_and_observed_pyro_sites(name):
    distribution, parameters = build_distribution(name)
    data = distribution.sample((7,))

    def run_model():
        with pyro.plate("batch", 2), pyro.plate("points", 7):
            pyro.sample("latent", distribution)
            pyro.sample("observed", distribution, obs=data)

    trace = poutine.trace(run_model).get_trace()
    latent = trace.nodes["latent"]["value"]
    assert latent.shape == data.shape
    expected = distribution.log_prob(latent).sum() + distribution.log_prob(data).sum()
    torch.testing.assert_close(trace.log_prob_sum(), expected)
    assert all(g.isfinite().all() for g in torch.autograd.grad(trace.log_prob_sum(), parameters))


def test_nuts_recovers_a_conjugate_posterior():
    data = torch.tensor([0.5, -1.0, 2.0, 0.3], dtype=torch.float64)

    def run_model():
        variance = pyro.sample("variance", GIG(torch.tensor(1.0, dtype=torch.float64), 2.0, 3.0))
        with pyro.plate("points", 4):
            pyro.sample("x", pyro.distributions.Normal(0.0, variance.sqrt()), obs=data)

    chain = pyro.infer.MCMC(pyro.infer.NUTS(run_model), 150, 50, disable_progbar=True)
    chain.run()
    draws, exact = chain.get_samples()["variance"], GIG(-1.0, 2 + data @ data, 3.0)
    error = exact.stddev / pyro.ops.stats.effective_sample_size(draws[None]).sqrt()
    assert (draws.mean() - exact.mean).abs() < 5 * error


def test_log_prob_under_vmap_and_compile():
    def log_prob(lam, x):
        return GH(lam, 2.0, 0.5, 1.0, validate_args=False).log_prob(x)

    lam, x = torch.tensor([-1.0, 0.3]), torch.tensor([0.5, 3.0])
    torch.testing.assert_close(torch.func.vmap(log_prob)(lam, x), log_prob(lam, x))
    compiled = torch.compile(log_prob, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(lam, x), log_prob(lam, x))


def test_in_place_parameter_change_updates_mean():
    delta = torch.tensor(1.0)
    distribution = GH.nig(2.0, 1.0, delta)
    before = distribution.mean.clone()
    delta *= 2
    torch.testing.assert_close(distribution.mean, 2 * before)


def test_values_cached_in_inference_mode_support_gradients():
    x = torch.tensor([0.3, 2.0], dtype=torch.float64, requires_grad=True)
    for distribution in (
        GH(0.71, 2.13, 0.5, 1.0),
        GIG(0.71, 2.13, 0.5),
        th.Hyperbolic(0.0, 1.0, 0.713),
    ):
        with torch.inference_mode():
            distribution.log_prob(x), distribution.cdf(x)
        assert torch.autograd.gradcheck(
            lambda x, distribution=distribution: (distribution.log_prob(x), distribution.cdf(x)), x
        )


@pytest.mark.parametrize(
    "constructor",
    [
        lambda: GH(1.0, 1.0, 1.0, 1.0),
        lambda: GH(-1.0, 1.0, 2.0, 1.0),
        lambda: GH(-1.0, 2.0, 1.0, 0.0),
        lambda: GH(1.0, torch.ones(2), torch.zeros(3), 1.0),
        lambda: GH.from_shape(0.5, 0.4),
        lambda: th.Hyperbolic(0.0, 1.0, 0.5).log_prob(torch.tensor(1j)),
        lambda: GH.variance_gamma(1.0, 2.0, 1.0).to_scipy(),
        lambda: GIG(0.0, 0.0, 1.0),
        lambda: GIG(1.0, 1.0, 1.0).log_prob(torch.tensor(-1.0)),
        lambda: th.Hyperbolic(torch.zeros(2), 1.0, 1.1),
        lambda: th.Hyperbolic(torch.zeros(2), torch.ones(3), 0.5),
        lambda: th.Hyperbolic(torch.zeros(2), 1.0, 0.5).log_prob(torch.zeros(3)),
        lambda: th.Hyperbolic(torch.ones(2) * 1j, 1.0, 0.5),
        lambda: MGH(1.0, 9.0, 0.0, 1.0, torch.zeros(2), torch.ones(2)),
        lambda: MGH(1.0, 1.0, torch.ones(2), 1.0, torch.zeros(2)),
        lambda: MGH(-1.0, 1.0, torch.ones(2), 1.0, torch.zeros(2)),
        lambda: MGH(1.0, 9.0, torch.ones(2), 1.0, torch.zeros(3)),
        lambda: MGH(1.0, 9.0, torch.ones(2), 1.0, torch.zeros(2), -torch.eye(2)),
    ],
)
def test_invalid_parameters_and_values_raise_input_error(constructor):
    with pytest.raises(th.InputError):
        constructor()
