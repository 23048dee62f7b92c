"""CmdStan through cmdstanpy: default NUTS, stanc --O1, two chains at a time."""

from job import CHAINS, CORES, Job

MODELS = dict(
    schools="""
data { int J; vector[J] y, sigma; }
parameters { real mu; real<lower=0> tau; vector[J] raw; }
transformed parameters { vector[J] theta = mu + tau * raw; }
model {
  mu ~ normal(0, 5); tau ~ cauchy(0, 5); raw ~ std_normal();
  y ~ normal(theta, sigma);
}""",
    cue="""
data { int S, N; array[N] int subject; vector[N] visual, haptic, response; }
transformed data { vector[N] conflict = visual - haptic, shift = response - haptic; }
parameters { real m_v, m_h; real<lower=0> t_v, t_h; vector[S] log_sv, log_sh; }
model {
  vector[S] total = exp(-2 * log_sv) + exp(-2 * log_sh);
  vector[S] w = exp(-2 * log_sv) ./ total;
  vector[S] spread = inv_sqrt(total);
  m_v ~ std_normal(); m_h ~ std_normal(); t_v ~ normal(0, 0.5); t_h ~ normal(0, 0.5);
  log_sv ~ normal(m_v, t_v); log_sh ~ normal(m_h, t_h);
  shift ~ normal(w[subject] .* conflict, spread[subject]);
}""",
    hmm="""
data { int K, T; row_vector[T] x; vector[K] m0; }
parameters { array[K] simplex[K] A; vector[K] mu; vector<lower=0>[K] sigma; }
model {
  matrix[K, K] transition;
  matrix[K, T] emission;
  for (k in 1:K) {
    transition[k] = A[k]';
    emission[k] = square(x - mu[k]) * (-0.5 / square(sigma[k])) - log(sigma[k]);
  }
  mu ~ normal(m0, 1); sigma ~ normal(0, 2);
  target += hmm_marginal(emission, transition, rep_vector(1.0 / K, K));
}""",
    mixture="""
data { int K, N; vector[N] x; vector[K] m0; }
parameters { simplex[K] w; vector[K] mu; vector<lower=0>[K] sigma; }
model {
  vector[N] density = rep_vector(0, N);
  for (k in 1:K)
    density += exp(square(x - mu[k]) * (-0.5 / square(sigma[k]))) * (w[k] / sigma[k]);
  mu ~ normal(m0, 1); sigma ~ normal(0, 2);
  target += sum(log(density));
}""",
    logistic="""
data { int N, D; matrix[N, D] X; array[N] int y; }
parameters { real alpha; vector[D] beta; }
model {
  alpha ~ normal(0, 2.5); beta ~ normal(0, 2.5);
  y ~ bernoulli_logit_glm(X, alpha, beta);
}""",
    multilevel="""
data { int N, J; array[N] int group; vector[N] x, y; }
transformed data { matrix[N, 1] X = to_matrix(x); }
parameters { real mu_a, b; real<lower=0> sigma_a, sigma; vector[J] a; }
model {
  mu_a ~ normal(0, 10); b ~ normal(0, 10); sigma_a ~ std_normal(); sigma ~ std_normal();
  a ~ normal(mu_a, sigma_a);
  y ~ normal_id_glm(X, a[group], [b]', sigma);
}""",
    tracking="""
data { int T; vector[T] y; }
parameters { real<lower=0> q, r; }
model {
  vector[T] level, total;
  real m = 0, v = 100, q2 = square(q), r2 = square(r);
  for (t in 1:T) {
    level[t] = m;
    total[t] = v + r2;
    real gain = v / total[t];
    m += gain * (y[t] - m);
    v = gain * r2 + q2;
  }
  q ~ std_normal(); r ~ std_normal();
  y ~ normal(level, sqrt(total));
}""",
    # The relative tolerance is ppl's. The absolute one is that share of the least state.
    # A low limit on the steps saves Stan much time early in warm-up.
    predators="""
functions {
  vector change(real t, vector y, real birth, real predation, real death, real feeding) {
    return [(birth - predation * y[2]) * y[1], (feeding * y[1] - death) * y[2]]';
  }
}
data { int N; array[N] real t; matrix[N, 2] count; }
parameters { real<lower=0> birth, predation, death, feeding; vector<lower=0>[2] start, sigma; }
model {
  array[N] vector[2] y;
  y[1] = start;
  y[2:] = ode_rk45_tol(change, start, t[1], t[2:], 1e-7, 1e-7, 1000,
                       birth, predation, death, feeding);
  birth ~ lognormal(0, 0.5); death ~ lognormal(0, 0.5);
  predation ~ lognormal(-3, 1); feeding ~ lognormal(-3, 1);
  start ~ lognormal(2.3, 1); sigma ~ lognormal(-1, 1);
  for (k in 1:2) count[:, k] ~ lognormal(log(y[:, k]), sigma[k]);
}""",
    epidemic="""
functions {
  vector change(real t, vector y, real contact, real recovery) {
    return [-contact * y[1] * y[2], (contact * y[1] - recovery) * y[2]]';
  }
}
data { int N; array[N] real t; array[N] int ill; real population; }
parameters { real<lower=0> contact, recovery, shape; real<lower=0, upper=1> seeded; }
model {
  array[N] vector[2] y;
  y[1] = [1 - seeded, seeded]';
  y[2:] = ode_rk45_tol(change, y[1], t[1], t[2:], 1e-7, 1e-11, 1000, contact, recovery);
  contact ~ lognormal(-0.5, 0.5); recovery ~ lognormal(-1.5, 0.5);
  seeded ~ beta(1, 1000); shape ~ gamma(2, 0.1);
  ill ~ neg_binomial_2(population * to_vector(y[:, 2]), shape);
}""",
    # The rewards' likelihood is a constant. Missed trials are dropped once, before sampling.
    q_learning="""
data { int S, N; array[N] int subject; vector[N] choice, reward; }
transformed data {
  int M = 0;
  for (n in 1:N) M += !is_nan(choice[n]);
  array[M] int who, arm, second;
  vector[M] paid;
  int m = 0;
  for (n in 1:N) if (!is_nan(choice[n])) {
    m += 1;
    who[m] = subject[n]; second[m] = choice[n] == 2; arm[m] = 1 + second[m]; paid[m] = reward[n];
  }
}
parameters { real mean_rate, mean_gain; real<lower=0> sd_rate, sd_gain; vector[S] z_rate, z_gain; }
transformed parameters {
  vector[S] logit_rate = mean_rate + sd_rate * z_rate, log_gain = mean_gain + sd_gain * z_gain;
}
model {
  vector[S] rate = inv_logit(logit_rate), gain = exp(log_gain);
  vector[M] advantage;
  array[2] real Q;
  for (t in 1:M) {
    if (t == 1 || who[t] != who[t - 1]) Q = {0.5, 0.5};
    advantage[t] = Q[2] - Q[1];
    Q[arm[t]] += rate[who[t]] * (paid[t] - Q[arm[t]]);
  }
  mean_rate ~ std_normal(); mean_gain ~ normal(1, 0.5);
  sd_rate ~ normal(0, 0.7); sd_gain ~ normal(0, 0.4);
  z_rate ~ std_normal(); z_gain ~ std_normal();
  second ~ bernoulli_logit(gain[who] .* advantage);
}""",
    # Each onset is kept below its subject's least time. The lower boundary is the upper one of a
    # mirrored walk. The trials pin down all but `gain`, so only that is non-centred.
    diffusion="""
data { int S, N; array[N] int subject; vector[N] easy, correct, rt; }
transformed data {
  vector[S] least = rep_vector(positive_infinity(), S);
  for (n in 1:N) least[subject[n]] = fmin(least[subject[n]], rt[n]);
  vector[N] side = 2 * correct - 1;
}
parameters {
  real m_boundary, m_drift, m_gain, m_onset;
  real<lower=0> sd_boundary, sd_drift, sd_gain, sd_onset;
  vector<lower=0>[S] boundary;
  vector[S] drift;
  vector<offset=m_gain, multiplier=sd_gain>[S] gain;
  vector<lower=0, upper=least>[S] onset;
}
model {
  m_boundary ~ normal(0.3, 0.5); m_drift ~ normal(1, 1);
  m_gain ~ std_normal(); m_onset ~ normal(-1.2, 0.5);
  sd_boundary ~ normal(0, 0.3); sd_drift ~ std_normal();
  sd_gain ~ std_normal(); sd_onset ~ normal(0, 0.3);
  boundary ~ lognormal(m_boundary, sd_boundary); drift ~ normal(m_drift, sd_drift);
  gain ~ normal(m_gain, sd_gain); onset ~ lognormal(m_onset, sd_onset);
  rt ~ wiener(boundary[subject], onset[subject], 0.5,
              side .* (drift[subject] + gain[subject] .* easy));
}""",
)
DENSE = ("logistic", "predators", "epidemic")
# From Stan's own starts, chains may stay in a mode in which the noise explains the cycles.
STARTS = dict(
    predators=dict(birth=0.5, predation=0.03, death=1, feeding=0.03, start=[30, 5]),
    epidemic=dict(contact=0.6, recovery=0.2, seeded=0.001),
)

job = Job()
with job.timed("import"):
    import cmdstanpy
source = job.scratch / "model.stan"
source.write_text(MODELS[job.name])
with job.timed("compile"):
    model = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
start = job.start(job.data()) if job.name in ("hmm", "mixture") else STARTS.get(job.name)
with job.timed("sample"):
    fit = model.sample(
        job.path,
        chains=CHAINS,
        parallel_chains=CORES,
        iter_warmup=job.warmup,
        iter_sampling=job.draws,
        seed=job.seed,
        inits=start,
        output_dir=job.scratch,
        show_progress=False,
        metric="dense_e" if job.name in DENSE else "diag_e",
    )
draws = {name: fit.stan_variable(name) for name in job.monitor}
version = ".".join(
    str(fit.metadata.cmdstan_config[f"stan_version_{p}"]) for p in ("major", "minor")
)
job.finish(
    {k: v.reshape(CHAINS, job.draws, *v.shape[1:]) for k, v in draws.items()},
    version=f"Stan {version}",
)
