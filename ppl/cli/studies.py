"""The commands that judge models: `compare` and `recover`."""

from __future__ import annotations

from typing import Any

import click

from ppl.cli import shared, terminal

BY_HELP = "Compare within each group, and find the models' shares of the population."
TRUTH_HELP = "Simulate with this value, not one from the prior."


@click.command()
@click.argument("models", nargs=-1, required=True)
@shared.input_options
@shared.repeated("--by", "COLUMN", BY_HELP)
@click.option("--leave-out", metavar="COLUMN", help="Cross-validate by leaving out whole groups.")
@click.option("--criterion", metavar="C", help="Compute only loo, or only evidence.")
@shared.sampling_options
@shared.place_options
@shared.out_option("Save the table (.csv, .json).")
@shared.json_option
def compare(models: tuple[str, ...], out: str | None, as_json: bool, **options: Any) -> int:
    """Rank models of the same data by cross-validation and evidence."""
    from ppl.api import comparing
    from ppl.api.loading import load_posterior
    from ppl.workflow.compare.comparison import Comparison

    shared.check_out(out, Comparison.formats)
    opened = [
        load_posterior(name) if shared.is_saved_fit(name) else shared.open_model(name)
        for name in models
    ]
    if all(map(shared.is_saved_fit, models)):
        shared.require_only(models[0], shared.supplied(options), ("criterion", "leave_out"))
    with terminal.progress_bar() as progress:
        result = comparing.compare(opened, **shared.supplied(options), progress=progress)
    return shared.deliver(result, out, as_json)


@click.command()
@shared.model_argument
@shared.input_options
@click.option("-n", "datasets", metavar="N", type=int, help="The data sets; 100 by default.")
@shared.repeated("--truth", "NAME=VALUE", TRUTH_HELP, callback=shared.pairs)
@shared.sampling_options
@shared.place_options
@shared.out_option("Save the table (.csv), every figure (.json) or a plot (.png, .svg, .pdf).")
@shared.json_option
def recover(model: str, out: str | None, as_json: bool, **options: Any) -> int:
    """Simulate data, refit them, and report recovery and calibration."""
    from ppl.workflow.recovery import Recovery

    shared.check_out(out, Recovery.formats)
    with terminal.progress_bar() as progress:
        result = shared.open_model(model).recover(**shared.supplied(options), progress=progress)
    return shared.deliver(result, out, as_json)


COMMANDS = (compare, recover)
