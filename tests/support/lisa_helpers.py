"""Catalogues and assertions that the simulators' tests share."""

import torch
from direct_response import compute_direct_aet

from torchhyp import lisa


def draw_catalog(f0, fdot, generator):
    """Return binaries of equal amplitude with random angles."""
    angles = torch.rand(
        5, len(f0), dtype=torch.float64, device=generator.device, generator=generator
    )
    phi0, cos_iota, psi, longitude, latitude = 2 * angles - 1
    return lisa.Catalog(1e-22, f0, fdot, 3 * phi0, cos_iota, psi, 3 * longitude, 1.5 * latitude)


def compute_direct_response(catalog, times):
    return sum(compute_direct_aet(times, *source) for source in catalog.parameters.T.tolist())


def assert_relatively_close(actual, expected, rtol):
    expected = torch.as_tensor(expected, dtype=actual.dtype, device=actual.device)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0)
