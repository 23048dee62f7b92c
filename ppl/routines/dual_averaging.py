"""Tuning the step size of NUTS by dual averaging (Hoffman & Gelman 2014, section 3.2).

After transition t, whose mean acceptance probability was `accept_stat`:

    h_bar        += (target_accept - accept_stat - h_bar) / (t + t0)
    log_step      = mu - sqrt(t) / gamma * h_bar
    log_step_bar += t^-kappa * (log_step - log_step_bar)

Warm-up steps by exp(log_step), and sampling by exp(log_step_bar).
"""

from __future__ import annotations

from math import exp, sqrt

from ppl.routines.structs import Struct

GAMMA = 0.1  # twice the paper's: windows here are short, so the step must swing less
T0 = 10  # damps the first iterations
KAPPA = 0.75  # how fast the average forgets
MIN_LOG_STEP = -60.0  # so that the step never underflows to zero


class DualAveraging(Struct):
    target_accept: float
    mu: float = 0.0  # what the log step is shrunk towards
    h_bar: float = 0.0  # the mean shortfall of acceptance
    log_step_bar: float = 0.0
    iteration: float = 0.0


def next_step_size(averaging: DualAveraging, accept_stat: float) -> float:
    averaging.iteration += 1
    t = averaging.iteration
    averaging.h_bar += (averaging.target_accept - accept_stat - averaging.h_bar) / (t + T0)
    log_step = averaging.mu - sqrt(t) / GAMMA * averaging.h_bar
    averaging.log_step_bar += t**-KAPPA * (log_step - averaging.log_step_bar)
    return exp(max(log_step, MIN_LOG_STEP))
