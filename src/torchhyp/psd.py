"""The parsers of every argument that is a spectrum: ``psd=`` and ``csd=``."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .errors import InputError
from .numerics.interpolate import blend_neighbors, locate_intervals
from .special.tracing import is_eager
from .tensors import as_float64
from .units import DensityUnit, convert_to_hertz, get_unit_text, parse_frequency_unit, strip_unit

type PsdLike = Any  # `parse_psd` lists the forms
type CsdLike = Callable[[Tensor], Any] | tuple[Any, Any]

_RANGE_TOLERANCE = 1e-6  # relative; covers frequencies that were rounded to float32
_SMALLEST_VALUE = torch.finfo(torch.float64).tiny


@dataclass(frozen=True)
class ParsedPsd:
    """A one-sided PSD as a function of frequency, whatever form it was given in.

    Attributes:
        frequency_range: Where it is known, in Hz. For a table, from its first positive node.
        has_dc_node: Whether a table also has a node at 0 Hz.
        is_on_grid: Whether it is an array, known only at the frequencies of ``grid``.
    """

    function: Callable[[Tensor], Any]
    frequency_range: tuple[float, float] = (0.0, math.inf)
    has_dc_node: bool = False
    is_on_grid: bool = False

    def evaluate_at(
        self,
        frequencies: Tensor,
        batch_shape: Sequence[int] | None = None,
        *,
        out_of_range: Literal["raise", "zero"] = "raise",
        validate: bool = True,
    ) -> Tensor:
        """Return float64 values that broadcast to ``[*batch_shape, *frequencies.shape]``.

        The values keep their gradient. They must be positive, or with ``out_of_range="zero"``
        not negative.
        """
        low, high = self.frequency_range
        if out_of_range == "raise" and is_eager() and (low, high) != (0, math.inf):
            self._validate_coverage(frequencies)
        values = _as_values(_convert_units(self.function(frequencies)), frequencies.device)
        if out_of_range == "zero" and (low, high) != (0, math.inf):
            values = values.where((frequencies >= low) & (frequencies <= high), 0)
        expected_shape = (*(values.shape[:-1] if batch_shape is None else batch_shape),)
        expected_shape += frequencies.shape
        sizes = zip(reversed(values.shape), reversed(expected_shape), strict=False)
        if values.ndim > len(expected_shape) or any(size not in (1, n) for size, n in sizes):
            raise _build_error(f"has shape {tuple(values.shape)}, where {expected_shape} is needed")
        if validate and is_eager() and values.numel():
            _validate_values(values, frequencies, allow_zero=out_of_range == "zero")
        return values

    def _validate_coverage(self, frequencies: Tensor) -> None:
        low, high = self.frequency_range
        first, last = (float(value) for value in frequencies.aminmax())
        low = 0 if self.has_dc_node else low
        if first < low * (1 - _RANGE_TOLERANCE) or last > high * (1 + _RANGE_TOLERANCE):
            raise _build_error(
                f"covers only {low:g} to {high:g} Hz, and is needed from {first:g} to {last:g} Hz: "
                "select frequencies inside its range"
            )


def parse_psd(
    psd: PsdLike,
    device: torch.device,
    *,
    grid: Tensor | None = None,
    window: Tensor | None = None,
    validate: bool = True,
) -> ParsedPsd:
    """Interpret a ``psd=`` argument. Leading axes of its values follow the data's.

    Args:
        psd: A constant; a function of a tensor of frequencies; a (frequencies, values) pair in any
            order, interpolated linearly in log-log; a gwpy, PyCBC or bilby spectrum; the result
            of `estimate_psd`; or an array ``[..., frequency]`` of values on ``grid``. Units are
            converted, so values in V/√Hz are squared.
        grid: The caller's own frequencies in Hz, if an array of values has a meaning there. Such a
            PSD can be evaluated on ``grid`` or on a selection from it.
        window: The caller's window, under which an estimate gives its expected periodogram.
        validate: Whether to check a table's nodes, which synchronises with a GPU.
    """
    if hasattr(psd, "evaluate_psd"):
        return ParsedPsd(partial(psd.evaluate_psd, window=window), (0.0, psd.sample_rate / 2))
    if callable(psd):
        return ParsedPsd(psd)
    values = convert_psd_to_tensors(psd, device, grid)
    if isinstance(values, tuple):
        return _parse_table(*values, validate)
    if values.ndim == 0 or values.shape[-1] == 1:
        return ParsedPsd(lambda _: values)
    if grid is None and values.ndim == 2 and len(values) == 2:
        return _parse_table(values[0], values[1], validate)
    if grid is None or values.shape[-1] != grid.shape[-1]:
        expected = "and no frequencies" if grid is None else f"for {grid.shape[-1]} frequencies"
        raise _build_error(f"has {values.shape[-1]} values {expected}: pass (frequencies, values)")
    return ParsedPsd(
        lambda f: values if f is grid else values[..., torch.searchsorted(grid, f)], is_on_grid=True
    )


def convert_psd_to_tensors(
    psd: PsdLike, device: torch.device, grid: Tensor | None
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the values per Hz of an array, or the frequencies in Hz and the values of a table."""
    if hasattr(psd, "sample_frequencies"):
        frequencies, values = psd.sample_frequencies, psd
    elif hasattr(psd, "frequencies"):
        frequencies, values = psd.frequencies, psd
    elif hasattr(psd, "psd_array"):
        frequencies, values = psd.frequency_array, psd.psd_array
    elif _is_table(psd, grid):
        frequencies, values = psd
    else:
        return _as_values(_convert_units(psd), device)
    return _as_hertz(frequencies, device, values), _as_values(_convert_units(values), device)


