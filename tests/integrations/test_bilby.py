import multiprocessing

import numpy as np
import pytest
from scipy import special

import torchhyp as th

bilby = pytest.importorskip("bilby")

from torchhyp.integrations.bilby import HyperbolicTransientLikelihood  # noqa: E402

DURATION, SAMPLE_RATE, START_TIME = 4.0, 512.0, 1126259640.0
TRUTH = {
    "mass_1": 36.0, "mass_2": 29.0, "a_1": 0.1, "a_2": 0.0, "tilt_1": 0.0, "tilt_2": 0.0,
    "phi_12": 0.0, "phi_jl": 0.0, "luminosity_distance": 2000.0, "theta_jn": 0.4, "psi": 2.659,
    "phase": 1.3, "geocent_time": START_TIME + 2.4, "ra": 1.375, "dec": -1.2108,
}  # fmt: skip


def build_network(is_windowed=False, glitch_amplitude=0.0):
    """Return two detectors with different bands, one with a notch, and the waveform generator."""
    bilby.core.utils.random.seed(0)
    generator = bilby.gw.WaveformGenerator(
        DURATION, SAMPLE_RATE, START_TIME, bilby.gw.source.lal_binary_black_hole,
        waveform_arguments={"waveform_approximant": "IMRPhenomD", "catch_waveform_errors": True},
    )  # fmt: skip
    network = bilby.gw.detector.InterferometerList(["H1", "L1"])
    network.set_strain_data_from_power_spectral_densities(SAMPLE_RATE, 4 * DURATION, START_TIME)
    glitch = np.exp(-(((np.arange(2048) / SAMPLE_RATE - 2.3) / 0.004) ** 2))
    for detector, amplitude in zip(network, (0, glitch_amplitude), strict=True):
        x = detector.time_domain_strain[:2048] + amplitude * glitch
        grid = {"sampling_frequency": SAMPLE_RATE, "duration": DURATION, "start_time": START_TIME}
        detector.strain_data = bilby.gw.detector.InterferometerStrainData(
            minimum_frequency={"H1": 20, "L1": 25}[detector.name],
            notch_list=[(59, 61)] if detector.name == "H1" else None,
        )
        if is_windowed:
            detector.strain_data.roll_off = 1.0
            detector.strain_data.set_from_time_domain_strain(x, **grid)
        else:
            detector.strain_data.set_from_frequency_domain_strain(
                np.fft.rfft(x) / SAMPLE_RATE, **grid
            )
    network.inject_signal(parameters=dict(TRUTH), waveform_generator=generator)
    return network, generator


def get_gaussian_noise(likelihood):
    return {name: 6.0 if name.endswith(("zeta", "nu")) else 0.0 for name in likelihood.noise_priors}


@pytest.mark.parametrize("is_windowed", [False, True])
@pytest.mark.parametrize("options", [{}, {"reference_frame": "H1L1", "time_reference": "H1"}])
def test_gaussian_likelihood_equals_that_of_bilby(is_windowed, options):
    network, generator = build_network(is_windowed)
    actual = HyperbolicTransientLikelihood(network, generator, likelihood="gaussian", **options)
    expected = bilby.gw.GravitationalWaveTransient(network, generator, **options)
    assert isinstance(actual, bilby.Likelihood)
    assert not actual.noise_priors
    assert actual.noise_log_likelihood() == pytest.approx(expected.noise_log_likelihood(), abs=1e-6)
    for mass in (36.0, 50.0):
        parameters = TRUTH | {
            "mass_1": mass,
            "zenith": 1.0,
            "azimuth": 2.0,
            "H1_time": START_TIME + 2.4,
        }
        ratio = expected.log_likelihood_ratio(dict(parameters))
        assert actual.log_likelihood_ratio(parameters) == pytest.approx(ratio, abs=1e-6)


def test_windowed_data_have_unit_variance_and_gaussian_tails():
    likelihood = HyperbolicTransientLikelihood(*build_network(is_windowed=True))
    gaussian = TRUTH | get_gaussian_noise(likelihood)
    for changes in (
        {"H1_log10_variance": -0.1},
        {"L1_log10_variance": 0.1},
        {"H1_log10_zeta": 0.0},
    ):
        assert likelihood.log_likelihood(gaussian) > likelihood.log_likelihood(gaussian | changes)


