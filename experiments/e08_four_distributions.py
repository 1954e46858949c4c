"""Paper I, figure 1: the hyperbolic distribution fitted to samples of four distributions."""

import numpy as np
import torch
from scipy import stats
from scipy.spatial.distance import jensenshannon

import torchhyp as th

from .context import ExperimentContext
from .skewed import SkewedHyperbolic, compute_intervals

CASES = {
    "normal": stats.norm(),
    "nig": stats.norminvgauss(0.8, 0, scale=0.8),  # α = 1, β = 0, δ = 0.8
    "hyperbolic": stats.genhyperbolic(1, 3, 1.5, scale=2),  # α = 1.5, β = 0.75, δ = 2
    "student-t": stats.t(4),
}


def run_experiment(context: ExperimentContext) -> dict:
    rng, sample_count = np.random.default_rng(context.seed), 500_000
    samples = np.stack([case.rvs(sample_count, random_state=rng) for case in CASES.values()])
    model = SkewedHyperbolic(torch.tensor(samples, device=context.device))
    method = context.select_size(th.HMC(chains=16, warmup=150), th.SVI(particles=8))
    posterior = th.fit(model, method, draws=context.select_size(400, 500), seed=context.seed)
    distribution, x = model.build_distribution(posterior), np.linspace(-200, 200, 40_001)
    grid = torch.tensor(x[:, None], device=context.device)
    fitted = model.build_median_distribution(posterior).log_prob(grid).exp().numpy(force=True)

    density_ax, triangle_ax = context.create_figure(columns=2)
    results, shapes = {"samples": sample_count}, {}
    for index, (name, case) in enumerate(CASES.items()):
        exact = np.nan_to_num(case.pdf(x))
        density_ax.semilogy(x, exact, color=f"C{index}", alpha=0.6, label=name)
        density_ax.semilogy(x, fitted[:, index], color=f"C{index}", linestyle="--")
        shapes[name] = distribution.chi[0, :200, index], distribution.xi[0, :200, index]
        results[name] = compute_intervals(distribution, index) | {
            "js": jensenshannon(exact + 1e-300, fitted[:, index] + 1e-300) ** 2,
            "converged": posterior.converged[index],
        }
    density_ax.set(
        xlim=(-9, 13), ylim=(1e-5, 1), xlabel="x", ylabel="density: true, and fit (dashed)"
    )
    density_ax.legend(frameon=False, fontsize="small")
    th.shape_triangle(shapes, ax=triangle_ax)
    return results
