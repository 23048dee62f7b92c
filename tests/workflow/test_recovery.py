"""Recovery and calibration, against a conjugate model's closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.workflow.recovery import Recovery, Replicate

MEAN = ppl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")


def test_recovery_of_a_conjugate_model(tmp_path):
    count = 40
    recovery = MEAN.recover(set={"N": 3}, datasets=count, seed=1, workers=1)
    found = recovery.figures["m"]
    assert found["rmse"] == pytest.approx(0.5, abs=5 * 0.5 / math.sqrt(2 * count))
    assert found["coverage90"] == pytest.approx(0.9, abs=5 * 0.3 / math.sqrt(count))
    exact_ranks = stats.norm(recovery.estimate["m"], 0.5).cdf(recovery.truth["m"])
    assert recovery.rank["m"] == pytest.approx(exact_ranks, abs=6 * 0.5 / math.sqrt(4000))
    assert recovery.converged
    assert recovery.save(tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_recovery_at_a_given_truth_and_miscalibration():
    recovery = MEAN.recover(set={"N": 3}, truth={"m": 4}, datasets=10, seed=1, workers=1)
    assert recovery.truth["m"].tolist() == [4] * 10
    assert recovery.figures["m"]["bias"] == pytest.approx(-1, abs=5 * math.sqrt(3 / 16 / 10))
    skewed = [Replicate(["m"], np.array([[u], [u], [u**3]]), None) for u in np.linspace(0, 1, 99)]
    assert "not calibrated: m" in Recovery(skewed, 0, from_prior=True).warnings[0]
