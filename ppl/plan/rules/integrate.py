"""Variables that are jointly Gaussian given the rest are integrated out, or drawn as a block."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ppl.ir.cost import work_of
from ppl.passes.gaussian_elimination import integrate
from ppl.passes.gaussian_terms import gaussian_terms
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule
from ppl.plan.steps import quoted

# What a factorisation may cost. It saves NUTS trajectories of some tens of gradients.
DENSITIES_PER_FACTORISATION = 40
ALWAYS_AFFORDABLE = 50_000  # counted work
ROTATIONS_PER_CHOLESKY = 50  # what a block may cost more once it is known to be hard to sample


def _integrate(
    plan: Plan, takes_conjugates: bool = False, may_take_all: bool = True
) -> Plan | Declined:
    joint = plan.sampled
    # The cells that must keep a value, since another rule's step reads or draws them.
    pinned = joint.mask(() if takes_conjugates else plan.conjugate)
    if plan.marginalised and plan.collapsed:
        pinned |= joint.ancestors(plan.marginalised.statements)
    randoms, squares, terms = gaussian_terms(joint, pinned, shorten="sums" not in plan.off)
    if not randoms:
        return Declined("no variables are jointly Gaussian given the rest")
    takes_all = len(randoms) == sum(not random.discrete for random in joint.randoms)
    if takes_all and not may_take_all:
        return Declined("it would leave NUTS nothing to sample")

    density_work = sum(map(work_of, joint.program(joint.terms)))
    max_work = ALWAYS_AFFORDABLE + DENSITIES_PER_FACTORISATION * density_work
    # Givens rotations are slower than a Cholesky factorisation, but lose fewer digits.
    by_rotations = "cholesky" in plan.off
    if by_rotations:
        max_work *= ROTATIONS_PER_CHOLESKY
    block = integrate(
        joint, randoms, squares, max_work, max_rotation_work=max_work if by_rotations else 0
    )
    if block is None or block.by_rotations != by_rotations:
        return Declined(
            f"the Gaussian block of {quoted(plan.names(randoms))} is too dense to factor"
        )

    remaining = [random for random in plan.reduced.randoms if random not in randoms]
    return replace(
        plan,
        integrated=block,
        conditionals=[each for each in plan.conditionals if each.random not in randoms],
        reduced=plan.reduced.having(randoms=remaining, terms=terms),
    )


RULE = Rule("integrate", _integrate)
UNLESS_ALL = Rule("integrate", partial(_integrate, may_take_all=False))
AS_A_BLOCK = Rule("integrate", partial(_integrate, takes_conjugates=True))
