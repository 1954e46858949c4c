"""Paper I, figure 4 and table 2: three likelihoods with a wrong PSD, against the right one."""

import torchhyp as th

from . import binary
from .binary import PLOTTED_PARAMETERS, TRUTH, BinaryBand
from .context import ExperimentContext

PSD_RATIOS = {"too-low": 1.57, "too-high": 0.37}  # the true PSD over the one assumed


def run_experiment(context: ExperimentContext) -> dict:
    band = BinaryBand(context.device)
    data = band.simulate_data(context.create_generator())
    start = band.build_model(data, band.psd, "gaussian", **binary.get_search_options(context)).best

    def fit_cases(psd, likelihood: str, stream: int) -> th.Posterior:
        """Fit the same data with each PSD, as one batch."""
        model = band.build_model(
            data.expand(len(PSD_RATIOS), -1, -1), psd, likelihood, start=start, search=0
        )
        return binary.sample_posterior(context, model, stream)

    baseline = fit_cases(band.psd, "gaussian", 0)
    wrong_psd = band.psd / band.psd.new_tensor(list(PSD_RATIOS.values()))[:, None, None]
    results, posteriors = {"cases": PSD_RATIOS}, {"gaussian, right PSD": baseline}
    for stream, likelihood in enumerate(["gaussian", "whittle", "hyperbolic"], start=1):
        posteriors[likelihood] = posterior = fit_cases(wrong_psd, likelihood, stream)
        results[likelihood] = binary.compare_marginals(posterior, baseline)
        if "level" in posterior:
            results[likelihood]["level"] = binary.compute_interval(posterior, "level").T

    for element, case in enumerate(PSD_RATIOS):
        names = context.select_size(PLOTTED_PARAMETERS, PLOTTED_PARAMETERS[:2])
        context.figures[case] = th.corner_plot(posteriors, names, element=element, truths=TRUTH)
    return results
