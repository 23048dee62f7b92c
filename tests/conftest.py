"""Settings of the whole process, like those that `ppl.__main__` takes for itself."""

import gc
import os

# Each worker has a core, and a second thread of BLAS would only spin on the other's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Binding makes many nodes and little garbage. At Python's default of 700, collections took a
# fifteenth of the suite's time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # so that collections do not walk through all that was imported
