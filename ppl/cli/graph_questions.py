"""`ppl dsep` and `ppl blanket`, and the options of `ppl run` that change its question."""

from __future__ import annotations

import json
from typing import Any

import click

from ppl.cli import shared, terminal

run_options = shared.together(
    click.option(
        "--filter", is_flag=True, help="Report the posterior after each step of the data."
    ),
    click.option("--along", metavar="SIZE", help="Filter, with this size counting the steps."),
    click.option("--path", is_flag=True, help="Report the most probable discrete path."),
    shared.repeated(
        "--what-if",
        "NAME=VALUE",
        "Counterfactual: infer from the evidence, then intervene and predict.",
        callback=shared.pairs,
    ),
)
graph_options = shared.together(
    shared.data_option,
    shared.set_option,
    shared.repeated("--condition", "EXPR", "Take a predicate as evidence."),
    shared.repeated("--do", "NAME=VALUE", "Intervene: cut a variable off.", callback=shared.pairs),
    shared.json_option,
)


@click.command()
@shared.model_argument
@click.argument("a")
@click.argument("b")
@shared.repeated("--given", "NAME", "A variable or element that is known.")
@click.option("--no-evidence", is_flag=True, help="Ignore what the model and the data observe.")
@graph_options
def dsep(model: str, a: str, b: str, no_evidence: bool, as_json: bool, **options: Any) -> None:
    """Say whether the graph proves A and B independent.

    A and B are variables, elements or slices. What the model observes counts as given.
    """
    given = list(dict.fromkeys(text.partition("=")[0].strip() for text in options.pop("given")))
    separated = shared.open_model(model).d_separated(
        a, b, given, evidence=not no_evidence, **shared.supplied(options)
    )
    if as_json:
        terminal.show(json.dumps({"a": a, "b": b, "given": given, "d_separated": separated}))
        return
    known = given if no_evidence else [*given, "the model's evidence"]
    verdict = "d-separated" if separated else "not d-separated"
    terminal.show(f"{a} and {b} are {verdict}, given {' and '.join(known) or 'nothing'}")


@click.command()
@shared.model_argument
@click.argument("name")
@graph_options
def blanket(model: str, name: str, as_json: bool, **options: Any) -> None:
    """List the Markov blanket of a variable or element."""
    members = shared.open_model(model).markov_blanket(name, **shared.supplied(options))
    text = "\n".join(members) or f"the Markov blanket of {name} is empty"
    terminal.show(json.dumps({"name": name, "markov_blanket": members}) if as_json else text)


COMMANDS = (dsep, blanket)
