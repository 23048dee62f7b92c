"""The `subjects` section: hierarchical models of trials, beside Stan."""

from functools import partial

import workloads
from odes import COLUMNS, SEEDS, race
from tables import Table


def subject_tables(options):
    method = f"""ESS/s is ArviZ's least bulk ESS over the population's and the subjects' parameters,
        divided by CPU seconds. ppl runs with default settings under {SEEDS} seeds, and its time is
        all of `infer` once the code is compiled. Stan runs four chains of 1,000 draws once, on a
        vectorised program, non-centred where the data are weak; its time is that of the chains'
        processes. The ratio is that of ppl's median."""
    names = [generate.__name__ for generate in workloads.SUBJECTS]
    return [Table("subjects", method, COLUMNS, {name: partial(race, name) for name in names})]
