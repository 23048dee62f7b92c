"""pyAgrum on a .bif file: all marginals by LazyPropagation on one thread, and forward sampling."""

import pyagrum as gum
from job import Job, median_seconds

job = Job()
net = gum.loadBN(str(job.path))
names = sorted(net.names())


def possible_evidence():
    """Every second leaf of one forward sample."""
    gum.initRandom(job.seed)
    generator = gum.BNDatabaseGenerator(net)
    generator.drawSamples(1)
    row = generator.to_pandas(with_labels=True).iloc[0]
    leaves = [name for name in names if not net.children(name)]
    return {name: str(row[name]) for name in leaves[::2]}


def marginals():
    engine = gum.LazyPropagation(net)
    engine.setNumberOfThreads(1)
    engine.setEvidence(evidence)
    engine.makeInference()
    return [engine.posterior(name).toarray() for name in names if name not in evidence]


evidence = possible_evidence()
marginals_s, found = median_seconds(marginals)
forward_s, _ = median_seconds(lambda: gum.BNDatabaseGenerator(net).drawSamples(job.draws), budget=1)
job.finish(
    evidence=evidence,
    marginals_s=marginals_s,
    rows_per_s=job.draws / forward_s,
    checksum=float(sum((p**2).sum() for p in found)),
    version=f"pyAgrum {gum.__version__}",
)
