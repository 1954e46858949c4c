"""ln(K_ν(x)·eˣ) and its derivatives, for any order, from one integral.

    K_ν(x)·eˣ = ½ ∫ exp(νt − x·c) dt,    c = cosh t − 1

The logarithm is a cumulant generating function: its derivative, i times in ν and j times in x,
is a joint cumulant of t and −c. So no derivative is a difference of nearly equal Bessel functions.
The integrand is entire, and the midpoint rule on it converges geometrically.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

type Partial = tuple[int, int]
"""The numbers of differentiations in the order and in x."""

_BLOCK_SIZE = 2**18  # Nodes per block, chosen to fit the CPU cache.
_LEVELS_PER_E_FOLD = 6.0  # Shared step sizes per factor of e.
_MIN_SHARED_COUNT = 256  # Minimum number of elements for a shared grid.
_MAX_NODES = 2**14
_MIN_EXPONENT = -100.0  # Lower clamp: exp is slow where it underflows.

_MAX_GRID_EVALUATIONS = 2**18
_MAX_GRID_END, _MAX_GRID_PHASE = 50.0, 400.0  # Bounds on t and νt: no weight exceeds exp(450).
_MIN_GRID_EXPONENT = -600.0


def integrate_partials(
    order: Tensor, x: Tensor, partials: Sequence[Partial], dtype: torch.dtype = torch.float64
) -> Tensor:
    """Return the partials (i, j) times xʲ, for float64 vectors ``order`` ≥ 0 and finite ``x`` > 0.

    ``dtype`` sets the accuracy of the rule; the result is float64.
    """
    start, width, node_density = _compute_integration_range(order, x, dtype)
    node_counts = (width * node_density).ceil_()
    if (node_count := int(node_counts.max())) * len(x) <= _BLOCK_SIZE // 2:
        return _apply_midpoint_rule(order, x, start, width / node_count, node_count, partials)

    # Without derivatives, elements whose range starts at t = 0 round their step down to a discrete
    # level, so that they share nodes. Level 0 holds the other elements.
    levels = torch.zeros_like(node_counts)
    if list(partials) == [(0, 0)]:
        levels = (
            (_LEVELS_PER_E_FOLD * node_density.log())
            .ceil_()
            .masked_fill_((start > 0) | (width > 600), 0)
        )
        levels *= (levels.int().bincount() >= _MIN_SHARED_COUNT).index_select(0, levels.int())
        node_counts = (width * torch.exp(levels / _LEVELS_PER_E_FOLD)).ceil_().maximum(node_counts)
    result = x.new_empty(len(partials), len(x))
    for rows, level, node_count in _iter_blocks(levels, node_counts):
        operands = order.index_select(0, rows), x.index_select(0, rows)
        if level:
            values = _integrate_on_shared_nodes(
                *operands, math.exp(-level / _LEVELS_PER_E_FOLD), node_count
            )
        else:
            values = _apply_midpoint_rule(
                *operands, start[rows], width[rows] / node_count, node_count, partials
            )
        result.index_copy_(1, rows, values)
    return result


def _compute_integration_range(
    order: Tensor, x: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the start and width of the non-negligible range of t ≥ 0, and the node density."""
    # Truncation of the log integrand, relative to its maximum.
    log_cutoff = 36.0 if dtype == torch.float64 else 19.0
    curvature = torch.hypot(order, x)
    # The peak is at asinh(order/x); the ratio itself may overflow.
    numerator = order + order * (order / (curvature + x))
    peak = torch.where(order > x, (order + curvature).log_() - x.log(), (numerator / x).log1p_())
    root = math.sqrt(log_cutoff / 2) * curvature.rsqrt()
    secant = torch.hypot(root, root.new_ones(()))
    right = 2 * torch.log1p(root + root * (root / (1 + secant)))
    left = torch.minimum(root * (root + (root.square() + 4).sqrt_()), peak)
    # The error is |K_{ν+iω}| / K_ν at ω = 2π/step; this ω keeps it near exp(−depth).
    node_density = (curvature + log_cutoff / 4).sqrt_() * (
        math.sqrt(2 * log_cutoff) / (2 * math.pi)
    )
    return peak - left, left + right, node_density


def _iter_blocks(levels: Tensor, node_counts: Tensor) -> Iterator[tuple[Tensor, int, int]]:
    """Group rows by level and node count, so that one small x does not slow the other rows."""
    keys, sorted_rows = (levels * _MAX_NODES + node_counts).int().sort(stable=True)
    block_size = _BLOCK_SIZE if keys.is_cpu else 64 * _BLOCK_SIZE
    end = len(keys)
    while end > 0:
        level, node_count = divmod(int(keys[end - 1]), _MAX_NODES)
        begin = max(
            int(torch.searchsorted(keys, level * _MAX_NODES)), end - block_size // node_count
        )
        yield sorted_rows[begin:end], level, node_count
        end = begin


