"""The command line."""

from __future__ import annotations

import sys
from typing import Any

import click

import ppl


def _pairs(items: tuple[str, ...]) -> dict[str, str]:
    return dict(item.split("=", 1) for item in items)


@click.group()
def commands() -> None:
    """Write a probabilistic model as on the blackboard; get its posterior."""


@commands.command(context_settings={"ignore_unknown_options": False})
@click.argument("model")
@click.option("--data", multiple=True)
@click.option("--set", "set_", multiple=True)
@click.option("--given", multiple=True)
@click.option("--do", multiple=True)
@click.option("--condition", multiple=True)
@click.option("--query", multiple=True)
@click.option("--off", multiple=True)
@click.option("--method")
@click.option("--chains", type=int)
@click.option("--draws", type=int)
@click.option("--warmup", type=int)
@click.option("--seed", type=int)
@click.option("-n", type=int)
@click.option("--out")
@click.option("--json", "as_json", is_flag=True)
def run(
    model: str, data: Any, set_: Any, given: Any, do: Any, out: Any, as_json: bool, **rest: Any
) -> None:
    from ppl.data import parse_value

    rest = {name: value for name, value in rest.items() if value not in (None, ())}
    loaded = ppl.load(model)
    job = loaded.simulate if "n" in rest else loaded.infer
    values = {name: parse_value(text) for name, text in _pairs(set_).items()}
    post = job(list(data) or None, set=values, given=_pairs(given), do=_pairs(do), **rest)
    if out:
        post.save(out)
    print(post.to_json() if as_json else post)
    sys.exit(0 if post.converged else 3)


commands.add_command(run, "simulate")


def main() -> None:
    try:
        commands()
    except ppl.Error as error:
        print(error, file=sys.stderr)
        sys.exit(2)
