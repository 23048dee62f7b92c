"""What `ppl explain` prints. To accept a changed plan, run this file as a script."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import ppl
from ppl.api.loading import gallery
from ppl.cli.inspecting import explain

PLANS = Path(__file__).with_name("gallery_plans.txt")
SCHOOLS = """
data y = [28, 8, -3, 7]
tau ~ HalfNormal(5)
for j in 1..4:
    theta[j] ~ Normal(0, tau)
    y[j] ~ StudentT(4, theta[j], 10)
later ~ Normal(0, tau)
"""


def printed(*arguments):
    return CliRunner().invoke(explain, arguments, catch_exceptions=False).output


def gallery_plans():
    return "\n".join(f"== {name}\n{printed(name)}" for name in gallery())


def test_the_gallery_s_plans_are_as_stored():
    assert gallery_plans() == PLANS.read_text("utf-8")


def test_a_rule_that_declines_says_why():
    declined = ppl.parse(SCHOOLS).explain(off="jump").declined
    assert declined["jump"] == "it was switched off"
    assert declined["integrate"] == "no variables are jointly Gaussian given the rest"
    assert "`tau`" in declined["exact"]
    assert {"prune", "non_centre"}.isdisjoint(declined)


def test_the_ir_shows_what_each_stage_leaves():
    bound, pruned, *_, compiled = ppl.parse(SCHOOLS).explain().ir().split("\n\n")
    assert "unknown later: real" in bound and "later" not in pruned
    assert "unknown theta[1]..theta[4]" in pruned and "for 4 rows:" in pruned
    assert compiled.startswith("== the log density") and "tau = exp(%" in compiled


@pytest.mark.parametrize("name", gallery())
def test_every_stage_of_every_gallery_model_prints(name):
    described = json.loads(printed(name, "--ir", "--json"))
    assert described["ir"].startswith("== bound to its data")
    assert ("\nunknown " in described["ir"]) == bool(described["plan"])


def test_the_printed_ir_does_not_grow_with_the_rows():
    model = ppl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Laplace(m, 1)")
    few, many = (model.explain({"y": range(n)}).ir().splitlines() for n in (50, 5000))
    assert len(few) == len(many)


if __name__ == "__main__":
    PLANS.write_text(gallery_plans(), "utf-8")
