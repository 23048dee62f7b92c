"""NumPyro NUTS on the CPU in float64: two host devices, each running two chains in turn."""

import os

from job import CHAINS, CORES, Job

job = Job()
# With this fusion on, jaxlib 0.12.2 leaks memory at every gradient of these models.
if job.name in ("multilevel", "hmm20", "gp", "summaries"):
    os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
with job.timed("import"):
    import numpyro

    numpyro.set_platform("cpu")
    numpyro.set_host_device_count(CORES)
    numpyro.enable_x64()
    import jax
    import numpyro_models
    from numpyro.diagnostics import summary
    from numpyro.infer import MCMC, NUTS, init_to_value


def spread_over_devices(chain):
    """A chain_method; the stock 'parallel' uses one device when chains outnumber devices."""

    def run(args):
        args = jax.tree.map(lambda a: a.reshape(CORES, -1, *a.shape[1:]), args)
        with job.timed("compile"):
            program = jax.pmap(lambda a: jax.lax.map(chain, a)).lower(args).compile()
        with job.timed("sample"):
            out = jax.block_until_ready(program(args))
        return jax.tree.map(lambda a: a.reshape(CHAINS, *a.shape[2:]), jax.device_get(out))

    return run


data = job.data()
kernel = NUTS(
    getattr(numpyro_models, job.name),
    dense_mass=job.name in numpyro_models.DENSE_METRIC,
    init_strategy=init_to_value(values=job.start(data)),
)
mcmc = MCMC(
    kernel,
    num_warmup=job.warmup,
    num_samples=job.draws,
    num_chains=CHAINS,
    chain_method=spread_over_devices,
    progress_bar=False,
)
mcmc.run(jax.random.PRNGKey(job.seed), **data)
draws = mcmc.get_samples(group_by_chain=True)
if job.name == "summaries":
    summary(draws)
job.finish(draws, version=f"NumPyro {numpyro.__version__}")
