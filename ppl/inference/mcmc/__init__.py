"""Markov chain Monte Carlo: running a plan, warming it up, and judging its answer.

`sampling` is the way in. It has a `Sampler` run sweeps of moves, which `warmup` chooses and tunes,
and `run_control` decides after each stretch whether to stop, go on or begin again.
"""
