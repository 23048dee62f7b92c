"""memo on the models of models/recursion. The job's name is MODEL/TASK/ALPHA."""

# memo reads its models' source as a language of its own.
# ruff: noqa: F821
import time
from importlib.metadata import version

import jax
import jax.numpy as jnp
import numpy as np
from job import Job, seconds_per_call
from memo import memo

jax.config.update("jax_enable_x64", True)
job = Job()
name, task, alpha = job.name.split("/")
data = dict(np.load(job.path))
depth, chosen = int(data["depth"]), data["chosen"] - 1


def once_for_each_depth(model):
    """As `@memo(cache=True)`, which cannot hash the argument that JAX traces for a gradient."""
    results = {}

    def cached(depth, alpha, **options):
        if (depth, id(alpha)) not in results:
            results[depth, id(alpha)] = model(depth, alpha, **options), alpha
        return results[depth, id(alpha)][0]

    vars(cached).update(vars(model))
    return cached


# fmt: off
if name == "speaker":
    lexicon = jnp.array(data["lexicon"])
    Word, Meaning = map(np.arange, lexicon.shape)

    @jax.jit
    def denotes(u, m):
        return lexicon[u, m]

    @memo
    def literal[u: Word, m: Meaning]():
        listener: knows(u)
        listener: chooses(m in Meaning, wpp=denotes(u, m))
        return Pr[listener.m == m]

    @memo
    def L[u: Word, m: Meaning](depth, alpha):
        listener: thinks[
            speaker: given(m in Meaning, wpp=1),
            speaker: chooses(u in Word, wpp=(
                L[u, m](depth - 1, alpha) if depth > 1 else literal[u, m]()
            ) ** alpha),
        ]
        listener: observes[speaker.u] is u
        listener: knows(m)
        return listener[Pr[speaker.m == m]]

    def chances(alpha):
        return L(depth, alpha)[data["heard"] - 1, chosen]


if name == "level_k":
    payoffs = jnp.array(data["payoff"])
    Move = np.arange(len(payoffs))

    @jax.jit
    def payoff(mine, theirs):
        return payoffs[mine, theirs]

    @memo
    def play[a: Move](depth, alpha):
        player: thinks[other: chooses(b in Move, wpp=play[b](depth - 1, alpha) if depth > 1 else 1)]
        player: chooses(a in Move, wpp=exp(alpha * E[payoff(a, other.b)]))
        return Pr[player.a == a]

    def chances(alpha):
        return play(depth, alpha)[chosen]


if name == "planning":
    moved, rewards = jnp.array(data["moved"] - 1), jnp.array(data["reward"])
    State, Action = map(np.arange, moved.shape)

    @jax.jit
    def leads_to(s, a, then):
        return moved[s, a] == then

    @jax.jit
    def reward(s):
        return rewards[s]

    @once_for_each_depth
    @memo
    def Q[s: State, a: Action](depth, alpha):
        agent: knows(s, a)
        agent: given(then in State, wpp=leads_to(s, a, then))
        return E[reward(agent.then) + (V[agent.then](depth - 1, alpha) if depth > 1 else 0)]

    @memo
    def V[s: State](depth, alpha):
        agent: knows(s)
        agent: chooses(a in Action, wpp=exp(alpha * Q[s, a](depth, alpha)))
        return E[Q[s, agent.a](depth, alpha)]

    @memo
    def policy[s: State, a: Action](depth, alpha):
        agent: knows(s)
        agent: chooses(a in Action, wpp=exp(alpha * Q[s, a](depth, alpha)))
        return Pr[agent.a == a]

    def chances(alpha):
        return policy(depth, alpha)[data["at"] - 1, chosen]
# fmt: on


def log_density(log_alpha):
    """With a standard normal prior."""
    return jnp.log(chances(jnp.exp(log_alpha))).sum() - (log_alpha**2 + np.log(2 * np.pi)) / 2


log_alpha = np.log(float(alpha))
versions = f"memo {version('memo-lang')} with JAX {jax.__version__}"
if task == "answer":
    job.finish(value=float(log_density(log_alpha)) - log_alpha, version=versions)  # of alpha
else:
    start = time.perf_counter()
    log_alpha = jnp.array(log_alpha)
    compiled = jax.jit(jax.value_and_grad(log_density))

    def call():
        return jax.block_until_ready(compiled(log_alpha))

    call()
    first_s = time.perf_counter() - start
    warm_s, (value, gradient) = seconds_per_call(call)
    found = dict(value=float(value), gradient=float(gradient))
    job.finish(first_s=first_s, warm_s=warm_s, version=versions, **found)
