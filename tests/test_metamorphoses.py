"""Changes to a program or a question that must not move the answer: one program for each."""

import itertools

import pytest
from oracle.checks import FAILURES, Trial
from oracle.generator import case_of, generate
from oracle.readings import Reading
from oracle.relations import GENERAL, RELATIONS
from oracle.relations.subject import differences
from oracle.textbook import textbook_model

# The textbook families on whose edges each special relation lies, tried in turn.
FAMILIES = {
    "blank a cell and sum": ("naive_bayes", "markov_chain"),
    "labels as Mixture": ("mixture", "tied_arms"),
    "simpler writing": ("mixture", "flat_trend", "sticky_switch"),
    "append a blank row": ("markov_chain", "forecast", "vectors_with_gaps"),
    "shuffle rows": ("naive_bayes", "hierarchy", "normal_gamma"),
    "rename labels": ("naive_bayes", "conjugate_groups"),
    "predict as blank rows": ("conjugate_groups", "dice", "hierarchy"),
    "filter to a row": ("dice", "state_space", "markov_chain"),
    "filter to the last step": ("hidden_markov", "conjugate_groups", "state_space"),
    "inner model": ("learner",),
    "leave-one-out": ("mixture", "mirror_modes", "hierarchy"),
}


def outcomes(relation):
    """Of each program in turn that the relation applies to."""
    first = 1000 + 100 * list(RELATIONS).index(relation)
    families = itertools.cycle(FAMILIES.get(relation, [None]))
    for seed, family in zip(range(first, first + 30), families):
        trial = Trial(generate(seed) if relation in GENERAL else textbook_model(family, seed), seed)
        trial.answered("auto", ())
        if outcome := trial.related(relation):
            yield outcome, f"seed {seed}: {outcome.detail}\n{trial.case.text}{trial.case.data}"


@pytest.mark.parametrize("relation", RELATIONS)
def test_the_answer_does_not_move(relation):
    for outcome, story in outcomes(relation):
        assert outcome.verdict not in FAILURES, story
        if outcome.verdict == "right":
            return
    pytest.fail("every run was flagged or declined")


@pytest.mark.parametrize(
    ("prior", "shift"), [("Normal({}, 1)", 1e-5), ("Logistic({}, 0.6)", 0.5)], ids=["exact", "mcmc"]
)
def test_an_answer_that_has_moved_is_noticed(prior, shift):
    def reading(mean, seed):
        case = case_of(f"data y = 1\nx ~ {prior.format(mean)}\ny ~ Normal(x, 2)")
        return Reading(case, case.model.infer(seed=seed))

    assert not list(differences(reading(0, 1), reading(0, 2)))
    assert list(differences(reading(shift, 1), reading(0, 2)))
