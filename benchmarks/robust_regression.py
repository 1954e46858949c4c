"""Fit a sine through outliers under each loss, and print a Markdown table of the RMS errors.

Every seed and every kind of contamination has a network of its own, and they train as one batch.
"""

import argparse
from functools import partial

import torch
from torch import nn

import torchhyp as th

from .peers.barron import BarronLoss

POINT_COUNT, HIDDEN_SIZE, STEP_COUNT, LEARNING_RATE, NOISE_SIGMA = 512, 32, 500, 0.05, 0.1
HUBER_DELTAS = (0.03, 0.1, 0.3)
# The fraction of outliers, their σ, and whether they are all positive.
CONTAMINATIONS = [
    (0.0, 0, False),
    (0.1, 3, False),
    (0.05, 100, False),
    (0.3, 10, False),
    (0.1, 30, True),
    (0.2, 3, True),
    (0.3, 3, True),
    (0.3, 100, True),
]


class LearnedGaussianLoss(nn.Module):
    """Has the minimum of MSE, but like the adaptive losses, gradients that do not shrink."""

    def __init__(self, shape):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(shape))

    def forward(self, input, target):
        return (((input - target) / self.log_scale.exp()).square() / 2 + self.log_scale).mean()


def create_problem(seed, fraction, sigma, is_one_sided):
    """Return x, y and a network's initial weights and biases, each as a matrix."""
    torch.manual_seed(seed)
    x = 2 * torch.rand(1, POINT_COUNT) - 1
    outliers = sigma * torch.randn_like(x) * (torch.rand_like(x) < fraction)
    y = torch.sin(4 * x) + NOISE_SIGMA * torch.randn_like(x)
    y += outliers.abs() if is_one_sided else outliers
    hidden, output = nn.Linear(1, HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, 1)
    return x, y, hidden.weight, hidden.bias[:, None], output.weight, output.bias[:, None]


def predict(x, hidden_weight, hidden_bias, output_weight, output_bias):
    return output_bias + output_weight @ torch.baddbmm(hidden_bias, hidden_weight, x).tanh_()


def measure_errors(build_criterion, seeds, contaminations=CONTAMINATIONS):
    """Return the RMS distance from the true curve, ``[contamination, seed]``."""
    problems = [create_problem(seed, *kind) for kind in contaminations for seed in seeds]
    x, y, *weights = (torch.stack(values).detach() for values in zip(*problems, strict=True))
    criterion = build_criterion((len(x), 1, 1))
    parameters = [*(weight.requires_grad_() for weight in weights), *criterion.parameters()]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        # The factor gives each network the gradient that it would have alone.
        (len(x) * criterion(predict(x, *weights), y)).backward()
        optimizer.step()
        schedule.step()
    grid = torch.linspace(-1, 1, 200).expand(len(x), 1, -1)
    errors = (predict(grid, *weights) - torch.sin(4 * grid)).square().mean((1, 2)).sqrt()
    return errors.detach().view(len(contaminations), len(seeds))


def build_adaptive_loss(shape, learn_lam):
    """Return the loss at its default initial values, with parameters for each network."""
    default = th.AdaptiveHyperbolicLoss(learn_lam=learn_lam)
    lam = default.lam.expand(shape) if learn_lam else None
    return th.AdaptiveHyperbolicLoss(
        default.scale.expand(shape), default.xi.expand(shape), learn_lam=learn_lam, lam=lam
    )


def measure_tuned_huber(seeds):
    """For each contamination, select the δ with the smallest mean error from the true curve."""
    candidates = [measure_errors(lambda _, d=d: nn.HuberLoss(delta=d), seeds) for d in HUBER_DELTAS]
    errors = torch.stack(candidates)
    return errors[errors.mean(-1).argmin(0), torch.arange(len(CONTAMINATIONS))]


def format_contamination(fraction, sigma, is_one_sided):
    return f"{fraction:.0%}, σ = {sigma}{', one-sided' * is_one_sided}" if fraction else "none"


def format_error(errors):
    decimals = 4 if errors.mean() < 0.1 else 3 if errors.mean() < 1 else 2
    return f"{errors.mean():.{decimals}f} ± {errors.std() / len(errors) ** 0.5:.{decimals}f}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.robust_regression", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, metavar="N", help="use seeds 0 to N − 1")
    seeds = range(parser.parse_args().seeds)
    columns = {
        "MSE": measure_errors(lambda _: nn.MSELoss(), seeds),
        "Huber, tuned": measure_tuned_huber(seeds),
        "Barron": measure_errors(BarronLoss, seeds),
        "adaptive": measure_errors(partial(build_adaptive_loss, learn_lam=False), seeds),
        "`learn_lam`": measure_errors(partial(build_adaptive_loss, learn_lam=True), seeds),
    }
    errors = torch.stack(list(columns.values()))
    ratios = errors[-1].mean(-1) / errors[:-1].mean(-1).amin(0)
    print(f"| outliers | {' | '.join(columns)} | ratio to the best other |\n{'|---' * 7}|")
    for index, kind in enumerate(CONTAMINATIONS):
        cells = " | ".join(map(format_error, errors[:, index]))
        print(f"| {format_contamination(*kind)} | {cells} | {ratios[index]:.2f} |")
    means = errors.mean(1)
    ratio = means[-1].mean() / means[:-1].mean(-1).min()
    print(f"| mean | {' | '.join(map(format_error, means))} | {ratio:.2f} |")
    control = measure_errors(LearnedGaussianLoss, seeds, CONTAMINATIONS[:1])[0]
    print(
        f"\nWithout outliers, a Gaussian loss with a learned variance has {format_error(control)}."
    )


if __name__ == "__main__":
    main()
