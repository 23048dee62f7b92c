"""`(choice, time) ~ ...`: its likelihood under each combinator, its blanks, and its predictions."""

import re

import numpy as np
import pytest
from engine_helpers import assert_close, assert_means
from scipy import integrate, stats

import ppl
from ppl.syntax.formatter import format_program
from ppl.syntax.parser import parse_program

NA = np.nan
RACE = "Race([Wald(mean, 2), Wald(1.5, 2)])"
PRIOR = "data c[N], t[N]\nfast ~ Bernoulli(0.5)\nmean = 0.6 if fast else 1.2\n"
MEANS = np.array([1.2, 0.6])


def wald(mean):
    return stats.invgauss(mean / 2, scale=2)


def race(c, t, mean=MEANS):
    """The density of RACE for each mean. A blank choice is summed over."""
    first, second = wald(mean), wald(1.5)
    return (c != 2) * first.pdf(t) * second.sf(t) + (c != 1) * second.pdf(t) * first.sf(t)


def unfinished(t):
    return wald(MEANS).sf(t) * wald(1.5).sf(t)


def wins_after(c, start):
    nodes, weights = np.polynomial.legendre.leggauss(200)
    return 10 * weights @ race(c, start + 10 * (nodes[:, None] + 1))


def guess(c, t):
    return (t < 2) / 2 * (1 if np.isnan(c) else 0.5)


LIKELIHOODS = {
    RACE: race,
    f"Affine({RACE}, 0.1, 2)": lambda c, t: race(c, (t - 0.1) / 2) / 2,
    f"Truncated({RACE}, upper=3)": lambda c, t: race(c, t) / (1 - unfinished(3)),
    f"Censored({RACE}, upper=2.5)": lambda c, t: race(c, t) if t < 2.5 else unfinished(t),
    f"Mixture([0.9, 0.1], [{RACE}, Uniform(0, 2)])": lambda c, t: (
        0.9 * race(c, t) + 0.1 * guess(c, t)
    ),
    f"{RACE} if fast else Uniform(0, 4)": lambda c, t: [guess(c, t / 2) / 2, race(c, t)[1]],
}


@pytest.mark.parametrize("law", LIKELIHOODS)
def test_the_likelihood_of_trials_whose_choices_may_be_blank(law):
    c, t = [1, 2, NA, 1, NA, NA], [0.4, 0.9, 0.7, 2.2, 2.5, NA]
    post = ppl.parse(f"{PRIOR}(c, t) ~ {law}\nquery fast").infer({"c": c, "t": t})
    each = np.prod([LIKELIHOODS[law](*trial) for trial in zip(c[:-1], t[:-1])], 0)
    assert_close(post.log_evidence, np.log(each.mean()))
    assert_close(post.mean("fast"), each[1] / each.sum())


def test_a_choice_counts_where_its_time_is_blank_or_cut_off():
    model = ppl.parse(f"{PRIOR}(c, t) ~ Censored({RACE}, upper=1)")
    post = model.infer({"c": [2, 2, NA, NA], "t": [NA, 1, 1, 0.3]}, seed=1)
    each = wins_after(2, 0) * wins_after(2, 1) * unfinished(1) * race(NA, 0.3)
    fast = each / each.sum()
    wanted = {
        "fast": fast[1],
        "c[3]": 1 + fast @ (wins_after(2, 1) / unfinished(1)),
        "c[4]": 1 + fast @ (race(2, 0.3) / race(NA, 0.3)),
    }
    assert_means(post, wanted)


def test_the_mode_counts_a_missed_deadline_by_its_mass():
    model = ppl.parse("""
data c[N], t[N]
rate[1..2] ~ Uniform(0, 10)
(c, t) ~ Censored(Race([Exponential(rate[1]), Exponential(rate[2])]), upper=1)
""")
    times = [0.2, 0.3, 0.5, 1, 1]
    post = model.infer({"c": [1, 1, 2, NA, NA], "t": times}, method="map", seed=1)
    assert_close(post.mean("rate"), np.array([2, 1]) / sum(times), 1e-5)
    with pytest.raises(ppl.Error, match="cannot use a choice whose time is cut off"):
        model.infer({"c": [1, 1, 2, 2, NA], "t": times}, method="map", seed=1)


def test_a_blank_or_cut_off_time_is_integrated_out_of_its_trials_score():
    model = ppl.parse("""
data c[4] = [1, 2, 2, 1], t[4] = [0.5, NA, 1, 0.2]
share ~ Beta(2, 2)
(c, t) ~ Censored(Race([Exponential(share), Exponential(1 - share)]), upper=1)
""")
    # Each choice is one of four tosses of a coin, and each time is Exponential(1).
    wanted = 4 * np.log(3 / 7) - (0.5 + 1 + 0.2)
    assert_close(model.infer(seed=1).loo().elpd, wanted, atol=0.08)


