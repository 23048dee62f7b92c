"""Chains of any number of states, whole and in blocks, against the textbook recursions."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.inference.answer import Settings
from ppl.inference.certificate import InterpretedProgram
from ppl.inference.exact import marginals
from ppl.inference.mcmc.sampler import Sampler
from ppl.native.library import Chain
from ppl.passes import chain_emissions, discrete_chains
from ppl.plan.planner import plan_chain
from ppl.plan.rules.sum_out import IN_BLOCKS

T = 230
CHAIN = """
z[1] ~ Categorical(start)
for t in 2..T: z[t] ~ Categorical(A[z[t-1]])
"""
KNOWN = f"""
data x[T], c[T], A[K, K], P[K, 4], mu[K], start[K]
{CHAIN}
for t in 1..T:
    x[t] ~ Normal(mu[z[t]], 1)
    c[t] ~ Categorical(P[z[t]])
query z
"""
LEARNT = """
data x[T], c[T], u[T]
start ~ Dirichlet(ones(K))
slope ~ Normal(0, 1)
for k in 1..K:
    A[k] ~ Dirichlet(ones(K))
    P[k] ~ Dirichlet(ones(4))
    mu[k] ~ Normal(k, 1)
    sigma[k] ~ HalfNormal(2)
for t in 1..T:
    x[t] ~ Normal(mu[z[t]] + slope * u[t], sigma[z[t]])
    c[t] ~ Categorical(P[z[t]])
"""
LAYOUTS = {
    "one chain": CHAIN,
    "many chains": "for t in 1..T: z[t] ~ Categorical(A[z[t-1]] if t % 7 != 1 else start)",
    "interleaved chains": "for t in 1..T: z[t] ~ Categorical(A[z[t-5]] if t > 5 else start)",
    "lone labels": "for t in 1..T: z[t] ~ Categorical(start)",
}


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(chain_emissions, "MIN_ENTRIES_IN_BLOCKS", 0)
    monkeypatch.setattr(chain_emissions, "BLOCK_STEPS", 100)
    monkeypatch.setattr(marginals, "MIN_COMPILED_ROWS", 100)


def inputs(states, has_zeros=False):
    rng = np.random.default_rng(states)
    moves = rng.dirichlet(np.ones(states), states) + np.eye(states)
    if has_zeros:
        moves *= 1 - np.roll(np.eye(states), 1, 0)
    x = rng.uniform(0, states, T)
    x[[3, 99, 100]] = np.nan
    return {
        "x": x,
        "c": rng.integers(1, 5, T),
        "A": moves / moves.sum(1, keepdims=True),
        "P": rng.dirichlet(np.ones(4), states),
        "mu": np.arange(states),
        "start": rng.dirichlet(np.ones(states)),
    }


def textbook(data, combine):
    """The log of the sum or maximum over paths, and the same through each step's each state."""
    emissions = np.nan_to_num(stats.norm.logpdf(data["x"][:, None], data["mu"]))
    emissions += np.log(data["P"][:, data["c"] - 1].T)
    with np.errstate(divide="ignore"):
        moves = np.log(data["A"])
    alpha, beta = np.zeros((2, *emissions.shape))
    alpha[0] = np.log(data["start"]) + emissions[0]
    for t in range(1, T):
        alpha[t] = combine(alpha[t - 1][:, None] + moves, 0) + emissions[t]
        beta[-t - 1] = combine(moves + emissions[-t] + beta[-t], 1)
    return combine(alpha[-1], 0), alpha + beta


@pytest.mark.parametrize("block_steps", [100, T])
@pytest.mark.parametrize(
    ("states", "has_zeros"), [(2, 0), (3, 0), (3, 1), (8, 0), (11, 0), (11, 1)]
)
def test_smoothing_and_the_path(states, has_zeros, block_steps, monkeypatch):
    monkeypatch.setattr(chain_emissions, "BLOCK_STEPS", block_steps)
    data = inputs(states, has_zeros)
    log_evidence, through = textbook(data, special.logsumexp)
    probabilities = np.exp(through - log_evidence)
    values = np.arange(1, states + 1)
    mean = probabilities @ values

    posterior = ppl.parse(KNOWN).infer(data, method="exact", seed=1)
    found = posterior.marginals["z"]
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    assert np.allclose(found.probabilities, probabilities, rtol=1e-9, atol=0)
    assert found.mean == pytest.approx(mean)
    assert found.sd == pytest.approx(np.sqrt(probabilities @ values**2 - mean**2))
    below = probabilities.cumsum(1)[:, None] < np.array([[0.05], [0.5], [0.95]])
    assert (found.quantiles == 1 + below.sum(2)).all()
    draws = posterior.sample(1000)["z"].reshape(-1, T)
    assert (abs(draws.mean(0) - mean) < 5 * found.sd / np.sqrt(1000) + 0.01).all()

    best, through = textbook(data, np.max)
    path = ppl.parse(KNOWN).most_probable_path(data)
    assert (np.ravel(path["z"]) == 1 + through.argmax(1)).all()
    assert path.details["log_probability_of_path"] == pytest.approx(best - log_evidence)


