"""`ppl run` and `ppl simulate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from ppl.cli import questions, shared, terminal

if TYPE_CHECKING:
    from ppl.results.posterior import Posterior


@click.command()
@shared.model_argument
@shared.input_options
@shared.sampling_options
@questions.run_options
@click.option("--init", metavar="FILE", help="Starting values, in any data format.")
@shared.out_option("Save the draws (.npz, .csv, .nc) or a report (.html).")
@shared.json_option
def run(model: str, out: str | None, as_json: bool, **options: Any) -> int:
    """Fit a model and summarise its posterior.

    MODEL is a .ppl, BUGS/JAGS or .bif file, or the name of a gallery model.
    """
    from ppl.results.files import check_destination

    if out is not None:
        check_destination(out)
    with terminal.progress_bar() as progress:
        result = shared.open_model(model).infer(**shared.supplied(options), progress=progress)
    return deliver(result, out, as_json)


@click.command()
@shared.model_argument
@shared.input_options
@shared.whole("-n", "The number of draws: 1000 by default, or fewer if each is huge.")
@shared.seed_option
@shared.out_option("Save the draws (.npz, .csv, .nc), a report (.html) or one data set (.json).")
@shared.json_option
def simulate(model: str, n: int | None, out: str | None, as_json: bool, **options: Any) -> int:
    """Draw from a model's prior, data included."""
    result = shared.open_model(model).simulate(
        **shared.supplied(options), n=1000 if n is None else n
    )
    return deliver(result, out, as_json)


def deliver(result: Posterior, out: str | None, as_json: bool) -> int:
    """Print the answer before saving it, so that a full disk does not lose both."""
    from ppl.results.summary import cautions

    terminal.show(result.to_json() if as_json else str(result))
    if not result.converged:
        terminal.tell("\n".join(cautions(result)))
    if out is not None:
        result.save(out)
    return 0 if result.converged else terminal.UNCONVERGED


COMMANDS = (run, simulate)
