"""Comparison within each group, the models' shares, and the choice of criterion."""

import itertools
import json
import math

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import special, stats

import ppl
from ppl.cli import main
from ppl.workflow.compare import comparison, population_shares

TEXTS = {
    "guesses": "data right[N]\nright ~ Bernoulli(0.5)",
    "knows": "data right[N]\np ~ Beta(1, 1)\nright ~ Bernoulli(p)",
}
MODELS = {name: ppl.parse(text) for name, text in TEXTS.items()}
TRIALS = 10
HITS = np.array([10, 5, 9, 10])
DATA = {
    "subject": np.repeat(["a", "b", "c", "d"], TRIALS).tolist(),
    "right": (np.arange(TRIALS) < HITS[:, None]).ravel(),
}
LOG_EVIDENCE = np.transpose(
    [np.full(4, TRIALS * math.log(0.5)), special.betaln(1 + HITS, 1 + TRIALS - HITS)]
)


def by_enumeration(log_evidence):
    """Over every assignment of models to subjects: the Dirichlets' shapes, and their weights."""
    subjects, models = log_evidence.shape
    assignments = np.array(list(itertools.product(range(models), repeat=subjects)))
    shapes = 1 + np.eye(models)[assignments].sum(1)
    logs = log_evidence[range(subjects), assignments].sum(1) + special.gammaln(shapes).sum(1)
    return shapes, special.softmax(logs)


def test_two_models_against_closed_forms():
    found = ppl.compare(MODELS, DATA, by="subject", seed=1)
    assert found.converged and list(found.figures) == ["knows", "guesses"]
    by_subject = [found.groups[s]["models"]["knows"]["log_evidence"] for s in "abcd"]
    assert_close(by_subject, LOG_EVIDENCE[:, 1])
    shapes, weights = by_enumeration(LOG_EVIDENCE)
    row = found.figures["knows"]
    assert_close(row["share"], weights @ shapes[:, 1] / 6)
    assert_close(row["exceedance"], weights @ stats.beta.cdf(0.5, *shapes.T), atol=1e-9)
    assert_close(row["log_evidence"], LOG_EVIDENCE[:, 1].sum())
    assert row["best_in"] == 3

    alone = ppl.compare(MODELS, DATA, where="subject == b", seed=1)
    assert found["b"].figures == alone.figures == found.groups["b"]["models"]
    differences = [found.groups[s]["models"]["guesses"]["elpd_loo"] for s in "abcd"] - np.array(
        [found.groups[s]["models"]["knows"]["elpd_loo"] for s in "abcd"]
    )
    assert_close(found.figures["guesses"]["difference_se"], 4 * stats.sem(differences))


def test_three_models_against_enumeration():
    rng = np.random.default_rng(1)
    log_evidence = rng.normal(size=(6, 3)) * 2 - 1000
    found = population_shares.population_shares(log_evidence, seed=1)
    shapes, weights = by_enumeration(log_evidence)
    assert_close(found.mean, weights @ shapes / 9)
    gammas = rng.gamma(shapes[rng.choice(len(shapes), 200_000, p=weights)])
    assert_close(found.exceedance, np.bincount(gammas.argmax(1)) / len(gammas), atol=0.005)
    assert_close(found.sd, (gammas / gammas.sum(1, keepdims=True)).std(0), atol=0.002)


def test_evidence_that_tells_nothing_leaves_the_prior():
    found = population_shares.population_shares(np.zeros((300, 2)), seed=1)
    assert_close(found, [[0.5, 0.5], [12**-0.5] * 2, [0.5, 0.5]], atol=1e-9)


def test_too_many_counts_are_thinned_with_little_error(monkeypatch):
    log_evidence = np.sort(np.random.default_rng(2).normal(size=(24, 5)), axis=0)
    log_evidence[:12, 0] += 3
    exact = population_shares.population_shares(log_evidence, seed=1)
    monkeypatch.setattr(population_shares, "MAX_COUNTS", 2000)
    thinned = population_shares.population_shares(log_evidence, seed=1)
    assert 0 < np.abs(np.subtract(thinned, exact)).max() < 0.02


def test_one_criterion_computes_nothing_of_the_other(monkeypatch):
    monkeypatch.setattr(comparison, "evidence_of", None)
    found = ppl.compare(MODELS, DATA, criterion="loo", seed=1)
    assert found.ranked_by == "elpd_loo" and "evidence" not in str(found)
    grouped = ppl.compare(MODELS, DATA, by="subject", criterion="loo", seed=1)
    assert grouped.ranked_by == "elpd_difference" and not grouped.warnings
    monkeypatch.undo()
    monkeypatch.setattr(ppl.Posterior, "loo", None)
    found = ppl.compare(MODELS, DATA, criterion="evidence")
    assert found.ranked_by == "log_evidence" and "elpd" not in str(found)


@pytest.mark.parametrize("fault", [ppl.Error("no luck"), np.linalg.LinAlgError(), MemoryError()])
def test_a_failed_evidence_blanks_only_what_rests_on_it(fault, monkeypatch):
    evidence_of = comparison.evidence_of

    def failing(posterior):
        if "p" in posterior and posterior.mean("p") == pytest.approx(0.5):  # subject b
            raise fault
        return evidence_of(posterior)

    monkeypatch.setattr(comparison, "evidence_of", failing)
    found = ppl.compare(MODELS, DATA, by="subject", seed=1, workers=1)
    knows, guesses = found.figures["knows"], found.figures["guesses"]
    assert found.converged and found.ranked_by == "elpd_difference"
    assert np.isnan([knows["log_evidence"], knows["share"], guesses["exceedance"]]).all()
    assert_close(guesses["log_evidence"], LOG_EVIDENCE[:, 0].sum())
    assert found.groups["a"]["models"]["knows"]["probability"] > 0.9
    assert found.warnings[-1] == "no shares, since the models have no probabilities in b"


def test_a_group_that_cannot_be_fitted_fails_the_comparison():
    right = np.where(np.arange(40) == 25, 2, DATA["right"])
    found = ppl.compare(MODELS, DATA | {"right": right}, by="subject", seed=1)
    assert not found.converged and found.ranked_by is None
    assert "impossible" in found.groups["c"]["error"] and "subject = c" in str(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "waic"}, "no criterion `waic`"),
        ({"criterion": "evidence", "leave_out": "subject"}, "leaves nothing out"),
        ({"by": "subject", "leave_out": "subject"}, "no other to leave out"),
        ({"by": "subjet"}, "no column"),
        ({"workers": 2}, "only a comparison `by` groups"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.compare(MODELS, DATA, **options)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in TEXTS.items():
        (tmp_path / f"{name}.ppl").write_text(text)
    rows = (f"{subject},{right:d}" for subject, right in zip(*DATA.values()))
    (tmp_path / "trials.csv").write_text("\n".join(["subject,right", *rows]))
    command = "compare knows.ppl guesses.ppl --data trials.csv --by subject --criterion evidence"
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--where", "subject != d", "--json", "--out", "table.csv"])
    assert list(json.loads(capsys.readouterr().out)["groups"]) == ["a", "b", "c"]
    lines = (tmp_path / "table.csv").read_text().splitlines()
    assert lines[0].startswith("subject,model,elpd_loo") and len(lines) == 7
