"""The denoiser experiment at its quick size."""

from experiments import e14_denoiser
from experiments.context import ExperimentContext


def test_hyperbolic_loss_gives_the_smallest_error(tmp_path, device):
    context = ExperimentContext("denoiser", tmp_path, quick=True, device=device)
    results = e14_denoiser.run_experiment(context)
    assert context.save_results(results, 0.0).exists()
    for measure in ("noise_weighted", "unweighted"):
        errors = results[measure]["mean"]
        assert results[measure]["winner"] == min(errors, key=errors.get) == "hyperbolic"
        assert errors["hyperbolic"] < 1  # The error of predicting zero.
