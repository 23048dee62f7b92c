"""The summary as text: its digits, and how it fits the page."""

import numpy as np
import pytest
from synthetic_results import hostile, sampled, variable

from ppl.results.digits import number, probability
from ppl.results.posterior import Posterior
from ppl.variables import Axis, Marginals

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:ppl")


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (1.23456, 0.2, "1.235"),
        (1e9 + 0.3, 0.01, "1000000000.3000"),
        (-1e-9, 1, "0.00"),
        (12345.678, 500, "12346"),
        (1.2345e-300, 2e-301, "1.234e-300"),
        (3e20, 1e20, "3.00e+20"),
        (3, 0, "3"),
        (np.inf, 1, "inf"),
        (np.nan, 1, ""),
    ],
)
def test_digits_follow_the_uncertainty(value, spread, text):
    assert number(value * (1 - 1e-15), spread) == text


def test_near_certainty_is_not_shown_as_certainty():
    assert list(map(probability, [0, 2e-5, 0.99999, 1])) == ["0.000", "2.0e-05", ">0.999", "1.000"]


def test_text_summary():
    text = str(sampled(warnings=["chains did not mix"]))
    for part in ("4 chains of 200 draws", "P(true) = 0.890", "34 more of z", "z[40]", "█"):
        assert part in text
    for part in ("observed: y (29 values)", "no closed form", "warning: chains did not mix"):
        assert part in text
    assert "z[20]" in str(sampled().summary(rows=None))


def test_text_fits_the_page_and_holds_no_control_characters():
    x = variable("x", Axis(2, "L", ("\x1b[2J\n", "long " * 40)))
    draws = {"x": np.random.default_rng(0).normal(1e17, 1e3, (2, 50, 2))}
    wide = Posterior(method="mcmc", seed=1, variables=[x], draws=draws, warnings=["word " * 90])
    for post in (wide, hostile(), sampled()):
        assert max(map(len, str(post).splitlines())) <= 100
        assert "\x1b" not in str(post)
    assert "<script" not in hostile()._repr_html_()


def test_a_million_exact_marginals_are_cut_short():
    zeros = np.zeros(10**6)
    known = {"x": Marginals(zeros, zeros, np.broadcast_to(0.0, (10**6, 3)))}
    post = Posterior(method="exact", seed=1, variables=[variable("x", 10**6)], marginals=known)
    assert "999,994 more of x" in str(post)
