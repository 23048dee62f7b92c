"""Running a kernel at many points, with the points shared among threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.threads import each, slices
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.quick_dataclass import dataclass
from ppl.routines.abi import Callee

WORKERS = 4  # fixed, since each has a random stream and results may depend only on the seed
NO_OUTPUTS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Workers:
    """Each method sets the cells `inputs` to one row of `values` after another."""

    chains: Sequence[Chain]
    threads: int | None

    def log_densities(self, kernel: Kernel, inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.replay(kernel, kernel.work, inputs, values)[0]

    def outputs(
        self, kernel: Kernel, inputs: np.ndarray, values: np.ndarray, cells: np.ndarray
    ) -> np.ndarray:
        """What the kernel leaves in some cells."""
        return self.replay(kernel, kernel.work, inputs, values, cells)[1]

    def replay(
        self,
        kernel: Callee | list[Callee],
        work: float,
        inputs: np.ndarray,
        values: np.ndarray,
        outputs: np.ndarray = NO_OUTPUTS,
        adjoints: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's results, -inf where not finite, and the values or adjoints of the outputs.

        A list holds a kernel for each worker.
        """
        count = len(self.chains)
        kernels = kernel if isinstance(kernel, list) else [kernel] * count
        row_work = work + len(inputs) + len(outputs)
        results = np.empty(len(values))
        output_values = np.empty((len(values), len(outputs)))

        def run_rows(first: int, last: int, worker: int) -> None:
            rows = slice(first * count + worker, last * count, count)
            results[rows], output_values[rows] = replay(
                kernels[worker], self.chains[worker], inputs, values[rows], outputs, adjoints
            )

        for first, last in slices(math.ceil(len(values) / count), count * row_work):
            each(partial(run_rows, first, last), count, row_work * (last - first), self.threads)
        return np.where(np.isfinite(results), results, -np.inf), output_values
