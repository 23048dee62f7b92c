"""JAGS through its command line, glm module loaded: two processes of two chains each."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from job import CHAINS, CORES, Job

# dnorm and dt take a precision.
MODELS = dict(
    schools="""
  mu ~ dnorm(0, 1/25)
  tau ~ dt(0, 1/25, 1) T(0,)
  for (j in 1:J) {
    raw[j] ~ dnorm(0, 1)
    theta[j] <- mu + tau * raw[j]
    y[j] ~ dnorm(theta[j], sigma[j]^-2)
  }""",
    cue="""
  m_v ~ dnorm(0, 1)
  m_h ~ dnorm(0, 1)
  t_v ~ dnorm(0, 4) T(0,)
  t_h ~ dnorm(0, 4) T(0,)
  for (s in 1:S) {
    log_sv[s] ~ dnorm(m_v, t_v^-2)
    log_sh[s] ~ dnorm(m_h, t_h^-2)
    total[s] <- exp(-2 * log_sv[s]) + exp(-2 * log_sh[s])
    w[s] <- exp(-2 * log_sv[s]) / total[s]
  }
  for (i in 1:N) {
    response[i] ~ dnorm(haptic[i] + w[subject[i]] * (visual[i] - haptic[i]), total[subject[i]])
  }""",
    hmm="""
  for (k in 1:K) {
    ones[k] <- 1
    A[k, 1:K] ~ ddirch(ones)
    mu[k] ~ dnorm(m0[k], 1)
    sigma[k] ~ dnorm(0, 1/4) T(0,)
    precision[k] <- sigma[k]^-2
  }
  z[1] ~ dcat(ones)
  for (t in 2:T) { z[t] ~ dcat(A[z[t - 1], 1:K]) }
  for (t in 1:T) { x[t] ~ dnorm(mu[z[t]], precision[z[t]]) }""",
    mixture="""
  for (k in 1:K) {
    ones[k] <- 1
    mu[k] ~ dnorm(m0[k], 1)
    sigma[k] ~ dnorm(0, 1/4) T(0,)
    precision[k] <- sigma[k]^-2
  }
  w ~ ddirch(ones)
  for (i in 1:N) {
    z[i] ~ dcat(w)
    x[i] ~ dnorm(mu[z[i]], precision[z[i]])
  }""",
    logistic="""
  alpha ~ dnorm(0, 2.5^-2)
  for (d in 1:D) { beta[d] ~ dnorm(0, 2.5^-2) }
  for (i in 1:N) { y[i] ~ dbern(ilogit(alpha + inprod(X[i, ], beta))) }""",
    multilevel="""
  mu_a ~ dnorm(0, 1/100)
  b ~ dnorm(0, 1/100)
  sigma_a ~ dnorm(0, 1) T(0,)
  sigma ~ dnorm(0, 1) T(0,)
  for (j in 1:J) { a[j] ~ dnorm(mu_a, sigma_a^-2) }
  for (i in 1:N) { y[i] ~ dnorm(a[group[i]] + b * x[i], sigma^-2) }""",
    blicket="""
  rate ~ dbeta(1, 1)
  strength ~ dbeta(4, 1)
  leak ~ dbeta(1, 9)
  for (b in 1:B) { blicket[b] ~ dbern(rate) }
  for (i in 1:N) {
    lit[i] ~ dbern(1 - (1 - leak) * (1 - strength)^sum(blicket[blocks[i, 1:count[i]]]))
  }""",
    tracking="""
  q ~ dnorm(0, 1) T(0,)
  r ~ dnorm(0, 1) T(0,)
  s[1] ~ dnorm(0, 1/100)
  for (t in 2:T) { s[t] ~ dnorm(s[t - 1], q^-2) }
  for (t in 1:T) { y[t] ~ dnorm(s[t], r^-2) }""",
)


def r_dump(values):
    lines = []
    for name, value in values.items():
        value = np.asarray(value)
        text = ",".join(map(repr, value.ravel(order="F").tolist()))
        if value.ndim:
            text = f"c({text})"
        if value.ndim == 2:
            text = f"structure({text}, .Dim=c{value.shape})"
        lines.append(f'"{name}" <- {text}\n')
    return "".join(lines)


def run(process):
    """Return the seconds spent sampling and the JAGS version."""
    chains = CHAINS // CORES
    script = ["load glm", 'model in "model.bug"', 'data in "data.R"', f"compile, nchains({chains})"]
    for c in range(chains):
        seed = 100 * job.seed + process * chains + c
        (job.scratch / f"start{process}{c}.R").write_text(
            f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed}\n' + r_dump(start)
        )
        script.append(f'parameters in "start{process}{c}.R", chain({c + 1})')
    # Each `pwd` prints a line whose arrival time marks the start or the end of sampling.
    script += [
        "initialize",
        "pwd",
        f"update {job.warmup}",
        *(f"monitor {v}" for v in job.monitor),
        f"update {job.draws}",
        "pwd",
        f"coda *, stem(out{process})",
        "exit\n",
    ]
    (job.scratch / f"run{process}.cmd").write_text("\n".join(script))
    with subprocess.Popen(
        ["jags", f"run{process}.cmd"],
        cwd=job.scratch,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as jags:
        log = [(time.perf_counter(), line) for line in jags.stdout]
    text = "".join(line for _, line in log)
    if not (job.scratch / f"out{process}index.txt").exists():
        raise RuntimeError(text)
    begin, end = (t for t, line in log if line.strip().endswith(job.scratch.name))
    return end - begin, re.search(r"JAGS (\S+)", text)[1]


def read_draws():
    labels = [line.split()[0] for line in (job.scratch / "out0index.txt").read_text().splitlines()]
    table = np.stack(
        [
            np.loadtxt(f, usecols=1).reshape(len(labels), -1).T
            for f in sorted(job.scratch.glob("out*chain*.txt"))
        ]
    )
    draws = {}
    for name in job.monitor:
        columns = [i for i, label in enumerate(labels) if label.split("[")[0] == name]
        shape = [int(n) for n in re.findall(r"\d+", labels[columns[-1]][len(name) :])]
        draws[name] = table[:, :, columns].reshape(*table.shape[:2], *shape, order="F")
    return draws


job = Job()
data, start = job.data(), {}
if "m0" in data:
    start = dict(job.start(data), z=1 + abs(data["x"][:, None] - data["m0"]).argmin(1))
if job.name == "blicket":  # list the blocks of each trial, so that the graph stays sparse
    on = data.pop("on")
    data.update(count=on.sum(1), blocks=1 + np.argsort(-on, axis=1, kind="stable")[:, :3])
(job.scratch / "model.bug").write_text(f"model {{{MODELS[job.name]}\n}}\n")
(job.scratch / "data.R").write_text(r_dump(data))
with ThreadPoolExecutor(CORES) as pool:
    sampling, version = zip(*pool.map(run, range(CORES)))
job.finish(read_draws(), sample_s=max(sampling), version=f"JAGS {version[0]}")
