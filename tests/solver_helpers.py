"""A solver's value and gradient at many arguments, from one compiled program."""

import numpy as np

import ppl
from ppl.ir.interpreter import interpret
from ppl.ir.schedule import schedule
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.plan.pruning import prune


class Compiled:
    """`result` is an expression in the unknowns a[1], a[2], ..."""

    def __init__(self, definitions, result, size):
        text = f"{definitions}\na[1..{size}] ~ Flat()\nfactor {result}"
        bound = ppl.parse(text).problem().bind().bound
        cells = bound.builder.cells
        self.inputs = bound.randoms[0].target
        self.blocks = [*schedule(bound.builder.definitions, cells.size), *prune(bound)[0].terms]
        self.kernel = Kernel(self.blocks, cells.mask([self.inputs]))
        self.chain = Chain(cells.state(), np.random.SeedSequence(1))

    def __call__(self, *a):
        """The value, on which the interpreter agrees, and the gradient."""
        self.chain.state[self.inputs] = a
        interpreted = interpret(self.blocks, self.chain.state.copy())
        value = self.kernel(self.chain)
        np.testing.assert_allclose(interpreted, value, rtol=1e-9)
        return value, self.chain.adjoint[self.inputs]

    def check(self, formula, *a, rtol=1e-8, step=1e-5):
        """Against a formula of the arguments, and its central differences."""
        value, gradient = self(*a)
        np.testing.assert_allclose(value, formula(*a), rtol=rtol, err_msg=str(a))
        steps = step * np.diag(np.where(np.equal(a, 0), 1, np.abs(a)))
        changes = [(formula(*(a + h)) - formula(*(a - h))) / 2 for h in steps]
        slack = 1e-5 * step * abs(value)
        np.testing.assert_allclose(steps @ gradient, changes, 1e-4, slack, err_msg=str(a))
