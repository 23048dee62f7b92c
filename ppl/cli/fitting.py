"""`ppl run` and `ppl simulate`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import click

from ppl.cli import graph_questions, shared, terminal
from ppl.errors import UsageError

if TYPE_CHECKING:
    from ppl.data import Dataset
    from ppl.results.posterior import Posterior

DEFAULT_DRAWS = 1000  # of a simulation
MAX_DEFAULT_VALUES = 25_000_000  # in all its draws: 200 MB
SWEEP_HELP = "Fit once for each value of an input. 'given NAME=...' and 'do NAME=...' work too."


def _sweep_values(context: click.Context, option: click.Parameter, items: tuple[str, ...]) -> Any:
    """Each `NAME=V1,V2` as a name and a list."""
    from ppl.data import parse_value

    texts = shared.pairs(context, option, items)
    return {name: parse_value(f"[{text}]") for name, text in texts.items()}


@click.command()
@shared.model_argument
@shared.input_options
@shared.sampling_options
@shared.interval_option
@graph_questions.run_options
@shared.repeated("--init", "FILE", "Starting values, in any data format.")
@shared.repeated("--predict", "FILE", "Report predictions for these new inputs instead.")
@shared.repeated("--predict-sheet", "NAME", "Read only this sheet of the workbook of --predict.")
@click.option("--free", is_flag=True, help="With --predict, let a series run on its own draws.")
@shared.repeated("--by", "COLUMN", "Fit each group of rows by itself, into one table.")
@shared.repeated("--sweep", "NAME=V1,V2", SWEEP_HELP, callback=_sweep_values)
@shared.place_options
@shared.out_option(
    "Save draws (.npz, .csv, .nc), a report (.html) or a table of fits (.csv, .json)."
)
@shared.json_option
def run(
    model: str,
    predict: tuple[str, ...],
    predict_sheet: tuple[str, ...],
    free: bool,
    out: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Fit a model and summarise its posterior.

    MODEL is a .ppl, BUGS/JAGS or .bif file, the name of a gallery model, or a fit saved as .nc.
    """
    from ppl.data import gather
    from ppl.results.files import FORMATS

    options = shared.supplied(options)
    if free and not predict:
        raise UsageError("--free says how to predict, so it needs --predict FILE")
    if predict_sheet and not predict:
        raise UsageError("--predict-sheet picks from the new inputs, so it needs --predict FILE")
    is_saved = shared.is_saved_fit(model)
    if is_saved:
        options = {name: value for name, value in options.items() if value is not False}
        shared.require_only(model, options, ("query", "interval", *(["seed"] if predict else [])))
    if "by" in options or "sweep" in options:
        if predict:
            raise UsageError("--predict takes one fit, so it cannot go with --by or --sweep")
        return _run_each(model, out, as_json, options)
    if "workers" in options or "scheduler" in options:
        raise UsageError("--workers and --scheduler share out several fits: add --by or --sweep")
    if out is not None and out.lower().endswith(".json"):
        hint = f"for the summary, write --json > {out}; --out takes {', '.join(FORMATS)}"
        raise UsageError("--out cannot save one fit as .json", hint=hint)
    shared.check_out(out, FORMATS)
    new_inputs = gather(predict, predict_sheet) if predict else None
    if is_saved:
        return shared.deliver(_ask_saved(model, new_inputs, free, **options), out, as_json)
    with terminal.progress_bar() as progress:
        result = shared.open_model(model).infer(**options, progress=progress)
    if predict:
        result = result.predict(new_inputs, free=free)
    return shared.deliver(result, out, as_json)


def _ask_saved(
    file: str,
    new_inputs: Dataset | None,
    free: bool,
    query: tuple[str, ...] = (),
    interval: float | None = None,
    seed: int | None = None,
) -> Posterior:
    from ppl.api.loading import load_posterior

    result = load_posterior(file)
    if new_inputs is None:
        return result.query(query, interval=interval)
    return result.predict(new_inputs, seed, free=free, query=query).query(interval=interval)


def _run_each(model: str, out: str | None, as_json: bool, options: dict[str, Any]) -> int:
    """One fit for each group of --by and each value of --sweep."""
    from ppl.workflow.many_fits import Fits

    shared.check_out(out, Fits.formats)
    with terminal.progress_bar() as progress:
        fits = shared.open_model(model).infer_each(**options, progress=progress)
    return shared.deliver(fits, out, as_json)


@click.command()
@shared.model_argument
@shared.input_options
@shared.integer_option("-n", "The number of draws: 1000 by default, or fewer if each is huge.")
@shared.seed_option
@shared.interval_option
@shared.out_option("Save the draws (.npz, .csv, .nc), a report (.html) or one data set (.json).")
@shared.json_option
def simulate(model: str, n: int | None, out: str | None, as_json: bool, **options: Any) -> int:
    """Draw from a model's prior, data included."""
    from ppl.api.model import Simulation

    shared.check_out(out, Simulation.formats)
    if out is not None and out.lower().endswith(".json"):
        if n not in (None, 1):
            hint = "leave out -n, or save the draws as .npz or .csv"
            raise UsageError("a .json file holds one simulated data set", hint=hint)
        n = 1
    draw = functools.partial(shared.open_model(model).simulate, **shared.supplied(options))
    if n is None:
        size = sum(len(variable.elements) for variable in draw().variables)
        n = max(1, min(DEFAULT_DRAWS, MAX_DEFAULT_VALUES // max(1, size)))
    return shared.deliver(draw(n=n), out, as_json)


COMMANDS = (run, simulate)