def _integrate_on_shared_nodes(order: Tensor, x: Tensor, step: float, count: int) -> Tensor:
    """Integrate with one matrix product. The range includes t = 0, so no exponent overflows."""
    t = torch.arange(0.5 - count, count, dtype=x.dtype, device=x.device) * step
    exponent = torch.stack([t, -2 * (t / 2).sinh().square()], 1) @ torch.stack([order, x])
    return exponent.clamp_(min=_MIN_EXPONENT).exp_().sum(0, keepdim=True).mul_(step / 2).log_()


def _apply_midpoint_rule(
    order: Tensor,
    x: Tensor,
    start: Tensor,
    step: Tensor,
    node_count: int,
    partials: Sequence[Partial],
) -> Tensor:
    index = torch.arange(0.5, node_count, dtype=x.dtype, device=x.device)
    t = (index[:, None] * step).add_(start)
    half_xc = (0.5 * t).sinh_().mul_(x.sqrt()).square_()
    phase = order * t
    exponent = torch.add(phase, half_xc, alpha=-2)
    max_exponent = exponent.amax(0)
    # Each node represents both t and −t.
    reflected_weight = phase.mul(-2).clamp_(min=_MIN_EXPONENT).exp_()
    weight = exponent.sub_(max_exponent).exp_()
    weight.addcmul_(weight, reflected_weight)
    total = weight.sum(0)
    value = (0.5 * step * total).log_().add_(max_exponent)
    if list(partials) == [(0, 0)]:
        return value[None]

    weight /= total
    mean_xc = 2 * (weight * half_xc).sum(0)
    low_cumulants = {(0, 0): value, (0, 1): -mean_xc}
    # central[i] is E[(t − E t)ⁱ] given |t|, when t's sign has the mean tanh(ν|t|).
    central_moments: list[Tensor | float] = [1.0]
    if (max_order_count := max(i for i, _ in partials)) >= 1:
        signed_t = t * phase.tanh()
        low_cumulants[1, 0] = (weight * signed_t).sum(0)
        offset = signed_t - low_cumulants[1, 0]
        central_moments.append(offset)
    if max_order_count >= 2:
        sign_variance = (t - signed_t) * (t + signed_t)
        central_moments.append(offset.square() + sign_variance)
    if max_order_count >= 3:
        central_moments.append(offset**3 + sign_variance * (3 * offset - 2 * signed_t))

    def compute_cumulant(i: int, j: int) -> Tensor:
        """Return the joint cumulant (i, j); those of degree 2 and 3 are central moments."""
        if i + j < 2:
            return low_cumulants[i, j]
        return (weight * central_moments[i] * torch.add(mean_xc, half_xc, alpha=-2) ** j).sum(0)

    return torch.stack([compute_cumulant(i, j) for i, j in partials])


def integrate_on_cached_grid(order: float, x: Tensor, partials: Sequence[Partial]) -> Tensor | None:
    """Return the partials for one order and a short CPU vector ``x``, or None if no grid fits.

    On shared nodes, the value and the first derivatives are weighted sums of exp(−x·c), which
    minimizes the number of tensor operations.
    """
    low, high = (end.item() for end in x.aminmax())
    if not (
        0 < low <= high < 1e30 and abs(order) <= _MAX_GRID_PHASE and max(map(sum, partials)) < 2
    ):
        return None
    grid = _build_grid(
        math.ceil(abs(order)), math.floor(math.log2(low)), math.ceil(2 * math.log2(high))
    )
    if grid is None or grid[0].numel() * x.numel() > _MAX_GRID_EVALUATIONS:
        return None
    t, minus_c, step = grid
    terms = torch.outer(minus_c, x.double()).clamp_min_(_MIN_GRID_EXPONENT).exp_()
    phase = t * order
    weights = phase.cosh().mul_(step)
    total = weights.mm(terms)

    def compute_partial(partial: Partial) -> Tensor:
        if partial == (0, 0):
            return total.log()
        factor = minus_c if partial == (0, 1) else phase.tanh().mul_(t)
        return (weights * factor).mm(terms).div_(total)

    return (
        compute_partial(partials[0])
        if len(partials) == 1
        else torch.cat([*map(compute_partial, partials)])
    )


@functools.lru_cache(maxsize=1024)
def _build_grid(order: int, log2_low: int, log2_high_squared: int) -> tuple[Tensor, ...] | None:
    """Return the nodes t, −c and the step. The minimum x sets the range, the maximum the step."""
    x = torch.tensor([log2_low, log2_high_squared / 2], dtype=torch.float64, device="cpu").exp2()
    start, width, node_density = _compute_integration_range(
        torch.full_like(x, order), x, torch.float64
    )
    end, step = (start + width)[0].item(), node_density[1].reciprocal()
    if not (end <= _MAX_GRID_END and order * end <= _MAX_GRID_PHASE and end / step <= 2**11):
        return None
    t = torch.arange(0.5, end / step.item() + 1, dtype=x.dtype, device=x.device) * step
    return t[None], -2 * (t / 2).sinh().square(), step
