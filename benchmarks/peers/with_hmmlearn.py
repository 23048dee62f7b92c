"""hmmlearn's `scaling` implementation on the inputs of known_hmm.ppl."""

import hmmlearn
import numpy as np
from hmmlearn.hmm import GaussianHMM
from job import Job, median_seconds

job = Job()
data = dict(np.load(job.path))
x, K = data["x"][:, None], len(data["mu"])
model = GaussianHMM(K, covariance_type="diag", implementation="scaling")
model.startprob_, model.transmat_ = np.full(K, 1 / K), data["A"]
model.means_, model.covars_ = data["mu"][:, None], np.ones((K, 1))
if job.name == "viterbi":
    seconds, (_, path) = median_seconds(lambda: model.decode(x, algorithm="viterbi"))
    checksum = (path + 1) @ np.arange(len(path))
else:
    seconds, (checksum, _) = median_seconds(lambda: model.score_samples(x))
job.finish(seconds=seconds, checksum=float(checksum), version=f"hmmlearn {hmmlearn.__version__}")
