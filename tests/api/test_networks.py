"""A network's route from its tables agrees with the general route, and with enumeration."""

import pickle

import numpy as np
import pytest

import ppl
from ppl.api.model import Model
from ppl.errors import Error, InferenceError
from ppl.inference.exact import network_tables

SIZES = (2, 3, 2, 4, 1, 3, 2)
PARENTS = ((), (0,), (6, 0), (1, 2), (3,), (3, 0, 4), ())


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    rng, lines = np.random.default_rng(3), ["network n {}"]
    for node, (size, parents) in enumerate(zip(SIZES, PARENTS)):
        states = ", ".join(f"s{k}" for k in range(size))
        lines.append(f"variable n{node} {{ type discrete [{size}] {{ {states} }}; }}")
        table = rng.random((size, *(SIZES[p] for p in parents)))
        if node == 1:
            table[2, 0] = 0
        numbers = ", ".join(map(str, (table / table.sum(0)).ravel()))
        family = f"n{node}" + (" | " + ", ".join(f"n{p}" for p in parents) if parents else "")
        lines.append(f"probability ({family}) {{ table {numbers}; }}")
    path = tmp_path_factory.mktemp("networks") / "random.bif"
    path.write_text("\n".join(lines))
    return ppl.load(path)


def joint(network, do=()):
    operands = []
    for node, item in enumerate(network.network.nodes):
        cut = node in do
        operands += (
            [np.eye(SIZES[node])[do[node]], [node]] if cut else [item.table, [*PARENTS[node], node]]
        )
    return np.einsum(*operands, range(len(SIZES)))


def assert_frequencies(result, probabilities):
    """Every joint setting of all the nodes, within six standard errors."""
    counts = np.zeros(probabilities.shape)
    np.add.at(counts, tuple(np.ravel(result[name]) - 1 for name in result), 1)
    expected = probabilities * counts.sum()
    assert (np.abs(counts - expected) <= 6 * np.sqrt(expected) + 3 * (expected > 0)).all()


@pytest.mark.parametrize(
    "question",
    [
        {},
        {"given": {"n5": "s1", "n2": "s0"}},
        {"given": {"n5": "s2"}, "do": {"n3": "s3"}},
        {"given": {"n1": "s2"}, "query": ["n5", "n0"], "method": "exact"},
    ],
)
def test_both_routes_agree(network, question):
    fast, general = network.infer(**question), Model.infer(network, **question)
    assert type(fast.engine) is not type(general.engine)
    assert list(fast) == list(general) and fast.observed.keys() == general.observed.keys()
    assert fast.log_evidence == pytest.approx(general.log_evidence, abs=1e-12)
    for name in fast:
        for field in ("mean", "sd", "quantiles", "probabilities"):
            one, other = (getattr(result.marginals[name], field) for result in (fast, general))
            np.testing.assert_allclose(one, other, atol=1e-7 if field == "sd" else 1e-12)
    assert fast.to_dict().keys() == general.to_dict().keys()


def test_joint_draws_and_further_questions(network):
    result = network.infer(given={"n5": "s1"}, seed=1)
    network.infer(given={"n5": "s0"})  # a later question does not disturb an earlier answer
    posterior = joint(network)[:, :, :, :, :, 1]
    assert result.log_evidence == pytest.approx(np.log(posterior.sum()))
    posterior /= posterior.sum()
    assert result.prob("n0 == 1 and n1 == 2") == pytest.approx(posterior[0, 1].sum())
    assert_frequencies(result.sample(20_000), posterior)
    assert result.mean("n0 * n3") == pytest.approx((result["n0"] * result["n3"]).mean())


def test_ancestral_sampling(network):
    assert_frequencies(network.simulate(n=50_001, seed=1), joint(network))
    assert_frequencies(
        network.simulate(n=9000, do={"n1": "s2"}, seed=1), joint(network, {1: 2})[:, 2]
    )
    assert np.ndim(network.simulate(seed=1)["n3"]) == 0
    one, other = (network.simulate(n=50, seed=2)["n3"] for _ in range(2))
    assert (one == other).all()


def test_everything_else_takes_the_general_route(network):
    with pytest.raises(InferenceError, match="impossible"):
        network.infer(given={"n0": "s0", "n1": "s2"})
    with pytest.raises(Error, match="not a value of `n0`"):
        network.infer(given={"n0": "s9"})
    mass = joint(network)[:, 1:].sum()
    assert network.infer(condition="n1 > 1").log_evidence == pytest.approx(np.log(mass))
    best = np.unravel_index(joint(network).argmax(), SIZES)
    path = network.most_probable_path()
    assert [path.mean(f"n{k}") - 1 for k in range(len(SIZES))] == list(best)


def test_a_used_network_and_its_results_pickle(network):
    result = network.infer()
    assert pickle.loads(pickle.dumps(network)).infer().mean("n3") == result.mean("n3")
    assert pickle.loads(pickle.dumps(result)).mean("n3") == result.mean("n3")


@pytest.mark.parametrize("fault", ["table", "evidence", "outward"])
def test_a_faulty_tree_gives_way_to_the_general_route(network, fault, monkeypatch):
    faulty = pickle.loads(pickle.dumps(network))
    tree, run_call = faulty._tree, network_tables.run_call

    def skewed(call, chain, backward=False):
        found = run_call(call, chain, backward)
        if backward:
            chain.adjoint[tree.first_indicators[0] : tree.first_indicators[0] + 2] += [0.01, -0.01]
        return found

    if fault == "table":
        tree.logs[tree.table_cells[3]] = np.roll(tree.logs[tree.table_cells[3]], SIZES[3])
    elif fault == "evidence":
        tree.first_indicators[0] = tree.first_indicators[6]
        tree.logs[tree.indicators[1]] = -np.inf
    else:
        monkeypatch.setattr(network_tables, "run_call", skewed)
    result = faulty.infer(given={"n0": "s1"} if fault == "evidence" else {"n5": "s1"})
    posterior = joint(network)[1] if fault == "evidence" else joint(network)[..., 1, :]
    wanted = np.einsum(posterior, range(6), [0]) / posterior.sum()
    name = "n1" if fault == "evidence" else "n0"
    np.testing.assert_allclose(result.marginals[name].probabilities[0], wanted)
    assert "failed its check" in result.plan[-1].why


def test_a_network_with_no_edges(tmp_path):
    path = tmp_path / "apart.bif"
    path.write_text(
        "network apart {}\n"
        "variable a { type discrete [2] { no, yes }; }\n"
        "variable b { type discrete [2] { no, yes }; }\n"
        "probability (a) { table 0.25, 0.75; }\n"
        "probability (b) { table 0, 1; }\n"
    )
    model = ppl.load(path)
    np.testing.assert_allclose(model.infer().marginals["a"].probabilities, [[0.25, 0.75]])
    drawn = model.simulate(n=300, do={"a": "no"}, query="b", seed=1)
    assert (np.asarray(drawn["b"]) == 2).all()


def test_a_network_whose_tree_is_too_large_takes_the_general_route(monkeypatch, network):
    monkeypatch.setattr(network_tables, "MAX_ENTRIES", 50)  # enough for any one clique
    large = pickle.loads(pickle.dumps(network))  # with no tree yet
    result = large.infer(given={"n5": "s1"})
    assert network_tables.Tree.of(large.tables) is None
    posterior = joint(network)[..., 1, :]
    wanted = np.einsum(posterior, range(6), [0]) / posterior.sum()
    np.testing.assert_allclose(result.marginals["n0"].probabilities[0], wanted)