@pytest.mark.parametrize("name", ["whittle", "hyperbolic", "student-t"])
def test_noise_log_likelihood_is_evidence_of_noise_priors(name):
    network, generator = build_network(is_windowed=True, glitch_amplitude=3e-21)
    likelihood = HyperbolicTransientLikelihood(network[1:], generator, likelihood=name)
    detector, priors = likelihood._detectors[0], likelihood.noise_priors
    axes = [
        prior.rescale((np.arange(count) + 0.5) / count)
        for prior, count in zip(priors.values(), (250, 120), strict=False)
    ]
    noise = {
        key.removeprefix("L1_"): grid.ravel()
        for key, grid in zip(priors, np.meshgrid(*axes), strict=True)
    }
    silence = np.zeros((axes[0].size, len(detector._likelihood.frequencies)))
    values = [
        detector._likelihood(silence, **{key: x[start : start + 250] for key, x in noise.items()})
        for start in range(0, 250 * len(axes[-1]) if len(axes) > 1 else 250, 250)
    ]
    expected = special.logsumexp(values) - np.log(np.size(values)) - detector._log_constant
    assert likelihood.noise_log_likelihood() == pytest.approx(expected, abs=0.2)


def test_student_t_distance_is_robust_to_glitch():
    distances, estimates = np.geomspace(100, 4000, 80), {}
    for name, amplitude in [("gaussian", 0), ("gaussian", 1e-19), ("student-t", 1e-19)]:
        likelihood = HyperbolicTransientLikelihood(*build_network(True, amplitude), likelihood=name)
        parameters = TRUTH | get_gaussian_noise(likelihood) | {"L1_log10_nu": 0.5}
        values = [
            likelihood.log_likelihood(parameters | {"luminosity_distance": x}) for x in distances
        ]
        estimates[name, amplitude] = distances[np.argmax(values)]
    assert estimates["student-t", 1e-19] == pytest.approx(estimates["gaussian", 0], rel=0.15)
    assert estimates["gaussian", 1e-19] != pytest.approx(estimates["gaussian", 0], rel=0.3)


def test_bands_missing_parameters_and_failed_waveform():
    likelihood = HyperbolicTransientLikelihood(*build_network(), bands=2)
    assert len(likelihood.noise_priors) == 8
    parameters = TRUTH | likelihood.noise_priors.sample()
    terms = likelihood.compute_per_detector_log_likelihood(parameters)
    total = terms["H1_log_likelihood"] + terms["L1_log_likelihood"]
    assert likelihood.log_likelihood_ratio(parameters) == pytest.approx(total)
    assert likelihood.log_likelihood(parameters | {"mass_1": 1e5, "mass_2": 1e5}) < -1e300
    with pytest.raises(th.InputError, match=r"H1_log10_variance_0.*noise_priors"):
        likelihood.log_likelihood(TRUTH)


def test_run_sampler_works_with_process_pool(tmp_path):
    likelihood = HyperbolicTransientLikelihood(*build_network(is_windowed=True))
    priors = bilby.gw.prior.BBHPriorDict(TRUTH | get_gaussian_noise(likelihood))
    priors["luminosity_distance"] = bilby.core.prior.Uniform(1000, 4000, "luminosity_distance")
    priors["H1_log10_variance"] = likelihood.noise_priors["H1_log10_variance"]
    result = bilby.run_sampler(
        likelihood, priors, sampler="dynesty", nlive=30, sample="unif", dlogz=1, npool=2,
        outdir=str(tmp_path), check_point=False, print_progress=False, save="hdf5",
        conversion_function=bilby.gw.conversion.generate_all_bbh_parameters,
    )  # fmt: skip
    assert not multiprocessing.active_children()
    assert result.posterior["luminosity_distance"].median() == pytest.approx(2000, rel=0.25)
    assert result.posterior["H1_log10_variance"].median() == pytest.approx(0, abs=0.07)
    assert result.log_bayes_factor > 30
    assert {"H1_optimal_snr", "L1_log_likelihood"} <= set(result.posterior)
