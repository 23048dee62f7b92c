"""pyAgrum on a .bif file: all marginals by LazyPropagation on one thread, and forward sampling."""

import pyagrum as gum
from job import Job, median_seconds

job = Job()
net = gum.loadBN(str(job.path))
names = sorted(net.names())


def possible_evidence(seed):
    """Every second leaf of one forward sample."""
    gum.initRandom(seed)
    generator = gum.BNDatabaseGenerator(net)
    generator.drawSamples(1)
    row = generator.to_pandas(with_labels=True).iloc[0]
    leaves = [name for name in names if not net.children(name)]
    return {name: str(row[name]) for name in leaves[::2]}


def marginals(engine, seen):
    engine.setNumberOfThreads(1)
    engine.updateEvidence(seen)
    engine.makeInference()
    return [engine.posterior(name).toarray() for name in names if name not in seen]


evidence, kept = possible_evidence(job.seed), gum.LazyPropagation(net)
anew_s, found = median_seconds(lambda: marginals(gum.LazyPropagation(net), evidence))
# ppl keeps its junction tree, so pyAgrum may too; the values change, or it would do nothing.
others = iter([possible_evidence(job.seed + 1 + number) for number in range(5)])
marginals(kept, evidence)
kept_s, _ = median_seconds(lambda: marginals(kept, next(others)), times=5)
forward_s, _ = median_seconds(lambda: gum.BNDatabaseGenerator(net).drawSamples(job.draws), budget=1)
job.finish(
    evidence=evidence,
    marginals_s=min(anew_s, kept_s),
    rows_per_s=job.draws / forward_s,
    checksum=float(sum((p**2).sum() for p in found)),
    version=f"pyAgrum {gum.__version__}",
)
