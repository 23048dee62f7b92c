"""What a result shows of evidence, data and probabilities, and what it leaves out."""

import numpy as np
import pytest

import ppl
from ppl.errors import Error


def test_a_number_has_no_probability():
    posterior = ppl.parse("b ~ Normal(0, 1)\nz ~ Bernoulli(0.25)").infer(seed=1)
    with pytest.raises(Error, match="b > 0"):
        posterior.prob("b")
    assert posterior.prob("z * z") == pytest.approx(0.25)


def test_predictive_curves_fade_out_but_stop_at_a_bound():
    rng = np.random.default_rng(1)
    model = ppl.parse("data y[N]\nr ~ Gamma(2, 2)\ny ~ Exponential(r)")
    figure = model.infer({"y": rng.exponential(size=36)}, seed=1).plot("predictive")
    ((x, y),) = (line.get_data() for line in figure.axes[0].lines if line.get_label() == "observed")
    assert x[0] >= 0 and y[0] > y.max() / 2
    assert y[-1] < y.max() / 100


def test_values_that_are_read_are_not_called_unused():
    text = "data y[N] = [1, 2, 3]\nb ~ Normal(0, 1)\nfor t in 2..N: y[t] ~ Normal(b * y[t-1], 1)"
    assert ppl.parse(text).infer().warnings == []


def test_no_evidence_has_no_figure():
    assert "log evidence" not in str(ppl.parse("z ~ Bernoulli(0.5)").infer())
    assert "log evidence: -0.6931" in str(ppl.parse("z ~ Bernoulli(0.5)\ncondition z").infer())
