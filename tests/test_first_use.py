"""The slips of a first day with ppl: each gets the right answer or a message that helps."""

from pathlib import Path

import numpy as np
import pytest

import ppl
from ppl.cli import main
from ppl.errors import Error
from ppl.syntax.formatter import format_program
from ppl.syntax.parser import parse_program
from ppl.workflow.many_fits import failures
from ppl.workflow.parallel import UNFINISHED

COIN = "data hit[N]\np ~ Beta(1, 1)\nhit ~ Bernoulli(p)\n"
WEIGHTED = "data hit[N], w[K]\np ~ Beta(sum(w), 1)\nhit ~ Bernoulli(p)\n"
GROUPS = "data y[N], g[N]: G\nfor c in G: a[c] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)\n"
FILES = {
    "coin.ppl": COIN,
    "empty.ppl": "",
    "scale.ppl": "data y = 1\ns ~ HalfNormal(1)\ny ~ Normal(0, s)\n",
    "line.bug": "model { for (i in 1:N) { y[i] ~ dnorm(b * x[i], 1) } b ~ dnorm(0, 1) }",
    "line.csv": "x,y\n1,1\n2,2\n3,3\n",
    "t.csv": "hit,s,ok\n1,a,yes\n0,b,no\n1,b,yes\n",
    "u.csv": "hit\n0\n0\n",
    "negative.json": '{"s": -1}',
    "long.json": '{"s": [1, 2]}',
    "text.json": '{"s": "x"}',
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("run coin.ppl --data t.csv --where hit=1", 2, "write `==`"),
        ("run coin.ppl --data t.csv --where (hit)in[1,2]", 2, "x == 1 or x == 2"),
        ("run coin.ppl t.csv", 2, "--data FILE"),
        ("run t.csv", 2, "is a data file"),
        ("run fit.nc", 2, "load_posterior"),
        ("run coin.ppl --data t.csv --data u.csv", 2, "pass their folder"),
        ("run coin --out r.json", 2, "--json > r.json"),
        ("check empty.ppl", 2, "has no statement"),
        ("run scale.ppl --init negative.json", 2, "initial value -1 of `s`"),
        ("run scale.ppl --init long.json", 2, "has 1 element, but 2"),
        ("run scale.ppl --init text.json", 2, "initial value of `s`"),
        ("run coin --query bias,next_toss", 0, "next_toss  P(true)"),
        ("run coin.ppl --data t.csv --by s", 0, "mean ± sd\n"),
        ("run coin.ppl --data u.csv --data line.csv --by x", 2, "chooses nothing"),
        ("run coin.ppl --data t.csv --where ok==yes", 0, "Beta(3, 1)"),
        ("convert line.bug --data line.csv --set N=3", 0, "Normal("),
        ("run line.bug --data line.csv --set N=1", 0, "y (1 of 3 values)"),
        ("check line.bug --data line.csv --set N=1", 0, "no `~` covers 2 of the 3"),
    ],
)
def test_what_a_command_says(capsys, command, status, words):
    with pytest.raises(SystemExit) as ended:
        main(command.split())
    assert words in "".join(capsys.readouterr())
    assert ended.value.code == status


def test_a_number_has_no_probability():
    posterior = ppl.parse("b ~ Normal(0, 1)\nz ~ Bernoulli(0.25)").infer(seed=1)
    with pytest.raises(Error, match="b > 0"):
        posterior.prob("b")
    assert posterior.prob("z * z") == pytest.approx(0.25)


def test_a_file_name_is_no_model():
    with pytest.raises(Error, match=r"ppl\.load"):
        ppl.parse("coin.ppl")


def test_predictive_curves_fade_out_but_stop_at_a_bound():
    rng = np.random.default_rng(1)
    model = ppl.parse("data y[N]\nr ~ Gamma(2, 2)\ny ~ Exponential(r)")
    figure = model.infer({"y": rng.exponential(size=36)}, seed=1).plot("predictive")
    ((x, y),) = (line.get_data() for line in figure.axes[0].lines if line.get_label() == "observed")
    assert x[0] >= 0 and y[0] > y.max() / 2
    assert y[-1] < y.max() / 100


def test_an_interruption_is_one_line():
    troubles = [None] * 3 + [str(UNFINISHED)] * 47
    assert failures(["a"] * 50, troubles, "fit") == ["interrupted after 3 of 50 fits"]


