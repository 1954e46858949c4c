"""A model defined outside the package is fitted by every method, stored and plotted."""

import copy
import math

import pytest
import torch
import xarray as xr
from scipy import stats

import torchhyp as th
from torchhyp.inference.storage import deserialize_posterior, serialize_posterior
from torchhyp.models.parameters import SiteParameters


class NormalParameters(SiteParameters):
    storage_key = "test-normal"


class NormalModel(th.Model):
    """Standard normal priors on a and y, and one unit-variance observation of a + y."""

    has_shape = True

    def __init__(self, data):
        prior = torch.distributions.Normal(0, 1)
        super().__init__({"a": prior, "y": prior}, data.shape)
        self.data, self.parameters = data, NormalParameters({"a": None, "y": None})

    def log_likelihood(self, z):
        return -((z.sum(-1) - self.data).square() + math.log(2 * math.pi)) / 2

    def compute_log_density(self, a, y):
        return self.log_prob(torch.stack(torch.broadcast_tensors(a, y), -1))

    def get_shape_bounds(self):
        return self.data.new_tensor([-9, 9]).unbind()

    def get_scale_bounds(self, y):
        return self.get_shape_bounds()

    def estimate_log_scale(self):
        return self.data / 3

    def select_elements(self, elements):
        subset = copy.copy(self)
        subset.data = self.data[elements]
        return subset


@pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")
@pytest.mark.parametrize("method", ["quadrature", th.HMC(chains=16, warmup=40), "svi"])
def test_custom_model_is_fitted_stored_and_plotted(method, tmp_path):
    data = torch.tensor([-1.0, 3.0]).double()
    posterior = th.fit(NormalModel(data), method, draws=200, seed=0)
    tolerance = 4 * math.sqrt(math.pi / 3 / 200)  # four standard errors of a median
    torch.testing.assert_close(posterior.quantile("a", 0.5), data / 3, atol=tolerance, rtol=0)
    expected = stats.norm.logpdf(data, scale=math.sqrt(3))
    assert posterior.log_evidence.numpy() == pytest.approx(expected, abs=0.05)

    path = tmp_path / "result.nc"
    groups = serialize_posterior(posterior, ["series"])
    xr.DataTree.from_dict(groups).to_netcdf(path, engine="h5netcdf")
    loaded = deserialize_posterior(
        {name: xr.load_dataset(path, group=name, engine="h5netcdf") for name in groups}
    )
    assert isinstance(loaded.parameters, NormalParameters)
    torch.testing.assert_close(dict(loaded), dict(posterior))
    assert len(th.corner_plot(loaded).axes) == 3
