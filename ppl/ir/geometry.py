"""The kinds of space in which a random variable lies."""

from enum import StrEnum


class Geometry(StrEnum):
    """With the bounds of the support, this decides a variable's transform."""

    INTERVAL = "interval"  # between a lower and an upper bound, which may be infinite
    CIRCLE = "circle"
    ORDERED = "ordered"  # an element of an increasing vector
    SIMPLEX = "simplex"
    COVARIANCE = "covariance"
    CORRELATION = "correlation"
