"""Models that the tests of filters and of most probable paths share."""

import numpy as np

A, MU = np.array([[0.7, 0.3], [0.2, 0.8]]), np.array([-1.0, 1.0])
X = np.array([-0.8, 0.1, 1.9, -0.2, -1.4, 0.6])
HMM = """
data x[T], A = [[0.7, 0.3], [0.2, 0.8]], mu = [-1, 1]
z[1] ~ Categorical([0.6, 0.4])
for t in 2..T: z[t] ~ Categorical(A[z[t-1]])
for t in 1..T: x[t] ~ Normal(mu[z[t]], 1)
"""
COIN = "data y[N]\np ~ Beta(2, 3)\nfor i in 1..N: y[i] ~ Bernoulli(p)\n"
