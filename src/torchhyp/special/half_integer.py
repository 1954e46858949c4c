"""Closed forms of K at half-integer orders.

With z = 1/(1 + x), K_{n+½}(x)·eˣ = √(π/2x)·(1 + 1/x)ⁿ·Qₙ(z). The polynomial Qₙ has positive
coefficients and is only needed on [0, 1], so it neither cancels nor overflows.
"""

import math

import torch
from torch import Tensor

MAX_DEGREE = 8
"""The largest n for which the polynomial is cheaper than a table."""


def _compute_coefficients(n: int) -> list[float]:
    """Return the coefficients of z, z², … in Qₙ: the Bessel polynomial expanded about x = −1."""
    bessel = [math.perm(n + k, 2 * k) // (math.factorial(k) * 2**k) for k in range(n + 1)]
    return [
        float(sum((-1) ** (j - k) * math.comb(n - k, j - k) * bessel[k] for k in range(j + 1)))
        for j in range(1, n + 1)
    ]


_COEFFICIENTS = [_compute_coefficients(n) for n in range(MAX_DEGREE + 1)]


def log_bessel_polynomial(n: int, z: Tensor) -> Tensor:
    """ln Qₙ(z), for n up to ``MAX_DEGREE``. Q₀ = Q₁ = 1 and Q₂ = 1 + z + z².

    >>> log_bessel_polynomial(2, torch.tensor(1.0)).exp()
    tensor(3.)
    """
    if n < 2:
        return torch.zeros_like(z)
    *lower_terms, leading_term = _COEFFICIENTS[n]
    total = leading_term * z
    for coefficient in lower_terms[::-1]:
        total = (total + coefficient) * z
    return total.log1p()


def evaluate_closed_form(n: int, x: Tensor) -> Tensor:
    """Return ln(K_{n+½}(x)·eˣ), without gradients."""
    value = x.log().mul_(-0.5).add_(0.5 * math.log(math.pi / 2))
    if n == 0:
        return value
    # ln(1 + 1/x), in a form that holds for subnormal and for infinite x.
    bounded = x.clamp(max=2.0**60)
    shifted = bounded + 1
    value.add_(shifted.log().sub_(bounded.log_()), alpha=n)
    return value if n == 1 else value.add_(log_bessel_polynomial(n, shifted.reciprocal_()))
