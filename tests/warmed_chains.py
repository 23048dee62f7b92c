"""Chains that are ready to sample, for tests of the parts of MCMC."""

from oracle.densities import bind
from oracle.generator import case_of

from ppl.inference.answer import Settings
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.mcmc.warmup import Warmup
from ppl.plan.planner import plan_chain


def warmed_up(text, method="nuts", **settings):
    plan = plan_chain(bind(case_of(text)), method, {"integrate"})
    warmup = Warmup(Sampler(plan, Settings(method, seed=1, threads=1, **settings)))
    warmup.run()
    return warmup