def _is_table(psd: PsdLike, grid: Tensor | None) -> bool:
    """Tell a (frequencies, values) pair from the values of two series on ``grid``."""
    if not isinstance(psd, tuple | list) or len(psd) != 2 or not getattr(psd[0], "ndim", 1):
        return False
    if not hasattr(psd[0], "__len__"):
        return False
    if isinstance(psd, tuple) or grid is None or len(psd[0]) != len(grid):
        return True
    if parse_frequency_unit(unit := get_unit_text(psd[0])) and unit.isalpha():
        return True
    first_row = _as_values(psd[0], grid.device)
    if torch.allclose(first_row, grid, rtol=_RANGE_TOLERANCE, atol=0):
        return True
    if first_row.diff().sign().sum().abs() == len(grid) - 1:
        raise _build_error(
            "is a list of two rows, which is ambiguous: pass a tuple (frequencies, values), or a "
            "tensor of values"
        )
    return False


def _parse_table(nodes: Tensor, values: Tensor, validate: bool = True) -> ParsedPsd:
    if nodes.ndim != 1 or len(nodes) < 2 or values.shape[-1:] != nodes.shape:
        raise _build_error("must pair two or more frequencies with one value for each")
    nodes, order = nodes.sort()
    # Zero has no logarithm, so the smallest number replaces it. A negative value gives NaN.
    log_values = values.where(values != 0, _SMALLEST_VALUE).log()[..., order]
    if not (validate and is_eager()):
        return ParsedPsd(lambda f: _interpolate_in_log_frequency(nodes, log_values, f).exp())
    is_valid = (nodes >= 0) & nodes.isfinite()
    nodes, log_values = nodes[is_valid], log_values[..., is_valid]
    if len(nodes) < 2 or not (nodes.diff() > 0).all():
        raise _build_error("needs two or more frequencies, all distinct and not negative")
    has_dc_node = bool(nodes[0] == 0)
    return ParsedPsd(
        lambda f: _interpolate_in_log_frequency(nodes, log_values, f).exp(),
        (float(nodes[int(has_dc_node)]), float(nodes[-1])),
        has_dc_node,
    )


def _interpolate_in_log_frequency(nodes: Tensor, values: Tensor, frequencies: Tensor) -> Tensor:
    """Interpolate ``values[..., node]`` linearly in ln f, or in f on an interval from 0 Hz."""
    index = locate_intervals(nodes, frequencies)
    log_nodes = nodes.log()
    fraction = (frequencies.log() - log_nodes[index]) / log_nodes.diff()[index]
    return blend_neighbors(values, index, fraction.where(nodes[index] > 0, frequencies / nodes[1]))


