"""What a run does next, given its state and its checks; and what an interruption leaves."""

from types import SimpleNamespace

import numpy as np
import pytest

import ppl
from ppl.inference.mcmc import kept_draws, sampling
from ppl.inference.mcmc.run_control import (
    MAX_REGION_RESTARTS,
    MAX_RETUNES,
    RunAction,
    RunDecision,
    RunState,
    decide,
)
from ppl.inference.mcmc.verdict import Verdict

TAIL = [SimpleNamespace(isolated=False)]
ISLAND = [SimpleNamespace(isolated=True)]
SHORT = {"verdict": Verdict(["short"], 1.02)}
POOR = {"verdict": Verdict(["poor"], 1.2)}
APART = {"verdict": Verdict(["apart"], 3.0)}
DIVERGED = {"step_size_faults": ["diverged"]}
PASSING = {
    "verdict": Verdict(),
    "step_size_faults": [],
    "improper_faults": [],
    "uncomputable_faults": [],
    "plateau_faults": [],
    "frozen_faults": [],
    "unfound_mode_faults": [],
    "jumps_miss_a_tail": False,
    "regions_of_chains": [],
    "regions_seldom_crossed": [],
    "regions_with_missed": [],
    "unweighed_fault": lambda regions=(): "unweighed",
}


def decision(state, checks):
    return decide(RunState(**state), SimpleNamespace(**PASSING | checks))


@pytest.mark.parametrize(
    ("state", "checks", "action"),
    [
        ({}, SHORT, RunAction.DOUBLE),
        ({"can_double": False, "is_cut_short": True}, SHORT, RunAction.DOUBLE),
        ({}, POOR, RunAction.RETUNE_AND_DOUBLE),
        ({"retunes": MAX_RETUNES}, POOR, RunAction.DOUBLE),
        ({"may_warm_up": False}, POOR, RunAction.DOUBLE),
        ({}, DIVERGED, RunAction.SHRINK_STEPS),
        ({"has_fixed_length": True}, DIVERGED, RunAction.SHRINK_STEPS),
        ({"jumps_replace_nuts": True}, {"jumps_miss_a_tail": True}, RunAction.RESTORE_NUTS),
        ({"jumps_replace_nuts": True}, SHORT, RunAction.DOUBLE),
        ({"jumps_replace_nuts": True, "has_doubled": True}, SHORT, RunAction.RESTORE_NUTS),
        ({}, APART | {"regions_of_chains": ISLAND}, RunAction.ADD_REGIONS),
        ({}, SHORT | {"regions_seldom_crossed": TAIL}, RunAction.DOUBLE),
        ({"has_doubled": True}, SHORT | {"regions_seldom_crossed": TAIL}, RunAction.ADD_REGIONS),
        ({}, {"regions_with_missed": TAIL}, RunAction.ADD_REGIONS),
        ({"region_restarts": 1}, {"regions_with_missed": ISLAND}, RunAction.ADD_REGIONS),
    ],
)
def test_a_run_goes_on(state, checks, action):
    assert decision(state, checks).action is action


@pytest.mark.parametrize(
    ("state", "checks", "faults"),
    [
        ({}, {}, []),
        ({"region_restarts": 1}, {"regions_with_missed": TAIL}, []),
        ({"can_double": False}, SHORT | DIVERGED, ["short", "diverged"]),
        ({"can_double": False, "is_cut_short": True}, POOR, ["poor"]),
        ({"has_fixed_length": True, "is_cut_short": True}, SHORT, ["short"]),
        ({"has_fixed_length": True}, POOR, ["poor"]),
        ({"retunes": MAX_RETUNES}, DIVERGED, ["diverged"]),
        ({}, APART | {"improper_faults": ["improper"]}, ["improper", "apart"]),
        ({}, SHORT | {"uncomputable_faults": ["spike"]}, ["spike", "short"]),
        ({}, {"plateau_faults": ["spike"]}, ["spike"]),
        ({}, {"frozen_faults": ["frozen"]}, ["frozen"]),
        ({"has_hops": True, "has_doubled": True}, APART, ["unweighed", "apart"]),
        ({"region_restarts": MAX_REGION_RESTARTS}, {"regions_with_missed": ISLAND}, ["unweighed"]),
        ({}, {"unfound_mode_faults": ["more"]}, ["more"]),
        (
            {"may_warm_up": False},
            {"regions_with_missed": TAIL, "unfound_mode_faults": ["more"]},
            ["more"],
        ),
    ],
)
def test_a_run_stops(state, checks, faults):
    stop = decision(state, checks)
    assert (stop.action, list(stop.faults)) == (RunAction.STOP, faults)


def test_an_interruption_at_the_first_report_of_sampling_leaves_draws():
    def interrupt(stage, fraction):
        if stage == "sampling":
            raise KeyboardInterrupt

    model = ppl.parse("x ~ Laplace(0, 1)\ny ~ Logistic(x, 1)\nobserve y = 1")
    posterior = model.infer(seed=1, draws=10_000, thin=100_000, progress=interrupt)
    assert not posterior.converged
    assert posterior.to_dict()["interrupted"]
    assert np.isfinite(posterior["x"]).all() and posterior["x"].size > 0


def test_a_run_that_is_thinned_at_once_still_counts_as_doubled(monkeypatch):
    """As in a model so large that the first stretch fills the room for draws."""
    states = []

    def double_once(state, checks):
        states.append(state)
        return RunDecision(RunAction.DOUBLE) if len(states) == 1 else decide(state, checks)

    monkeypatch.setattr(kept_draws, "MAX_STORED", kept_draws.FIRST_DRAWS)
    monkeypatch.setattr(sampling, "decide", double_once)
    posterior = ppl.parse("x ~ Laplace(0, 1)\ny ~ Logistic(x, 1)\nobserve y = 1").infer(seed=1)
    assert posterior.to_dict()["thinned_by"] == 2
    assert [state.has_doubled for state in states] == [False, True]
