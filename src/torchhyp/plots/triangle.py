"""The shape triangle, on which a generalised hyperbolic distribution is one point (χ, ξ)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from ..errors import InputError

_MARKERS = "osD^vP"
_FRAME_COLOR = "0.35"
_MIN_DENSE_POINT_COUNT = 30  # Sets of this size or more are drawn translucent.


def shape_triangle(shapes: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot distributions by their skew χ = ξβ/α and their non-Gaussianity ξ.

    Args:
        shapes: one shape, a list of them, or a mapping from legend labels to them. A shape is a
            univariate distribution, with any batch shape; a symmetric ``Hyperbolic``; or a tuple
            (χ, ξ) of numbers or arrays, such as (0, posterior["xi"]).
        ax: the axes to draw on. By default those of a new figure, which is ``ax.figure``.

    >>> ax = shape_triangle({"Laplace": (0.0, 1.0), "my data": (-0.2, 0.3)})
    >>> ax.collections[1].get_offsets().tolist()
    [[-0.2, 0.3]]
    """
    shapes = [] if shapes is None else shapes
    if isinstance(shapes, Mapping):
        labeled_shapes = [(str(label), shape) for label, shape in shapes.items()]
    else:
        labeled_shapes = [
            ("", shape) for shape in (shapes if isinstance(shapes, list) else [shapes])
        ]
    points = [(label, *_get_coordinates(shape)) for label, shape in labeled_shapes]
    if ax is None:
        ax = Figure(figsize=(6.4, 4.4), layout="constrained").add_subplot()
    _draw_frame(ax)
    for index, (label, chi, xi) in enumerate(points):
        is_dense = len(xi) >= _MIN_DENSE_POINT_COUNT
        ax.scatter(
            chi,
            xi,
            s=10 if is_dense else 50,
            alpha=0.4 if is_dense else 1.0,
            marker=_MARKERS[index % len(_MARKERS)],
            linewidths=0,
            label=label,
            zorder=3 if is_dense else 4,
        )
    if any(label for label, _ in labeled_shapes):
        ax.legend(loc="lower right", frameon=False, fontsize="small")
    return ax


def _get_coordinates(shape: Any) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(shape, tuple):
        if not hasattr(shape, "xi"):
            raise TypeError(f"shapes= needs distributions with xi or tuples (chi, xi): {shape!r}")
        if hasattr(shape, "chi") and shape.event_shape:
            message = "shapes= has a skewed multivariate distribution, whose chi is not a scalar"
            raise InputError(message, parameters=("shapes",))
        shape = (getattr(shape, "chi", 0.0), shape.xi)
    arrays = [v.numpy(force=True) if isinstance(v, torch.Tensor) else np.asarray(v) for v in shape]
    chi, xi = (values.ravel() for values in np.broadcast_arrays(*arrays))
    if ((np.abs(chi) > xi + 1e-6) | (xi > 1 + 1e-6)).any():
        message = "shapes= has a point outside the triangle |chi| ≤ xi ≤ 1"
        raise InputError(message, parameters=("shapes",))
    return chi, xi


def _draw_frame(ax: Axes) -> None:
    ax.add_patch(Polygon([(0, 0), (1, 1), (-1, 1)], facecolor="0.96", edgecolor=_FRAME_COLOR))
    ax.plot([0, 0], [0, 1], color=_FRAME_COLOR, linewidth=0.6, linestyle=":")
    annotations = [
        (0.0, -0.06, 0, "Gaussian"),
        (0.0, 1.06, 0, "Laplace (λ = 1), Student-t (λ < 0)"),
        (-0.95, 1.06, 0, "exponential"),
        (0.95, 1.06, 0, "exponential"),
        (-0.64, 0.56, -45, "mirrored GIG"),
        (0.64, 0.56, 45, "GIG"),
    ]
    for chi, xi, angle, text in annotations:
        ax.text(
            chi,
            xi,
            text,
            rotation=angle,
            transform_rotates_text=True,
            rotation_mode="anchor",
            ha="center",
            va="center",
            color=_FRAME_COLOR,
            fontsize="small",
        )
    ax.set(xlim=(-1.15, 1.15), ylim=(-0.12, 1.12), xlabel="skew χ = ξβ/α", ylabel="tail weight ξ")
    ax.spines[["top", "right"]].set_visible(False)
