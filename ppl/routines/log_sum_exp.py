"""The step that the forward algorithm and the junction tree share: a sum, or a maximum, in logs."""

from __future__ import annotations

from math import exp, inf, log

from ppl.routines.abi import Doubles, inline

LOG_UNDERFLOW = -745.0  # exp of anything less is zero in double precision


@inline
def exponentiate(logs: Doubles, count: int, maximise: bool) -> float:
    """Overwrite logs with the weights exp(log - maximum), and return log(sum of exp(log)).

    To `maximise` is to give the first maximum all the weight. That maximum has weight 1 even if it
    is -inf, so the weights can always be normalised. A NaN has no weight.
    """
    maximum = -inf
    best = 0
    for k in range(count):
        if logs[k] > maximum:
            maximum = logs[k]
            best = k
    total = 0.0
    for k in range(count):
        if k == best:
            weight = 1.0
        elif not maximise and logs[k] > maximum + LOG_UNDERFLOW:
            weight = exp(logs[k] - maximum)
        else:
            weight = 0.0
        logs[k] = weight
        total += weight
    return maximum if total == 1 else maximum + log(total)
