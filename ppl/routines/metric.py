"""The metric of the continuous block, as a change of coordinates.

    position = diag(scale) (I + V diag(stretch) V') y

In y the momentum is standard normal, so one integrator serves every metric: diagonal with no V,
dense with a full one, and of low rank in between. Stan's inverse metric is the covariance that this
map gives to a standard normal y.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, at
from ppl.routines.structs import Struct
from ppl.routines.vectors import add_multiple, copy, dot


class Metric(Struct):
    size: int
    scale: Doubles
    axes: Doubles  # V', [rank][size], orthonormal
    stretch: Doubles  # of each axis: its standard deviation, less 1
    rank: int = 0


def stretch_along_axes(metric: Metric, x: Doubles, out: Doubles) -> None:
    """out = (I + V diag(stretch) V') x"""
    size = metric.size
    copy(out, x, size)
    for r in range(metric.rank):
        axis = at(metric.axes, r * size)
        add_multiple(out, axis, metric.stretch[r] * dot(axis, x, size), size)


def whiten_gradient(metric: Metric, gradient: Doubles, out: Doubles, scratch: Doubles) -> None:
    """The gradient with respect to y, from that with respect to the position."""
    scale = metric.scale
    for k in range(metric.size):
        scratch[k] = scale[k] * gradient[k]
    stretch_along_axes(metric, scratch, out)