def test_a_choice_and_its_time_are_drawn_together():
    law = f"Censored(Mixture([0.8, 0.2], [{RACE}, Uniform(0, 2)]), upper=1.5)"
    drawn = ppl.parse(f"mean = 0.6\n(c, t) ~ {law}").simulate(n=20_000, seed=1)
    for c, end in [(1, 0.4), (2, 0.4), (2, 1.2)]:
        share = 0.8 * integrate.fixed_quad(lambda t, c=c: race(c, t, 0.6), 0, end, n=60)[0]
        share += 0.2 * end / 4
        count = np.sum((drawn["c"] == c) & (drawn["t"] < end))
        assert stats.binomtest(count, 20_000, share).pvalue > 1e-6
    assert drawn["t"].max() == 1.5


@pytest.fixture(scope="module")
def fitted():
    model = ppl.parse(f"{PRIOR}for i in 1..N: (c[i], t[i]) ~ {RACE}")
    return model.infer({"c": [1, 2, NA, 1], "t": [0.4, 0.9, 0.7, 0.8]}, seed=1)


def test_a_trial_is_left_out_whole(fitted):
    each = np.array([race(c, t) for c, t in zip([1, 2, NA, 1], [0.4, 0.9, 0.7, 0.8])])
    wanted = np.log(each.prod(0).sum() / (each.prod(0) / each).sum(1))
    assert_close(fitted.loo().pointwise, wanted, atol=0.03)


@pytest.mark.parametrize("new", [None, {"c": [2, 2], "t": [5, 5]}, {"N": 2}])
def test_both_halves_are_predicted_even_if_they_are_supplied(fitted, new):
    predicted = fitted.predict(new)
    fast = fitted.mean("fast")
    second_wins = [1 - fast, fast] @ wins_after(2, 0)
    assert abs(predicted.mean("c[1]") - 1 - second_wins) < 5 * 0.5 / np.sqrt(4000)
    assert predicted.mean("t[1]") < 1


def test_a_learner_is_predicted_from_its_record_with_each_choice_beside_its_own_time():
    model = ppl.parse("""
data c[N] = [1, 2, 1], t[N] = [0.5, 2.5, 0.5]
lean ~ Bernoulli(0.5)
for i in 1..N:
    late = 0 if i == 1 else c[i - 1] - 1
    (c[i], t[i]) ~ Race([Uniform(0, 4 + lean), Uniform(2 - late, 3)])
""")
    predicted = model.infer(seed=1).predict()
    c, t = predicted["c"], predicted["t"]
    assert t[..., 1][c[..., 1] == 2].min() > 2
    assert 1 < t[..., 2][c[..., 2] == 2].min() < 1.1


def test_the_onset_is_kept_below_each_subjects_least_time():
    post = ppl.parse("""
data s[N] = [1, 1, 2, 2], up[N] = [1, 0, 1, 1], t[N] = [0.5, 0.03, 0.9, 0.6]
onset[1..2] ~ LogNormal(-1, 0.3)
(up, t) ~ Wiener(1, 1, 0.5, onset[s])
""").infer(seed=1)
    assert post.converged
    assert (post["onset"] < [0.03, 0.6]).all() and post.mean("onset[2]") > 0.3


def test_the_winner_may_have_labels_with_no_order():
    model = ppl.parse("""
data key[N]: Key, t[N]
fast ~ Bernoulli(0.5)
for i in 1..N: (key[i], t[i]) ~ Race([Exponential(1 + fast * (k == "left")) for k in Key])
""")
    post = model.infer({"key": ["right", "left", "left"], "t": [0.2, 0.3, 0.5]})
    assert_close(post.mean("fast"), 4 / (4 + np.e))


def test_a_race_of_arrays_is_a_race_for_each_element():
    model = ppl.parse("data x[N]\n(c, t) ~ Race([Uniform(x, x + 1), Uniform(2, 3)])")
    assert model.simulate({"x": [0, 5, 0]}, seed=1)["c"].tolist() == [1, 2, 1]


def test_the_number_of_runners_may_differ_by_row():
    model = ppl.parse("""
data K[N], c[N], t[N]
for i in 1..N:
    (c[i], t[i]) ~ Mixture([0.5, 0.5], [Race([Exponential(k) for k in 1..K[i]]), Uniform(0, 1)])
fast ~ Bernoulli(0.5)
query fast
""")
    post = model.infer({"K": [2, 3, 2], "c": [2, 1, NA], "t": [0.5, 0.5, 0.5]})
    each = [2 * np.exp(-1.5) + 1 / 2, np.exp(-3) + 1 / 3, 3 * np.exp(-1.5) + 1]
    assert_close(post.log_evidence, np.log(np.prod(each) / 8))
    drawn = model.simulate({"K": [2, 3]}, n=500, seed=1, query="c")
    assert drawn["c"].max(0).tolist() == [2, 3]
    with pytest.raises(ppl.Error, match=r"`c\[1\]` is 3, which is impossible"):
        model.infer({"K": [2, 3], "c": [3, 3], "t": [0.5, 0.5]})


