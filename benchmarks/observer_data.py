"""The data of the `observers` section. Indices count from 1."""

import numpy as np

from workloads import sigmoid

# Each learner gives its outcomes, and its belief before each, as [subject, trial].


def conjugate(rng, subjects, trials):
    rate = rng.beta(3, 3, (subjects, 1))
    outcome = rng.binomial(1, rate, (subjects, trials))
    strength = rng.lognormal(1, 0.5, (subjects, 1))
    earlier_wins = outcome.cumsum(1) - outcome
    belief = (strength + earlier_wins) / (2 * strength + np.arange(trials))
    return outcome, 2 * belief - 1


def hidden_markov(rng, subjects, trials):
    state = (rng.random((subjects, trials)) < 0.08).cumsum(1) % 2
    outcome = rng.binomial(1, 0.2 + 0.6 * state)
    hazard = rng.beta(3, 20, subjects)
    belief = np.full((subjects, trials), 0.5)
    for t in range(trials - 1):
        like = 0.2 + 0.6 * outcome[:, t]
        seen = belief[:, t] * like / (belief[:, t] * like + (1 - belief[:, t]) * (1 - like))
        belief[:, t + 1] = hazard + (1 - 2 * hazard) * seen
    return outcome, 2 * belief - 1


def kalman(rng, subjects, trials):
    # The sine keeps the level near 0, so that late choices tell as much as early ones.
    level = np.sin(rng.normal(0, 0.3, (subjects, trials)).cumsum(1))
    outcome = rng.normal(level, 1)
    drift = rng.lognormal(-1, 0.4, subjects)
    belief, variance = np.zeros((subjects, trials)), 1
    for t in range(trials - 1):
        gain = variance / (variance + 1)
        belief[:, t + 1] = belief[:, t] + gain * (outcome[:, t] - belief[:, t])
        variance = gain + drift**2
    return outcome, belief


def learning_curves(learner, rng, subjects, trials):
    outcome, belief = learner(rng, subjects, trials)
    slope = rng.lognormal(1, 0.3, (subjects, 1))
    return dict(outcome=outcome, choice=rng.binomial(1, sigmoid(slope * belief)))


# The choices below are random among the possible ones, since only their likelihood is timed.


def speaker(rng, size, trials):
    """Each word is true of its own meaning, and of about half of the others."""
    lexicon = np.maximum(np.eye(size, dtype=int), rng.integers(0, 2, (size, size)))
    heard, chosen = rng.choice(np.argwhere(lexicon) + 1, trials).T
    return dict(lexicon=lexicon, heard=heard, chosen=chosen)


def level_k(rng, size, trials):
    """A beauty contest: guess two thirds of the other's number."""
    guess = np.linspace(0, 10, size)
    payoff = -abs(np.subtract.outer(guess, 2 / 3 * guess))
    return dict(payoff=payoff, chosen=rng.integers(1, size + 1, trials))


def planning(rng, size, trials):
    """A square with a goal in one corner, and mud in a fifth of its cells."""
    place = np.indices((size, size)).reshape(2, -1, 1)
    steps = np.array([[[-1, 1, 0, 0]], [[0, 0, -1, 1]]])
    row, column = np.clip(place + steps, 0, size - 1)
    reward = np.where(rng.random(size**2) < 0.2, -0.5, 0)
    reward[-1] = 1
    at, chosen = rng.integers(1, size**2 + 1, trials), rng.integers(1, 5, trials)
    return dict(moved=row * size + column + 1, reward=reward, at=at, chosen=chosen)