def _as_hertz(frequencies: Any, device: torch.device, values: Any) -> Tensor:
    if not (unit := get_unit_text(frequencies)):
        return _as_values(strip_unit(frequencies, "Hz", "psd"), device)
    density_unit = DensityUnit.from_text(get_unit_text(values))
    return convert_to_hertz(_as_values(frequencies, device), unit, density=density_unit)


def _convert_units(values: Any) -> Any:
    """Return values that state their unit, such as V/√Hz or dB, as a PSD per Hz."""
    if isinstance(values, list | tuple) and len(values) and get_unit_text(values[0]):
        return [_convert_units(row) for row in values]
    if unit := get_unit_text(values):
        return DensityUnit.from_text(unit).convert_to_psd(np.asarray(values, np.float64))
    return values


def _as_values(values: Any, device: torch.device) -> Tensor:
    if isinstance(values, float | int):
        return torch.full((), values, dtype=torch.float64, device=device)
    if isinstance(values, list | tuple) and not is_eager():
        return torch.tensor(values, dtype=torch.float64, device=device)
    return as_float64(values, "psd", keep_gradient=True).to(device)


def _validate_values(values: Tensor, frequencies: Tensor, allow_zero: bool) -> None:
    lowest = 0 if allow_zero else 2 * _SMALLEST_VALUE
    minimum, maximum = values.detach().aminmax()
    if not (minimum >= lowest and maximum < math.inf):
        is_invalid = ~((values >= lowest) & values.isfinite())
        is_invalid, frequencies = torch.broadcast_tensors(is_invalid, frequencies)
        raise _build_error(
            f"must be {'non-negative' if allow_zero else 'positive'} and finite, and is not at "
            f"{frequencies[is_invalid][0]:.6g} Hz (float32 underflows below 1e-45)"
        )


def _build_error(problem: str) -> InputError:
    return InputError(f"psd= {problem}", parameters=("psd",))


@dataclass(frozen=True)
class ParsedCsd:
    """One-sided cross-spectral matrices ⟨x̃ₐ·x̃ᵦ*⟩, as a function of frequency.

    ``function`` gives the PSDs ``[channel, frequency]`` and the coherence matrices
    ``[frequency, channel, channel]``.
    """

    function: Callable[[Tensor], tuple[Tensor, Tensor]]
    frequency_range: tuple[float, float] = (0.0, math.inf)

    def factorize_at(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        """Return the PSDs, and the matrices that decorrelate channels whitened by them."""
        psd, coherence = self.function(frequencies)
        factor, error_code = torch.linalg.cholesky_ex(coherence)
        if error_code.any() or not torch.allclose(coherence, coherence.mH):
            raise InputError("csd= must be Hermitian and positive definite", parameters=("csd",))
        identity = torch.eye(len(psd), dtype=factor.dtype, device=factor.device)
        return psd, torch.linalg.solve_triangular(factor, identity, upper=False)


def parse_csd(csd: CsdLike, channel_count: int, device: torch.device) -> ParsedCsd:
    """Interpret a ``csd=`` argument: a function of frequency, or a (frequencies, matrices) pair."""

    def split_matrices(values: Any, frequency_count: int) -> tuple[Tensor, Tensor]:
        matrices = torch.as_tensor(values, dtype=torch.complex128, device=device)
        if matrices.shape != (shape := (frequency_count, channel_count, channel_count)):
            message = f"csd= must have shape {shape}, not {tuple(matrices.shape)}"
            raise InputError(message, parameters=("csd",))
        psd = matrices.diagonal(dim1=-2, dim2=-1).real
        return psd.T, matrices * psd.rsqrt()[:, :, None] * psd.rsqrt()[:, None, :]

    if callable(csd):
        return ParsedCsd(lambda f: split_matrices(csd(f), len(f)))
    nodes, order = as_float64(strip_unit(csd[0], "Hz", "csd"), "csd", device).sort()
    psd, coherence = split_matrices(csd[1], len(nodes))
    table, coherence = _parse_table(nodes, psd[:, order]), coherence[order].movedim(0, -1)
    return ParsedCsd(
        lambda f: (
            table.function(f),
            _interpolate_in_log_frequency(nodes, coherence, f).movedim(-1, 0),
        ),
        table.frequency_range,
    )
