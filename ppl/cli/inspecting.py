"""The commands that fit nothing: `explain`, `check`, `graph` and `convert`."""

from __future__ import annotations

import json
from typing import Any

import click

from ppl.cli import shared, terminal


@click.command()
@shared.model_argument
@shared.input_options
@shared.sampling_options
@shared.json_option
def explain(model: str, as_json: bool, **options: Any) -> None:
    """Show how a model would be fitted, and why."""
    from dataclasses import asdict

    for name in ("chains", "draws", "warmup", "thin", "seed"):
        del options[name]
    plan = shared.open_model(model).explain(**shared.supplied(options))
    if as_json:
        terminal.show(json.dumps({"plan": [asdict(step) for step in plan]}))
    else:
        terminal.show("\n".join(f"{', '.join(s.variables)}: {s.step}\n    {s.why}" for s in plan))


@click.command()
@shared.model_argument
@shared.input_options
@click.option("--seed", type=int, hidden=True, expose_value=False)
@shared.json_option
def check(model: str, as_json: bool, **options: Any) -> None:
    """Report a model's errors and likely slips, without fitting it."""
    warnings = shared.open_model(model).check(**shared.supplied(options))
    terminal.show(json.dumps({"warnings": warnings}) if as_json else "\n".join([*warnings, "ok"]))


COMMANDS = (explain, check)
