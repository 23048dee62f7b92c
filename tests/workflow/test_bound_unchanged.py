"""Fits, and questions to a fit, are worked out on branches, which leave the bound model alone."""

import pytest

import ppl
from ppl.inference.answer import Settings
from ppl.inference.certificate import certified
from ppl.inference.methods import method_named
from ppl.workflow.compare.marginal_likelihood import evidence_of

TEXT = """
data x[N], y[N], unread = [1, 2]
def twice(v) = 2 * v
a ~ Normal(0, 1)
b ~ {prior}
y ~ Normal(a + b * x, 1)
"""
DATA = {"x": [1, 2, 3, 4], "y": [1, 3, None, 4]}
QUESTIONS = {
    "an expression": lambda post: post.mean("a * b + unread[2]"),
    "one with a check": lambda post: post.mean("log(b * b + a * a) > 0"),
    "one that intervals settle": lambda post: post.mean("exp(a) > -1"),
    "a probability": lambda post: post.prob("a > b"),
    "the likelihood": lambda post: post.log_likelihood(),
    "the prior": lambda post: post.prior(10),
    "a replication": lambda post: post.predict(),
    "a prediction": lambda post: post.predict({"x": [5]}),
}


def contents(bound):
    """Everything that can be added to, with tables by their identity."""
    fields = {**vars(bound), **vars(bound.builder)}
    lists = {name: list(x) for name, x in fields.items() if isinstance(x, list | dict)}
    with_cells = [name for name, stored in bound.variables.items() if stored.has_cells]
    return lists, with_cells, bound.builder.origin, bound.builder.cells.state().tobytes()


@pytest.fixture(scope="module", params=["Normal(0, 1)", "StudentT(4, 0, 1)"], ids=["exact", "mcmc"])
def post(request):
    post = ppl.parse(TEXT.format(prior=request.param)).infer(DATA, seed=1, draws=200)
    assert post["a"].size  # an exact answer has made its draws
    return post


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_question_leaves_the_bound_model_as_it_was(post, question):
    before = contents(post.engine.bound)
    QUESTIONS[question](post)
    assert contents(post.engine.bound) == before


def test_a_question_that_fails_leaves_nothing_behind(post):
    before = contents(post.engine.bound)
    with pytest.raises(ppl.InferenceError, match="no value in some draws"):
        post.mean("log(a - 100) > 0")
    assert contents(post.engine.bound) == before


def test_the_limit_on_calls_is_for_each_question(post, monkeypatch):
    monkeypatch.setattr("ppl.bind.evaluator.MAX_CALLS", 2)
    for _ in range(3):
        assert post.mean("twice(a)") == pytest.approx(2 * post["a"].mean())


def bound_afresh(prior):
    return ppl.parse(TEXT.format(prior=prior)).problem(DATA).bind().bound


def sizes(bound):
    lists, *rest = contents(bound)
    return {name: len(items) for name, items in lists.items()}, rest[0], rest[-1]


@pytest.mark.parametrize("method", ["exact", "nuts", "gibbs", "laplace", "smc"])
def test_a_fit_leaves_the_model_as_it_was_bound(method):
    model = ppl.parse(TEXT.format(prior="Normal(0, 1)"))
    post = model.infer(DATA, method=method, seed=1, draws=200)
    assert post["a"].size
    assert sizes(post.engine.binder.bound) == sizes(bound_afresh("Normal(0, 1)"))


def test_one_bound_model_gives_the_same_draws_whatever_was_fitted_before():
    bound = bound_afresh("StudentT(4, 0, 1)")
    before = contents(bound)

    def draws(method):
        settings = Settings(method, seed=1, draws=50)
        return certified(method_named(method).run, bound.branch(), settings).draws.values

    first = draws("nuts")
    draws("laplace")
    assert (draws("nuts") == first).all()
    assert contents(bound) == before


def test_a_method_cannot_allocate_in_the_bound_model_itself():
    with pytest.raises(AssertionError, match="branch"):
        method_named("nuts").run(bound_afresh("Normal(0, 1)"), Settings("nuts", seed=1))


def test_estimating_the_evidence_leaves_the_fit_as_it_was():
    model = ppl.parse(TEXT.format(prior="StudentT(4, 0, 1)"))
    post = model.infer(DATA, seed=1, draws=200)
    before = contents(post.engine.bound)
    assert evidence_of(post).error < 0.1
    assert contents(post.engine.bound) == before
