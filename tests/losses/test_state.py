"""Checkpoints, casts and copies of the Modules."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torchhyp as th

Adaptive, Spectral = th.AdaptiveHyperbolicLoss, th.HyperbolicSpectralLoss
X, Y = torch.eye(8)[2:4], torch.zeros(2, 8)
FREQUENCIES = [0, 0.25, 0.5, 0.75, 1]
PSD_FORMS = {
    "number": 1e-46,
    "tensor": torch.full((5,), 1e-46, dtype=torch.float64),
    "array": np.full((2, 5), 1e-46),
    "pair": ([0.1, 2], [1e-46, 1e-46]),
    "list": [FREQUENCIES, [1e-46] * 5],
    "two series": [[1e-46] * 5, [1e-46] * 5],
}


def load_checkpoint(source, destination):
    torch.save(nn.Sequential(source).state_dict(), file := io.BytesIO())
    file.seek(0)
    state = torch.load(file, weights_only=True)
    assert all(isinstance(value, torch.Tensor) for value in state.values())
    nn.Sequential(destination).load_state_dict(state)
    return destination


def test_strain_sized_checkpoint_loads_into_a_default_module():
    criterion = load_checkpoint(Adaptive(scale=1e-21), Adaptive())
    criterion(torch.tensor([1e-21, -2e-21]), torch.zeros(2)).backward()
    assert criterion.log_scale.grad.item() == pytest.approx(-1.3795, abs=1e-4)


def test_default_module_takes_the_shapes_of_a_checkpoint():
    source = Adaptive(torch.rand(8) + 1, torch.rand(8), learn_lam=True, lam=-1 - torch.rand(8))
    assert_close(load_checkpoint(source, Adaptive(learn_lam=True))(X, Y), source(X, Y))
    with pytest.raises(RuntimeError, match="size mismatch"):
        load_checkpoint(source, Adaptive(torch.ones(3), learn_lam=True))


@pytest.mark.parametrize("source_form", PSD_FORMS)
@pytest.mark.parametrize("destination_psd", [1.0, torch.ones(5), ([0, 1], [1, 1]), torch.exp])
def test_psd_is_saved_and_survives_casts(source_form, destination_psd):
    source = Spectral(2.0, PSD_FORMS[source_form], [0.2, 0.9], edges=[0.2, 0.4, 1], taper=0.5)
    expected = th.hyperbolic_spectral_loss(
        1e-23 * X, Y, 2.0, 1e-46, [0.2, 0.9], edges=[0.2, 0.4, 1], taper=0.5
    )
    criterion = load_checkpoint(source.float(), Spectral(1.0, destination_psd))
    for variant in (criterion, copy.deepcopy(criterion).half()):
        assert_close(variant(1e-23 * X, Y), expected)


def test_checkpoint_replaces_the_psd_and_the_bands():
    criterion = load_checkpoint(
        Spectral(2.0, 4 * torch.ones(5)), Spectral(2.0, torch.ones(5), edges=[0.4, 0.6])
    )
    assert_close(criterion(X, Y), Spectral(2.0, 4.0)(X, Y))


def test_fixed_xi_is_saved():
    criterion = load_checkpoint(th.HyperbolicNLLLoss(0.3), th.HyperbolicNLLLoss())
    assert_close(criterion(X, Y, 1.0), th.hyperbolic_nll_loss(X, Y, 1.0, 0.3))


def test_module_pickled_without_an_index_loads():
    criterion = Adaptive()
    del criterion.unconstrained_lam
    assert_close(pickle.loads(pickle.dumps(criterion))(X, Y), Adaptive()(X, Y))


def test_learned_psd_remains_a_parameter():
    source, criterion = (Spectral(2.0, nn.Parameter(torch.full((5,), v))) for v in (4.0, 1.0))
    load_checkpoint(source, criterion)(X, Y).backward()
    assert [name for name, _ in criterion.named_parameters()] == ["psd"]
    assert criterion.psd.tolist() == [4] * 5
    assert criterion.psd.grad.any()


def test_checkpoints_of_version_0_1_load():
    """The keys, the values and the losses are those that version 0.1.0 gave."""
    adaptive, x = Adaptive(), torch.tensor([1e-21, -2e-21])
    adaptive.load_state_dict(
        {"log_scale": torch.tensor(-48.354286), "xi_logit": torch.tensor(0.8472978)}
    )
    assert adaptive(x, 0 * x).item() == pytest.approx(-46.90855)
    spectral = Spectral(2.0, 3.0, edges=[0.2, 0.4, 1], learn_xi=True, taper=0)
    spectral.load_state_dict({"xi_logit": torch.tensor([-1.3862944, 2.1972244])})
    assert spectral(X, Y).item() == pytest.approx(0.7123712)
    fixed, nll = Spectral(2.0, 3.0, 0.2, taper=0), th.HyperbolicNLLLoss(0.3)
    fixed.load_state_dict({}), nll.load_state_dict({})
    assert [fixed(X, Y).item(), nll(X, Y, 2.0).item()] == pytest.approx([1.1030201, 0.3468426])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_cast_to_half_precision_keeps_float32_parameters(dtype):
    network = nn.Sequential(nn.Linear(1, 1), Adaptive(1e-21, learn_lam=True)).to(dtype)
    assert network[0].weight.dtype == dtype
    assert {parameter.dtype for parameter in network[1].parameters()} == {torch.float32}
    assert network[1].scale.item() == pytest.approx(1e-21, rel=1e-5, abs=0)
    assert network.double()[1].log_scale.dtype == torch.float64
    assert network.float()[1].log_scale.dtype == torch.float32
    assert Spectral(1.0, 1.0, learn_xi=True).to(dtype).xi_logit.dtype == torch.float32
    assert Adaptive(xi=torch.tensor(0.5, dtype=dtype)).xi_logit.dtype == torch.float32


def test_training_after_a_cast_matches_float32():
    def train_scale(dtype):
        criterion, x = Adaptive(100.0).to(dtype), torch.full((4,), 10, dtype=dtype)
        optimizer = torch.optim.Adam(criterion.parameters(), lr=0.01)
        for _ in range(20):
            optimizer.zero_grad()
            criterion(x, 0 * x).backward()
            optimizer.step()
        return criterion.scale

    assert train_scale(torch.bfloat16) == train_scale(torch.float32) < 85


def test_constants_follow_the_device_and_deferred_initialization():
    source = Spectral(2.0, (torch.tensor([0.1, 2]), torch.tensor([1.0, 3])), learn_xi=True)
    deferred = copy.deepcopy(source).to("meta")
    assert all(tensor.is_meta for tensor in (*deferred.psd, deferred.xi_logit))
    assert_close(load_checkpoint(source, deferred.to_empty(device="cpu"))(X, Y), source(X, Y))
    with torch.device("meta"):
        adaptive = Adaptive(learn_lam=True)
    adaptive.load_state_dict(Adaptive(2.0, learn_lam=True).state_dict(), assign=True)
    assert adaptive(X, Y).isfinite()


def test_functional_call_and_weight_averaging():
    criterion = Spectral(2.0, torch.ones(5), learn_xi=True)
    expected = criterion(X, Y)
    assert_close(torch.func.functional_call(criterion, criterion.state_dict(), (X, Y)), expected)
    averaged = torch.optim.swa_utils.AveragedModel(criterion, use_buffers=True)
    averaged.update_parameters(criterion)
    assert_close(averaged(X, Y), expected)