@pytest.mark.parametrize(("states", "has_zeros"), [(2, 0), (3, 0), (3, 1), (4, 0)])
def test_whole_paths_are_drawn_with_their_probabilities(states, has_zeros):
    data = inputs(states, has_zeros)
    text = f"data A[K, K], start[K], T\n{CHAIN}\ncondition z[T] != 1"
    moves, start = data["A"], data["start"]
    posterior = ppl.parse(text).infer({"A": moves, "start": start, "T": 4}, method="exact", seed=1)
    paths = posterior.sample(20_000)["z"].reshape(-1, 4).astype(int) - 1
    expected = np.einsum("a,ab,bc,cd,d->abcd", start, moves, moves, moves, np.arange(states) > 0)
    expected *= len(paths) / expected.sum()
    counts = np.zeros_like(expected)
    np.add.at(counts, tuple(paths.T), 1)
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) < 4.5 * np.sqrt(expected) + 2).all()


def test_an_outlier_costs_the_rest_of_the_best_path_no_digits():
    data = inputs(3)
    data["x"][5] = 50.0
    expected = ppl.parse(KNOWN).most_probable_path(data)["z"]
    data["x"][5] = 1e9
    assert np.array_equal(ppl.parse(KNOWN).most_probable_path(data)["z"], expected)


@pytest.mark.parametrize("checkpointed_entries", [0, np.inf])
@pytest.mark.parametrize(("states", "layout"), [(9, "one chain"), *((3, name) for name in LAYOUTS)])
def test_the_gradient_is_the_same_in_blocks(states, layout, checkpointed_entries, monkeypatch):
    monkeypatch.setattr(discrete_chains, "MIN_CHECKPOINTED_ENTRIES", checkpointed_entries)
    data = inputs(states)
    data = {"x": data["x"], "c": data["c"], "u": np.linspace(-1, 1, T), "K": states}
    bound = ppl.parse("data K" + LEARNT + LAYOUTS[layout]).problem(data).bind().bound
    results = []
    for off in ([], [IN_BLOCKS]):
        plan = plan_chain(bound.branch(), "nuts", off)
        (call,) = plan.marginalised.calls
        assert call.arguments[0].block == (T if off else 100)
        sampler = Sampler(plan, Settings(seed=1, chains=1))
        (chain,) = sampler.chains
        point, direction = np.random.default_rng(0).normal(size=(2, sampler.size))
        values = []
        for step in (1e-6, -1e-6, 0):
            chain.state[sampler.coordinates] = point + step * direction
            values.append(sampler.gradient(chain))
        gradient = chain.adjoint[sampler.coordinates]
        assert gradient @ direction == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-6)
        results.append([values[2], *gradient])
    assert results[0] == pytest.approx(results[1], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(("states", "has_zeros"), [(3, 0), (3, 1), (11, 0)])
@pytest.mark.parametrize("maximise", [False, True])
def test_checkpoints_give_the_same_draw(states, has_zeros, maximise, monkeypatch):
    bound = ppl.parse(KNOWN).problem(inputs(states, has_zeros)).bind().bound
    results = []
    for entries in (0, np.inf):
        monkeypatch.setattr(discrete_chains, "MIN_CHECKPOINTED_ENTRIES", entries)
        plan = plan_chain(bound.branch())
        summed = plan.marginalised.maximising() if maximise else plan.marginalised
        assert bool(summed.calls[0].arguments[0].checkpoints) == (entries == 0)
        chain = Chain(plan.full.cells.state(), np.random.SeedSequence(1))
        total = InterpretedProgram(summed.drawing)(chain)
        results.append([total, *chain.state[plan.full.mask(summed.randoms).nonzero()]])
    assert results[0] == pytest.approx(results[1])


def test_steps_with_unknowns_of_their_own_are_not_taken_in_blocks():
    text = """
data x[T]
for t in 1..T:
    gain[t] ~ Exponential(1)
    z[t] ~ Bernoulli(0.5 if t == 1 else 0.2 + 0.6 * z[t-1])
    x[t] ~ Normal(gain[t] * z[t], 1)
"""
    bound = ppl.parse(text).problem({"x": np.linspace(0, 1, T)}).bind().bound
    (call,) = plan_chain(bound.branch()).marginalised.calls
    assert call.arguments[0].block == T


def test_em_reaches_the_mode_of_a_chain_that_is_long_enough_for_blocks():
    text = """
data x[T]
mu ~ Normal(0, 5)
for t in 1..T:
    z[t] ~ Bernoulli(0.5 if t == 1 else 0.2 + 0.6 * z[t-1])
    x[t] ~ Normal(mu * z[t], 1)
query mu
"""
    data = {"x": np.random.default_rng(0).normal(3 * (np.arange(T) // 5 % 2))}
    mode = ppl.parse(text).infer(data, method="em", seed=1).mean("mu")
    posterior = ppl.parse(text).infer(data, seed=1)
    assert abs(mode - posterior.mean("mu")) < 0.2 * posterior.sd("mu")
