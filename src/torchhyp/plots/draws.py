"""Selection and labelling of one batch element's draws."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..inference.posterior import Posterior
from ..models.noise.families import split_name
from ..tensors import as_numpy

Element = int | tuple[int, ...]

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Okabe and Ito's
_SYMBOLS = {"zeta": "ζ", "xi": "ξ", "nu": "ν", "alpha": "α", "delta": "δ"}


def select_element(posterior: Posterior, element: Element, kept_axes: int = 0) -> Posterior:
    """Select `element`, a flat index or a tuple, preserving the last `kept_axes` axes."""
    shape = tuple(posterior.batch_shape)[: len(posterior.batch_shape) - kept_axes]
    flat_indices = np.arange(np.prod(shape, dtype=int))
    try:
        flat_index = (
            flat_indices.reshape(shape)[element]
            if isinstance(element, tuple)
            else flat_indices[element]
        )
        index = tuple(int(i) for i in np.unravel_index(int(flat_index), shape))
    except (IndexError, TypeError) as error:
        message = f"{element=} selects no element of a batch of shape {shape}"
        raise InputError(message, parameters=("element",)) from error

    draw_index: tuple[slice | int, ...] = (slice(None), slice(None), *index)
    z = posterior.coordinates[draw_index]
    if z.isnan().all():
        raise InputError(f"element {element} had no usable data, so there is nothing to plot")
    statistics = {name: value[index] for name, value in posterior.statistics.items()}
    transitions = {name: value[draw_index] for name, value in posterior.transitions.items()}
    return Posterior(posterior.parameters, z, statistics, transitions=transitions)


def extract_scalar_draws(
    selected: Posterior, names: Sequence[str] | None, max_components: int
) -> dict[str, np.ndarray]:
    """Return draws ``[chain, draw]`` by label, for at most `max_components` of a vector."""
    draws_by_label = {}
    for name in [names] if isinstance(names, str) else names or selected.parameters.sampled_names:
        draws = as_numpy(selected[name])
        draws = draws.reshape(*draws.shape[:2], -1)
        size = draws.shape[-1]
        for index in np.linspace(0, size - 1, min(size, max_components)).round().astype(int):
            draws_by_label[format_label(name) + (f" [{index}]" if size > 1 else "")] = draws[
                ..., index
            ]
    return draws_by_label


def format_label(name: str) -> str:
    quantity, unit = split_name(name)
    prefix = "" if unit is None else "ln " if unit == 1 else "log₁₀ "
    return prefix + _SYMBOLS.get(quantity, quantity)
