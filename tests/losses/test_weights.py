"""``weight=``: multiplication, masks and the mean."""

import math

import pytest
import torch
from tensor_helpers import as_double, sample_normal
from torch.testing import assert_close

import torchhyp as th

nll = th.hyperbolic_nll_loss
LOSSES = {
    "nll": lambda **options: lambda x, y, **w: th.HyperbolicNLLLoss(0.5, **options)(x, y, 2.0, **w),
    "adaptive": th.AdaptiveHyperbolicLoss,
    "lam": lambda **options: th.AdaptiveHyperbolicLoss(learn_lam=True, **options),
    "spectral": lambda **options: th.HyperbolicSpectralLoss(1.0, 2.0, learn_xi=True, **options),
}


def test_zero_weight_masks_a_nan_target():
    target, weight = torch.tensor([1, math.nan, 2]), torch.tensor([1.0, 0, 3])
    assert nll(torch.zeros(3), target, 1.0, 0.0, weight=weight).item() == pytest.approx(1.625)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("dim", [None, 1])
def test_integer_weights_equal_repeated_samples(name, reduction, dim):
    x, y = sample_normal(4, 2, 9).requires_grad_(), sample_normal(4, 2, 9)
    y[1, 0, 3], counts = math.nan, torch.tensor([2, 0, 1, 3])
    criterion = LOSSES[name](full=True, dim=dim, reduction=reduction)
    variables = [x, *(criterion.parameters() if name != "nll" else ())]
    actual = criterion(x, y, weight=counts[:, None] if dim else counts[:, None, None])
    expected = criterion(x.repeat_interleave(counts, 0), y.repeat_interleave(counts, 0))
    if reduction == "none":
        assert not actual[1].any()
        actual, expected = actual.sum(0), expected.sum(0)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(value.sum(), variables) for value in (actual, expected)))


@pytest.mark.parametrize("fill", [math.nan, math.inf, 0.0, -1e30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_mask_covers_every_operand_of_a_point(fill, dtype):
    inputs = [torch.tensor([0.5, fill], dtype=dtype), torch.tensor([0, fill], dtype=dtype)]
    inputs += [torch.tensor([2, fill]), torch.tensor([0.5, math.nan])]
    inputs = [value.requires_grad_() for value in inputs]
    mask = torch.tensor([True, False])
    expected = nll(*(value[:1] for value in inputs))
    expected_gradients = torch.autograd.grad(expected, inputs)
    assert_close(nll(*inputs, weight=mask), expected)
    assert_close(torch.autograd.grad(nll(*inputs, weight=mask), inputs), expected_gradients)
    assert_close(torch.func.grad(nll, (0, 1, 2, 3))(*inputs, weight=mask), expected_gradients)


def test_fully_masked_batch_has_zero_loss_and_gradients():
    x = torch.ones(3, requires_grad=True)
    loss = nll(x, x.detach() * math.nan, 1.0, 0.5, weight=torch.zeros(3), full=True)
    assert loss == 0
    assert not torch.autograd.grad(loss, x)[0].isnan().any()


def test_gradient_in_a_zero_weight_is_the_loss_of_its_point():
    x, var, weight = sample_normal(3), as_double([1, 2, 3]), as_double([0, 1, 0]).requires_grad_()
    total = nll(x, 0 * x, var, 0.5, weight=weight, reduction="sum")
    assert_close(torch.autograd.grad(total, weight)[0], nll(x, 0 * x, var, 0.5, reduction="none"))


def test_spectral_weight_selects_frequencies():
    x, weight = sample_normal(3, 16), torch.tensor([0, 0, 1, 1, 1, 0, 0])
    expected = th.hyperbolic_spectral_loss(x, 0 * x, 16.0, 1.0, 0.5, edges=[3, 6])
    assert_close(th.hyperbolic_spectral_loss(x, 0 * x, 16.0, 1.0, 0.5, weight=weight), expected)


@pytest.mark.parametrize(
    ("weight", "message"), [(-torch.ones(2, 1), "outside"), (torch.ones(2), r"use \[2, 1\]")]
)
def test_invalid_weight_raises_input_error(weight, message):
    for name in LOSSES:
        with pytest.raises(th.InputError, match=message):
            LOSSES[name]()(torch.ones(2, 8), torch.ones(2, 8), weight=weight)
