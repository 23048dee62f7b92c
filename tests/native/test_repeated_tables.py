"""Tables of one form share their code, and still run in their order."""

import numpy as np
import pytest

from ppl.ir.expr import cell, data
from ppl.ir.frames import Builder
from ppl.ir.maths import sigmoid
from ppl.ir.statements import Table
from ppl.ir.walk import take
from ppl.native import jit
from ppl.native.kernel import Kernel
from ppl.native.library import Chain


def levels(depth, width):
    """x = sigmoid(a x + level), and then x times its reverse, again and again."""
    builder = Builder()
    frame, x = builder.root().expand(data(width))
    a = builder.cells.reserve(1)
    for level in range(1, depth + 1):
        x = frame.stored(sigmoid(cell(a) * x + level / 7))
        x = frame.stored(x * take(x, np.arange(width)[::-1]))
    blocks = [*builder.definitions, Table(width, x, builder.origin)]
    chain = Chain(builder.cells.state(), np.random.SeedSequence(1))
    return Kernel(blocks, builder.cells.mask([np.array([a])])), chain, a


def by_numpy(a, depth, width):
    x = np.arange(1, width + 1)
    for level in range(1, depth + 1):
        x = 1 / (1 + np.exp(-a * x - level / 7))
        x = x * x[::-1]
    return x.sum()


@pytest.mark.parametrize("width", [2, 37])
def test_the_value_and_the_gradient(width):
    kernel, chain, a = levels(9, width)
    chain.state[a] = -0.8
    assert kernel(chain) == pytest.approx(by_numpy(-0.8, 9, width), rel=1e-12)
    by_complex_step = by_numpy(-0.8 + 1e-20j, 9, width).imag / 1e-20
    assert chain.adjoint[a] == pytest.approx(by_complex_step, rel=1e-10)


def test_the_code_does_not_grow_with_the_depth(monkeypatch):
    texts = []
    load = jit.load_kernel
    monkeypatch.setattr(jit, "load_kernel", lambda text: texts.append(text) or load(text))
    levels(9, 37)
    levels(40, 37)
    assert texts[0] == texts[1]