def test_values_that_are_read_are_not_called_unused():
    text = "data y[N] = [1, 2, 3]\nb ~ Normal(0, 1)\nfor t in 2..N: y[t] ~ Normal(b * y[t-1], 1)"
    assert ppl.parse(text).infer().warnings == []


def test_a_bugs_loop_follows_the_new_rows():
    fit = ppl.load("line.bug").infer("line.csv", set={"N": 3}, seed=1)
    assert fit.predict({"x": [0, 15]}).mean("y") == pytest.approx([0, 14], abs=0.6)


def test_filtering_with_a_prediction():
    result = ppl.parse(COIN + "next ~ Bernoulli(p)").filter("t.csv")
    assert result.mean("next") == pytest.approx([2 / 3, 2 / 4, 3 / 5])
    with pytest.raises(Error, match="not available on a filtered result"):
        result.predict()


def test_an_array_that_is_as_long_by_chance_keeps_its_rows():
    model, w = ppl.parse(WEIGHTED), {"w": [1, 2, 3]}
    assert model.infer(["t.csv", w], where="s == b").mean("p") == pytest.approx(7 / 9)
    with pytest.raises(Error, match="could be those of K or N"):
        model.infer({"hit": [1, 0, 1], "s": [1, 2, 2], **w}, where="s == 2")


def test_labels_keep_their_numbers_in_every_group():
    model = ppl.parse("data y[N], g[N]: G\nd ~ Normal(0, 1)\ny ~ Normal(d * (g == hard), 1)")
    fits = model.infer_each({"y": [5, 4], "g": ["easy", "hard"]}, by="g")
    assert [fits[g].mean("d") for g in fits] == pytest.approx([0, 2])


def test_a_new_label_is_named():
    fit = ppl.parse(GROUPS).infer({"y": [5, 4], "g": ["easy", "hard"]}, seed=1)
    predicted = fit.predict({"g": ["Easy"]})
    assert "no data for Easy" in predicted.plan[-1].why
    assert "`easy`, `Easy`" in predicted.warnings[0]


def test_dates_and_ranges_are_labels():
    pd = pytest.importorskip("pandas")
    days, ranges = pd.to_datetime(["2024-01-02", "2024-01-03"]), pd.cut([1, 3], [0, 2, 4])
    for column, label in ((days, "2024-01-02"), (ranges, "(0, 2]")):
        fit = ppl.parse(GROUPS).infer(pd.DataFrame({"y": [5, 4], "g": column}))
        assert fit.variables[0].axes[0].labels[0] == label


def test_a_bracketed_function_of_data_is_observed():
    text = "data r[N] = [1, 2, 1]\np ~ Beta(1, 1)\nfor i in 1..N: (r[i] == 1) ~ Bernoulli(p)\n"
    for form in (text, format_program(parse_program(text))):
        assert ppl.parse(form).infer(seed=1).mean("p") == pytest.approx(3 / 5)


def test_no_evidence_has_no_figure():
    assert "log evidence" not in str(ppl.parse("z ~ Bernoulli(0.5)").infer())
    assert "log evidence: -0.6931" in str(ppl.parse("z ~ Bernoulli(0.5)\ncondition z").infer())


@pytest.mark.parametrize(("power", "proper"), [(1, False), (0.3, True)])
def test_smc_tells_an_improper_posterior(power, proper):
    result = ppl.parse(f"x ~ Uniform(0, 1)\nfactor -{power} * log(x)").infer(method="smc", seed=1)
    assert result.converged == proper
    assert any("improper" in warning for warning in result.warnings) != proper


def test_a_high_pareto_k_fails_only_if_the_tails_matter():
    x = np.linspace(-2, 2, 60)
    data = {"x": x, "y": np.arange(60) * 0.618 % 1 < 1 / (1 + np.exp(0.5 - 1.2 * x))}
    model = ppl.parse(
        "data x[N], y[N]\na ~ Normal(0, 2)\nb ~ Normal(0, 2)\ny ~ Bernoulli(sigmoid(a + b * x))"
    )
    fits = [model.infer(data, method="vi", seed=seed) for seed in range(12)]
    assert all(fit.converged for fit in fits)
    assert any("wider draws" in fit.details.get("note", "") for fit in fits)
    heavy = ppl.parse("data y = 0\nm ~ Normal(0, 100)\ny ~ StudentT(2, m, 1)")
    assert not any(heavy.infer(method="vi", seed=seed).converged for seed in range(1, 5))
