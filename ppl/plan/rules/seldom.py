"""A costly junction tree is taken out of the gradient. Its variables are updated one at a time,
and drawn jointly on the tree now and then, which crosses between their modes."""

from __future__ import annotations

from dataclasses import replace

from ppl.ir.algebra import can_be_impossible, terms
from ppl.passes.marginalisation import SumShape, marginalise
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule
from ppl.plan.rules.sum_out import ENTRIES_PER_TERM

COSTLY_CLIQUE = 512  # entries; a tree with a larger table is too costly for every gradient


def _use_the_tree_seldom(plan: Plan) -> Plan | Declined:
    tree = plan.marginalised
    if tree is None or SumShape.TREE not in tree.shapes:
        return Declined("nothing is summed out on a junction tree")
    cheap = Declined("the junction tree is cheap enough to use in every sweep")
    if tree.largest <= COSTLY_CLIQUE or not plan.reduced.randoms or plan.discrete:
        return cheap
    if any(can_be_impossible(core) for table in plan.full.terms for core in terms(table.expr)):
        return Declined("some states are impossible, which could freeze single-site updates")
    # Whatever is cheap by the measure of a large model is still summed out.
    summed, reduced = marginalise(plan.full, ENTRIES_PER_TERM)
    if not any(random.discrete for random in reduced.randoms):
        return cheap
    return replace(plan, seldom=tree, marginalised=summed, reduced=reduced)


RULE = Rule("seldom", _use_the_tree_seldom)