def test_a_choice_may_be_computed_from_labels_with_blanks():
    model = ppl.parse("""
data key[N]: Key, t[N]
data upper[N] = [NA if missing(key[i]) else key[i] == "right" for i in 1..N]
(upper, t) ~ Censored(Wiener(1, 1, 0.5, 0), upper=2)
""")
    post = model.infer({"key": ["right", None, "left"], "t": [0.5, 2, 0.4]}, seed=1)
    assert_close(post.observed["upper"][1], [1, NA, 0])
    assert_means(post, {"upper[2]": 1 / (1 + np.exp(-1))})


def test_the_halves_depend_on_each_other():
    assert not ppl.parse("(up, t) ~ Wiener(1, 1, 0.3, 0)").d_separated("up", "t")


def test_a_pair_is_printed_as_it_is_written():
    text = "(up[1], t[1]) ~ Wiener(1, 1, 0.5, 0)\n"
    assert format_program(parse_program(text)) == text


WIENER = "Wiener(1, 1, 0.5, 0.2)"
FAULTS = {
    f"t ~ {WIENER}": "needs a pair on its left",
    f"log(t) ~ Affine({WIENER}, -9, 1)": "needs a pair on its left",
    "(c, t) ~ Normal(0, 1)": "needs a distribution of a choice and a time",
    "(c, t) ~ MvNormal([0, 0], eye(2))": "needs a distribution of a choice and a time",
    "(c, t) ~ 3": "`~` needs a distribution",
    f"(c, c) ~ {WIENER}": "cannot be both the choice and the time",
    f"(c, t[1]) ~ {WIENER}": "a pair has one choice for each time",
    f"(t, c) ~ {WIENER}": r"`t\[1\]` is 0.5, which is impossible",
    f"(c, t) ~ {RACE}": r"`c\[2\]` is 0, which is impossible",
    "(c, t) ~ Wiener(1, 1, 0.5, 0.5)": r"`t\[1\]` is 0.5, which is impossible",
    "(c, t) ~ Wiener(2, 1, 1, 0)": "strictly between 0 and 1",
    f"(c, t) ~ Censored({WIENER}, upper=0.6)": r"`t\[2\]` is 0.8, which is impossible",
    f"(c, t) ~ Mixture([0.5, 0.5], [{WIENER}, {RACE}])": "must have the same choices",
    f"(c, t) ~ Mixture([0.5, 0.5], [{WIENER}, Poisson(1)])": "both masses and a density",
    f"end ~ Uniform(2, 3)\n(c, t) ~ Censored({WIENER}, upper=end)": "must be data",
    "(c, t) ~ Race([Poisson(1), Poisson(2)])": "so that no two runners tie",
    "(c, t) ~ Race(Wald(1, 1))": "takes a list of distributions",
    f"(c, t) ~ {WIENER}\ndo t[1] = 1": "must set both halves",
    f"enum Key = {{a, b}}\ndata k[2]: Key = [a, a]\n(k, t) ~ {WIENER}": "`k` has labels",
    f"model m():\n    (a, b) ~ {WIENER}": "an inner model cannot have a pair",
    "t ~ Ballistic(2, 1, 1, 1)": "at least `span`",
}


@pytest.mark.parametrize("text", FAULTS)
def test_faults(text):
    with pytest.raises(ppl.Error) as caught:
        ppl.parse(f"data c[2] = [1, 0], t[2] = [0.5, 0.8]\nmean = 1\n{text}").infer(seed=1)
    assert re.search(FAULTS[text], str(caught.value))


def test_what_if_cannot_change_a_pair():
    model = ppl.parse("data v = 1, c = 1, t = 0.5\n(c, t) ~ Wiener(1, v, 0.5, 0)")
    with pytest.raises(ppl.Error, match="cannot change the distribution of a pair"):
        model.infer(what_if={"v": 2}, seed=1)


def test_a_diffusion_and_a_race_compare_though_they_code_their_choices_apart():
    data = {"up": [1, 0, 1, 0], "t": [0.5, 0.9, 0.7, 1.1], "c": [1, 2, 1, 2]}
    diffusion = ppl.parse("data up[N], t[N]\nv ~ Bernoulli(0.5)\n(up, t) ~ Wiener(1, v, 0.5, 0)")
    models = {"race": ppl.parse(f"{PRIOR}(c, t) ~ {RACE}"), "diffusion": diffusion}
    figures = ppl.compare(models, data, seed=1).figures
    wanted = np.prod([race(c, t) for c, t in zip(data["c"], data["t"])], 0).mean()
    assert_close(figures["race"]["log_evidence"], np.log(wanted))
    assert figures["race"]["probability"] > 0.5 and figures["diffusion"]["elpd_difference"] < 0
    with pytest.raises(ppl.DataError, match="observed data differ"):
        ppl.compare(models, data | {"c": [1, 2, 2, 2]}, seed=1)
