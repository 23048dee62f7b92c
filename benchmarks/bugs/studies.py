"""Simulated data for the models in this folder, and the parameters that each reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import expit

Data = dict[str, Any]


@dataclass(frozen=True)
class Study:
    model: Path
    data: Data
    monitored: tuple[str, ...]


STUDIES: dict[str, Study] = {}


def study(monitored: str) -> Callable[[Callable[[Generator], Data]], None]:
    def register(simulate: Callable[[Generator], Data]) -> None:
        name = simulate.__name__
        model, data = Path(__file__).with_name(f"{name}.bug"), simulate(np.random.default_rng(1))
        STUDIES[name] = Study(model, data, tuple(monitored.split()))

    return register


@study("level.pop gain.pop sd.obs sd.level sd.gain")
def growth(rng: Generator) -> Data:
    week = np.arange(2, 14, 2)
    lines = rng.normal(21, 2.5, (40, 1)) + rng.normal(1.8, 0.25, (40, 1)) * (week - week.mean())
    return {"N": 40, "T": 6, "week": week, "weight": rng.normal(lines, 0.9)}


@study("b sigma")
def logistic(rng: Generator) -> Data:
    warm, dipped, planted = np.arange(28) % 2, np.arange(28) // 14, rng.integers(10, 70, 28)
    odds = -0.6 + 0.4 * warm + 1.1 * dipped - 0.5 * warm * dipped + rng.normal(0, 0.35, 28)
    rooted = rng.binomial(planted, expit(odds))
    return {"N": 28, "warm": warm, "dipped": dipped, "planted": planted, "rooted": rooted}


@study("b sd.site sd.visit")
def poisson(rng: Generator) -> Data:
    cover, grazed, wind = rng.normal(size=50), np.arange(50) % 2, rng.normal(size=(50, 4))
    site = 1.6 + 0.6 * cover - 0.4 * grazed + rng.normal(0, 0.5, 50)
    birds = rng.poisson(np.exp(rng.normal(site[:, None] - 0.2 * wind, 0.35)))
    return {"N": 50, "T": 4, "cover": cover, "grazed": grazed, "wind": wind, "birds": birds}


@study("grand sd.between sd.within")
def components(rng: Generator) -> Data:
    mass = rng.normal(rng.normal(800, 18, (8, 1)), 20, (8, 5))
    return {"batches": 8, "loaves": 5, "mass": mass}


@study("b strain shape")
def survival(rng: Generator) -> Data:
    make, duty, watched = np.arange(100) % 4 + 1, rng.normal(size=100), rng.uniform(15, 45, 100)
    rate = np.exp(np.array([-6.0, -6.6, -5.6, -6.3])[make - 1] + 0.5 * duty)
    life = (rng.exponential(size=100) / rate) ** (1 / 1.9)
    running = life > watched
    seen = {"life": np.where(running, np.nan, life), "running": running, "watched": watched}
    return {"N": 100, "K": 4, "make": make, "duty": duty, **seen}


@study("edge b sigma")
def ordinal(rng: Generator) -> Data:
    x, judge = rng.normal(size=(180, 2)), np.arange(180) % 15 + 1
    liking = rng.logistic(x @ [0.9, -0.5] + rng.normal(0, 0.8, 15)[judge - 1])
    rating = 1 + np.searchsorted([-1.4, 0.1, 1.5], liking)
    return {"N": 180, "K": 4, "J": 15, "X": x, "judge": judge, "rating": rating}


@study("slope hardness")
def items(rng: Generator) -> Data:
    odds = rng.normal(size=(150, 1)) * rng.lognormal(0, 0.3, 8) - np.linspace(-1.5, 1.5, 8)
    return {"N": 150, "K": 8, "right": rng.binomial(1, expit(odds))}


@study("centre spread rho sigma")
def wishart(rng: Generator) -> Data:
    line, session = rng.multivariate_normal([50, 3], [[36, -3], [-3, 1]], 35), np.arange(1, 7)
    score = rng.normal(line[:, :1] + line[:, 1:] * session, 2.5)
    prior = {"guess": np.zeros(2), "vague": 1e-6 * np.eye(2), "R": np.diag([20, 1])}
    return {"N": 35, "T": 6, "session": session, "score": score, **prior}


@study("b usual sd.exposure sd.reading")
def measurement(rng: Generator) -> Data:
    exposure = rng.normal(2, 1, 150)
    reading = rng.normal(exposure[:, None], 0.7, (150, 2))
    return {"N": 150, "reading": reading, "ill": rng.binomial(1, expit(-2.5 + 1.1 * exposure))}
